"""Images that are decoded on request, all with one choice of bands and one intensity range."""

import copy
import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.columns import Options
from contrastive.data.files import Files, Unreadable
from contrastive.data.notices import some
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import (
    LOST,
    Picture,
    decode_picture,
    is_8_bit,
    open_file,
    read_raster,
)
from contrastive.modalities.image.decoding.raster import FEWEST_IMAGES, Raster, measure, value_range
from contrastive.modalities.image.pixel_format import AUTO, PixelFormat, Range

CONVERTED_AT_ONCE = 2**24  # values; as floats they take four times the room


class Decoder(ABC):
    """N images."""

    title: str  # what the user is told they are
    root: Path | None = None  # where their names start, if they are files
    notes: Sequence[str] = ()
    pixel_format = AUTO  # the bands and range of what `decode` gives; see `with_pixel_format`
    is_thread_safe = True
    is_large = False  # made for more images than memory holds, so cache=auto keeps none there

    @abstractmethod
    def __len__(self) -> int: ...

    def read(self, index: int, *, draft: int | None = None) -> Tensor:
        """uint8 (C, H, W), where C is 1 for a grey image. `draft` is as in `read_image`."""
        return self.require(index, draft).pixels

    def require(self, index: int, draft: int | None = None) -> Picture:
        """Decode an image in the data set's own format, or raise an error that names it."""
        try:
            return (self if self.pixel_format.bands else self._measured).decode(index, draft)
        except Unreadable as error:
            raise Unreadable(f"Cannot read {self.name(index)}: {error}.") from error

    def name(self, index: int) -> str:
        """What to call an image in a message."""
        return f"image {index}"

    def stamp(self) -> str | None:
        """A cheap digest that changes when the images do, or None if changes cannot be detected."""
        return None

    @abstractmethod
    def decode(self, index: int, draft: int | None = None) -> Picture:
        """One image, or an `Unreadable` that gives the cause."""

    @abstractmethod
    def raster(self, index: int, form: PixelFormat) -> Raster | None:
        """One image's values before scaling, to be measured. None means an ordinary 8-bit one."""

    def with_format(self, form: PixelFormat) -> Self:
        """A copy that decodes in this format."""
        decoder = copy.copy(self)
        decoder.pixel_format = form
        return decoder

    @cached_property
    def _measured(self) -> Self:
        return self.with_format(measure(self.raster, len(self), AUTO, not self.is_thread_safe)[0])


class FileDecoder(Decoder):
    def __init__(self, files: Files) -> None:
        self.files, self.title, self.root = files, files.title, files.root
        self.is_large = files.is_large

    def __len__(self) -> int:
        return len(self.files)

    def name(self, index: int) -> str:
        return self.files.names[index]

    def stamp(self) -> str | None:
        return self.files.stamp()

    def decode(self, index: int, draft: int | None = None) -> Picture:
        with self._open(index) as file:
            return decode_picture(file, draft, self.pixel_format)

    def raster(self, index: int, form: PixelFormat) -> Raster | None:
        if self.files.are_plain and not form.keeps_alpha:  # which spares reading whole row groups
            return None
        with self._open(index) as file:
            return None if not form.keeps_alpha and is_8_bit(file) else read_raster(file, form)

    def _open(self, index: int) -> BinaryIO:
        content = self.files.content(index)
        return io.BytesIO(content) if isinstance(content, bytes) else open_file(content)


class ArrayDecoder(Decoder):
    """Images that are all in memory, as `values` (N, C, H, W)."""

    def __init__(self, title: str, values: np.ndarray) -> None:
        self.title, self._values = title, values

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def pixels(self) -> Tensor:
        """(N, C, H, W) uint8, contiguous."""
        return self._measured.pixels

    def decode(self, index: int, draft: int | None = None) -> Picture:
        return Picture.of(self.pixels[index])

    def raster(self, index: int, form: PixelFormat) -> Raster:
        return Raster(self._values[index])

    def with_format(self, form: PixelFormat) -> Self:
        decoder = super().with_format(form)
        try:
            decoder.pixels = _converted(self._values, form)
        except Unreadable as error:
            raise UserError(f"Cannot use the images of {self.title}: {error}.") from error
        return decoder

    def stamp(self) -> str:
        digest = hashlib.sha256(self.pixels.numpy().data)
        digest.update(str(tuple(self.pixels.shape)).encode())
        return digest.hexdigest()


def with_pixel_format(
    decoder: Decoder,
    options: Options,
    trained: PixelFormat | None = None,
) -> Decoder:
    """`decoder`, decoding every image in one `PixelFormat`, and with a note of its range.

    What is "auto" comes from `trained`, the format of an encoder, or else is measured. A decoder
    that has its format already keeps it, unless something else is asked for.
    """
    asked = PixelFormat(
        **{key: options[key] for key in ("channels", "range", "page") if key in options}
    )
    form = trained or decoder.pixel_format
    if asked.channels not in ("auto", form.channels):
        form = replace(form, channels=asked.channels, bands=trained.bands if trained else None)
    if asked.page is not None:
        form = replace(form, page=asked.page)
    if is_set := asked.range not in ("auto", form.range):
        form = replace(form, range=asked.range, use_window=isinstance(asked.range, str))
    if form.bands and form == decoder.pixel_format:
        return decoder

    found, deep = measure(decoder.raster, len(decoder), form, not decoder.is_thread_safe)
    if form.bands not in (None, found.bands):
        raise UserError(
            f"The encoder takes {form.bands} bands, and the images in {decoder.title} have "
            f"{found.bands}. Choose bands with data.channels, or train on them with init_from."
        )
    if len(found.ranges) not in (0, 1, found.bands):
        raise UserError(
            f"The intensity range is for {len(found.ranges)} bands, and the images in "
            f"{decoder.title} have {found.bands}. Set data.range to one pair, or one for each band."
        )
    if is_set:
        found = replace(found, scale_8_bit=not deep and not isinstance(found.range, str))
    decoder = decoder.with_format(found)
    if deep and form.ranges and asked.range == "auto" and _are_most_lost(decoder):
        raise UserError(
            f"Most images in {decoder.title} are blank in the encoder's intensity range, "
            f"{_in_words(found.ranges)}. Set data.range to black and white in their own units, or "
            "to that range if they really are blank."
        )
    if deep or found.scale_8_bit:
        origin = "as set" if is_set else "saved with the encoder"
        if form.range == "auto":
            origin = f"measured on {deep:,} images; data.range changes it"
        others = [note for note in decoder.notes if not note.startswith("Intensity range")]
        decoder.notes = [*others, f"Intensity range: {_in_words(found.ranges)} ({origin})."]
    return decoder


def _are_most_lost(decoder: Decoder) -> bool:
    lost = []
    for index in range(0, len(decoder), max(1, len(decoder) // FEWEST_IMAGES)):
        with suppress(Unreadable):
            lost.append(LOST in decoder.decode(index).notice)
    return sum(lost) > max(1, 0.9 * len(lost))


def _in_words(ranges: list[Range]) -> str:
    if not ranges:
        return "the full range of each image's type"
    listed = some([f"{black:g} to {white:g}" for black, white in ranges], 16)
    return f"{listed}, from black to white" + (", band by band" if len(ranges) > 1 else "")


def _converted(values: np.ndarray, form: PixelFormat) -> Tensor:
    """uint8 (N, C, H, W), contiguous. Pixels that need no change are not copied."""
    if values.dtype == np.uint8:
        if not form.scale_8_bit and Raster(values[:1]).bands(form)[1] is None:
            return Raster(values).pixels(form).contiguous()
        black, white = 0.0, 255.0
    else:
        black, white = value_range(values)
    if form.range == "per_image":  # an array has one type, and so one range
        if black == 0 and values.dtype != np.uint8 and 0 < values.max() < white / 8:
            white = float(values.max())  # such as 12 bits kept in 16
        channels = "rgb" if form.channels == "auto" and form.bands == 3 else form.channels
        form = replace(form, channels=channels, range=(black, white))
    step = max(1, CONVERTED_AT_ONCE // values[0].size)
    parts = (Raster(values[i : i + step], (black, white)) for i in range(0, len(values), step))
    return torch.cat([part.pixels(form) for part in parts]).contiguous()
