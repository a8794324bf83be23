"""Shards as a table of pairs, with every cell but the images in memory."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from contrastive.data.pairs.kinds import CELLS_SAMPLED, infer_kind
from contrastive.data.shards.index import Wanted
from contrastive.data.shards.listing import PATTERN, names_shards
from contrastive.data.shards.samples import Samples
from contrastive.data.tables.formats import is_table, table_stem
from contrastive.data.tables.table import PairFiles, PairTable
from contrastive.errors import UserError
from contrastive.modalities.image.sources.shards import ShardImages
from contrastive.modalities.image.sources.source import SPLIT_NAMES, Source, Split, locate


class ShardTable(PairTable):
    """A row is a sample. `headings` names a member or column for each role."""

    def __init__(
        self,
        root: str | os.PathLike[str] | None,
        headings: Mapping[str, str | None],
        cache_dir: str | os.PathLike[str] | None = None,
        shuffle_window: int | None = None,
    ) -> None:
        self.headings = {role: str(name or "") for role, name in headings.items()}
        wanted = {role: Wanted(self.headings[role], f"data.{role}") for role in headings}
        wanted.pop("negatives", None)  # a sample may have none
        wanted["split"] = Wanted("split", "split", is_category=True, is_default=True)
        self.samples = Samples(root, wanted, cache_dir, shuffle_window)
        self.title, self.root = self.samples.title, self.samples.folder
        self.warnings = self.samples.warnings

    def kind(self, role: str, given: str = "auto") -> str:
        """The `given` kind, or with "auto" what the first samples hold."""
        if given != "auto":
            return given
        positions = range(min(len(self.samples), CELLS_SAMPLED))
        if self._holds_images(role):
            return "image"
        kind = infer_kind([self.samples.cell(position, role) for position in positions])
        if kind == "image":
            raise UserError(
                f"In {self.title}, {self.headings[role]} holds image paths, but shards must hold "
                f"the images themselves. Set data.root to a single table, or data.{role}_kind=text."
            )
        return kind

    @cached_property
    def cells(self) -> dict[str, list[Any]]:  # type: ignore[override]
        return {role: self._column(role) for role in self.headings}

    @cached_property
    def splits(self) -> list[int]:  # type: ignore[override]
        return self.samples.splits().tolist()

    def place(self, row: int) -> str:
        return f"{self.samples.name(row)} in {self.title}"

    def images(self, role: str, cells: list[Any]) -> Source:
        if not self._holds_images(role):
            raise UserError(f"In {self.title}, {self.headings[role]} holds no image bytes.")
        rows = {cell: row for row, cell in reversed(list(enumerate(self.cells[role])))}
        return ShardImages(self.samples, role, [rows[cell] for cell in cells])

    def _holds_images(self, role: str) -> bool:
        return isinstance(self.samples.cell(0, role), bytes | os.PathLike)

    def _column(self, role: str) -> list[Any]:
        if role == "negatives":
            if self._holds_images("key"):
                raise UserError("Shards cannot hold images as hard negatives. Drop data.negatives.")
            return self.samples.column(self.headings[role], "data.negatives")
        if self._holds_images(role):  # its hash stands for each
            return [code.to_bytes(8) for code in self.samples.hashes(role).tolist()]
        return [self.samples.cell(position, role) for position in range(len(self.samples))]


def open_table(
    root: str | os.PathLike[str] | None,
    headings: Mapping[str, str | None],
    image_dir: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    shuffle_window: int | None = None,
) -> PairTable:
    """The pairs at `root`, in a table's files or in shards."""
    if not holds_shards(root):
        return PairFiles(root, headings, image_dir)
    named = {role: name for role, name in headings.items() if name or role != "negatives"}
    return ShardTable(root, named, cache_dir, shuffle_window)


def holds_shards(root: str | os.PathLike[str] | None) -> bool:
    """Whether `root` names shards, and not one table or a folder with train.csv or the like."""
    path = locate(root, "a table of pairs, or a folder that holds train.csv or shards")
    if path.is_dir():
        tables = (file for file in path.iterdir() if is_table(file))
        if any(SPLIT_NAMES.get(table_stem(file).lower()) == Split.TRAIN for file in tables):
            return False
    elif path.exists() and is_table(Path(str(root))):
        return False
    return names_shards(root) and (path.exists() or bool(PATTERN.search(str(root))))
