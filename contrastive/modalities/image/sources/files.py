"""Image files that a table lists, or that shards hold."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from contrastive.data.files import FileIndex, Unreadable
from contrastive.data.notices import some
from contrastive.data.shards.listing import FORMATS
from contrastive.data.shards.reader import ShardReader
from contrastive.data.sources.items import TableItems, class_names, splits_of
from contrastive.data.sources.shards import ShardTable
from contrastive.data.table import wants_labels
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.reader import Heading, TableFiles, with_roles
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import (
    IMAGE_NAME,
    Picture,
    read_picture,
    read_preview,
)
from contrastive.modalities.image.pixel_format import AUTO, PixelFormat
from contrastive.modality import modality_of

SHARD_ROLES = ("image", "label", "split", "group")


class ImageTable(TableItems):
    """`data=csv`: the table `root`, with a row for each image.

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
        table.columns["input"], table.is_literal = {table.heading("path"): list(first)}, True
        super().__init__(table, kind="image", labels=labels, unknown_labels=unknown_labels)
        self.paths, self.numbers = list(first), None
        if strays:
            self.notes.insert(0, f"Ignored rows that name no file: {some(strays, 3)}.")


class Shards(ShardTable):
    """The images in WebDataset tar files or Parquet files.

    Args:
        root: a folder of shards, one shard, or a pattern such as `train-{000..099}.tar`.
        labels: "none" ignores them.
        columns: the members or columns that hold `image`, `label`, `split` and `group`, where
            they are not the usual ones. "none" ignores one.
        cache_dir: where the index is kept, as in `load_data`.
        shuffle_window: how many samples are shuffled together. By default, about 512 MB of them.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        labels: str = "auto",
        columns: Mapping[str, str | None] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        shuffle_window: int | None = None,
    ) -> None:
        if unknown := [role for role in columns or {} if role not in SHARD_ROLES]:
            raise UserError(f"Shards have no data.columns.{unknown[0]}. Use {some(SHARD_ROLES)}.")
        names = {role: str(name) for role, name in (columns or {}).items() if name is not None}
        names |= {} if wants_labels(labels) else {"label": "none"}
        roles = {"image": "image", "label": None} | names
        reader = ShardReader(root, roles, cache_dir, shuffle_window, ["label"], indexes_groups=True)
        super().__init__(reader, {"image": modality_of("image")})
        self.paths, self.notes = self.column.names, [f"{len(self.samples.indexes):,} shards."]
        shard = self.samples.indexes[0].shard
        if not (self.classes or "label" in names) and len(fields := shard.fields()) > 1:
            self.notes.append(
                f"If one of the {shard.noun}s {some(fields)} is a label, set data.columns.label."
            )


def read_listed(path: Path, draft: int | None = None, form: PixelFormat = AUTO) -> Picture:
    """Decode an image as `embed` lists it: a file, or SHARD/SAMPLE."""
    shard = next((p for p in path.parents if p.suffix.lower() in FORMATS and p.is_file()), None)
    if shard is None:
        return read_picture(str(path), draft, form) if form.bands else read_preview(path, draft)
    decoder = Shards(shard, labels="none").column.decoder  # type: ignore[attr-defined]
    name = path.relative_to(shard.parent).as_posix()
    for index in range(len(decoder)):
        if decoder.name(index) == name:
            return decoder.with_format(form).decode(index, draft)
    raise Unreadable("it is not in its shard")


def _drop_blank_rows(table: TableFiles) -> None:
    used = [
        map(as_text, cells)
        for by_heading in table.columns.values()
        for cells in by_heading.values()
    ]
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
    found = FileIndex(table.root, table.is_nested, IMAGE_NAME).find_all(cells)
    paths = {row: path for row, path in enumerate(found) if path is not None}
    if not any(os.path.lexists(table.root / path) for path in paths.values()):
        raise UserError(
            f"None of the files in {table.title} exists, such as {table.root / cells[0]}. Set "
            "data.image_dir to the folder that holds them, or data.columns.path to the column "
            "that names them."
        )
    table.keep(list(paths))
    return list(paths.values()), [cell for row, cell in enumerate(cells) if row not in paths]
