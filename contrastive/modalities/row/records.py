"""Rows of a table, and whether each of its columns holds numbers, times or categories."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from contrastive.data.notices import some
from contrastive.data.tables.cells import NO_VALUE, BadCell, as_text
from contrastive.data.tables.quantities import as_numbers, as_seconds
from contrastive.data.tables.sheet import DecimalMark, heading_key
from contrastive.errors import UserError

MOST_CODES = 20  # distinct whole numbers that may be categories, beside words such as "5+"


class Quantities(NamedTuple):
    values: np.ndarray  # (N,) float64, NaN for a gap
    are_times: bool  # in seconds


class Records(NamedTuple):
    """N rows of a table."""

    headings: list[str]
    cells: np.ndarray  # (N, F) objects, as they were given
    # For each column, what a whole table has shown it to be, where a few rows might not.
    parsed: Sequence[Quantities | None] = ()

    def quantities(self, column: int) -> Quantities | None:
        """None if the column holds categories."""
        if self.parsed:
            return self.parsed[column]
        cells = self.cells[:, column]
        with suppress(ValueError, TypeError):
            return Quantities(cells.astype(np.float64), are_times=False)
        try:
            return parse_column(list(map(as_text, cells)))
        except BadCell as error:
            place, heading = f"row {error.row + 1}", self.headings[column]
            raise error.explained(place, heading, cells[error.row], "Fix it.") from None

    def take(self, rows: np.ndarray) -> "Records":
        parsed = [one and one._replace(values=one.values[rows]) for one in self.parsed]
        return Records(self.headings, self.cells[rows], parsed)


def as_records(rows: Any, headings: list[str] | None = None) -> Records:
    """A DataFrame, or a list of dicts or lists, with just the columns `headings` in that order."""
    if hasattr(rows, "columns") and hasattr(rows, "to_numpy"):
        cells = rows.to_numpy(object, copy=True, na_value=math.nan)  # or it may be read-only
        rows = Records(list(map(str, rows.columns)), cells)
    if not isinstance(rows, Records):
        rows = list(rows.tolist() if hasattr(rows, "tolist") else rows)
        if not rows or not all(isinstance(row, Mapping | list | tuple) for row in rows):
            raise UserError("Pass a list of one or more rows, each a dict or a list of cells.")
        if isinstance(rows[0], Mapping):
            given = list({name: None for row in rows for name in row})
            rows = [[row.get(name) for name in given] for row in rows]
        else:
            given = headings or list(map(str, range(len(rows[0]))))
        if odd := [len(row) for row in rows if len(row) != len(given)]:
            raise UserError(f"A row has {odd[0]} cells, for the columns {some(given)}.")
        rows = Records(given, np.array(rows, dtype=object))
    if headings is None or headings == rows.headings:
        return rows
    places = {heading_key(name): place for place, name in enumerate(rows.headings)}
    if missing := [name for name in headings if heading_key(name) not in places]:
        raise UserError(f"The encoder reads {some(headings)}, and the rows have no {missing[0]}.")
    chosen = [places[heading_key(name)] for name in headings]
    parsed = [rows.parsed[column] for column in chosen] if rows.parsed else ()
    return Records(headings, rows.cells[:, chosen], parsed)


def parse_column(texts: Sequence[str], decimal_mark: DecimalMark = None) -> Quantities | None:
    """A column's numbers or times, or None for categories. A few words among them are a fault."""
    numbers = as_numbers(texts, decimal_mark)
    if None not in numbers:
        return Quantities(np.array(numbers, np.float64), are_times=False)
    words = {text for text, number in zip(texts, numbers, strict=True) if number is None}
    values = _distinct(numbers)
    if len(values) > len(words):
        are_whole = all(value % 1 == 0 for value in values)
        # As tickets and diagnoses, of which some have letters.
        are_names = len(words) >= max(2, len(values) / 10) or len(words) > MOST_CODES
        has_letters = all(word[0].isalpha() for word in words)
        if (are_whole and len(values) <= MOST_CODES) or (are_names and (are_whole or has_letters)):
            return None
        raise BadCell("is not a number, as most values in its column are", numbers.index(None))
    seconds = as_seconds(texts)
    if None not in seconds:
        return Quantities(np.array(seconds, np.float64), are_times=True)
    words = {text for text, time in zip(texts, seconds, strict=True) if time is None}
    times = _distinct(seconds)
    if len(times) > len(words) <= max(1, len(times) / 10):
        raise BadCell("is not a date like most in its column", seconds.index(None))
    return None


def category_of(cell: object) -> str:
    """One spelling for each value, which is empty for a gap."""
    text = as_text(cell)
    with suppress(ValueError):
        text = as_text(float(text))
    return "" if NO_VALUE.fullmatch(text) else unicodedata.normalize("NFKC", text).casefold()


def _distinct(numbers: Sequence[float | None]) -> set[float]:
    return {number for number in numbers if number is not None and not math.isnan(number)}
