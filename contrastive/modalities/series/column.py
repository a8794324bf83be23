"""A column of series, which are in the table's cells or in the files that those name."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from contrastive.data.decoded import DecodedColumn, Unreadable
from contrastive.data.tables.reader import TableReader
from contrastive.modalities.series.files import read_series
from contrastive.modalities.series.series import Layout, Series

SAMPLED = 25  # series that decide the usual channels


@dataclass(frozen=True, eq=False)
class SeriesColumn(DecodedColumn):
    cells: Sequence[Series | Unreadable | str] = field(default=(), repr=False)  # a path is a str

    def decode(self, number: int) -> Series:
        if isinstance(cell := self.cells[number], Unreadable):
            raise Unreadable(cell)
        return read_series(self.root / cell) if self.root and isinstance(cell, str) else cell  # type: ignore[return-value]

    def converter(self, encoder: Any) -> Callable[[Series], Series]:
        return getattr(encoder, "layout", None) or self._usual_layout

    @cached_property
    def _usual_layout(self) -> Layout:
        layouts: Counter[Layout] = Counter()
        for number in range(len(self.cells)):
            with suppress(Unreadable):
                series = self.decode(number)
                layouts[Layout(len(series.values), series.channels)] += 1
            if layouts.total() == SAMPLED:
                break
        return max(layouts, key=layouts.__getitem__, default=Layout(1))


def short_place(table: TableReader, row: int) -> str:
    """The name of a series that is no file. It stays the same if the table's folder moves."""
    return table.place(row).replace(f"{table.root}{os.sep}", "")
