"""The linear probes of classes, numbers and tags, beside scikit-learn's tuned ones.

python benchmarks/probes.py FOLDER

FOLDER holds scene-train.arff and scene-test.arff, from github.com/tsoumakas/mulan.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from measuring import print_table
from scipy.io import arff
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from contrastive.evaluation.linear import Labelled, tune
from contrastive.evaluation.targets import measures_of

SCENE_TAGS = 6


def every(step: int, data: Labelled) -> tuple[Labelled, Labelled]:
    """The other rows, and every `step`-th."""
    held = torch.arange(len(data.y)) % step == 0
    return Labelled(data.x[~held], data.y[~held]), Labelled(data.x[held], data.y[held])


def digits() -> Labelled:
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    return Labelled(x.float(), y)


def diabetes() -> Labelled:
    x, y = map(torch.tensor, load_diabetes(return_X_y=True))
    return Labelled(x.float(), y.float()[:, None])


def scene(file: Path) -> Labelled:
    rows = torch.tensor([[float(cell) for cell in row] for row in arff.loadarff(file)[0]])
    return Labelled(rows[:, :-SCENE_TAGS].contiguous(), rows[:, -SCENE_TAGS:] > 0)


def ours(train: Labelled, test: Labelled) -> Tensor:
    outputs = int(train.y.max()) + 1 if train.y.ndim == 1 else train.y.shape[1]
    return tune(*every(10, train), train, outputs, torch.device("cpu"))[0].outputs(test.x)


def theirs(train: Labelled, test: Labelled) -> Tensor:
    x, y = train.x.numpy(), train.y.numpy()
    if train.y.is_floating_point():
        model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 5, 37))).fit(x, y)
        return torch.tensor(model.predict(test.x.numpy())).view(-1, 1)
    tuned = LogisticRegressionCV(
        cv=StratifiedKFold(shuffle=True, random_state=0), scoring="neg_log_loss", max_iter=1000
    )
    model = make_pipeline(StandardScaler(), tuned if y.ndim == 1 else OneVsRestClassifier(tuned))
    return torch.tensor(model.fit(x, y).decision_function(test.x.numpy()))


def row(name: str, measure: str, train: Labelled, test: Labelled) -> list[str]:
    def score(outputs: Tensor) -> float:
        if test.y.ndim == 1:
            return (outputs.argmax(1) == test.y).double().mean().item()
        return measures_of(outputs, test.y, "linear")[measure]

    return [name, f"`{measure}`", *(f"{score(fit(train, test)):.3f}" for fit in (ours, theirs))]


if __name__ == "__main__":
    scenes = (scene(Path(sys.argv[1], f"scene-{split}.arff")) for split in ("train", "test"))
    rows = [
        row("Digits", "linear_top1", *every(4, digits())),
        row("Diabetes", "linear_r2", *every(4, diabetes())),
        row("Scene", "linear_map", *scenes),
    ]
    print_table(["Data", "Measure", "Ours", "scikit-learn"], rows)
