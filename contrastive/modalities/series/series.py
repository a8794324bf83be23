"""One series, how it is read from a file, and how several become a batch."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from contrastive.data.decoded import content_hash
from contrastive.data.files import Unreadable
from contrastive.data.notices import some
from contrastive.data.tables.cells import BadCell, as_text
from contrastive.data.tables.formats import read_sheet
from contrastive.data.tables.quantities import as_numbers, as_times
from contrastive.data.tables.sheet import DecimalMark, heading_key
from contrastive.errors import UserError

Columns = Mapping[str, Sequence[object]]  # by heading

TABLE_NAME = re.compile(r"\.((csv|tsv)(\.gz)?|parquet)$", re.IGNORECASE)
TIME = re.compile(r"t|date|datetime|time(stamp)?(ns|us|ms|s|sec|seconds)?")
COUNTER = re.compile(r"|unnamed\d*|index|step")
MOSTLY = 0.9  # of a column's steps; at the rest, one recording may meet the next
MOST_ROUNDING = 1e-2  # of a channel's mean change in a step, which float32 may lose
SAME_RATE, MOST_RESAMPLING = 1.1, 100  # ratios of two intervals


class Interval(NamedTuple):
    """The time from one step to the next."""

    length: float
    unit: str  # "seconds" for dates, or else the clock's heading, as numbers do not tell theirs

    @classmethod
    def of(cls, length: float, heading: str, cell: object) -> "Interval":
        """On the clock with this heading, and cells such as this one."""
        is_date = as_numbers([as_text(cell).replace(",", "")]) == [None]
        return cls(float(length), "seconds" if is_date else heading_key(heading))


@dataclass(frozen=True, eq=False)
class Series:
    """Equal to another with the same values."""

    values: np.ndarray  # (C, T), NaN for a gap. Float32, unless that would flatten a channel
    channels: tuple[str, ...] | None = None  # their names, if a table gave them
    interval: Interval | None = None  # if a table gave times
    codes: tuple[str, ...] = ()  # channels that look like ids, which a new encoder does not read

    @classmethod
    def of(cls, given: Any, channels: Sequence[str] | None = None) -> "Series":
        """From (T,) or (C, T) numbers. Channels that end early have gaps from there on."""
        try:
            if isinstance(given, list | tuple) and given and all(np.ndim(one) for one in given):
                longest = max(map(len, given))
                given = [[*one, *[None] * (longest - len(one))] for one in given]
            if isinstance(given, Tensor):
                given = given.detach().cpu().to(torch.promote_types(given.dtype, torch.float32))
            if np.iscomplexobj(given):
                raise ValueError
            values = np.asarray(given)
            values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
        except (TypeError, ValueError, OverflowError):
            raise Unreadable("it holds something other than real numbers") from None
        if values.ndim not in (1, 2):
            raise Unreadable(f"it has the shape {values.shape}, and not (channels, time)")
        steps = np.flatnonzero(~np.isnan(values := np.atleast_2d(values)).all(0))
        if not len(steps):
            raise Unreadable("it has no values")
        if np.isinf(values := narrowed(values[:, steps[0] : steps[-1] + 1])).any():
            raise Unreadable("it holds an infinity")
        return cls(values, tuple(channels) if channels else None)

    def checksum(self) -> bytes:
        """Of the values in float32, as runs record it, unless none of them changes there."""
        rounded = self.values.astype(np.float32, copy=False)
        is_flat = rounded is not self.values and not (np.abs(np.diff(rounded)) > 0).any()
        return content_hash(self.values if is_flat else rounded)

    def __hash__(self) -> int:
        return hash(self.checksum())

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Series)
            and other.channels == self.channels
            and np.array_equal(self.values, other.values, equal_nan=True)
        )

    def filled(self) -> np.ndarray:
        """(C, T) with straight lines across the gaps. A channel without values stays NaN."""
        if not (gaps := np.isnan(self.values)).any():
            return self.values
        values, steps = self.values.copy(), np.arange(self.values.shape[1])
        for channel, is_gap in zip(values, gaps, strict=True):
            if not is_gap.all():
                channel[is_gap] = np.interp(steps[is_gap], steps[~is_gap], channel[~is_gap])
        return values


@dataclass(frozen=True)
class Layout:
    """The channels, and perhaps the rate, of all series of a column or for an encoder."""

    count: int
    names: tuple[str, ...] | None = None
    interval: Interval | None = None

    @classmethod
    def of(cls, series: Series) -> "Layout":
        names = series.channels and tuple(n for n in series.channels if n not in series.codes)
        return cls(len(names or series.values), names)

    def __call__(self, series: Series) -> Series:
        """With these channels: by name if both have names, or else as they come."""
        if self.names and series.channels and self.names != series.channels:
            places = {heading_key(name): place for place, name in enumerate(series.channels)}
            if missing := [name for name in self.names if heading_key(name) not in places]:
                raise Unreadable(f"it has no channel {missing[0]}, only {some(series.channels)}")
            chosen = [places[heading_key(name)] for name in self.names]
            series = replace(Series.of(series.values[chosen], self.names), interval=series.interval)
        elif (shape := series.values.shape)[0] != self.count:
            raise Unreadable(
                f"its shape as (channels, time) is {shape}, but the channels must be {self.count}"
            )
        return self._at_rate(series)

    def _at_rate(self, series: Series) -> Series:
        wanted, found = self.interval, series.interval
        if wanted is None or found is None or wanted.unit != found.unit:
            return series
        if 1 / SAME_RATE < (ratio := wanted.length / found.length) < SAME_RATE:
            return series
        if not 1 / MOST_RESAMPLING <= ratio <= MOST_RESAMPLING:
            raise Unreadable(
                f"its steps are {found.length:g} apart, and those of others {wanted.length:g}; "
                "write all times in one unit"
            )
        values = resampled(series.values, np.arange(series.values.shape[1]), ratio)[0]
        return Series(narrowed(values), series.channels, wanted)


def resampled(
    values: np.ndarray, times: np.ndarray, interval: float
) -> tuple[np.ndarray, np.ndarray]:
    """Values (C, T) at ascending `times` (T,) -> (C, T') at even steps, by linear interpolation.

    Also returns each new step's nearest old one (T',). Where that is a gap, so is the new one.
    """
    times = times - times[0]
    grid = interval * np.arange(int(times[-1] / interval + 1e-3) + 1)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, grid)
    even = np.full((len(values), len(grid)), np.nan)
    for new, old, is_known in zip(even, values, ~np.isnan(values), strict=True):
        if (is_near := is_known[nearest]).any():
            new[is_near] = np.interp(grid[is_near], times[is_known], old[is_known])
    return even, nearest


def narrowed(values: np.ndarray) -> np.ndarray:
    """(C, T) in float32, unless a channel would lose its detail, as a meter's large readings do."""
    if values.dtype == np.float32:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = values.astype(np.float32)
        errors, moves = np.fmax.reduce(np.abs(values - rounded), 1), np.abs(np.diff(values))
        usual = moves.sum(1, where=moves > 0) / (moves > 0).sum(1)
    is_lost = errors > np.where(usual > 0, MOST_ROUNDING * usual, 0.25)
    return values if is_lost.any() and not np.isinf(rounded).any() else rounded


def padded(arrays: Sequence[np.ndarray]) -> Tensor:
    """N arrays (C, T_i) -> float32 (N, C, the greatest T), with NaN after each one's end."""
    longest = max(array.shape[1] for array in arrays)
    batch = np.full((len(arrays), len(arrays[0]), longest), np.nan, np.float32)
    for row, array in zip(batch, arrays, strict=True):
        row[:, : array.shape[1]] = array
    return torch.from_numpy(batch)


def steps_of(batch: Tensor) -> Tensor:
    """(N, C, T) -> (N, 1, T), false for padding."""
    return ~batch[:, :1].isnan()


def read_series(file: Path, encoding: str | None = None) -> Series:
    """A .npy file of (channels, time), or a table with a row for each step."""
    try:
        if not file.is_file():  # which fails on a cell that is too long for a name
            raise Unreadable("there is no such file")
        if file.suffix.lower() == ".npy":
            return Series.of(np.load(file, allow_pickle=False))
        sheet = read_sheet(file, [], encoding)
        columns = {heading: sheet.cells(heading) for heading in sheet.headings}
        channels = channels_among(columns, sheet.decimal_mark)
    except BadCell as error:
        raise Unreadable(f"a cell in {sheet.unit} {sheet.places[error.row]} {error}") from None
    except (UserError, OSError, ValueError, EOFError) as error:
        raise Unreadable(str(error).rstrip(".")) from None
    if not channels:
        raise Unreadable("it has no column of numbers")
    has_names = not all(map(str.isdecimal, channels))
    series = Series.of(np.stack([*channels.values()]), [*channels] if has_names else None)
    others = {name: cells for name, cells in columns.items() if name not in channels}
    for heading, times in clocks_among(others, sheet.decimal_mark).items():
        if len(times) > 1 and (usual := float(np.median(np.diff(times)))) > 0:
            return replace(series, interval=Interval.of(usual, heading, others[heading][0]))
    return series


def channels_among(columns: Columns, decimal_mark: DecimalMark) -> dict[str, np.ndarray]:
    """The columns that are mostly numbers, other than those that count time."""
    channels = {}
    for heading, cells in columns.items():
        could_be_either = heading_key(heading) in ("t", "step")
        is_candidate = could_be_either or not counts_time(heading)
        values = as_channel(cells, decimal_mark) if is_candidate else None
        if values is not None and not (could_be_either and _runs_like_a_clock(heading, values)):
            channels[heading] = values
    return channels


def clocks_among(columns: Columns, decimal_mark: DecimalMark) -> dict[str, np.ndarray]:
    """The times (T,) of the columns that are named like times, and hold nothing else."""
    clocks = {}
    for heading, cells in columns.items():
        if TIME.fullmatch(heading_key(heading)):
            with suppress(BadCell):
                clocks[heading] = np.array(as_times(list(map(as_text, cells)), decimal_mark))
    return clocks


def counts_time(heading: str) -> bool:
    return bool(TIME.fullmatch(key := heading_key(heading)) or COUNTER.fullmatch(key))


def as_channel(cells: Sequence[object], decimal_mark: DecimalMark) -> np.ndarray | None:
    """(T,) with NaN for the gaps; None if most cells are words. A few words are a `BadCell`."""
    numbers = as_numbers(list(map(as_text, cells)), decimal_mark)
    values = np.array(numbers, np.float64)
    if numbers.count(None) >= np.isfinite(values).sum():
        return None
    if None in numbers:
        raise BadCell("is not a number, as most in its column are", numbers.index(None))
    return values


def _runs_like_a_clock(heading: str, values: np.ndarray) -> bool:
    """Whether it moves one way. `T` must also do so evenly, since a temperature may only rise."""
    moves = np.diff(values[~np.isnan(values)])
    if heading.strip() == "T" and len(moves):
        usual = np.median(moves)
        return bool(usual != 0 and np.isclose(moves, usual, 1e-2, 0).mean() >= MOSTLY)
    moves = moves[moves != 0]
    return not len(moves) or max((moves > 0).mean(), (moves < 0).mean()) >= 2 / 3
