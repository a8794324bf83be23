"""Gradient caching (Gao et al. 2021): a whole batch's gradient in a micro-batch's memory.

torch's `checkpoint` would keep every micro-batch's graph, whose many small blocks fragment the
heap until memory grows with the batch after all.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import get_device_states, set_device_states

from contrastive.encoders.statistics import statistics_kept

Inputs = Callable[[slice], Tensor]


def in_micro_batches(
    network: nn.Module, inputs: Inputs, count: int, micro_size: int | None
) -> tuple[Tensor, Tensor]:
    """`network(inputs(all rows))`, with at most `micro_size` rows' activations alive at a time.

    The network returns detached features and their projection, and the forward pass keeps only
    those. Once the projection's gradient is known, each micro-batch is made and encoded again,
    with the same dropout and without moving BatchNorm's statistics twice.
    """
    if micro_size is None or micro_size >= count:
        return network(inputs(slice(None)))
    parts = min(math.ceil(count / micro_size), count // 2)  # BatchNorm needs two rows
    edges = [count * part // parts for part in range(parts + 1)]
    micro_batches = [slice(*edge) for edge in pairwise(edges)]
    return _Cached.apply(network, inputs, micro_batches, *network.parameters())


class _Cached(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, network: nn.Module, inputs: Inputs, micro_batches: list[slice], *weights: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.work, ctx.moment = (network, inputs, micro_batches, weights), _Moment(weights[0])
        outputs: list[Tensor] = []
        for rows in micro_batches:
            parts = network(inputs(rows))
            outputs = outputs or [x.new_empty(micro_batches[-1].stop, x.shape[1]) for x in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[rows] = part
        ctx.mark_non_differentiable(outputs[0])
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor, gradient: Tensor) -> tuple[Tensor | None, ...]:
        network, inputs, micro_batches, weights = ctx.work
        totals = {weight: torch.zeros_like(weight) for weight in weights if weight.requires_grad}
        with ctx.moment.random_numbers(), statistics_kept(network):
            for rows in micro_batches:
                with ctx.moment.precision, torch.enable_grad():
                    z = network(inputs(rows))[1]
                shares = torch.autograd.grad(z, [*totals], gradient[rows], materialize_grads=True)
                for total, share in zip(totals.values(), shares, strict=True):
                    total += share
        return None, None, None, *map(totals.get, weights)


class _Moment:
    """The random state and the precision on a tensor's device, to return to later."""

    def __init__(self, tensor: Tensor) -> None:
        self.kind = kind = tensor.device.type
        self.cpu_state, self.device_states = torch.get_rng_state(), get_device_states(tensor)
        self.precision = torch.autocast(
            kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind), False
        )

    @contextmanager
    def random_numbers(self) -> Iterator[None]:
        with torch.random.fork_rng(self.device_states[0], device_type=self.kind):
            torch.set_rng_state(self.cpu_state)
            if self.kind != "cpu":
                set_device_states(*self.device_states, device_type=self.kind)
            yield
