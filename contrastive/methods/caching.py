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

from contrastive.models.statistics import statistics_kept
from contrastive.models.tower import Tower
from contrastive.runtime import distributed

Inputs = Callable[[slice], Tensor]
Encode = Callable[[slice], tuple[Tensor, ...]]


def in_micro_batches(
    network: Tower, inputs: Inputs, count: int, micro_size: int | None, with_map: bool = False
) -> tuple[Tensor, ...]:
    """`network.project(inputs(all rows))`, with `micro_size` rows' activations alive at a time.

    `project` returns features, their projection and perhaps a map, and the forward pass keeps only
    those. Once their gradients are known, each micro-batch is made and encoded again,
    with the same dropout and without moving BatchNorm's statistics twice.
    """
    project = network.project_with_map if with_map else network.project
    if micro_size is None or (parts := _count_parts(network, count, micro_size)) <= 1:
        return project(inputs(slice(None)))
    edges = [count * part // parts for part in range(parts + 1)]
    micro_batches = [slice(*edge) for edge in pairwise(edges)]
    return _Cached.apply(
        network, lambda rows: project(inputs(rows)), micro_batches, *network.parameters()
    )


def _count_parts(network: nn.Module, count: int, micro_size: int) -> int:
    parts = math.ceil(count / micro_size)
    if distributed.world_size() > 1 and any(
        isinstance(module, nn.SyncBatchNorm) and module.training for module in network.modules()
    ):
        # Each pass is a collective, and hard negatives give the ranks different counts.
        return min(distributed.largest(parts), -distributed.largest(-count))
    return min(parts, count // 2)  # BatchNorm needs two rows


class _Cached(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, network: Tower, encode: Encode, micro_batches: list[slice], *weights: Tensor
    ) -> tuple[Tensor, ...]:
        device, count = weights[0].device, micro_batches[-1].stop
        ctx.work = network, encode, micro_batches, weights
        ctx.rng_state, ctx.autocast = RngState(device), _present_autocast(device.type)
        outputs: list[Tensor] = []
        for rows in micro_batches:
            parts = encode(rows)
            outputs = outputs or [x.new_empty(count, *x.shape[1:]) for x in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[rows] = part
        ctx.set_materialize_grads(False)  # most losses use only the projection
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        network, encode, micro_batches, weights = ctx.work
        trained = [weight for weight in weights if weight.requires_grad]
        totals: dict[Tensor, Tensor] = {}
        with ctx.rng_state.replayed(), statistics_kept(network):
            for rows in micro_batches:
                with ctx.autocast, torch.enable_grad():
                    parts = zip(encode(rows), gradients, strict=True)
                used = [(x, d[rows]) for x, d in parts if d is not None and x.requires_grad]
                if not used:
                    continue
                outputs, output_gradients = zip(*used, strict=True)
                weight_gradients = torch.autograd.grad(
                    outputs, trained, output_gradients, materialize_grads=True
                )
                for weight, gradient in zip(
                    trained, weight_gradients, strict=True
                ):  # sparse ones stay so
                    totals[weight] = (
                        totals[weight].add_(gradient) if weight in totals else gradient.clone()
                    )
        return None, None, None, *map(totals.get, weights)


class RngState:
    """The random state of the CPU and of `device`, to return to later."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.on_cpu = device, torch.get_rng_state()
        # Not torch's `get_device_states`, which fails on Apple's MPS.
        self.backend = None if device.type == "cpu" else torch.get_device_module(device)
        self.on_device = self.backend.get_rng_state(device) if self.backend else None

    def restore(self) -> None:
        torch.set_rng_state(self.on_cpu)
        if self.backend:
            self.backend.set_rng_state(self.on_device, self.device)

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """Draw the same numbers again, and then go on from the present state."""
        present = RngState(self.device)
        self.restore()
        try:
            yield
        finally:
            present.restore()


def _present_autocast(kind: str) -> torch.autocast:
    dtype, enabled = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
    return torch.autocast(kind, dtype, enabled, cache_enabled=False)
