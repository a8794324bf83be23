"""The images of one column."""

import io
from pathlib import Path
from typing import BinaryIO

import torch

from contrastive.errors import UserError
from contrastive.modalities.image.sources.source import FileSource


class ImageCells(FileSource):
    """Each cell is a path that is absolute or starts from `root`, or an image file's bytes."""

    def __init__(self, cells: list[str | bytes], root: Path, title: str) -> None:
        self.root, self.title, self.classes = root, title, []
        self.paths = [c if isinstance(c, str) else f"image {n}" for n, c in enumerate(cells)]
        self.labels = torch.full((len(cells),), -1)
        self.splits = torch.zeros_like(self.labels)
        self._contents = {n: cell for n, cell in enumerate(cells) if isinstance(cell, bytes)}
        if not self._contents and not any((root / path).exists() for path in self.paths):
            raise UserError(
                f"None of the images in {title} exists, such as {root / self.paths[0]}. Paths must "
                "be absolute, or relative to the table's folder or to data.image_dir."
            )

    def open(self, index: int) -> BinaryIO:
        return io.BytesIO(self._contents[index]) if index in self._contents else super().open(index)

    def stamp(self) -> str | None:  # type: ignore[override]
        return None if self._contents else super().stamp()
