"""The Lightning data module for images."""

import copy
import os
from collections.abc import Generator, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from contrastive.data.balanced import BalancedOrder, auto_samples_per_class, share_with_positives
from contrastive.data.items import Data, load_data
from contrastive.data.loader import FixedLoader
from contrastive.data.loading import load_batches
from contrastive.data.module import ResumableDataModule
from contrastive.data.order import BatchOrder
from contrastive.data.shards.listing import names_shards
from contrastive.errors import UserError
from contrastive.modalities.image.batch import Batch
from contrastive.modalities.image.decoding.intensity import with_pixel_format
from contrastive.modalities.image.sources.arrays import Npz
from contrastive.modalities.image.sources.datasets import as_source
from contrastive.modalities.image.sources.folder import Folder
from contrastive.modalities.image.sources.shards import Shards
from contrastive.modalities.image.sources.source import Source
from contrastive.modalities.image.sources.table import Table
from contrastive.modalities.image.storage.image_set import ImageSet
from contrastive.runtime.terminal import say

READER_OPTIONS = ("shuffle_window", "labels", "columns", "image_dir", "unknown_labels")


class ImageDataModule(ResumableDataModule):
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

    data: Data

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
        super().__init__(batch_size, seed, workers)
        self.root, self.image_size, self.options = root, image_size, options
        self.samples_per_class = samples_per_class

    def load(self) -> None:
        if self.data is not None:
            return
        self.data = self.root if isinstance(self.root, Data) else self._read(self.root)
        # Neither SupCon nor the online probe may see the labels of the validation images.
        self.train_set = copy.copy(self.data.train)
        self.train_set.labels = self.data.train.labels.index_fill(0, self.data.validation_ids, -1)
        self.validation_set = self.data.validation

    def make_order(self, seed: int, ranks: int) -> BatchOrder:
        order, labels = super().make_order(seed, ranks), self.train_set.labels
        samples: Any = self.samples_per_class
        if samples == "auto":
            pairing = getattr(getattr(self.module, "learner", None), "pairing", None)
            whole, uses_labels = order.batch_size * ranks, getattr(pairing, "uses_labels", False)
            samples = auto_samples_per_class(labels, whole) if uses_labels else None
            if samples:
                say(
                    f"Notice: in random batches only {share_with_positives(labels, whole):.0%} of "
                    "the labelled images would share a batch with another image of their class, so "
                    f"batches are drawn with samples_per_class={samples}. samples_per_class=null "
                    "turns that off."
                )
        if samples is None:
            return order
        balance = {"labels": labels, "samples_per_class": samples}
        return BalancedOrder.fitted(len(labels), self.batch_size, seed, ranks, **balance)

    def fetch(self, items: ImageSet, batches: Iterable[Tensor]) -> Generator[Batch, None, None]:
        return load_batches(items, batches, self.workers)

    def predict_dataloader(self) -> FixedLoader:
        """The images of all splits, in the order of their source."""
        splits = self.data.train, self.data.validation, self.data.test
        images = copy.copy(self.data.train)
        for field in ("rows", "aspects", "labels"):
            setattr(images, field, torch.cat([getattr(split, field) for split in splits]))
        rows, order = images.rows.sort()
        images = images.subset(order[rows.diff(prepend=rows[:1] - 1) > 0])
        batches = torch.arange(len(images)).split(self.batch_size)
        return FixedLoader(partial(self.fetch, images), batches)

    def _read(self, root: str | os.PathLike[str] | Source | Dataset) -> Data:
        size = self.image_size or (self.module and self.module.encoder.image_size)
        if size is None:
            raise UserError("Without a Trainer, ImageDataModule needs an image_size. Give one.")
        options = dict(self.options)
        if isinstance(root, str | os.PathLike):
            reading = {key: options.pop(key) for key in READER_OPTIONS if key in options}
            ending = "" if Path(root).expanduser().is_dir() else Path(root).suffix.lower()
            reader: Any = {".csv": Table, ".tsv": Table, ".npz": Npz}.get(ending, Folder)
            if reader is Folder and names_shards(root):
                reader = partial(Shards, cache_dir=options.get("cache_dir"))
            root = reader(root, **reading)
        if self.trainer and self.trainer.state.fn != "fit":  # read them as the encoder was trained
            asked = {key: options.pop(key) for key in ("channels", "range") if key in options}
            trained = self.module.encoder.pixel_format
            root = with_pixel_format(as_source(root), **asked, trained=trained)
        return load_data(root, image_size=size, workers=self.workers, **options)
