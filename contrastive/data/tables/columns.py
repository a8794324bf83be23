"""Which column of a table holds what, and what the others could be used for."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from torch import Tensor

from contrastive.data.tables.cells import FLAGS
from contrastive.data.tables.csv_file import CsvFile, heading_key
from contrastive.errors import UserError
from contrastive.modalities.image.sources.source import SPLIT_NAMES, some

Heading = str | int | Sequence[str] | None  # several are one-hot labels; None is the usual one

USUAL = {  # each column's headings, best first
    "path": "path filepath imagepath imgpath filename file image img imagename imageid fname",
    "label": "label class classname category target",
    "split": "split subset partition set",
    "group": "",  # never guessed, since it changes the splits
}
HEADINGS = {
    role: [word + plural for word in words.split() for plural in ("", "s")]
    for role, words in USUAL.items()
}
GROUP_HEADING = re.compile(
    "patient|subject|participant|person|individual|donor|animal|case|study|series|lesion|slide"
    "|specimen|session|video|sequence|scene|group|.id$"
)
WORDS_IN_A_CAPTION = 4


class Columns:
    """A table's cells by role: path, label, split and group."""

    def __init__(self, file: Path, given: Mapping[str, Heading], use_labels: bool) -> None:
        if odd := given.keys() - HEADINGS.keys():
            raise UserError(f"There is no data.columns.{min(odd)}. Use {', '.join(HEADINGS)}.")
        asked = {role: _as_list(given.get(role)) for role in HEADINGS}
        expected = [name for role in HEADINGS for name in asked[role] or HEADINGS[role]]
        self._file = CsvFile(file, expected, strip=True)
        self._roles = {role: self._positions(role, asked[role]) for role in HEADINGS}
        if not self.has("path"):
            raise UserError(
                f"{file} has no column named path. Its header: {self._header()}. Name the column "
                "of file names or ids in data.columns.path, the labels' in data.columns.label, and "
                "the images' folder in data.image_dir. Or add a header such as path,label,split."
            )
        self._used = {position for positions in self._roles.values() for position in positions}
        self._rows = [row for row in self._file if any(row.cells[i] for i in self._used)]
        for line, cells in self._rows:
            if any("\n" in cells[i] for i in self._used):
                raise UserError(
                    f"A cell that starts on line {line} of {file} spans several lines. Close its "
                    "quote."
                )
        if not use_labels:
            self._roles["label"] = []

    def has(self, role: str) -> bool:
        return bool(self._roles[role])

    def cells(self, role: str) -> list[str]:
        """One cell for each row. They are empty if there is no such column."""
        return next(iter(self.named(role).values()), [""] * len(self._rows))

    def named(self, role: str) -> dict[str, list[str]]:
        return self._by_heading(self._roles[role])

    def unused(self) -> dict[str, list[str]]:
        others = [i for i, name in enumerate(self._file.headings) if name and i not in self._used]
        return {name: cells for name, cells in self._by_heading(others).items() if any(cells)}

    def where(self, row: int) -> str:
        return f"Line {self._rows[row].line} of {self._file.path}"

    def keep(self, rows: Sequence[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def advice(self, groups: Collection[str]) -> str:
        """A message that names the unused columns, and the keys that would use them."""
        if not (unused := self.unused()):
            return ""
        flags = [name for name, cells in unused.items() if set(map(str.lower, cells)) <= {*FLAGS}]
        uses = {}
        if len(flags) > 1:
            uses[some(flags)] = _override("data.columns.label", flags)
        for name, cells in unused.items():
            if name in flags and len(flags) > 1:
                continue
            if sum(len(cell.split()) for cell in cells) >= WORDS_IN_A_CAPTION * len(cells):
                path = self._file.headings[self._roles["path"][0]]
                sides = _override("data.query", [path]), _override("data.key", [name])
                uses[name] = " ".join(["data=pairs", *sides])
            elif set(map(str.lower, cells)) <= {"", *SPLIT_NAMES}:
                uses[name] = _override("data.columns.split", [name])
            else:
                role = "group" if name in groups else "label"
                uses[name] = _override(f"data.columns.{role}", [name])
        listing = some([f"{name} ({key})" for name, key in uses.items()])
        return f"Unused columns, each with the setting that would use it: {listing}."

    def _by_heading(self, positions: Sequence[int]) -> dict[str, list[str]]:
        return {self._file.headings[i]: [row.cells[i] for row in self._rows] for i in positions}

    def _positions(self, role: str, asked: list[str]) -> list[int]:
        if not asked:
            usual = (self._file.column(name) for name in HEADINGS[role])
            return next(([position] for position in usual if position is not None), [])
        if len(asked) > 1 and role != "label":
            raise UserError(f"data.columns.{role} is {asked}. Name one column.")
        positions = []
        for name in asked:
            if (position := self._file.column(name)) is not None:
                positions.append(position)
            elif asked != ["none"]:
                raise UserError(
                    f"{self._file.path} has no column {name!r}. Set data.columns.{role} to one of: "
                    f"{self._header()}."
                )
        return positions

    def _header(self) -> str:
        return some([name[:80] for name in self._file.headings if name], 30) or "(nothing)"


def is_likely_group(heading: str, groups: Tensor, labels: Tensor) -> bool:
    """Whether a column looks like patients or videos: by its heading, or by fixing the label."""
    count, classes = len(groups.unique()), len(labels.unique())
    fixes_label = len((groups * (labels.max() + 2) + labels).unique()) == count
    if not 1 < count < len(groups) or (fixes_label and count == classes):
        return False
    is_fine = fixes_label and max(10, 3 * classes) <= count <= len(groups) / 2
    return bool(GROUP_HEADING.search(heading_key(heading))) or (is_fine and classes > 1)


def _as_list(heading: Heading) -> list[str]:
    if heading is None:
        return []
    return [str(heading)] if isinstance(heading, str | int | float) else list(map(str, heading))


def _override(key: str, headings: Sequence[str]) -> str:
    """The setting as it must be typed in a shell."""
    names = [name if name.isidentifier() and name.isascii() else f'"{name}"' for name in headings]
    return shlex.quote(f"{key}={names[0] if len(names) == 1 else '[' + ','.join(names) + ']'}")
