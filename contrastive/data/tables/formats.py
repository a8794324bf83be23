"""Reading the named columns of a CSV, TSV, JSON Lines or Parquet file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from contrastive.data.tables.csv_file import CsvFile, heading_key
from contrastive.errors import UserError, import_extra


class Sheet(NamedTuple):
    """Some columns of one file. Cells of CSV are strings; the other formats keep their types."""

    headings: list[str]  # of all its columns
    columns: dict[str, list[Any]]  # the wanted ones that it has, under the names asked for
    unit: str  # what `places` count: "line" or "row"
    places: Sequence[int]


def read_sheet(path: Path, wanted: Sequence[str]) -> Sheet:
    """The format follows the name's ending. Headings match in any letter case and spacing."""
    if path.suffix.lower() not in READERS:
        raise UserError(
            f"Cannot tell the format of {path}. Its extension must be one of {', '.join(READERS)}."
        )
    return READERS[path.suffix.lower()](path, wanted)


def _read_csv(path: Path, wanted: Sequence[str]) -> Sheet:
    file = CsvFile(path, wanted)
    positions = {name: at for name in wanted if (at := file.column(name)) is not None}
    rows = list(file) if positions else []
    columns = {name: [row.cells[at] for row in rows] for name, at in positions.items()}
    return Sheet(file.headings, columns, "line", [row.line for row in rows])


def _read_json(path: Path, wanted: Sequence[str]) -> Sheet:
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
    columns = {
        name: [record.get(heading) for record in records.values()]
        for name, heading in _matches(headings, wanted, path).items()
    }
    return Sheet(headings, columns, unit, list(records))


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


def _read_parquet(path: Path, wanted: Sequence[str]) -> Sheet:
    arrow, parquet = (import_extra(module, "parquet") for module in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path) as file:
            headings = file.schema_arrow.names
            found = _matches(headings, wanted, path)
            table = file.read(sorted(set(found.values())))
    except (OSError, arrow.ArrowException) as error:
        raise UserError(f"Cannot read {path} as Parquet ({error}). Write it again.") from error
    columns = {name: table[heading].to_pylist() for name, heading in found.items()}
    return Sheet(headings, columns, "row", range(1, table.num_rows + 1))


def _matches(headings: Sequence[str], wanted: Sequence[str], path: Path) -> dict[str, str]:
    """The heading of each wanted name that the file has."""
    found = {}
    for name in wanted:
        alike = [heading for heading in headings if heading_key(heading) == heading_key(name)]
        if len(alike) > 1 and name not in alike:
            raise UserError(f"{path} has the columns {' and '.join(alike)}. Name one exactly.")
        if alike:
            found[name] = name if name in alike else alike[0]
    return found


READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _read_csv),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _read_json),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
}
