"""One column of a table as the items, and perhaps another that says which are positives."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import torch

from contrastive.data.columns import Column
from contrastive.data.listing import wants_labels
from contrastive.data.shards.table import open_table
from contrastive.data.tables.cells import group_numbers
from contrastive.data.tables.listing import TableListing
from contrastive.data.tables.numbering import Numbering, empty_rows, spread_lists
from contrastive.data.tables.quantities import as_numbers
from contrastive.data.tables.table import Heading, TableReader, with_roles
from contrastive.errors import UserError


class TableItems(TableListing):
    """The items in one column of a table, of any kind, or the rows of several columns.

    Args:
        root: a table, a folder of `train.*`, `val.*` and `test.*`, or shards.
        input: the column. A list of columns is a row of numbers and categories.
        kind: what it holds, such as "text". By default its cells decide.
        positives: a column whose equal values mark positives. None leaves only views.
        within: rows are positives only if their times differ by this much at most.
        columns: the columns of `label`, `split`, `group`, `time`, `score` and `id`.
        labels: "none" ignores them.
        image_dir: the folder that paths in cells start from; by default the table's.
        unknown_labels: the values that mean "no label"; by default NA, -1 and the like.
        cache_dir, shuffle_window: for shards, as in `Shards`.
        encoding: of a text file, if that is not UTF-8.
        na_filter: whether words such as NA and null mark a missing item. With "auto" they do,
            unless `kind` says that the cells are texts.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | TableReader | None,
        input: Heading = None,
        kind: str = "auto",
        positives: str | None = None,
        within: float | None = None,
        columns: Mapping[str, Heading] | None = None,
        labels: str = "auto",
        image_dir: str | os.PathLike[str] | None = None,
        unknown_labels: Sequence[object] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        shuffle_window: int | None = None,
        encoding: str | None = None,
        na_filter: bool | str = "auto",
    ) -> None:
        roles = {"input": input, **with_roles(columns)}
        roles |= {} if wants_labels(labels) else {"label": "none"}
        roles |= {} if positives is None else {"positives": positives}
        table = root
        if not isinstance(table, TableReader):
            table = open_table(
                table, roles, image_dir, cache_dir, shuffle_window, encoding=encoding
            )
        spread_lists(table, "input", kind)
        if isinstance(input, list | tuple) and len(input) == 1:  # a row all the same
            table.columns["input"] = {table.heading("input"): list(zip(table.cells("input")))}
        super().__init__(table, unknown_labels)
        items = Numbering(table, "input", kind, na_filter)
        self._column, self.numbers = items.column(), items.ids
        self.splits[items.ids < 0] = -1
        self.warnings += empty_rows(table, items.ids < 0, "input")
        if shared := table.columns["input"].keys() & table.columns.get("label", {}):
            self.warnings.append(
                f"The label {min(shared)} is also in data.input, so every score is too high."
            )
        self._read_positives(table, within)
        self.review_unused(table, "input", wants_labels(labels) and self.positives is None)

    @classmethod
    def of(cls, items: Iterable[Any], kind: str) -> Self:
        """Items that are in memory already."""
        table = TableReader("the items given", {"input": {"item": list(items)}})
        return cls(table, kind=kind, na_filter=False)

    def column(self) -> Column:
        return self._column

    def name(self, index: int) -> str:
        if self.ids is not None:
            return self.ids[index]
        assert self.numbers is not None
        number = int(self.numbers[index])
        is_named = (self._column.modality.has_names or self._column.root) and number >= 0
        return self._column.names[number] if is_named else f"row {index + 1}"

    def _read_positives(self, table: TableReader, within: float | None) -> None:
        if table.has("positives") and table.heading("positives") == table.heading("label"):
            self.positives = self.labels
        elif table.has("positives"):
            self.positives = group_numbers(table.texts("positives"))
        if within is None:
            return
        if (
            isinstance(within, bool)
            or not isinstance(within, int | float)
            or not 0 <= within < math.inf
        ):
            raise UserError(f"data.within is {within!r}. Use a span of time, 0 or more.")
        if self.times is None:
            raise UserError("data.within needs each row's time. Name it in data.columns.time.")
        if self.positives is None:  # one long recording, or one for each group
            self.positives = torch.zeros_like(self.labels) if self.groups is None else self.groups
        self.within = within
        self.notes.append(self._within_note(table))

    def _within_note(self, table: TableReader) -> str:
        first = table.texts("time")[0]
        unit = "seconds" if as_numbers([first.replace(",", "")]) == [None] else "their own unit"
        return f"With times such as {first}, data.within={self.within} counts in {unit}."
