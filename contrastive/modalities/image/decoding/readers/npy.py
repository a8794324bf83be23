"""One image in a NumPy file: (H, W), (H, W, C) or (C, H, W)."""

import math
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from contrastive.data.files import Unreadable
from contrastive.modalities.image.decoding.raster import (
    Raster,
    bands_first,
    check_size,
)
from contrastive.modalities.image.pixel_format import PixelFormat


def accepts(head: bytes) -> bool:
    return head.startswith(npy.MAGIC_PREFIX)


def is_8_bit(file: BinaryIO) -> bool:
    return False  # even so it may have any number of bands


def read(file: BinaryIO, form: PixelFormat, draft: int | None = None) -> Raster:
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise Unreadable("it holds Python objects, not an array of numbers")
    check_size(1, 1, math.prod(shape))
    file.seek(0)
    return from_array(np.load(file, allow_pickle=False))


def from_array(image: np.ndarray) -> Raster:
    is_16_bit = image.dtype.kind == "u" and image.dtype.itemsize == 2
    return Raster(bands_first(image[None])[0], (0, 65535) if is_16_bit else None)
