"""Numbering the distinct items of a table's column."""

import os
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.files import FileIndex, Files, ShardFiles
from contrastive.data.notices import some
from contrastive.data.tables.cells import BadCell, is_empty
from contrastive.data.tables.lists import list_in
from contrastive.data.tables.reader import ITEM_ROLES, TableFiles, TableReader
from contrastive.errors import UserError
from contrastive.modality import CELLS_SAMPLED, Modality, choose_modality, row_names
from contrastive.runtime.terminal import track

ROWS_NAMED = 5


class Numbering:
    """Gives equal items one number, in the order of their first rows. An empty cell gets -1."""

    def __init__(
        self, table: TableReader, role: str, kind: str = "auto", na_filter: bool | str = "auto"
    ) -> None:
        self.table, self.role, self.heading = table, role, table.heading(role)
        self.setting = kind_setting(role)
        cells = table.cells(role)
        self.modality = choose_modality(table.examples(role), kind, self.setting)
        if na_filter == "auto":
            na_filter = kind == "auto" or not self.modality.reads_words
        if not isinstance(na_filter, bool):
            raise UserError(f"data.na_filter is {na_filter!r}. Use auto, true or false.")
        is_blank = partial(is_empty, markers=False)
        self._is_empty = self.modality.emptiness(cells) if na_filter else is_blank
        self._parse = self.modality.parser(cells)
        self.numbers: dict[Hashable, int] = {}
        self.first_rows: list[int] = []
        rows = track(enumerate(cells), f"Reading {self.heading[:40]}", len(cells))
        self.ids = torch.tensor([self._number(cell, row, role) for row, cell in rows]).long()

    @property
    def items(self) -> list[Any]:
        return list(self.numbers)

    @property
    def column(self) -> Column:
        if not self.numbers:
            raise UserError(
                f"The column {self.heading} of {self.table.title} is empty. Check data.{self.role}."
            )
        return self.modality.column(self)

    def files(self) -> Files:
        """The items as files, for a kind that has a `file_name`."""
        table, items, pattern = self.table, self.items, self.modality.file_name
        if table.samples is not None:
            return shard_files(table.samples, self.role, self.heading, self.first_rows)
        if pattern and not table.is_literal:
            index = FileIndex(table.root, table.is_nested, pattern)
            items = [(isinstance(item, str) and index.find(item)) or item for item in items]
        paths = [item for item in items if isinstance(item, str)]
        if len(paths) == len(items) and not any(os.path.lexists(table.root / p) for p in paths):
            raise UserError(
                f"None of the {self.modality.plural} in {table.title} exists, such as "
                f"{table.root / paths[0]}. Paths must be absolute, or relative to the table's "
                "folder or to data.image_dir."
            )
        named = zip(items, row_names(self), strict=True)
        names = [item if isinstance(item, str) else name for item, name in named]
        title = f"{table.title}, column {self.heading}" if self.heading else table.title
        return Files(title, table.root if paths else None, items, names)

    def add(self, items: Iterable[Hashable]) -> None:
        """Number more items, which no row holds."""
        for item in items:
            self.numbers.setdefault(item, len(self.numbers))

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

    def corpus(self) -> Tensor:
        """(C,) the number of each cell in the table's `corpus`, as a key, or -1."""
        found = [-1] * len(self.table.corpus)
        for place, cell in enumerate(self.table.corpus):
            if self._is_empty(cell):
                continue
            try:
                number = self.numbers.setdefault(self._parse(cell), len(self.numbers))
            except BadCell as error:
                where = f"item {place + 1} of data.corpus"
                raise error.explained(where, self.heading, cell, "Fix it.") from None
            if number == len(self.first_rows):
                self.first_rows.append(len(self.table) + place)
            found[place] = number
        return torch.tensor(found)

    def refusal(self, error: BadCell, row: int, cell: Any, heading: str = "") -> UserError:
        remedy = (
            f"Fix it, or set {self.setting} if the column is not of the kind {self.modality.name}."
        )
        return error.explained(self.table.place(row), heading or self.heading, cell, remedy)

    def _number(self, cell: Any, row: int, role: str) -> int:
        if not self.table.is_literal and self._is_empty(cell):
            return -1
        try:
            item = cell if self.table.is_literal else self._parse(cell)
        except BadCell as error:
            raise self.refusal(error, row, cell, self.table.heading(role)) from None
        if (number := self.numbers.setdefault(item, len(self.numbers))) == len(self.first_rows):
            self.first_rows.append(row)
        return number


def spread_lists(table: TableReader, role: str, kind: str) -> None:
    """Make a row of each item in a list, if most cells are lists and the kind is not one of lists.

    Unless its kind is set, only a list of keys that are strings is surely several items.
    """
    if not isinstance(table, TableFiles) or table.is_literal or (kind == "auto" and role != "key"):
        return
    cells = table.cells(role)
    sample = [cell for cell in cells[:: len(cells) // CELLS_SAMPLED + 1] if not is_empty(cell)]
    lists = [found for found in map(list_in, sample) if found]
    if kind == "auto":
        lists = [found for found in lists if all(isinstance(one, str | dict) for one in found)]
    elif lists and choose_modality([], kind, kind_setting(role)).recognise(lists[0]):
        return
    if not (lists and (2 * len(lists) > len(sample) or any(type(c) is list for c in sample))):
        return
    spread = []
    for row, cell in enumerate(cells):
        try:
            spread += [(row, one) for one in Modality().several(cell) or [None]]
        except BadCell as error:
            raise error.explained(table.place(row), table.heading(role), cell, "Fix it.") from None
    table.keep([row for row, _ in spread])
    table.columns[role] = {table.heading(role): [one for _, one in spread]}


def shard_files(samples: Any, role: str, heading: str, rows: list[int] | None = None) -> Files:
    if not isinstance(samples.cell(0, role), bytes | os.PathLike):
        raise UserError(
            f"In {samples.title}, {heading} holds no bytes, but shards must hold the files "
            "themselves. Set data.root to a single table, or the column's kind to text."
        )
    return ShardFiles(samples, role, rows)


def kind_setting(role: str) -> str:
    return "data.kind" if role == "input" else f"data.{role}_kind"


def empty_rows(table: TableReader, mask: Tensor, *roles: str) -> list[str]:
    """A warning about the rows under this mask, if there are any."""
    rows = mask.nonzero()[:, 0].tolist()
    places = [table.place(row) for row in rows[:ROWS_NAMED]] + [""] * (len(rows) - ROWS_NAMED)
    are_items = set(roles) <= set(ITEM_ROLES)
    remedy = " To keep words such as NA and null, set data.na_filter=false." if are_items else ""
    warning = (
        f"Skipped {len(rows):,} of {len(mask):,} rows, whose "
        f"{' or '.join(map(table.heading, roles))} is empty: {some(places, ROWS_NAMED)}. Fill in "
        f"or remove them.{remedy}"
    )
    return [warning] if rows else []
