"""One split's pairs, ready to be drawn in batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from contrastive.data.batch import PairBatch
from contrastive.data.columns import Column

ROLES = ("query", "key")


@dataclass(frozen=True, eq=False)
class PairSet:
    """N pairs. `pairs[indices]` is the `PairBatch` of those positions."""

    query: Column
    key: Column
    query_ids: Tensor  # (N,) int64, numbers in `query`
    key_ids: Tensor  # (N,) int64, numbers in `key`
    rows: Tensor  # (N,) int64, each pair's row in the table
    negatives: Tensor | None = None  # (2, H): rows of the table, ascending; numbers in `key`
    extras: dict[str, Tensor] = field(default_factory=dict)  # each has a value for every table row
    corpus: Tensor | None = None  # (C,) numbers in `key` of more candidates
    judged: "PairSet | None" = None  # with scores: these pairs, and those below the minimum

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Tensor | Sequence[int]) -> PairBatch:
        ids = torch.as_tensor(indices, dtype=torch.int64)
        query_ids, key_ids, hard = self.query_ids[ids], self.key_ids[ids], self.negatives_of(ids)
        query, key = self.query[query_ids], self.key[torch.cat([key_ids, hard])]
        extras = {name: values[self.rows[ids]] for name, values in self.extras.items()}
        hard_ids = None if self.negatives is None else hard
        return PairBatch(query, key, query_ids, key_ids, ids, hard_ids, extras)

    @property
    def columns(self) -> Sequence[Column]:
        return self.query, self.key

    @property
    def has_users(self) -> bool:
        """Whether a query stands for someone, who has pairs in every split."""
        return bool(self.query.modality.is_identifier)

    def learned(self, role: str) -> Tensor:
        """(M,) for a column of ids, whether these pairs or its catalogue give each a vector."""
        column, is_learned = self.side(role)[0], self.counts(role) > 0
        if column.catalogue is None:
            return is_learned
        described = set(column.catalogue.ids)
        return is_learned | torch.tensor([name in described for name in column.names])

    @property
    def scores(self) -> Tensor | None:
        """(N,), if the table has any."""
        return self.extras["score"][self.rows] if "score" in self.extras else None

    def negatives_of(self, ids: Tensor) -> Tensor:
        """The numbers of these pairs' hard negatives, one pair's after another's."""
        if self.negatives is None:
            return ids[:0]
        owners, numbers = self.negatives
        first, end = (torch.searchsorted(owners, self.rows[ids] + step) for step in (0, 1))
        counts = end - first
        offsets = (first - counts.cumsum(0) + counts).repeat_interleave(counts)
        return numbers[offsets + torch.arange(len(offsets))]

    def subset(self, indices: Tensor) -> Self:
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

    def joint_numbers(self) -> tuple[Tensor, Tensor]:
        """For each column (M,) numbers that an item has in common with its copies in both."""
        both = torch.cat([self.query.identities, self.key.identities]).unique(return_inverse=True)
        return both[1][: len(self.query)], both[1][len(self.query) :]
