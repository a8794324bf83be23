"""What an encoder keeps of each column of the training rows."""

import math
from collections import Counter
from typing import TypedDict

import numpy as np

from contrastive.errors import UserError
from contrastive.modalities.row.records import Quantities, Records, category_of

MOST_CATEGORIES = 256  # of a column; rarer values count as one
QUANTILES = 17  # of a column's numbers, and as many of its distinct numbers
LINEAR = 0.9  # the correlation of numbers with their ranks; a normal distribution has 0.98
MOST_BINS, ALL_BINS = 128, 1024  # of one column, and of a table

Curve = tuple[np.ndarray, np.ndarray]  # ascending numbers and their levels, to interpolate


class ColumnSummary(TypedDict, total=False):
    """What the training rows hold under one heading: `quantiles` or `categories`."""

    quantiles: list[float]  # ascending
    moments: list[float]  # the mean and the deviation, if it is standardised and not ranked
    edges: list[float]  # of its bins, as levels
    are_times: bool
    categories: list[str]
    known: float  # the share of rows that have a number, or one of the categories


def summarise(records: Records, bins: int | str) -> dict[str, ColumnSummary]:
    """By heading, with at most `bins` for each column of numbers."""
    parsed = [records.quantities(at) for at in range(len(records.headings))]
    parsed = [one if one and np.isfinite(one.values).any() else None for one in parsed]
    if bins == "auto":
        limit = min(MOST_BINS, ALL_BINS // max(1, len(parsed) - parsed.count(None)))
        root = math.isqrt(len(records.cells))
        most, usual = min(limit, root), min(limit, root // 2)
    elif type(bins) is int and bins >= 0:
        most = usual = bins
    else:
        raise UserError(f"bins must be auto or a whole number, 0 or more, not {bins!r}.")
    columns = zip(records.headings, parsed, records.cells.T, strict=True)
    return {
        heading: _of_numbers(quantities, usual, most) if quantities else _of_categories(cells)
        for heading, quantities, cells in columns
    }


def curve_of(column: ColumnSummary) -> Curve:
    """Levels have about the mean and variance of ranks from 0 to 1. Ties share their mean rank."""
    knots, inverse, counts = np.unique(column["quantiles"], return_inverse=True, return_counts=True)
    if "moments" in column:
        mean, deviation = column["moments"]
        return knots, 0.5 + (knots - mean) / (deviation * math.sqrt(12))
    return knots, np.bincount(inverse, np.linspace(0, 1, len(inverse))) / counts


def _of_categories(cells: np.ndarray) -> ColumnSummary:
    counts = Counter(filter(None, map(category_of, cells)))
    common = {value: n for value, n in counts.most_common(MOST_CATEGORIES) if n > 1}
    return {"categories": sorted(common), "known": sum(common.values()) / len(cells)}


def _of_numbers(quantities: Quantities, usual: int, most: int) -> ColumnSummary:
    """Each distinct number is an edge, if `most` bins allow it. Otherwise there are `usual`."""
    numbers = quantities.values[np.isfinite(quantities.values)]
    distinct = np.unique(numbers)
    column: ColumnSummary = {
        "quantiles": _quantiles(numbers, distinct).tolist(),
        "are_times": quantities.are_times,
        "known": len(numbers) / len(quantities.values),
    }
    # Ranks would bend a sum of such columns, in which their noise may cancel.
    if len(distinct) > QUANTILES:
        with np.errstate(all="ignore"):
            if np.corrcoef(numbers, np.interp(numbers, *curve_of(column)))[0, 1] > LINEAR:
                column["moments"] = [float(numbers.mean()), float(numbers.std())]
    if (bins := len(distinct) - 1 if len(distinct) - 1 <= most else usual) > 1:
        # Of the distinct values, or a common one such as 0 would take most of the bins.
        edges = np.quantile(distinct, np.linspace(0, 1, bins + 1), method="nearest")
        column["edges"] = np.unique(np.interp(edges, *curve_of(column)).astype(np.float32)).tolist()
    return column


def _quantiles(numbers: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Those of the numbers, which follow their bulk, and those of their distinct values.

    A value that fills several levels, such as 0 in a column of amounts, gets a level close on each
    side, so that any other value ranks apart from it.
    """
    shares = np.linspace(0, 1, QUANTILES)
    levels = np.quantile(numbers, shares, method="nearest")
    ties = np.searchsorted(distinct, np.unique(levels[1:][levels[1:] == levels[:-1]]))
    neighbours = distinct[np.clip([ties - 1, ties + 1], 0, len(distinct) - 1)]
    beside = distinct[ties] + 1e-3 * (neighbours - distinct[ties])
    return np.sort(np.concatenate([levels, np.quantile(distinct, shares), beside.ravel()]))
