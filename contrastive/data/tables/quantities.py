"""Columns of numbers and of times, as people and spreadsheets write them."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from contrastive.data.tables.cells import NO_VALUE, BadCell

PLAIN = str.maketrans("\u2212", "-", "$€£¥% \xa0\u202f\0")
PLAIN |= {code + 0xFEE0: code for code in b"0123456789.,+-"}  # as East Asian keyboards type them
COMMA_GROUPS = re.compile(r"[-+]?+[1-9]\d{0,2}+(?:,\d{3})++(?:\.\d*+)?+")  # 1,234,567.5
DECIMAL_COMMA = re.compile(r"[-+]?+(?:[1-9]\d{0,2}+(?:\.\d{3})++|\d++),\d++(?:[eE][-+]?+\d++)?+")
DATES = (
    *("%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%d-%b-%Y", "%d-%b-%y"),
)
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def as_numbers(cells: Sequence[str]) -> list[float | None]:
    """Each cell's number, NaN where it is missing, or None for a word.

    The whole column decides whether a comma marks decimals or thousands.
    """
    bare = [cell.translate(PLAIN) for cell in cells]
    commas = {cell: row for row, cell in reversed(list(enumerate(bare))) if "," in cell}
    groups, decimals = (set(filter(p.fullmatch, commas)) for p in (COMMA_GROUPS, DECIMAL_COMMA))
    has_points = any(re.search(r"\.(?!\d{3}(?!\d))", cell) for cell in bare) if commas else False
    if decimals - groups and not (groups - decimals or has_points):
        bare = [cell.replace(".", "").replace(",", ".") for cell in bare]
    elif (groups - decimals or has_points) and not decimals - groups:
        bare = [cell.replace(",", "") if cell in groups else cell for cell in bare]
    elif groups or decimals:
        row = min(commas[cell] for cell in groups | decimals)
        raise BadCell("has a comma that could mark decimals or thousands (write 1234.5)", row)
    found = zip(cells, bare, strict=True)
    return [math.nan if NO_VALUE.fullmatch(cell) else _number(plain) for cell, plain in found]


def as_times(cells: Sequence[str]) -> list[float]:
    """Numbers as they are, and dates in seconds. Those without a time zone are in UTC."""
    if gaps := [row for row, cell in enumerate(cells) if NO_VALUE.fullmatch(cell)]:
        raise BadCell("has no time", gaps[0])
    if not cells or _number(cells[0].replace(",", "")) is not None:
        numbers = as_numbers(cells)
        if None in numbers:
            raise BadCell("is not a number, as the first row's is", numbers.index(None))
        return numbers  # type: ignore[return-value]
    distinct, readings, furthest = list(dict.fromkeys(cells)), [], 0
    for parse in [datetime.fromisoformat, *map(_date_parser, DATES)]:
        dates: list[datetime] = []
        with suppress(ValueError):
            dates += map(parse, distinct)
        furthest = max(furthest, len(dates))
        if len(dates) == len(distinct):
            readings.append([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])
            if parse == datetime.fromisoformat:
                break
    if not readings:
        raise BadCell("is not a date like 2024-12-31", cells.index(distinct[furthest]))
    for cell, *times in zip(distinct, *readings, strict=True):
        if len(set(times)) > 1:
            fault = "could have the day or the month first (write dates like 2024-12-31)"
            raise BadCell(fault, cells.index(cell))
    seconds = dict(zip(distinct, readings[0], strict=True))
    return [seconds[cell] for cell in cells]


def _number(cell: str) -> float | None:
    with suppress(ValueError):
        if "_" not in cell and math.isfinite(number := float(cell)):
            return number
    return None


def _date_parser(date: str) -> Callable[[str], datetime]:
    def parse(cell: str) -> datetime:
        for clock in CLOCKS:
            with suppress(ValueError):
                return datetime.strptime(cell, date + clock)
        raise ValueError(cell)

    return parse
