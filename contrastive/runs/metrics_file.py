"""metrics.csv: a row for each step, a column for each measure, and blanks where none was taken."""

import csv
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from contrastive.runtime.files import write_csv

Row = dict[str, float]

MAX_CELL_BYTES = 32


def read_rows(path: Path) -> list[Row]:
    """Every whole row, without its blanks."""
    return list(iterate_rows(path))


def iterate_rows(path: Path) -> Iterator[Row]:
    """The same, one at a time."""
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as file:
            # A line without its end was cut short, perhaps in the middle of a number.
            lines = (line for line in file if line.endswith("\n"))
            names = _header(lines)
            yield from (row for line in lines if (row := _parse(names, line)))


def write_rows(path: Path, rows: list[Row]) -> None:
    names = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
    write_csv(path, [names, *([row.get(name, "") for name in names] for row in rows)])


def add_row(path: Path, step: int, metrics: Mapping[str, float]) -> None:
    """Add measures to the step's row."""
    row = {name: float(value) for name, value in metrics.items()} | {"step": int(step)}
    if not (path.exists() and _add_in_place(path, row)):
        rows = {old["step"]: old for old in read_rows(path)}
        rows[step] = rows.get(step, {}) | row
        write_rows(path, [rows[key] for key in sorted(rows)])


def _add_in_place(path: Path, row: Row) -> bool:
    """Touch only the file's end, if that is enough: no new column, earlier step or torn line."""
    with path.open(encoding="utf-8", errors="replace") as text:
        names = _header(text)
    with path.open("r+b") as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(0, end - MAX_CELL_BYTES * len(names)))
        line = b"".join(file.readlines()[-1:])
        last = _parse(names, line.decode(errors="replace")) if line.endswith(b"\n") else {}
        if not last or last["step"] > row["step"] or row.keys() - names:
            return False
        if last["step"] == row["step"]:
            row = last | row
            file.seek(end - len(line))
        file.write(",".join(str(row.get(name, "")) for name in names).encode() + b"\n")
        file.truncate()
    return True


def _header(lines: Iterable[str]) -> list[str]:
    """The column names, less the apostrophe that keeps a spreadsheet from running one."""
    guarded = tuple(f"'{sign}" for sign in "=+-@\t")
    try:
        names = next(csv.reader(lines), [])
    except csv.Error:
        return []
    return [name[1:] if name.startswith(guarded) else name for name in names]


def _parse(names: list[str], line: str) -> Row:
    """A line's numbers by name, or nothing if it is damaged."""
    try:
        cells = zip(names, line.strip().split(","), strict=True)
        row = {name: float(cell) for name, cell in cells if cell}
        return row | {"step": int(row["step"])}
    except (ValueError, KeyError, OverflowError):
        return {}
