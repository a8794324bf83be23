"""Ranking measures from scores, averaged exactly over every order of tied candidates.

So ties neither help nor hurt, and equal scores give chance (McSherry and Najork 2008).
"""

import numpy as np
import torch
from torch import Tensor

CUTOFFS = (1, 5, 10)
NDCG_CUTOFF = 10


def ranking_metrics(
    scores: Tensor, relevant: Tensor, totals: Tensor, gains: Tensor | None = None
) -> dict[str, Tensor]:
    """Each measure for each query, as float64 (Q,) on the CPU.

    `scores` (Q, C) is minus infinity for a candidate that is left out. `relevant` (Q, R) repeats
    the scores of the relevant candidates, padded with minus infinity. `totals` (Q,) counts the
    relevant items, including any that are not among the candidates. `gains` (Q, R), padded
    with 0, grades them for nDCG, whose DCG is the sum of gain / log2(rank + 1), as in trec_eval.
    """
    if gains is not None:
        gains = gains.double().gather(1, relevant.argsort().cpu())
    relevant = _ascending(relevant)
    found = (relevant > -torch.inf).cpu()
    above, tied = _above_and_tied(_ascending(scores), relevant)
    relevant_above, relevant_tied = _above_and_tied(relevant, relevant)
    share = found / tied.clamp(min=1).double()  # the chance of each place in its group of ties

    def expected_sum(cumulative: Tensor) -> Tensor:
        """The sum over relevant items of f(rank), given f(1) + ... + f(n) for n = 0, 1, ..."""
        last = len(cumulative) - 1
        span = cumulative[(above + tied).clamp(max=last)] - cumulative[above.clamp(max=last)]
        return span * share

    # The best relevant item is in the last column.
    ranks, chances = _first_hit(above[:, -1], tied[:, -1], relevant_tied[:, -1], found[:, -1])
    metrics = {f"hit_at_{k}": (chances[:, :k] * (ranks[:, :k] <= k)).sum(1) for k in CUTOFFS}
    for k in CUTOFFS:
        metrics[f"recall_at_{k}"] = ((k - above).clamp_(min=0).minimum(tied) * share).sum(
            1
        ) / totals
    metrics["mrr"] = (chances / ranks).sum(1)

    discounts = 1 / (_counting(NDCG_CUTOFF) + 1).log2()
    gained = expected_sum(_cumulative(discounts))
    if gains is None:
        ideal = _cumulative(discounts)[totals.clamp(max=NDCG_CUTOFF)]
    else:
        best = gains.topk(min(NDCG_CUTOFF, gains.shape[1])).values
        gained, ideal = gained * gains, best @ discounts[: best.shape[1]]
    metrics[f"ndcg_at_{NDCG_CUTOFF}"] = gained.sum(1) / ideal

    # At rank n, an item expects relevant_above + 1 + density * (n - above - 1) hits so far.
    density = (relevant_tied - 1).double() / (tied - 1).clamp(min=1)
    reciprocal_ranks = expected_sum(_cumulative(1 / _counting(scores.shape[1])))
    precision = density * found + (relevant_above + 1 - density * (above + 1)) * reciprocal_ranks
    metrics["map"] = precision.sum(1) / totals
    return metrics


def spearman(x: Tensor, y: Tensor) -> float | None:
    """The correlation of two (N,) series' ranks, with ties at their mean. None if one is flat."""
    ranks = []
    for values in (x, y):
        distinct, places, counts = values.cpu().unique(return_inverse=True, return_counts=True)
        if len(distinct) < 2:
            return None
        ranks.append((counts.cumsum(0) - counts.double() / 2)[places])
    return torch.stack(ranks).corrcoef()[0, 1].item()


def _first_hit(above: Tensor, tied: Tensor, hits: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
    """The ranks (Q, T) that the first hit may have, and the probability of each."""
    misses = (tied - hits) * found
    places = _counting(int(misses.max()) + 1)
    hit_here = (hits[:, None] / (tied[:, None] + 1 - places).clamp(min=1)).clamp(max=1)
    no_hit_yet = torch.cat([found[:, None].double(), 1 - hit_here[:, :-1]], dim=1).cumprod(1)
    return above[:, None] + places, no_hit_yet * hit_here


def _above_and_tied(ascending: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """How many entries of its row exceed each value, and how many equal it."""
    first, end = (torch.searchsorted(ascending, values, right=side).cpu() for side in (False, True))
    return ascending.shape[1] - end, end - first


def _ascending(scores: Tensor) -> Tensor:
    if scores.is_cpu:  # NumPy's vectorised sort is over ten times as fast
        return torch.from_numpy(np.sort(scores.numpy()))
    return scores.sort().values


def _counting(last: int) -> Tensor:
    return torch.arange(1, last + 1, dtype=torch.float64)


def _cumulative(terms: Tensor) -> Tensor:
    return torch.cat([terms.new_zeros(1), terms.cumsum(0)])
