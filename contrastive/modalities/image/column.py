"""A column of images: decoded once and kept in one shape, or read one time as they are."""

import hashlib
import math
import operator
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.data.columns import Lazy, Options
from contrastive.data.decoded import DecodedColumn, Reader, Store
from contrastive.data.decoding import Decoding, Facts, Survey
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import Picture
from contrastive.modalities.image.decoding.decoders import ArrayDecoder, Decoder, with_pixel_format
from contrastive.modalities.image.encoders.resizing import Resizing, centre_crop
from contrastive.modalities.image.pixel_format import Size, as_size, height_width
from contrastive.modalities.image.pixels import Cropped, Pixels
from contrastive.modality import modality_of

Shape = tuple[int, ...]  # (C, H, W)

CROP_ROOM = 1.5  # stored side / image size, so that a crop still has detail
THUMBNAIL = 160
SMALL_SIDE = 64  # up to here Python's share of the work is such that threads only queue
# Larger colour pictures keep each pixel's values together, as decoders give them. The CPU resizes
# them three times as fast that way.
LARGEST_PLANAR = 192


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageColumn(DecodedColumn):
    """The images of a `Decoder`."""

    decoder: Decoder

    def decoding(self, encoder: Any, options: Options) -> "ImageDecoding":
        """With room for crops at the encoder's size."""
        size = options.get("image_size")
        if (size := getattr(encoder, "image_size", None) if size is None else size) is None:
            raise UserError(
                f"{self.decoder.title} holds images. Give them an image encoder or, without a "
                "Trainer, give the data module an image_size."
            )
        side = as_size([math.ceil(CROP_ROOM * side) for side in height_width(as_size(size))])
        return ImageDecoding(self._in_format(encoder, options), side, (3, *height_width(side)))

    def loaded(self, encoder: Any, options: Options) -> Self:
        column = super().loaded(encoder, options)
        decoding = column.values.decoding
        return replace(column, decoder=decoding.decoder, stored_size=decoding.shape[1:])

    def reader(self, encoder: Any, options: Options) -> Reader:
        decoder = self._in_format(encoder, options)
        if not options["as_trained"]:
            encoder.adapt(decoder.pixel_format)
        shape = encoder.bands, *height_width(encoder.image_size)
        originals = Originals(
            decoder, encoder.image_size, shape, encoder.resizing, self.stored_size
        )
        notes = [note for note in decoder.notes if note not in self.decoder.notes]
        return Reader(originals, self.workers_for(options), notes)

    def fingerprint(self, survey: Survey) -> tuple[str, np.ndarray]:
        return hashlib.sha256(survey.checksums.tobytes()).hexdigest(), survey.checksums

    def storage_notes(self, store: Store) -> list[str]:
        decoding = store.decoding
        assert isinstance(decoding, ImageDecoding)
        shape = " x ".join(map(str, decoding.shape))
        held = f"Images are held at {shape} before cropping, and are {store.place}."
        return [*decoding.decoder.notes, held]

    def thumbnail(self, number: int) -> Tensor:
        return self.decoder.read(
            number if self.order is None else int(self.order[number]), draft=THUMBNAIL
        )

    def _in_format(self, encoder: Any, options: Options) -> Decoder:
        """In the bands and range that are set, or else the encoder's if that is only being used."""
        trained = None
        if options["as_trained"] and self.decoder.pixel_format.bands is None:
            trained = replace(encoder.pixel_format, bands=encoder.bands)
        return with_pixel_format(self.decoder, options, trained)


@dataclass
class ImageDecoding(Decoding[Picture, np.ndarray]):
    """Each image is stretched to `shape`, at most `side`, and kept as flat uint8."""

    decoder: Decoder
    side: Size
    shape: Shape

    checksum_type = np.uint32

    def __post_init__(self) -> None:
        decoder, self.draft = self.decoder, max(height_width(self.side))  # for JPEG files
        self.title, self.root, self.variant = decoder.title, decoder.root, self.side
        self.is_large, self.is_in_memory = decoder.is_large, isinstance(decoder, ArrayDecoder)
        is_small = max(self.shape) <= SMALL_SIDE and max(self.shape) < self.draft
        self.uses_threads = decoder.is_thread_safe and not is_small

    def __len__(self) -> int:
        return len(self.decoder)

    def stamp(self) -> str | None:
        stamp = self.decoder.stamp()
        return stamp and f"{stamp} {self.decoder.pixel_format}"

    def read(self, number: int) -> Picture:
        return self.decoder.decode(number, self.draft)

    def facts(self, item: Picture) -> Facts:
        return Facts(item.checksum, item.notice, item.aspect, tuple(item.pixels.shape))

    def convert(self, item: Picture) -> np.ndarray:
        return self._flat(stretch(item.pixels, self.shape))

    def pack(self, item: np.ndarray) -> memoryview:
        return item.data

    def unpack(self, record: bytes) -> np.ndarray:
        return np.frombuffer(record, np.uint8)

    def collate(self, items: Iterable[np.ndarray | None], count: int) -> Tensor:
        """uint8 (N, C, H, W)."""
        records, (channels, *sides) = np.empty((count, math.prod(self.shape)), np.uint8), self.shape
        for record, item in zip(records, items, strict=True):
            record[:] = 0 if item is None else item
        if self._is_interleaved:
            return torch.from_numpy(records).view(count, *sides, channels).permute(0, 3, 1, 2)
        return torch.from_numpy(records).view(count, *self.shape)

    def take(self, collated: Tensor, numbers: Tensor) -> Tensor:
        """In the same layout."""
        if collated.is_contiguous():
            return collated.index_select(0, numbers)
        return collated.permute(0, 2, 3, 1).index_select(0, numbers).permute(0, 3, 1, 2)

    def batch(self, collated: Tensor, aspects: Tensor) -> Pixels:
        return Pixels(collated, aspects)

    def whole(self) -> tuple[Tensor, Survey] | None:
        assert isinstance(self.decoder, ArrayDecoder)
        count, *shape = (pixels := self.decoder.pixels).shape
        if not all(map(operator.le, shape[1:], height_width(self.side))):
            return None
        checksums = np.array([zlib.crc32(image) for image in pixels.numpy()], np.uint32)
        aspects = np.full(count, shape[2] / shape[1], np.float32)
        return pixels, Survey(checksums, aspects, {tuple(shape)})

    def for_shapes(self, shapes: set[Shape]) -> Self:
        """In the least shape that holds them all."""
        height, width = height_width(self.side)
        channels = max((shape[0] for shape in shapes), default=3)
        sizes = {shape[1:] for shape in shapes} or {(height, width)}
        tallest, widest = map(max, zip(*sizes, strict=True))
        if height == width and (len(sizes) > 1 or max(tallest, widest) > height):
            tallest = widest = max(tallest, widest)
        shape = channels, min(tallest, height), min(widest, width)
        return self if shape == self.shape else replace(self, shape=shape)

    @property
    def _is_interleaved(self) -> bool:
        return self.shape[0] == 3 and max(self.shape) > LARGEST_PLANAR

    def _flat(self, pixels: Tensor) -> np.ndarray:
        values = pixels.numpy()
        return (values.transpose(1, 2, 0) if self._is_interleaved else values).ravel()


@dataclass
class Originals(ImageDecoding):
    """Images as decoded, not as stored, so that their features are exactly `load_encoder`'s.

    With `stored_size` they take the two steps of resizing that a probe's own images took. One step
    would give slightly different pixels, and so other labels near a boundary.
    """

    how: Resizing
    stored_size: tuple[int, int] | None

    def read(self, number: int) -> Picture:
        return self.decoder.decode(number, self.stored_size and max(self.stored_size))

    def convert(self, item: Picture) -> np.ndarray:
        image, aspect = item.pixels, None
        if self.stored_size:
            image = stretch(image, (len(image), *self.stored_size))
            aspect = float(np.float32(item.aspect))
        return self._flat(
            centre_crop(image[None], self.side, aspect, self.how)[0].expand(self.shape)
        )

    def batch(self, collated: Tensor, aspects: Tensor) -> Cropped:
        return Cropped.of(collated)


def image_column(decoder: Decoder, heading: str = "") -> ImageColumn:
    modality, names = modality_of("image"), Lazy(decoder.name, len(decoder))
    return ImageColumn(
        heading, modality, names, root=decoder.root, is_large=decoder.is_large, decoder=decoder
    )


def stretch(pixels: Tensor, shape: Shape) -> Tensor:
    """uint8 (C, H, W) pixels in `shape`, antialiased."""
    if pixels.shape[1:] != shape[1:]:
        # Added this way, the batch axis lets torch see channels-last pixels, which resize faster.
        batch = pixels.permute(1, 2, 0)[None].permute(0, 3, 1, 2)
        pixels = interpolate(batch, shape[1:], mode="bilinear", antialias=True)[0]
    return pixels if len(pixels) == shape[0] else pixels[:1].expand(shape)
