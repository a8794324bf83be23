"""The default run on series, beside its baselines and aeon's MiniRocket.

python benchmarks/series.py sets DIR   # a folder of NAME/NAME_{TRAIN,TEST}.ts
python benchmarks/series.py hapt DIR   # HAPT's acc_*.txt, gyro_*.txt and labels.txt, at any depth

Further arguments are overrides. Times are CPU seconds, so run it on one thread.
"""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import PROBES, QUIET, print_table, train
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from contrastive.data import SeriesItems
from contrastive.evaluation import few_shot_probe, knn_probe, linear_probe

os.environ["NUMBA_NUM_THREADS"] = "1"  # or numba gives torch more threads too

SEEDS = range(3)
BASELINES = {"Raw values": "raw", "Random kernels": "random_kernels", "Untrained": "untrained"}
WINDOW, ACTIVITIES = 128, 6
TEST_SUBJECTS = (2, 4, 9, 10, 12, 13, 18, 20, 24)


def default_runs(*words: str) -> tuple[np.ndarray, float]:
    """(seeds, the baselines and the trained encoder, probes) accuracies, and a run's seconds."""
    start = time.process_time()
    runs = [train("data=series", f"seed={seed}", *QUIET, *words) for seed in SEEDS]
    rows = [[*(run["baselines"][key] for key in BASELINES.values()), run] for run in runs]
    scores = [[[row[key] for key in PROBES.values()] for row in run] for run in rows]
    return 100 * np.array(scores), (time.process_time() - start) / len(runs)


def minirocket(x: np.ndarray, test_x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Both splits' features, and the seconds that they took without numba's compiling."""
    from aeon.transformations.collection.convolution_based import MiniRocket

    MiniRocket().fit_transform(x[:2])
    start, transform = time.process_time(), MiniRocket(random_state=0)
    return transform.fit_transform(x), transform.transform(test_x), time.process_time() - start


def minirocket_on(folder: Path) -> tuple[float, float, float]:
    """Its accuracy with ridge and with our probe, and its seconds with ridge."""
    from aeon.datasets import load_from_ts_file

    files = (folder / f"{folder.name}_{split}.ts" for split in ("TRAIN", "TEST"))
    (x, y), (test_x, test_y) = (load_from_ts_file(str(file)) for file in files)
    ours, cases, count = SeriesItems(folder), [*x, *test_x], len(y)
    assert [ours.classes[label] for label in ours.labels] == [*y, *test_y]
    for read, case in zip(ours.column[ours.numbers[0]], cases, strict=True):
        np.testing.assert_array_equal(read.values, case.astype(np.float32))
    # MiniRocket takes one length, so shorter series are stretched to the longest.
    at = np.linspace(0, 1, max(case.shape[1] for case in x))
    equal = np.array([[np.interp(at, np.linspace(0, 1, len(c)), c) for c in s] for s in cases])
    features, test_features, seconds = minirocket(equal[:count], equal[count:])
    start = time.process_time()
    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    accuracy = ridge.fit(features, y).score(test_features, test_y)
    seconds += time.process_time() - start
    probed = linear_probe(features, ours.labels[:count], test_features, ours.labels[count:])
    return 100 * accuracy, 100 * probed, seconds


def sets(root: Path, *overrides: str) -> None:
    folders, columns, by_seed = sorted(filter(Path.is_dir, root.iterdir())), [], []
    for folder in folders:
        scores, seconds = default_runs(f"data.root={folder}", *overrides)
        *accuracies, their_seconds = minirocket_on(folder)
        columns.append([*scores[..., 0].mean(0), *accuracies, seconds, their_seconds])
        by_seed.append(scores[:, -1, 0])
    names = [*BASELINES, "Trained", "MiniRocket", "MiniRocket with our probe"]
    names += ["Seconds for a run", "Seconds for MiniRocket"]
    rows = zip(names, np.transpose(columns), strict=True)
    print_table(
        ["Linear probe, %", *(folder.name for folder in folders), "Mean"],
        ([name, *(f"{value:.1f}" for value in (*row, row.mean()))] for name, row in rows),
    )
    print("The trained encoder's mean, by seed:", np.mean(by_seed, 0).round(1))


def hapt_windows(root: Path) -> Iterator[tuple[np.ndarray, int, int]]:
    """Each window (6, 128), its subject, and the activity of most of its steps, or -1."""
    spans = np.loadtxt(labels := next(root.rglob("labels.txt")), int)
    for file in sorted(labels.parent.glob("acc_*.txt")):
        experiment, subject = int(file.stem[7:9]), int(file.stem[-2:])
        gyroscope = file.with_name(file.name.replace("acc", "gyro"))
        steps = np.hstack([np.loadtxt(file), np.loadtxt(gyroscope)])
        activities = np.zeros(len(steps), int)
        for _, _, activity, first, last in spans[spans[:, 0] == experiment]:
            activities[first - 1 : last] = activity if activity <= ACTIVITIES else 0
        for start in range(0, len(steps) - WINDOW + 1, WINDOW):
            counts = np.bincount(activities[start : start + WINDOW])
            label = counts.argmax() - 1 if counts.max() > WINDOW / 2 else -1
            yield steps[start : start + WINDOW].T, subject, int(label)


def hapt(root: Path, *overrides: str) -> None:
    x, subjects, y = map(np.array, zip(*hapt_windows(root), strict=True))
    is_test = np.isin(subjects, TEST_SUBJECTS)
    with TemporaryDirectory() as folder:
        split = np.where(is_test, "test", "train")
        np.savez(file := Path(folder, "hapt.npz"), X=x, y=y, subject=subjects, split=split)
        words = f"data.root={file}", "data.columns.group=subject", *overrides
        scores, seconds = default_runs(*words)
    print("The trained encoder's linear probe, by seed:", scores[:, -1, 0].round(1))
    means = zip([*BASELINES, "Trained"], scores.mean(0), strict=True)
    rows = [[name, *(f"{value:.1f}" for value in probes), ""] for name, probes in means]
    rows[-1][-1] = f"{seconds:.0f}"
    known, asked = ~is_test & (y >= 0), is_test & (y >= 0)
    features, test_features, seconds = minirocket(x[known], x[asked])
    start, splits = time.process_time(), (features, y[known], test_features, y[asked])
    theirs = [f"{100 * probe(*splits):.1f}" for probe in (linear_probe, knn_probe, few_shot_probe)]
    rows.append(["MiniRocket", *theirs, f"{seconds + time.process_time() - start:.0f}"])
    print_table(["HAPT, %", *PROBES, "Seconds"], rows)


if __name__ == "__main__":
    {"sets": sets, "hapt": hapt}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
