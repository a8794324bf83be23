"""The matrix of scores, one square tile at a time, so that each is used up while it is in cache."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import torch
from torch import Tensor

from contrastive.heads.matches import Links
from contrastive.runtime.products import add_product, product

TILE_SIDE = {"cpu": 512, "accelerator": 4096}
LOG2_E = math.log2(math.e)  # tiles are in bits, since exp2 costs a third of exp
MASKED = -1e30

Tags = Sequence[tuple[Tensor, Tensor]]


class Tiles:
    """The scores of N left rows against M right rows.

    Args:
        tags: (left (N,), right (M,)) numbers from 0 to M. Rows that share a tag are masked.
        kind: "one_way": the left rows are anchors, and the right rows their noise.
            "mirrored": the right rows are anchors too, with the left rows as their noise.
            "symmetric": both are the same rows, and only the upper triangle is visited.
        linked: links, and the ids of the left and the right rows. Linked rows are masked too.
        masked: (N, P) the columns off the diagonal that the tags mask, where those are known.
    """

    def __init__(
        self,
        tags: Tags,
        kind: Literal["one_way", "mirrored", "symmetric"],
        side: int | None,
        linked: tuple[Links, Tensor, Tensor] | None = None,
        masked: Tensor | None = None,
    ) -> None:
        left, right = tags[0]
        self.side = side or TILE_SIDE["cpu" if left.is_cpu else "accelerator"]
        self.symmetric, self.mirrored = kind == "symmetric", kind == "mirrored"
        self.single = max(len(left), len(right)) <= self.side
        self._size = min(self.side, len(left)) * min(self.side, len(right))
        self._linked, self._masked = linked, masked if self.single else None
        tags = tags if self._masked is None else []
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
        if self._masked is not None:
            tile.scatter_(1, self._masked, MASKED).fill_diagonal_(MASKED)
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
        """Where the tiles are symmetric, `d_scores` includes the transposed tile's share."""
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
