"""Exact search by cosine, one tile of the similarity matrix at a time.

Memory is flat: the vectors may be a memory-mapped file, and only a block of them is ever copied.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.runtime.products import product
from contrastive.runtime.terminal import track

Vectors = Tensor | np.ndarray  # (N, D), of any real type

BLOCK = 2048  # rows on each side of a tile
ROUNDING = 1e-6  # a copy's cosine may be so far below 1


@torch.no_grad()
def nearest(
    queries: Vectors, vectors: Vectors, top: int = 10, device: torch.device | None = None
) -> tuple[Tensor, Tensor]:
    """Exact search: the nearest `vectors` to each query, best first.

    Returns their cosine similarities and row indices, each (Q, top).
    """
    _check(top, queries, vectors)
    if queries.shape[1] != vectors.shape[1]:
        raise UserError(
            f"The queries have width {queries.shape[1]} and the collection {vectors.shape[1]}. "
            "Encode both with the same encoder."
        )
    top = min(top, len(vectors))
    cosines = torch.full((len(queries), top), -torch.inf, device=device)
    rows = torch.zeros(len(queries), top, dtype=torch.long, device=device)
    for first, start, tile in _tiles(queries, vectors, cosines.device):
        best, best_rows = cosines[first : first + BLOCK], rows[first : first + BLOCK]
        # After the first tiles few queries improve, and a maximum costs far less than a top k.
        better = (tile.amax(1) > best[:, -1]).nonzero()[:, 0]
        found = tile[better].topk(min(top, tile.shape[1]))
        best[better], kept = torch.cat([best[better], found.values], dim=1).topk(top)
        best_rows[better] = torch.cat([best_rows[better], found.indices + start], 1).gather(1, kept)
    return _in_order(cosines.cpu(), rows.cpu())


@torch.no_grad()
def closest_pairs(
    vectors: Vectors,
    top: int = 1000,
    min_similarity: float | None = None,
    device: torch.device | None = None,
) -> tuple[Tensor, Tensor]:
    """The cosines (P,) and the rows (P, 2) of the `top` closest pairs of `vectors`, best first.

    Each pair comes once, with its lower row first. Pairs below `min_similarity` are left out.
    """
    _check(top, vectors)
    cosines, pairs = torch.empty(0), torch.empty(0, dtype=torch.long)  # row * N + row
    bar = -2.0 if min_similarity is None else min_similarity - ROUNDING
    for first, start, tile in _tiles(vectors, vectors, device, upper=True):
        if first == start:
            tile.masked_fill_(torch.ones_like(tile, dtype=torch.bool).tril_(), -torch.inf)
        better = (tile.amax(1) >= bar).nonzero()[:, 0]
        part = tile[better].flatten()
        values, places = part.topk(min(top, int((part >= bar).sum())), sorted=False)
        one, other = better[places // tile.shape[1]] + first, places % tile.shape[1] + start
        cosines = torch.cat([cosines, values.cpu()])
        pairs = torch.cat([pairs, (one * len(vectors) + other).cpu()])
        if len(cosines) > top:
            cosines, kept = cosines.topk(top, sorted=False)
            pairs, bar = pairs[kept], cosines.min().item()
    cosines, pairs = _in_order(cosines, pairs)
    return cosines, torch.stack([pairs // len(vectors), pairs % len(vectors)], dim=1)


def nearest_pairs(vectors: Vectors, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """As `closest_pairs`, but only the pairs of a row and its nearest other row.

    So n rows that are all alike make fewer than n pairs, and not n (n - 1) / 2.
    """
    cosines, rows = nearest(vectors, vectors, 2, device)
    itself = torch.arange(len(rows))[:, None]
    is_other = rows != itself
    is_first = is_other & (is_other.cumsum(1) == 1)
    pairs = (rows.minimum(itself) * len(rows) + rows.maximum(itself))[is_first]
    pairs, places = pairs.unique(return_inverse=True)
    best = torch.full((len(pairs),), -1.0).scatter_reduce_(0, places, cosines[is_first], "amax")
    best, pairs = _in_order(best, pairs)
    return best, torch.stack([pairs // len(rows), pairs % len(rows)], dim=1)


def _tiles(
    queries: Vectors, vectors: Vectors, device: torch.device | None, upper: bool = False
) -> Iterator[tuple[int, int, Tensor]]:
    """The first query, the first vector and the cosines of each tile, or each `upper` one.

    All tiles share one buffer, since fresh memory would cost a page fault for every 4 KB.
    """
    strips = {
        first: range(first if upper else 0, len(vectors), BLOCK)
        for first in range(0, len(queries), BLOCK)
    }
    corners = ((first, start) for first, starts in strips.items() for start in starts)
    left, right = (torch.empty(v[:BLOCK].shape, dtype=torch.float32) for v in (queries, vectors))
    cosines = torch.empty(len(left) * len(right), dtype=torch.float32, device=device)
    for first, start in track(corners, "Searching", sum(map(len, strips.values()))):
        if start == strips[first].start:
            rows = _unit_block(queries, first, left).to(device)
        columns = _unit_block(vectors, start, right).to(device)
        tile = cosines[: len(rows) * len(columns)].view(len(rows), len(columns))
        yield first, start, product(rows, columns.T, tile)


def _unit_block(vectors: Vectors, start: int, buffer: Tensor) -> Tensor:
    """A block, copied into `buffer`, with rows of length 1. A row of zeros stays as it is."""
    part = vectors[start : start + BLOCK]
    block = buffer[: len(part)]
    if isinstance(part, Tensor):
        block.copy_(part)
    else:
        block.numpy()[:] = part
    lengths = block.norm(dim=1, keepdim=True)
    if len(bad := (~lengths.isfinite()).nonzero()):
        raise UserError(
            f"Embedding {start + int(bad[0, 0])} holds NaN, infinity or a huge value. "
            "Remove that row, or embed again."
        )
    return block.div_(lengths.clamp_(min=1e-30))


def _in_order(cosines: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """By falling cosine along the last axis, and equal ones by row."""
    rows, by_row = rows.sort()
    cosines, order = cosines.gather(-1, by_row).clamp_(-1, 1).sort(descending=True, stable=True)
    return cosines, rows.gather(-1, order)


def check_top(top: int) -> None:
    if type(top) is not int or top < 1:
        raise UserError(f"top must be a whole number, 1 or more, not {top!r}.")


def _check(top: int, *matrices: Vectors) -> None:
    check_top(top)
    for matrix in matrices:
        if matrix.ndim != 2 or 0 in matrix.shape:
            raise UserError(f"Embeddings must be (N, D) and not empty, not {tuple(matrix.shape)}.")
