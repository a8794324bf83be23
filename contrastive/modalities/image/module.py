"""The Lightning data module for images."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from contrastive.data.item_module import ItemDataModule
from contrastive.data.items import Data
from contrastive.data.shards.listing import names_shards
from contrastive.data.tables.formats import is_table
from contrastive.modalities.image.sources.arrays import Npz
from contrastive.modalities.image.sources.folder import Folder
from contrastive.modalities.image.sources.shards import Shards
from contrastive.modalities.image.sources.source import Source
from contrastive.modalities.image.sources.table import Table

READER_OPTIONS = ("shuffle_window", "labels", "columns", "image_dir", "unknown_labels", "encoding")


class ImageDataModule(ItemDataModule):
    """A LightningDataModule for images. It splits them, and its batch order resumes exactly.

    Each process of a distributed run gets its own part of that order.

    Args:
        root: a folder of images or of shards, a .csv, .tsv or .npz file, a `Source`, a torch
            `Dataset`, or what `load_data` returned.
        image_size: the size to evaluate at. By default it is the encoder's.
        batch_size: per device. It is reduced if the training set has fewer images.
        samples_per_class: images per class in a class-balanced batch, or None for random batches.
            "auto" balances batches if the pairing uses labels and there are many classes.
        seed: the seed of the batch order. By default it is the module's.
        workers: DataLoader workers. By default they are used only if files need decoding.
        options: passed on to `load_data`, such as `cache` and `range`. `labels`, and a
            table's `columns`, `image_dir` and `unknown_labels`, go to the reader of `root`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | Source | Dataset | Data,
        image_size: Any = None,
        batch_size: int = 256,
        *,
        samples_per_class: int | str | None = "auto",
        seed: int | None = None,
        workers: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(root, batch_size, samples_per_class, seed, workers, **options)
        self.image_size = image_size

    def _listing(self, options: dict[str, Any]) -> Any:
        options["image_size"], root = self.image_size, self.root
        if not isinstance(root, str | os.PathLike):
            return root
        reading = {key: options.pop(key) for key in READER_OPTIONS if key in options}
        path = Path(root).expanduser()
        reader: Any = Folder
        if names_shards(root):
            reader = partial(Shards, cache_dir=options.get("cache_dir"))
        elif not path.is_dir():
            reader = Table if is_table(path) else Npz if path.suffix.lower() == ".npz" else Folder
        return reader(root, **reading)
