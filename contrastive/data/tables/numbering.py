"""Numbering the distinct items of a table's column."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.notices import some
from contrastive.data.tables.cells import BadCell, is_empty
from contrastive.data.tables.table import TableReader
from contrastive.errors import UserError
from contrastive.modalities.modality import choose_modality

ROWS_NAMED = 5


class Numbering:
    """Gives equal items one number, in the order of their first rows. An empty cell gets -1."""

    def __init__(self, table: TableReader, role: str, kind: str = "auto") -> None:
        self.table, self.role, self.heading = table, role, table.heading(role)
        self.setting = "data.kind" if role == "input" else f"data.{role}_kind"
        cells = table.cells(role)
        self.modality = choose_modality(cells, kind, self.setting)
        is_blank = partial(is_empty, markers=False)
        self._is_empty = is_blank if table.is_literal else self.modality.emptiness(cells)
        self.numbers: dict[Hashable, int] = {}
        self.first_rows: list[int] = []
        self.ids = torch.tensor([self._number(c, row, role) for row, c in enumerate(cells)]).long()

    @property
    def items(self) -> list[Any]:
        return list(self.numbers)

    def column(self) -> Column:
        if not self.numbers:
            raise UserError(
                f"The column {self.heading} of {self.table.title} is empty. Check data.{self.role}."
            )
        return self.modality.column(self)

    def negatives(self) -> Tensor:
        """(2, H): the row and the number of each hard negative. They are numbered like keys."""
        found = []
        for row, cell in enumerate(self.table.cells("negatives")):
            try:
                numbers = [
                    self._number(one, row, "negatives") for one in self.modality.several(cell)
                ]
            except BadCell as error:
                raise self.refusal(error, row, cell, self.table.heading("negatives")) from None
            found += [(row, number) for number in numbers if number >= 0]
        return torch.tensor(found, dtype=torch.int64).view(-1, 2).T.contiguous()

    def refusal(self, error: BadCell, row: int, cell: Any, heading: str = "") -> UserError:
        remedy = (
            f"Fix it, or set {self.setting} if the column is not of the kind {self.modality.name}."
        )
        return error.explained(self.table.place(row), heading or self.heading, cell, remedy)

    def _number(self, cell: Any, row: int, role: str) -> int:
        if self._is_empty(cell):
            return -1
        try:
            item = self.modality.item(cell)
        except BadCell as error:
            raise self.refusal(error, row, cell, self.table.heading(role)) from None
        if (number := self.numbers.setdefault(item, len(self.numbers))) == len(self.first_rows):
            self.first_rows.append(row)
        return number


def empty_rows(table: TableReader, mask: Tensor, *roles: str) -> list[str]:
    """A warning about the rows under this mask, if there are any."""
    rows = mask.nonzero()[:, 0].tolist()
    places = [table.place(row) for row in rows[:ROWS_NAMED]] + [""] * (len(rows) - ROWS_NAMED)
    return [
        f"Skipped {len(rows):,} of {len(mask):,} rows, whose "
        f"{' or '.join(map(table.heading, roles))} is empty: {some(places, ROWS_NAMED)}. Fill in "
        "or remove them."
    ] * bool(rows)
