"""The weighted vote among nearest neighbours (Wu et al. 2018)."""

import torch

from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.nearest import nearest

NEIGHBOURS, TEMPERATURE = 20, 0.07
QUERIES_AT_ONCE = 512


def knn_accuracy(
    train: Labelled,
    test: Labelled,
    classes: int,
    device: torch.device,
    k: int = NEIGHBOURS,
    temperature: float = TEMPERATURE,
) -> float:
    """Each of the k nearest training rows votes for its class with weight exp(cosine / T)."""
    cosines, rows = nearest(test.x, train.x, k, device)
    weights = ((cosines - cosines[:, :1]) / temperature).exp()
    # In blocks, since a tally for every row and class can outgrow the features.
    blocks = zip(weights.split(QUERIES_AT_ONCE), train.y[rows].split(QUERIES_AT_ONCE), strict=True)
    winners = [w.new_zeros(len(w), classes).scatter_add_(1, y, w).argmax(1) for w, y in blocks]
    return (torch.cat(winners) == test.y).double().mean().item()
