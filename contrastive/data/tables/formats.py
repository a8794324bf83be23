"""Reading a CSV, TSV, JSON Lines or Parquet file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from contrastive.data.tables.csv_file import CsvFile
from contrastive.data.tables.sheet import Sheet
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
        return _read_json(path)
    file = CsvFile(path, [*map(str, wanted), *usual], strip)
    rows = list(file)
    lines = [row.line for row in rows]
    return Sheet(path, file.headings, "line", lines, lambda at: [row.cells[at] for row in rows])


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


def _read_json(path: Path) -> Sheet:
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {path} ({error}). Name a file of JSON in UTF-8.") from error
    unit = "row" if text.lstrip().startswith("[") else "line"
    records = dict(enumerate(_parse(text, path, 1), 1) if unit == "row" else _lines(text, path))
    for place, record in records.items():
        if not isinstance(record, dict):
            raise UserError(
                f"In {path}, {unit} {place} is not an object. Write each pair like "
                '{"query": ..., "key": ...}.'
            )
    headings = list({heading: None for record in records.values() for heading in record})
    rows = records.values()
    return Sheet(path, headings, unit, [*records], lambda at: [r.get(headings[at]) for r in rows])


def _lines(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    # Not splitlines(), which also splits at characters that JSON allows inside a string.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line := line.strip().removeprefix("\ufeff"):
            yield number, _parse(line, path, number)


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"Line {first_line + error.lineno - 1} of {path} is not JSON ({error.msg}). "
            "Write one whole object on each line."
        ) from error


def _read_parquet(path: Path) -> Sheet:
    arrow, parquet = (import_extra(module, "parquet") for module in ("pyarrow", "pyarrow.parquet"))

    def read(part: Any) -> Any:
        try:
            with parquet.ParquetFile(path) as file:
                return part(file)
        except (OSError, arrow.ArrowException) as error:
            raise UserError(f"Cannot read {path} as Parquet ({error}). Write it again.") from error

    def column(at: int) -> list[Any]:
        return list(read(lambda file: file.read([headings[at]])[headings[at]].to_pylist()))

    headings, count = read(lambda file: (file.schema_arrow.names, file.metadata.num_rows))
    return Sheet(path, headings, "row", range(1, count + 1), column)
