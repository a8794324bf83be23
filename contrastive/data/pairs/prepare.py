"""From a table of pairs to the splits that a run trains and tests on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from contrastive.data.pairs.checks import describe, find_warnings
from contrastive.data.pairs.columns import ImageOptions, make_column
from contrastive.data.pairs.items import Numbering
from contrastive.data.pairs.pair_set import ROLES, PairSet
from contrastive.data.pairs.splits import split_pairs, training_items_first
from contrastive.data.shards.pairs import split_samples, stay_in_shards
from contrastive.data.tables.table import PairTable
from contrastive.errors import UserError
from contrastive.modalities.image.sources.source import Split, some
from contrastive.modalities.image.storage.cache import cache_directory
from contrastive.modalities.image.storage.store import MANY_IMAGES
from contrastive.runtime.terminal import say, warn

ROWS_NAMED = 5


@dataclass(frozen=True)
class PairData:
    """A table's usable pairs, in splits that share their two columns."""

    train: PairSet
    validation: PairSet  # may be empty
    test: PairSet  # may be empty
    title: str
    root: Path  # the folder that images' paths start from
    origins: dict[str, str]  # split -> where it came from
    split_seed: int
    warnings: list[str]
    log_q: bool | str = "auto"  # whether training corrects for popularity; "auto" does for ids
    cache: Path | None = None  # the folder in which a frozen encoder's features may be kept

    @property
    def splits(self) -> dict[str, PairSet]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def fingerprint(self) -> str:
        """Follows the items, pairs and splits, not the file's format, place or date."""
        digest = hashlib.sha256((self.train.query.digest + self.train.key.digest).encode())
        for pairs in self.splits.values():
            hard = pairs.negatives_of(torch.arange(len(pairs)))
            for numbers in (pairs.query_ids, pairs.key_ids, hard):
                digest.update(len(numbers).to_bytes(8))
                digest.update(numbers.contiguous().numpy().data)
        return digest.hexdigest()[:32]

    def correction(self, role: str) -> Tensor | None:
        """The log q of a column's items, where training subtracts it."""
        wanted = self.train.side(role)[0].kind == "id" if self.log_q == "auto" else self.log_q
        return self.train.log_q(role) if wanted else None

    def training_items(self, role: str) -> Any:
        """The distinct training items of "query" or "key", such as an id table is built from."""
        return self.train.side(role)[0][self.train.counts(role).nonzero()[:, 0]]

    def record(self) -> dict[str, Any]:
        """Plain values for JSON. Members are rows of the table, from 0 and without the header."""
        splits: dict[str, dict[str, Any]] = {}
        for name, pairs in self.splits.items():
            splits[name] = {"origin": self.origins[name], "pairs": len(pairs)}
            if name != "train":
                splits[name]["members"] = pairs.rows.tolist()
        columns = {role: self.train.side(role)[0] for role in ROLES}
        return {
            "source": self.title,
            "root": str(self.root),
            "fingerprint": self.fingerprint,
            "split_seed": self.split_seed,
            "columns": {
                role: {"heading": column.heading, "kind": column.kind, "items": len(column)}
                for role, column in columns.items()
            },
            "splits": splits,
        }


def load_pairs(
    table: PairTable,
    *,
    query_kind: str = "auto",
    key_kind: str = "auto",
    test_fraction: float = 0.1,
    validation_fraction: float = 0.05,
    split_seed: int = 0,
    log_q: bool | str = "auto",
    **image_options: Any,
) -> PairData:
    """Understand, number and split a table's pairs, and print what was found.

    `image_options` are those of `ImageOptions`.
    """
    fractions = {"test": test_fraction, "validation": validation_fraction}
    _check_options(fractions, log_q)
    options, kinds = ImageOptions(**image_options), (query_kind, key_kind)
    split: Any = split_samples if stay_in_shards(table, kinds) else _split_cells
    splits, origins, usable, warnings = split(table, kinds, fractions, split_seed, options)
    say(describe(table.title, splits, origins, usable))
    warnings = [*table.warnings, *warnings, *find_warnings(splits)]
    for warning in warnings:
        warn(warning)
    train, validation, test = splits.values()
    on_disk = options.cache == "disk" or (options.cache == "auto" and usable >= MANY_IMAGES)
    cache = cache_directory(options.cache_dir) if on_disk else None
    facts = table.title, table.root, origins, split_seed, warnings, log_q, cache
    return PairData(train, validation, test, *facts)


def _split_cells(
    table: PairTable,
    kinds: Sequence[str],
    fractions: dict[str, float],
    seed: int,
    options: ImageOptions,
) -> tuple[dict[str, PairSet], dict[str, str], int, list[str]]:
    """The splits, where each came from in words, the number of usable rows, and warnings."""
    queries, keys = Numbering(table, "query", kinds[0]), Numbering(table, "key", kinds[1])
    negatives = keys.negatives() if "negatives" in table.cells else None
    given = torch.tensor(table.splits, dtype=torch.int64)
    is_whole = (queries.ids >= 0) & (keys.ids >= 0)
    _check_size(table, is_whole & (given == Split.TRAIN))

    query, key = (make_column(side, options) for side in (queries, keys))
    bad_query, bad_key = (torch.tensor(column.unreadable).long() for column in (query, key))
    usable = is_whole & ~torch.isin(queries.ids, bad_query) & ~torch.isin(keys.ids, bad_key)
    _check_size(table, usable & (given == Split.TRAIN))
    if negatives is not None:
        negatives = negatives[:, ~torch.isin(negatives[1], bad_key)]
    pairs = PairSet(query, key, queries.ids, keys.ids, torch.arange(len(given)), negatives)

    same_items = queries.numbers if query.kind == key.kind != "id" else {}
    as_query = torch.tensor([same_items.get(item, -1) for item in keys.numbers])
    splits, origins = split_pairs(pairs.subset(usable), given[usable], as_query, fractions, seed)
    return training_items_first(splits), origins, int(usable.sum()), _empty_rows(table, ~is_whole)


def _check_options(fractions: dict[str, float], log_q: bool | str) -> None:
    for name, share in fractions.items():
        if not isinstance(share, int | float) or not 0 <= share < 1:
            raise UserError(f"data.{name}_fraction is {share!r}. Use 0 or more, and less than 1.")
    if log_q != "auto" and not isinstance(log_q, bool):
        raise UserError(f"data.log_q is {log_q!r}. Use auto, true or false.")


def _check_size(table: PairTable, trains: Tensor) -> None:
    if (count := int(trains.sum())) < 2:
        raise UserError(
            f"{table.title} has {count} usable training pairs in {len(trains):,} rows. Add "
            f"two or more with both {table.headings['query']} and {table.headings['key']}."
        )


def _empty_rows(table: PairTable, is_empty: Tensor) -> list[str]:
    rows = is_empty.nonzero()[:, 0].tolist()
    places = [table.place(row) for row in rows[:ROWS_NAMED]] + [""] * (len(rows) - ROWS_NAMED)
    return [
        f"Skipped {len(rows):,} of {len(is_empty):,} rows, whose {table.headings['query']} or "
        f"{table.headings['key']} is empty: {some(places, ROWS_NAMED)}. Fill in or remove them."
    ] * bool(rows)
