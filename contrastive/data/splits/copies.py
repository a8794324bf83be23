"""Which items are copies or near-copies, found in a time that is linear in their number."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.splits.rules import components, first_copies
from contrastive.precision import without_autocast
from contrastive.runtime.terminal import track
from contrastive.seeds import derive_generator

TABLES, BITS, WINDOW = 16, 30, 2  # of the search; see `near_copies`
MOST_FLIPPED = 8  # of the bits, between two signatures that are worth comparing
REFERENCES, MOAT = 1_000, 3
AT_ONCE, ITEMS_AT_ONCE = 4_096, 128
MOST_SEARCHED = 2_000_000  # items; of more, only equal ones are found
WIDTH = 64  # of `projected` signatures


def copies_in(column: Column, signatures: Callable[[Any], Tensor]) -> Tensor:
    """(M,) for each item, the lowest number among its copies and near-copies.

    `signatures` takes a batch of B items to (B, D), as `near_copies` wants them.
    """
    if len(column) > MOST_SEARCHED:
        return first_copies(column.identities)
    blocks = torch.arange(len(column)).split(ITEMS_AT_ONCE)
    with without_autocast():
        found = torch.cat(
            [signatures(column[block]) for block in track(blocks, "Finding copies", len(blocks))]
        )
    found[list(column.skipped)] = torch.nan
    # An item without a signature, such as a blank tile, is like only its exact copies.
    alone = len(column) + first_copies(column.identities)
    return first_copies(torch.where(found[:, 0].isnan(), alone, near_copies(found)))


@without_autocast()
def near_copies(signatures: Tensor) -> Tensor:
    """(M,) numbers that near-copies share, given signatures (M, D). One with NaN has none.

    Two are near-copies if their distance is below 1, and `MOAT` times less than that from either
    to anything unlike it. So where distinct items are alike, as trousers are, they must be nearer.

    In each of `TABLES` rounds the items are sorted by their side of `BITS` random planes (Charikar
    2002), and each is compared with the `WINDOW` next to it.
    """
    if len(known := (~signatures[:, 0].isnan()).nonzero()[:, 0]) < 2:
        return torch.arange(len(signatures))
    generator, links = derive_generator("copies"), []
    for _ in range(TABLES):
        planes = torch.randn(signatures.shape[1], BITS, generator=generator)
        codes = torch.cat([_code(part @ planes) for part in signatures.split(AT_ONCE)]).numpy()
        order = known.numpy()[codes[known.numpy()].argsort(kind="stable")]
        codes = codes[order]
        for step in range(1, WINDOW + 1):
            places = np.flatnonzero(np.bitwise_count(codes[step:] ^ codes[:-step]) <= MOST_FLIPPED)
            pairs = torch.from_numpy(np.stack([order[places], order[places + step]]))
            links.append(pairs[:, _distances(signatures, pairs) < 1])
    pairs = torch.cat(links, 1)
    sample = known[torch.randperm(len(known), generator=generator)[:REFERENCES]]
    linked, places = pairs.unique(return_inverse=True)
    gaps = [_gaps(signatures[part], signatures[sample]) for part in linked.split(AT_ONCE)]
    is_apart = (MOAT * _distances(signatures, pairs) < torch.cat(gaps)[places]).all(0)
    return components(pairs[:, is_apart], len(signatures))


def projected(values: Tensor) -> Tensor:
    """(B, D) -> (B, `WIDTH`), whose distances are about the root mean square differences."""
    return values @ _directions(values.shape[1])


@lru_cache(1)
def _directions(width: int) -> Tensor:
    directions = torch.randn(width, WIDTH, generator=derive_generator("projected"))
    return directions / (width * WIDTH) ** 0.5


def _code(sides: Tensor) -> Tensor:
    """(B, BITS) -> (B,) int32, with a bit for each sign."""
    return ((sides > 0) * (1 << torch.arange(BITS, dtype=torch.int32))).sum(1, dtype=torch.int32)


def _distances(signatures: Tensor, pairs: Tensor) -> Tensor:
    """(P,) between the two of each of `pairs` (2, P)."""
    parts = pairs.split(AT_ONCE, 1)
    return torch.cat([(signatures[one] - signatures[other]).norm(dim=1) for one, other in parts])


def _gaps(signatures: Tensor, references: Tensor) -> Tensor:
    """(B,) the distance from each to the nearest of the references that is too far for a copy."""
    distances = torch.cdist(signatures.double(), references.double())
    return distances.masked_fill_(distances < 1, torch.inf).amin(1)
