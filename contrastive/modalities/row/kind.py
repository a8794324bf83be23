"""Rows: several columns of a table, each of numbers, times or categories, with gaps."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.columns import Column, checksums_of, digest_of
from contrastive.data.notices import some
from contrastive.data.sources.items import TableItems
from contrastive.data.table import Table
from contrastive.data.tables.cells import NO_VALUE, BadCell, as_text
from contrastive.data.tables.numbering import Numbering
from contrastive.data.tables.reader import COLUMN_ROLES, TableReader
from contrastive.data.views import ItemViews
from contrastive.modalities.row.encoder import RowEncoder
from contrastive.modalities.row.records import (
    MOST_CODES,
    Quantities,
    Records,
    as_records,
    category_of,
    parse_column,
)
from contrastive.modalities.vector.boosting import boosting
from contrastive.modalities.vector.corruption import Corruption
from contrastive.modalities.vector.kind import epochs_for, with_positives
from contrastive.modality import Baseline, Modality, Sampler, row_names
from contrastive.recipe import Facts, Layers, Recipe
from contrastive.runtime.terminal import track

# Equal rows to be expected, from which on they are no copies: overall, and among neighbours.
BY_CHANCE, BY_NEIGHBOURS = 0.25, 0.05


class Rows(Modality):
    name = "row"
    encoder_class = RowEncoder
    priority = 1_000
    has_names = False
    argument = "rows"
    encoder_options = "tabular"
    defaults = Recipe(encoder="tabular", augment="corruption", temperature=0.5)

    def recognise(self, cell: Any) -> bool:
        return isinstance(cell, tuple)

    def emptiness(self, cells: Sequence[Any]) -> Callable[[Any], bool]:
        return lambda cell: not any(map(as_text, cell if isinstance(cell, tuple) else [cell]))

    def item(self, cell: Any) -> tuple[str, ...]:
        parts = cell if isinstance(cell, tuple) else [cell]
        return tuple(as_text(part).rstrip("\0") for part in parts)  # fixed-width exports pad

    def column(self, cells: Numbering) -> Column:
        headings, parsed = list(cells.table.columns[cells.role]), []
        columns = zip(headings, zip(*cells.items, strict=True), strict=True)
        for heading, texts in track(columns, "Reading columns", len(headings)):
            try:
                parsed.append(parse_column(texts, cells.table.decimal_mark))
            except BadCell as error:
                place = cells.table.place(cells.first_rows[error.row])
                remedy = "Fix it, or leave the column out of data.input."
                raise error.explained(place, heading, texts[error.row], remedy) from None
        types = list(map(_type_of, parsed))
        notes = [
            f"{title}: {some(list(compress(headings, map(title.__eq__, types))))}."
            for title in ("Numbers", "Times", "Categories")
            if title in types
        ]
        records = Records(headings, np.array(cells.items, object), parsed)
        checksums = checksums_of(zip(*map(_plain, records.cells.T, parsed), strict=True))
        values, digest = _Table(records), digest_of(checksums.tobytes())
        return Column(cells.heading, self, row_names(cells), values, digest, checksums, notes=notes)

    def mostly_unknown(self, column: Column, encoder: Any) -> str | None:
        """A column that had known values in training, and in these rows has less than half that."""
        if not isinstance(encoder, RowEncoder):
            return None
        records = as_records(column[torch.arange(len(column))], list(encoder.columns))
        chance = math.sqrt(3 / len(column))  # Hoeffding: a greater fall has odds below 1 in 400
        for at, (heading, share) in enumerate(encoder.known_shares(records).items()):
            summary = encoder.columns[heading]
            before, known = summary.get("known", 0), {"", *summary.get("categories", ())}
            if before > 0.5 and before - share > max(before / 2, chance):
                new = set(map(category_of, records.cells[:, at])) - known
                has_new = "categories" in summary and new
                such = f"new, such as {min(new)!r}" if has_new else "empty"
                return (
                    f"The column {heading} had a known value in {before:.0%} of the training rows, "
                    f"but has one in {share:.0%} of these. The others are {such}. Fill it in as it "
                    "was in training."
                )
        return None

    def warnings(self, column: Column, counts: Tensor, setting: str) -> Iterator[str]:
        records = column[counts.nonzero()[:, 0]]
        columns = zip(records.headings, records.cells.T, records.parsed, strict=True)
        for heading, cells, quantities in columns:
            words = [] if quantities else [cell for cell in cells if not NO_VALUE.fullmatch(cell)]
            if len(set(words)) > max(MOST_CODES, len(words) / 2):
                yield (
                    f"Most values under {heading}, such as {words[0][:40]!r}, occur only once, so "
                    "as categories they say nothing. Write them as numbers, or leave it out."
                )

    def copies(self, column: Column) -> Tensor:
        """Equal rows are no copies where their cells are so common that they meet by chance."""
        cells = column.values.records.cells.T
        codes = np.stack([np.fromiter(map(hash, map(str, one)), np.int64) for one in cells])
        return super().copies(column).masked_fill(torch.from_numpy(_recur_by_chance(codes)), -1)

    def table(self, given: Any) -> Table | None:
        """A DataFrame, or a list of dicts."""
        first = given[0] if isinstance(given, list) and given else None
        is_records = isinstance(first, Mapping) and all(
            np.isscalar(v) or v is None for v in first.values()
        )
        if not (is_records or hasattr(given, "to_numpy")):
            return None
        headings, cells, _ = as_records(given)
        columns = dict(zip(headings, cells.T.tolist(), strict=True))
        return TableItems(TableReader("the rows given", {"input": columns}), kind=self.name)

    def claims_query(self, query: str) -> int:
        return 0

    def queries(self, query: str, encoder: Any, encoding: str | None) -> Table:
        """A table with the encoder's columns."""
        ignored = dict.fromkeys(COLUMN_ROLES, "none")
        headings = list(encoder.columns)
        return TableItems(
            Path(query), headings, self.name, columns=ignored, labels="none", encoding=encoding
        )

    def encoder(self, items: Items = None, **settings: Any) -> RowEncoder:
        return RowEncoder.fitted(items, **settings)

    def light_encoder(self, items: Items, **settings: Any) -> RowEncoder:
        """No probe reads its features."""
        return self.encoder(items, **settings | {"skip": 0})

    def layers(self, facts: Facts) -> Layers:
        layers = dict(super().layers(facts))
        layers["the number of rows"] = Recipe(epochs=epochs_for(facts.items, 5, 30))
        if facts.positives:
            layers["rows with positives"] = with_positives(facts.items)
        return layers

    def views(self, encoder: Any, recipe: Recipe) -> ItemViews:
        return ItemViews({"corrupt": Corruption(recipe.corruption)}, recipe.views, [self.name])

    def baselines(self, encoder: Any, sample: Sampler, count: int) -> dict[str, Baseline]:
        if not isinstance(encoder, RowEncoder):
            encoder = RowEncoder.fitted(sample(count), skip=0)
        return {
            "raw": lambda rows: encoder.inputs(encoder.prepare(rows)),
            "boosting": boosting(encoder.prepare, encoder.code_counts),
        }


@dataclass
class _Table:
    records: Records

    def __getitem__(self, places: Tensor) -> Records:
        return self.records.take(places.numpy())


def _type_of(quantities: Quantities | None) -> str:
    if quantities is None:
        return "Categories"
    return "Times" if quantities.are_times else "Numbers"


def _plain(texts: np.ndarray, quantities: Quantities | None) -> list[float | str]:
    """A column as the checksums of rows take it, so that no spelling of a number matters."""
    if quantities and not quantities.are_times:
        return list(quantities.values.tolist())
    return [math.nan if NO_VALUE.fullmatch(text) else text for text in texts]


def _recur_by_chance(codes: np.ndarray) -> np.ndarray:
    """(M,) for M distinct rows, given an int64 hash (F, M) of each cell.

    Related columns, such as age and marriage, make a row far commoner than the product of its
    cells' frequencies. It then has neighbours, which differ from it in one cell only.
    """
    count = codes.shape[1]
    weights = np.random.default_rng(0).integers(2**62, size=(len(codes), 1))
    whole = (codes := codes * (2 * weights + 1)).sum(0)
    overall, nearby = np.full(count, float(count)), np.zeros(count)
    for cells in codes:
        overall *= (equal := _counts(cells)) / count
        nearby = np.maximum(nearby, (_counts(whole - cells) - 1) * (equal - 1) / count)
    return (overall > BY_CHANCE) | (nearby > BY_NEIGHBOURS)


def _counts(values: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]
