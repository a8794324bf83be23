"""What `data.columns` says about the rows of any table, and what its other columns could say."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.data.listing import SPLIT_NAMES, Listing, Split, number_classes
from contrastive.data.notices import some
from contrastive.data.tables.cells import (
    FLAGS,
    BadCell,
    as_text,
    group_numbers,
    label_names,
    one_hot_names,
    split_of,
)
from contrastive.data.tables.csv_file import heading_key
from contrastive.data.tables.quantities import as_numbers, as_times
from contrastive.data.tables.table import TableReader, setting_of

GROUP_HEADING = re.compile(
    "patient|subject|participant|person|individual|donor|animal|case|study|series|lesion|slide"
    "|specimen|session|video|sequence|scene|group|.id$"
)
FEWEST_IDS = 10  # in fewer rows, each may well be of its own class
WORDS_IN_A_CAPTION = 4


class TableListing(Listing):
    """The labels, splits, groups, times, scores and ids of a table's rows.

    `unknown_labels` replaces the default markers for a missing label, such as NA.
    """

    notes: list[str]
    warnings: list[str]

    def __init__(self, table: TableReader, unknown_labels: Sequence[object] | None = None) -> None:
        self.title, self.root, self.samples = table.title, table.root, table.samples
        self.notes, self.warnings = [], list(table.warnings)
        splits = splits_of(table)
        self.splits = torch.tensor(splits, dtype=torch.int64)
        names = class_names(table, unknown_labels, self.notes)
        self.labels, self.classes = number_classes(names, splits)
        spellings = Counter(name.lower() for name in self.classes)
        if twins := [name for name in self.classes if spellings[name.lower()] > 1]:
            self.notes.append(f"These classes differ only in letter case: {some(twins)}.")
        if table.has("group"):
            self.groups = group_numbers(table.texts("group"))
        if table.has("time"):
            self.times = torch.tensor(_parsed(table, "time", as_times), dtype=torch.float64)
        if table.has("score"):
            self.scores = torch.tensor(_parsed(table, "score", _scores))
        if table.has("id"):
            self.ids = _parsed(table, "id", _ids)

    def look_for_groups(self, unused: Mapping[str, list[str]]) -> None:
        """Note which other columns look like patients or videos, if none is set as the group."""
        if self.groups is None:
            could_be = (name for name in unused if self.classes or _names_groups(name))
            numbered = {name: group_numbers(unused[name]) for name in could_be}
            self.likely_groups = {
                name: groups
                for name, groups in numbered.items()
                if _is_likely_group(name, groups, self.labels)
            }

    def review_unused(self, table: TableReader, role: str, wants_labels: bool) -> None:
        """Name the unused columns, and the keys that would use them. `role` holds the items."""
        if unused := table.unused():
            self.look_for_groups(unused)
            lacks_labels = wants_labels and not table.has("label")
            advice = _advice(unused, self.likely_groups, table.heading(role))
            (self.warnings if lacks_labels else self.notes).append(advice)


def splits_of(table: TableReader) -> list[int]:
    """Each row's `Split`: that of its file, unless the training file's split column has another."""
    if not table.has("split"):
        return table.splits
    rows = enumerate(zip(table.texts("split"), table.splits, strict=True))
    return [
        split_of(cell, table.place(row)) if split == Split.TRAIN else split
        for row, (cell, split) in rows
    ]


def class_names(
    table: TableReader, unknown: Sequence[object] | None, notes: list[str]
) -> list[str | None]:
    """Each row's class, or None. What is read as no label is added to `notes`."""
    if len(one_hot := table.columns.get("label", {})) > 1:
        texts = {heading: list(map(as_text, cells)) for heading, cells in one_hot.items()}
        return one_hot_names(texts, table.place)
    if not one_hot:
        return [None] * len(table)
    names = label_names(cells := _parsed(table, "label", list), unknown)
    marks = Counter(cell for cell, name in zip(cells, names, strict=True) if cell and not name)
    if marks and unknown is None:
        counts = [f"{mark} ({count:,})" for mark, count in marks.most_common()]
        notes.append(
            f"These values are read as no label: {some(counts, 5)}. If these are classes, set "
            "data.unknown_labels=[]."
        )
    return names


def _parsed(table: TableReader, role: str, parse: Callable[[list[str]], list[Any]]) -> list[Any]:
    cells = table.cells(role)
    try:
        if odd := [row for row, cell in enumerate(cells) if isinstance(cell, list | dict | bytes)]:
            raise BadCell("holds several values where one belongs", odd[0])
        return parse(table.texts(role))
    except BadCell as error:
        remedy = f"Fix it, or change {setting_of(role)}."
        raise error.explained(
            table.place(error.row), table.heading(role), cells[error.row], remedy
        ) from None


def _scores(cells: list[str]) -> list[Any]:
    scores = as_numbers(cells)
    if bad := [row for row, score in enumerate(scores) if score is None or math.isnan(score)]:
        raise BadCell("is not a number", bad[0])
    return scores


def _ids(cells: list[str]) -> list[str]:
    if "" in cells:
        raise BadCell("is empty", cells.index(""))
    return cells


def _names_groups(heading: str) -> bool:
    return bool(GROUP_HEADING.search(heading_key(heading)))


def _is_likely_group(heading: str, groups: Tensor, labels: Tensor) -> bool:
    """Whether a column looks like patients or videos: by its heading, or by fixing the label."""
    count, classes = len(groups.unique()), len(labels.unique())
    fixes_label = len((groups * (labels.max() + 2) + labels).unique()) == count
    if not 1 < count < len(groups) or (fixes_label and count == classes):
        return False
    is_fine = fixes_label and max(10, 3 * classes) <= count <= len(groups) / 2
    return _names_groups(heading) or (is_fine and classes > 1)


def _advice(unused: Mapping[str, list[str]], groups: Collection[str], items: str) -> str:
    flags = [name for name, cells in unused.items() if set(map(str.lower, cells)) <= {*FLAGS}]
    uses = {}
    if len(flags) > 1:
        uses[some(flags)] = _override("data.columns.label", flags)
    for name, cells in unused.items():
        if name in flags and len(flags) > 1:
            continue
        if sum(len(cell.split()) for cell in cells) >= WORDS_IN_A_CAPTION * len(cells):
            sides = _override("data.query", [items]), _override("data.key", [name])
            uses[name] = " ".join(["data=pairs", *sides])
        elif set(map(str.lower, cells)) <= {"", *SPLIT_NAMES}:
            uses[name] = _override("data.columns.split", [name])
        elif len(set(cells) - {""}) == len(cells) >= FEWEST_IDS:  # such as paths, and no classes
            uses[name] = _override("data.columns.id", [name])
        else:
            uses[name] = _override(f"data.columns.{'group' if name in groups else 'label'}", [name])
    listing = some([f"{name} ({key})" for name, key in uses.items()])
    return f"Unused columns, each with the setting that would use it: {listing}."


def _override(key: str, headings: Sequence[str]) -> str:
    """The setting as it must be typed in a shell."""
    names = [name if name.isidentifier() and name.isascii() else f'"{name}"' for name in headings]
    return shlex.quote(f"{key}={names[0] if len(names) == 1 else '[' + ','.join(names) + ']'}")
