"""scikit-learn's estimators as rivals of the linear probe: on features, or on the items."""

import warnings
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from contrastive.data.prepare import Data
from contrastive.data.split import Split
from contrastive.evaluation.geometry import some_of
from contrastive.evaluation.retrieval import Measures
from contrastive.evaluation.targets import balanced, measures_of
from contrastive.modality import Estimator, Problem
from contrastive.reports.results import PER_ITEM

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from sklearn.base import BaseEstimator

    Matrix: TypeAlias = np.ndarray | csr_matrix

MOST_FITTED, ITEMS_AT_ONCE = 100_000, 8_192


def fit_estimator(estimator: "BaseEstimator", x: "Matrix", y: Tensor) -> "BaseEstimator":
    """A copy of it, fitted to x (N, D); for tags, one copy to each."""
    from sklearn.base import clone
    from sklearn.multiclass import OneVsRestClassifier

    if y.dtype == torch.bool:
        return OneVsRestClassifier(estimator).fit(x, y.numpy())
    return clone(estimator).fit(x, y.flatten().numpy())


def predictions(fitted: "BaseEstimator", x: "Matrix", y: Tensor) -> Tensor:
    """(M,) classes, (M, 1) numbers, or (M, T) scores that are above 0 for a tag; as `y` holds."""
    if y.dtype != torch.bool:
        outputs = fitted.predict(x)
    elif hasattr(fitted, "decision_function"):
        outputs = fitted.decision_function(x)
    else:
        outputs = fitted.predict_proba(x)[:, -y.shape[1] :] - 0.5
    return torch.as_tensor(outputs).reshape(-1, *y.shape[1:])


def score_estimator(baseline: Estimator, data: Data) -> dict[str, Any] | None:
    """Its results under the linear probe's keys, from the same rows. None if it costs too much."""
    fit, validation, train, test = (
        split.subset(split.labels >= 0)
        for split in (data.fit, data.validation, data.train, data.test)
    )
    with warnings.catch_warnings(action="ignore"):  # of settings that the user did not choose
        tested = _measures(baseline, data, train, test)
        validated = None if tested is None else _measures(baseline, data, fit, validation)
    if tested is None or validated is None:
        return None
    return {**tested, PER_ITEM: tested.per_item, "validation": dict(validated)}


def _measures(baseline: Estimator, data: Data, known: Split, asked: Split) -> Measures | None:
    has_classes = data.task == "classification"
    if has_classes:
        asked = asked.subset(torch.isin(asked.labels, known.labels.unique()))
    if not len(asked):
        return Measures()
    known = some_of(known, MOST_FITTED)
    x, y = baseline.inputs.fit_transform(known[torch.arange(len(known))].items), known.targets
    outputs = len(y.unique()) if has_classes else y.shape[1]
    if (model := baseline.model(Problem(data.task, len(y), x.shape[1], outputs))) is None:
        return None
    fitted = fit_estimator(model, x, y)
    blocks = (asked[rows].items for rows in torch.arange(len(asked)).split(ITEMS_AT_ONCE))
    predicted = torch.cat([predictions(fitted, baseline.inputs.transform(b), y) for b in blocks])
    if not has_classes:
        return measures_of(predicted, asked.targets, "linear")
    hits = predicted == asked.labels
    return Measures({"linear_top1": hits, "balanced_top1": balanced(hits, asked.labels)})
