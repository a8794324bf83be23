"""The fast engine, for heads that only need a sum over each anchor's negatives.

The few positives are fetched by index. The sum runs over square tiles, in place and with a
gradient formed while the tile is in cache. Where the anchors are their own noise the scores are
symmetric, and only the upper triangle is visited.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import softplus

from contrastive.heads.rows import Problem

TILE_SIDE = {"cpu": 512, "accelerator": 4096}
MIN_FUSED_TEMPERATURE = 0.02  # below this, a sum of exp(score) may leave float32's range


class Kernel(NamedTuple):
    """A function to sum, and its derivative. Both get scores * unit, and may overwrite them."""

    unit: float
    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]


EXP = Kernel(math.log2(math.e), Tensor.exp2_, Tensor.exp2_)  # exp2 costs half as much as exp
SOFTPLUS = Kernel(1.0, lambda h: softplus(h, threshold=40), Tensor.sigmoid_)


def can_fuse(problem: Problem) -> bool:
    """Whether every anchor has `problem.positives` positives, which repeated ids can undo.

    The number is checked on the CPU. On an accelerator, that would wait for the device.
    """
    anchors, targets = problem.anchors, problem.targets
    if problem.positives is None or len(problem.noise) == 0:
        return False
    if anchors.partner is not None or not anchors.z.is_cpu:
        return True
    count = _matches(anchors.group, targets.group) - _matches(anchors.source, targets.source)
    return bool((count == problem.positives).all())


class Scores:
    """The scores, scale * cosine - log_q, of a problem with a known number of positives."""

    def __init__(self, problem: Problem, scale: Tensor | float, tile_size: int | None) -> None:
        self.problem, self.scale = problem, scale
        anchors, noise = problem.anchors, problem.noise
        tags = [_renumber(*pair) for pair in problem.tags(anchors, noise)]
        own = sum(_matches(*pair) for pair in tags)
        if len(tags) == 2:  # rows that match in both tags were counted twice
            own = own - _matches(*(a * (len(noise) + 1) + b for a, b in zip(*tags, strict=True)))
        self.has_negative = own < len(noise)
        self.k = (len(noise) - own).clamp(1).to(anchors.z.dtype)  # (N,) negatives of each anchor
        self._tiles = _Tiles(
            tags=[(a.to(anchors.z.dtype), b.to(anchors.z.dtype)) for a, b in tags],
            side=tile_size or TILE_SIDE["cpu" if anchors.z.is_cpu else "accelerator"],
            symmetric=noise is anchors and noise.log_q is None,
        )

    def positives(self) -> Tensor:
        """(N, P) scores of each anchor's positives."""
        anchors, targets, count = self.problem.anchors, self.problem.targets, self.problem.positives
        assert count is not None
        if anchors.partner is not None:
            index = anchors.partner[:, None]
        else:
            groups, order = targets.group.sort(stable=True)
            place = torch.searchsorted(groups, anchors.group)[:, None]
            place = place + torch.arange(count, device=place.device)
            # If the anchor is itself among its group's targets, step over it.
            itself = targets.source[order[place]] == anchors.source[:, None]
            index = order[place + itself.cumsum(1)]
        z = targets.z.index_select(0, index.flatten()).unflatten(0, index.shape)
        scores = (anchors.z[:, None] * z).sum(2) * self.scale
        return scores if targets.log_q is None else scores - targets.log_q[index]

    def logsumexp(self) -> Tensor:
        """(N,) log of the sum of exp(score) over each anchor's negatives."""
        log_q = self.problem.noise.log_q
        if log_q is None:
            return torch.where(self.has_negative, self._sum(EXP, None, None), 1).log()
        least = log_q.min()
        return torch.where(self.has_negative, self._sum(EXP, None, least - log_q), 1).log() - least

    def sum_softplus(self, offset: Tensor) -> Tensor:
        """(N,) sum of softplus(score + offset) over each anchor's negatives.

        `offset` (N,) may depend on the anchor only through its k.
        """
        log_q = self.problem.noise.log_q
        return self._sum(SOFTPLUS, offset, None if log_q is None else -log_q)

    def _sum(self, kernel: Kernel, row: Tensor | None, column: Tensor | None) -> Tensor:
        anchors, noise = self.problem.anchors.z, self.problem.noise.z
        if self._tiles.symmetric:
            anchors = noise = anchors * self.scale**0.5
        else:
            anchors = anchors * self.scale
        return _SumOverNegatives.apply(anchors, noise, row, column, kernel, self._tiles)


def _matches(tags: Tensor, others: Tensor) -> Tensor:
    """(N,) how many of `others` equal each tag."""
    others = others.sort().values
    return torch.searchsorted(others, tags, right=True) - torch.searchsorted(others, tags)


def _renumber(tags: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """The same equalities in small numbers, which floats hold exactly and compare faster."""
    known = others.sort().values
    first = torch.searchsorted(known, tags)
    found = torch.searchsorted(known, tags, right=True) > first
    return torch.where(found, first, len(others)), torch.searchsorted(known, others)


@dataclass
class _Tiles:
    tags: list[tuple[Tensor, Tensor]]
    side: int
    symmetric: bool

    def visit(
        self,
        function: Callable[[Tensor], Tensor],
        unit: float,
        anchors: Tensor,
        noise: Tensor,
        row: Tensor | None,
        column: Tensor | None,
    ) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
        """Yield rows, columns, function(scores) with 0 at non-negatives, and scratch space."""
        buffers = anchors.new_empty(2, min(self.side, len(anchors)) * min(self.side, len(noise)))
        for top in range(0, len(anchors), self.side):
            i = slice(top, top + self.side)
            strip = anchors[i] * unit
            for left in range(top if self.symmetric else 0, len(noise), self.side):
                j = slice(left, left + self.side)
                shape = len(strip), min(self.side, len(noise) - left)
                tile, scratch = buffers[:, : math.prod(shape)].unflatten(1, shape)
                torch.mm(strip, noise[j].T, out=tile)
                if row is not None:
                    tile.add_(row[i, None], alpha=unit)
                if column is not None:
                    tile.add_(column[j], alpha=unit)
                tile = function(tile)
                for own, other in self.tags:
                    tile.mul_(torch.ne(own[i, None], other[j], out=scratch))
                yield i, j, tile, scratch


class _SumOverNegatives(torch.autograd.Function):
    """sums_i = sum over negatives j of kernel(anchor_i . noise_j + row_i + column_j)."""

    @staticmethod
    def forward(
        ctx: Any,
        anchors: Tensor,
        noise: Tensor,
        row: Tensor | None,
        column: Tensor | None,
        kernel: Kernel,
        tiles: _Tiles,
    ) -> Tensor:
        ctx.save_for_backward(anchors, noise, row, column)
        ctx.kernel, ctx.tiles = kernel, tiles
        sums = anchors.new_zeros(len(anchors))
        for i, j, tile, _ in tiles.visit(kernel.value, kernel.unit, anchors, noise, row, column):
            sums[i].add_(tile.sum(1))
            if tiles.symmetric and i != j:
                sums[j].add_(tile.sum(0))
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        anchors, noise, row, column = ctx.saved_tensors
        kernel, tiles = ctx.kernel, ctx.tiles
        d_anchors = torch.zeros_like(anchors)
        d_noise: Tensor | None = d_anchors
        if not tiles.symmetric:
            d_noise = torch.zeros_like(noise) if ctx.needs_input_grad[1] else None
        slopes = torch.zeros_like(weight) if ctx.needs_input_grad[2] else None
        visit = tiles.visit(kernel.slope, kernel.unit, anchors, noise, row, column)
        for i, j, tile, scratch in visit:
            if slopes is not None:
                slopes[i].add_(tile.sum(1))
                if tiles.symmetric and i != j:
                    slopes[j].add_(tile.sum(0))
            if tiles.symmetric:  # a score counts in both of its rows' sums
                tile.mul_(torch.add(weight[i, None], weight[j], out=scratch))
            else:
                tile.mul_(weight[i, None])
            d_anchors[i].addmm_(tile, noise[j])
            if d_noise is not None and not (tiles.symmetric and i == j):
                d_noise[j].addmm_(tile.T, anchors[i])
        d_row = None if slopes is None else slopes * weight
        return d_anchors, None if tiles.symmetric else d_noise, d_row, None, None, None
