"""Reading a table in the format that its name says, and the binary formats themselves."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import python_calamine as calamine

from contrastive.data.tables.cells import as_text
from contrastive.data.tables.csv_file import read_csv
from contrastive.data.tables.header import (
    LINES_SEARCHED,
    Cells,
    find_header,
    match_header,
    sheet_below,
)
from contrastive.data.tables.json_file import read_json
from contrastive.data.tables.sheet import Sheet, check_shape
from contrastive.data.tables.text_file import check_unpacked_size
from contrastive.errors import UserError, import_extra
from contrastive.runtime.terminal import track

DELIMITED = (".csv", ".tsv", ".txt")
JSON = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PANDAS_INDEX = "__index_level_0__"
SECONDS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # Arrow's units in one
LONGEST_EXACT = 1e15  # a spreadsheet keeps 15 digits


def read_sheet(
    path: Path,
    wanted: Sequence[str | int],
    encoding: str | None = None,
    strip: bool = False,
    usual: Sequence[str] = (),
) -> Sheet:
    """The format follows the name's ending, and is delimited text if that says nothing.

    `wanted` are the headings or positions that the user named, and `usual` are others that help to
    find the header. With `strip`, cells of delimited text lose the spaces around them.
    """
    if _ending(path) in PARQUET:
        return _read_parquet(path)
    if _ending(path) in JSON:
        return read_json(path, encoding)
    if _ending(path) in WORKBOOKS:
        return _read_workbook(path, [*map(str, wanted)], usual)
    return read_csv(path, [*map(str, wanted)], usual, encoding, strip)


def is_table(path: Path) -> bool:
    """Whether a file's name says that it holds a table."""
    return _ending(path) in (*DELIMITED, *JSON, *PARQUET, *WORKBOOKS)


def table_stem(path: Path) -> str:
    """The name without its format: "train" for train.csv.gz."""
    return _unpacked(path).stem


def _unpacked(path: Path) -> Path:
    return Path(path.stem) if path.suffix.lower() == ".gz" else path


def _ending(path: Path) -> str:
    return _unpacked(path).suffix.lower()


def _read_parquet(path: Path) -> Sheet:
    arrow, parquet = (import_extra(module, "parquet") for module in ("pyarrow", "pyarrow.parquet"))

    @contextmanager
    def opened() -> Iterator[Any]:
        try:
            with parquet.ParquetFile(path) as file:
                yield file
        except (OSError, ValueError, OverflowError, arrow.ArrowException) as error:
            raise UserError(f"Cannot read {path} as Parquet ({error}). Write it again.") from error

    def read_column(at: int) -> list[Any]:
        with opened() as file:
            column = file.read([headings[at]]).column(0)
            if arrow.types.is_duration(column.type):
                ticks, second = column.cast("int64").to_pylist(), SECONDS[column.type.unit]
                return [None if tick is None else tick / second for tick in ticks]
            if arrow.types.is_timestamp(column.type):  # Python's have no nanoseconds
                column = column.cast(arrow.timestamp("us", column.type.tz), safe=False)
            return list(column.to_pylist())

    with opened() as file:
        count = file.metadata.num_rows
        headings = [
            field.name
            for field in file.schema_arrow
            if not (field.name == PANDAS_INDEX and arrow.types.is_integer(field.type))
        ]
    check_shape(path, count, len(headings))
    return Sheet(path, headings, "row", range(1, count + 1), read_column)


def _read_workbook(path: Path, wanted: Sequence[str], usual: Sequence[str]) -> Sheet:
    """Its only sheet with cells, or the one whose header holds the most of these headings."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        with calamine.CalamineWorkbook.from_path(str(path)) as workbook:
            sheets = {
                about.name: _rows_of(workbook, about.name, path)
                for about in workbook.sheets_metadata
                if about.typ == calamine.SheetTypeEnum.WorkSheet
                and about.visible == calamine.SheetVisibleEnum.Visible
            }
    except UserError:
        raise
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile, calamine.CalamineError) as error:
        raise UserError(
            f"Cannot read {path} as a workbook ({error}). Save the table as CSV, or as .xlsx again."
        ) from error
    matches = {
        name: match_header(rows[:LINES_SEARCHED], wanted, usual).headings
        for name, rows in sheets.items()
        if rows
    }
    names = [name for name, count in matches.items() if count == max(matches.values())]
    if len(names) > 1:
        raise UserError(
            f"The table could be in any of the sheets {', '.join(names)} of {path}. Save the one "
            "that is meant as a file of its own, or hide the others."
        )
    rows = sheets[names[0]] if names else []
    header = find_header(path, rows[:LINES_SEARCHED], wanted, usual)
    return sheet_below(path, header, "row", islice(enumerate(rows, 1), header.start, None))


def _rows_of(workbook: calamine.CalamineWorkbook, name: str, path: Path) -> list[Cells]:
    """From a sheet's first row and first filled column. Merged rows share their cell."""
    tells_merges = _ending(path) != ".ods"
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=tells_merges)
    if sheet.start is None:
        return []
    top, left = sheet.start
    values = track(sheet.to_python(), f"Reading {path.name}", sheet.height)
    rows = [list(map(_workbook_text, row)) for row in values]
    for (first, column), (last, _) in sheet.merged_cell_ranges if tells_merges else ():
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return [[] for _ in range(top)] + rows


def _workbook_text(cell: object) -> str:
    """A long number keeps its exponent, which shows that it was rounded."""
    is_rounded = isinstance(cell, int | float) and abs(cell) >= LONGEST_EXACT
    return f"{cell:.14E}" if is_rounded else as_text(cell)
