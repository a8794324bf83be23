"""The three probes as functions of tensors.

Each takes features (N, D) and integer labels (N,) to fit on, then features (M, D) and labels (M,)
to score, as tensors or arrays, and returns the top-1 accuracy from 0 to 1. Rows whose label is
negative are unlabelled and left out. The work is done on the device of the training features.
"""

from statistics import fmean

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from contrastive.data.splits.rules import stratified
from contrastive.data.splits.splitter import MAX_VALIDATION
from contrastive.errors import UserError
from contrastive.evaluation.linear import SHOTS, Labelled, fit_few_shot, tune
from contrastive.evaluation.neighbours import NEIGHBOURS, TEMPERATURE, knn_accuracy
from contrastive.seeds import derive_generator

Values = Tensor | ArrayLike

VALIDATION_FRACTION = 0.1


def linear_probe(
    train_features: Values, train_labels: Values, test_features: Values, test_labels: Values
) -> float:
    """The test accuracy of logistic regression on the features.

    Its L2 penalty is chosen on a held-out tenth of the training rows.
    """
    train, test, classes = _checked(train_features, train_labels, test_features, test_labels)
    held = stratified(train.y, VALIDATION_FRACTION, MAX_VALIDATION, derive_generator("probe"))
    fit, validation = (Labelled(train.x[rows], train.y[rows]) for rows in (~held, held))
    return tune(fit, validation, train, classes, train.x.device)[0].accuracy(test)


def knn_probe(
    train_features: Values,
    train_labels: Values,
    test_features: Values,
    test_labels: Values,
    *,
    k: int = NEIGHBOURS,
    temperature: float = TEMPERATURE,
) -> float:
    """The `k` nearest training rows vote for their classes, with weight exp(cosine / T)."""
    if k < 1 or not temperature > 0:
        raise UserError(f"k and temperature must be positive, not {k} and {temperature}.")
    train, test, classes = _checked(train_features, train_labels, test_features, test_labels)
    return knn_accuracy(train, test, classes, train.x.device, k, temperature)


def few_shot_probe(
    train_features: Values,
    train_labels: Values,
    test_features: Values,
    test_labels: Values,
    *,
    shots: int = SHOTS,
    draws: int | None = None,
) -> float:
    """Logistic regression on `shots` rows of each class: the mean over `draws` seeded choices.

    By default there are 10 draws, and fewer above 200 classes.
    """
    if shots < 1 or (draws is not None and draws < 1):
        raise UserError(f"shots and draws must be 1 or more, not {shots} and {draws}.")
    train, test, classes = _checked(train_features, train_labels, test_features, test_labels)
    models = fit_few_shot(train, classes, train.x.device, shots, draws)
    return fmean(model.accuracy(test) for model in models)


def _checked(
    train_x: Values, train_y: Values, test_x: Values, test_y: Values
) -> tuple[Labelled, Labelled, int]:
    """Both sets with their classes numbered from 0, and the number of classes."""
    train, test = _labelled(train_x, train_y, "train"), _labelled(test_x, test_y, "test")
    if train.x.shape[1] != test.x.shape[1]:
        raise UserError(
            f"train_features has {train.x.shape[1]} columns and test_features {test.x.shape[1]}. "
            "Encode both with the same encoder."
        )
    classes, numbers = torch.cat([train.y, test.y]).unique(return_inverse=True)
    known, asked = numbers.split([len(train.y), len(test.y)])
    return Labelled(train.x, known), Labelled(test.x, asked), len(classes)


def _labelled(features: Values, labels: Values, split: str) -> Labelled:
    x, y = torch.as_tensor(features).detach().float(), torch.as_tensor(labels).cpu()
    if x.ndim != 2 or y.shape != x.shape[:1]:
        raise UserError(
            f"{split}_features must be (N, D) and {split}_labels (N,), "
            f"not {tuple(x.shape)} and {tuple(y.shape)}."
        )
    if (y != y.long()).any():
        raise UserError(f"{split}_labels must be whole class numbers, or -1 where unknown.")
    if not (known := y >= 0).all():
        x, y = x[known], y[known]
    if len(y) == 0:
        raise UserError(f"{split}_labels has no labelled row. Give class numbers from 0 up.")
    if not x.sum().isfinite():
        raise UserError(f"{split}_features holds NaN or infinity. Remove those rows.")
    return Labelled(x, y.long())
