"""Finding a text table's delimiter and its header, or that it has none."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from contrastive.data.tables.sheet import check_shape, heading_key, position_of

DELIMITERS = (",", ";", "\t", "|", "::")
RAREST_FIRST = ("\t", "::", ";", "|", ",")  # inside a cell
LINES_SEARCHED = 50  # for the header, which may stand below a title and notes
CHARACTERS_SEARCHED = 100_000  # of each line
NUMBER = re.compile(r"[-+]?+(?:\d++[.,]?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+")
NO_NUMBER = ("na", "nan", "null", "none", "inf", "infinity")
FILE_NAME = re.compile(r"\.[a-z][a-z0-9]{2,3}(#\d++)?$", re.IGNORECASE)


class Layout(NamedTuple):
    delimiter: str  # "\n" if each whole line is one cell
    headings: list[str]
    has_header: bool
    start: int  # how many lines come before the first row
    warnings: list[str]


def find_layout(
    path: Path, lines: Sequence[str], wanted: Sequence[str], usual: Sequence[str]
) -> Layout:
    """The header is the line that holds the most `wanted` and `usual` headings.

    If only positions are wanted, a row may hold such words too, so only the first can be a header.
    """
    starts = [line[:CHARACTERS_SEARCHED] for line in lines]
    delimiter, rows = _rows_alone(starts)
    table = list(rows.values())
    width = len(table[0]) if table else 0
    names = [name for name in wanted if position_of(name, width) is None]
    by_position = bool(wanted) and not names
    if by_position:
        at = min(rows)
        has_header = _tops_columns(table, wanted, usual)
    else:
        at, parted_by, matches = _search(starts, set(map(heading_key, [*names, *usual])))
        has_header = bool(matches) or not table or not _is_data(table)
        at, delimiter = (at, parted_by) if has_header else (min(rows), delimiter)
    if not lines:
        return Layout(delimiter, [], False, 0, [])
    cells = [cell.strip("\ufeff").strip() for cell in _cells(lines[at], delimiter)]
    width = len(cells) if has_header else max(width, len(cells))
    check_shape(path, columns=width)
    shown = ", ".join(f"{i} is {cell[:30]!r}" for i, cell in enumerate(cells[:6]))
    if not has_header:
        start = next(i for i, line in enumerate(lines) if i == at or not _is_comment(line))
        told = f"{path} is read without a header. Columns count from 0: in line {at + 1}, {shown}."
        told += f" The {start} lines at its top are taken for comments." * any(
            map(str.strip, lines[:start])
        )
        told += " If that line is a header, name the columns by it." * (not _is_data(table))
        return Layout(delimiter, [*map(str, range(width))], False, start, [told])
    warnings = []
    above = [_cells(line, delimiter) for line in starts[:at]]
    if by_position or (width > 1 and all(map(NUMBER.fullmatch, cells))):
        warnings.append(
            f"Line {at + 1} of {path} is taken for its header: {shown}. If it is a row, add a "
            "header above it."
        )
    elif width > 1 and sum(sum(map(bool, row)) == len(row) == width for row in above) > 1:
        warnings.append(
            f"Line {at + 1} of {path} is taken for its header, and the lines above it are passed "
            "over. If they are rows, name the columns as the first line does."
        )
    return Layout(delimiter, cells, True, at + 1, warnings)


def _search(lines: Sequence[str], expected: set[str]) -> tuple[int, str, int]:
    """The header's position among `lines`, the delimiter, and how many headings are expected."""
    best, header = (0, 0), (0, DELIMITERS[0])
    for delimiter in DELIMITERS:
        rows = [_cells(line, delimiter) for line in lines]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        for position, cells in enumerate(rows):
            # A title can hold a heading's word too, but is seldom as wide as the rows.
            filled = [cell for cell in cells if cell.strip()]
            agreeing = widths[len(cells)] if len(filled) > 1 else 0
            matches = len(expected.intersection(map(heading_key, set(filled))))
            if (matches, agreeing) > best:
                best, header = (matches, agreeing), (position, delimiter)
    return *header, best[0]


def _rows_alone(lines: Sequence[str]) -> tuple[str, dict[int, list[str]]]:
    """The delimiter that parts most lines alike, and the cells of those lines by position."""
    filled = {at: line for at, line in enumerate(lines) if line.strip()}
    filled = {at: line for at, line in filled.items() if not _is_comment(line)} or filled
    best: tuple[str, dict[int, list[str]]] = ("\n", {})
    for delimiter in RAREST_FIRST:
        rows = {at: [cell.strip() for cell in _cells(s, delimiter)] for at, s in filled.items()}
        widths = Counter(len(cells) for cells in rows.values() if len(cells) > 1 and any(cells))
        for width, count in widths.most_common(1):
            if count > len(best[1]) and 2 * widths.total() > len(rows):
                alike = {at: row for at, row in rows.items() if len(row) == width and any(row)}
                best = delimiter, alike
    return best if best[1] else ("\n", {at: [line.strip()] for at, line in filled.items()})


def _tops_columns(table: list[list[str]], positions: Sequence[str], usual: Sequence[str]) -> bool:
    """Whether the first of these rows is a header, though no heading was named."""
    first, numeric = table[0], _numeric_columns(table)
    if set(map(heading_key, usual)) & set(map(heading_key, first)) or _has_words_on_numbers(table):
        return True
    numbered = [*map(str, range(len(first)))]
    if first in (numbered, ["", *numbered[:-1]]):  # as pandas heads columns without names
        return len(first) > 2 or not all(numeric)  # 0,1 also starts many a list of edges
    return len(table) > 1 and all(n in first and not numeric[first.index(n)] for n in positions)


def _is_data(table: list[list[str]]) -> bool:
    """Whether the first of these rows looks like no header: it holds a number or a file's name."""
    is_plain = any(NUMBER.fullmatch(cell) or FILE_NAME.search(cell) for cell in table[0])
    return is_plain and not _has_words_on_numbers(table)


def _has_words_on_numbers(table: list[list[str]]) -> bool:
    """Whether words head the columns of numbers. A word beside a number is only a bad cell."""
    tops = list(compress(table[0], _numeric_columns(table)))
    words = [top for top in tops if top[:1].isalpha() and heading_key(top) not in NO_NUMBER]
    return bool(words) and not any(map(NUMBER.fullmatch, tops))


def _numeric_columns(table: list[list[str]]) -> list[bool]:
    """For each column, whether the cells below the first are numbers."""
    return [
        any(column[1:]) and all(NUMBER.fullmatch(cell) for cell in column[1:] if cell)
        for column in zip(*table, strict=True)
    ]


def _is_comment(line: str) -> bool:
    return line.startswith(("# ", "% ", "#\n", "%\n", "sep=")) or not line.strip()


def _cells(line: str, delimiter: str) -> list[str]:
    if len(delimiter) > 1 or delimiter == "\n":
        return line.removesuffix("\n").split(delimiter)
    line = line[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
