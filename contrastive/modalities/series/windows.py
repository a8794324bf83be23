"""A table with a row for each step, as one with a row for each window."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from contrastive.data.files import Unreadable
from contrastive.data.notices import some
from contrastive.data.sources.items import CellTable
from contrastive.data.tables.cells import BadCell
from contrastive.data.tables.quantities import as_numbers
from contrastive.data.tables.reader import TableReader
from contrastive.data.targets import FEW_VALUES
from contrastive.errors import UserError
from contrastive.modalities.series.archives import Recordings
from contrastive.modalities.series.series import (
    MOST_RESAMPLING,
    Interval,
    Series,
    as_channel,
    channels_among,
    clocks_among,
    counts_time,
    narrowed,
    resampled,
)
from contrastive.runtime.terminal import track

ID_HEADING = re.compile(r"(?i:(^|[\W_])id$)|[a-z]I[dD]$")
CODE_HEADING = re.compile("label|class|activity|subject|patient|participant|user", re.IGNORECASE)
HOUR = 3_600
SKIPPED = 1.5  # intervals, from which on a jump in time has skipped a step
BLOCK = 16  # steps over which a rate is measured
OTHER_RATE, RATE_SHARE = 1.15, 0.02  # the ratio of two rates, and the least share of rows at each


@dataclass(frozen=True)
class Windowing:
    """The settings of these names under `data`. See `SeriesItems`."""

    window: int
    stride: int
    interval: float | str
    min_steps: int

    def __post_init__(self) -> None:
        for name in ("window", "stride", "min_steps"):
            if type(steps := getattr(self, name)) is not int or steps < 1:
                raise UserError(f"data.{name} is {steps!r}. Use a number of steps, 1 or more.")
        is_time = isinstance(self.interval, int | float) and 0 < self.interval < np.inf
        if not is_time and self.interval not in ("auto", "none"):
            raise UserError(f"data.interval is {self.interval!r}. Use auto, none, or a time.")

    def spans(self, first: int, end: int) -> list[tuple[int, int]]:
        """Where the windows of one recording begin and end. A short one is a single window."""
        if end - first < self.window:
            return [(first, end)] if end - first >= self.min_steps else []
        return [(at, at + self.window) for at in range(first, end - self.window + 1, self.stride)]


@dataclass
class _Timeline:
    """The steps of all recordings, one after another."""

    rows: np.ndarray  # (T,) each step's row in the table, or the nearest in time
    values: np.ndarray  # (C, T)
    edges: list[int]  # where one recording meets the next, and both ends
    interval: float | None = None
    resampled: int = 0  # recordings


class Windows(TableReader):
    """Every `stride` steps, the next `window`. None spans two groups, two splits or a pause.

    A window has the label, or any other value, of more than half of its steps, and the time of
    its first. `extents` (N, 2) holds where each begins and ends among all steps.
    """

    def __init__(
        self, table: TableReader, how: Windowing, unknown_labels: Sequence[object] | None
    ) -> None:
        steps, unused = CellTable(table, unknown_labels), table.unused()
        channels = _channels(table, unused)
        unused = {name: cells for name, cells in unused.items() if name not in channels}
        line = _timeline(table, steps, np.stack([*channels.values()]), how, unused)
        spans = [span for ends in pairwise(line.edges) for span in how.spans(*ends)]
        spans = [span for span in spans if steps.splits[line.rows[span[0]]] >= 0]  # with a time
        if not spans or line.edges[-1] < how.window:
            raise UserError(
                f"The longest recording in {table.title} has {np.diff(line.edges).max():,} steps, "
                f"fewer than data.window={how.window}. Use a shorter window."
            )
        codes = [] if table.has("input") else _codes(channels, line.rows, steps, how.window)
        self._table, self._steps = table, [line.rows[start:end] for start, end in spans]
        columns = {role: self._cells(role) for role in table.columns if role != "input"}
        # Without times the steps count, so that the latest windows are held out.
        self.counts_steps = not table.has("time")
        columns["time"] = columns.get("time") or {"step": [start for start, _ in spans]}
        interval = None
        if line.interval is not None:
            interval = Interval.of(line.interval, table.heading("time"), table.cells("time")[0])
        values, names = narrowed(line.values), [*channels]
        series = [
            _series(values[:, start:end], names, interval, codes)
            for start, end in track(spans, "Cutting windows", len(spans))
        ]
        super().__init__(table.title, columns | {"input": {"window": series}})
        self.root, self.warnings = table.root, list(table.warnings)
        self.splits = steps.splits[[int(rows[0]) for rows in self._steps]].tolist()
        self.extents = torch.tensor(spans)
        self.notes = _notes([name for name in names if name not in codes], codes, line, how)
        for name in filter(counts_time, [*unused]):
            del unused[name]
            self.notes.append(f"The column {name} is not used. See data.columns.time.")
        self._unused = unused | {name: table.unused()[name] for name in codes}
        self.step_classes = steps.classes

    def place(self, row: int) -> str:
        return f"the window at {self._table.place(self._steps[row][0])}"

    def unused(self) -> dict[str, list[str]]:
        firsts = [rows[0] for rows in self._steps]
        return {name: [cells[row] for row in firsts] for name, cells in self._unused.items()}

    def mean_labels(self) -> torch.Tensor | None:
        """(N,) each window's mean, if the label is a measurement that changes from step to step."""
        if len(self._table.columns.get("label", {})) != 1:
            return None
        with suppress(BadCell):
            numbers = as_numbers(self._table.texts("label"), self._table.decimal_mark)
            if None not in numbers and len({n for n in numbers if n == n}) > FEW_VALUES:
                values = torch.tensor(numbers, dtype=torch.float64)
                windows = [values[rows] for rows in self._steps]
                if 2 * sum(_majority(window.tolist()) is None for window in windows) > len(windows):
                    return torch.stack([window.nanmean() for window in windows])
        return None

    def _cells(self, role: str) -> dict[str, list[Any]]:
        found = {}
        for heading, cells in self._table.columns[role].items():
            if role in ("label", "positives"):
                found[heading] = [_majority([cells[row] for row in rows]) for rows in self._steps]
            else:
                found[heading] = [cells[rows[0]] for rows in self._steps]
        return found


def _channels(table: TableReader, unused: Mapping[str, list[str]]) -> dict[str, np.ndarray]:
    """Those of `data.input`, or else all columns of numbers that have no role."""
    channels: dict[str, np.ndarray] = {}
    columns = table.columns.get("input") or unused
    if shared := columns.keys() & table.columns.get("label", {}):
        raise UserError(f"The label {min(shared)} is also in data.input. Take it out of one.")
    for heading, cells in track(columns.items(), "Reading channels", len(columns)):
        try:
            if not table.has("input"):
                channels |= channels_among({heading: cells}, table.decimal_mark)
            elif (values := as_channel(cells, table.decimal_mark)) is not None:
                channels[heading] = values
            else:
                raise BadCell("is not a number")
        except BadCell as error:
            remedy = "Fix it, or name only the other columns in data.input."
            raise error.explained(
                table.place(error.row), heading, cells[error.row], remedy
            ) from None
    if not channels:
        raise UserError(f"{table.title} has no column of numbers. Name the channels in data.input.")
    return channels


def _timeline(
    table: TableReader,
    steps: CellTable,
    values: np.ndarray,
    how: Windowing,
    unused: Mapping[str, list[str]],
) -> _Timeline:
    """Rows are sorted by recording and time. One whose times are uneven is resampled."""
    groups = np.zeros(len(steps)) if steps.groups is None else steps.groups.numpy()
    files = table.file_numbers if isinstance(table, Recordings) else np.zeros(len(steps))
    sources = np.stack([groups, table.splits, files])
    order = np.lexsort(sources)
    if (times := None if steps.times is None else steps.times.numpy().copy()) is not None:
        if how.interval != "none":
            for rows in np.split(order, np.flatnonzero(np.diff(sources[:, order]).any(0)) + 1):
                times[rows] = _without_repeated_hours(times[rows])
        order = np.lexsort([times, *sources])
    is_edge = np.diff(np.vstack([sources, steps.splits.numpy()])[:, order]).astype(bool).sum(0) > 0
    if times is None and not isinstance(how.interval, str):
        raise UserError("data.interval needs each row's time. Name it in data.columns.time.")
    if times is None or is_edge.all():
        clocks = clocks_among(unused, table.decimal_mark) if how.interval == "auto" else {}
        for heading, clock in clocks.items():
            setting = f"data.columns.time={heading} "
            _require_one_rate(np.diff(clock[order])[~is_edge], table.title, setting)
        return _Timeline(order, values[:, order], _edges(is_edge))

    jumps = np.diff(times := times[order])
    if (usual := float(np.quantile(jumps[~is_edge], 0.5, method="lower"))) == 0:
        raise UserError(
            f"Many rows of {steps.title} have the same time. If they are of several "
            "recordings, set data.columns.group. If the clock is coarse, and the rows are in "
            "order, set data.columns.time=none."
        )
    if how.interval == "auto":
        _require_one_rate(jumps[~is_edge], table.title)
    interval = usual if isinstance(how.interval, str) else how.interval
    if interval < usual / MOST_RESAMPLING:
        raise UserError(
            f"data.interval={interval} is far less than the {usual:g} between most rows. Give it "
            "in the unit of the time column, or in seconds for dates."
        )
    line = _Timeline(
        order, values[:, order], _edges(is_edge | (jumps > how.window * max(usual, interval)))
    )
    return line if how.interval == "none" else _evenly_spaced(line, times, interval, how)


def _edges(is_edge: np.ndarray) -> list[int]:
    return [0, *(np.flatnonzero(is_edge) + 1).tolist(), len(is_edge) + 1]


def _without_repeated_hours(times: np.ndarray) -> np.ndarray:
    """One recording's times, in the order of its rows, as if no clock had been put back.

    That shows as one step back, by an hour less the usual step, amid steps that are as usual.
    """
    if len(jumps := np.diff(times)) < 3 or not 0 < abs(usual := np.median(jumps)) <= HOUR:
        return times
    if usual < 0:  # newest first
        return _without_repeated_hours(times[::-1])[::-1]
    is_usual = np.pad(np.abs(jumps - usual) < usual / 2, 1, constant_values=True)
    is_change = (np.abs(jumps + HOUR - usual) < usual / 2) & is_usual[:-2] & is_usual[2:]
    return times + HOUR * np.concatenate([[0], is_change.cumsum()])


def _require_one_rate(jumps: np.ndarray, title: str, setting: str = "") -> None:
    """Refuse steps that are steady at two rates, by which an encoder would tell them apart."""
    blocks = np.abs(jumps[: len(jumps) // BLOCK * BLOCK]).reshape(-1, BLOCK)
    medians = np.median(blocks, 1, keepdims=True)
    is_steady = (np.abs(blocks - medians) < 0.1 * medians).mean(1) > 0.9
    intervals, least = np.sort(medians[is_steady, 0]), int(RATE_SHARE * len(blocks))
    if len(intervals) > 2 * least and intervals[-1 - least] > OTHER_RATE * intervals[least]:
        fine, coarse = intervals[least], intervals[-1 - least]
        raise UserError(
            f"Some steps of {title} are {fine:g} apart and others {coarse:g}, so the same signal "
            f"would look different. Set {setting}data.interval={coarse:g} to resample all, or "
            "data.interval=none to take the rows as they are."
        )


def _evenly_spaced(
    line: _Timeline, times: np.ndarray, interval: float, how: Windowing
) -> _Timeline:
    rows, values, edges, count = [], [], [0], 0
    for first, end in pairwise(line.edges):
        part, nearest = line.values[:, first:end], np.arange(end - first)
        jumps = np.diff(times[first:end]) / interval
        if (jumps > SKIPPED if how.interval == "auto" else np.abs(jumps - 1) > 0.01).any():
            part, nearest = resampled(part, times[first:end], interval)
            count += 1
        rows.append(line.rows[first + nearest])
        values.append(part)
        edges.append(edges[-1] + len(nearest))
    return _Timeline(np.concatenate(rows), np.concatenate(values, 1), edges, interval, count)


def _codes(
    channels: Mapping[str, np.ndarray], rows: np.ndarray, steps: CellTable, window: int
) -> list[str]:
    """The columns of whole numbers that are named like ids, or seldom change and fix the label."""
    codes, labels = [], steps.labels.numpy()
    for heading, values in channels.items():
        if not ((values.round() == values) | np.isnan(values)).all():
            continue
        is_known = (labels >= 0) & ~np.isnan(values)
        is_code = bool(ID_HEADING.search(heading))
        if not is_code and (np.diff(np.nan_to_num(values[rows])) != 0).mean() < 1 / window:
            numbers, classes = np.unique(np.stack([values, labels])[:, is_known], axis=1)
            # Not a slow meter, whose every reading is seen under one label only.
            is_few = len(numbers) <= 2 * len(set(classes))
            fixes_label = len(set(classes)) > 1 and len(set(numbers)) == len(numbers) and is_few
            is_code = fixes_label or bool(CODE_HEADING.fullmatch(heading))
        if is_code:
            codes.append(heading)
    return codes if len(codes) < len(channels) else []


def _notes(channels: list[str], codes: list[str], line: _Timeline, how: Windowing) -> list[str]:
    notes = [f"Channels: {some(channels)}."]
    if codes:
        notes.append(f"Left out as ids or labels, unless data.input names them: {some(codes)}.")
    if line.resampled:
        notes.append(
            f"Uneven times are resampled to steps of {line.interval:g}, in {line.resampled:,} of "
            f"{len(line.edges) - 1:,} recordings."
        )
    notes.append(f"Windows of {how.window:,} steps begin every {how.stride:,}.")
    lengths = np.diff(line.edges)
    if short := int(((lengths < how.window) & (lengths >= how.min_steps)).sum()):
        notes.append(f"Recordings that are shorter than that are one item each: {short:,}.")
    rests = np.where(lengths < how.window, 0, (lengths - how.window) % how.stride)
    if left := int(rests.sum() + lengths[lengths < min(how.min_steps, how.window)].sum()):
        notes.append(f"Left out: {left:,} steps that end a recording and fill no window.")
    return notes


def _series(
    values: np.ndarray, channels: list[str], interval: Interval | None, codes: list[str]
) -> Series | Unreadable:
    try:
        return replace(Series.of(values, channels), interval=interval, codes=tuple(codes))
    except Unreadable as error:
        return error


def _majority(cells: list[object]) -> object:
    cell, count = Counter(cells).most_common(1)[0]
    return cell if 2 * count > len(cells) else None
