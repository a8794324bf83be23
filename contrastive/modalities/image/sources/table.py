"""Images listed in a CSV file."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from contrastive.data.tables.cells import group_numbers, label_names, one_hot_names, split_of
from contrastive.data.tables.columns import Columns, Heading, is_likely_group
from contrastive.errors import UserError
from contrastive.modalities.image.sources.paths import ImageFiles, image_folder
from contrastive.modalities.image.sources.source import (
    FileSource,
    locate,
    number_classes,
    some,
    wants_labels,
)


class Table(FileSource):
    """The CSV or TSV file `root`, with a row for each image.

    `columns` maps `path`, `label`, `split` and `group` to column names, if those are not the usual
    ones. Paths and bare ids are relative to `image_dir`, or else to the file's folder; that folder
    becomes `self.root`. `unknown_labels` replaces the default markers for a missing label, such as
    NA.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        labels: str = "auto",
        columns: Mapping[str, Heading] | None = None,
        image_dir: str | os.PathLike[str] | None = None,
        unknown_labels: Sequence[object] | None = None,
    ) -> None:
        file = locate(root, "the CSV file that lists your images")
        self.title = str(file)
        # Not the folder that a linked file points into: data versioning tools link to a store.
        beside = Path(os.path.expanduser(str(root))).parent.resolve()  # noqa: PTH111
        self.root = image_folder(beside, image_dir)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        table = Columns(file, columns or {}, wants_labels(labels))
        paths = self._find_files(table, ImageFiles(self.root, nested=image_dir is not None))

        names = self._read_labels(table, unknown_labels)
        splits = [split_of(cell, table.where(row)) for row, cell in enumerate(table.cells("split"))]
        groups = table.cells("group")
        first: dict[str, int] = {}
        for row, path in enumerate(paths):
            before = first.setdefault(path, row)
            if any(column[before] != column[row] for column in (names, splits, groups)):
                raise UserError(
                    f"{table.where(row)} lists {path} again, with another label, split or group. "
                    "Keep one line."
                )
        self.paths, rows = list(first), list(first.values())
        table.keep(rows)
        splits = [splits[row] for row in rows]
        self.labels, self.classes = number_classes([names[row] for row in rows], splits)
        self.splits = torch.tensor(splits)
        spellings = Counter(name.lower() for name in self.classes)
        if twins := [name for name in self.classes if spellings[name.lower()] > 1]:
            self.notes.append(f"These classes differ only in letter case: {some(twins)}.")
        self._read_groups(table)
        if advice := table.advice(self.likely_groups):
            lacks_labels = wants_labels(labels) and not table.has("label")
            (self.warnings if lacks_labels else self.notes).append(advice)

    def _find_files(self, table: Columns, files: ImageFiles) -> list[str]:
        """Each row's path. Rows that stand for no image, such as totals, leave the table."""
        cells = table.cells("path")
        if "" in cells:
            where = table.where(cells.index(""))
            raise UserError(f"{where} has no path. Fill it in, or remove the line.")
        found = files.find_all(cells)
        paths = {row: path for row, path in enumerate(found) if path is not None}
        if not cells:
            raise UserError(f"{self.title} lists no images. Add a line for each below the header.")
        if not any(os.path.lexists(self._full(path)) for path in paths.values()):
            raise UserError(
                f"None of the files in {self.title} exists, such as {self.root / cells[0]}. Set "
                "data.image_dir to the folder that holds them, or data.columns.path to the column "
                "that names them."
            )
        if strays := [cell for row, cell in enumerate(cells) if row not in paths]:
            self.notes.append(f"Ignored rows that name no file: {some(strays, 3)}.")
        table.keep(list(paths))
        return list(paths.values())

    def _read_labels(self, table: Columns, unknown: Sequence[object] | None) -> list[str | None]:
        if len(one_hot := table.named("label")) > 1:
            return one_hot_names(one_hot, table.where)
        cells = table.cells("label")
        names = label_names(cells, unknown)
        marks = Counter(cell for cell, name in zip(cells, names, strict=True) if cell and not name)
        if marks and unknown is None:
            counts = [f"{mark} ({count:,})" for mark, count in marks.most_common()]
            self.notes.append(
                f"These values are read as no label: {some(counts, 5)}. If these are classes, set "
                "data.unknown_labels=[]."
            )
        return names

    def _read_groups(self, table: Columns) -> None:
        if table.has("group"):
            self.groups = group_numbers(table.cells("group"))
            return
        numbered = {heading: group_numbers(cells) for heading, cells in table.unused().items()}
        self.likely_groups = {
            heading: groups
            for heading, groups in numbered.items()
            if is_likely_group(heading, groups, self.labels)
        }
