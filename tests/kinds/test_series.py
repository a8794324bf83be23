"""Reading series, cutting windows, and the encoder and views."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch

from contrastive.augment import Jitter, TimeCrop
from contrastive.data import SeriesItems, TableItems, load_data
from contrastive.encoders import SeriesEncoder
from contrastive.errors import UserError
from contrastive.modalities.series.series import padded
from tests.kinds.signals import wave, write_recording, write_ts_folder
from tests.kinds.tables import read_csv, write_csv

NAN = math.nan


def values_of(listing):
    return [one.values.tolist() for one in listing.column[listing.numbers[0]]]


def classes_of(listing):
    return [listing.classes[label] if label >= 0 else None for label in listing.labels]


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize(
    ("header", "cases", "values", "classes"),
    [
        (
            "@classLabel true Up -1",
            "1,?,3:4,NaN,6e1:Up\r\n\r\n-1.5, 2:0,1:-1",
            [[[1, NAN, 3], [4, NAN, 60]], [[-1.5, 2], [0, 1]]],
            ["up", "-1"],
        ),
        ("@classLabel false", "1,2:3,4", [[[1, 2], [3, 4]]], [None]),
        ("@targetLabel true", "1,2:0.5\n1,2:7", [[[1, 2]]] * 2, [None] * 2),
        (
            "@timeStamps true\n@classLabel true a",
            "(2020-01-01 10:00:00,-1.5),(2020-01-01 10:01:00,2):(0,3),(1,?):a",
            [[[-1.5, 2], [3, NAN]]],
            ["a"],
        ),
    ],
)
def test_ts_files(tmp_path, header, cases, values, classes):
    (tmp_path / "a.ts").write_text(f"# about\n@problemName A\n{header}\n@data\n{cases}\n")
    listing = SeriesItems(tmp_path / "a.ts")
    np.testing.assert_equal(values_of(listing), values)
    assert classes_of(listing) == classes


def test_bad_cases_are_named_and_skipped(tmp_path):
    folder = write_ts_folder(tmp_path / "Waves")
    with (folder / "Waves_TRAIN.ts").open("a") as file:
        file.write("\n1,x:2,3:0\n1,2,3:0\n1,inf:2,3:0")
    data = load_data(SeriesItems(folder))
    assert (len(data.train), len(data.test)) == (24, 12)
    assert data.skipped == {
        "line 29 of Waves_TRAIN.ts": "'x' is not a number",
        "line 30 of Waves_TRAIN.ts": "its shape as (channels, time) is (1, 3), but the channels "
        "must be 2",
        "line 31 of Waves_TRAIN.ts": "it holds an infinity",
    }


def test_an_npz_s_arrays_are_columns_and_nan_pads(tmp_path):
    x = np.array([[[1, 2, NAN]], [[3, 4, 5]], [[6, NAN, 7]]])
    np.savez(tmp_path / "a.npz", signals=x, y=[b"a", b"b", b"a"], who=[7, 7, 8])
    listing = SeriesItems(tmp_path / "a.npz", positives="who")
    np.testing.assert_equal(values_of(listing), [[[1, 2]], [[3, 4, 5]], [[6, NAN, 7]]])
    assert classes_of(listing) == ["a", "b", "a"] and listing.positives.tolist() == [0, 0, 1]
    np.savez(tmp_path / "a.npz", series=x, labels=[1, 2])
    with pytest.raises(UserError, match="3 series, but 2 values in 'labels'"):
        SeriesItems(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        (lambda n: [[n, 2], [3, 4]], "series"),
        (lambda n: [0.5] * (2 + n), "series"),
        (lambda n: f"{n}.csv", "series"),
        (lambda n: [0.5, n], "vector"),
    ],
)
def test_a_column_s_kind_is_inferred(tmp_path, cell, kind):
    table = write_csv(tmp_path / "t.csv", [{"x": cell(n), "n": n} for n in range(9)])
    assert TableItems(table, "x").column.kind == kind
    assert len(TableItems(table, "x", kind="series")) == 9


def test_the_channels_of_files_are_matched_by_name(tmp_path):
    (tmp_path / "a.csv").write_text("time,x,y\n0,1,10\n1,2,\n2,3,30\n")
    (tmp_path / "b.csv").write_text("Y;note;X\n40;ok;4,5\n50;ok;5\n")
    (tmp_path / "c.csv").write_text("x,z\n1,2\n3,4\n")
    np.save(tmp_path / "d.npy", np.array([[6, 7], [60, 70]]))
    names = "a.csv", "b.csv", "c.csv", "d.npy", "e.csv"
    data = load_data(TableItems(write_csv(tmp_path / "t.csv", [{"f": n} for n in names]), "f"))
    expected = [[[1, 2, 3], [10, NAN, 30]], [[4.5, 5], [40, 50]], [[6, 7], [60, 70]]]
    np.testing.assert_equal([one.values.tolist() for one in data.training_items()], expected)
    assert data.skipped == {
        "c.csv": "it has no channel y, only x, z",
        "e.csv": "there is no such file",
    }


def test_windows_follow_the_time_and_span_no_group_or_pause(tmp_path):
    steps = [("a", t, t) for t in (0, 1, 2, 3, 4, 5, 50, 51, 52, 53)]
    steps += [("b", t, -t) for t in range(5)]
    rows = [{"who": who, "at": t, "x": x, "label": "pq"[t > 1]} for who, t, x in steps]
    table = write_csv(tmp_path / "t.csv", rows[::-1])
    listing = SeriesItems(table, window=4, columns={"group": "who", "time": "at"})
    expected = [[0, -1, -2, -3], [0, 1, 2, 3], [2, 3, 4, 5], [50, 51, 52, 53]]
    assert [one[0] for one in values_of(listing)] == expected
    assert classes_of(listing) == [None, None, "q", "q"]  # half of the steps are no majority
    with pytest.raises(UserError, match=r"data\.columns\.group"):
        both = write_csv(tmp_path / "t.csv", rows[:5] + rows[10:])
        SeriesItems(both, window=2, columns={"time": "at"})


def windows_of(tmp_path, cells, window, **options):
    pd.DataFrame(cells).to_csv(tmp_path / "t.csv", index=False)
    return SeriesItems(tmp_path / "t.csv", window=window, stride=window, **options)


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        (".tsv", "-1\t0.5\t2\tNaN\n1\t3\t4e0\t5\n"),
        (".txt", "  -1.0000000e+00   5.0e-01   2.0\r\n   1.0000000e+00   3.0   4.0   5.0\r\n"),
        ("", "-1,0.5,2,\n1,3,4,5"),
    ],
)
def test_the_ucr_archive_s_files(tmp_path, ending, text):
    for name in (f"Set_TRAIN{ending}", f"Set_TEST{ending}", "README.md", "Set_TRAIN.arff"):
        (tmp_path / name).write_text(text)
    table = SeriesItems(tmp_path)
    assert values_of(table) == [[[0.5, 2]], [[3, 4, 5]]] * 2
    assert (classes_of(table), table.splits.tolist()) == (["-1", "1"] * 2, [0, 0, 2, 2])
    assert values_of(SeriesItems(tmp_path / f"Set_TRAIN{ending}")) == values_of(table)[:2]


@pytest.mark.parametrize(("name", "words"), [("a.arff", "Weka's ARFF"), ("a.tsf", "Monash")])
def test_formats_that_are_not_read_are_named(tmp_path, name, words):
    (tmp_path / name).write_text("@relation a\n@data\n1,2\n")
    for root in (tmp_path, tmp_path / name):
        with pytest.raises(UserError, match=words):
            SeriesItems(root, window=2)


@pytest.mark.parametrize("cache", ["auto", "disk"])
def test_a_folder_of_recordings_with_columns_parted_by_spaces(tmp_path, cache):
    for n, place in enumerate(["train/run", "train/run", "train/sit", "test/sit"]):
        (tmp_path / place).mkdir(parents=True, exist_ok=True)
        (tmp_path / place / f"{n}.txt").write_text("".join(f"{n}.5  {t}.5\n" for t in range(5)))
    (tmp_path / "train" / "labels.txt").write_text("1 2 3\n4 5 6\n")
    whole = load_data(SeriesItems(tmp_path), cache=cache)
    assert (len(whole.train), whole.classes, [*whole.skipped]) == (
        3,
        ["run", "sit"],
        ["train/labels.txt"],
    )
    assert whole.test[[0]].items[0].values.tolist() == [[3.5] * 5, [0.5, 1.5, 2.5, 3.5, 4.5]]
    windows = SeriesItems(tmp_path, window=2, stride=2)
    expected = [[[n + 0.5] * 2, [t + 0.5, t + 1.5]] for n in (3, 0, 1, 2) for t in (0, 2)]
    assert values_of(windows) == expected
    assert classes_of(windows) == ["sit"] * 2 + ["run"] * 4 + ["sit"] * 2
    assert (windows.splits.tolist(), len(windows.groups.unique())) == ([2] * 2 + [0] * 6, 4)


@pytest.mark.parametrize("minutes", [5, 30, 60])
@pytest.mark.parametrize("direction", [1, -1])
def test_rows_keep_their_order_when_the_clock_is_put_back(tmp_path, minutes, direction):
    utc = pd.date_range("2013-10-26 23:00", periods=48, freq=f"{minutes}min", tz="UTC")
    local = utc.tz_convert("Europe/Berlin").tz_localize(None)
    columns = {"timestamp": local[::direction], "x": np.arange(48.0)[::direction]}
    table = windows_of(tmp_path, columns, 48, columns={"time": "timestamp"})
    assert values_of(table) == [[list(range(48))]]


def test_skipped_steps_are_filled_in(tmp_path):
    at = np.array([0, 1, 2, 5, 6, 7, 8, 9])
    table = windows_of(tmp_path, {"at": at / 10, "x": 2 * at}, 10, columns={"time": "at"})
    np.testing.assert_allclose(values_of(table), [[2 * np.arange(10)]], atol=1e-5)


@pytest.mark.parametrize("time", [None, "time"])
def test_two_rates_are_refused_or_put_on_one_grid(tmp_path, time):
    t = np.concatenate([np.arange(200) / 50, np.arange(80) / 20])
    columns = {"time": t, "x": np.sin(t), "logger": ["fast"] * 200 + ["slow"] * 80}
    with pytest.raises(UserError, match=r"data\.interval=0\.05 "):
        windows_of(tmp_path, columns, 80, columns={"time": time, "group": "logger"})
    roles = {"time": "time", "group": "logger"}
    table = windows_of(tmp_path, columns, 80, columns=roles, interval=0.05)
    np.testing.assert_allclose(values_of(table), [[np.sin(t[200:])]] * 2, atol=1e-4)


def test_files_at_two_rates_get_one_vector(tmp_path):
    for rate in (20, 50):
        t = np.arange(4 * rate + 1) / rate
        pd.DataFrame({"time": t, "x": np.sin(t)}).to_csv(tmp_path / f"{rate}.csv", index=False)
    encoder = SeriesEncoder.fitted(load_data(SeriesItems(tmp_path)).training_items())
    encoder = SeriesEncoder(**encoder.description())
    vectors = encoder(sorted(tmp_path.iterdir()))
    torch.testing.assert_close(*vectors[:, : -encoder.fixed_width], atol=1e-2, rtol=0)
    assert torch.cosine_similarity(*vectors, dim=0) > 0.99  # a few steps get another pattern


def test_recordings_shorter_than_a_window_are_kept(tmp_path):
    columns = {"trip": [0] * 8 + [1] * 3, "label": ["bus"] * 8 + ["walk"] * 3, "x": range(11)}
    table = windows_of(tmp_path, columns, 4, columns={"group": "trip"})
    assert (values_of(table)[-1], classes_of(table)) == ([[8, 9, 10]], ["bus", "bus", "walk"])
    assert len(windows_of(tmp_path, columns, 4, columns={"group": "trip"}, min_steps=4)) == 2


def test_a_meter_and_a_temperature_keep_their_values(tmp_path):
    rises, warmth = np.arange(8) ** 2 / 64, 20 + np.arange(8) ** 0.5
    columns = {"t": np.arange(8) / 4, "meter": 123_456_789 + rises, "T": warmth}
    items = load_data(windows_of(tmp_path, columns, 4)).training_items()
    encoder = SeriesEncoder.fitted(items)
    assert encoder.channels == ["meter", "T"] and items[0].checksum() != items[1].checksum()
    expected = [(x - x.mean()) / x.std() for x in (rises, warmth)]
    np.testing.assert_allclose(np.concatenate([*encoder.prepare(items)], 1), expected, atol=1e-5)
    assert len(values_of(windows_of(tmp_path, {"T": range(8), "x": warmth}, 8))[0]) == 1


def test_ids_and_labels_are_no_channels_unless_named(tmp_path):
    t = np.arange(60)
    columns = {"x": t % 3, "activity_id": t // 2, "subject": t // 30, "mode": t // 20 + 5}
    columns |= {"meter": t // 6, "label": t // 20}
    items = load_data(windows_of(tmp_path, columns, 4)).training_items()
    assert SeriesEncoder.fitted(items).channels == ["x", "meter"]
    named = load_data(windows_of(tmp_path, columns, 4, input=["x", "mode"])).training_items()
    encoder = SeriesEncoder.fitted(named)
    later = load_data(windows_of(tmp_path, columns, 4), encoders=[encoder]).training_items()
    assert encoder.channels == ["x", "mode"] and later[0] == named[0]
    with pytest.raises(UserError, match=r"label is also in data\.input"):
        windows_of(tmp_path, columns, 4, input=["x", "label"], columns={"label": "label"})


def test_an_array_with_time_before_channels_is_refused_until_its_axes_are_named(tmp_path):
    np.savez(file := tmp_path / "a.npz", x := np.random.default_rng(0).random((5, 40, 3), "f4"))
    with pytest.raises(UserError, match=r"data\.channel_axis=1"):
        load_data(SeriesItems(file))
    for axis, expected in enumerate([x[0], x[0].T]):
        items = load_data(SeriesItems(file), channel_axis=axis).training_items()
        np.testing.assert_equal(items[0].values, expected)


@pytest.mark.parametrize(("columns", "unit"), [({}, "steps"), ({"time": "time"}, "their own unit")])
def test_a_recording_says_what_within_counts(tmp_path, columns, unit):
    listing = SeriesItems(write_recording(tmp_path / "t.csv"), window=8, within=9, columns=columns)
    assert any(note.endswith(f"data.within=9 counts in {unit}.") for note in listing.notes)


@pytest.mark.parametrize(
    "options",
    [
        {"columns": {"label": "state"}},
        {"columns": {"label": "state", "group": "machine"}},
        {"columns": {"label": "state", "split": "part"}},
        {"columns": {"time": "time"}, "within": 5},
        {"positives": "machine"},
    ],
    ids=str,
)
def test_no_step_is_in_two_splits(tmp_path, options):
    rows = read_csv(write_recording(tmp_path / "t.csv"))
    for n, row in enumerate(rows):
        row |= {"n": n, "part": "test" if 700 < n < 1_000 else "train"}
    listing = SeriesItems(write_csv(tmp_path / "t.csv", rows), "n", 32, 5, **options)
    data = load_data(listing)
    splits = [
        split[torch.arange(len(split))].items for split in (data.fit, data.validation, data.test)
    ]
    steps = [{step for one in split for step in one.values[0]} for split in splits]
    assert all(steps) and len(set.union(*steps)) > 0.85 * len(rows)
    assert not any(one & other for one, other in combinations(steps, 2))


def test_channels_are_standardised_by_the_training_split(tmp_path):
    x = np.random.default_rng(0).normal([[5], [-300]], [[2], [40]], (30, 2, 9))
    x[20:] += 1_000
    x[0, 0, 4] = NAN
    np.savez(tmp_path / "a.npz", series=x, split=["train"] * 20 + ["test"] * 10)
    encoder = SeriesEncoder.fitted(load_data(SeriesItems(tmp_path / "a.npz")).training_items())
    mean, std = (f(x[:20], axis=(0, 2))[:, None] for f in (np.nanmean, np.nanstd))
    x[0, 0, 4] = NAN
    prepared = encoder.prepare(x)
    x[0, 0, 4] = (x[0, 0, 3] + x[0, 0, 5]) / 2
    np.testing.assert_allclose(prepared, (x - mean) / std, rtol=1e-4, atol=1e-5)


def test_features_depend_on_neither_padding_nor_the_batch():
    random = np.random.default_rng(0)
    series = [wave(0, steps, random) for steps in (1, 2, 7, 64, 33, 200)]
    series[3][1] = NAN
    torch.manual_seed(0)
    encoder = SeriesEncoder.fitted(series).train()
    alone = torch.cat([encoder([one]) for one in series])
    assert alone.isfinite().all()
    learned = alone[:, : -encoder.fixed_width]
    torch.testing.assert_close(encoder.features(encoder.prepare(series)), learned)
    torch.testing.assert_close(encoder(series), alone)


def test_what_an_encoder_takes():
    frame = pd.DataFrame({"x": [1, 2, 4], "y": [0.5, None, 1.5]})
    encoder = SeriesEncoder.fitted([frame])
    expected = encoder(torch.tensor([[[1, 2, 4], [0.5, 1, 1.5]]]))
    torch.testing.assert_close(encoder([frame[["y", "x"]].assign(z=1)]), expected)
    with pytest.raises(UserError, match=r"item 1: its shape as \(channels, time\) is \(3, 2\)"):
        encoder([frame, frame.to_numpy()])
    with pytest.raises(UserError, match="Put a single one in a list"):
        encoder(frame)


@pytest.mark.parametrize("warp", [0, 0.3])
def test_a_crop_is_a_part_of_its_own_series_in_order(warp):
    lengths = [1, 2, 10, 100, 500] * 40
    ramps = padded([np.arange(n, dtype=np.float32)[None] for n in lengths])
    views = TimeCrop(0.5, 1.25, warp, longest=128)(ramps, seeded())
    assert views.shape == (200, 1, 128)
    for view, length in zip(views[:, 0], lengths, strict=True):
        kept = view[: int(view.isfinite().sum())]
        assert min(128, 0.4 * length) <= len(kept) <= length and 0 <= kept[0] <= kept[-1] < length
        assert (kept.diff() > 0).all()
        assert warp or ((kept.diff() > 0.79) & (kept.diff() < 1.26)).all()
    assert views[4::5, 0, 0].max() > 300  # the end of a long series is seen too


def test_jitter_has_its_spreads():
    ones = torch.ones(2_000, 2, 8)
    for step, variance in ((Jitter(0.2), 0.04), (Jitter(0, 0.3), 0.09), (Jitter(0, 0, 0.1), 0.01)):
        view = step(ones, seeded())
        assert view.var() == pytest.approx(variance, rel=0.1)
        assert bool(view.diff().any()) == bool(step.noise)
    with pytest.raises(UserError, match="TimeCrop's least"):
        TimeCrop(least=2)


@pytest.mark.parametrize("first", ["x" * 5000, "[0.5, array(", "nowhere.csv"])
def test_an_unreadable_first_cell_is_skipped_like_any_other(tmp_path, first):
    rows = [{"x": first}] + [{"x": str([n, n + 0.5, 2.0])} for n in range(4)]
    pd.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    column = TableItems(tmp_path / "t.csv", input="x", kind="series").column
    assert not list(column.modality.warnings(column, torch.ones(5), "data.kind"))
    assert len(column[torch.arange(5)]) == 4
