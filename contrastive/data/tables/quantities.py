"""Columns of numbers and of times, as people and spreadsheets write them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from itertools import chain, pairwise

from contrastive.data.tables.cells import NO_VALUE, BadCell
from contrastive.data.tables.sheet import DecimalMark

# Beside numbers and times, more words mean a gap than beside classes.
GAP = re.compile(rf"{NO_VALUE.pattern}|(?i:none|nil|nat|missing|unknown)|\\N|\.|--|[\u2013\u2014]")
TO_ASCII = str.maketrans("\u2212\u2019\xa0\u202f\u2009", "-'   ", "\0")
TO_ASCII |= {code + 0xFEE0: code for code in b"0123456789.,+-%"}  # as East Asian keyboards type
SYMBOL = re.compile(r" ?(?:[A-Z]{0,2}\$|[€£¥₹₽₩%]|\b(?:USD|EUR|GBP|CHF|JPY)\b) ?")
NUMERAL = re.compile(
    r"(?P<sign>[-+(]?+) ?+(?P<digits>[.,]?+\d(?:[\d.,]|[ '](?=\d{3}(?!\d)))*+(?:[eE][-+]?+\d++)?+)"
    r" ?+(?P<unit>(?:[^\W\d_]|°)[^\d\s()]{0,11}+)?+(?P<end>[-)]?+)"
)
SIGNS = {("", ""): "", ("+", ""): "", ("-", ""): "-", ("", "-"): "-", ("(", ")"): "-"}
WHOLE = r"(?:[1-9]\d{{0,2}}+(?:{0}\d{{3}})++|[1-9]\d?+(?:{0}\d\d(?={0}))++{0}\d{{3}}|\d*+)"
WITH_POINT = re.compile(rf"-?+{WHOLE.format(',')}(?:\.\d*+)?+(?:[eE][-+]?+\d++)?+")  # 1,234.5
WITH_COMMA = re.compile(rf"-?+{WHOLE.format('[.]')}(?:,\d++)?+(?:[eE][-+]?+\d++)?+")  # 1.234,5
PLAIN = re.compile(r"-?+\d++(?:\.\d++)?+")
EITHER_MARK = re.compile(r"-?+[1-9]\d{0,2}+[.,]\d{3}")
AMBIGUOUS_MARK = "has a {} that could mark decimals or thousands (write 1234.5, and 1.2 for 1.200)"

DATES = (
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%Y-%m", "%Y年%m月%d日"),
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%b %d %Y"),
)
CLOCK = r"(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
TIME_OF_DAY = re.compile(
    rf"(?:[ T_:]|, ){CLOCK} ?(?P<half>[AP]M)? ?(?:Z|UTC|GMT)? ?"
    r"(?:(?P<east>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?(?: UTC)?$",
    re.IGNORECASE,
)
DURATION = re.compile(rf"(?:(?P<days>-?\d{{1,6}}) days?,? \+?)?{CLOCK} ?(?P<half>[AP]M)?", re.I)
WEEKDAY = re.compile(r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? ")
TIME_LIKE = re.compile(r"\d\D+\d|\d{8}")
LONGEST_TIME = 64  # characters
HOUR, DAY = 3600, 86_400


def as_numbers(cells: Sequence[str], decimal_mark: DecimalMark = None) -> list[float | None]:
    """Each cell's number, NaN where it is missing, or None for a word.

    The whole column decides what commas and points mean. Where it cannot, as with 1.200 and
    45.000 alone, the file's `decimal_mark` does.
    """
    if (plain := _plain_numbers(cells)) is not None:
        return plain
    filled = [cell for cell in dict.fromkeys(cells) if not GAP.fullmatch(cell)]
    numerals = _numerals(filled)
    marks = _marks_shown(numerals.values())
    if not marks and any(map(EITHER_MARK.fullmatch, numerals.values())):
        marks = _marks_possible(set(numerals.values()), decimal_mark)
    if len(marks) > 1 and 2 * len(numerals) > len(filled):
        cell = min(numerals, key=lambda cell: [mark not in numerals[cell] for mark in ",."])
        fault = AMBIGUOUS_MARK.format("comma" if "," in numerals[cell] else "point")
        raise BadCell(fault, cells.index(cell))
    numbers: dict[str, float | None] = dict.fromkeys(filled)
    for cell, numeral in numerals.items():
        if marks == {","}:
            numeral = numeral.replace(".", "").replace(",", ".")
        elif len(marks) < 2:
            numeral = numeral.replace(",", "")
        with suppress(ValueError):
            numbers[cell] = number if math.isfinite(number := float(numeral)) else None
    return [numbers.get(cell, math.nan) for cell in cells]


def find_decimal_mark(columns: Iterable[Sequence[str]], delimiter: str) -> DecimalMark:
    """What a file's columns of numbers show. Semicolons are the delimiter where it is a comma."""
    marks: set[str] = set()
    for cells in columns:
        filled = [cell for cell in set(map(str.strip, cells)) if not GAP.fullmatch(cell)]
        if len(numerals := _numerals(filled)) == len(filled):
            marks |= _marks_shown(numerals.values())
    if len(marks) == 1:
        return "," if "," in marks else "."
    return "either" if delimiter == ";" else None


def as_times(cells: Sequence[str], decimal_mark: DecimalMark = None) -> list[float]:
    """Numbers as they are, and dates and durations in seconds. Without a zone, a date is in UTC."""
    if gaps := [row for row, cell in enumerate(cells) if GAP.fullmatch(cell)]:
        raise BadCell("has no time", gaps[0])
    are_numbers = bool(_numerals(cells[:1]))
    times = as_numbers(cells, decimal_mark) if are_numbers else as_seconds(cells)
    if None in times:
        wanted = "a number, as the first row's is" if are_numbers else "a date like 2024-12-31"
        raise BadCell(f"is not {wanted}", times.index(None))
    known = [time for time in times if time is not None]
    if not are_numbers and cells and DURATION.fullmatch(cells[0]):
        for row, (before, time) in enumerate(pairwise(known), 1):
            if before - time > DAY / 2:
                raise BadCell("seems to be of the next day (add the date to each time)", row)
    return known


def as_seconds(cells: Sequence[str]) -> list[float | None]:
    """Each date or duration in seconds, NaN where it is missing, or None for any other cell.

    The whole column has one spelling of dates, which decides whether the day comes first.
    """
    filled = [cell for cell in dict.fromkeys(cells) if not GAP.fullmatch(cell)]
    candidates = [cell for cell in filled if len(cell) <= LONGEST_TIME and TIME_LIKE.search(cell)]
    readings: list[dict[str, float]] = []
    for parse in chain([_iso_seconds, _duration_seconds, _mail_seconds], map(_date_parser, DATES)):
        if len(reading := _read_times(candidates, parse)) > max(map(len, readings), default=0):
            readings = [reading]
        elif reading and len(reading) == len(readings[0]):
            readings.append(reading)
        if parse is _iso_seconds and len(reading) == len(candidates):
            break
    best, *others = readings or [{}]
    if len(best) == len(filled):
        for cell in filled:
            if any(other[cell] != best[cell] for other in others):
                fault = "could have the day or the month first (write dates like 2024-12-31)"
                raise BadCell(fault, cells.index(cell))
    seconds = dict.fromkeys(filled) | best
    return [seconds.get(cell, math.nan) for cell in cells]


def _plain_numbers(cells: Sequence[str]) -> list[float | None] | None:
    """Several times faster, for a column that a program wrote."""
    text = "".join(cells)
    if re.search(r"[^-+.0-9eE]", text):
        return None
    if "." in text and all(EITHER_MARK.fullmatch(cell.strip("+")) for cell in cells if "." in cell):
        return None
    with suppress(ValueError):
        if math.isfinite(sum(numbers := list(map(float, cells)))):
            return [*numbers]
    return None


def _numerals(cells: Sequence[str]) -> dict[str, str]:
    """The cells that are numbers, each as a sign, digits and marks. A unit must be on them all."""
    numerals, units = {}, {}
    for cell in cells:
        if PLAIN.fullmatch(cell):
            numerals[cell] = cell
            continue
        match = NUMERAL.fullmatch(SYMBOL.sub("", cell[:100].translate(TO_ASCII)).strip())
        if match and len(cell) <= 100 and (match["sign"], match["end"]) in SIGNS:
            numeral = SIGNS[match["sign"], match["end"]] + re.sub("[ ']", "", match["digits"])
            if WITH_POINT.fullmatch(numeral) or WITH_COMMA.fullmatch(numeral):
                numerals[cell] = numeral
                if match["unit"]:
                    units[cell] = match["unit"]
    if len(units) == len(numerals) and len(set(units.values())) == 1:
        return numerals
    return {cell: numeral for cell, numeral in numerals.items() if cell not in units}


def _marks_shown(numerals: Iterable[str]) -> set[str]:
    """The decimal marks without which some of these would be no numbers."""
    numerals = list(numerals)
    marks = set()
    if not all(map(WITH_COMMA.fullmatch, numerals)):
        marks.add(".")
    if not all(map(WITH_POINT.fullmatch, numerals)):
        marks.add(",")
    return marks


def _marks_possible(numerals: set[str], decimal_mark: DecimalMark) -> set[str]:
    """For a column of whole numbers and of such as 1.200 or 1,200."""
    if decimal_mark in (".", ","):
        return {decimal_mark}
    # No program writes decimals as both 950 and 1.200.
    are_grouped = any(re.fullmatch(r"\d{3}", numeral) for numeral in numerals) and any(
        re.search(r"\.\d\d0", numeral) for numeral in numerals
    )
    has_commas = any("," in numeral for numeral in numerals)
    return {".", ","} if decimal_mark or are_grouped or has_commas else {"."}


def _read_times(cells: Sequence[str], parse: Callable[[str], float]) -> dict[str, float]:
    """Gives up on a spelling once it has failed much more often than not."""
    seconds: dict[str, float] = {}
    for count, cell in enumerate(cells):
        try:
            seconds[cell] = parse(cell)
        except (ValueError, OverflowError):
            if count > 2 * len(seconds) + 10:
                break
    return seconds


def _iso_seconds(cell: str) -> float:
    return _timestamp(datetime.fromisoformat(cell))


def _mail_seconds(cell: str) -> float:
    """Such as "Fri, 13 Jan 2023 10:00:00 GMT" and "Mon Apr 06 22:19:45 PDT 2009"."""
    if not WEEKDAY.match(cell) or re.search("[AP]M", cell):
        raise ValueError(cell)
    return _timestamp(parsedate_to_datetime(cell))


def _duration_seconds(cell: str) -> float:
    if not (match := DURATION.fullmatch(cell)):
        raise ValueError(cell)
    return int(match["days"] or 0) * DAY + _clock_seconds(match)


def _date_parser(spelling: str) -> Callable[[str], float]:
    """For a date in this spelling, perhaps followed by a time of day and its zone."""

    @cache
    def midnight(date: str) -> float:
        return _timestamp(datetime.strptime(date, spelling))

    def parse(cell: str) -> float:
        if not (match := TIME_OF_DAY.search(cell)):
            return midnight(cell)
        offset = int(match["zone_hours"] or 0) * HOUR + int(match["zone_minutes"] or 0) * 60
        local = midnight(cell[: match.start()].rstrip()) + _clock_seconds(match)
        return local + offset if match["east"] == "-" else local - offset

    return parse


def _clock_seconds(match: re.Match[str]) -> float:
    hours = int(match["hours"])
    if match["half"]:
        hours = hours % 12 + (12 if match["half"].upper() == "PM" else 0)
    seconds = float((match["seconds"] or "0").replace(",", "."))
    return hours * HOUR + int(match["minutes"]) * 60 + seconds


def _timestamp(time: datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
