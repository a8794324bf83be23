"""The data module's constructor for images."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from contrastive.data.module import DataModule
from contrastive.data.prepare import Data
from contrastive.data.shards.listing import names_shards
from contrastive.data.sources.folder import Folder
from contrastive.data.table import Table
from contrastive.data.tables.formats import is_table
from contrastive.modalities.image.sources.arrays import Npz
from contrastive.modalities.image.sources.files import ImageTable, Shards


class ImageDataModule(DataModule):
    """The `DataModule` of images.

    Args:
        root: a folder of images or of shards, a table, an .npz file, a source such as `Folder`, a
            torch `Dataset`, or what `load_data` returned.
        image_size: the size to evaluate at. By default it is the encoder's.
        options: those of `DataModule`, and the other `data.` settings, such as `range`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | Table | Dataset | Data,
        image_size: Any = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        source = partial(_read_images, root) if isinstance(root, str | os.PathLike) else root
        super().__init__(source, batch_size, image_size=image_size, **options)


def _read_images(root: str | os.PathLike[str], cache_dir: str | None, **reading: Any) -> Table:
    path = Path(root).expanduser()
    if names_shards(root):
        return Shards(root, cache_dir=cache_dir, **reading)
    if not path.is_dir() and is_table(path):
        return ImageTable(root, **reading)
    if not path.is_dir() and path.suffix.lower() == ".npz":
        return Npz(root, **reading)
    return Folder(root, kind="image", **reading)
