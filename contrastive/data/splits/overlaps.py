"""Rows that share a part, as windows of one recording do, must not be in two splits."""

from dataclasses import replace

import torch
from torch import Tensor

from contrastive.data.splits.choosing import Splits
from contrastive.data.splits.rules import Rule, Unscored


def without_overlaps(splits: Splits, extents: Tensor | None, rule: Rule) -> tuple[Splits, int]:
    """Drop the rows that overlap a test row, or a validation row without being one, and count them.

    `extents` (N, 2) holds where each row begins, and where the next after it would.
    """
    if extents is None or isinstance(rule, Unscored):  # whose validation rows are a mere sample
        return splits, 0
    validation = splits.validation[~_overlap(extents[splits.validation], extents[splits.test])]
    held = extents[torch.cat([validation, splits.test])]
    is_kept = torch.isin(splits.train, validation) | ~_overlap(extents[splits.train], held)
    before, after = torch.cat([splits.train, splits.validation]), splits.train[is_kept]
    dropped = len(before.unique()) - len(torch.cat([after, validation]).unique())
    return replace(splits, train=after, validation=validation), dropped


def _overlap(own: Tensor, others: Tensor) -> Tensor:
    """(N,) true where more of `others` have begun before a row's end than ended by its start."""
    starts, ends = others.T.contiguous().sort().values
    first, last = own.T.contiguous()
    return torch.searchsorted(starts, last) > torch.searchsorted(ends, first, right=True)
