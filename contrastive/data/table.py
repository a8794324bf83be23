"""What every source returns: rows, with one column of items or two of pairs."""

import copy
import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.notices import some
from contrastive.data.tables.sheet import DecimalMark
from contrastive.errors import UserError

ROLES = ("query", "key")  # of the two columns of pairs
POSITIVES_RULES = ("none", "neighbours")  # with the first, views must do
MIXER = np.int64(-0x61C8864680B583EB)  # odd, so that multiplying by it loses nothing


class SplitName(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "unlabeled", "unlabelled"), SplitName.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), SplitName.VALIDATION),
    **dict.fromkeys(("test", "testing"), SplitName.TEST),
}


class PairSet(NamedTuple):
    """One of several sets of pairs in a table. `corpus` and `same_ids` are as in `Table`."""

    name: str  # in results
    title: str  # that of its own table
    headings: Sequence[str]  # of its queries and keys
    has_scores: bool
    corpus: Tensor | None
    same_ids: Tensor | None


class Table:
    """N rows: the split, label and group of each, and its item or its pair of items."""

    title: str  # what the user is told it is
    columns: Sequence[Column]  # the distinct items; or the distinct queries, and the keys
    # For each column (N,) each row's item in it, or -1. None where row n has item n.
    numbers: Sequence[Tensor] | None = None
    splits: Tensor  # (N,) the `SplitName` that each row came with, or -1 to leave it out
    labels: Tensor  # (N,) int64, -1 where unknown
    classes: list[str]
    label_heading = "label"
    decimal_mark: DecimalMark = None  # in its file's numbers, where that shows
    amounts: Tensor | None = (
        None  # (N,) where a row sums up many numeric labels: their mean, or NaN
    )
    minus_ones: Tensor | None = None  # (N,) the labels of -1, which are no class but are a number
    task = "classification"  # once `with_task` has told; these two are set for any other
    targets: Tensor | None = None  # (N, 1) float32 numbers to predict, or (N, T) Boolean tags
    target_names: Sequence[str] = ()  # the heading of the numbers, or the tags
    groups: Tensor | None = None  # (N,) int64, such as patients: a group is held out whole
    has_found_groups = False  # whether the user did not name them
    implied: Any = None  # what its unused columns say of its rows: see `Implied`
    times: Tensor | None = None  # (N,) float64
    scores: Tensor | None = None  # (N,) float32
    ids: Sequence[str] | None = None  # the user's own name for each row
    row_numbers: Tensor | None = None  # (N,) in its files, from 0, if they are not 0, 1, 2, ...
    paths: Sequence[str] | None = None  # where each row is a file: relative to `root`
    root: Path | None = None
    notes: Sequence[str] = ()  # what else the user should know about it
    warnings: Sequence[str] = ()  # the same, where a result may be other than they expect
    samples: Any = None  # the `Samples` that the rows are, if they are read from shards
    training_rows: int | None = None  # once `load_data` has split it, and taken any subset
    is_large = False  # whether it keeps only a few numbers of each row in memory

    # Where long texts were cut into passages
    source_rows: Tensor | None = None  # (N,) the row that each was cut from
    spans: np.ndarray | None = None  # (N, 2) of files: the characters at which each starts and ends
    encoding: str | None = None  # of those files

    # Of one column
    positives: Tensor | None = None  # (N,) int64: rows with one number are positives
    within: float | None = None  # and with this, only those so near in `times`
    positives_rule: str | None = None  # one of POSITIVES_RULES, if the user named it for a column
    extents: Tensor | None = None  # (N, 2) where each begins and ends, if rows may overlap

    # Of pairs
    negatives: Tensor | None = None  # (2, H) each hard negative's row, ascending, and key number
    corpus: Tensor | None = None  # (C,) the numbers of more keys, against which queries are ranked
    same_ids: Tensor | None = None  # (2, E) a query's number, and that of the key with its id
    min_score: float | None = None  # a row with a lower score is no match
    low_rows_are_negatives = True  # whether its key is then a hard negative of its query
    history_modality: Any = None  # where a query is a user, the `Modality` of their earlier keys
    sets: Sequence[PairSet] = ()  # if it joins several, each of which is split and scored by itself
    set_numbers: Tensor | None = None  # (N,) each row's place in `sets`

    def __len__(self) -> int:
        return len(self.splits)

    @property
    def has_pairs(self) -> bool:
        return len(self.columns) == 2

    @property
    def column(self) -> Column:
        """That of the items, or of the queries."""
        return self.columns[0]

    @property
    def inputs(self) -> list[Column]:
        """The columns, each with the kind that its encoder reads."""
        first = replace(self.column, modality=self.history_modality or self.column.modality)
        return [first, *self.columns[1:]]

    @property
    def noun(self) -> str:
        """What the rows are, in the plural."""
        return "pairs" if self.has_pairs else str(self.column.modality.plural)

    @property
    def checksums(self) -> np.ndarray:
        """(N,) of each row's item or pair, whatever encoder reads it. The columns are loaded."""
        sides = [self.of_rows(column.checksums, side) for side, column in enumerate(self.columns)]
        return paired(*sides) if self.has_pairs else sides[0]

    def identities(self, side: int = 0) -> Tensor:
        """(N,) int64, equal for the rows that hold copies of one item in this column."""
        return self.of_rows(self.columns[side].identities, side)

    def of_rows(self, of_items: Any, side: int = 0) -> Any:
        """A value for each item of a column (M,) -> that of each row's item (N,)."""
        return of_items if self.numbers is None else of_items[self.numbers[side].numpy()]

    def item_numbers(self, rows: Tensor, side: int = 0) -> Tensor:
        return rows if self.numbers is None else self.numbers[side][rows]

    def are_matches(self, rows: Tensor) -> Tensor:
        """A mask over these scored rows, of those that reach the minimum."""
        assert self.scores is not None
        return self.scores[rows] >= (-math.inf if self.min_score is None else self.min_score)

    def in_files(self, rows: Tensor) -> Tensor:
        """These rows as the user would count them."""
        return rows if self.row_numbers is None else self.row_numbers[rows]

    def fields(self) -> dict[str, Tensor]:
        """What a batch carries of its rows beside their items, each with N rows."""
        found = {"label": self.labels, "group": self.groups, "score": self.scores}
        found |= {"target": self.targets, "set": self.set_numbers}
        return {name: values for name, values in found.items() if values is not None}

    def name(self, row: int) -> str:
        """What to call a row in a message."""
        if (names := self.paths or self.ids) is not None:
            return names[row]
        column, number = self.column, int(self.item_numbers(torch.tensor(row)))
        has_names = column.modality.has_names or column.root
        is_named = has_names and number >= 0 and not self.has_pairs
        return (
            column.names[number] if is_named else f"row {int(self.in_files(torch.tensor(row))) + 1}"
        )

    def key(self, row: int) -> str:
        """What to call a row in a file of results: its id, its path, its item or its number."""
        if (names := self.ids or self.paths) is not None:
            return names[row]
        return str(row) if self.numbers is None else self.name(row)

    def changed(self, **attributes: Any) -> Self:
        """A copy with these attributes."""
        table = copy.copy(self)
        vars(table).update(attributes)
        return table

    def without(self, paths: Collection[str], classes: list[str]) -> Self:
        """With some of its files left out, and labels that are numbers in `classes`."""
        is_left_out = torch.tensor([path in paths for path in self.paths or ()])
        numbers = {name: number for number, name in enumerate(classes)}
        renumbered = torch.tensor([*(numbers.get(name, -1) for name in self.classes), -1])
        splits = self.splits.masked_fill(is_left_out, -1)
        return self.changed(splits=splits, labels=renumbered[self.labels], classes=classes)


def paired(first: Any, second: Any) -> np.ndarray:
    """(N,) int64 hashes of ordered pairs of hashes, each (N,)."""
    return np.asarray(first).astype(np.int64) * MIXER + np.asarray(second).astype(np.int64)


def is_several(setting: object) -> bool:
    """Whether a setting is a list, as `data.root` is for several sets of pairs."""
    return isinstance(setting, Sequence) and not isinstance(setting, str)


def resolved_root(root: Any) -> str | list[str] | None:
    """`data.root` as a run records it, whatever the working folder."""
    if is_several(root):
        return [str(locate(one, "tables of pairs")) for one in root]
    return root and str(locate(root, ""))


def locate(root: str | os.PathLike[str] | None, what: str) -> Path:
    """`root` as an absolute path, which need not exist. `what` says what it should be."""
    if root is None or root == "":
        raise UserError(f"No data was named. Set data.root to {what}.")
    if is_several(root):
        raise UserError(
            "data.root names several sets, which are for `train` and `evaluate` on pairs. Name one "
            f"in data.root: {some(list(map(str, root)))}."  # type: ignore[arg-type]
        )
    return Path(os.path.expanduser(str(root))).resolve()  # noqa: PTH111 (Path's raises on ~name)


def wants_labels(labels: str | None) -> bool:
    """Check the `labels` option, and say whether it leaves labels on."""
    if labels not in ("auto", "folders", "none", None):
        raise UserError(f"data.labels is {labels!r}. Use auto, folders or none.")
    return labels in ("auto", "folders")


def number_classes(names: Sequence[str | None], splits: Sequence[int]) -> tuple[Tensor, list[str]]:
    """Labels (N,) and classes from each row's class name. Classes that train lacks come last."""
    known = {name for name, split in zip(names, splits, strict=True) if split == SplitName.TRAIN}
    classes = sorted((name for name in known if name is not None), key=_numbers_first)
    unseen = sorted({name for name in names if name is not None} - known, key=_numbers_first)
    spellings = {name.casefold() for name in classes}
    if misspelt := [name for name in unseen if name.casefold() in spellings]:
        raise UserError(
            "The test or validation rows have classes that differ from the training classes only "
            f"in letter case: {some(misspelt)}. Rename them, or set data.labels=none."
        )
    classes += unseen
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    return torch.tensor([numbers.get(name, -1) for name in names], dtype=torch.int64), classes


def class_name(label: object) -> str | None:
    """The name of a label such as "cat", 3 or 3.0. None, "", NaN and -1 mean unknown."""
    return None if (name := _spelling(label)) in ("", "-1", "nan") else name


def is_minus_one(label: object) -> bool:
    return _spelling(label) == "-1"


def _spelling(label: object) -> str:
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return "" if label is None else str(label).strip()


def _numbers_first(name: str) -> tuple[float, str]:
    return int(name) if name.isdecimal() and len(name) < 1000 else float("inf"), name
