"""One split's pairs, ready to be drawn in batches."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import Features, Items, PairBatch
from contrastive.modalities.image.sources.source import Source
from contrastive.modalities.image.storage.image_set import ImageSet

ROLES = ("query", "key")


@dataclass(frozen=True, eq=False)
class Column:
    """The M distinct items of a column. `column[numbers]` is one side of a batch."""

    heading: str
    kind: str
    names: Sequence[str]  # each item's text, id or path; for a vector, where it first stands
    digest: str  # changes with the items
    values: ImageSet | Tensor | Features | None = None  # None where the names are the items
    unreadable: tuple[int, ...] = ()  # images that no pair may use
    source: Source | None = None  # of the images, whose `rows` are positions in it

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, numbers: Tensor) -> Items:
        if self.values is None:
            return [self.names[number] for number in numbers.tolist()]
        if isinstance(self.values, Features):
            return Features(self.values.values[numbers])
        return self.values[numbers]

    def reordered(self, order: Tensor) -> "Column":
        """The column whose item i is this one's `order[i]`."""
        values: Any = self.values
        if values is not None:
            values = values.subset(order) if isinstance(values, ImageSet) else self[order]
        names = [self.names[number] for number in order.tolist()]
        unreadable = tuple(order.argsort()[list(self.unreadable)].tolist())
        digest = hashlib.sha256(self.digest.encode() + order.numpy().tobytes()).hexdigest()
        return replace(self, names=names, digest=digest, values=values, unreadable=unreadable)

    @property
    def images(self) -> ImageSet | None:
        return self.values if isinstance(self.values, ImageSet) else None


@dataclass(frozen=True, eq=False)
class PairSet:
    """N pairs. `pairs[indices]` is the `PairBatch` of those positions."""

    query: Column
    key: Column
    query_ids: Tensor  # (N,) int64, numbers in `query`
    key_ids: Tensor  # (N,) int64, numbers in `key`
    rows: Tensor  # (N,) int64, each pair's row in the table
    negatives: Tensor | None = None  # (2, H): rows of the table, ascending; numbers in `key`

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Tensor | Sequence[int]) -> PairBatch:
        ids = torch.as_tensor(indices, dtype=torch.int64)
        query_ids, key_ids = self.query_ids[ids], self.key_ids[ids]
        hard = self.negatives_of(ids)
        query, key = self.query[query_ids], self.key[torch.cat([key_ids, hard])]
        return PairBatch(
            query, key, query_ids, key_ids, ids, None if self.negatives is None else hard
        )

    def negatives_of(self, ids: Tensor) -> Tensor:
        """The numbers of these pairs' hard negatives, one pair's after another's."""
        if self.negatives is None:
            return ids[:0]
        owners, numbers = self.negatives
        first, end = (torch.searchsorted(owners, self.rows[ids] + step) for step in (0, 1))
        counts = end - first
        offsets = (first - counts.cumsum(0) + counts).repeat_interleave(counts)
        return numbers[offsets + torch.arange(len(offsets))]

    def subset(self, indices: Tensor) -> "PairSet":
        """The pairs at these positions, or under this mask."""
        parts = {name: getattr(self, name)[indices] for name in ("query_ids", "key_ids", "rows")}
        return replace(self, **parts)

    def side(self, role: str) -> tuple[Column, Tensor]:
        """The column of "query" or "key", and each pair's number in it."""
        return (self.query, self.query_ids) if role == "query" else (self.key, self.key_ids)

    def counts(self, role: str) -> Tensor:
        """(M,) how many of the pairs hold each item of a column."""
        column, numbers = self.side(role)
        return numbers.bincount(minlength=len(column))

    def log_q(self, role: str) -> Tensor:
        """(M,) log of each item's chance to be drawn, relative to uniform; 0 if it never is.

        log_q = log(count / mean count), over the items that the pairs hold.
        """
        counts = self.counts(role).double()
        return torch.where(counts > 0, (counts / counts[counts > 0].mean()).log(), 0).float()

    @property
    def in_memory(self) -> bool:
        return all(c.images is None or c.images.in_memory for c in (self.query, self.key))

    @property
    def streamed(self) -> bool:
        """Whether every access decodes images, so that loader workers pay off."""
        return any(c.images is not None and c.images.streamed for c in (self.query, self.key))
