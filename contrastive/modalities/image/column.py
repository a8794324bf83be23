"""A column of images: decoded once and stored, or read one time as they are."""

import hashlib
import io
import math
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Column, Options, Read
from contrastive.data.item_set import ItemSet
from contrastive.data.loading import usual_workers
from contrastive.data.options import cache_directory
from contrastive.data.positives import Positives
from contrastive.errors import UserError
from contrastive.modalities.image.batch import Cropped
from contrastive.modalities.image.decoding.intensity import with_pixel_format
from contrastive.modalities.image.decoding.raster import UnreadableImage
from contrastive.modalities.image.encoders.resizing import Resizing, centre_crop
from contrastive.modalities.image.sizes import Size, as_size, height_width
from contrastive.modalities.image.sources.source import FileSource, Source
from contrastive.modalities.image.storage.cache import Records
from contrastive.modalities.image.storage.image_set import ImageSet, Stored
from contrastive.modalities.image.storage.scan import stretch
from contrastive.modalities.image.storage.store import open_store

CROP_ROOM = 1.5  # stored side / image size, so that a crop still has detail
FILES_WORTH_WORKERS = 256
THUMBNAIL = 160


@dataclass(frozen=True, eq=False)
class ImageColumn(Column):
    """The images of a `Source`. Until they are `loaded`, there are no `values`."""

    def loaded(self, encoder: Any, options: Options) -> Self:
        """Decoded and stored, with room for crops at the encoder's size."""
        size = options["image_size"]
        if (size := getattr(encoder, "image_size", None) if size is None else size) is None:
            raise UserError(
                f"{self.source.title} holds images. Give them an image encoder or, without a "
                "Trainer, give the data module an image_size."
            )
        side = as_size([math.ceil(CROP_ROOM * side) for side in height_width(as_size(size))])
        source = self._in_format(encoder, options)
        store, survey = open_store(
            source, side, options["cache"], cache_directory(options["cache_dir"])
        )
        survey.notices.report(source.name)
        place = "decoded at each use"
        if isinstance(store, Tensor | Records):
            place = "in memory" if isinstance(store, Tensor) else f"cached in {store.path.parent}"
        shape = " x ".join(map(str, survey.shape))
        return replace(
            self,
            source=source,
            values=Stored(store, torch.from_numpy(survey.aspects)),
            digest=hashlib.sha256(survey.checksums.tobytes()).hexdigest(),
            checksums=survey.checksums,
            skipped=survey.unreadable,
            notes=[
                *_new_notes(self, source),
                f"Images are held at {shape} before cropping, and are {place}.",
            ],
            stored_size=survey.shape[1:],
            workers=options["workers"],
        )

    def reader(self, encoder: Any, options: Options) -> "Originals":
        source, workers = self._in_format(encoder, options), options["workers"]
        if workers is None:
            workers = usual_workers() if source.paths and len(source) > FILES_WORTH_WORKERS else 0
        if not options["as_trained"]:
            encoder.adapt(source.pixel_format)
        notes = [note for note in source.notes if note not in self.source.notes]
        return Originals(
            source,
            encoder.bands,
            encoder.image_size,
            encoder.resizing,
            self.stored_size,
            workers,
            notes,
        )

    def copies(self) -> tuple[Tensor, Callable[[Tensor], bool]]:
        """Among millions of images a few 32-bit checksums agree by chance, so the pixels decide."""
        store, ids = self.values.store, self.identities
        if isinstance(store, Tensor):  # this finds copies in other formats too
            ids = torch.tensor([zlib.crc32(image.ravel("K")) for image in store.numpy()])
        return ids, lambda numbers: torch.equal(*store[numbers])

    def item_set(self, listing: Any, rows: Tensor, positives: Positives | None) -> ItemSet:
        if listing is not self.source:
            return super().item_set(listing, rows, positives)
        store, aspects = self.values.store, self.values.aspects[rows]
        return ImageSet(
            store, rows, aspects, listing.labels[rows], self.workers, listing.extras(rows)
        )

    def thumbnail(self, number: int) -> Tensor:
        return self.source.read(
            number if self.order is None else int(self.order[number]), draft=THUMBNAIL
        )

    def _in_format(self, encoder: Any, options: Options) -> Source:
        """In the bands and range that are set, or else the encoder's if that is only being used."""
        trained = None
        if options["as_trained"] and self.source.pixel_format.bands is None:
            trained = replace(encoder.pixel_format, bands=encoder.bands)
        return with_pixel_format(self.source, options["channels"], options["range"], trained)


@dataclass
class Originals:
    """Images as decoded, not as stored, so that their features are exactly `load_encoder`'s.

    With `stored_size` they take the two steps of resizing that a probe's own images took. One step
    would give slightly different pixels, and so other labels near a boundary.
    """

    source: Source
    bands: int
    size: Size
    how: Resizing
    stored_size: tuple[int, int] | None
    workers: int
    notes: list[str]

    def __getitem__(self, numbers: Tensor) -> Read:
        height, width = height_width(self.size)
        pixels = torch.empty(len(numbers), self.bands, height, width, dtype=torch.uint8)
        notices: dict[int, str] = {}
        skipped = {}
        for number in numbers.tolist():
            try:
                picture = self.source.decode(number, self.stored_size and max(self.stored_size))
            except UnreadableImage as error:
                skipped[number] = str(error)
                continue
            image, aspect = picture.pixels, None
            if self.stored_size:
                image = stretch(image, (len(image), *self.stored_size))
                aspect = float(np.float32(picture.aspect))
            pixels[len(notices)] = centre_crop(image[None], self.size, aspect, self.how)[0]
            notices[number] = picture.notice
        return Read(Cropped.of(pixels[: len(notices)]), list(notices), skipped, notices)


class ImageCells(FileSource):
    """Each cell is a path that is absolute or starts from `root`, or an image file's bytes."""

    def __init__(self, cells: list[str | bytes], root: Path, title: str) -> None:
        self.root, self.title, self.classes = root, title, []
        self.paths = [c if isinstance(c, str) else f"image {n}" for n, c in enumerate(cells)]
        self.labels = torch.full((len(cells),), -1)
        self.splits = torch.zeros_like(self.labels)
        self._contents = {n: cell for n, cell in enumerate(cells) if isinstance(cell, bytes)}
        if not self._contents and not any(os.path.lexists(root / path) for path in self.paths):
            raise UserError(
                f"None of the images in {title} exists, such as {root / self.paths[0]}. Paths must "
                "be absolute, or relative to the table's folder or to data.image_dir."
            )

    def open(self, index: int) -> BinaryIO:
        return io.BytesIO(self._contents[index]) if index in self._contents else super().open(index)

    def stamp(self) -> str | None:  # type: ignore[override]
        return None if self._contents else super().stamp()


def _new_notes(column: ImageColumn, source: Source) -> list[str]:
    """Those of a table's column. A source that is its own listing has its notes shown anyway."""
    return list(source.notes) if column.heading else []
