"""`data=series`, and the column of any table's series."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from contrastive.data.columns import Options
from contrastive.data.decoded import DecodedColumn
from contrastive.data.decoding import Decoding, Facts, pack_array, unpack_array
from contrastive.data.files import Files, Unreadable
from contrastive.data.notices import some
from contrastive.data.sources.folder import Folder
from contrastive.data.sources.items import TableItems, positives_role
from contrastive.data.table import SPLIT_NAMES, locate, wants_labels
from contrastive.data.tables.formats import is_table, table_stem
from contrastive.data.tables.reader import (
    Heading,
    TableFiles,
    TableReader,
    declined_roles,
    with_roles,
)
from contrastive.errors import UserError
from contrastive.modalities.series.archives import (
    Archive,
    Recordings,
    archive_files,
    class_folders,
    read_archive,
    read_npz,
)
from contrastive.modalities.series.series import Interval, Layout, Series, read_series
from contrastive.modalities.series.windows import Windowing, Windows
from contrastive.modality import Modality

SAMPLED = 25  # series that decide the usual channels


class SeriesItems(TableItems):
    """The series of an archive, an .npz file or a folder, or the windows of long recordings.

    Args:
        root: a .ts or .tsv file of the UCR and UEA archives, or a folder of its NAME_TRAIN and
            NAME_TEST; an .npz file with an array (N, channels, time); a table with a row for each
            step; or a folder of such tables, one for each recording.
        input: the array of the series, or a table's channels. By default, all that hold numbers.
        window, stride: the steps in a window, and from one to the next, which by default is half
            of that. Without a window, each recording of a folder is one series.
        interval: the time between steps, to which recordings are resampled. "auto" is the usual
            one, and "none" takes the rows as they are.
        min_steps: a recording that is shorter than a window is one item, if it has so many steps.
            None leaves all such out.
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
        interval: float | str = "auto",
        min_steps: int | None = 1,
    ) -> None:
        path = locate(root, "a folder of .ts files or of recordings, an .npz file or a table")
        if not path.exists():
            raise UserError(f"{path} does not exist. Check data.root.")
        roles = with_roles(columns) | ({} if wants_labels(labels) else {"label": "none"})
        roles |= positives_role(positives)
        files, notes = archive_files(path), []
        if window and not any(file.suffix.lower() in (".ts", ".tsv") for file in files):
            files = {}  # a table of steps that is only named like one of the archive's
        table: TableReader
        if files or path.suffix.lower() == ".npz":
            if window or stride:
                raise UserError(f"{path} holds whole series. Drop data.window and data.stride.")
            roles["input"] = input
            table = read_archive(path, files, roles, encoding) if files else read_npz(path, roles)
            if files and unknown_labels is None:  # -1 is a class in many of the archives' sets
                unknown_labels = []
        elif window is not None:
            half = max(1, window // 2) if isinstance(window, int) else 1
            how = Windowing(
                window,
                half if stride is None else stride,
                interval,
                window if min_steps is None else min_steps,
            )
            roles |= {} if input is None else {"input": input}
            if _holds_recordings(path):
                notes = (folder := Folder(path, labels, RecordingFiles())).notes
                table = Windows(Recordings(folder, roles, encoding), how, unknown_labels)
            else:
                table = Windows(TableFiles(root, roles, encoding=encoding), how, unknown_labels)
        elif _holds_recordings(path):
            if input is not None or any(
                heading not in (None, "none") for heading in roles.values()
            ):
                raise UserError(
                    f"Each file of {path} is one series, and its subfolder is its class. To use "
                    "columns of the files, set data.window."
                )
            notes = (folder := Folder(path, labels, RecordingFiles())).notes
            arrays: dict[str, Sequence[object]] = {
                "series": folder.paths,
                "label": class_folders(folder),
            }
            table = Archive(path, arrays, roles | {"input": None}, folder.paths)
            table.splits = folder.splits.tolist()
        else:
            raise UserError(
                f"{path} is neither a file of the UCR archive nor an .npz file. If it is a table "
                "with a row for each step, set data.window to the steps in one item. If a cell of "
                "each row holds a series, use data=table data.kind=series."
            )
        table.declined = declined_roles(roles)
        table.encoding = encoding
        super().__init__(
            table, None, "series", positives, within, None, labels, unknown_labels=unknown_labels
        )
        self._names = self.ids or [short_place(table, row) for row in range(len(table))]
        self.notes = notes + self.notes
        if files:
            self.columns = [replace(self.column, has_known_axes=True)]  # type: ignore[call-arg]
        if isinstance(table, Windows):
            self.extents, self.notes = table.extents, table.notes + self.notes
            self.amounts = table.mean_labels()
            if lost := [name for name in table.step_classes if name not in self.classes]:
                self.warnings.append(
                    f"These classes fill over half of no window, so no score covers them: "
                    f"{some(lost)}. Use a shorter data.window."
                )

    def name(self, row: int) -> str:
        return self._names[row]

    def _within_note(self, reader: TableReader) -> str:
        if isinstance(reader, Windows) and reader.counts_steps:
            return f"data.within={self.within} counts in steps."
        return super()._within_note(reader)


class RecordingFiles(Modality):
    """What `Folder` takes for recordings. `data=folder` does not, as any folder may hold tables."""

    file_name = re.compile(r"\.((csv|tsv|txt|dat)(\.gz)?|parquet|xlsx|npy)$", re.IGNORECASE)
    file_formats = "CSV, TSV, text, Parquet, .xlsx or .npy"
    plural = "recordings"

    def __init__(self) -> None:
        self.name = "series"  # on the class, it would take that kind's place


@dataclass(frozen=True, eq=False)
class SeriesColumn(DecodedColumn):
    cells: Sequence[Series | Unreadable | str] = field(default=(), repr=False)  # a path is a str
    title: str = ""
    encoding: str | None = None  # of the files that are tables
    has_known_axes: bool = False  # whether their format says which axis is time

    def decoding(self, encoder: Any, options: Options) -> "SeriesDecoding":
        if (axis := options.get("channel_axis", "auto")) not in ("auto", 0, 1):
            raise UserError(f"data.channel_axis is {axis!r}. Use auto, 0 or 1.")
        axis = 0 if self.has_known_axes else axis
        return SeriesDecoding(self, getattr(encoder, "layout", None), axis)


class SeriesDecoding(Decoding[Series, Series]):
    """In `layout`, or else in the commonest one."""

    uses_threads = False  # tables are parsed in Python

    def __init__(self, column: SeriesColumn, layout: Layout | None, axis: int | str) -> None:
        self.cells, self.root, self.title, self.axis = column.cells, column.root, column.title, axis
        self.encoding = column.encoding
        self.is_in_memory = not all(isinstance(cell, str) for cell in self.cells)
        self.layout = self.variant = layout or self._usual_layout()

    def __len__(self) -> int:
        return len(self.cells)

    def stamp(self) -> str | None:
        if self.is_in_memory:
            return None
        files = Files(self.title, self.root, self.cells, self.cells)  # type: ignore[arg-type]
        return f"{files.stamp()} {self.axis} {self.encoding}"

    def read(self, number: int) -> Series:
        if isinstance(cell := self.cells[number], Unreadable):
            raise Unreadable(cell)
        series = (
            read_series(Path(self.root or "", cell), self.encoding)
            if isinstance(cell, str)
            else cell
        )
        return (
            Series.of(series.values.T)
            if self.axis == 1 and self._is_array(number, series)
            else series
        )

    def facts(self, item: Series) -> Facts:
        self.layout(item)
        return Facts(item.checksum())

    def convert(self, item: Series) -> Series:
        return self.layout(item)

    def pack(self, item: Series) -> bytes:
        return pack_array(item.values, item.channels, item.interval)

    def unpack(self, record: bytes) -> Series:
        values, (channels, interval) = unpack_array(record)
        return Series(values, channels and tuple(channels), interval and Interval(*interval))

    def _is_array(self, number: int, series: Series) -> bool:
        """Whether its axes could be either way round, as a table's or a flat list's cannot."""
        is_table_file = isinstance(cell := self.cells[number], str) and cell[-4:].lower() != ".npy"
        return series.channels is None and len(series.values) > 1 and not is_table_file

    def _usual_layout(self) -> Layout:
        layouts: Counter[Layout] = Counter()
        tall = []
        for number in range(len(self)):
            with suppress(Unreadable):
                layouts[Layout.of(series := self.read(number))] += 1
                channels, steps = series.values.shape
                if self.axis == "auto" and self._is_array(number, series) and channels > 2 * steps:
                    tall.append((channels, steps))
            if layouts.total() == SAMPLED:
                break
        if 2 * len(tall) > layouts.total():
            raise UserError(
                f"A series of {self.title} has the shape {tall[0]}, which seems to be (time, "
                "channels). If so, set data.channel_axis=1. If it is (channels, time), set "
                "data.channel_axis=0."
            )
        return max(layouts, key=layouts.__getitem__, default=Layout(1))


def short_place(table: TableReader, row: int) -> str:
    """The name of a series that is no file. It stays the same if the table's folder moves."""
    return table.place(row).replace(f"{table.root}{os.sep}", "")


def _holds_recordings(path: Path) -> bool:
    """Whether it is a folder, and not one of a table's splits, such as train.csv."""
    return path.is_dir() and not any(
        is_table(file) and table_stem(file).lower() in SPLIT_NAMES for file in path.iterdir()
    )
