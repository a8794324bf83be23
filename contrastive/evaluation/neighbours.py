"""The weighted vote among nearest neighbours (Wu et al. 2018)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.evaluation.linear import Labelled, spaced_rows
from contrastive.evaluation.nearest import nearest
from contrastive.evaluation.principal import leading_axes
from contrastive.runtime.products import product

NEIGHBOURS, TEMPERATURE = 20, 0.07
QUERIES_AT_ONCE, SCORES_AT_ONCE = 512, 2**22
GROUP = 16  # see `largest`
MANY_PAIRS, NARROW = 5 * 10**7, 256  # beyond both, a shortlist pays
AXES, CANDIDATES_FOR_EACH, TRUSTED = 256, 5, 0.7  # see `shortlisted`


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
    is_slow = train.x.shape[1] > NARROW and len(train.x) * len(test.x) > MANY_PAIRS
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
    """As `nearest`, among the candidates that are nearest along the leading principal axes.

    A query with a neighbour near the end of its list may have more beyond it, and is searched in
    full. So features that those axes describe badly cost time, and not accuracy.
    """
    sample = normalize(spaced_rows(vectors))
    _, axes = leading_axes(sample, min(AXES, len(sample), vectors.shape[1] // 8))
    reduced = normalize(product(vectors, axes))
    blocks = product(queries, axes).split(max(1, SCORES_AT_ONCE // len(vectors)))
    count = min(CANDIDATES_FOR_EACH * top, len(vectors))
    rows = torch.cat([largest(product(block, reduced.T), count) for block in blocks])
    products = [vectors.index_select(0, own) @ x for x, own in zip(queries, rows, strict=True)]
    lengths = queries.norm(dim=1, keepdim=True) * vectors.norm(dim=1)[rows]
    cosines, places = (torch.stack(products) / lengths.clamp(min=1e-30)).topk(
        min(top, len(vectors))
    )
    is_doubtful = places.amax(1) >= TRUSTED * count
    rows = rows.gather(1, places)
    if is_doubtful.any():
        cosines[is_doubtful], rows[is_doubtful] = nearest(queries[is_doubtful], vectors, top)
    return cosines, rows


def largest(scores: Tensor, count: int) -> Tensor:
    """(Q, N) -> (Q, count), as `topk(count).indices`, which is far slower than a maximum.

    The largest scores lie in the `count` groups of columns with the largest maxima.
    """
    groups, columns = scores.shape[1] // GROUP, torch.arange(scores.shape[1])
    grouped, rest = columns[: GROUP * groups].view(GROUP, groups), columns[GROUP * groups :]
    maxima = scores[:, : GROUP * groups].unflatten(1, grouped.shape).amax(1)
    best = maxima.topk(min(count, groups), sorted=False).indices
    kept = torch.cat([grouped.T[best].flatten(1), rest.expand(len(scores), -1)], dim=1)
    return kept.gather(1, scores.gather(1, kept).topk(count).indices)
