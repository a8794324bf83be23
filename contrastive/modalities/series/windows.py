"""A table with a row for each step, as one with a row for each window."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from contrastive.data.decoded import Unreadable
from contrastive.data.notices import some
from contrastive.data.sources.items import CellTable
from contrastive.data.tables.cells import BadCell
from contrastive.data.tables.reader import TableFiles, TableReader
from contrastive.errors import UserError
from contrastive.modalities.series.files import as_channel, channels_among, counts_time
from contrastive.modalities.series.series import Series


class Windows(TableReader):
    """Every `stride` steps, the next `window`. None spans two groups, two splits or a pause.

    A window has the label, or any other value, of more than half of its steps, and the time of
    its first. `extents` (N, 2) holds where each begins and ends among all steps.
    """

    def __init__(
        self, table: TableFiles, window: int, stride: int, unknown_labels: Sequence[object] | None
    ) -> None:
        steps, channels = CellTable(table, unknown_labels), _channels(table)
        order, edges, holes = _recordings(steps, table.splits, window)
        values = np.stack([*channels.values()])[:, order]
        starts = [
            start
            for first, end in pairwise(edges)
            for start in range(first, end - window + 1, stride)
        ]
        if not starts:
            raise UserError(
                f"The longest recording in {table.title} has {np.diff(edges).max():,} steps, "
                f"fewer than data.window={window}. Use a shorter window."
            )
        self._table, self._steps = table, [order[start : start + window] for start in starts]
        series = [_series(values[:, start : start + window], [*channels]) for start in starts]
        columns = {role: self._cells(role) for role in table.columns if role != "input"}
        # Without times the steps count, so that the latest windows are held out.
        self.counts_steps = not columns["time"]
        columns["time"] = columns["time"] or {"step": starts}
        super().__init__(table.title, columns | {"input": {"window": series}})
        self.root, self.warnings = table.root, list(table.warnings)
        self.warnings += [
            f"The time skips steps, in {holes:,} of {len(order):,} rows, but rows are read as "
            "evenly spaced. To keep the spacing, add rows with empty channels."
        ] * bool(holes)
        if not table.has("input") and (codes := _codes(values, [*channels], window)):
            self.warnings.append(
                f"These channels look like ids or labels: {some(codes)}. If so, name them in "
                "data.columns.group or .label, or name only the others in data.input."
            )
        self.splits = [int(steps.splits[rows[0]]) for rows in self._steps]
        self.extents = torch.tensor(starts)[:, None] + torch.tensor([0, window])
        self.notes = [f"Channels: {some([*channels])}."]
        self.notes.append(f"Windows of {window:,} steps begin every {stride:,}.")
        if left := sum(n if n < window else (n - window) % stride for n in np.diff(edges).tolist()):
            self.notes.append(f"Left out: {left:,} steps that end a recording and fill no window.")
        self._unused = {name: own for name, own in table.unused().items() if name not in channels}
        for name in filter(counts_time, [*self._unused]):
            del self._unused[name]
            self.notes.append(f"The column {name} is not used. See data.columns.time.")

    def place(self, row: int) -> str:
        return f"the window at {self._table.place(self._steps[row][0])}"

    def unused(self) -> dict[str, list[str]]:
        return {name: [own[rows[0]] for rows in self._steps] for name, own in self._unused.items()}

    def _cells(self, role: str) -> dict[str, list[Any]]:
        found = {}
        for heading, cells in self._table.columns[role].items():
            if role in ("label", "positives"):
                found[heading] = [_majority([cells[row] for row in rows]) for rows in self._steps]
            else:
                found[heading] = [cells[rows[0]] for rows in self._steps]
        return found


def _channels(table: TableFiles) -> dict[str, np.ndarray]:
    """Those of `data.input`, or else all columns of numbers that have no role."""
    channels: dict[str, np.ndarray] = {}
    for heading, cells in (table.columns.get("input") or table.unused()).items():
        try:
            if not table.has("input"):
                channels |= channels_among({heading: cells})
            elif (values := as_channel(cells)) is not None:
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


def _recordings(
    steps: CellTable, files: list[int], window: int
) -> tuple[np.ndarray, list[int], int]:
    """The rows in order, where in that one recording meets the next, and how often steps lack."""
    zeros = np.zeros(len(steps))
    groups, times = (zeros if own is None else own.numpy() for own in (steps.groups, steps.times))
    order, holes = np.lexsort(np.stack([times, groups, files])), 0
    is_edge = np.diff(np.stack([groups, files, steps.splits.numpy()])[:, order]).any(0)
    if steps.times is not None and not is_edge.all():
        usual = np.quantile((jumps := np.diff(times[order]))[~is_edge], 0.5, method="lower")
        if usual == 0:
            raise UserError(
                f"Many rows of {steps.title} have the same time. If they are of several "
                "recordings, set data.columns.group. If the clock is coarse, and the rows are in "
                "order, set data.columns.time=none."
            )
        is_edge |= jumps > window * usual
        holes = int((jumps[~is_edge] > 1.5 * usual).sum())
    return order, [0, *(np.flatnonzero(is_edge) + 1).tolist(), len(order)], holes


def _codes(values: np.ndarray, channels: list[str], window: int) -> list[str]:
    """The channels of whole numbers that change, but less than once in a window."""
    changes, are_whole = (np.diff(values) != 0).mean(1), (values.round() == values).all(1)
    return np.array(channels)[are_whole & (changes > 0) & (changes < 1 / window)].tolist()


def _series(values: np.ndarray, channels: list[str]) -> Series | Unreadable:
    try:
        return Series.of(values, channels)
    except Unreadable as error:
        return error


def _majority(cells: list[Any]) -> Any:
    cell, count = Counter(cells).most_common(1)[0]
    return cell if 2 * count > len(cells) else None
