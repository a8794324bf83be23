"""Numbering the distinct items of a table's columns."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from contrastive.data.pairs.kinds import (
    KINDS,
    BadCell,
    as_item,
    has_markers,
    infer_kind,
    is_empty,
    several,
)
from contrastive.data.tables.table import PairTable
from contrastive.errors import UserError


class Numbering:
    """Gives equal items one number, in the order of their first rows. An empty cell gets -1."""

    def __init__(self, table: PairTable, role: str, kind: str = "auto") -> None:
        if kind not in ("auto", *KINDS):
            raise UserError(f"data.{role}_kind is {kind!r}. Use auto, {', '.join(KINDS)}.")
        self.table, self.role = table, role
        cells = table.cells[role]
        self.kind = infer_kind(cells) if kind == "auto" else kind
        self._markers = has_markers(cells, self.kind)
        self.numbers: dict[Hashable, int] = {}
        self.first_rows: list[int] = []
        self.ids = torch.tensor([self._number(c, row, role) for row, c in enumerate(cells)]).long()

    def negatives(self) -> Tensor:
        """(2, H): the row and the number of each hard negative. They are numbered like keys."""
        found = [
            (row, number)
            for row, cell in enumerate(self.table.cells["negatives"])
            for one in several(cell, self.kind)
            if (number := self._number(one, row, "negatives")) >= 0
        ]
        return torch.tensor(found, dtype=torch.int64).view(-1, 2).T.contiguous()

    def matrix(self) -> Tensor:
        """The distinct vectors, float32 (M, D)."""
        vectors: list[Any] = list(self.numbers)
        usual = Counter(map(len, vectors)).most_common(1)[0][0]
        for vector, row in zip(vectors, self.first_rows, strict=True):
            if len(vector) != usual:
                raise UserError(
                    f"In {self.table.place(row)}, a vector has {len(vector) // 4} numbers, but "
                    f"most in the column {self.table.headings[self.role]} have {usual // 4}. All "
                    "vectors in a column must have the same length."
                )
        joined = torch.frombuffer(bytearray().join(vectors), dtype=torch.float32)
        return joined.view(len(vectors), -1)

    def _number(self, cell: Any, row: int, role: str) -> int:
        if is_empty(cell, self._markers):
            return -1
        try:
            item = as_item(cell, self.kind)
        except BadCell as error:
            raise UserError(
                f"In {self.table.place(row)}, the cell under {self.table.headings[role]} {error}: "
                f"{str(cell)[:60]!r}. Fix it, or set data.{self.role}_kind if the column is not of "
                f"the kind {self.kind}."
            ) from None
        if (number := self.numbers.setdefault(item, len(self.numbers))) == len(self.first_rows):
            self.first_rows.append(row)
        return number
