"""What every source of images offers."""

import copy
import hashlib
import os
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self

from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.listing import Listing
from contrastive.modalities.image.decoding.decode import (
    Picture,
    decode_picture,
    is_8_bit,
    open_file,
    read_raster,
)
from contrastive.modalities.image.decoding.measure import measure
from contrastive.modalities.image.decoding.raster import Raster, UnreadableImage
from contrastive.modalities.image.pixel_format import AUTO, PixelFormat
from contrastive.modalities.modality import modality_of


class Source(Listing, ABC):
    """A listing of N images, which are decoded on request."""

    pixel_format = AUTO  # the bands and range of what `decode` gives; see `with_pixel_format`
    is_thread_safe = True

    def column(self) -> Column:
        return modality_of("image").column_of(self)  # type: ignore[attr-defined]

    def read(self, index: int, *, draft: int | None = None) -> Tensor:
        """uint8 (C, H, W), where C is 1 for a grey image. `draft` is as in `read_image`."""
        return self.require(index, draft).pixels

    def require(self, index: int, draft: int | None = None) -> Picture:
        """Decode an image in the data set's own format, or raise an error that names it."""
        try:
            return (self if self.pixel_format.bands else self._measured).decode(index, draft)
        except UnreadableImage as error:
            raise UnreadableImage(f"Cannot read {self.name(index)}: {error}.") from error

    def name(self, index: int) -> str:
        """What to call an image in a message."""
        return f"image {index}" if self.paths is None else self.paths[index]

    def stamp(self) -> str | None:
        """A cheap digest that changes when the images do, or None if changes cannot be detected."""
        return None

    @abstractmethod
    def decode(self, index: int, draft: int | None = None) -> Picture:
        """One image, or an `UnreadableImage` that gives the cause."""

    def raster(self, index: int, form: PixelFormat) -> Raster | None:
        """One image's values before scaling, to be measured. None means an ordinary 8-bit one."""
        return None

    def with_format(self, form: PixelFormat) -> Self:
        """A copy that decodes in this format."""
        source = copy.copy(self)
        source.pixel_format = form
        return source

    @cached_property
    def _measured(self) -> Self:
        return self.with_format(measure(self.raster, len(self), AUTO, not self.is_thread_safe)[0])


class EncodedSource(Source):
    """A source that has each image as the bytes of an image file."""

    @abstractmethod
    def open(self, index: int) -> BinaryIO:
        """One image's bytes, seekable, or an `UnreadableImage` that gives the cause."""

    def decode(self, index: int, draft: int | None = None) -> Picture:
        with self.open(index) as file:
            return decode_picture(file, draft, self.pixel_format)

    def raster(self, index: int, form: PixelFormat) -> Raster | None:
        with self.open(index) as file:
            return None if not form.keeps_alpha and is_8_bit(file) else read_raster(file, form)


class FileSource(EncodedSource):
    """A source with one file to each image."""

    paths: list[str]
    root: Path

    def open(self, index: int) -> BinaryIO:
        return open_file(self._full(self.paths[index]))

    def stamp(self) -> str:
        digest = hashlib.sha256()
        for path in self.paths:
            try:
                status = os.stat(self._full(path))  # noqa: PTH116
                # ctime shows a file that was replaced by a copy that kept its mtime
                state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            except (OSError, ValueError):
                state = None
            digest.update(ascii((path, state)).encode())
        return digest.hexdigest()

    def _full(self, path: str) -> str:
        return os.path.join(self.root, path)  # noqa: PTH118 (pathlib is slow beside a tiny JPEG)
