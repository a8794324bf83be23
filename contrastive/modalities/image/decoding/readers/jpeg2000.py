"""JPEG 2000: 8-bit pictures through Pillow, and others through imagecodecs (the extra `tiff`)."""

import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from contrastive.errors import import_extra
from contrastive.modalities.image.decoding.raster import Raster, check_size
from contrastive.modalities.image.decoding.readers.pillow import from_pillow, open_image
from contrastive.modalities.image.pixel_format import PixelFormat

CODESTREAM, CONTAINER = b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "


class Header(NamedTuple):
    bands: int
    bits: int
    is_signed: bool
    has_alpha: bool

    @property
    def is_8_bit(self) -> bool:
        return self.bits <= 8 and not self.is_signed and self.bands - self.has_alpha in (1, 3)


def accepts(head: bytes) -> bool:
    return head.startswith((CODESTREAM, CONTAINER))


def is_8_bit(file: BinaryIO) -> bool:
    return _header(file.read()).is_8_bit


def read(file: BinaryIO, form: PixelFormat, draft: int | None = None) -> Raster:
    header = _header(data := file.read())
    if header.is_8_bit:
        return from_pillow(open_image(file, ("JPEG2000",)), form)
    values = import_extra("imagecodecs", "tiff").jpeg2k_decode(data, planar=False)
    full_range = None if header.is_signed else (0, 2**header.bits - 1)
    return Raster(np.atleast_3d(values).transpose(2, 0, 1), full_range, header.has_alpha)


def _header(data: bytes) -> Header:
    """From the codestream's SIZ segment, and the container's channel definitions before it."""
    start = data.index(CODESTREAM)
    right, bottom, left, top, bands, depth = struct.unpack_from(">4I16xHB", data, start + 8)
    check_size(bottom - top, right - left, bands)
    has_alpha = False
    if (box := data.find(b"cdef", 0, start)) >= 0:  # a count, then (band, type, colour) for each
        _, kind, _ = struct.unpack_from(">3H", data, box + 6 + 6 * (bands - 1))
        has_alpha = kind in (1, 2)
    return Header(bands, (depth & 0x7F) + 1, depth > 0x7F, has_alpha)
