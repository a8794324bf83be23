"""The result of a search, as a table."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.search.embeddings import Embeddings
from contrastive.search.exact import ROUNDING, closest_pairs, nearest

HEADER = ("query", "match", "similarity")
TOP_MATCHES, TOP_PAIRS, MAX_PAIRS = 10, 1000, 1_000_000


@dataclass(frozen=True)
class Matches:
    """P matches, by query and then best first. Without `queries`, pairs within the collection."""

    collection: Embeddings
    queries: Embeddings | None
    pairs: Tensor  # (P, 2), the row of a query and that of its match
    similarities: Tensor  # (P,) cosines
    is_cut: bool = False  # whether more pairs may reach `min_similarity`

    def table(self) -> Iterator[tuple[object, ...]]:
        yield HEADER
        queries = self.queries or self.collection
        for (query, match), value in zip(
            self.pairs.numpy(), self.similarities.numpy(), strict=True
        ):
            yield queries.name(query), self.collection.name(match), round(float(value), 6)


def find_matches(
    collection: Embeddings,
    queries: Embeddings | None = None,
    top: int | None = None,
    min_similarity: float | None = None,
    device: torch.device | None = None,
) -> Matches:
    """Each query's `top` nearest rows or, without queries, the collection's `top` closest pairs.

    By default that is 10 rows, or 1,000 pairs, or up to a million pairs above `min_similarity`.
    """
    has_bar = min_similarity is not None
    if has_bar and not (isinstance(min_similarity, int | float) and -1 <= min_similarity <= 1):
        raise UserError(f"min_similarity is {min_similarity!r}. Use a cosine, such as 0.95.")
    if queries is None:
        if top is None:
            top = MAX_PAIRS if has_bar else TOP_PAIRS
        cosines, pairs = closest_pairs(collection.vectors, top, min_similarity, device)
        return Matches(collection, None, pairs, cosines, is_cut=has_bar and len(pairs) == top)
    top = TOP_MATCHES if top is None else top
    cosines, rows = nearest(queries.vectors, collection.vectors, top, device)
    kept = cosines >= (-1 if min_similarity is None else min_similarity - ROUNDING)
    pairs = torch.stack([kept.nonzero()[:, 0], rows[kept]], dim=1)
    return Matches(collection, queries, pairs, cosines[kept])
