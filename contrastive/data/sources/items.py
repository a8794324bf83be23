"""A table's cells as rows of items: what `data.columns` says of them, and other columns could."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from contrastive.data.notices import some
from contrastive.data.shards.reader import open_table
from contrastive.data.sources.unused import advice, implied_by
from contrastive.data.splits.leaks import REGARDLESS
from contrastive.data.table import POSITIVES_RULES, SplitName, Table, number_classes, wants_labels
from contrastive.data.tables.cells import (
    BadCell,
    as_text,
    check_ids,
    group_numbers,
    label_names,
    one_hot_names,
    split_of,
)
from contrastive.data.tables.numbering import Numbering, empty_rows, spread_lists
from contrastive.data.tables.quantities import GAP, as_numbers, as_times
from contrastive.data.tables.reader import Heading, TableReader, setting_of, with_roles
from contrastive.data.tables.sheet import DecimalMark
from contrastive.errors import UserError

ParseQuantities = Callable[[list[str], DecimalMark], list[float]]


class CellTable(Table):
    """A table whose labels, splits, groups, times, scores and ids are in the cells of a reader.

    `unknown_labels` replaces the default markers for a missing label, such as NA.
    """

    notes: list[str]
    warnings: list[str]

    def __init__(self, reader: TableReader, unknown_labels: Sequence[object] | None = None) -> None:
        self.title, self.root, self.samples = reader.title, reader.root, reader.samples
        self.notes, self.warnings = [], list(reader.warnings)
        splits = splits_of(reader)
        self.splits = torch.tensor(splits, dtype=torch.int64)
        names = class_names(reader, unknown_labels, self.notes)
        self.labels, self.classes = number_classes(names, splits)
        self.decimal_mark = reader.decimal_mark
        if reader.has("label"):
            self.label_heading = reader.heading("label")
        if reader.samples is not None and label_names(["-1"], unknown_labels or [])[0]:
            self.minus_ones = reader.samples.minus_ones()
        spellings = Counter(name.lower() for name in self.classes)
        if twins := [name for name in self.classes if spellings[name.lower()] > 1]:
            self.notes.append(f"These classes differ only in letter case: {some(twins)}.")
        if reader.has("group"):
            self.groups = group_numbers(reader.texts("group"))
        if reader.has("time"):
            self.times = self._quantities(reader, "time", as_times)
        if reader.has("score"):
            self.scores = self._quantities(reader, "score", _scores).float()
        if reader.has("id"):
            self.ids = _parsed(reader, "id", _ids)
        if reader.samples is None:
            self.row_numbers = torch.tensor(list(map(reader.row_number, range(len(reader)))))

    def _quantities(self, reader: TableReader, role: str, parse: ParseQuantities) -> Tensor:
        """(N,) float64. A row without one is left out, unless most of its split have none."""
        is_gap = torch.tensor([bool(GAP.fullmatch(cell)) for cell in reader.texts(role)]).bool()
        for split in self.splits[is_gap].unique():
            if is_gap[self.splits == split].float().mean() > 0.5:
                is_gap[self.splits == split] = False  # and so `parse` refuses them
        self.splits[is_gap] = -1
        self.warnings += empty_rows(reader, is_gap, role)
        known = (~is_gap).nonzero()[:, 0]
        if not len(known):
            return torch.zeros(len(is_gap), dtype=torch.float64)
        # Each gap stands in as the cell before it, so that a bad cell keeps its row.
        rows = known[((~is_gap).cumsum(0) - 1).clamp(min=0)].tolist()

        def parse_known(cells: list[str]) -> list[float]:
            try:
                return parse([cells[row] for row in rows], reader.decimal_mark)
            except BadCell as error:
                raise BadCell(str(error), rows[error.row]) from None

        return torch.tensor(_parsed(reader, role, parse_known), dtype=torch.float64)


class TableItems(CellTable):
    """The items in one column of a table, of any kind, or the rows of several columns.

    Args:
        root: a table, a folder of `train.*`, `val.*` and `test.*`, or shards.
        input: the column. A list of columns is a row of numbers and categories.
        kind: what it holds, such as "text". By default its cells decide.
        positives: a column whose equal values mark positives; "neighbours"; or "none" for views.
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
        roles |= positives_role(positives)
        reader = root
        if not isinstance(reader, TableReader):
            reader = open_table(
                reader, roles, image_dir, cache_dir, shuffle_window, encoding=encoding
            )
        spread_lists(reader, "input", kind)
        if isinstance(input, list | tuple) and len(input) == 1:  # a row all the same
            reader.columns["input"] = {reader.heading("input"): list(zip(reader.cells("input")))}
        super().__init__(reader, unknown_labels)
        items = Numbering(reader, "input", kind, na_filter)
        self.columns, self.numbers = [items.column], [items.ids]
        self.splits[items.ids < 0] = -1
        self.warnings += empty_rows(reader, items.ids < 0, "input")
        self._read_positives(reader, within)
        self.positives_rule = positives if positives in POSITIVES_RULES else None
        self._review_unused(reader, wants_labels(labels) and self.positives is None)

    @classmethod
    def of(cls, items: Iterable[Any], kind: str) -> Self:
        """Items that are in memory already."""
        reader = TableReader("the items given", {"input": {"item": list(items)}})
        return cls(reader, kind=kind, na_filter=False)

    @classmethod
    def of_files(cls, paths: Iterable[str], kind: str) -> Self:
        """Files, by their exact paths."""
        reader = TableReader("the files given", {"input": {"": list(paths)}})
        reader.is_literal = True
        return cls(reader, kind=kind)

    def _review_unused(self, reader: TableReader, has_use_for_labels: bool) -> None:
        """Find what could leak through the columns, and name the keys that would use the others."""
        self.implied = implied = implied_by(unused := reader.unused(), self, reader.declined)
        for role in ("label", "positives"):
            if shared := reader.columns["input"].keys() & reader.columns.get(role, {}):
                implied.refusals.append(
                    f"The column {min(shared)} is in data.input, and is also the answer "
                    f"({setting_of(role)}), so every score would be too high. Take it out of "
                    f"data.input. {REGARDLESS}"
                )
        if others := {name: unused[name] for name in unused if name not in implied.headings}:
            lacks_labels = has_use_for_labels and not reader.has("label")
            told = self.warnings if lacks_labels else self.notes
            told.append(advice(others, reader.heading("input")))

    def _read_positives(self, reader: TableReader, within: float | None) -> None:
        if reader.has("positives") and reader.heading("positives") == reader.heading("label"):
            self.positives = self.labels
        elif reader.has("positives"):
            self.positives = group_numbers(_parsed(reader, "positives", _positives))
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
        self.notes.append(self._within_note(reader))

    def _within_note(self, reader: TableReader) -> str:
        first = reader.texts("time")[0]
        unit = "seconds" if as_numbers([first.replace(",", "")]) == [None] else "their own unit"
        return f"With times such as {first}, data.within={self.within} counts in {unit}."


def positives_role(positives: str | None) -> dict[str, str]:
    """What a reader is asked for. A rule is no column."""
    if positives is None:
        return {}
    return {"positives": "none" if positives in POSITIVES_RULES else positives}


def splits_of(reader: TableReader) -> list[int]:
    """Each row's split: that of its file, unless the training file's split column has another."""
    if not reader.has("split"):
        return reader.splits
    rows = enumerate(zip(reader.texts("split"), reader.splits, strict=True))
    return [
        split_of(cell, reader.place(row)) if split == SplitName.TRAIN else split
        for row, (cell, split) in rows
    ]


def class_names(
    reader: TableReader, unknown: Sequence[object] | None, notes: list[str]
) -> list[str | None]:
    """Each row's class, or None. What is read as no label is added to `notes`."""
    if len(one_hot := reader.columns.get("label", {})) > 1:
        texts = {heading: list(map(as_text, cells)) for heading, cells in one_hot.items()}
        return one_hot_names(texts, reader.place)
    if not one_hot:
        return [None] * len(reader)
    names = label_names(cells := _parsed(reader, "label", list), unknown)
    marks = Counter(cell for cell, name in zip(cells, names, strict=True) if cell and not name)
    if marks and unknown is None:
        counts = [f"{mark} ({count:,})" for mark, count in marks.most_common()]
        notes.append(
            f"These values are read as no label: {some(counts, 5)}. If these are classes, set "
            "data.unknown_labels=[]."
        )
    return names


def _parsed(reader: TableReader, role: str, parse: Callable[[list[str]], list[Any]]) -> list[Any]:
    cells = reader.cells(role)
    try:
        several = dict | bytes if role == "label" else list | dict | bytes  # labels may be tags
        if odd := [row for row, cell in enumerate(cells) if isinstance(cell, several)]:
            raise BadCell("holds several values where one belongs", odd[0])
        return parse(reader.texts(role))
    except BadCell as error:
        remedy = f"Fix it, or change {setting_of(role)}."
        raise error.explained(
            reader.place(error.row), reader.heading(role), cells[error.row], remedy
        ) from None


def _scores(cells: list[str], decimal_mark: DecimalMark) -> list[float]:
    scores = as_numbers(cells, decimal_mark)
    if bad := [row for row, score in enumerate(scores) if score is None or math.isnan(score)]:
        raise BadCell("is not a number", bad[0])
    return [score for score in scores if score is not None]


def _ids(cells: list[str]) -> list[str]:
    if "" in cells:
        raise BadCell("is empty", cells.index(""))
    check_ids(cells)
    return cells


def _positives(cells: list[str]) -> list[str]:
    check_ids([cell.removesuffix(".0") for cell in cells])  # 7 and 7.0 are one group
    return cells
