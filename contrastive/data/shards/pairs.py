"""Pairs that stay in their shards, at a few numbers of memory each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.batch import Features, PairBatch
from contrastive.data.columns import Column
from contrastive.data.listing import Listing
from contrastive.data.pairs.pair_set import ROLES, PairSet
from contrastive.data.pairs.rows import Load, PairRows, check_size
from contrastive.data.shards.table import ShardTable
from contrastive.data.splits.choosing import Splits
from contrastive.data.splits.rules import Keys, Rule
from contrastive.data.tables.table import TableReader
from contrastive.modalities.modality import Modality
from contrastive.seeds import derive_seed


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardPairs(PairSet):
    """Reads each pair from its own sample: an item's first copy may be in a distant shard."""

    by_row: Sequence[Column]  # the two columns, with an item for each sample

    def __getitem__(self, indices: Tensor | Sequence[int]) -> PairBatch:
        ids = torch.as_tensor(indices, dtype=torch.int64)
        numbers = self.query_ids[ids], self.key_ids[ids]
        query, key = (
            column[items] if isinstance(column.values, Features) else by_row[self.rows[ids]]
            for column, items, by_row in zip(self.columns, numbers, self.by_row, strict=True)
        )
        return PairBatch(query, key, *numbers, ids)


class ShardRows(PairRows):
    """Until they are split, each sample has items of its own, known by the hashes of the index."""

    @classmethod
    def read(cls, table: Any, kinds: Sequence[str], load: Load, *_: Any, **__: Any) -> Self:
        listing, samples, columns = Listing(), table.samples, []
        listing.title, listing.root, listing.warnings = table.title, table.root, table.warnings
        listing.samples, listing.splits, listing.is_large = samples, samples.splits(), True
        given = listing.splits.clone()
        for role, kind in zip(ROLES, kinds, strict=True):
            column = load(
                role, table.modality(role, kind).in_shards(samples, role, table.heading(role))
            )
            is_hashed = column.checksums.dtype == np.int64
            hashes = column.checksums if is_hashed else samples.hashes(role).view(np.int64)
            columns.append(replace(column, contents=hashes))
            given[list(column.skipped)] = -1
        check_size(table, given)
        unnumbered = torch.tensor(0).expand(len(given))
        return cls(listing, PairSet(*columns, *[unnumbered] * 3), given)  # type: ignore[arg-type]

    def of_rows(self, role: str, what: str = "identities") -> Any:
        return getattr(self.pairs.side(role)[0], what)

    def rule(self, same_items: bool) -> Rule:
        queries, keys = map(self.of_rows, ROLES)
        how = "whole queries, held out with {seed}"
        return LowestHashes(units=queries, mirrors=(keys, queries) if same_items else None, how=how)

    def sets(self, splits: Splits) -> list[PairSet]:
        narrow = torch.int32 if len(self.given) < 2**31 else torch.int64
        rows = torch.cat([part.to(narrow) for part in splits.named().values()])
        sizes, columns, numbers = list(map(len, splits.named().values())), [], []
        for by_row in self.pairs.columns:
            items, is_first = _numbered(by_row.identities.numpy()[rows.numpy()])
            columns.append(by_row.selected(rows[torch.from_numpy(is_first)]))
            numbers.append(torch.from_numpy(items).split(sizes))
        query, key = columns
        parts = zip(*numbers, rows.split(sizes), strict=True)
        return [ShardPairs(query, key, *part, by_row=self.pairs.columns) for part in parts]


@dataclass(kw_only=True)
class LowestHashes(Rule):
    """Whole units, whose numbers are hashes. It needs no sort, which would cost memory."""

    units: Tensor

    def hold_out(self, rows: Tensor, fraction: float, most: int, keys: Keys) -> Tensor:
        if (count := min(math.ceil(fraction * len(rows)), most, len(rows) - 2)) <= 0:
            return torch.zeros(len(rows), dtype=torch.bool)
        draws = self.units[rows].numpy().view(np.uint64)
        draws *= np.uint64(derive_seed(*keys) | 1)  # an odd factor permutes the 64-bit numbers
        return torch.from_numpy(draws < np.partition(draws, count)[count])


def stay_in_shards(table: TableReader, kinds: Sequence[str]) -> bool:
    """Kinds that cannot, hard negatives and `data.columns` are read into memory instead."""
    if not isinstance(table, ShardTable) or table.roles != set(ROLES) or table.corpus:
        return False
    found = map(table.modality, ROLES, kinds)
    return all(type(kind).in_shards is not Modality.in_shards for kind in found)


def _numbered(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each hash, in the order of first occurrence, and a mask of those occurrences.

    `np.unique` would need twice the memory.
    """
    narrow = np.min_scalar_type(len(hashes))
    order = hashes.argsort(kind="stable").astype(narrow)
    hashes.sort()
    starts = np.append(True, hashes[1:] != hashes[:-1])
    del hashes
    firsts, is_first = order[starts], np.zeros(len(order), bool)
    is_first[firsts] = True
    number_of_each = is_first.cumsum(dtype=narrow)[firsts] - 1
    numbers = np.empty(len(order), np.int64)
    numbers[order] = number_of_each[starts.cumsum(dtype=narrow) - 1]
    return numbers, is_first
