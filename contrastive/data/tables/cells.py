"""What the cells of a table mean: labels, splits, groups and gaps."""

import math
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.data.table import SPLIT_NAMES, SplitName
from contrastive.data.tables.sheet import heading_key
from contrastive.errors import UserError

# Letter case matters: NA is missing, and Na is sodium.
NO_VALUE = re.compile(r"|NA|na|NaN|NAN|nan|(?i:n/a|null|<na>|#n/a|#[a-z/0]+[!?])|-|\?")
NO_ITEM = re.compile(r"#?n/?a|nan|null|<na>|\\n|#[a-z/0]+[!?]", re.IGNORECASE)
NUMBER = re.compile(r"-?\d+([.,]0{1,2}|(\.\d+)?e[+-]\d\d)", re.IGNORECASE)  # 3.0 or 3.0E+00
ROUNDED = re.compile(r"\d(?:[.,]\d++)?+E\+(?:1\d|[2-9]\d)", re.IGNORECASE)  # such as 1.2E+15
FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "false", "no", ""), False),
}


class BadCell(ValueError):
    """A cell that is not what its column holds. The message completes "The cell ..."."""

    def __init__(self, fault: str, row: int = 0) -> None:
        super().__init__(fault)
        self.row = row  # where a whole column is read at once

    def explained(self, place: str, heading: str, cell: Any, remedy: str) -> UserError:
        return UserError(
            f"In {place}, the cell under {heading} {self}: {str(cell)[:60]!r}. {remedy}"
        )


def as_text(cell: Any) -> str:
    """A cell of any format as CSV would spell it, without the spaces around it."""
    if isinstance(cell, float) and cell.is_integer():  # as pandas stores integers beside a gap
        cell = int(cell)
    return "" if cell is None or cell != cell else str(cell).strip()


def as_path(cell: str) -> str:
    """With forward slashes, and without a character that the system refuses to look for."""
    return os.path.expanduser(cell.replace("\\", "/").replace("\0", "\ufffd"))  # noqa: PTH111


def as_file(cell: Any, noun: str) -> str | bytes:
    """A file's bytes, or its path in one spelling."""
    if isinstance(cell, dict):  # as Hugging Face's datasets store files
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return cell
    if isinstance(cell, list | dict):
        raise BadCell(f"holds a {type(cell).__name__} where one {noun} belongs")
    if not (path := as_text(cell)) or isinstance(cell, float):
        raise BadCell(
            f"is neither {'an' if noun[0] in 'aeiou' else 'a'} {noun}'s path nor its bytes"
        )
    return posixpath.normpath(as_path(path))


def is_empty(cell: Any, markers: bool = True) -> bool:
    """With `markers`, what programs write for a missing item (NA, NULL, #N/A) is empty too."""
    if isinstance(cell, str):
        return not cell.strip() or (markers and bool(NO_ITEM.fullmatch(cell.strip())))
    if isinstance(cell, list | bytes):
        return not cell
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def label_names(cells: Sequence[str], unknown: Sequence[object] | None) -> list[str | None]:
    """Each cell's class, or None. `unknown` holds the marks for no label, if not the usual ones."""
    names = {cell: _canonical(cell) for cell in dict.fromkeys(cells)}
    if unknown is None:
        marks = _usual_marks(set(names.values()))
    else:
        listed = [unknown] if isinstance(unknown, str | int) else unknown
        marks = {"", *(_canonical(str(mark)) for mark in listed)}
    classes = usual_spellings(Counter(names[cell] for cell in cells if names[cell] not in marks))
    return [classes.get(names[cell]) for cell in cells]


def one_hot_names(
    columns: Mapping[str, Sequence[str]], where: Callable[[int], str]
) -> list[str | None]:
    """For each row the heading of the column that holds a 1, or None if none does.

    If some row has several, they are tags, and each row gets the list of its headings.
    """
    marked: list[list[str]] = []
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        flags = [FLAGS.get(cell.lower()) for cell in cells]
        if None in flags:
            raise UserError(
                f"In {where(row)}, the labels {', '.join(cells)} are not flags. Put 1 or 0 in each "
                "of several label columns, or name only one."
            )
        marked.append([heading for heading, flag in zip(columns, flags, strict=True) if flag])
    if all(len(headings) <= 1 for headings in marked):
        return [headings[0] if headings else None for headings in marked]
    is_known = map(any, zip(*columns.values(), strict=True))
    return [repr(tags) if known else None for tags, known in zip(marked, is_known, strict=True)]


def split_of(cell: str, where: str) -> SplitName:
    if NO_VALUE.fullmatch(cell):
        return SplitName.TRAIN
    if (name := heading_key(cell)) not in SPLIT_NAMES:
        raise UserError(
            f"The split is {cell!r} in {where}. Use train, validation or test, or set "
            "data.columns.split=none."
        )
    return SPLIT_NAMES[name]


def check_ids(names: Sequence[str]) -> None:
    """Refuse ids that a spreadsheet or a column of floats has changed."""
    distinct = set(names)
    for row, name in enumerate(names):
        if ROUNDED.fullmatch(name):
            raise BadCell("was rounded, so that several ids may be one (export ids as text)", row)
        if name.endswith(".0") and name[:-2].isdecimal() and name[:-2] in distinct:
            raise BadCell(f"is the id {name[:-2]} in another spelling (drop the .0)", row)


def group_numbers(cells: Sequence[str]) -> Tensor:
    """(N,) group numbers, in order of appearance. A row without a group is one by itself."""
    numbers: dict[object, int] = {}
    keys = {
        cell: _canonical(cell).casefold() for cell in set(cells) if not NO_VALUE.fullmatch(cell)
    }
    return torch.tensor(
        [numbers.setdefault(keys.get(cell, row), len(numbers)) for row, cell in enumerate(cells)]
    )


def _canonical(cell: str) -> str:
    """One spelling for 3, 3.0 and 3.0E+00, and for each accented letter."""
    if NUMBER.fullmatch(cell := cell.strip("\0\u200b\ufeff")):
        number = float(cell.replace(",", "."))
        return str(int(number) if number.is_integer() else number)
    return unicodedata.normalize("NFKC" if cell.isdecimal() else "NFC", cell)


def _usual_marks(names: set[str]) -> set[str]:
    """The names that mean no label. Beside their opposites, - and -1 are classes."""
    marks = {name for name in names if NO_VALUE.fullmatch(name) or name == "-1"}
    classes = names - marks
    if any(not any(map(str.isalnum, name)) for name in classes):  # such as + or ++
        marks.discard("-")
    if classes in ({"0"}, {"1"}) or any(
        re.fullmatch(r"[+-]\d+([.,]\d+)?", name) for name in classes
    ):
        marks.discard("-1")
    are_codes = classes and all(re.fullmatch("[A-Z]{2}", name) for name in classes)
    for mark, is_ambiguous in (("-1", classes == {"0", "1"}), ("NA", are_codes)):
        if is_ambiguous and mark in marks:
            raise UserError(
                f"Beside {' and '.join(sorted(classes)[:2])}, the label {mark} could be a class or "
                "mean no label. If it is a class, set data.unknown_labels=[]. If not, set "
                f"data.unknown_labels=[{mark}]."
            )
    return marks


def usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """Each class's commonest spelling, where others differ by a final full stop or by case.

    Case tells classes apart where it does so for short names or inner letters, as in a, A and AaBb.
    """
    variants: dict[str, set[str]] = {}
    for name in counts:
        variants.setdefault(name.casefold(), set()).add(name)
    twins = [name for names in variants.values() if len(names) > 1 for name in names]
    case_matters = any(
        len(name) < 3 or name not in (name.lower(), name.upper(), name.capitalize(), name.title())
        for name in twins
    )
    keys = {name: (name if case_matters else name.casefold()).removesuffix(".") for name in counts}
    usual: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (name.endswith("."), -counts[name])):
        usual.setdefault(keys[name], name)
    return {name: usual[key] for name, key in keys.items()}
