"""Reading image files."""

import os
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from contrastive.data.images.pixels import from_pillow, orientation
from contrastive.errors import UserError

MAX_PIXELS = 500_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF")

# Pillow's own limit would refuse a phone's 200-megapixel photo, and cannot be set for one call.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadableImage(UserError):
    """One image is bad. Others may be fine."""


class Picture(NamedTuple):
    """One decoded image."""

    pixels: Tensor  # (C, H, W) uint8, perhaps at reduced size; C is 1 or 3
    aspect: float  # the true width / height
    checksum: int  # of the image as it is kept, so the same on every machine

    @classmethod
    def of(cls, pixels: Tensor) -> "Picture":
        """The picture that has just these pixels."""
        _, height, width = pixels.shape
        return cls(pixels, width / height, zlib.crc32(np.ascontiguousarray(pixels.numpy()).data))


def read_image(path: str | os.PathLike[str], *, draft: int | None = None) -> Tensor:
    """Decode a file of up to `MAX_PIXELS` pixels to uint8 (3, H, W), upright.

    With `draft`, a JPEG may come at 1/2, 1/4 or 1/8 size, with no side shorter than `draft`.
    """
    try:
        pixels = read_picture(os.path.expanduser(path), draft).pixels  # noqa: PTH111
    except UnreadableImage as error:
        raise UnreadableImage(f"Cannot read {path}: {error}.") from error
    return pixels.expand(3, -1, -1).contiguous()


def read_picture(path: str, draft: int | None = None) -> Picture:
    """Decode a file. An `UnreadableImage` gives the cause alone, for the caller to word."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            image = Image.open(file, formats=FORMATS)
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if draft:
                image.draft(None, (draft, draft))
            is_reduced = image.size != (width, height)
            pixels = from_pillow(image)
            if not is_reduced:
                _, height, width = pixels.shape
            elif orientation(image) > 4:
                width, height = height, width
            file.seek(0)
            checksum = 0
            while block := file.read(1 << 16):
                checksum = zlib.crc32(block, checksum)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise all kinds
        raise UnreadableImage(_cause(error)) from error
    return Picture(pixels, width / height, checksum)


def _cause(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MAX_PIXELS:,} pixels; scale it down"
    if isinstance(error, UnidentifiedImageError):
        return "it is empty, or not a JPEG, PNG, TIFF, WebP, BMP, GIF, AVIF or PPM image"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"it is damaged ({error})"
