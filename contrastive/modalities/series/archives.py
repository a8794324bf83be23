"""Many series as one table: the files of the UCR and UEA archives, an .npz file, or a folder."""

import re
import zipfile
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from contrastive.data.decoded import Unreadable
from contrastive.data.notices import report_skipped, some
from contrastive.data.sources.folder import Folder
from contrastive.data.table import SPLIT_NAMES, SplitName
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.formats import is_table
from contrastive.data.tables.reader import (
    USUAL_HEADINGS,
    Heading,
    TableFiles,
    TableReader,
    setting_of,
)
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError
from contrastive.modalities.series.series import Series
from contrastive.runtime.terminal import track

STAMPED = re.compile(r"\([^()]*,([^(),]*)\)")  # (time,value)
UCR_NAME = re.compile(r"_(TRAIN|TEST)$")
UCR_DELIMITER = re.compile(r" *+[\t,] *+| ++")
UCR_START = re.compile(rb"\s*+[-+]?+\d[-+.\deE]*+[\t, ]++[-+.\dN]")
OTHER_FORMATS = {
    ".arff": "in Weka's ARFF format, which is not read. Use the same set's .ts files, which the "
    "archives also publish",
    ".tsf": "in the Monash forecasting archive's format, which is not read. Save it as a table "
    "with a row for each step, and set data.window and data.columns.group",
}
MOST_SKIPPED = 0.1  # of a folder's recordings
USUAL = {
    "input": ["series", "X", "x"],
    "label": [*USUAL_HEADINGS["label"], "y"],
    "split": USUAL_HEADINGS["split"],
}


class Case(NamedTuple):
    place: str
    series: Series | Unreadable
    label: str | None
    target: str | None


class Archive(TableReader):
    """The `arrays` that have a role in `roles`, as in `TableFiles`. `places` name the rows."""

    def __init__(
        self,
        path: Path,
        arrays: Mapping[str, Sequence[Any]],
        roles: Mapping[str, Heading],
        places: Sequence[str] | None = None,
    ) -> None:
        columns, self._places = {}, places
        for role, heading in roles.items():
            usual = (name for name in USUAL.get(role, ()) if name in arrays)
            name = next(usual, None) if heading is None else str(heading)
            if name and name in arrays:
                columns[role] = {name: list(arrays[name])}
            elif role == "input" or name not in (None, "none"):
                raise UserError(
                    f"{path} has no {name or 'series'!r}. Set {setting_of(role)} to one of: "
                    f"{some(list(arrays))}."
                )
        super().__init__(str(path), columns)
        self.root, count = path if path.is_dir() else path.parent, len(self.cells("input"))
        for name, cells in (one for by_name in columns.values() for one in by_name.items()):
            if len(cells) != count:
                raise UserError(
                    f"{path} has {count:,} series, but {len(cells):,} values in {name!r}. Save "
                    "one for each series."
                )
        used = {name for by_name in columns.values() for name in by_name}
        self._unused = {
            name: list(map(as_text, cells))
            for name, cells in arrays.items()
            if name not in used and len(cells) == count and all(map(np.isscalar, cells[:1]))
        }

    def unused(self) -> dict[str, list[str]]:
        return self._unused

    def place(self, row: int) -> str:
        return self._places[row] if self._places else super().place(row)


class Recordings(TableReader):
    """The files of a `Folder` as one table, with a row for each step.

    Unless a column says otherwise, a step's group is its file, and its label is its class folder.
    """

    def __init__(self, folder: Folder, roles: Mapping[str, Heading], encoding: str | None) -> None:
        tables, skipped = {}, {}
        for number, path in enumerate(track(folder.paths, "Reading recordings", len(folder))):
            try:
                tables[number] = TableFiles(folder.root / path, roles, encoding=encoding)
            except UserError as error:
                skipped[path] = str(error)
        unused = {number: table.unused() for number, table in tables.items()}
        headings = {
            number: frozenset((*unused[number], *map(table.heading, table.columns)))
            for number, table in tables.items()
        }
        if not tables:
            raise UserError(next(iter(skipped.values())))
        usual = Counter(headings.values()).most_common(1)[0][0]
        for number in [number for number in tables if headings[number] != usual]:
            odd = some(sorted(filter(None, headings[number] ^ usual)))
            skipped[folder.paths[number]] = f"it differs from most in the columns {odd}"
            del tables[number]
        report_skipped(skipped, len(folder), "recordings", MOST_SKIPPED)

        self._tables, first = list(tables.values()), next(iter(tables))
        self._starts = [0, *accumulate(map(len, self._tables))]
        self.file_numbers = np.repeat(list(tables), np.diff(self._starts))
        self._unused = {
            name: [cell for number in tables for cell in unused[number][name]]
            for name in unused[first]
        }
        columns = {
            role: {
                name: [cell for table in self._tables for cell in table.columns[role][name]]
                for name in by_heading
            }
            for role, by_heading in tables[first].columns.items()
        }
        if roles["group"] is None and len(tables) > 1:
            columns["group"] = {"file": self._for_each_step(folder.paths)}
        if not columns["label"] and roles["label"] is None and folder.classes:
            columns["label"] = {"folder": self._for_each_step(class_folders(folder))}
        super().__init__(folder.title, columns)
        self.root, self.splits = folder.root, self._for_each_step(folder.splits.tolist())
        self.warnings, self.decimal_mark = tables[first].warnings, tables[first].decimal_mark

    def place(self, row: int) -> str:
        number = bisect_right(self._starts, row) - 1
        return self._tables[number].place(row - self._starts[number])

    def unused(self) -> dict[str, list[str]]:
        return self._unused

    def _for_each_step(self, of_files: Sequence[Any]) -> list[Any]:
        return [of_files[number] for number in self.file_numbers.tolist()]


def class_folders(folder: Folder) -> list[str | None]:
    return [folder.classes[label] if label >= 0 else None for label in folder.labels.tolist()]


def archive_files(path: Path) -> dict[Path, SplitName]:
    """The files of a UCR or UEA set, if `path` is one or a folder of them, by their splits."""
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    found = [file for file in files if file.suffix.lower() == ".ts"]
    for ending in (".tsv", ".txt", ".csv", ""):  # one set may come in several
        found = found or [file for file in files if file.suffix == ending and _is_ucr(file)]
    if not found and not (path.is_dir() and any(map(is_table, files))):
        for file in (file for file in files if file.suffix.lower() in OTHER_FORMATS):
            raise UserError(f"{file} is {OTHER_FORMATS[file.suffix.lower()]}.")
    if not path.is_dir():
        return dict.fromkeys(found, SplitName.TRAIN)
    # The archives keep variants, such as NAME_eq_TRAIN.ts, beside NAME_TRAIN.ts.
    found = [file for file in found if file.stem.rpartition("_")[0] == path.name] or found
    splits = {f: SPLIT_NAMES.get(f.stem.rpartition("_")[2].lower(), SplitName.TRAIN) for f in found}
    if len(set(splits.values())) < len(splits):
        raise UserError(
            f"{path} holds {some([file.name for file in found], 4)}. Keep one NAME_TRAIN and one "
            "NAME_TEST file there, or set data.root to one file."
        )
    return dict(sorted(splits.items(), key=lambda item: item[1]))


def read_archive(
    path: Path, files: Mapping[Path, SplitName], roles: Mapping[str, Heading], encoding: str | None
) -> Archive:
    """With the columns `series` and `label`, or `target` for the numbers of a regression."""
    rows = [
        (*case, split)
        for file, split in files.items()
        for case in (read_ts if file.suffix.lower() == ".ts" else read_ucr)(file, encoding)
    ]
    places, series, labels, targets, splits = zip(*rows, strict=True)
    table = Archive(path, {"series": series, "label": labels, "target": targets}, roles, places)
    table.splits = list(splits)
    return table


def read_ucr(file: Path, encoding: str | None = None) -> Iterator[Case]:
    """Each line is a class and then one channel, which NaN pads."""
    lines = read_text(file, encoding).split("\n")
    for number, line in enumerate(track(lines, f"Reading {file.name}", len(lines)), 1):
        if line.strip():
            label, *values = UCR_DELIMITER.split(line.strip())
            with suppress(ValueError):  # the older files write the class 1 as 1.0000000e+00
                label = str(int(value)) if (value := float(label)).is_integer() else label
            series = _case([",".join(value or "?" for value in values)])
            place = f"line {number} of {file.name}"
            yield Case(place, series, None if isinstance(series, Unreadable) else label, None)


def read_ts(file: Path, encoding: str | None = None) -> Iterator[Case]:
    """As in `aeon`, classes are in lower case."""
    lines = enumerate(map(str.strip, read_text(file, encoding).lower().split("\n")), 1)
    header: dict[str, list[str]] = {}
    for _, line in lines:
        if line.startswith("@"):
            key, *header[key] = line[1:].split() or [""]
            if key == "data":
                break
    cases = [(number, line) for number, line in lines if line and line[0] not in "#%"]
    if not cases:
        raise UserError(f"{file} has no series after a line @data. Is it a whole .ts file?")
    flags = {key: words[:1] == ["true"] for key, words in header.items()}
    has_target = flags.get("targetlabel", False)
    has_class = flags.get("classlabel", True) and not has_target
    for number, line in track(cases, f"Reading {file.name}", len(cases)):
        channels = (STAMPED.sub(r"\1", line) if flags.get("timestamps") else line).split(":")
        last = channels.pop().strip() if has_class or has_target else None
        if isinstance(series := _case(channels), Unreadable):
            last = None
        label, target = (None, last) if has_target else (None if last == "?" else last, None)
        yield Case(f"line {number} of {file.name}", series, label, target)


def read_npz(file: Path, roles: Mapping[str, Heading]) -> Archive:
    """Each array is a column. The series are `series`, `X` or the only array of more axes."""
    remedy = "Save it with numpy.savez(file, series=series, labels=labels)"
    try:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a whole .npz file")
        with np.load(file, allow_pickle=False) as archive:
            arrays = {name: np.atleast_1d(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {file}: {error}. {remedy}, from arrays of numbers.") from None
    wide = [name for name, array in arrays.items() if array.size > len(array)]
    if roles["input"] is None and len(wide) == 1:
        roles = {**roles, "input": wide[0]}
    columns = {name: array if name in wide else _cells(array) for name, array in arrays.items()}
    return Archive(file, columns, roles)  # type: ignore[arg-type]


def _is_ucr(file: Path) -> bool:
    """Whether it is named as the archive's files are, and has no header."""
    if not (UCR_NAME.search(file.stem) and file.is_file()):
        return False
    with file.open("rb") as opened:
        return bool(UCR_START.match(opened.read(200).removeprefix(b"\xef\xbb\xbf")))


def _case(channels: list[str]) -> Series | Unreadable:
    try:
        return Series.of([list(map(float, one.replace("?", "nan").split(","))) for one in channels])
    except Unreadable as error:
        return error.with_traceback(None)
    except ValueError as error:
        return Unreadable(f"{str(error).partition(': ')[2][:40]} is not a number")


def _cells(array: np.ndarray) -> list[Any]:
    cells = array.ravel().tolist()
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells]
