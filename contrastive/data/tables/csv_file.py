"""Reading delimited text, such as CSV and TSV files, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from contrastive.data.tables.header import (
    LINES_SEARCHED,
    NUMBER,
    Cells,
    Header,
    find_header,
    is_comment,
    is_footer,
    match_header,
    names_among,
    numeric_columns,
    rows_alike,
    sheet_below,
)
from contrastive.data.tables.quantities import find_decimal_mark
from contrastive.data.tables.sheet import (
    MAX_CELL_LENGTH,
    Sheet,
    cell_too_long,
    check_shape,
    heading_key,
)
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError
from contrastive.runtime.terminal import track

# The line on which it starts, from 1, and its cells. The garbage collector passes over tuples.
Row = tuple[int, tuple[str, ...]]

SPACES, WHOLE_LINE = " ", "\n"  # any run of spaces and tabs parts cells; nothing does
COMMONEST_FIRST = (",", ";", "\t", "|", "::")  # as a delimiter
RAREST_FIRST = ("\t", "::", ";", "|", ",")  # inside a cell
BETWEEN_SPACES = re.compile(r'"((?:[^"]|"")*+)"(?!\S)|(\S++)')
CHARACTERS_SEARCHED = 100_000  # of each line, for the delimiter
CELLS_SAMPLED = 10_000  # for the decimal mark


def read_csv(
    path: Path, wanted: Sequence[str], usual: Sequence[str], encoding: str | None, strip: bool
) -> Sheet:
    """Cells are exact text, with "\\n" for line ends. `strip` removes spaces around them."""
    text = read_text(path, encoding)
    check_shape(path, rows=text.count("\n") - 1)
    lines = io.StringIO(text).readlines()
    del text
    csv.field_size_limit(MAX_CELL_LENGTH)
    top = lines[:LINES_SEARCHED]
    delimiter = _find_delimiter([line[:CHARACTERS_SEARCHED] for line in top], wanted, usual)
    header = find_header(path, [_cells_of(line, delimiter) for line in top], wanted, usual)
    # Spaces around a delimiter belong to the cells, unless the header has them too.
    is_padded = strip or (header.exists and f"{delimiter} " in lines[header.start - 1])
    rows = _Parser(path, lines, header, delimiter, is_padded).rows()
    del lines
    if is_padded:
        rows = [(line, tuple(map(str.strip, cells))) for line, cells in rows]
    sheet = sheet_below(path, header, "line", track(rows, f"Reading {path.name}", len(rows)))
    step = len(rows) * len(header.headings) // CELLS_SAMPLED + 1
    kept = range(sheet.places[0], sheet.places[-1] + 1) if sheet.places else ()
    sample = [cells for line, cells in rows[::step] if line in kept]
    sheet.decimal_mark = find_decimal_mark(zip_longest(*sample, fillvalue=""), delimiter)
    return sheet


def _find_delimiter(lines: Sequence[str], wanted: Sequence[str], usual: Sequence[str]) -> str:
    """The one that shows the most of the headings, or else that parts the most lines alike."""
    readings = {
        delimiter: [_cells_of(line, delimiter) for line in lines]
        for delimiter in (*COMMONEST_FIRST, SPACES)
    }
    tables = {delimiter: list(rows_alike(rows).values()) for delimiter, rows in readings.items()}
    names = names_among(wanted, [cells for table in tables.values() for cells in table[:1]])
    if names or not wanted:
        matches = {one: match_header(readings[one], names, usual)[:2] for one in COMMONEST_FIRST}
        if max(matches.values())[0]:
            return max(matches, key=matches.__getitem__)
        if names and match_header(readings[SPACES], names, ()).headings == len(set(names)):
            return SPACES
    parted = {one: len(tables[one]) for one in RAREST_FIRST if _width(tables[one]) > 1}
    best = max(parted, key=parted.__getitem__, default=WHOLE_LINE)
    positions = [int(name) for name in wanted if name not in names]
    if wanted and not names and not any(positions):  # a line may be one text, vector or basket
        return best
    rows = [cells for cells in readings[SPACES] if cells and not is_comment(cells)]
    if not any(positions) and _is_one_column_of_numbers(rows):
        return WHOLE_LINE
    if len(tables[SPACES]) == len(rows) and _width(rows) > 1:
        numeric = numeric_columns(rows[1:] or rows)
        lacks_columns = max(_width(tables.get(best, ())), 1) <= max(positions, default=0)
        is_ragged = parted.get(best, 0) < len(rows)
        has_decimal_commas = best == "," and all(line.count(",") > 1 for line in lines[-1:])
        if lacks_columns or (best == WHOLE_LINE and any(numeric)):
            return SPACES
        if all(numeric) and (is_ragged or has_decimal_commas) and ", " not in lines[-1]:
            return SPACES
    if best == WHOLE_LINE and not positions and any(line.startswith('"') for line in lines):
        return ","
    return best


def _width(table: Sequence[Cells]) -> int:
    return len(table[0]) if table else 0


def _is_one_column_of_numbers(rows: Sequence[Cells]) -> bool:
    """Whether one word heads numbers, whose commas then mark decimals."""
    if len(rows) < 2 or len(rows[0]) > 1 or not rows[0][0].isidentifier():
        return False
    return all(len(cells) == 1 and NUMBER.fullmatch(cells[0]) for cells in rows[1:])


def _cells_of(line: str, delimiter: str) -> Cells:
    """Of one line by itself, without the spaces around them."""
    if delimiter in (SPACES, WHOLE_LINE, "::"):
        cells = _split(line, delimiter)
    else:
        line = line[:MAX_CELL_LENGTH]
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip("\ufeff").strip() for cell in cells]


def _split(line: str, delimiter: str) -> Cells:
    """Quotes are text, unless spaces part the cells."""
    if delimiter != SPACES:
        return line.removesuffix("\n").split(delimiter)
    if '"' in line:
        cells = [bare or quoted.replace('""', '"') for quoted, bare in BETWEEN_SPACES.findall(line)]
    else:
        cells = line.split()
    if len(cells) > 1 and cells[0] in ("#", "%"):  # a comment, or NumPy's header
        cells[:2] = [" ".join(cells[:2])]
    return cells


@dataclass
class _Parser:
    """The rows below a header. It adds to the header's warnings."""

    path: Path
    lines: list[str]
    header: Header
    delimiter: str
    is_padded: bool

    def rows(self) -> list[Row]:
        if self.delimiter == SPACES:
            return self._complete(self._unquoted(), "Write NA in each gap.")
        if self.delimiter in (WHOLE_LINE, "::"):
            return self._unquoted()
        try:
            rows = self._quoted()
        except UserError:
            if self.delimiter != "\t":
                raise
            rows = self._unquoted()  # in most TSV files a quote is only text
            quoted = [(line, cells) for line, cells in rows if '"' in "".join(cells)]
            self._complete(quoted, "If a quoted cell spans lines there, pair up the file's quotes.")
            return rows
        if not (span := self._stray_quotes(rows)):
            return rows
        fault = f"A quote opens on line {span[0]} of {self.path} and closes on line {span[1]}"
        width = len(self.header.headings)
        if self.delimiter != "\t" or any(line.count("\t") >= width for line in self.lines):
            raise UserError(
                f"{fault}, but the lines between look like rows. Put quotes around both cells, and "
                'write a quote inside a cell as "".'
            )
        self.header.warnings.append(f"{fault}. Those lines are rows, so quotes are read as text.")
        return self._unquoted()

    def _complete(self, rows: list[Row], remedy: str) -> list[Row]:
        width = len(self.header.headings)
        for line, cells in rows:
            if 0 < len(cells) < width and not is_footer(cells):
                raise UserError(
                    f"Line {line} of {self.path} has {len(cells)} of {width} cells. {remedy}"
                )
        return rows

    def _stray_quotes(self, rows: list[Row]) -> tuple[int, int] | None:
        """The first and last line of a cell that two stray quotes have made of rows.

        Such lines have as many cells as the header, and those look like their columns' others.
        Where no column is regular enough to tell, a few lines are more likely one true cell.
        """
        ends = [line - 1 for line, _ in rows[1:]] + [len(self.lines)]
        spans = [(row, end) for row, end in zip(rows, ends, strict=False) if end > row[0]]
        if not spans:
            return None
        width = len(self.header.headings)
        sample = [cells for _, cells in rows[:: len(rows) // 1000 + 1] if len(cells) == width]
        shapes = [set(map(_shape, column)) for column in zip(*sample, strict=True)]
        regular = [at for at, found in enumerate(shapes) if len(found) <= max(1, len(sample) / 2)]
        suspects = []
        for (first, cells), last in spans:
            telling = [at for at in regular if at < len(cells) and "\n" not in cells[at]]
            lines = [line for line in self.lines[first - 1 : last] if line.strip()]
            fitting = sum(
                len(parts) == width and all(_shape(parts[at]) in shapes[at] for at in telling)
                for parts in (line.split(self.delimiter) for line in lines)
            )
            if fitting > 0.75 * len(lines):
                if telling:
                    return first, last
                if len(lines) > 3 or self.delimiter == "\t":
                    suspects.append((first, last))
        # A program that quotes cells of several lines leaves no stray quotes, so most must seem so.
        return suspects[0] if 2 * len(suspects) > len(spans) else None

    def _unquoted(self) -> list[Row]:
        numbered = enumerate(self._tracked(self.lines), self.header.start + 1)
        rows = [(number, tuple(_split(line, self.delimiter))) for number, line in numbered]
        if max(map(len, self.lines), default=0) > MAX_CELL_LENGTH:
            for line, cells in rows:
                if max(map(len, cells), default=0) > MAX_CELL_LENGTH:
                    raise cell_too_long(self.path, line)
        return rows

    def _quoted(self) -> list[Row]:
        try:
            return self._parse(self.lines)
        except UserError:
            if not self.is_padded:
                raise
        # The parser allows no space after a closing quote.
        padding = re.compile(f'" ++(?={re.escape(self.delimiter)}|$)')
        return self._parse(padding.sub('"', line) for line in self.lines)

    def _parse(self, lines: Iterable[str]) -> list[Row]:
        reader = csv.reader(
            self._tracked(lines),
            delimiter=self.delimiter,
            skipinitialspace=self.is_padded,
            strict=True,
        )
        rows, line = [], self.header.start + 1
        try:
            for cells in reader:
                rows.append((line, tuple(cells)))
                line = self.header.start + 1 + reader.line_num
        except csv.Error as error:
            if "field limit" in str(error):
                raise cell_too_long(self.path, line) from error
            last = self.header.start + reader.line_num
            where = f"line {line}, in a row that runs to line {last}"
            raise UserError(
                f"Cannot read {self.path} at {where if last > line else f'line {line}'}: {error}. "
                'Close the quote that opens there, and write any quote inside a cell as "".'
            ) from error
        return rows

    def _tracked(self, lines: Iterable[str]) -> Iterator[str]:
        """Those below the header."""
        start, title = self.header.start, f"Parsing {self.path.name}"
        return track(islice(lines, start, None), title, len(self.lines) - start)


def _shape(cell: str) -> str:
    """What the numbers, dates or ids of one column have in common."""
    return re.sub(r"\d++", "0", heading_key(cell[:100].strip()))
