"""The files that hold one series each, and the columns of a table that are channels."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from contrastive.data.decoded import Unreadable
from contrastive.data.tables.cells import BadCell, as_text
from contrastive.data.tables.formats import read_sheet
from contrastive.data.tables.header import heading_key
from contrastive.data.tables.quantities import as_numbers
from contrastive.errors import UserError
from contrastive.modalities.series.series import Series

TABLE_NAME = re.compile(r"\.((csv|tsv)(\.gz)?|parquet)$", re.IGNORECASE)
CLOCK = re.compile(r"|unnamed\d*|index|step|t|date|datetime|time(stamp)?(ns|us|ms|s|sec|seconds)?")


def read_series(file: Path) -> Series:
    """A .npy file of (channels, time), or a table with a row for each step."""
    try:
        if not file.is_file():  # which fails on a cell that is too long for a name
            raise Unreadable("there is no such file")
        if file.suffix.lower() == ".npy":
            return Series.of(np.load(file, allow_pickle=False))
        sheet = read_sheet(file, [])
        columns = {heading: sheet.cells(heading) for heading in sheet.headings}
        channels = channels_among(columns)
    except BadCell as error:
        raise Unreadable(f"a cell in {sheet.unit} {sheet.places[error.row]} {error}") from None
    except (UserError, OSError, ValueError, EOFError) as error:
        raise Unreadable(str(error).rstrip(".")) from None
    if not channels:
        raise Unreadable("it has no column of numbers")
    has_names = not all(map(str.isdecimal, channels))
    return Series.of(np.stack([*channels.values()]), [*channels] if has_names else None)


def channels_among(columns: Mapping[str, Sequence[Any]]) -> dict[str, np.ndarray]:
    """The columns that are mostly numbers, and whose headings do not say that they count time."""
    channels = {}
    for heading, cells in columns.items():
        if not counts_time(heading) and (found := as_channel(cells)) is not None:
            channels[heading] = found
    return channels


def counts_time(heading: str) -> bool:
    return bool(CLOCK.fullmatch(heading_key(heading)))


def as_channel(cells: Sequence[Any]) -> np.ndarray | None:
    """(T,) with NaN for the gaps; None if most cells are words. A few words are a `BadCell`."""
    numbers = as_numbers(list(map(as_text, cells)))
    values = np.array(numbers, np.float64)
    if numbers.count(None) >= np.isfinite(values).sum():
        return None
    if None in numbers:
        raise BadCell("is not a number, as most in its column are", numbers.index(None))
    return values.astype(np.float32)
