"""A column of images: decoded once and stored, or read one time as they are."""

import hashlib
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Column, Lazy, Options, Read
from contrastive.data.files import Unreadable
from contrastive.data.loader import usual_workers
from contrastive.data.options import cache_directory
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decoders import Decoder, with_pixel_format
from contrastive.modalities.image.encoders.resizing import Resizing, centre_crop
from contrastive.modalities.image.pixels import Cropped, Pixels
from contrastive.modalities.image.sizes import Size, as_size, height_width
from contrastive.modalities.image.storage.cache import Records
from contrastive.modalities.image.storage.layout import take
from contrastive.modalities.image.storage.scan import stretch
from contrastive.modalities.image.storage.store import Store, Stream, open_store
from contrastive.modality import modality_of

CROP_ROOM = 1.5  # stored side / image size, so that a crop still has detail
FILES_WORTH_WORKERS = 256
THUMBNAIL = 160


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageColumn(Column):
    """The images of a `Decoder`. Until they are `loaded`, there are no `values`."""

    decoder: Decoder

    def loaded(self, encoder: Any, options: Options) -> Self:
        """Decoded and stored, with room for crops at the encoder's size."""
        size = options["image_size"]
        if (size := getattr(encoder, "image_size", None) if size is None else size) is None:
            raise UserError(
                f"{self.decoder.title} holds images. Give them an image encoder or, without a "
                "Trainer, give the data module an image_size."
            )
        side = as_size([math.ceil(CROP_ROOM * side) for side in height_width(as_size(size))])
        decoder = self._in_format(encoder, options)
        store, survey = open_store(
            decoder, side, options["cache"], cache_directory(options["cache_dir"])
        )
        survey.notices.report(decoder.name)
        place = "decoded at each use"
        if isinstance(store, Tensor | Records):
            place = "in memory" if isinstance(store, Tensor) else f"cached in {store.path.parent}"
        shape = " x ".join(map(str, survey.shape))
        return replace(
            self,
            decoder=decoder,
            values=Stored(store, torch.from_numpy(survey.aspects)),
            digest=hashlib.sha256(survey.checksums.tobytes()).hexdigest(),
            checksums=survey.checksums,
            skipped=survey.unreadable,
            notes=[
                *decoder.notes,
                f"Images are held at {shape} before cropping, and are {place}.",
            ],
            stored_size=survey.shape[1:],
            workers=options["workers"],
        )

    def reader(self, encoder: Any, options: Options) -> "Originals":
        decoder, workers = self._in_format(encoder, options), options["workers"]
        if workers is None:
            workers = usual_workers() if decoder.root and len(decoder) > FILES_WORTH_WORKERS else 0
        if not options["as_trained"]:
            encoder.adapt(decoder.pixel_format)
        notes = [note for note in decoder.notes if note not in self.decoder.notes]
        return Originals(
            decoder,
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

    def thumbnail(self, number: int) -> Tensor:
        return self.decoder.read(
            number if self.order is None else int(self.order[number]), draft=THUMBNAIL
        )

    def _in_format(self, encoder: Any, options: Options) -> Decoder:
        """In the bands and range that are set, or else the encoder's if that is only being used."""
        trained = None
        if options["as_trained"] and self.decoder.pixel_format.bands is None:
            trained = replace(encoder.pixel_format, bands=encoder.bands)
        return with_pixel_format(self.decoder, options["channels"], options["range"], trained)


@dataclass
class Originals:
    """Images as decoded, not as stored, so that their features are exactly `load_encoder`'s.

    With `stored_size` they take the two steps of resizing that a probe's own images took. One step
    would give slightly different pixels, and so other labels near a boundary.
    """

    decoder: Decoder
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
                picture = self.decoder.decode(number, self.stored_size and max(self.stored_size))
            except Unreadable as error:
                skipped[number] = str(error)
                continue
            image, aspect = picture.pixels, None
            if self.stored_size:
                image = stretch(image, (len(image), *self.stored_size))
                aspect = float(np.float32(picture.aspect))
            pixels[len(notices)] = centre_crop(image[None], self.size, aspect, self.how)[0]
            notices[number] = picture.notice
        return Read(Cropped.of(pixels[: len(notices)]), list(notices), skipped, notices)


@dataclass
class Stored:
    """All the images of a decoder. `stored[rows]` is their `Pixels`."""

    store: Store
    aspects: Tensor  # (N,) float32

    def __getitem__(self, rows: Tensor) -> Pixels:
        store = self.store
        pixels = take(store, rows) if isinstance(store, Tensor) else store[rows]
        return Pixels(pixels, self.aspects[rows])

    @property
    def in_memory(self) -> bool:
        return isinstance(self.store, Tensor)

    @property
    def streamed(self) -> bool:
        return isinstance(self.store, Stream)


def image_column(decoder: Decoder, heading: str = "") -> ImageColumn:
    modality, names = modality_of("image"), Lazy(decoder.name, len(decoder))
    return ImageColumn(
        heading, modality, names, root=decoder.root, is_large=decoder.is_large, decoder=decoder
    )
