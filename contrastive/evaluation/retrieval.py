"""Retrieval measures on plain tensors. Memory is flat: queries are ranked a block at a time.

Each function returns `hit_at_K` and `recall_at_K` for K = 1, 5 and 10, `recall_at_100`, `mrr`,
`ndcg_at_10` and `map`, averaged over the queries that have a relevant item. With no such query it
returns `{}`.

Each is averaged exactly over every order of tied candidates. So ties neither help nor hurt, and
equal scores give chance (McSherry and Najork 2008).
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from contrastive.data.split import Relatives
from contrastive.errors import UserError
from contrastive.precision import without_autocast
from contrastive.runtime.products import product
from contrastive.runtime.terminal import track
from contrastive.seeds import derive_generator

SCORES_AT_ONCE = 2**21
QUIET_BLOCKS = 8  # a ranking of no more shows no progress

Scorer = Callable[[Tensor], Tensor]  # query rows (B,) -> a new tensor of scores (B, C)
Block = tuple[Tensor, ...]  # the arguments of `ranking_metrics`
CUTOFFS = (1, 5, 10)
RECALL_CUTOFFS = (*CUTOFFS, 100)
NDCG_CUTOFF = 10


class Measures(dict[str, float]):
    """The mean of each measure, with the items' own scores (N,) for paired comparisons.

    Items with the same number in `groups` (N,), such as one patient's, are not independent.
    """

    def __init__(
        self, per_item: Mapping[str, Tensor] | None = None, groups: Tensor | None = None
    ) -> None:
        self.per_item = {name: scores.double().cpu() for name, scores in (per_item or {}).items()}
        self.groups = groups
        super().__init__({name: scores.mean().item() for name, scores in self.per_item.items()})


@torch.no_grad()
def retrieval_metrics(
    queries: Tensor,
    candidates: Tensor,
    relevant: Tensor,
    excluded: Tensor | None = None,
    device: torch.device | None = None,
    *,
    sampled_from: int | None = None,
    gains: Tensor | None = None,
) -> Measures:
    """Rank `candidates` (C, D) by cosine for each of `queries` (Q, D).

    `relevant` (P, 2) and `excluded` (E, 2) hold pairs of a query's row and a candidate's row.
    A repeated pair counts once. The candidate row -1 stands for a relevant item that is not among
    the candidates, and each is a miss. An excluded pair, such as a user and an item that they had
    in training, is neither ranked nor relevant. `gains` (P,), all above 0, grade the relevant pairs
    for nDCG; a repeated pair has its highest.

    If the queries are a random sample, `sampled_from` so many, the result also has
    `ndcg_at_10_error`: the standard error of that mean as an estimate of the mean of them all.
    """
    scorer = cosine_scorer(queries, candidates, device)
    return scorer_metrics(scorer, len(candidates), relevant, excluded, gains, sampled_from)


def scorer_metrics(
    scorer: Scorer,
    count: int,
    relevant: Tensor,
    excluded: Tensor | None = None,
    gains: Tensor | None = None,
    sampled_from: int | None = None,
) -> Measures:
    """`retrieval_metrics` for any scores of `count` candidates."""
    return _mean(_pair_blocks(scorer, count, relevant, excluded, gains), sampled_from)


def baseline_metrics(
    popularity: Tensor,
    relevant: Tensor,
    excluded: Tensor | None = None,
    gains: Tensor | None = None,
) -> Measures:
    """Rank by `popularity` (C,) for every query. Zeros give chance. See `retrieval_metrics`."""
    scores = popularity.cpu().double()
    qrels = relevant, excluded, gains
    return scorer_metrics(lambda rows: scores.repeat(len(rows), 1), len(scores), *qrels)


@torch.no_grad()
def label_retrieval(
    features: Tensor,
    labels: Tensor,
    device: torch.device | None = None,
    max_queries: int | None = None,
    relatives: Relatives | None = None,
) -> Measures:
    """Rank the other rows of `features` (N, D) for each row. Those with its label are relevant.

    Rows with a negative label are left out. With `max_queries`, a fixed random sample of the rows
    is ranked against all of them. A row's `relatives`, such as its patient's, are not ranked.
    """
    labels, relatives = labels.cpu(), relatives or Relatives()
    if not (known := labels >= 0).all():
        features, labels, relatives = features[known], labels[known], relatives[known]
    _, classes, sizes = labels.unique(return_inverse=True, return_counts=True)
    rows = (sizes[classes] > 1).nonzero()[:, 0]
    if len(rows) == 0:
        return Measures()
    if max_queries is not None:
        rows = rows[torch.randperm(len(rows), generator=derive_generator("queries"))[:max_queries]]
    totals = torch.cat(
        [
            ((classes[block, None] == classes) & ~relatives.of(block, len(classes))).sum(1)
            for block in rows.split(max(1, SCORES_AT_ONCE // len(classes)))
        ]
    )
    rows, totals = rows[totals > 0], totals[totals > 0]
    scorer = cosine_scorer(features, features, device)
    measures = _mean(_label_blocks(scorer, classes, rows, totals, relatives))
    measures.groups = relatives[rows].units
    return measures


def label_chance(labels: Tensor) -> dict[str, float]:
    """What `label_retrieval` gives for a random ranking."""
    sizes = labels[labels >= 0].cpu().unique(return_counts=True)[1]
    others, queries = torch.zeros(1, max(0, int(sizes.sum()) - 1)), int(sizes[sizes > 1].sum())
    sums: dict[str, float] = defaultdict(float)
    # Chance depends only on the size of the query's class.
    for size, classes in zip(*sizes[sizes > 1].unique(return_counts=True), strict=True):
        for name, value in ranking_metrics(others, others[:, : size - 1], size[None] - 1).items():
            sums[name] += value.item() * int(size * classes)
    return {name: total / queries for name, total in sums.items()}


@without_autocast()
def cosine_scorer(queries: Tensor, candidates: Tensor, device: torch.device | None) -> Scorer:
    """Cosines times the query's length, which changes no ranking."""
    dtype = torch.promote_types(candidates.dtype, torch.float32)
    if not all(vectors.sum(dtype=dtype).isfinite() for vectors in (queries, candidates)):
        raise UserError("The embeddings are not finite. Train with a lower optimizer.lr.")
    # A matrix product rounds equal rows differently by their position, so each is scored once.
    distinct, copies = candidates.cpu().to(dtype).unique(dim=0, return_inverse=True)
    distinct = distinct.div_(distinct.norm(dim=1, keepdim=True).clamp(min=1e-12))
    distinct, copies = (part.to(device or candidates.device) for part in (distinct, copies))
    return lambda rows: product(queries[rows].to(distinct), distinct.T).gather(
        1, copies.expand(len(rows), -1)
    )


def _pair_blocks(
    scorer: Scorer, count: int, relevant: Tensor, excluded: Tensor | None, gains: Tensor | None
) -> Iterator[Block]:
    relevant = relevant.cpu().long()
    excluded = relevant[:0] if excluded is None else excluded.cpu().long()
    if (relevant[:, 1] >= count).any() or (excluded[:, 1] >= count).any():
        raise UserError(f"A pair names a candidate beyond the {count} given. Use -1 for a miss.")
    # One spare column takes the absent items and the padding. A pair is query * width + column.
    width = count + 1
    hidden = (excluded[:, 0] * width + excluded[:, 1])[excluded[:, 1] >= 0].unique()
    if gains is not None:
        if gains.shape != relevant.shape[:1] or not (gains > 0).all():
            raise UserError("gains needs a number above 0 for each relevant pair.")
        gains, order = gains.cpu().sort(descending=True)
        relevant = relevant[order]
    columns = relevant[:, 1].where(relevant[:, 1] >= 0, count)
    wanted, order = (relevant[:, 0] * width + columns).sort(stable=True)
    kept = (wanted.diff(prepend=wanted[:1] - 1) > 0) | (wanted % width == count)
    kept &= ~torch.isin(wanted, hidden)
    wanted, gains = wanted[kept], None if gains is None else gains[order[kept]]
    rows, totals = (wanted // width).unique_consecutive(return_counts=True)
    hidden = hidden[torch.isin(hidden // width, rows)]
    for part in _blocks(torch.arange(len(rows)), width):
        block = rows[part]
        bounds = torch.stack([block[0], block[-1] + 1]) * width
        scores = torch.nn.functional.pad(scorer(block), (0, 1), value=-torch.inf)
        left_out = hidden[slice(*torch.searchsorted(hidden, bounds))]
        scores[torch.searchsorted(block, left_out // width), left_out % width] = -torch.inf
        starts = torch.searchsorted(wanted, block * width)
        columns = _ragged_rows(wanted, starts, totals[part], padding=count) % width
        graded = [] if gains is None else [_ragged_rows(gains, starts, totals[part], padding=0)]
        yield scores, scores.gather(1, columns.to(scores.device)), totals[part], *graded


def _label_blocks(
    scorer: Scorer, classes: Tensor, rows: Tensor, totals: Tensor, relatives: Relatives
) -> Iterator[Block]:
    members, sizes = classes.argsort(), classes.bincount()
    starts = sizes.cumsum(0) - sizes
    for part in _blocks(torch.arange(len(rows)), len(classes)):
        scores, labels = scorer(block := rows[part]), classes[rows[part]]
        # A row's score for itself then also serves as the padding.
        scores.masked_fill_(relatives.of(block, len(classes)).to(scores.device), -torch.inf)
        columns = _ragged_rows(members, starts[labels], sizes[labels], padding=block[:, None])
        yield scores, scores.gather(1, columns.to(scores.device)), totals[part]


def _blocks(rows: Tensor, candidates: int) -> Iterable[Tensor]:
    blocks = rows.split(max(1, SCORES_AT_ONCE // candidates)) if len(rows) else ()
    return track(blocks, "Ranking", len(blocks)) if len(blocks) > QUIET_BLOCKS else blocks


def _ragged_rows(values: Tensor, starts: Tensor, lengths: Tensor, padding: Tensor | int) -> Tensor:
    """Row i is `values[starts[i] : starts[i] + lengths[i]]`, padded to the longest."""
    steps = torch.arange(int(lengths.max()))
    places = (starts[:, None] + steps).clamp_(max=len(values) - 1)
    return values[places].where(steps < lengths[:, None], padding)


@without_autocast()  # the blocks are scored as they are drawn
def _mean(blocks: Iterable[Block], sampled_from: int | None = None) -> Measures:
    parts: dict[str, list[Tensor]] = defaultdict(list)
    for block in blocks:
        for name, values in ranking_metrics(*block).items():
            parts[name].append(values)
    means = Measures({name: torch.cat(values) for name, values in parts.items()})
    if sampled_from and (queries := len(ndcg := means.per_item.get("ndcg_at_10", ()))) > 1:
        variance = torch.as_tensor(ndcg).var().item() / queries
        means["ndcg_at_10_error"] = math.sqrt(variance * (1 - queries / sampled_from))
    return means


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
    for k in RECALL_CUTOFFS:
        within = (k - above).clamp_(min=0).minimum(tied)
        metrics[f"recall_at_{k}"] = (within * share).sum(1) / totals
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


def spearman_terms(x: Tensor, y: Tensor) -> Tensor | None:
    """(N,) 1 - (a - b)^2 / 2 for the standardised ranks a and b, ties at their mean.

    Their mean is Spearman's correlation of the two (N,) series. None if one is flat.
    """
    ranks = []
    for values in (x, y):
        distinct, places, counts = values.cpu().unique(return_inverse=True, return_counts=True)
        if len(distinct) < 2:
            return None
        rank = (counts.cumsum(0) - counts.double() / 2)[places]
        ranks.append((rank - rank.mean()) / rank.std(correction=0))
    return 1 - (ranks[0] - ranks[1]).square() / 2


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
