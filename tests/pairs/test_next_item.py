"""Histories from a log, lists of ids, features of items, and `contrastive recommend`."""

import csv
import random
import signal
from functools import partial

import numpy as np
import pytest
import torch

from contrastive import PairDataModule, load_encoder
from contrastive.cli.main import main
from contrastive.data import Catalogue, TableItems
from contrastive.encoders import IdListEncoder
from contrastive.errors import UserError
from contrastive.evaluation.pair_ranking import Ranking
from contrastive.search.recommend import recommend
from tests.pairs.tables import arguments, train, write_rows
from tests.runs import assert_same_state, checkpoint, curves, fault, finish, spawn, summary

NEXT_ITEM = ["experiment=next_item", "recipe.id_width=16", "optimizer.lr=0.1"]


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def tastes(folder):
    """Four tastes of 10 films, whose first is everybody's. Rows are not in the order of time."""
    draw = random.Random(0)
    rows = [
        (f"u{user}", f"{user % 4}{film:02}", time)
        for user in range(32)
        for time, film in enumerate([0, *draw.sample(range(1, 10), 6)])
    ]
    log = write_csv(folder / "log.csv", "user,film,when", draw.sample(rows, len(rows)))
    return [f"data.root={log}", "data.query=user", "data.key=film", "data.columns.time=when"]


def recommended(run, *overrides):
    output = run.parent / "recs.csv"
    assert main(["recommend", f"checkpoint={run}", f"output={output}", *overrides]) == 0
    found = {}
    for row in csv.DictReader(output.open()):
        found.setdefault(row["user"], {})[row["item"]] = float(row["score"])
    return found


def histories(run):
    found = {}
    for row in sorted(csv.DictReader((run.parent / "log.csv").open()), key=lambda r: r["when"]):
        found.setdefault(row["user"], []).append(row["film"])
    return found


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("next_item")
    assert train(folder / "run", *tastes(folder), *NEXT_ITEM, "epochs=6") == 0
    return folder / "run"


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("has_splits", [False, True])
def test_no_query_holds_its_own_key_or_a_later_item(tmp_path, has_times, has_splits):
    """With repeats, equal times, and given splits that cut across time."""
    draw, names = random.Random(1), ["train"] * 4 + ["validation", "test"]
    rows = [
        (f"u{draw.randrange(9)}", f"i{draw.randrange(30)}", draw.randrange(12), draw.choice(names))
        for _ in range(200)
    ]
    columns = {"time": "t" if has_times else "none", "split": "part" if has_splits else None}
    log = write_csv(tmp_path / "log.csv", "user,item,t,part", rows)
    module = PairDataModule(log, "user", "item", columns=columns, history=True)
    module.load()
    members = {name: pairs.rows.tolist() for name, pairs in module.data.splits.items()}

    def moment(row):
        return rows[row][2] * has_times, row

    for name, pairs in module.data.splits.items():
        known = members["train"] + members["validation"] * (name == "test")
        batch = pairs[range(len(pairs))]
        assert len(pairs) > 5
        for row, query, key in zip(members[name], batch.items, batch.partners.items, strict=True):
            user = rows[row][0]
            alike = [r for r in members[name] if rows[r][0] == user]
            until = min(moment(r) for r in alike if name != "train" or rows[r][1] == key)
            earlier = [r for r in known if rows[r][0] == user and moment(r) < until]
            assert query == list(dict.fromkeys(rows[r][1] for r in sorted(earlier, key=moment)))
            assert key == rows[row][1] and until <= moment(row)
            assert key not in query or (has_splits and name != "train")  # and is then not scored
    ranking = Ranking.of(module.data.splits, "test", "query_to_key")
    test = module.data.test
    for place, history in enumerate(test.query.column[ranking.anchors]):
        left = ranking.candidates[ranking.excluded[ranking.excluded[:, 0] == place, 1]]
        assert set(history) & set(test.key.column[ranking.candidates]) <= set(test.key.column[left])


def test_a_list_is_the_mean_of_its_rows_weighted_by_recency():
    encoder = IdListEncoder([["a", "b"], ["c", "d"]], 3, recency=1, max_length=3, init_std=1)
    _, b, c, d = encoder.backbone.weight
    found = encoder([["a", "b", "c", "d"], ["b", "new"], ["new"], []])
    expected = torch.stack([(d + c / 2 + b / 3) / (1 + 1 / 2 + 1 / 3), b, 0 * b, 0 * b])
    torch.testing.assert_close(found, expected)
    assert not encoder([[]]).any()
    with pytest.raises(UserError, match="list of lists"):
        encoder(["a", "b"])


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        (lambda n: list(range(n, 2 * n + 1)), "ids"),
        (lambda n: [f"tag{n}", "red"], "ids"),
        (lambda n: [n, 0, 0, 1], "vector"),
        (lambda n: [n + 0.5, 1, 2], "vector"),
    ],
)
def test_a_column_of_lists_gets_its_kind(tmp_path, cell, kind):
    path = write_csv(tmp_path / "t.csv", "x,y", [(cell(n), "y") for n in range(9)])
    column = TableItems(path, "x").column
    assert column.kind == kind
    assert kind != "ids" or column[torch.tensor([2])][0] == list(map(str, cell(2)))


def test_a_column_of_baskets_trains_alone_and_as_queries(tmp_path):
    draw = random.Random(0)
    rows = [
        {"basket": [100 * (n % 3) + i for i in draw.sample(range(9), 2 + n % 4)], "shop": n % 3}
        for n in range(150)
    ]
    pairs = write_rows(tmp_path / "t.jsonl", rows)
    table = ["data=table", pairs[0], "data.input=basket", "data.columns.label=shop"]
    assert train(tmp_path / "one", *table, "epochs=3") == 0
    assert summary(tmp_path / "one")["knn_top1"] > 0.95
    assert train(tmp_path / "two", "data=pairs", *pairs, "epochs=3") == 0
    assert summary(tmp_path / "two")["retrieval"]["query_to_key"]["hit_at_1"] > 0.95


def test_recommendations_are_the_best_unseen_items(run):
    results = summary(run)
    scores = [
        part["retrieval"]["query_to_key"] for part in (results, *results["baselines"].values())
    ]
    assert scores[0]["ndcg_at_10"] > 0.3 + max(other["ndcg_at_10"] for other in scores[1:])
    found, had = recommended(run, "top=3"), histories(run)
    query, key = (load_encoder(run, tower=tower) for tower in ("query", "key"))
    assert found.keys() == had.keys()
    for user, films in had.items():
        unseen = [film for film in key.encoder.rows if film not in films]
        best = (key(unseen) @ query([films])[0]).topk(3)
        assert list(found[user]) == [unseen[row] for row in best.indices]
        assert list(found[user].values()) == pytest.approx(best.values.tolist(), abs=1e-5)
    everything = recommended(run, "top=1000")
    assert all(own.keys() == key.encoder.rows.keys() - had[u] for u, own in everything.items())


def test_a_newer_log_has_new_users_and_lacks_old_rows(run, capsys):
    rows = [("new", "203", 1), ("new", "205", 2), ("odd", "999", 1), ("none", "", 1)]
    newer = write_csv(run.parent / "newer.csv", "user,film,when", [*rows, ("u1", "101", 9)])
    found = recommended(run, f"data.root={newer}", "top=4")
    said = capsys.readouterr().out
    assert "2 of 4 users have no history" in said and "unseen in training: 1 item (999)" in said
    assert {film[0] for film in found["new"]} == {"2"} and not found["new"].keys() & {"203", "205"}
    assert found["odd"] == found["none"] == dict.fromkeys(["000", "100", "200", "300"], 0.0)
    assert len(found["u1"]) == 4 and not found["u1"].keys() & set(histories(run)["u1"][:5])


def test_a_row_below_min_score_is_seen_but_in_no_history(run):
    rows = [("a", "203", 1, 5), ("b", "203", 1, 5), ("b", "204", 2, 1), ("b", "101", 3, 1)]
    rated = write_csv(run.parent / "rated.csv", "user,film,when,stars", rows)
    scored = ["data.columns.score=stars", "data.min_score=3"]
    found = recommended(run, f"data.root={rated}", "top=100", *scored)
    del found["a"]["204"], found["a"]["101"]
    assert found["b"] == pytest.approx(found["a"], abs=1e-5)


def test_embed_gives_each_user_the_vector_of_their_history(run):
    output = run.parent / "users.npz"
    assert main(["embed", f"checkpoint={run}", "tower=query", f"output={output}"]) == 0
    saved, had = np.load(output), histories(run)
    expected = load_encoder(run, tower="query")([had[user] for user in saved["paths"]])
    np.testing.assert_allclose(saved["embeddings"], expected.detach(), atol=1e-6)


def test_seen_pairs_are_left_out_in_every_block(monkeypatch):
    monkeypatch.setattr("contrastive.search.recommend.SCORES_AT_ONCE", 100)
    users, items = torch.randn(11, 4), torch.randn(30, 4)
    listed, hashed = torch.rand(2, 11, 30) < 0.6
    seen = listed.nonzero()[torch.randperm(int(listed.sum()))]
    found = recommend(users, items, seen, torch.ones(30), 4, lambda u, i: hashed[u, i])
    best = (users @ items.T).masked_fill(listed | hashed, -torch.inf).topk(4)
    expected = [(u, int(best.indices[u, k])) for u, k in best.values.isfinite().nonzero().tolist()]
    assert [row[:2] for row in found] == expected


def test_a_table_of_users_recommends_too_and_other_runs_are_refused(tmp_path, capsys):
    assert train(tmp_path / "run", *tastes(tmp_path), "experiment=recommender", "epochs=1") == 0
    had = histories(tmp_path / "run")
    assert not any(own.keys() & had[u] for u, own in recommended(tmp_path / "run").items())
    newer = write_csv(tmp_path / "newer.csv", "user,film", [("new", "100")])
    found = recommended(tmp_path / "run", f"data.root={newer}", "top=3")
    assert found["new"].keys() == {"000", "200", "300"}
    words = ["recommend", f"checkpoint={tmp_path / 'run'}"]
    assert main([*words, f"output={tmp_path / 'log.csv'}"]) == 1
    assert main([*words, f"data.catalogue={newer}", "data.features=user"]) == 1
    assert "plain table of ids" in "".join(capsys.readouterr())


def test_an_id_whose_rows_differ_in_their_features_is_refused(tmp_path):
    rows = [("a", "1", "x"), ("b", "2", "y"), ("a", "1.0", "x"), ("b", "", "")]
    read = partial(Catalogue.read, tmp_path / "films.csv", "id", ["price", "genre"])
    write_csv(tmp_path / "films.csv", "id,price,genre", rows)
    assert read().ids == ["a", "b"]
    write_csv(tmp_path / "films.csv", "id,price,genre", [*rows, ("b", "3", "y")])
    with pytest.raises(UserError, match=r"1 id, such as 'b'.*latest_features=true"):
        read()
    assert read(latest=True).features.cells[1].tolist() == ["3", "y"]


def test_features_rank_items_that_nobody_chose(tmp_path):
    def catalogue(name, films):
        rows = [(film, np.eye(4)[int(film[0])].tolist()) for film in films]
        return f"data.catalogue={write_csv(tmp_path / name, 'id,genre', rows)}"

    films = [f"{taste}{film:02}" for taste in range(4) for film in range(11)]
    described = [catalogue("films.csv", films), "data.catalogue_id=id", "data.features=genre"]
    run = tmp_path / "run"
    assert train(run, *tastes(tmp_path), *NEXT_ITEM, *described, "epochs=6") == 0
    later = catalogue("later.csv", ["077", "177", "277", "377"])
    found = recommended(run, later, "top=5")
    for user in range(32):
        assert {f"{user % 4}10", f"{user % 4}77"} <= found[f"u{user}"].keys()
    again = [*tastes(tmp_path), *NEXT_ITEM, *described[1:], later, f"init_from={run}", "epochs=1"]
    assert train(tmp_path / "again", *again) == 0
    assert load_encoder(tmp_path / "again", tower="key")(["010", "377"]).any(1).all()


def test_a_killed_run_ends_bit_identical(tmp_path):
    settings = [*tastes(tmp_path), *NEXT_ITEM, "checkpoint_minutes=0", "epochs=2"]
    kill = fault("Signal", 15, number=int(signal.SIGKILL))
    process = spawn(*arguments(tmp_path / "killed", *settings, kill))
    assert train(tmp_path / "whole", *settings) == 0
    assert finish(process)[0] == -signal.SIGKILL
    assert 0 < checkpoint(tmp_path / "killed")["global_step"] < 15
    assert train(tmp_path / "killed", *settings, "resume=true") == 0
    assert_same_state(tmp_path / "whole", tmp_path / "killed")
    assert curves(tmp_path / "whole") == curves(tmp_path / "killed")


def test_two_processes_train_as_one_does(tmp_path):
    settings = [*tastes(tmp_path), *NEXT_ITEM, "epochs=1", "+trainer.accumulate_grad_batches=2"]
    process = spawn(*arguments(tmp_path / "two", *settings, "trainer.devices=2", "batch_size=8"))
    assert train(tmp_path / "one", *settings) == 0
    status, output = finish(process)
    assert status == 0, output
    one, two = (checkpoint(tmp_path / name)["state_dict"] for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=1e-4)


def test_a_sample_of_the_queries_is_scored_with_its_standard_error(tmp_path, capsys):
    settings = [*tastes(tmp_path), *NEXT_ITEM, "data.test_fraction=0.15", "data.max_queries=10"]
    assert train(tmp_path / "run", *settings, "epochs=1") == 0
    assert summary(tmp_path / "run")["sampled"]["test/query_to_key"] == {"scored": 10, "of": 32}
    assert "sample of 10 of 32" in " ".join(capsys.readouterr().out.split())

    module = PairDataModule(tmp_path / "log.csv", "user", "film", history=True, test_fraction=0.15)
    module.load()
    whole, sample, again = (
        Ranking.of(module.data.splits, "test", "query_to_key", max_queries=most)
        for most in ("auto", 10, 10)
    )
    users, films = torch.randn(32, 4), torch.randn(len(whole.candidates), 4)
    scores = users @ torch.nn.functional.normalize(films).T
    scores[whole.excluded[:, 0], whole.excluded[:, 1]] = -torch.inf
    gains = []
    for user in sample.anchors:
        right, discounts = (
            whole.relevant[whole.relevant[:, 0] == user, 1],
            1 / np.log2(range(2, 12)),
        )
        hits = np.isin(scores[user].topk(10).indices, right)
        gains.append(hits @ discounts / discounts[: len(right)].sum())
    found = sample.score(users[sample.anchors], films, torch.device("cpu"))
    assert found["ndcg_at_10"] == pytest.approx(np.mean(gains))
    error = np.std(gains, ddof=1) * (1 / 10 - 1 / 32) ** 0.5
    assert found["ndcg_at_10_error"] == pytest.approx(error) and error > 0
    assert sample.anchors.equal(again.anchors) and whole.sampled_from is None
