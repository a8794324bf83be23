"""Shards as a source of images."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from contrastive.data.images.decode import open_file
from contrastive.data.images.raster import UnreadableImage
from contrastive.data.images.source import EncodedSource, Split, number_classes, some, wants_labels
from contrastive.data.shards.index import Wanted
from contrastive.data.shards.samples import Lazy, Samples
from contrastive.errors import UserError

ROLES = ("image", "label", "split", "group")


class ShardImages(EncodedSource):
    """One field of some samples, as images without labels."""

    is_large = True

    def __init__(self, samples: Samples, role: str) -> None:
        self.samples, self.role = samples, role
        self.title, self.root, self.classes = samples.title, samples.folder, []
        self.paths = Lazy(samples.name, len(samples))
        self.labels = torch.tensor(-1).expand(len(samples))
        self.splits = samples.splits()

    def open(self, index: int) -> BinaryIO:
        cell = self.samples.cell(index, self.role)
        if isinstance(cell, Path):
            return open_file(str(cell))
        if not isinstance(cell, bytes):
            raise UnreadableImage(f"it is {str(cell)[:40]!r}, not the bytes of an image")
        return io.BytesIO(cell)

    def stamp(self) -> str | None:
        return self.samples.stamp(self.role)


class Shards(ShardImages):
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
        if unknown := [role for role in columns or {} if role not in ROLES]:
            raise UserError(f"Shards have no data.columns.{unknown[0]}. Use {some(ROLES)}.")
        names = {role: str(name) for role, name in (columns or {}).items() if name is not None}
        if not wants_labels(labels):
            names["label"] = "none"
        wanted = {
            role: Wanted(name, f"data.columns.{role}", role != "image", role not in names)
            for role, name in ({role: role for role in ROLES[:3]} | names).items()
            if name != "none" or role == "image"
        }
        super().__init__(Samples(root, wanted, cache_dir, shuffle_window), "image")
        self.warnings = self.samples.warnings
        self.notes = [f"{len(self.samples.indexes):,} shards."]
        self._read_labels(advise="label" not in names)
        if "group" in wanted:
            groups = torch.from_numpy(self.samples.categories("group")[0]).long()
            self.groups = torch.where(groups >= 0, groups, len(self) + torch.arange(len(self)))

    def _read_labels(self, advise: bool) -> None:
        codes, names = self.samples.categories("label")
        if names:
            trains = np.zeros(len(names) + 1, bool)
            trains[codes[self.splits.numpy() == Split.TRAIN]] = True
            splits = np.where(trains[:-1], Split.TRAIN, Split.TEST).tolist()
            numbers, self.classes = number_classes(names, splits)
            self.labels: Tensor = torch.from_numpy(np.append(numbers.numpy(), -1)[codes])
        elif advise and len(fields := (shard := self.samples.indexes[0].shard).fields()) > 1:
            note = f"If one of the {shard.noun}s {some(fields)} is a label, set data.columns.label."
            self.notes = [*self.notes, note]
