"""`data=series`."""

import os
from collections.abc import Mapping, Sequence

from contrastive.data.sources.items import TableItems
from contrastive.data.table import locate, wants_labels
from contrastive.data.tables.reader import Heading, TableFiles, TableReader, with_roles
from contrastive.errors import UserError
from contrastive.modalities.series.archives import read_npz, read_ts_files, ts_files
from contrastive.modalities.series.column import short_place
from contrastive.modalities.series.windows import Windows


class SeriesItems(TableItems):
    """The series in .ts files or an .npz file, or the windows of a long recording.

    Args:
        root: a .ts file, a folder of NAME_TRAIN.ts and NAME_TEST.ts, an .npz file with an array
            (N, channels, time), or a table with a row for each step.
        input: the array of the series, or a table's channels. By default, all that hold numbers.
        window, stride: for a table, the steps in a window and from one to the next. The default
            stride is half a window.
        positives, within, columns, labels, unknown_labels, encoding: as in `TableItems`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        input: Heading = None,
        window: int | None = None,
        stride: int | None = None,
        positives: str | None = None,
        within: float | None = None,
        columns: Mapping[str, Heading] | None = None,
        labels: str = "auto",
        unknown_labels: Sequence[object] | None = None,
        encoding: str | None = None,
    ) -> None:
        path = locate(root, "a folder of .ts files, an .npz file or a table")
        if not path.exists():
            raise UserError(f"{path} does not exist. Check data.root.")
        for name, steps in (("window", window), ("stride", stride)):
            if steps is not None and (type(steps) is not int or steps < 1):
                raise UserError(f"data.{name} is {steps!r}. Use a number of steps, 1 or more.")
        roles = with_roles(columns) | ({} if wants_labels(labels) else {"label": "none"})
        roles |= {} if positives is None else {"positives": positives}
        is_npz, is_ts = path.suffix.lower() == ".npz", bool(ts_files(path))
        table: TableReader
        if is_npz or is_ts:
            if window or stride:
                raise UserError(f"{path} holds whole series. Drop data.window and data.stride.")
            table = (read_npz if is_npz else read_ts_files)(path, roles | {"input": input})
            if is_ts and unknown_labels is None:  # -1 is a class in many of the archives' sets
                unknown_labels = []
        elif window is None:
            raise UserError(
                f"{path} is neither .ts files nor an .npz file. If it is a table with a row for "
                "each step, set data.window to the steps in one item. If it has a row for each "
                "series, use data=table data.kind=series."
            )
        else:
            roles |= {} if input is None else {"input": input}
            recording = TableFiles(root, roles, encoding=encoding)
            table = Windows(recording, window, stride or max(1, window // 2), unknown_labels)
        super().__init__(
            table, None, "series", positives, within, None, labels, unknown_labels=unknown_labels
        )
        self._names = self.ids or [short_place(table, row) for row in range(len(table))]
        if isinstance(table, Windows):
            self.extents, self.notes = table.extents, table.notes + self.notes

    def name(self, row: int) -> str:
        return self._names[row]

    def _within_note(self, table: TableReader) -> str:
        if isinstance(table, Windows) and table.counts_steps:
            return f"data.within={self.within} counts in steps."
        return super()._within_note(table)
