"""Nearest neighbours by cosine, and the weighted vote among them (Wu et al. 2018)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.evaluation.linear import Labelled

NEIGHBOURS, TEMPERATURE = 20, 0.07
QUERIES_AT_ONCE, REFERENCES_AT_ONCE = 512, 8192


def nearest(
    queries: Tensor, references: Tensor, k: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The cosine similarities and row indices, each (N, k), of each query's nearest references."""
    cosines = torch.empty(len(queries), 0)
    rows = torch.empty(len(queries), 0, dtype=torch.long)
    for start in range(0, len(references), REFERENCES_AT_ONCE):
        block = normalize(references[start : start + REFERENCES_AT_ONCE].to(device), dim=1)
        block = block.T.contiguous()  # which makes the product a fifth faster on a CPU
        parts = (normalize(part.to(device), dim=1) for part in queries.split(QUERIES_AT_ONCE))
        found = ((part @ block).topk(min(k, block.shape[1])) for part in parts)
        values, columns = zip(*found, strict=True)
        cosines = torch.cat([cosines, torch.cat(values).cpu()], dim=1)
        rows = torch.cat([rows, torch.cat(columns).cpu() + start], dim=1)
        cosines, best = cosines.topk(min(k, cosines.shape[1]))
        rows = rows.gather(1, best)
    return cosines, rows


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
