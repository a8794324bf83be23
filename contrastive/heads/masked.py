"""Reductions over the part of each row that a mask selects: (B, M), (B, M) -> (B,)."""

import torch
from torch import Tensor


def masked_sum(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's sum over the places that `mask` marks: (N, M) -> (N,)."""
    return torch.where(mask, values, 0).sum(1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's mean over the places that `mask` marks: (N, M) -> (N,)."""
    return masked_sum(values, mask) / mask.sum(1)


def masked_logsumexp(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's logsumexp over the places that `mask` marks: (N, M) -> (N,)."""
    return torch.where(mask, values, -torch.inf).logsumexp(1)
