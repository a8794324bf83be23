"""Measures of predicted numbers and tags.

Targets are floats (N, 1) for regression, and Booleans (N, T) for tags. A measure that is no mean
over the items has, as each item's score, the measure plus that item's influence on it. Their mean
is the measure, and their spread gives its sampling error (the delta method).
"""

import torch
from torch import Tensor

from contrastive.evaluation.retrieval import Measures

MEASURES = {"classification": ("top1",), "regression": ("r2", "mae"), "multilabel": ("map", "f1")}


def measures_of(outputs: Tensor, y: Tensor, probe: str, groups: Tensor | None = None) -> Measures:
    """`probe`_top1; or _r2 and _mae; or _map and _f1, where a tag's output above 0 predicts it.

    Those that are undefined, as R^2 is for one row, are left out.
    """
    outputs, scores = outputs.cpu(), dict[str, Tensor]()
    if len(y) and y.ndim == 1:
        scores["top1"] = outputs.argmax(1) == y
    elif len(y) and y.is_floating_point():
        errors = outputs[:, 0].double() - y[:, 0]
        if y.max() > y.min():
            scores["r2"] = _r2(errors, y[:, 0].double())
        scores["mae"] = errors.abs()
    elif y.any():
        tags = y.any(0).nonzero()[:, 0].tolist()
        total = torch.zeros(len(y), dtype=torch.float64)
        for tag in tags:
            total += _average_precision(outputs[:, tag], y[:, tag])
        scores = {"map": total / len(tags), "f1": _micro_f1(outputs > 0, y)}
    return Measures({f"{probe}_{name}": values for name, values in scores.items()}, groups)


def balanced(hits: Tensor, y: Tensor) -> Tensor:
    """(N,) hits, weighted so that their mean counts each of the classes y (N,) alike."""
    sizes = y.bincount()
    return hits * len(y) / (sizes.count_nonzero() * sizes[y]).double()


def _r2(errors: Tensor, y: Tensor) -> Tensor:
    """1 - mean(errors^2) / variance(y)."""
    spreads = (y - y.mean()).square()
    unexplained = errors.square().mean() / spreads.mean()
    return 1 - unexplained - (errors.square() - unexplained * spreads) / spreads.mean()


def _micro_f1(predicted: Tensor, y: Tensor) -> Tensor:
    """2 * right / (predicted + true), over all tags of all items."""
    right, both = 2 * (predicted & y).sum(1).double(), (predicted.sum(1) + y.sum(1)).double()
    f1 = right.sum() / both.sum()
    return f1 + (right - f1 * both) / both.mean()


def _average_precision(scores: Tensor, y: Tensor) -> Tensor:
    """The mean, over the positives, of the precision among all that score at least as high."""
    _, levels, counts = (-scores).unique(return_inverse=True, return_counts=True)
    positives, ranked = levels.bincount(y.double()), counts.cumsum(0)
    precision = positives.cumsum(0) / ranked
    average = (positives * precision).sum() / positives.sum()

    def from_there_down(terms: Tensor) -> Tensor:
        return terms.flip(0).cumsum(0).flip(0)[levels]

    # An item counts in the precision of each positive that does not outrank it.
    influence = y * (precision[levels] - average + from_there_down(positives / ranked))
    influence -= from_there_down(positives * precision / ranked)
    return average + influence * len(y) / positives.sum()
