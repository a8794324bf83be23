"""Reading a CSV, TSV, JSON or Parquet file, whichever its name says."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from contrastive.data.tables.csv_file import CsvFile
from contrastive.data.tables.json_file import read_json
from contrastive.data.tables.sheet import Sheet, check_shape
from contrastive.errors import UserError, import_extra

DELIMITED = (".csv", ".tsv", ".txt")
JSON = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")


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
    file = CsvFile(path, [*map(str, wanted)], strip, usual, encoding)
    lines = [row.line for row in file.rows]
    return Sheet(path, file.headings, "line", lines, file.cells, file.warnings)


def is_table(path: Path) -> bool:
    """Whether a file's name says that it holds a table."""
    return _ending(path) in (*DELIMITED, *JSON, *PARQUET)


def table_stem(path: Path) -> str:
    """The name without its format: "train" for train.csv.gz."""
    return _unpacked(path).stem


def _unpacked(path: Path) -> Path:
    return Path(path.stem) if path.suffix.lower() == ".gz" else path


def _ending(path: Path) -> str:
    return _unpacked(path).suffix.lower()


def _read_parquet(path: Path) -> Sheet:
    arrow, parquet = (import_extra(module, "parquet") for module in ("pyarrow", "pyarrow.parquet"))

    def read(part: Any) -> Any:
        try:
            with parquet.ParquetFile(path) as file:
                return part(file)
        except (OSError, ValueError, OverflowError, arrow.ArrowException) as error:
            raise UserError(f"Cannot read {path} as Parquet ({error}). Write it again.") from error

    def column(at: int) -> list[Any]:
        return list(read(lambda file: file.read([headings[at]]).column(0).to_pylist()))

    headings, count = read(lambda file: (file.schema_arrow.names, file.metadata.num_rows))
    check_shape(path, count, len(headings))
    return Sheet(path, headings, "row", range(1, count + 1), column)
