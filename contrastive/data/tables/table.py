"""A table of pairs as its files spell it, before the cells are understood."""

import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from contrastive.data.pairs.image_cells import ImageCells
from contrastive.data.tables.csv_file import heading_key
from contrastive.data.tables.formats import is_table, read_sheet, table_stem
from contrastive.errors import UserError
from contrastive.modalities.image.sources.source import SPLIT_NAMES, Source, Split, locate, some

SPLIT_HEADING = "split"


class PairTable:
    """The cells of N rows, by role: "query", "key" and perhaps "negatives"."""

    title: str  # what the user is told it is
    root: Path  # the folder that images' paths start from
    headings: dict[str, str]  # role -> the column's name
    cells: dict[str, list[Any]]  # role -> N cells
    splits: list[int]  # the `Split` that each row came in
    warnings: Sequence[str] = ()  # about its files

    def place(self, row: int) -> str:
        """Where a row stands, for a message."""
        return f"row {row + 1} of {self.title}"

    def images(self, role: str, cells: list[Any]) -> Source:
        """The images that these distinct cells of a column name or hold."""
        return ImageCells(cells, self.root, f"{self.title}, column {self.headings[role]}")


class PairFiles(PairTable):
    """One file with an optional `split` column, or a folder of `train.*`, `val.*` and `test.*`.

    `columns` gives the heading of each role that is wanted.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        columns: Mapping[str, str | None],
        image_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        path = locate(root, "a table of pairs, or a folder that holds train.csv")
        given = Path(os.path.expanduser(str(root)))  # noqa: PTH111 (Path's raises on ~name)
        # Not the folder that a linked file points into: data versioning tools link to a store.
        folder = path if path.is_dir() else given.parent.resolve()
        self.title, self.root = str(path), folder / Path(image_dir or "").expanduser()
        named = {
            role: name for role, name in columns.items() if name is not None or role != "negatives"
        }
        self.headings = {role: str(name) for role, name in named.items() if name is not None}
        self.cells, self.splits = {role: [] for role in named}, []
        self._starts: list[int] = []
        self._sheets: list[tuple[Path, str, Sequence[int]]] = []
        if not path.exists():
            raise UserError(f"{path} does not exist. Set data.root to a table of pairs.")
        for file, split in _split_files(path) if path.is_dir() else [(folder / given.name, None)]:
            self._add(file, split)

    def place(self, row: int) -> str:
        number = bisect_right(self._starts, row) - 1
        file, unit, places = self._sheets[number]
        return f"{unit} {places[row - self._starts[number]]} of {file}"

    def _add(self, file: Path, split: Split | None) -> None:
        sheet = read_sheet(file, [*self.headings.values()], usual=[SPLIT_HEADING])
        if not sheet.headings:
            raise UserError(f"{file} is empty. Add a pair on each line, or remove the file.")
        start, count = len(self.splits), len(sheet.places)
        for role, cells in self.cells.items():
            name = self.headings.get(role)
            if name is not None and (heading := sheet.find(name)) is not None:
                cells += sheet.cells(heading)
            elif role == "negatives" and split not in (None, Split.TRAIN):
                cells += [None] * count
            else:
                fault = f"{file} has no column {name!r}" if name else f"data.{role} is not set"
                raise UserError(
                    f"{fault}. Set data.{role} to one of the columns of {file.name}: "
                    f"{some([heading[:40] for heading in sheet.headings])}."
                )
        self._starts.append(start)
        self._sheets.append((file, sheet.unit, sheet.places))
        if split is None and (heading := sheet.find(SPLIT_HEADING)):
            self.splits += map(self._split, sheet.cells(heading), range(start, start + count))
        else:
            self.splits += [split or Split.TRAIN] * count

    def _split(self, cell: Any, row: int) -> Split:
        name = "train" if cell is None else heading_key(str(cell).strip()) or "train"
        if name not in SPLIT_NAMES:
            raise UserError(
                f"The split is {cell!r} in {self.place(row)}. Use train, validation or test."
            )
        return SPLIT_NAMES[name]


def _split_files(folder: Path) -> list[tuple[Path, Split | None]]:
    tables = sorted(file for file in folder.iterdir() if is_table(file))
    files: dict[Split, Path] = {}
    for file in tables:
        if (split := SPLIT_NAMES.get(table_stem(file).lower())) is None:
            continue
        if files.setdefault(split, file) != file:
            raise UserError(
                f"{folder} holds both {files[split].name} and {file.name}. Keep one of them there."
            )
    if Split.TRAIN not in files:
        found = f", such as {some([file.name for file in tables], 4)}" if tables else ""
        raise UserError(
            f"{folder} holds no train.csv, train.tsv, train.jsonl or train.parquet. Add one, or "
            f"set data.root to a single table{found}."
        )
    # A train.* with no other file beside it may still have a split column.
    return [(file, split if len(files) > 1 else None) for split, file in sorted(files.items())]
