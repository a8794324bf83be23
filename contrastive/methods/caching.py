"""Gradient caching (Gao et al. 2021): a whole batch's gradient in a micro-batch's memory."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from contrastive.encoders.statistics import statistics_kept


def in_micro_batches(
    network: nn.Module, inputs: Callable[[slice], Tensor], count: int, micro_size: int | None
) -> tuple[Tensor, ...]:
    """`network(inputs(all rows))`, with at most `micro_size` rows' activations alive at a time.

    The forward pass keeps only the outputs. Once their gradient is known, each micro-batch is made
    and encoded again, with the same dropout and without moving BatchNorm's statistics twice.
    """
    if micro_size is None or micro_size >= count:
        return network(inputs(slice(None)))
    parts = min(math.ceil(count / micro_size), count // 2)  # BatchNorm needs two rows
    edges = [count * part // parts for part in range(parts + 1)]
    witness = next(network.parameters())  # tells checkpoint which device's dropout to replay

    def encode(rows: slice, _: Tensor) -> tuple[Tensor, ...]:
        return network(inputs(rows))

    def cached(rows: slice) -> tuple[Tensor, ...]:
        return checkpoint(
            encode,
            rows,
            witness,
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), statistics_kept(network)),
        )

    outputs = [cached(slice(*edge)) for edge in pairwise(edges)]
    return tuple(map(torch.cat, zip(*outputs, strict=True)))
