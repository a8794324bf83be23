"""Finding the table in rows of cells: its header, or that it has none, and the rows of data."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, takewhile
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from contrastive.data.tables.cells import BadCell
from contrastive.data.tables.quantities import GAP, as_numbers
from contrastive.data.tables.sheet import Sheet, check_shape, heading_key, position_of
from contrastive.errors import UserError

Cells = list[str]  # one row's

LINES_SEARCHED = 50  # for the header, which may stand below a title and notes
NUMBER = re.compile(r"[-+]?+(?:\d++[.,]?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+")
FILE_NAME = re.compile(r"\.[a-z][a-z0-9]{2,3}(#\d++)?$", re.IGNORECASE)
FOOTER = re.compile(r"```|\(\d++ rows?(?: affected)?\)|\x1a")  # of Markdown, SQL shells and DOS
TOTAL = re.compile(r"(?:grand)?totals?|sum|summe|gesamt|totaal|totale|итого|合计|合計")


class Header(NamedTuple):
    headings: list[str]  # "0", "1", ... if there is no header
    exists: bool
    start: int  # how many lines come before the first row
    warnings: list[str]


class HeaderMatch(NamedTuple):
    """Of two, the greater is the likelier header."""

    headings: int  # how many of those expected it holds
    rows: int  # how many lines are as wide as it is
    minus_line: int  # the earliest wins a tie


def names_among(wanted: Sequence[str], rows: Sequence[Cells]) -> list[str]:
    """The `wanted` columns that are no positions in a table of these rows."""
    width = max(map(len, rows), default=0)
    return [name for name in wanted if position_of(name, width) is None]


def match_header(rows: Sequence[Cells], names: Sequence[str], usual: Sequence[str]) -> HeaderMatch:
    """The line that holds the most of the `names` and `usual` headings."""
    named, expected = set(map(heading_key, names)), set(map(heading_key, [*names, *usual]))
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    best = HeaderMatch(0, 0, 0)
    for line, cells in enumerate(rows if expected else ()):
        filled = list(filter(None, cells))
        # Among the rows, a word such as "class" is a value.
        sought = named if _lies_below_rows(rows, line) else expected
        found = len(sought.intersection(map(heading_key, set(filled))))
        # A title can hold a heading's word too, but is seldom as wide as the rows.
        best = max(best, HeaderMatch(found, widths[len(cells)] if len(filled) > 1 else 0, -line))
    return best


def find_header(
    path: Path, rows: Sequence[Cells], wanted: Sequence[str], usual: Sequence[str]
) -> Header:
    """Among a file's first `rows`, whose cells have no spaces around them.

    If only positions are wanted, a row may hold the `usual` words too, so they are not sought.
    """
    if not (table := rows_alike(rows)):
        return Header([], False, len(rows), [])
    names = names_among(wanted, list(table.values()))
    by_position = bool(wanted) and not names
    if not by_position and (match := match_header(rows, names, usual)).headings:
        line, exists = -match.minus_line, True
        if _lies_below_rows(rows, line):
            raise UserError(
                f"The names of the columns are in line {line + 1} of {path}, below lines that "
                "look like rows. If they are rows, name the columns as the first line does. If "
                "they are notes, put an empty line below them."
            )
    elif (below_notes := _words_on_numbers(table)) is not None:
        line, exists = below_notes, True
    else:
        line, body = min(table), list(table.values())
        exists = _tops_columns(body, wanted, usual) if by_position else not _holds_data(body[0])
    cells = rows[line]
    check_shape(path, columns=len(cells))
    shown = ", ".join(f"{position} is {cell[:30]!r}" for position, cell in enumerate(cells[:6]))
    if not exists:
        start = next(at for at in range(line + 1) if at == line or not _is_note(rows[at], cells))
        warning = (
            f"{path} is read without a header. Columns count from 0: in line {line + 1}, {shown}."
        )
        if any(map(any, rows[:start])):
            warning += f" What stands above line {start + 1} is taken for comments."
        if not _holds_data(cells):
            warning += " If that line is a header, name the columns by it."
        return Header([*map(str, range(len(cells)))], False, start, [warning])
    warnings = []
    if by_position or (len(cells) > 1 and all(map(NUMBER.fullmatch, cells))):
        warnings.append(
            f"Line {line + 1} of {path} is taken for its header: {shown}. If it is a row, add a "
            "header above it."
        )
    return Header(cells, True, line + 1, warnings)


def sheet_below(
    path: Path, header: Header, unit: str, rows: Iterable[tuple[int, Sequence[str]]]
) -> Sheet:
    """The table of these numbered rows, less blanks, repeats of the header, units and totals."""
    width, keys = len(header.headings), _keys(header.headings)
    places, numbers, table = [], [], []
    not_blank = (row for row in rows if row[1] and not (len(row[1]) == 1 and row[1][0].isspace()))
    for number, (place, cells) in enumerate(not_blank):
        if len(cells) > width and "".join(cells[width:]).strip():
            raise UserError(
                f"{unit.capitalize()} {place} of {path} has more cells than "
                f"{'the header' if header.exists else 'the first rows'}. Put quotes around any "
                "cell that holds the delimiter, or give every column a heading."
            )
        if not any(map(str.strip, cells)):
            continue
        if not (
            header.exists and heading_key(cells[0].strip()) == keys[0] and _keys(cells) == keys
        ):
            places.append(place)
            numbers.append(number)
            table.append(cells if len(cells) >= width else (*cells, *[""] * (width - len(cells))))
    warnings = list(header.warnings)
    while table and is_footer(table[-1]):
        del places[-1], numbers[-1], table[-1]
    if header.exists and _is_units(table[:LINES_SEARCHED]):
        warnings.append(f"Passed over {unit} {places[0]} of {path}, which holds units.")
        del places[0], numbers[0], table[0]
    if _ends_in_totals(table):
        warnings.append(f"Passed over {unit} {places[-1]} of {path}, which holds totals.")
        del places[-1], numbers[-1], table[-1]

    def column(at: int) -> Cells:
        return [cells[at] for cells in table]

    return Sheet(path, header.headings, unit, places, column, warnings, numbers=numbers)


def rows_alike(rows: Sequence[Cells]) -> dict[int, Cells]:
    """By their lines, the rows of the commonest width, without comments and titles."""
    filled = {line: cells for line, cells in enumerate(rows) if any(cells)}
    filled = {line: cells for line, cells in filled.items() if not is_comment(cells)} or filled
    widths = Counter(map(len, filled.values()))
    if 2 * widths[1] < widths.total():
        del widths[1]
    width = max(widths, key=widths.__getitem__, default=0)
    alike = {line: cells for line, cells in filled.items() if len(cells) == width}
    titles = set(takewhile(lambda line: _is_note(alike[line], alike[max(alike)]), alike))
    return {line: cells for line, cells in alike.items() if line not in titles} or alike


def is_comment(cells: Cells) -> bool:
    return cells in (["#"], ["%"]) or "".join(cells[:1]).startswith(("# ", "% ", "sep="))


def is_footer(cells: Sequence[str]) -> bool:
    return bool(FOOTER.fullmatch(" ".join(cells).strip()))


def numeric_columns(table: Sequence[Cells]) -> list[bool]:
    """For each column, whether it has numbers and nothing else but gaps."""
    columns = (
        [cell for cell in column if not GAP.fullmatch(cell)] for column in zip(*table, strict=False)
    )
    return [bool(cells) and all(map(NUMBER.fullmatch, cells)) for cells in columns]


def _is_note(cells: Cells, row: Cells) -> bool:
    """Whether a line above `row` is blank, a comment, or a title where that has several cells."""
    if not any(cells) or is_comment(cells):
        return True
    is_alone = not any(cells[1:]) and not NUMBER.fullmatch(cells[0])
    return is_alone and (len(cells) < len(row) or sum(map(bool, row)) > 2)


def _lies_below_rows(rows: Sequence[Cells], line: int) -> bool:
    """Whether the two lines above are full rows, as wide as this one."""
    above, width = rows[max(0, line - 2) : line], len(rows[line])
    full = [cells for cells in above if len(cells) == width and all(cells)]
    return width > 1 and len(full) == 2 and not any(map(is_comment, full))


def _words_on_numbers(table: dict[int, Cells]) -> int | None:
    """The line whose words head columns of numbers: the first, or one below notes."""
    usual = median_low(sum(map(bool, cells)) for cells in table.values())
    full = {line for line, cells in table.items() if sum(map(bool, cells)) >= usual}
    for line in sorted({min(table)} | {line for line in full if line - 1 not in full}):
        below = [cells for other, cells in table.items() if other > line and cells != table[line]]
        numeric = numeric_columns(below[1:] if line in full and _is_units(below) else below)
        above = (compress(cells, numeric) for other, cells in table.items() if other < line)
        if any(numeric) and any(all(map(NUMBER.fullmatch, cells)) for cells in above):
            break  # the rows have begun
        tops = list(compress(table[line], numeric))
        if any(map(NUMBER.fullmatch, tops)):  # a word beside a number is only a bad cell
            break
        if any(map(_is_word, tops)):
            return line
    return None


def _tops_columns(table: list[Cells], positions: Sequence[str], usual: Sequence[str]) -> bool:
    """Whether the first of these rows is a header, though no heading was named."""
    first, numeric = table[0], numeric_columns(table[1:])
    if set(map(heading_key, usual)) & set(map(heading_key, first)):
        return True
    numbered = [*map(str, range(len(first)))]
    if first in (numbered, ["", *numbered[:-1]]):  # as pandas heads columns without names
        return len(first) > 2 or not numeric or not all(numeric)  # 0,1 also starts a list of edges
    return len(table) > 1 and all(n in first and not numeric[first.index(n)] for n in positions)


def _holds_data(cells: Cells) -> bool:
    return any(NUMBER.fullmatch(cell) or FILE_NAME.search(cell) for cell in cells)


def _is_word(cell: str) -> bool:
    is_gap = GAP.fullmatch(cell) or heading_key(cell) in ("inf", "infinity")
    return cell[:1].isalpha() and not is_gap


def _is_units(table: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has only such as kg or [m/s], above columns that start with digits."""
    if len(table) < 3 or len(table[0]) < 2:
        return False
    units = 0
    for top, *below in zip(*([cell.strip() for cell in row] for row in table), strict=False):
        values = [cell for cell in below if not GAP.fullmatch(cell)]
        if GAP.fullmatch(top):
            units += top == "-"  # that of a pure number
            continue
        if len(top) > 24 or re.match(r"\W{0,2}\d(?!/)", top):
            return False
        if values and all(re.match(r"\W{0,2}\d", cell) for cell in values):
            units += 1
        elif not re.fullmatch(r"\[.*\]|\(.*\)", top) or any(v[0] in "[(" for v in values):
            return False
    return units > 0


def _ends_in_totals(table: Sequence[Sequence[str]]) -> bool:
    """Whether the last row says "Total", and leaves out cells or holds a column's sum."""
    last = [cell.strip() for cell in table[-1]] if len(table) > 2 else []
    word, *rest = [at for at, cell in enumerate(last) if cell] or [0]
    if not rest or not TOTAL.fullmatch(heading_key(last[word])):
        return False
    if not all(re.match(r"\W{0,2}\d", last[at]) for at in rest):
        return False
    if any(row[word].strip() == last[word] for row in table[:-1]):
        return False
    has_gaps = any(above.strip() and not cell for above, cell in zip(table[-2], last, strict=False))
    return has_gaps or any(_is_sum([row[at] for row in table]) for at in rest)


def _is_sum(cells: Sequence[str]) -> bool:
    """Whether the last cell is the sum of the others."""
    try:
        *numbers, total = (number or 0.0 for number in as_numbers([c.strip() for c in cells]))
    except BadCell:
        return False
    terms = [number for number in numbers if number and not math.isnan(number)]
    return len(terms) > 1 and math.isclose(sum(terms), total, rel_tol=1e-3)


def _keys(cells: Sequence[str]) -> list[str]:
    """What a header keeps when files are joined, whatever its case and trailing delimiters."""
    keys = [heading_key(cell.strip()) for cell in cells]
    while keys and not keys[-1]:
        keys.pop()
    return keys
