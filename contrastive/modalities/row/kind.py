"""Rows: several columns of a table, each of numbers or of categories, with gaps."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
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
from contrastive.data.tables.quantities import as_numbers
from contrastive.data.tables.reader import COLUMN_ROLES, TableReader
from contrastive.data.views import Steps
from contrastive.modalities.row.encoder import Records, RowEncoder, as_records
from contrastive.modalities.vector.corruption import Corruption
from contrastive.modality import Modality, row_names

MOST_CODES = 20  # distinct numbers that may be categories, beside words such as "5+"


class Rows(Modality):
    name = "row"
    encoder_class = RowEncoder
    priority = 1_000
    has_names = False
    argument = "rows"
    encoder_options = "tabular"

    def recognise(self, cell: Any) -> bool:
        return isinstance(cell, tuple)

    def emptiness(self, cells: Sequence[Any]) -> Callable[[Any], bool]:
        return lambda cell: (
            not any(self.item(cell)) if isinstance(cell, tuple) else not as_text(cell)
        )

    def item(self, cell: Any) -> tuple[str, ...]:
        parts = cell if isinstance(cell, tuple) else [cell]
        return tuple(as_text(part).rstrip("\0") for part in parts)  # fixed-width exports pad

    def column(self, cells: Any) -> Column:
        headings, columns = list(cells.table.columns[cells.role]), {}
        for heading, texts in zip(headings, zip(*cells.items, strict=True), strict=True):
            try:
                columns[heading] = _understood(texts)
            except BadCell as error:
                place = cells.table.place(cells.first_rows[error.row])
                remedy = "Fix it, or leave the column out of data.input."
                raise error.explained(place, heading, texts[error.row], remedy) from None
        rows = list(zip(*columns.values(), strict=True))
        are_words = {name: any(isinstance(c, str) for c in own) for name, own in columns.items()}
        notes = [
            f"{title}: {some(names)}."
            for title, wanted in (("Numbers", False), ("Categories", True))
            if (names := [name for name in headings if are_words[name] == wanted])
        ]
        values, checksums = _Table(Records(headings, np.array(rows, object))), checksums_of(rows)
        digest = digest_of(checksums.tobytes())
        return Column(cells.heading, self, row_names(cells), values, digest, checksums, notes=notes)

    def warnings(self, column: Column, counts: Tensor, setting: str) -> Iterator[str]:
        headings, cells = column[counts.nonzero()[:, 0]]
        for heading, own in zip(headings, cells.T, strict=True):
            words = [cell for cell in own if isinstance(cell, str)]
            if len(set(words)) > max(MOST_CODES, len(words) / 2):
                yield (
                    f"Most values under {heading}, such as {words[0][:40]!r}, occur only once, so "
                    "as categories they say nothing. Write them as numbers, or leave it out."
                )

    def table(self, given: Any) -> Table | None:
        """A DataFrame, or a list of dicts."""
        first = given[0] if isinstance(given, list) and given else None
        is_records = isinstance(first, Mapping) and all(
            np.isscalar(v) or v is None for v in first.values()
        )
        if not (is_records or hasattr(given, "to_numpy")):
            return None
        headings, cells = as_records(given)
        columns = dict(zip(headings, cells.T.tolist(), strict=True))
        return TableItems(TableReader("the rows given", {"input": columns}), kind=self.name)

    def identified(self, items: Any, encoder: Any, first_id: int) -> tuple[Items, Tensor]:
        return items, torch.arange(first_id, first_id + len(items))

    def claims_query(self, query: str) -> int:
        return 0

    def queries(self, query: str, encoder: Any) -> Table:
        """A table with the encoder's columns."""
        ignored = dict.fromkeys(COLUMN_ROLES, "none")
        return TableItems(
            Path(query), list(encoder.columns), self.name, columns=ignored, labels="none"
        )

    def encoder(self, items: Items = None, **settings: Any) -> RowEncoder:
        return RowEncoder.fitted(items, **settings)

    def steps(self) -> Steps:
        return {"corrupt": Corruption()}

    def raw_features(self, encoder: Any, count: int) -> Callable[[Items], Tensor] | None:
        if not isinstance(encoder, RowEncoder):
            return None
        return lambda rows: encoder.inputs(encoder.prepare(rows))


@dataclass
class _Table:
    records: Records

    def __getitem__(self, places: Tensor) -> Records:
        return self.records._replace(cells=self.records.cells[places.numpy()])


def _understood(texts: Sequence[str]) -> list[Any]:
    """A column as numbers or else as words, with NaN for its gaps."""
    numbers = as_numbers(texts)
    if None not in numbers:
        return numbers
    found = [number for number in numbers if number is not None and not math.isnan(number)]
    are_codes = len(set(found)) <= MOST_CODES and all(number % 1 == 0 for number in found)
    if len(found) > numbers.count(None) and not are_codes:
        raise BadCell("is not a number, as most in its column are", numbers.index(None))
    return [math.nan if NO_VALUE.fullmatch(text) else text for text in texts]
