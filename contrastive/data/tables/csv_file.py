"""Reading CSV and TSV files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from contrastive.data.tables.header import LINES_SEARCHED, find_layout
from contrastive.data.tables.sheet import check_shape, heading_key
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError

MAX_CELL_LENGTH = 100_000_000  # characters


class Row(NamedTuple):
    line: int  # the line of the file on which the row starts, from 1
    cells: list[str]  # it may have fewer than there are headings


class CsvFile:
    """A delimited text file: its `headings`, and the `rows` below them with cells as exact text.

    `wanted` and `usual` help to find the header. Lines above it, blank rows and repeats of it are
    passed over. Line ends inside a quoted cell become "\\n". With `strip`, cells lose the spaces
    around them.
    """

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str] = (),
        strip: bool = False,
        usual: Sequence[str] = (),
        encoding: str | None = None,
    ) -> None:
        self.path = path
        self.warnings: list[str] = []
        text = read_text(path, encoding, self.warnings.append)
        check_shape(path, rows=text.count("\n") - 1)
        lines = io.StringIO(text).readlines()
        del text
        csv.field_size_limit(MAX_CELL_LENGTH)
        layout = find_layout(path, lines[:LINES_SEARCHED], wanted, usual)
        self.headings, self.delimiter, self._start = layout.headings, layout.delimiter, layout.start
        self._has_header = layout.has_header
        self.warnings += layout.warnings
        # Spaces around a delimiter belong to the cells, unless the header has them too.
        header = lines[self._start - 1] if layout.has_header else ""
        self._is_padded = strip or f"{self.delimiter} " in header
        self.rows = list(self._data_rows(self._records(lines)))

    def cells(self, position: int) -> list[str]:
        return [cells[position] if position < len(cells) else "" for _, cells in self.rows]

    def _data_rows(self, records: Iterable[Row]) -> Iterator[Row]:
        width = len(self.headings)
        header = list(map(heading_key, self.headings))
        while header and not header[-1]:
            header.pop()
        for row in records:
            line, cells = row
            if len(cells) > width and "".join(cells[width:]).strip():
                above = "the header" if self._has_header else "the first rows"
                raise UserError(
                    f"Line {line} of {self.path} has more cells than {above}. Put quotes around "
                    f"any cell that holds {self.delimiter!r}, or give every column a heading."
                )
            if any(map(str.strip, cells)) and not (self._has_header and _repeats(header, cells)):
                yield Row(line, [cell.strip() for cell in cells]) if self._is_padded else row

    def _records(self, lines: list[str]) -> list[Row]:
        if len(self.delimiter) > 1 or self.delimiter == "\n":  # "::", or one column
            return self._split(lines)
        try:
            rows = self._parse(lines)
        except UserError:
            if self.delimiter != "\t":
                raise
            rows = self._split(lines)  # in most TSV files a quote is only text
            short = (row for row in rows if len(row.cells) < len(self.headings))
            if cut := next((row.line for row in short if '"' in "".join(row.cells)), None):
                self.warnings.append(
                    f"The quotes of {self.path} do not pair up, so they are read as text, and line "
                    f"{cut} lacks cells. If a quoted cell spans lines there, mend the quotes."
                )
            return rows
        if not (span := self._stray_quote_span(lines, rows)):
            return rows
        quote = f"A quote opens on line {span[0]} of {self.path} and closes on line {span[1]}"
        width = len(self.headings)
        if self.delimiter == "\t" and all(line.count("\t") < width for line in lines):
            self.warnings.append(
                f"{quote}. Those lines look like rows, so quotes are read as text."
            )
            return self._split(lines)
        self.warnings.append(
            f"{quote}, so those lines are read as one row. If they are several, put quotes around "
            'both cells, and write a quote inside a cell as "".'
        )
        return rows

    def _stray_quote_span(self, lines: list[str], rows: list[Row]) -> tuple[int, int] | None:
        """The first and last line of a cell that two stray quotes seem to have made of rows.

        A program that quotes cells of several lines leaves no stray quotes, so most must seem so.
        """
        ends = [row.line - 1 for row in rows[1:]] + [len(lines)]
        spans = [(row.line, end) for row, end in zip(rows, ends, strict=False) if end > row.line]
        suspects = []
        for first, last in spans:
            counts = [s.count(self.delimiter) + 1 for s in lines[first - 1 : last] if s.strip()]
            if counts.count(len(self.headings)) > 0.75 * len(counts):
                suspects.append((first, last))
        return suspects[0] if 2 * len(suspects) > len(spans) else None

    def _split(self, lines: list[str]) -> list[Row]:
        numbered = islice(enumerate(lines, 1), self._start, None)
        rows = [Row(n, line.removesuffix("\n").split(self.delimiter)) for n, line in numbered]
        if max(map(len, lines), default=0) > MAX_CELL_LENGTH:
            for row in rows:
                if max(map(len, row.cells)) > MAX_CELL_LENGTH:
                    raise self._too_long(row.line)
        return rows

    def _parse(self, lines: list[str]) -> list[Row]:
        try:
            return self._parse_strictly(lines)
        except UserError:
            if not self._is_padded:
                raise
        # The parser allows no space after a closing quote.
        padding = re.compile(f'" ++(?={re.escape(self.delimiter)}|$)')
        return self._parse_strictly(padding.sub('"', line) for line in lines)

    def _parse_strictly(self, lines: Iterable[str]) -> list[Row]:
        reader = csv.reader(
            islice(lines, self._start, None),
            delimiter=self.delimiter,
            skipinitialspace=self._is_padded,
            strict=True,
        )
        rows, line = [], self._start + 1
        try:
            for cells in reader:
                rows.append(Row(line, cells))
                line = self._start + 1 + reader.line_num
        except csv.Error as error:
            if "field limit" in str(error):
                raise self._too_long(line) from error
            last = self._start + reader.line_num
            where = f"line {line}" + f", in a row that runs to line {last}" * (last > line)
            raise UserError(
                f"Cannot read {self.path} at {where}: {error}. Close the quote that opens "
                'there, and write any quote inside a cell as "".'
            ) from error
        return rows

    def _too_long(self, line: int) -> UserError:
        return UserError(
            f"A cell on line {line} of {self.path} has more than {MAX_CELL_LENGTH:,} "
            "characters, which is the limit. Shorten it, or close a quote that was left open."
        )


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Whether a row is the header again, as in files that were joined."""
    return (
        len(cells) >= len(header) > 0
        and all(map(str.__eq__, map(heading_key, cells), header))
        and not any(map(str.strip, cells[len(header) :]))
    )
