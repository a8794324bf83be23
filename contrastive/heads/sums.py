"""Sums of exp and of softplus over tiles of scores, with their gradients written by hand."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import softplus

from contrastive.heads.tiles import LOG2_E, Gradient, Tiles

FOLDS = 4  # one logarithm serves 2^4 terms

Kernel = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class SumExp(torch.autograd.Function):
    """(anchors,) for each anchor, the sum over its negatives j of weight_j * exp(score_j).

    The anchors are the left rows and, if the tiles are mirrored, then the right rows. `weights`
    (N + M,) belong to the left rows and then the right rows; None is all ones.
    """

    @staticmethod
    def forward(
        ctx: Any,
        left: Tensor,
        right: Tensor,
        scale: Tensor | float,
        weights: Tensor | None,
        tiles: Tiles,
        keep: bool,
    ) -> Tensor:
        n = len(left)
        sums = left.new_zeros(n + len(right) * tiles.mirrored)
        of_right = sums[n:] if tiles.mirrored else sums
        for i, j, tile, scratch in tiles.visit(left, right, scale):
            if keep and tiles.single:
                tiles.kept, tile = tile, torch.exp2(tile, out=scratch[0])
            else:
                tile.exp2_()
            sums[:n][i].add_(tile.sum(1) if weights is None else tile @ weights[n:][j])
            if tiles.both_ways(i, j):
                of_right[j].add_(tile.sum(0) if weights is None else weights[:n][i] @ tile)
            ctx.kept = [(i, j, tile, scratch)] if tiles.single else None
        ctx.save_for_backward(left, right, weights)
        ctx.scale, ctx.tiles = scale, tiles
        if keep:
            ctx.mark_non_differentiable(sums)
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_sums: Tensor) -> tuple[Tensor | None, ...]:
        (left, right, weights), tiles = ctx.saved_tensors, ctx.tiles
        n = len(left)
        d_left, d_right = d_sums[:n, None], d_sums[n:] if tiles.mirrored else d_sums
        gradient = Gradient(tiles, left, right, ctx.needs_input_grad[1])
        for i, j, tile, (factor,) in ctx.kept or tiles.visit(left, right, ctx.scale):
            if weights is not None:
                torch.mul(d_left[i], weights[n:][j], out=factor)
                if tiles.mirrored:
                    factor.addcmul_(weights[:n][i, None], d_right[j])
            elif tiles.mirrored or tiles.symmetric:  # a score counts in two sums
                torch.add(d_left[i], d_right[j], out=factor)
            else:
                factor.copy_(d_left[i])
            gradient.add(i, j, factor.mul_(tile if ctx.kept else tile.exp2_()))
        return *gradient.finish(ctx.scale), None, None, None


class SumSoftplus(torch.autograd.Function):
    """The sum over all anchors i and their negatives j of softplus(score + offset_i - log_q_j).

    No term's slope depends on another term, so one pass gives both the value and the gradient.
    Anchors are ordered as in `SumExp`, and `log_q` as its weights. Here `weights` multiply each
    anchor's terms. If the anchors' offsets are `alike`, symmetric tiles take half the work.
    """

    @staticmethod
    def forward(
        ctx: Any,
        left: Tensor,
        right: Tensor,
        scale: Tensor | float,
        offsets: Tensor,
        log_q: Tensor | None,
        weights: Tensor | None,
        tiles: Tiles,
        alike: bool,
        differentiate: bool,
    ) -> Tensor:
        n, is_doubled = len(left), tiles.symmetric and alike
        has_back = tiles.mirrored or (tiles.symmetric and not alike)  # a term for the right row
        of_right = slice(n if tiles.mirrored else 0, None)

        def one_pass(kernel: Kernel) -> Tensor:
            gradient = Gradient(tiles, left, right, differentiate and ctx.needs_input_grad[1])
            totals, slopes = [], torch.zeros_like(offsets) if ctx.needs_input_grad[3] else None
            for i, j, tile, spare in tiles.visit(left, right, scale, 1 + has_back):
                if has_back and tiles.both_ways(i, j):
                    back = torch.add(tile, offsets[of_right][j], alpha=LOG2_E, out=spare[1])
                    if log_q is not None:
                        back.sub_(log_q[:n][i, None], alpha=LOG2_E)
                    if weights is None:
                        totals.append(kernel(back, spare[0], None))
                    else:
                        totals.append(kernel(back.T, spare[0].T, weights[n:][j]))
                    if slopes is not None:
                        slopes[of_right][j].add_(back.sum(0))
                elif has_back and differentiate:  # sigmoid anew, quicker than a transpose
                    back = torch.sub(offsets[j] * -LOG2_E, tile, out=spare[1])
                    back.exp2_().add_(1).reciprocal_()
                tile.add_(offsets[:n][i, None], alpha=LOG2_E)
                if log_q is not None:
                    tile.sub_(log_q[n:][j], alpha=LOG2_E)
                totals.append(kernel(tile, spare[0], None if weights is None else weights[:n][i]))
                if is_doubled and i != j:
                    totals.append(totals[-1])
                if slopes is not None:
                    slopes[:n][i].add_(tile.sum(1))
                    if is_doubled and i != j:
                        slopes[j].add_(tile.sum(0))
                if differentiate:
                    gradient.add(i, j, tile.add_(back) if has_back else tile)
            if differentiate:
                ctx.gradients = *gradient.finish(scale), slopes
            return torch.stack(totals).sum() if len(totals) > 1 else totals[0]

        ctx.times = 2 if is_doubled else 1  # the transposed tile has the same slopes
        if left.is_cpu and math.isfinite(total := one_pass(_folded_softplus)):
            return total
        return one_pass(_softplus)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        *of_scores, slopes = ctx.gradients
        factor = d_total * ctx.times
        scaled = (None if part is None else part * factor for part in of_scores)
        d_offsets = None if slopes is None else slopes * d_total
        return *scaled, d_offsets, None, None, None, None, None


def _softplus(bits: Tensor, scratch: Tensor, weights: Tensor | None) -> Tensor:
    """The sum of softplus(h) over a tile of h in bits, which it replaces by sigmoid(h).

    Each row of both is multiplied by its weight.
    """
    terms = softplus(bits.div_(LOG2_E), threshold=40)
    bits.sigmoid_()
    return terms.sum() if weights is None else _weighted(terms.sum(1), bits, weights)


def _folded_softplus(bits: Tensor, scratch: Tensor, weights: Tensor | None) -> Tensor:
    """`_softplus` with few logarithms, which on a CPU would cost more than all the rest.

    log1p(a) + log1p(b) = log1p(a + b + ab), which loses no digits, since every term is positive.
    It overflows where scores are very high, and the result is then not finite.
    """
    bits.exp2_()
    # Only terms of one weight can be folded together: the whole tile's, or each row's.
    terms, room = (bits.view(-1), scratch.view(-1)) if weights is None else (bits, scratch)
    count = terms.shape[-1]
    folded, rest = terms.split([count >> FOLDS << FOLDS, count % 2**FOLDS], dim=-1)
    for _ in range(FOLDS):
        a, b = folded.tensor_split(2, dim=-1)
        folded = torch.addcmul(a, a, b, out=room[..., : a.shape[-1]]).add_(b)
    rounded = folded + 1  # log1p is log of this, plus what the rounding lost
    total = folded.sub_(rounded - 1).div_(rounded).add_(rounded.log_()).sum(-1)
    if rest.numel():
        total += rest.log1p().sum(-1)
    bits.div_(torch.add(bits, 1, out=scratch))
    return total if weights is None else _weighted(total, bits, weights)


def _weighted(sums: Tensor, slopes: Tensor, weights: Tensor) -> Tensor:
    slopes.mul_(weights[:, None])
    return sums @ weights
