"""Labels are coin tosses here, so any score above chance comes from a leak."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from contrastive.data import Folder, SeriesItems, TableItems, load_data
from contrastive.data.sources.pairs import Users, read_pairs
from contrastive.data.splits.copies import near_copies
from contrastive.data.tables.reader import TableFiles
from contrastive.errors import UserError
from contrastive.evaluation.probes import positives_retrieval
from contrastive.evaluation.retrieval import label_retrieval
from tests.data import leaky
from tests.data.leaky import Row, among, coin_tosses, load, memorised, with_copies
from tests.kinds.tables import write_csv
from tests.shards.writing import write_tar


def patients(count=24, each=4):
    return [
        replace(row, item=each * row.item + n, patient=row.item)
        for row in coin_tosses(count)
        for n in range(each)
    ]


def same_splits(one, other):
    return all(torch.equal(one.splits[name].rows, other.splits[name].rows) for name in one.splits)


# Copies


@pytest.mark.parametrize(("kind", "form"), leaky.SOURCES)
def test_copies_and_near_copies_stay_in_one_split(tmp_path, kind, form):
    rows = coin_tosses(30)
    rows = with_copies(rows[:15]) + with_copies(rows[15:], is_near=kind in leaky.NEAR)
    data, rows = load(tmp_path, kind, form, rows)
    assert (
        memorised(rows, data.train, data.test) == memorised(rows, data.fit, data.validation) == 0.5
    )
    assert (len(data.train), len(data.test)) == (48, 12)
    assert data.test.relatives.sample_size(12) == 6


@pytest.mark.parametrize(("kind", "form"), leaky.SOURCES)
def test_clean_data_keeps_its_splits(tmp_path, kind, form):
    table, _ = leaky.source(tmp_path, kind, form, coin_tosses(40))
    mended, kept = (load_data(table, image_size=16, leaks=leaks) for leaks in ("mend", "keep"))
    assert (mended.fingerprint, mended.notes) == (kept.fingerprint, [])


def test_the_search_finds_close_pairs_among_many_and_joins_no_others():
    generator = torch.Generator().manual_seed(0)
    points = torch.nn.functional.normalize(torch.randn(5_000, 64, generator=generator)) / 0.3
    moved = points[:500] + 0.06 * torch.randn(500, 64, generator=generator)
    found = near_copies(torch.cat([points, moved, torch.full((2, 64), torch.nan)]))
    assert torch.equal(found[:500], found[5_000:5_500]) and len(found.unique()) == 5_002


@pytest.mark.parametrize("kind", ["image", "text", "vector"])
@pytest.mark.parametrize("each", [4, 24])
def test_an_item_that_all_groups_have_does_not_chain_them(tmp_path, kind, each):
    rows = patients(10, each)
    rows += [replace(row, item=10_000) for row in rows[::each]]
    data, rows = load(tmp_path, kind, "table", rows)
    held, known = ({row.patient for row in among(rows, part)} for part in (data.test, data.train))
    assert (len(held), len(known)) == (2, 8)


def test_blank_tiles_are_not_each_others_near_copies(tmp_path):
    leaky.source(tmp_path, "image", "folder", coin_tosses(30))
    for n in range(30):
        Image.new("RGB", (32, 32), (255 - n % 2,) * 3).save(
            tmp_path / f"train/{'ab'[n % 3 % 2]}/{n}.png"
        )
        Image.new("RGB", (32, 32), (n,) * 3).save(tmp_path / f"train/{'ab'[n % 2]}/dark{n}.png")
    data = load_data(Folder(tmp_path), image_size=16)
    assert data.train.all_relatives.units.bincount().max() <= 15 and len(data.test) >= 10


def test_a_class_of_look_alikes_is_no_set_of_copies(tmp_path):
    rows = [Row(n % 2, n % 2, is_near=n < 2) for n in range(40)]
    assert load(tmp_path, "image", "folder", rows)[0].test.labels.bincount().tolist() == [4, 4]


def test_rows_of_a_few_categories_may_recur_in_a_given_test(tmp_path):
    rows = [
        {"sex": n % 2, "deck": n % 3, "age": n % 7, "label": n % 5 % 2}
        | {"split": "test" if n >= 150 else "train"}
        for n in range(200)
    ]
    data = load_data(TableItems(write_csv(tmp_path / "a.csv", rows), ["sex", "deck", "age"]))
    assert (len(data.train), len(data.test)) == (150, 50)


@pytest.mark.parametrize("has_amount", [False, True])
def test_related_columns_make_equal_rows_common_but_an_amount_makes_them_copies(
    tmp_path, has_amount
):
    """Six columns follow one job, so the product of their frequencies is far too low."""
    people = [(job, age) for job in range(10) for age in range(20)]
    rows = [
        {f"c{n}": f"{n}-{job}" for n in range(6)}
        | {"age": age, "amount": 20.5 * job + age * has_amount, "label": age % 2, "split": split}
        for split, some in (("train", people), ("test", people[::7]))
        for job, age in some
    ]
    rows += [rows[0] | {"age": 50 + n, "amount": -n, "split": "test"} for n in range(100)]
    columns = [*rows[0]][:8]
    data = load_data(TableItems(write_csv(tmp_path / "a.csv", rows), columns))
    assert len(data.train) == 200 - has_amount * len(people[::7])


# Given splits


@pytest.mark.parametrize(("kind", "form"), leaky.GIVEN)
def test_what_a_given_test_copies_is_left_out_and_counted(tmp_path, kind, form, capsys):
    rows, is_near = coin_tosses(46), kind in leaky.NEAR
    test = [replace(row, split="test", is_near=is_near) for row in rows[34:]]
    data, rows = load(tmp_path, kind, form, rows[:40] + test)
    assert (len(data.train), len(data.test), memorised(rows, data.train, data.test)) == (
        34,
        12,
        0.5,
    )
    assert "Left out of train: 6 " in " ".join(capsys.readouterr().out.split())


def test_the_split_that_loses_less_gives_way_and_a_whole_copy_is_refused(tmp_path):
    rows = coin_tosses(40)
    data, _ = load(tmp_path, "text", "table", rows[:10] + [replace(r, split="test") for r in rows])
    assert (len(data.train), len(data.test)) == (10, 30)
    with pytest.raises(UserError, match=r"40 of the 40 test texts share their content.*leaks=keep"):
        load(tmp_path, "text", "table", with_copies(rows, split="test"))
    data, rows = load(tmp_path, "text", "table", with_copies(rows, split="test"), leaks="keep")
    assert memorised(rows, data.train, data.test) == 1


def test_a_validation_split_that_is_the_test_again_is_chosen_anew(tmp_path):
    rows = coin_tosses(50)
    held = with_copies([replace(row, split="test") for row in rows[40:]], split="val")
    data, rows = load(tmp_path, "vector", "table", rows[:40] + held)
    assert [len(split) for split in data.splits.values()] == [40, 4, 10]
    assert memorised(rows, data.test, data.validation) == 0.5


@pytest.mark.parametrize(("kind", "form"), leaky.GROUPED)
def test_groups_that_given_splits_share(tmp_path, kind, form):
    rows = [replace(row, split="test") if row.item > 74 else row for row in patients()]
    data, rows = load(tmp_path, kind, form, rows)
    assert (len(data.train), len(data.test), memorised(rows, data.train, data.test)) == (
        72,
        21,
        0.5,
    )


def test_positives_that_given_splits_share_are_a_leak_unless_they_are_classes(tmp_path):
    def loaded(rows, **options):
        table, _ = leaky.source(tmp_path, "text", "table", rows, labels="none", **options)
        return load_data(table)

    rows = [replace(row, split="test") if row.item > 74 else row for row in patients()]
    assert len(loaded(rows, positives="patient_id").train) == 72
    assert len(loaded([replace(r, patient=None) for r in rows], positives="label").train) == 75


def pairs(tmp_path, rows, *headings, **options):
    loading = {key: options.pop(key) for key in ("leaks",) if key in options}
    table = read_pairs(write_csv(tmp_path / "pairs.csv", rows), *(headings or "qa"), **options)
    return load_data(table, image_size=16, **loading)


def questions(count=40, **columns):
    return [
        {"q": f"what is thing {n}", "a": f"it is answer {n}"}
        | {name: value(n) for name, value in columns.items()}
        for n in range(count)
    ]


def test_queries_and_mirrored_pairs_of_a_given_test_leave_training(tmp_path):
    rows = questions(split=lambda n: "test" if n >= 30 else "train")
    rows[0]["q"], rows[1]["q"] = rows[30]["q"], "What is thing 31?"
    rows[2] |= {"q": rows[32]["a"], "a": rows[32]["q"]}
    data = pairs(tmp_path, rows)
    assert len(data.test) == 10 and min(*data.train.rows, *data.validation.rows) == 3


@pytest.mark.parametrize("headings", [("image", "caption"), ("caption", "image")])
def test_a_picture_is_held_out_with_its_near_copies_whichever_side_it_is_on(tmp_path, headings):
    rows = with_copies(coin_tosses(20), is_near=True)
    for n, row in enumerate(rows):
        (tmp_path / f"{n}.jpg").write_bytes(leaky.picture(row))
    lines = [{"image": f"{n % 40}.jpg", "caption": f"a photo of thing {n}"} for n in range(80)]
    data = pairs(tmp_path, lines, *headings)
    assert sum(len((split.rows % 20).unique()) for split in data.splits.values()) == 20
    assert sum(map(len, data.splits.values())) == 80


# Unused columns


@pytest.mark.parametrize(("kind", "form"), leaky.GROUPED)
def test_an_unused_patient_id_is_the_group(tmp_path, kind, form):
    data, rows = load(tmp_path, kind, form, patients())
    assert (
        memorised(rows, data.train, data.test) == memorised(rows, data.fit, data.validation) == 0.5
    )
    data, rows = load(tmp_path, kind, form, patients(), columns={"group": "none"})
    assert memorised(rows, data.train, data.test) > 0.9


def items(tmp_path, **columns):
    rows = [
        {"text": f"word {row.item}", "label": row.label}
        | {name: value(row) for name, value in columns.items()}
        for row in patients(40)
    ]
    return TableItems(write_csv(tmp_path / "a.csv", rows), "text")


@pytest.mark.parametrize("heading", ["Subject", "PatientID", "store_id", "who", "Fall-Nr."])
def test_a_group_is_known_by_its_heading_or_by_fixing_the_label(tmp_path, heading):
    data = load_data(items(tmp_path, **{heading: lambda row: row.patient}))
    assert not torch.isin(data.test.rows // 4, data.train.rows // 4).any()


def test_several_groups_are_refused_but_not_two_names_for_one(tmp_path):
    load_data(items(tmp_path, patient_id=lambda r: r.patient, subject=lambda r: f"s{r.patient}"))
    with pytest.raises(
        UserError, match=r"columns.group=patient_id, or set data.columns.group=none"
    ):
        load_data(items(tmp_path, patient_id=lambda r: r.patient, session=lambda r: r.item // 2))


def test_ordinary_unused_columns_change_nothing(tmp_path):
    columns = {
        "id": lambda row: row.item,
        "class_id": lambda row: row.label,
        "sub_category": lambda row: f"{row.label}-{row.item % 8}",
        "age_group": lambda row: row.item % 5,
        "patient_age": lambda row: row.item % 37,
        "annotator_id": lambda row: row.item % 11,
        "store_id": lambda row: row.item % 13,
        "paid": lambda row: row.item % 3,
        "price": lambda row: 100 * row.label + row.item % 9,
        "date": lambda row: f"2024-01-{1 + row.item % 28:02}",
    }
    assert same_splits(load_data(items(tmp_path, **columns)), load_data(items(tmp_path)))


def test_pairs_of_one_patient_stay_together_in_a_table_and_in_shards(tmp_path):
    rows = questions(patient_id=lambda n: n // 4)
    samples = ({"__key__": f"{n:03}", "json": row} for n, row in enumerate(rows))
    shards = read_pairs(write_tar(tmp_path / "tars/0.tar", samples).parent, "json.q", "json.a")
    for data in pairs(tmp_path, rows), load_data(shards):
        assert sum(len((split.rows // 4).unique()) for split in data.splits.values()) == 10
        assert data.test.relatives.sample_size(len(data.test)) == 1


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("score", [0.4, 5]),
        ("label", [0, 1]),
        ("Rating", [1, 5]),
        ("is_duplicate", ["no", "yes"]),
        ("gold_label", ["contradiction", "entailment"]),
    ],
)
def test_an_unused_score_is_refused(tmp_path, heading, values):
    rows = questions(**{heading: lambda n: values[n % 2]})
    with pytest.raises(UserError, match=rf"columns.score={heading}.*columns.score=none"):
        pairs(tmp_path, rows)
    assert pairs(tmp_path, rows, columns={"score": "none"}).train.scores is None
    samples = ({"__key__": f"{n:03}", "json": row} for n, row in enumerate(rows))
    with pytest.raises(UserError, match=r"columns.score=none"):
        load_data(read_pairs(write_tar(tmp_path / "t/0.tar", samples).parent, "json.q", "json.a"))


def test_classes_beside_pairs_and_a_constant_are_no_scores(tmp_path):
    assert len(pairs(tmp_path, questions(label=lambda n: n % 10, score=lambda n: 1)).test) == 4
    assert len(pairs(tmp_path, questions(label=lambda n: ["cats", "dogs"][n % 2])).test) == 4


def log(**columns):
    """Each user's films by their ids. The first of them was seen last."""
    random = np.random.default_rng(0)
    return [
        {"user": f"u{user}", "film": film} | {k: value(n, film) for k, value in columns.items()}
        for user in range(12)
        for n, film in enumerate(sorted(random.permutation(150)[:10].tolist()))
    ]


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize(
    ("heading", "time"),
    [("timestamp", lambda n, _: 10**9 - n), ("seen", lambda n, _: f"2024-03-{20 - n}")],
)
def test_the_unused_times_of_a_log_are_used(tmp_path, heading, time, history):
    others = {"release_date": lambda _, film: f"{1800 + film}-01-01", "watch_time": lambda n, _: n}
    rows = log(**{heading: time}, **others)
    data = pairs(tmp_path, rows, "user", "film", history=history, key_kind="id")
    assert data.test.rows.tolist() == [*range(0, 120, 10)]
    users = Users(TableFiles(tmp_path / "pairs.csv", {"query": "user", "key": "film"}), None, True)
    first = users.column[torch.arange(1)]
    assert first.names[first.numbers[first.ends[0] - 1]] == str(rows[0]["film"])


def test_a_log_without_one_clear_order_is_refused(tmp_path):
    times = {name: lambda n, _: 10**9 + n for name in ("created_at", "updated_at")}
    for rows in log(), log(**times), log(timestamp=lambda n, _: n or "never"):
        with pytest.raises(UserError, match=r"data.columns.time=none"):
            pairs(tmp_path, rows, "user", "film", history=True, key_kind="id")
        pairs(tmp_path, rows, "user", "film", history=True, key_kind="id", columns={"time": "none"})


@pytest.mark.parametrize("options", [{"columns": {"label": "c"}}, {"positives": "c"}])
def test_the_answer_among_the_inputs_is_refused(tmp_path, options):
    file = write_csv(tmp_path / "a.csv", [{"a": n, "b": n % 7, "c": n % 3} for n in range(30)])
    table = TableItems(file, [*"abc"], **options)  # which `embed` may read
    with pytest.raises(UserError, match=r"column c is in data.input.*leaks=keep"):
        load_data(table)


# Scores


def test_a_patient_is_not_ranked_for_itself_and_counts_once(tmp_path):
    data, rows = load(tmp_path, "vector", "table", patients(200), test_fraction=0.5)
    x = torch.randn(200, 8)[[row.patient for row in among(rows, data.test)]]
    assert label_retrieval(x, data.test.labels)["hit_at_1"] == 1
    found = label_retrieval(x, data.test.labels, relatives=data.test.relatives)
    y = data.test.labels[::4]
    cosines = torch.cosine_similarity(x[::4, None], x[::4], dim=2).fill_diagonal_(-2)
    assert found["hit_at_1"] == pytest.approx((y[cosines.argmax(1)] == y).double().mean().item())
    assert data.test.relatives.sample_size(len(x)) == len(y) == len(found.groups.unique())


@pytest.mark.parametrize("role", ["label", "positives"])
def test_a_group_that_is_the_answer_stays_among_the_candidates(tmp_path, role):
    options = {
        "columns": {"group": "patient_id", "label": "patient_id" if role == "label" else "none"}
    }
    options |= {"positives": "patient_id"} if role == "positives" else {}
    test = load_data(leaky.source(tmp_path, "text", "table", patients(), **options)[0]).test
    x = torch.randn(24, 8)[test.rows // 4]
    if role == "label":
        assert label_retrieval(x, test.labels, relatives=test.relatives)["hit_at_1"] == 1
    else:
        assert positives_retrieval(x, test, x.device)["hit_at_1"] == 1


def test_overlapping_windows_are_not_ranked_for_each_other(tmp_path):
    steps = np.random.default_rng(0).normal(size=1600).round(3)
    rows = [{"x": x, "label": n // 16 % 2} for n, x in enumerate(steps)]
    test = load_data(SeriesItems(write_csv(tmp_path / "a.csv", rows), window=16, stride=2)).test
    starts = test.relatives.extents[:, 0]
    x = (-((starts[:, None] - starts) / 40.0).square()).exp()  # the nearer in time, the more alike
    known = test.labels >= 0
    x, y, relatives = x[known], test.labels[known], test.relatives[known]
    assert label_retrieval(x, y)["hit_at_1"] > 0.8
    assert label_retrieval(x, y, relatives=relatives)["hit_at_1"] < 0.3
    assert relatives.sample_size(len(y)) <= 1600 * 0.2 / 16 + 1


# Any mix


@pytest.mark.parametrize("seed", range(3 * len(leaky.SOURCES)))
def test_any_mix_of_copies_groups_and_given_splits_scores_chance_or_is_refused(tmp_path, seed):
    kind, form = pair = leaky.SOURCES[seed % len(leaky.SOURCES)]
    random = np.random.default_rng(seed)
    has_groups = pair in leaky.GROUPED and random.random() < 0.6
    rows = patients(24, int(random.integers(2, 4))) if has_groups else coin_tosses(48, seed)
    for number in random.integers(len(rows), size=random.integers(30)):
        copy = replace(rows[number], is_near=kind in leaky.NEAR and random.random() < 0.5)
        # Under its own patient, or filed again as a new one.
        is_new = has_groups and random.random() < 0.5
        rows.append(replace(copy, patient=100 + len(rows)) if is_new else copy)
    if pair in leaky.GIVEN and random.random() < 0.6:
        names = ["train", "test", "train" if form == "dataset" else "val"]
        splits = random.choice(names, len(rows), p=[0.7, 0.2, 0.1]).tolist()
        rows = [replace(row, split=split) for row, split in zip(rows, splits, strict=True)]
    rows = [rows[n] for n in random.permutation(len(rows))]
    try:
        data, rows = load(tmp_path, kind, form, rows, split_seed=seed)
    except UserError as error:
        assert "data.leaks=keep" in str(error) and any(row.split == "test" for row in rows)
        return
    assert memorised(rows, data.train, data.test) == 0.5
    assert memorised(rows, data.fit, data.validation) == 0.5
    assert memorised(rows, data.validation, data.test) == 0.5
