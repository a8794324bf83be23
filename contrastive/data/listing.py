"""What every source of data says about its rows, whatever kind of item they hold."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.notices import some
from contrastive.errors import UserError


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "unlabeled", "unlabelled"), Split.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), Split.VALIDATION),
    **dict.fromkeys(("test", "testing"), Split.TEST),
}


class Listing:
    """N rows: the split, label and group of each, and the column of their items."""

    title: str  # what the user is told it is
    labels: Tensor  # (N,) int64, -1 where unknown
    classes: list[str]
    splits: Tensor  # (N,) integers, the `Split` that each row came in, or -1 for one to leave out
    numbers: Tensor | None = None  # (N,) each row's item in `column`, where rows may share one
    paths: Sequence[str] | None = None  # relative to `root`, with forward slashes
    root: Path | None = None
    notes: Sequence[str] = ()  # what else the user should know about the listing
    warnings: Sequence[str] = ()  # the same, where a result may be other than they expect
    groups: Tensor | None = None  # (N,) int64, such as patients: a group is held out whole
    likely_groups: Mapping[str, Tensor] = MappingProxyType({})  # by heading, to warn about
    times: Tensor | None = None  # (N,) float64
    scores: Tensor | None = None  # (N,) float32
    ids: Sequence[str] | None = None  # the user's own name for each row
    positives: Tensor | None = None  # (N,) int64: rows with one number are positives
    within: float | None = None  # and with this, only those so near in `times`
    extents: Tensor | None = None  # (N, 2) where each begins and ends, if rows may overlap
    samples: Any = None  # the `Samples` that the rows are, if they are read from shards
    is_large = False  # made for more items than memory holds, so cache=auto keeps none there

    def __len__(self) -> int:
        return len(self.splits)

    def column(self) -> Column:
        """The rows' distinct items. No file is decoded yet."""
        raise NotImplementedError

    def name(self, index: int) -> str:
        """What to call a row in a message."""
        return f"row {index}" if self.paths is None else self.paths[index]

    def key(self, index: int) -> str:
        """What to call a row in a file of results: its id, its path, its item or its number."""
        if (names := self.ids or self.paths) is not None:
            return names[index]
        return str(index) if self.numbers is None else self.name(index)

    def without(self, paths: Collection[str], classes: list[str]) -> Self:
        """A listing of files without some of them, whose labels are numbers in `classes`."""
        assert self.paths is not None
        rows, part = [n for n, path in enumerate(self.paths) if path not in paths], copy.copy(self)
        numbers = {name: number for number, name in enumerate(classes)}
        renumbered = torch.tensor([*(numbers.get(name, -1) for name in self.classes), -1])
        part.paths, part.splits = [self.paths[row] for row in rows], self.splits[rows]
        part.labels, part.classes = renumbered[self.labels[rows]], classes
        part.groups = None if self.groups is None else self.groups[rows]
        part.likely_groups = {name: groups[rows] for name, groups in self.likely_groups.items()}
        return part

    def item_numbers(self, rows: Tensor) -> Tensor:
        return rows if self.numbers is None else self.numbers[rows]

    def extras(self, rows: Tensor) -> dict[str, Tensor]:
        """What a batch carries of these rows, beside their items and labels."""
        found = {"group": self.groups, "score": self.scores}
        return {name: values[rows] for name, values in found.items() if values is not None}


def locate(root: str | os.PathLike[str] | None, what: str) -> Path:
    """`root` as an absolute path, which need not exist. `what` says what it should be."""
    if root is None or root == "":
        raise UserError(f"No data was named. Set data.root to {what}.")
    return Path(os.path.expanduser(str(root))).resolve()  # noqa: PTH111 (Path's raises on ~name)


def wants_labels(labels: str | None) -> bool:
    """Check the `labels` option, and say whether it leaves labels on."""
    if labels not in ("auto", "folders", "none", None):
        raise UserError(f"data.labels is {labels!r}. Use auto, folders or none.")
    return labels in ("auto", "folders")


def number_classes(names: Sequence[str | None], splits: Sequence[int]) -> tuple[Tensor, list[str]]:
    """Labels (N,) and classes from each row's class name. Classes that train lacks come last."""
    known = {name for name, split in zip(names, splits, strict=True) if split == Split.TRAIN}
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
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    name = "" if label is None else str(label).strip()
    return None if name in ("", "-1", "nan") else name


def _numbers_first(name: str) -> tuple[float, str]:
    return int(name) if name.isdecimal() and len(name) < 1000 else float("inf"), name
