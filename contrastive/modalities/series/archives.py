"""The files that hold many series, as tables: .ts files and NumPy archives."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from contrastive.data.decoded import Unreadable
from contrastive.data.notices import some
from contrastive.data.table import SPLIT_NAMES, SplitName
from contrastive.data.tables.reader import USUAL_HEADINGS, Heading, TableReader, setting_of
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError
from contrastive.modalities.series.series import Series

STAMPED = re.compile(r"\([^()]*,([^(),]*)\)")  # (time,value)
USUAL = {
    "input": ["series", "X", "x"],
    "label": [*USUAL_HEADINGS["label"], "y"],
    "split": USUAL_HEADINGS["split"],
}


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
        for name, cells in (one for own in columns.values() for one in own.items()):
            if len(cells) != count:
                raise UserError(
                    f"{path} has {count:,} series, but {len(cells):,} values in {name!r}. Save "
                    "one for each series."
                )

    def place(self, row: int) -> str:
        return self._places[row] if self._places else super().place(row)


def ts_files(path: Path) -> dict[Path, SplitName]:
    """A .ts file, or those of a folder, whose names may end in their split."""
    if not path.is_dir():
        return {path: SplitName.TRAIN} if path.suffix.lower() == ".ts" else {}
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() == ".ts")
    # The archives keep variants, such as NAME_eq_TRAIN.ts, beside NAME_TRAIN.ts.
    files = [file for file in files if file.stem.rpartition("_")[0] == path.name] or files
    splits = {f: SPLIT_NAMES.get(f.stem.rpartition("_")[2].lower(), SplitName.TRAIN) for f in files}
    if len(set(splits.values())) < len(splits):
        raise UserError(
            f"{path} holds {some([file.name for file in files], 4)}. Keep one NAME_TRAIN.ts and "
            "one NAME_TEST.ts there, or set data.root to one file."
        )
    return dict(sorted(splits.items(), key=lambda item: item[1]))


def read_ts_files(path: Path, roles: Mapping[str, Heading]) -> Archive:
    """With the columns `series` and `label`, or `target` for the numbers of a regression."""
    rows = [(*case, split) for file, split in ts_files(path).items() for case in read_ts(file)]
    places, series, labels, targets, splits = zip(*rows, strict=True)
    arrays = {"series": series, "label": labels, "target": targets}
    table = Archive(path, arrays, roles, places)
    table.splits = list(splits)
    return table


def read_ts(file: Path) -> Iterator[tuple[str, Series | Unreadable, str | None, str | None]]:
    """Each case's place, series, class and target. As in `aeon`, classes are in lower case."""
    lines = enumerate(map(str.strip, read_text(file).lower().split("\n")), 1)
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
    for number, line in cases:
        channels = (STAMPED.sub(r"\1", line) if flags.get("timestamps") else line).split(":")
        last = channels.pop().strip() if has_class or has_target else None
        series: Series | Unreadable
        try:
            series = _case(channels)
        except Unreadable as error:
            series, last = error, None
        label, target = (None, last) if has_target else (None if last == "?" else last, None)
        yield f"line {number} of {file.name}", series, label, target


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


def _case(channels: list[str]) -> Series:
    try:
        values = [list(map(float, one.replace("?", "nan").split(","))) for one in channels]
    except ValueError as error:
        raise Unreadable(f"{str(error).partition(': ')[2][:40]} is not a number") from None
    return Series.of(values)


def _cells(array: np.ndarray) -> list[Any]:
    cells = array.ravel().tolist()
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells]
