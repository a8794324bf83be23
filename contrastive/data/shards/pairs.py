"""Pairs of images and texts that stay in their shards, at a few numbers of memory each."""

import copy
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.batch import Features, PairBatch
from contrastive.data.pairs.columns import ImageOptions, image_column
from contrastive.data.pairs.pair_set import ROLES, Column, PairSet
from contrastive.data.pairs.splits import MAX_HELD_OUT
from contrastive.data.shards.pair_table import ShardTable
from contrastive.data.shards.samples import Lazy, Samples
from contrastive.data.tables.table import PairTable
from contrastive.errors import UserError
from contrastive.modalities.image.sources.shards import ShardImages
from contrastive.modalities.image.sources.source import Split
from contrastive.seeds import derive_seed


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardPairs(PairSet):
    """Reads each pair from its own sample: an item's first copy may be in a distant shard."""

    samples: Samples
    by_row: tuple[Column, ...]  # the two columns, with an item for each sample

    def __getitem__(self, indices: Tensor | Sequence[int]) -> PairBatch:
        ids = torch.as_tensor(indices, dtype=torch.int64)
        numbers = self.query_ids[ids], self.key_ids[ids]
        query, key = (
            column[items] if isinstance(column.values, Features) else by_row[self.rows[ids]]
            for column, items, by_row in zip(
                (self.query, self.key), numbers, self.by_row, strict=True
            )
        )
        return PairBatch(query, key, *numbers, ids)

    @property
    def in_memory(self) -> bool:
        return all(isinstance(column.values, Features) for column in (self.query, self.key))


def stay_in_shards(table: PairTable, kinds: Sequence[str]) -> bool:
    """Ids, vectors and hard negatives are read into memory instead, as from any table."""
    if not isinstance(table, ShardTable) or "negatives" in table.headings:
        return False
    return {*map(table.kind, ROLES, kinds)} <= {"image", "text"}


def split_samples(
    table: ShardTable,
    kinds: Sequence[str],
    fractions: dict[str, float],
    seed: int,
    options: ImageOptions,
) -> tuple[dict[str, PairSet], dict[str, str], int, list[str]]:
    """The splits, where each came from in words, the number of usable rows, and warnings.

    Training's items have the lowest numbers.
    """
    samples, kinds = table.samples, list(map(table.kind, ROLES, kinds))
    by_row = tuple(_by_row(table, r, kind, options) for r, kind in zip(ROLES, kinds, strict=True))
    given = samples.splits().numpy()
    given[[row for column in by_row for row in column.unreadable]] = -1
    usable = int(np.count_nonzero(given >= 0))
    origins = _hold_out(samples, given, fractions, seed, same_items=kinds[0] == kinds[1])
    narrow = np.int32 if len(given) < 2**31 else np.int64
    rows = np.concatenate([np.flatnonzero(given == split).astype(narrow) for split in Split])
    sizes = [int(np.count_nonzero(given == split)) for split in Split]
    if sizes[0] < 2:
        raise UserError(f"{table.title} leaves {sizes[0]} pairs to train on. Add more.")

    columns, numbers = [], []
    for role, column in zip(ROLES, by_row, strict=True):
        items, is_first = _numbered(samples.hashes(role)[rows])
        columns.append(_distinct(column, torch.from_numpy(rows[is_first])))
        numbers.append(torch.from_numpy(items).split(sizes))
    query, key = columns
    parts = zip(Split, *numbers, torch.from_numpy(rows).split(sizes), strict=True)
    splits: dict[str, PairSet] = {
        split.name.lower(): ShardPairs(
            query, key, queries, keys, own, samples=samples, by_row=by_row
        )
        for split, queries, keys, own in parts
    }
    return splits, origins, usable, []


def _by_row(table: ShardTable, role: str, kind: str, options: ImageOptions) -> Column:
    samples, heading = table.samples, table.headings[role]
    if kind == "image":
        return image_column(role, heading, ShardImages(samples, role), options)
    digest = hashlib.sha256(samples.hashes(role).data).hexdigest()
    return Column(heading, kind, Lazy(partial(_text, samples, role), len(samples)), digest)


def _text(samples: Samples, role: str, row: int) -> str:
    cell = samples.cell(row, role)
    if isinstance(cell, list | dict | bytes):
        raise UserError(
            f"In {samples.name(row)}, data.{role} holds a {type(cell).__name__} where one text "
            "belongs. Write one sample for each text."
        )
    return str(cell).strip()


def _hold_out(
    samples: Samples, given: np.ndarray, fractions: dict[str, float], seed: int, same_items: bool
) -> dict[str, str]:
    """Complete the splits in `given` (N,) with whole queries: those of the lowest seeded hashes."""
    has_test, has_validation = ((given == split).any() for split in (Split.TEST, Split.VALIDATION))
    origins = {"test": "the test split", "validation": "the validation split"}
    origins["train"] = "the training split" if has_test or has_validation else "all pairs"
    if has_validation and not has_test:
        given[given == Split.VALIDATION] = Split.TEST
        origins["test"] = "the validation split, in place of a test split"
    for name, split in (("test", Split.TEST), ("validation", Split.VALIDATION)):
        if (given == split).any():
            continue
        origins[name], trains = "none", given == Split.TRAIN
        total = int(np.count_nonzero(trains))
        if (count := min(math.ceil(fractions[name] * total), MAX_HELD_OUT[name], total - 2)) > 0:
            draws = _draws(samples, "query", seed, name)
            limit = np.partition(draws[trains], count)[count]
            given[held := trains & (draws < limit)] = split
            if same_items:  # a held-out query must not train as a key either
                leaks = np.isin(_draws(samples, "key", seed, name), draws[held])
                given[trains & ~held & leaks] = -1
            if held.any():
                origins[name] = f"whole queries, held out with data.split_seed={seed}"
                origins["train"] = "all that is not held out"
    return origins


def _draws(samples: Samples, role: str, *keys: Any) -> np.ndarray:
    """(N,) uniform numbers that equal cells share."""
    draws = samples.hashes(role)
    draws *= np.uint64(derive_seed(*keys) | 1)  # an odd factor permutes the 64-bit numbers
    return draws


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


def _distinct(by_row: Column, rows: Tensor) -> Column:
    """The column whose items are those at `rows`."""
    if (images := copy.copy(by_row.images)) is not None:  # `subset` would copy the labels too
        images.rows, images.aspects = rows, images.aspects[rows]
        images.labels = images.labels[: len(rows)]
    names = Lazy(partial(_name_at, by_row.names, rows), len(rows))
    digest = hashlib.sha256(by_row.digest.encode())
    digest.update(rows.numpy().data)
    return replace(by_row, names=names, digest=digest.hexdigest(), values=images, unreadable=())


def _name_at(names: Sequence[str], rows: Tensor, number: int) -> str:
    return names[int(rows[number])]
