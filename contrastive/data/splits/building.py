"""From the rows that were chosen to the splits that serve them."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from contrastive.data.history import with_histories
from contrastive.data.split import Positives, Side, Split
from contrastive.data.splits.splitter import SplitRows
from contrastive.data.table import Table


def make_splits(table: Table, chosen: SplitRows, copies: Tensor | None) -> list[Split]:
    """Train, validation and test, of a loaded table. `copies` is from `row_copies`.

    The items of pairs are numbered again, so that training's are 0, 1, 2 and so on. A bank then
    has a row for each of them, and for no other.
    """
    parts = list(chosen.named().values())
    if not table.has_pairs:
        positives, fields = _positives(table, copies), table.fields()
        return [
            Split(
                [Side(table.column, table.item_numbers(rows))],
                rows,
                fields,
                positives=positives and positives[rows],
            )
            for rows in parts
        ]
    splits = _pairs_in_shards(table, parts) if table.numbers is None else _pairs(table, parts)
    return with_histories(splits, table) if table.history_modality else splits


def _positives(table: Table, copies: Tensor | None) -> Positives | None:
    """Without a column of positives, only an item's copies are: they must not be its negatives."""
    if (values := table.positives) is None:
        return None if copies is None else Positives(copies)
    alone = int(values.max()) + 1 + torch.arange(len(values))
    return Positives.of(torch.where(values >= 0, values, alone), table.times, table.within)


def _pairs(table: Table, parts: list[Tensor]) -> list[Split]:
    assert table.numbers is not None
    whole = Split(
        list(map(Side, table.columns, table.numbers)),
        torch.arange(len(table)),
        table.fields(),
        has_users=table.column.modality.is_identifier,
    )
    sides, renumbered, train = [], [], _matches(whole.subset(parts[0]), table)
    for (column, numbers), trained in zip(whole.sides, train.sides, strict=True):
        order = (trained.counts() == 0).byte().argsort(stable=True)
        renumbered.append(order.argsort())
        sides.append(Side(column.selected(order), renumbered[-1][numbers]))
    (queries, keys), hard, same = renumbered, table.negatives, table.same_ids
    whole = replace(
        whole,
        sides=sides,
        negatives=None if hard is None else torch.stack([hard[0], keys[hard[1]]]),
        corpus=None if table.corpus is None else keys[table.corpus],
        same_ids=None if same is None else torch.stack([queries[same[0]], keys[same[1]]]),
    )
    return [_matches(whole.subset(rows), table) for rows in parts]


def _pairs_in_shards(table: Table, parts: list[Tensor]) -> list[Split]:
    """Each pair is read from its own sample, as an item's first copy may be in a distant shard."""
    narrow = torch.int32 if len(table) < 2**31 else torch.int64
    rows, sizes, sides = torch.cat([part.to(narrow) for part in parts]), list(map(len, parts)), []
    for column in table.columns:
        numbers, is_first = _numbered(column.identities.numpy()[rows.numpy()])
        distinct = column.selected(rows[torch.from_numpy(is_first)])
        sides.append([Side(distinct, part) for part in torch.from_numpy(numbers).split(sizes)])
    return [
        Split([query, key], part, table.fields(), dict(enumerate(table.columns)))
        for query, key, part in zip(*sides, rows.split(sizes), strict=True)
    ]


def _matches(pairs: Split, table: Table) -> Split:
    """The pairs that reach the minimum, with all of them as `qrels`.

    The key of each other pair may become a hard negative of one of its query's matches, in turn, so
    that a batch does not grow with the product of the two counts.
    """
    if pairs.scores is None:
        return pairs
    is_match = table.are_matches(pairs.rows)
    matches, others = pairs.subset(is_match), pairs.subset(~is_match)
    owners, order = matches.query.numbers.sort(stable=True)
    queries, by_query = others.query.numbers.sort(stable=True)
    first, end = (torch.searchsorted(owners, queries, right=side) for side in (False, True))
    has_match = end > first
    if not (table.low_rows_are_negatives and has_match.any()):
        return replace(matches, qrels=pairs)
    turn = torch.arange(len(queries)) - torch.searchsorted(queries, queries)
    places = order[(first + turn % (end - first).clamp(min=1))[has_match]]
    found: Tensor = torch.stack([matches.rows[places], others.key.numbers[by_query[has_match]]])
    hard = found if pairs.negatives is None else torch.cat([pairs.negatives, found], 1)
    return replace(matches, negatives=hard[:, hard[0].argsort(stable=True)], qrels=pairs)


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
