"""Labels that are disputed by probes which never saw them."""

from typing import NamedTuple

import torch
from torch import Tensor

from contrastive.evaluation.linear import (
    Labelled,
    Linear,
    Regression,
    fit_discriminant,
    needs_closed_form,
)
from contrastive.evaluation.nearest import nearest
from contrastive.seeds import derive_generator

FOLDS = 5
PRIOR = 50  # penalty * rows. It is strong, so that a probe does not fit the wrong labels
MAX_FITTED, FITTED_FOR_A_CLASS = 20_000, 100  # rows for each probe: the larger of the two
MAX_VOTERS, NEIGHBOURS, TEMPERATURE = 10_000, 50, 0.1
SMOOTHING = 0.1  # the share of a vote that is spread over all classes
MAX_LOGITS = 2**22  # held at once


class Suspects(NamedTuple):
    """S rows whose predicted class is not their label, the likeliest mistake first."""

    rows: Tensor
    predicted: Tensor
    confidence: Tensor  # 1 - the probability of the given label


@torch.no_grad()
def suspect_labels(data: Labelled, classes: int, device: torch.device) -> Suspects:
    """Judge each row by a linear probe of the other folds, times a vote of its neighbours.

    The two err on different rows, so their product has fewer false alarms than either. A row that
    is alone in its class cannot be judged.
    """
    x, y = data
    shuffled = torch.randperm(len(y), generator=derive_generator("folds"))
    folds = torch.empty_like(y)  # each class is dealt out evenly
    folds[shuffled[y[shuffled].argsort(stable=True)]] = torch.arange(len(y)) % FOLDS
    vote = _Vote(data, shuffled[:MAX_VOTERS], classes, device)
    predicted, log_p = y.clone(), torch.zeros(len(y), dtype=torch.float64)
    for fold in folds.unique():
        known = shuffled[folds[shuffled] != fold][: max(MAX_FITTED, FITTED_FOR_A_CLASS * classes)]
        if len(seen := y[known].unique()) < 2:
            continue
        probe = _fit(Labelled(x[known], y[known]), classes, device)
        asked = ((folds == fold) & torch.isin(y, seen)).nonzero()[:, 0]
        for rows in asked.split(MAX_LOGITS // max(classes, x.shape[1]) + 1) if len(asked) else ():
            logits = torch.addmm(probe.bias, x[rows].to(device), probe.weight).cpu() + vote(rows)
            predicted[rows] = logits.argmax(1)
            log_p[rows] = logits.double().log_softmax(1).gather(1, y[rows, None])[:, 0]
    rows = log_p.argsort(stable=True)
    rows = rows[predicted[rows] != y[rows]]
    return Suspects(rows, predicted[rows], -log_p[rows].expm1())


def _fit(data: Labelled, classes: int, device: torch.device) -> Linear:
    if needs_closed_form(data.y):
        return Linear(*fit_discriminant(*data, classes, device))
    penalty = min(PRIOR / len(data.y), 0.1)
    return Regression(data.x, classes, device).fit(data, penalty, tolerance=1e-3)


class _Vote:
    def __init__(self, data: Labelled, voters: Tensor, classes: int, device: torch.device) -> None:
        self.data, self.voters, self.classes, self.device = data, voters, classes, device
        self.centre = data.x.mean(0)
        self.vectors = data.x[voters] - self.centre

    def __call__(self, rows: Tensor) -> Tensor:
        """(N, classes) log shares of the vote. No row votes for itself."""
        asked = self.data.x[rows] - self.centre
        cosines, places = nearest(asked, self.vectors, NEIGHBOURS + 1, self.device)
        voters = self.voters[places]
        weights = (cosines / TEMPERATURE).masked_fill(voters == rows[:, None], -torch.inf)
        shares = torch.full((len(rows), self.classes), SMOOTHING / self.classes)
        return shares.scatter_add_(1, self.data.y[voters], weights.softmax(1)).log()
