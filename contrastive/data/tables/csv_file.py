"""Reading CSV and TSV files as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from contrastive.errors import UserError

DELIMITERS = ",;\t|"
# Each encoding's rank: in a short table, UTF-8 can also pass for Windows-1252, and that for UTF-16.
ENCODINGS = {"utf_8": 0, "cp1252": 1, "utf_16": 2, "utf_16_le": 2, "utf_16_be": 2}
LINES_SEARCHED = 50  # for the header, which may stand below a title and notes
MAX_CELL_LENGTH = 2**31 - 1


class Row(NamedTuple):
    line: int  # the line of the file on which the row starts, from 1
    cells: list[str]  # one for each heading


class CsvFile:
    """A delimited text file. Iterating gives the rows below the header, with cells as exact text.

    The header is the line that holds the most of the `expected` headings. Lines above it, blank
    rows and repeats of the header are passed over. Line ends inside a quoted cell become "\\n".
    With `strip`, cells lose the spaces around them.
    """

    def __init__(self, path: Path, expected: Iterable[str] = (), strip: bool = False) -> None:
        self.path = path
        self._lines = io.StringIO(read_text(path), newline=None).readlines()
        self._start, self.delimiter = _find_header(self._lines, set(map(heading_key, expected)))
        header = "".join(self._lines[self._start : self._start + 1])
        self.headings = [cell.strip("\ufeff").strip() for cell in _cells(header, self.delimiter)]
        # Spaces around a delimiter belong to the cells, unless the header has them too.
        self._is_padded = strip or f"{self.delimiter} " in header

    def column(self, heading: str) -> int | None:
        """The position of `heading`: as it is spelled, or else in any case and spacing."""
        for key in (str, heading_key):
            found = [i for i, other in enumerate(self.headings) if key(other) == key(heading)]
            if len(found) > 1:
                raise UserError(f"{self.path} has {len(found)} columns {heading!r}. Rename one.")
            if found:
                return found[0]
        return None

    def __iter__(self) -> Iterator[Row]:
        width, header = len(self.headings), list(map(heading_key, self.headings))
        for line, cells in self._records():
            if any(cell.strip() for cell in cells[width:]):
                raise UserError(
                    f"Line {line} of {self.path} has more cells than the header. Put quotes around "
                    f"any cell that holds {self.delimiter!r}, or give every column a heading."
                )
            cells = cells[:width] + [""] * (width - len(cells))
            is_header = all(map(str.__eq__, map(heading_key, cells), header))  # in joined files
            if not is_header and any(cell.strip() for cell in cells):
                yield Row(line, [cell.strip() for cell in cells] if self._is_padded else cells)

    def _records(self) -> list[Row]:
        try:
            return self._parse(quoting=csv.QUOTE_MINIMAL)
        except UserError:
            if self.delimiter != "\t":
                raise
            return self._parse(quoting=csv.QUOTE_NONE)  # in most TSV files a quote is only text

    def _parse(self, quoting: Any) -> list[Row]:
        csv.field_size_limit(MAX_CELL_LENGTH)
        lines: Iterable[str] = islice(self._lines, self._start + 1, None)
        if self._is_padded:  # the parser allows no space after a closing quote
            padding = re.compile(f'" +(?={re.escape(self.delimiter)}|$)')
            lines = (padding.sub('"', line) for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=quoting,
            skipinitialspace=self._is_padded,
            strict=True,
        )
        rows, line = [], self._start + 2
        try:
            for cells in reader:
                rows.append(Row(line, cells))
                line = self._start + 2 + reader.line_num
        except csv.Error as error:
            raise UserError(
                f"Cannot read {self.path} at line {line}: {error}. Close the quote that opens "
                'there, and write any quote inside a cell as "".'
            ) from error
        return rows


def heading_key(heading: str) -> str:
    """What is left of a heading without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold()) or heading


def position_of(name: str, width: int) -> int | None:
    """The column, from 0, that a name such as "2" stands for in a table that wide."""
    return int(name) if re.fullmatch(r"0|[1-9][0-9]{0,8}", name) and int(name) < width else None


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252, as text."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Name a CSV or TSV file.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UserError(f"{path} is a workbook or an archive. Save the table as CSV.")
    # The library's default threshold is for prose, and a table is full of digits and symbols.
    readings = from_bytes(data, cp_isolation=[*ENCODINGS], threshold=2, preemptive_behaviour=False)
    if not readings:
        raise UserError(f"{path} is not text in a known encoding. Save the table as UTF-8 CSV.")
    return str(min(readings, key=lambda text: ENCODINGS[text.encoding])).removeprefix("\ufeff")


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(lines: list[str], expected: set[str]) -> tuple[int, str]:
    """The header's position among `lines`, and the delimiter."""
    best, header = (0, 0), (0, DELIMITERS[0])
    for delimiter in DELIMITERS:
        rows = [_cells(line, delimiter) for line in lines[:LINES_SEARCHED]]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        for position, cells in enumerate(rows):
            # A title can hold a heading's word too, but is seldom as wide as the rows.
            filled = [heading_key(cell) for cell in cells if cell.strip()]
            agreeing = widths[len(cells)] if len(filled) > 1 else 0
            if (score := (len(expected.intersection(filled)), agreeing)) > best:
                best, header = score, (position, delimiter)
    return header
