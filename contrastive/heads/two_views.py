"""The fast engine's commonest problem: two views of a batch that fits one tile, on the CPU.

At that size the time goes on the number of operations, more than on arithmetic. So the positives
are read from the tile's diagonals, and their gradient is written back there.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from contrastive.heads.fused import MIN_FUSED_TEMPERATURE, Scores
from contrastive.heads.rows import Problem
from contrastive.heads.tiles import LOG2_E, TILE_SIDE, sum_log1p
from contrastive.precision import full_precision
from contrastive.runtime.products import product

LARGEST_OFFSET = 30  # beside any score, exp of it stays within float32's range


class TwoViews(Scores):
    """Rows i and n + i show one item, and all the other rows are their negatives.

    Its losses are already the means over the anchors.
    """

    _kept: tuple[Tensor, Tensor, Tensor] | None = None  # by the errors, for the loss

    @classmethod
    def of(
        cls, problems: Sequence[Problem], scale: Tensor | float, tile_size: int | None
    ) -> Self | None:
        first = problems[0]
        suits = (
            len(problems) == 1
            and first.is_in_order
            and first.positives == 1
            and first.anchors.z.is_cpu
            and len(first.anchors) <= (tile_size or TILE_SIDE["cpu"])
            and not isinstance(scale, Tensor)
            and scale <= 1 / MIN_FUSED_TEMPERATURE
        )
        return cls(problems, scale, tile_size) if suits else None

    def softmax_loss(self) -> Tensor:
        tile, positives, scratch = self._exp_scores()
        negatives = tile.sum(1).view(2, -1)
        shares = (negatives + positives).reciprocal_()
        losses = (negatives.log() - positives.log()).logaddexp(tile.new_zeros(()))
        # Each score counts in the losses of both its rows.
        tile.mul_(torch.add(shares.view(-1), shares.view(-1, 1), out=scratch))
        _at_positives(tile).copy_(negatives.mul_(shares).sum(0).neg_())
        return _MeanLoss.apply(losses.sum(), tile, self.scale, self._sides[0], None)

    def logistic_loss(self, offset: Tensor, ratio: float | None, alike: bool = True) -> Tensor:
        if (even := _even_odds(offset, ratio)) is None or not alike:
            return super().logistic_loss(offset, ratio, alike)
        tile, positives, scratch = self._exp_scores()
        tile.mul_(1 / even)
        # With the odds against them, the positives' terms are the same function as the others.
        diagonals = _at_positives(tile).fill_(even).div_(positives)
        total = sum_log1p(tile.view(4, -1), scratch.view(4, -1)).sum()  # long rows fold faster
        if not math.isfinite(total):
            return super().logistic_loss(offset, ratio)
        tile.div_(torch.add(tile, 1, out=scratch))
        diagonals.neg_()
        return _MeanLoss.apply(total, tile, 2 * self.scale, self._sides[0], offset)

    def logistic_errors(self, offset: Tensor, ratio: float | None) -> Tensor:
        if (even := _even_odds(offset, ratio)) is None:
            return super().logistic_errors(offset, ratio)
        tile, positives, scratch = self._kept = self._exp_scores()
        missed = (positives + even).reciprocal_().sum().mul_(2 * even)
        mistaken = torch.div(tile, torch.add(tile, even, out=scratch), out=scratch).sum()
        return torch.stack([missed, mistaken]).div_(tile.shape[0])

    def _exp_scores(self) -> tuple[Tensor, Tensor, Tensor]:
        """exp(score) of the negatives (2n, 2n) and the positives (n,), and a spare tile."""
        kept, self._kept = self._kept, None  # since the caller may overwrite them
        if kept is not None:
            return kept
        z, n = self._sides[0].detach(), len(self.k) // 2
        tile = product(z * (self.scale * LOG2_E), z.T).exp2_()
        positives = tile.diagonal(n).clone()
        tile.as_strided((2, 2, n), (2 * n * n, n, 2 * n + 1)).zero_()  # each quarter's diagonal
        return tile, positives, torch.empty_like(tile)


class _MeanLoss(torch.autograd.Function):
    """total / N, where total has the gradients factor * tile @ z in z, and tile @ 1 in offset."""

    @staticmethod
    def forward(
        ctx: Any, total: Tensor, tile: Tensor, factor: float, z: Tensor, offset: Tensor | None
    ) -> Tensor:
        ctx.factor = factor
        ctx.save_for_backward(tile, z)
        return total / tile.shape[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_mean: Tensor) -> tuple[Tensor | None, ...]:
        tile, z = ctx.saved_tensors
        d_total = d_mean.item() / tile.shape[0]
        with full_precision(z):
            d_z = product(tile, z).mul_(d_total * ctx.factor)
        d_offset = tile.sum(1).mul_(d_total) if ctx.needs_input_grad[4] else None
        return None, None, None, d_z, d_offset


def _even_odds(offset: Tensor, ratio: float | None) -> float | None:
    """The exp(score) at which h = 0; None where the general engine has to take over."""
    first = offset[0].item()
    return math.exp(-first) if ratio is None and abs(first) <= LARGEST_OFFSET else None


def _at_positives(tile: Tensor) -> Tensor:
    """A (2, n) view of the entries (i, n + i) and (n + i, i)."""
    n = tile.shape[0] // 2
    return tile.as_strided((2, n), (2 * n * n - n, 2 * n + 1), tile.storage_offset() + n)
