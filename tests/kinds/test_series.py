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


def test_a_recording_s_doubtful_columns_and_times_are_named(tmp_path):
    rows = [{"at": t + 2 * (t > 9), "x": t % 3, "subject": t // 20} for t in range(40)]
    listing = SeriesItems(write_csv(tmp_path / "t.csv", rows), window=8, columns={"time": "at"})
    assert "time skips steps, in 1 of" in listing.warnings[0]
    assert "look like ids or labels: subject." in listing.warnings[1]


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
    encoder = SeriesEncoder.fitted(series).train()
    alone = torch.cat([encoder([one]) for one in series])
    assert alone.isfinite().all()
    torch.testing.assert_close(encoder.features(encoder.prepare(series)), alone)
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
