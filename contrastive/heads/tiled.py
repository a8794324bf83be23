"""The plain engine: any function of a row of scores, on a few anchors at a time."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from contrastive.heads.rows import Problem, Rows

RowFunction = Callable[[Tensor, Tensor, Tensor], Tensor]

SCORES_IN_A_TILE = {"cpu": 2**20, "accelerator": 2**25}


def map_rows(
    function: RowFunction, problem: Problem, scale: Tensor | float, tile_size: int | None
) -> tuple[Tensor, Tensor]:
    """Apply `function(scores, positive, negative)` to the row of every anchor.

    scores = scale * cosine - log_q. A tile is computed again in the backward pass rather than
    kept, so memory is one tile plus the embeddings.

    Returns the values (N,), and which anchors have both a positive and a negative (N,).
    """
    anchors, candidates = problem.anchors, problem.candidates()

    def one_tile(tile: Rows) -> tuple[Tensor, Tensor]:
        positive, negative = problem.weights(tile, candidates)
        has_positive, has_negative = positive.any(1), negative.any(1)
        # Stand-ins spare row functions the empty case. Such rows are not counted.
        positive[:, 0] += ~has_positive
        negative[:, 0] += ~has_negative
        values = function(score(tile, candidates, scale), positive, negative)
        return values, has_positive & has_negative

    budget = SCORES_IN_A_TILE["cpu" if anchors.z.is_cpu else "accelerator"]
    size = tile_size or max(32, budget // len(candidates))
    if size >= len(anchors):
        return one_tile(anchors)
    tiles = anchors.split(size)
    values, counted = zip(
        *(checkpoint(one_tile, tile, use_reentrant=False) for tile in tiles), strict=True
    )
    return torch.cat(values), torch.cat(counted)


def score(anchors: Rows, candidates: Rows, scale: Tensor | float) -> Tensor:
    """scale * cosine - log_q, (B, M)."""
    scores = (anchors.z * scale) @ candidates.z.T
    return scores if candidates.log_q is None else scores - candidates.log_q


def masked_sum(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's sum over the places that `mask` marks or weighs: (N, M) -> (N,)."""
    return (values * mask if mask.is_floating_point() else torch.where(mask, values, 0)).sum(1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's mean over the places that `mask` marks or weighs: (N, M) -> (N,)."""
    return masked_sum(values, mask) / mask.sum(1)


def masked_logsumexp(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's logsumexp over the places that `mask` marks or weighs: (N, M) -> (N,)."""
    if mask.is_floating_point():
        return (values + mask.log()).logsumexp(1)
    return torch.where(mask, values, -torch.inf).logsumexp(1)
