"""The regression and multi-label probes beside scikit-learn's tuned ones, and their growth.

    python benchmarks/tasks.py DIR

DIR holds scene-train.arff and scene-test.arff, from github.com/tsoumakas/mulan.
"""

import argparse
import resource
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from measuring import print_table
from scipy.io import arff
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from contrastive.evaluation.linear import Labelled, tune
from contrastive.evaluation.scores import FeatureSplits, score_targets, with_intervals
from contrastive.evaluation.targets import measures_of

CPU = torch.device("cpu")
SCENE_TAGS = 6


def timed(work: Callable[[], object], repeats: int) -> tuple[object, float]:
    """Its result, and the least CPU seconds."""
    seconds = []
    for _ in range(repeats):
        start, result = time.process_time(), work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def diabetes() -> tuple[Labelled, Labelled]:
    x, y = (torch.tensor(part, dtype=torch.float32) for part in load_diabetes(return_X_y=True))
    is_test = torch.arange(len(y)) % 4 == 0
    return Labelled(x[~is_test], y[~is_test, None]), Labelled(x[is_test], y[is_test, None])


def scene(file: Path) -> Labelled:
    rows = torch.tensor([[float(cell) for cell in row] for row in arff.loadarff(file)[0]])
    return Labelled(rows[:, :-SCENE_TAGS].contiguous(), rows[:, -SCENE_TAGS:] > 0)


def ours(train: Labelled, test: Labelled) -> Tensor:
    held = torch.arange(len(train.y)) % 10 == 0
    fit, validation = (Labelled(train.x[rows], train.y[rows]) for rows in (~held, held))
    return tune(fit, validation, train, train.y.shape[1], CPU)[0].outputs(test.x)


def theirs(train: Labelled, test: Labelled) -> Tensor:
    x, y = train.x.numpy(), train.y.numpy()
    if train.y.is_floating_point():
        model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 5, 37))).fit(x, y)
        return torch.tensor(model.predict(test.x.numpy())).view(-1, 1)
    tuned = LogisticRegressionCV(
        cv=StratifiedKFold(shuffle=True, random_state=0), scoring="neg_log_loss", max_iter=1000
    )
    model = make_pipeline(StandardScaler(), OneVsRestClassifier(tuned)).fit(x, y)
    return torch.tensor(model.decision_function(test.x.numpy()))


def compare(folder: Path) -> None:
    scenes = [scene(folder / f"scene-{split}.arff") for split in ("train", "test")]
    rows = []
    for name, (train, test), repeats in ("Diabetes", diabetes(), 20), ("Scene", scenes, 1):
        for probe, fit in {"Ours": ours, "scikit-learn": theirs}.items():
            outputs, seconds = timed(partial(fit, train, test), repeats)
            measures = measures_of(outputs, test.y, "linear")
            margins = with_intervals(measures, None)["margins"]
            shown = [f"{key} {measures[key]:.3f} ± {margins[key]:.3f}" for key in measures]
            rows.append([name, probe, *shown, f"{seconds:.4f} s"])
    print_table(["Data", "Probe", "Score", "Second score", "CPU time"], rows)


def grow(task: str, rows: int) -> list[str]:
    """All probes and intervals of one task, in a process of its own."""
    torch.manual_seed(0)
    x = torch.randn(rows, 128)
    y = x @ torch.randn(128, 1 if task == "regression" else 20) / 11
    y += torch.randn_like(y)
    sizes = [rows * 7 // 10, rows // 10, rows // 5]
    splits = FeatureSplits.of(x, y if task == "regression" else y > 1, sizes, refit=True)
    names = list(map(str, range(y.shape[1])))
    _, seconds = timed(partial(score_targets, splits, names, CPU), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [task, f"{rows:,}", f"{seconds:.2f} s", f"{peak:,.0f} MB"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    compare(parser.parse_args().folder)
    cases = product(("regression", "multilabel"), (50_000, 500_000))
    with get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print_table(["Task", "Rows", "CPU time", "Peak memory"], pool.starmap(grow, cases, 1))
