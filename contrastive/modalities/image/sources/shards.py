"""Shards as a source of images."""

import hashlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Lazy
from contrastive.data.listing import Split, number_classes, wants_labels
from contrastive.data.notices import some
from contrastive.data.shards.index import Wanted
from contrastive.data.shards.listing import FORMATS
from contrastive.data.shards.samples import Samples
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import (
    Picture,
    open_file,
    read_picture,
    read_preview,
)
from contrastive.modalities.image.decoding.raster import Raster, UnreadableImage
from contrastive.modalities.image.pixel_format import AUTO, PixelFormat
from contrastive.modalities.image.sources.source import EncodedSource

ROLES = ("image", "label", "split", "group")


class ShardImages(EncodedSource):
    """One field of all samples, or of those at `rows`, as images without labels."""

    is_large = True

    def __init__(self, samples: Samples, role: str, rows: list[int] | None = None) -> None:
        self.samples, self.role = samples, role
        self.rows = range(len(samples)) if rows is None else rows
        self.title = samples.title + ", keys" * (role == "key")  # each side has its own cache
        self.root, self.classes = samples.folder, []
        self.paths = Lazy(self.name, len(self.rows))
        self.labels = torch.tensor(-1).expand(len(self.rows))
        self.splits = samples.splits() if rows is None else samples.splits()[rows]
        self._are_8_bit = all(index.facts["are_8_bit"] for index in samples.indexes)

    def name(self, index: int) -> str:
        return self.samples.name(self.rows[index])

    def raster(self, index: int, form: PixelFormat) -> Raster | None:
        # The index spares each start a few hundred reads, each of a whole row group.
        return None if self._are_8_bit and not form.keeps_alpha else super().raster(index, form)

    def open(self, index: int) -> BinaryIO:
        cell = self.samples.cell(self.rows[index], self.role)
        if isinstance(cell, Path):
            return open_file(str(cell))
        if not isinstance(cell, bytes):
            raise UnreadableImage(f"it is {str(cell)[:40]!r}, not the bytes of an image")
        return io.BytesIO(cell)

    def stamp(self) -> str | None:
        """None where the shards only name some of their images."""
        if any(index.facts["has_links"] for index in self.samples.indexes):
            return None
        digest = hashlib.sha256(self.samples.hashes(self.role).data)
        digest.update(ascii(self.rows).encode())
        return digest.hexdigest()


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


def read_listed(path: Path, draft: int | None = None, form: PixelFormat = AUTO) -> Picture:
    """Decode an image as `embed` lists it: a file, or SHARD/SAMPLE."""
    shard = next((p for p in path.parents if p.suffix.lower() in FORMATS and p.is_file()), None)
    if shard is None:
        return read_picture(str(path), draft, form) if form.bands else read_preview(path, draft)
    source, name = Shards(shard, labels="none"), path.relative_to(shard.parent).as_posix()
    for index in range(len(source)):
        if source.name(index) == name:
            return source.with_format(form).decode(index, draft)
    raise UnreadableImage("it is not in its shard")
