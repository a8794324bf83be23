"""The fused engine's kernels: sums of exp and of softplus, with hand-written gradients.

The matrix of scores is visited one square tile at a time, so that each is used while in cache.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import softplus

from contrastive.heads.matches import Links
from contrastive.runtime.products import add_product, product

TILE_SIDE = {"cpu": 512, "accelerator": 4096}
LOG2_E = math.log2(math.e)  # tiles are in bits, since exp2 costs a third of exp
MASKED = -1e30

Tags = Sequence[tuple[Tensor, Tensor]]
FOLDS = 4  # one logarithm serves 2^4 terms

Kernel = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class Tiles:
    """The scores of N left rows against M right rows.

    Args:
        tags: (left (N,), right (M,)) numbers from 0 to M. Rows that share a tag are masked.
        kind: "one_way": the left rows are anchors, and the right rows their noise.
            "mirrored": the right rows are anchors too, with the left rows as their noise.
            "symmetric": both are the same rows, and only the upper triangle is visited.
        linked: links, and the ids of the left and the right rows. Linked rows are masked too.
        views: in place of tags, how many views of the same items the rows are, view after view.
    """

    def __init__(
        self,
        left: Tensor,
        right: Tensor,
        tags: Tags,
        kind: Literal["one_way", "mirrored", "symmetric"],
        side: int | None,
        linked: tuple[Links, Tensor, Tensor] | None = None,
        views: int | None = None,
    ) -> None:
        self.side = side or TILE_SIDE["cpu" if left.is_cpu else "accelerator"]
        self.symmetric, self.mirrored = kind == "symmetric", kind == "mirrored"
        self.single = max(len(left), len(right)) <= self.side
        self._size = min(self.side, len(left)) * min(self.side, len(right))
        self._linked, self._items = linked, len(left) // views if views else None
        self._tags = [(a.float(), b.float()) for a, b in tags]  # floats compare much faster
        self.kept: Tensor | None = None  # a single tile that one visit left intact for the next
        # Most tiles need no mask. On an accelerator, finding out which would wait for the device.
        look = left.is_cpu and not self.single and self.side >= TILE_SIDE["cpu"]
        self._matched = [self._tiles_with_a_match(*pair) if look else None for pair in tags]

    def visit(
        self, left: Tensor, right: Tensor, scale: Tensor | float, spare: int = 1
    ) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
        """Yield rows, columns, their masked scores in bits, and `spare` tiles of scratch space."""
        if self.kept is not None:
            tile, self.kept = self.kept, None
            yield slice(0, self.side), slice(0, self.side), tile, tile.new_empty(spare, *tile.shape)
            return
        buffers = left.new_empty(spare + (not self.single), self._size)
        for top in range(0, len(left), self.side):
            i = slice(top, top + self.side)
            strip = left[i] * (scale * LOG2_E)
            for first in range(top if self.symmetric else 0, len(right), self.side):
                j = slice(first, first + self.side)
                shape = len(strip), min(self.side, len(right) - first)
                tiles = buffers[:, : math.prod(shape)].unflatten(1, shape)
                tile = product(strip, right[j].T, None if self.single else tiles[spare])
                yield i, j, self._mask(tile, i, j, tiles[0]), tiles[:spare]

    def _mask(self, tile: Tensor, i: slice, j: slice, scratch: Tensor) -> Tensor:
        if items := self._items:  # row r and column c show one item where r = c modulo `items`
            lowest = 1 - len(tile)
            lowest += (i.start - j.start - lowest) % items
            for diagonal in range(lowest, tile.shape[1], items):
                tile.diagonal(diagonal).fill_(MASKED)
        for (a, b), matched in zip(self._tags, self._matched, strict=True):
            if matched is None or matched[i.start // self.side][j.start // self.side]:
                tile.add_(torch.eq(a[i, None], b[j], out=scratch), alpha=MASKED)
        if self._linked is not None:
            links, rows, columns = self._linked
            tile.masked_fill_(links.mask(rows[i], columns[j]), MASKED)
        return tile

    def both_ways(self, i: slice, j: slice) -> bool:
        """Whether this tile also stands for its transpose."""
        return self.mirrored or (self.symmetric and i != j)

    def _tiles_with_a_match(self, left: Tensor, right: Tensor) -> list[list[bool]]:
        def holds(tags: Tensor) -> Tensor:  # (tiles, M + 1): which tags each tile's rows have
            table = torch.zeros(math.ceil(len(tags) / self.side), len(right) + 1)
            table[torch.arange(len(tags)) // self.side, tags] = 1
            return table

        return (holds(left) @ holds(right).T > 0).tolist()


class Gradient:
    """Gathers the gradient in the rows and the scale, from that in each tile of scores."""

    def __init__(self, tiles: Tiles, left: Tensor, right: Tensor, right_needs_it: bool) -> None:
        self.tiles, self.left, self.right = tiles, left, right
        self.d_left = torch.zeros_like(left)
        self.d_right: Tensor | None = self.d_left
        if not tiles.symmetric:
            self.d_right = torch.zeros_like(right) if right_needs_it else None

    def add(self, i: slice, j: slice, d_scores: Tensor) -> None:
        """Where the tiles are symmetric, `d_scores` includes the transposed tile's."""
        add_product(self.d_left[i], d_scores, self.right[j])
        if self.d_right is not None and not (self.tiles.symmetric and i == j):
            add_product(self.d_right[j], d_scores.T, self.left[i])

    def finish(self, scale: Tensor | float) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The gradients in left, right and scale."""
        symmetric, d_scale = self.tiles.symmetric, None
        if isinstance(scale, Tensor):
            d_scale = (self.d_left * self.left).sum() / (2 if symmetric else 1)
        d_right = None if symmetric or self.d_right is None else self.d_right.mul_(scale)
        return self.d_left.mul_(scale), d_right, d_scale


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

    No term's gradient depends on another term, so one pass gives both the value and the gradient.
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
            d_offsets = torch.zeros_like(offsets) if ctx.needs_input_grad[3] else None
            totals = left.new_zeros(math.ceil(n / tiles.side))  # one for each strip of tiles
            for i, j, tile, spare in tiles.visit(left, right, scale, 1 + has_back):
                total = totals[i.start // tiles.side]
                if has_back and tiles.both_ways(i, j):
                    back = torch.add(tile, offsets[of_right][j], alpha=LOG2_E, out=spare[1])
                    if log_q is not None:
                        back.sub_(log_q[:n][i, None], alpha=LOG2_E)
                    if weights is None:
                        total += kernel(back, spare[0], None)
                    else:
                        total += kernel(back.T, spare[0].T, weights[n:][j])
                    if d_offsets is not None:
                        d_offsets[of_right][j].add_(back.sum(0))
                elif has_back and differentiate:  # sigmoid anew, quicker than a transpose
                    back = torch.sub(offsets[j] * -LOG2_E, tile, out=spare[1])
                    back.exp2_().add_(1).reciprocal_()
                tile.add_(offsets[:n][i, None], alpha=LOG2_E)
                if log_q is not None:
                    tile.sub_(log_q[n:][j], alpha=LOG2_E)
                value = kernel(tile, spare[0], None if weights is None else weights[:n][i])
                total.add_(value, alpha=2 if is_doubled and i != j else 1)
                if d_offsets is not None:
                    d_offsets[:n][i].add_(tile.sum(1))
                    if is_doubled and i != j:
                        d_offsets[j].add_(tile.sum(0))
                if differentiate:
                    gradient.add(i, j, tile.add_(back) if has_back else tile)
            if differentiate:
                ctx.gradients = *gradient.finish(scale), d_offsets
            return totals.sum()

        ctx.times = 2 if is_doubled else 1  # the transposed tile has the same gradients
        if left.is_cpu and math.isfinite(total := one_pass(_folded_softplus)):
            return total
        return one_pass(_softplus)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        *of_scores, d_offsets = ctx.gradients
        factor = d_total * ctx.times
        scaled = (None if part is None else part * factor for part in of_scores)
        d_offsets = None if d_offsets is None else d_offsets * d_total
        return *scaled, d_offsets, None, None, None, None, None


def sum_sigmoid(
    left: Tensor,
    right: Tensor,
    scale: Tensor | float,
    offsets: Tensor,
    log_q: Tensor | None,
    weights: Tensor | None,
    tiles: Tiles,
) -> Tensor:
    """As `SumSoftplus` with offsets that are alike, but of sigmoids and without gradient."""
    n, total = len(left), left.new_zeros(())

    def add(tile: Tensor, out: Tensor, anchors: slice, noise: slice, times: int = 1) -> None:
        h = torch.add(offsets[anchors, None], tile, alpha=1 / LOG2_E, out=out)
        terms = (h if log_q is None else h.sub_(log_q[noise])).sigmoid_()
        total.add_(terms.sum() if weights is None else terms.sum(1) @ weights[anchors], alpha=times)

    for i, j, tile, (scratch,) in tiles.visit(left, right, scale):
        rows = slice(i.start, i.start + tile.shape[0])
        columns = slice(n + j.start, n + j.start + tile.shape[1])
        add(tile, scratch, rows, columns, times=2 if tiles.symmetric and i != j else 1)
        if tiles.mirrored:
            add(tile.T, scratch.T, columns, rows)
        tiles.kept = tile if tiles.single else None
    return total


def _softplus(bits: Tensor, scratch: Tensor, weights: Tensor | None) -> Tensor:
    """The sum of softplus(h) over a tile of h in bits, which it replaces by sigmoid(h).

    Each row of both is multiplied by its weight.
    """
    terms = softplus(bits.div_(LOG2_E), threshold=40)
    bits.sigmoid_()
    return terms.sum() if weights is None else _weighted(terms.sum(1), bits, weights)


def _folded_softplus(bits: Tensor, scratch: Tensor, weights: Tensor | None) -> Tensor:
    """`_softplus` for the CPU. Where scores are very high, its result is not finite."""
    terms, room = bits.exp2_(), scratch
    if weights is None:  # then all terms may be folded together, and long rows fold faster
        terms, room = terms.view(1, -1), room.view(1, -1)
    sums = sum_log1p(terms, room)
    bits.div_(torch.add(bits, 1, out=scratch))
    return sums.sum() if weights is None else _weighted(sums, bits, weights)


def sum_log1p(terms: Tensor, scratch: Tensor) -> Tensor:
    """The row sums of log1p, with few logarithms, which on a CPU would cost more than all the rest.

    log1p(a) + log1p(b) = log1p(a + b + ab), which loses no digits, since every term is positive.
    """
    count = terms.shape[1] >> FOLDS << FOLDS
    a, b = terms[:, :count].tensor_split(2, 1)
    folded = torch.addcmul(a, a, b, out=scratch[:, : count // 2]).add_(b)
    for _ in range(FOLDS - 1):
        a, b = folded.tensor_split(2, 1)
        folded = a.addcmul_(a, b).add_(b)
    rounded = folded + 1  # log1p is log of this, plus what the rounding lost
    sums = folded.sub_(rounded - 1).div_(rounded).add_(rounded.log_()).sum(1)
    return sums if count == terms.shape[1] else sums + terms[:, count:].log1p().sum(1)


def _weighted(sums: Tensor, gradients: Tensor, weights: Tensor) -> Tensor:
    gradients.mul_(weights[:, None])
    return sums @ weights
