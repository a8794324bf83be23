"""Pairs with scores: those below a minimum are no matches, but hard negatives."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from contrastive.data.pairs.pair_set import PairSet
from contrastive.data.tables.table import TableReader
from contrastive.errors import UserError


def checked_min_score(table: TableReader, given: float | None) -> float | None:
    """`given`, or else the minimum that the table's format has."""
    if given is None:
        return table.min_score
    if type(given) not in (int, float) or not math.isfinite(given):
        raise UserError(f"data.min_score must be null or a number, not {given!r}.")
    if not table.has("score"):
        raise UserError("data.min_score needs scores. Name their column in data.columns.score.")
    return given


def matches_of(pairs: PairSet, min_score: float | None) -> PairSet:
    """The pairs that reach the minimum, with all of them as `judged`.

    The key of each other pair becomes a hard negative of one of its query's matches, in turn, so
    that a batch does not grow with the product of the two counts.
    """
    if (scores := pairs.scores) is None:
        return pairs
    is_match = scores >= (-math.inf if min_score is None else min_score)
    matches, others = pairs.subset(is_match), pairs.subset(~is_match)
    owners, order = matches.query_ids.sort(stable=True)
    queries, by_query = others.query_ids.sort(stable=True)
    first, end = (torch.searchsorted(owners, queries, right=side) for side in (False, True))
    has_match = end > first
    if not has_match.any():
        return replace(matches, judged=pairs)
    turn = torch.arange(len(queries)) - torch.searchsorted(queries, queries)
    places = order[(first + turn % (end - first).clamp(min=1))[has_match]]
    found: Tensor = torch.stack([matches.rows[places], others.key_ids[by_query[has_match]]])
    hard = found if pairs.negatives is None else torch.cat([pairs.negatives, found], 1)
    return replace(matches, negatives=hard[:, hard[0].argsort(stable=True)], judged=pairs)
