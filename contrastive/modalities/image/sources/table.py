"""Images listed in a table."""

import os
from collections.abc import Mapping, Sequence

from contrastive.data.listing import wants_labels
from contrastive.data.notices import some
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.listing import TableListing, class_names, splits_of
from contrastive.data.tables.table import Heading, TableFiles, with_roles
from contrastive.errors import UserError
from contrastive.modalities.image.sources.paths import ImageFiles
from contrastive.modalities.image.sources.source import FileSource


class Table(FileSource, TableListing):
    """The table `root`, with a row for each image.

    `columns` maps `path`, `label`, `split`, `group`, `time`, `score` and `id` to column names, if
    those are not the usual ones. Paths and bare ids are relative to `image_dir`, or else to the
    file's folder; that folder becomes `self.root`. `unknown_labels` replaces the default markers
    for a missing label, such as NA. `encoding` is the file's, if that is not UTF-8.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        labels: str = "auto",
        columns: Mapping[str, Heading] | None = None,
        image_dir: str | os.PathLike[str] | None = None,
        unknown_labels: Sequence[object] | None = None,
        encoding: str | None = None,
    ) -> None:
        table = TableFiles(
            root, with_roles(columns, "path"), file_dir=image_dir, strip=True, encoding=encoding
        )
        _drop_blank_rows(table)
        if not wants_labels(labels):
            table.columns["label"] = {}
        paths, strays = _find_files(table)
        names, first = class_names(table, unknown_labels, []), dict[str, int]()
        facts = list(zip(names, splits_of(table), table.texts("group"), strict=True))
        for row, path in enumerate(paths):
            if facts[first.setdefault(path, row)] != facts[row]:
                raise UserError(
                    f"In {table.place(row)}, {path} is listed again, with another label, split or "
                    "group. Keep one line."
                )
        table.keep(list(first.values()))
        super().__init__(table, unknown_labels)
        self.paths = list(first)
        self.notes += [f"Ignored rows that name no file: {some(strays, 3)}."] * bool(strays)
        self.review_unused(table, "path", wants_labels(labels))


def _drop_blank_rows(table: TableFiles) -> None:
    used = [map(as_text, cells) for own in table.columns.values() for cells in own.values()]
    rows = list(zip(*used, strict=True))
    if broken := [row for row, cells in enumerate(rows) if any("\n" in cell for cell in cells)]:
        raise UserError(
            f"A cell that starts on {table.place(broken[0])} spans several lines. Close its quote."
        )
    table.keep([row for row, cells in enumerate(rows) if any(cells)])


def _find_files(table: TableFiles) -> tuple[list[str], list[str]]:
    """Each row's path, and the cells that name no image, such as totals. Those leave the table."""
    if "" in (cells := table.texts("path")):
        where = table.place(cells.index(""))
        raise UserError(f"There is no path in {where}. Fill it in, or remove the line.")
    if not cells:
        raise UserError(f"{table.title} lists no images. Add a line for each below the header.")
    found = ImageFiles(table.root, table.is_nested).find_all(cells)
    paths = {row: path for row, path in enumerate(found) if path is not None}
    if not any(os.path.lexists(table.root / path) for path in paths.values()):
        raise UserError(
            f"None of the files in {table.title} exists, such as {table.root / cells[0]}. Set "
            "data.image_dir to the folder that holds them, or data.columns.path to the column "
            "that names them."
        )
    table.keep(list(paths))
    return list(paths.values()), [cell for row, cell in enumerate(cells) if row not in paths]
