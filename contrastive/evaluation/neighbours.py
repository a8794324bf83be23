"""The weighted vote among nearest neighbours (Wu et al. 2018)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.evaluation.linear import ROWS_FOR_STATISTICS, WIDE, Labelled
from contrastive.evaluation.nearest import nearest
from contrastive.evaluation.principal import leading_axes
from contrastive.runtime.products import product

NEIGHBOURS, TEMPERATURE = 20, 0.07
QUERIES_AT_ONCE = 512
MANY_PAIRS, AXES, CANDIDATES_FOR_EACH = 5 * 10**7, 256, 5  # see `shortlisted`


def knn_accuracy(
    train: Labelled,
    test: Labelled,
    classes: int,
    device: torch.device,
    k: int = NEIGHBOURS,
    temperature: float = TEMPERATURE,
    exact: bool = True,
) -> float:
    """Each of the k nearest training rows votes for its class with weight exp(cosine / T).

    Unless `exact`, a CPU's search among many wide rows is `shortlisted`.
    """
    is_slow = train.x.shape[1] > WIDE and len(train.x) * len(test.x) > MANY_PAIRS
    if is_slow and device.type == "cpu" and not exact:
        cosines, rows = shortlisted(test.x, train.x, k)
    else:
        cosines, rows = nearest(test.x, train.x, k, device)
    weights = ((cosines - cosines[:, :1]) / temperature).exp()
    # In blocks, since a tally for every row and class can outgrow the features.
    blocks = zip(weights.split(QUERIES_AT_ONCE), train.y[rows].split(QUERIES_AT_ONCE), strict=True)
    winners = [w.new_zeros(len(w), classes).scatter_add_(1, y, w).argmax(1) for w, y in blocks]
    return (torch.cat(winners) == test.y).double().mean().item()


def shortlisted(queries: Tensor, vectors: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """As `nearest`, among the candidates that are nearest along the leading principal axes."""
    sample = normalize(vectors[:: -(-len(vectors) // ROWS_FOR_STATISTICS)])
    _, axes = leading_axes(sample, min(AXES, *sample.shape))
    _, rows = nearest(product(queries, axes), product(vectors, axes), CANDIDATES_FOR_EACH * top)
    products = [vectors.index_select(0, own) @ x for x, own in zip(queries, rows, strict=True)]
    lengths = queries.norm(dim=1, keepdim=True) * vectors.norm(dim=1)[rows]
    cosines, places = (torch.stack(products) / lengths.clamp(min=1e-30)).topk(
        min(top, len(vectors))
    )
    return cosines, rows.gather(1, places)
