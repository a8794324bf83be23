"""A table as its files spell it: the cells of each role, before they are understood."""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from contrastive.data.files import file_folder
from contrastive.data.notices import some
from contrastive.data.table import SPLIT_NAMES, SplitName, locate
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.formats import DELIMITED, is_table, read_sheet, table_stem
from contrastive.data.tables.sheet import DecimalMark, Sheet
from contrastive.errors import UserError

Heading = str | int | Sequence[str] | None  # one column or several; None is the usual one, if any
ITEM_ROLES = ("input", "query", "key", "path", "image")  # which a table must have, if asked for
COLUMN_ROLES = ("label", "split", "group", "time", "score", "id")  # under data.columns
USUAL = {  # each role's headings, best first.
    "path": "path filepath imagepath imgpath filename file image img imagename imageid fname",
    "label": "label class classname category target",
    "split": "split subset partition set",
}
ID_HEADINGS = ("_id", "id", "docid", "documentid", "corpusid", "pid", "queryid", "qid")
USUAL_HEADINGS = {
    role: [word + plural for word in words.split() for plural in ("", "s")]
    for role, words in USUAL.items()
}


class TableReader:
    """The cells of N rows, by role, such as "query" or "label".

    Args:
        columns: role -> heading -> N cells.
    """

    warnings: Sequence[str] = ()  # about its files
    samples: Any = None  # the `Samples` that the rows are, if the table is made of shards
    corpus: Sequence[Any] = ()  # for pairs: cells of more keys, which are in no row
    corpus_ids: Sequence[str | None] = ()  # the user's name for each of those, if it has one
    min_score: float | None = None  # for pairs: the least score of a match
    encoding: str | None = None  # of its text files, and of those that its cells name
    decimal_mark: DecimalMark = None  # what its files show of how they write numbers
    declined: Collection[str] = ()  # the roles that were set to none
    is_literal = False  # whether its items are files' names as the system spells them
    is_nested = False  # whether a bare file name may be in any folder below `root`
    _rows: Sequence[int] | None = None  # those that `keep` chose

    def __init__(self, title: str, columns: Mapping[str, Mapping[str, list[Any]]]) -> None:
        self.title, self.columns = title, dict(columns)
        self.root = Path()  # the folder that paths in cells start from
        count = max(
            (len(cells) for named in columns.values() for cells in named.values()), default=0
        )
        self.splits: list[int] = [SplitName.TRAIN] * count  # that of each row's file

    def __len__(self) -> int:
        return len(self.splits)

    def has(self, role: str) -> bool:
        return bool(self.columns.get(role))

    def has_column(self, name: str | int) -> bool:
        """False only if the table surely has no such heading."""
        return True

    def heading(self, role: str) -> str:
        return ", ".join(self.columns.get(role, ()))

    def cells(self, role: str) -> list[Any]:
        """One for each row: None without such a column, and a tuple if there are several."""
        columns = list(self.columns.get(role, {}).values()) or [[None] * len(self)]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def examples(self, role: str) -> list[Any]:
        """Cells that show the column's kind."""
        return self.cells(role)

    def texts(self, role: str) -> list[str]:
        return list(map(as_text, self.cells(role)))

    def place(self, row: int) -> str:
        """Where a row stands, for a message."""
        return f"row {row + 1} of {self.title}"

    def unused(self) -> dict[str, list[str]]:
        """The columns that have no role, as texts."""
        return {}

    def keep(self, rows: Sequence[int]) -> None:
        """Make these the rows. One may come several times."""
        self._rows = [row if self._rows is None else self._rows[row] for row in rows]
        self.splits = [self.splits[row] for row in rows]
        for role, named in self.columns.items():
            self.columns[role] = {
                name: [cells[row] for row in rows] for name, cells in named.items()
            }

    def origin(self, row: int) -> int:
        """The row as the files count it."""
        return row if self._rows is None else self._rows[row]

    def row_number(self, row: int) -> int:
        """The same, from 0, where empty rows count too. Results are listed by it."""
        return self.origin(row) if row < len(self) else row  # a corpus follows the rows

    def whole(self) -> dict[str, list[Any]]:
        """The cells of every column, by heading."""
        return {name: cells for named in self.columns.values() for name, cells in named.items()}

    def add_corpus(self, file: Path, heading: str, encoding: str | None = None) -> None:
        """Add to `corpus` the cells under the keys' `heading` in another table, with any ids."""
        sheet = read_sheet(file, [heading], encoding)
        # Without a known heading, the first line of delimited text could be an item.
        is_lone = len(sheet.headings) == 1 and file.suffix not in DELIMITED
        if not (found := sheet.find(heading) or (is_lone and sheet.headings[0])):
            raise UserError(
                f"data.corpus needs a column {heading!r}, as data.key has. Rename one of the "
                f"columns of {file}: {some([name[:80] for name in sheet.headings])}."
            )
        named = map(sheet.find, [*self.columns.get("id", ()), *ID_HEADINGS])
        id_heading = next((name for name in named if name and name != found), None)
        ids = sheet.cells(id_heading) if id_heading else [None] * len(sheet.places)
        self.corpus = [*self.corpus, *sheet.cells(found)]
        self.corpus_ids = [*self.corpus_ids, *(as_text(id) or None for id in ids)]
        self.warnings = [*self.warnings, *sheet.warnings]


class TableFiles(TableReader):
    """One file, or a folder of `train.*`, `val.*` and `test.*`.

    Args:
        columns: the heading of each role that is wanted. "none" leaves a role out.
        usual: the headings to look for where `columns` has None.
        file_dir: the folder that paths start from, if not the table's.
        strip: whether spaces around a cell are no part of it.
        encoding: of a text file. By default it is UTF-8.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        columns: Mapping[str, Heading],
        usual: Mapping[str, Sequence[str]] = USUAL_HEADINGS,
        file_dir: str | os.PathLike[str] | None = None,
        strip: bool = False,
        encoding: str | None = None,
    ) -> None:
        path = locate(root, "a table, or a folder that holds train.csv")
        if not path.exists():
            raise UserError(f"{path} does not exist. Set data.root to a table.")
        super().__init__(str(path), {})
        given = Path(os.path.expanduser(str(root)))  # noqa: PTH111 (Path's raises on ~name)
        # Not the folder that a linked file points into: data versioning tools link to a store.
        folder = path if path.is_dir() else given.parent.resolve()
        self.root, self.is_nested = file_folder(folder, file_dir), file_dir is not None

        asked = {role: as_headings(role, heading) for role, heading in columns.items()}
        self.declined = declined_roles(columns)
        named = [name for names in asked.values() for name in names]
        hints = [name for role in asked if not asked[role] for name in usual.get(role, ())]
        files = self.files(path if path.is_dir() else folder / given.name)
        self._sheets = [read_sheet(f, named, encoding, strip, hints) for f in files.values()]
        self.decimal_mark = next(filter(None, (s.decimal_mark for s in self._sheets)), None)
        self.encoding = encoding
        self._starts = [0, *accumulate(len(sheet.places) for sheet in self._sheets)]
        self.warnings = [warning for sheet in self._sheets for warning in sheet.warnings]
        for sheet, split in zip(self._sheets, files, strict=True):
            if not any(sheet.headings):
                raise UserError(f"{sheet.path} is empty. Add a row on each line, or remove it.")
            self.splits += [split] * len(sheet.places)

        taken = (name for role in asked if role != "positives" for name in asked[role])
        self._used = set(map(self._sheets[0].find, taken))  # the positives may also be the label
        for role, names in asked.items():
            headings = self._named(role, names) if names else self._usual(role, usual.get(role, ()))
            self.columns[role] = {heading: self._cells(heading, role) for heading in headings}
        self._used.update(heading for named in self.columns.values() for heading in named)

    def files(self, path: Path) -> dict[int, Path]:
        """By their split, the training one first."""
        files = split_files(path) if path.is_dir() else {SplitName.TRAIN: path}
        return {int(split): file for split, file in files.items()}

    def place(self, row: int) -> str:
        number = bisect_right(self._starts, row := self.origin(row)) - 1
        sheet = self._sheets[number]
        return f"{sheet.unit} {sheet.places[row - self._starts[number]]} of {sheet.path}"

    def row_number(self, row: int) -> int:
        return self._row_numbers[self.origin(row)] if row < len(self) else row

    @cached_property
    def _row_numbers(self) -> list[int]:
        numbers: list[int] = []
        for sheet in self._sheets:
            start = numbers[-1] + 1 if numbers else 0
            numbers += [start + number for number in sheet.numbers or range(len(sheet.places))]
        return numbers

    def unused(self) -> dict[str, list[str]]:
        counts = Counter(self._sheets[0].headings)
        others = [name for name, count in counts.items() if name and count == 1]
        columns = ((name, self._cells(name)) for name in others if name not in self._used)
        texts = {
            name: [as_text(cells[self.origin(row)]) for row in range(len(self))]
            for name, cells in columns
            if not any(isinstance(cell, bytes | dict) for cell in cells[:100])
        }
        return {name: cells for name, cells in texts.items() if any(cells)}

    def has_column(self, name: str | int) -> bool:
        return self._sheets[0].find(name) is not None

    def whole(self) -> dict[str, list[Any]]:
        headings = dict.fromkeys(name for sheet in self._sheets for name in sheet.headings if name)
        columns = {name: self._cells(name) for name in headings}
        rows = list(map(self.origin, range(len(self))))
        kept = {name: [cells[row] for row in rows] for name, cells in columns.items()}
        return kept | super().whole()  # in which a list of keys has become a row for each

    def _named(self, role: str, names: list[str]) -> list[str]:
        found = [self._sheets[0].find(name) for name in names]
        if names == ["none"] and found == [None] and role not in ITEM_ROLES:
            return []
        if None in found:
            raise _no_column(self._sheets[0], role, names[found.index(None)])
        return list(map(str, found))

    def _usual(self, role: str, names: Sequence[str]) -> list[str]:
        found = (self._sheets[0].find(name) for name in names)
        heading = next((one for one in found if one and one not in self._used), None)
        if heading is None and role in ITEM_ROLES:
            raise _no_column(self._sheets[0], role, role if names else None)
        return [heading] if heading else []

    def _cells(self, heading: str, role: str = "") -> list[Any]:
        """Of all files. Held-out ones need only the items, and are not split again."""
        cells: list[Any] = []
        for sheet in self._sheets:
            is_read = role != "split" or sheet is self._sheets[0]
            found = sheet.find(heading) if is_read else None
            if found is None and role in ITEM_ROLES:
                raise _no_column(sheet, role, heading)
            cells += [None] * len(sheet.places) if found is None else sheet.cells(found)
        return cells


def setting_of(role: str) -> str:
    return f"data.columns.{role}" if role in (*COLUMN_ROLES, "path", "image") else f"data.{role}"


def with_roles(columns: Mapping[str, Heading] | None, *more: str) -> dict[str, Heading]:
    """`data.columns`, with None for each role that it leaves out."""
    roles = (*more, *COLUMN_ROLES)
    if odd := (columns or {}).keys() - set(roles):
        raise UserError(f"There is no data.columns.{min(odd)}. Use {', '.join(roles)}.")
    return dict.fromkeys(roles) | dict(columns or {})


def declined_roles(columns: Mapping[str, Heading]) -> set[str]:
    return {role for role, heading in columns.items() if heading == "none"}


def as_headings(role: str, heading: Heading) -> list[str]:
    if heading is None:
        return []
    names = [str(heading)] if isinstance(heading, str | int | float) else list(map(str, heading))
    if len(names) > 1 and role not in ("label", "input"):
        raise UserError(f"{setting_of(role)} is {names}. Name one column.")
    return names


def split_files(folder: Path) -> dict[SplitName, Path]:
    """A folder's tables by their split, the training one first.

    Without a train.csv or the like, names such as adult-train.csv, adult.data and adult.test count.
    """
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    tables = list(filter(is_table, paths))
    splits = {file: SPLIT_NAMES.get(table_stem(file).lower()) for file in tables}
    if SplitName.TRAIN not in splits.values():
        splits = {file: _split_in_name(file) for file in paths if file.is_file()}
    files: dict[SplitName, Path] = {}
    for file, split in splits.items():
        if split is not None and files.setdefault(split, file) != file:
            raise UserError(
                f"{folder} holds both {files[split].name} and {file.name}. Keep one of them there."
            )
    if SplitName.TRAIN not in files:
        found = f", such as {some([file.name for file in tables], 4)}" if tables else ""
        raise UserError(
            f"{folder} holds no train.csv, train.tsv, train.jsonl or train.parquet. Add one, or "
            f"set data.root to a single table{found}."
        )
    return dict(sorted(files.items()))


def _split_in_name(file: Path) -> SplitName | None:
    if file.suffix == ".data":
        return SplitName.TRAIN
    word = re.split(r"[-_. ]", table_stem(file))[-1] if is_table(file) else file.suffix[1:]
    return SPLIT_NAMES.get(word.lower())


def _no_column(sheet: Sheet, role: str, name: str | None) -> UserError:
    fault = f"{sheet.path} has no column {name!r}" if name else f"{setting_of(role)} is not set"
    return UserError(
        f"{fault}. Set {setting_of(role)} to one of the columns of {sheet.path.name}: "
        f"{some([heading[:80] for heading in sheet.headings if heading], 30)}."
    )
