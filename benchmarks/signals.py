"""The default recipe for series, beside its baselines.

python benchmarks/signals.py series DIR       # a folder of NAME/NAME_{TRAIN,TEST}.ts
python benchmarks/signals.py minirocket DIR   # the same; needs aeon

Further arguments are overrides. Times are CPU seconds, so run it on one thread.
"""

import sys
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from measuring import UNWATCHED, print_table, train

from contrastive.data import SeriesItems
from contrastive.evaluation import linear_probe

SERIES_SEEDS = range(3)


def scores(run: dict[str, Any], key: str) -> list[float]:
    """The raw values, the untrained encoder and the trained one."""
    return [100 * own[key] for own in (run["baselines"]["raw"], run["baselines"]["untrained"], run)]


def sets(root: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, root.iterdir()))


def with_mean(name: str, accuracies: Any) -> list[str]:
    return [name, *(f"{each:.1f}" for each in (*accuracies, np.mean(accuracies)))]


def print_by_set(root: Path, rows: list[list[str]]) -> None:
    print_table(["Test accuracy, %", *(folder.name for folder in sets(root)), "Mean"], rows)


def series(root: Path, *overrides: str) -> None:
    results = np.empty((len(sets(root)), len(SERIES_SEEDS), 4))
    for (place, folder), seed in product(enumerate(sets(root)), SERIES_SEEDS):
        start = time.process_time()
        run = train("data=series", f"data.root={folder}", f"seed={seed}", *UNWATCHED, *overrides)
        results[place, seed] = *scores(run, "linear_top1"), time.process_time() - start
    *accuracies, seconds = results.mean(1).T
    rows = list(map(with_mean, ("Raw values", "Untrained", "Trained"), accuracies))
    print_by_set(root, [*rows, ["Seconds for a run", *(f"{each:.0f}" for each in seconds), ""]])
    by_seed = zip(("Untrained", "Trained"), results.mean(0).T[1:3], strict=True)
    print_table(
        ["Mean of the sets", *(f"Seed {seed}" for seed in SERIES_SEEDS)],
        ([name, *(f"{mean:.1f}" for mean in means)] for name, means in by_seed),
    )


def minirocket(root: Path) -> None:
    """It also checks that both programs read the same values and classes."""
    from aeon.datasets import load_from_ts_file
    from aeon.transformations.collection.convolution_based import MiniRocket
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows = []
    for folder in sets(root):
        files = (folder / f"{folder.name}_{split}.ts" for split in ("TRAIN", "TEST"))
        (x, y), (test_x, test_y) = (load_from_ts_file(str(file)) for file in files)
        ours, cases, count = SeriesItems(folder), [*x, *test_x], len(y)
        assert [ours.classes[label] for label in ours.labels] == [*y, *test_y]
        for own, theirs in zip(ours.column[ours.numbers[0]], cases, strict=True):
            np.testing.assert_array_equal(own.values, theirs.astype(np.float32))
        # MiniRocket takes one length, so shorter series are stretched to the longest.
        at = np.linspace(0, 1, max(case.shape[1] for case in x))
        equal = np.array([[np.interp(at, np.linspace(0, 1, len(c)), c) for c in s] for s in cases])
        features = MiniRocket(random_state=0).fit(equal[:count]).transform(equal)
        ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
        accuracy = ridge.fit(features[:count], y).score(features[count:], test_y)
        split = features[:count], ours.labels[:count], features[count:], ours.labels[count:]
        rows.append([100 * accuracy, 100 * linear_probe(*split)])
    names = "MiniRocket", "MiniRocket with our linear probe"
    print_by_set(root, list(map(with_mean, names, np.transpose(rows))))


if __name__ == "__main__":
    work = {"series": series, "minirocket": minirocket}[sys.argv[1]]
    work(Path(sys.argv[2]), *sys.argv[3:])
