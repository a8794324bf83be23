"""HEIC, as phones write it, through pillow-heif (the extra `heic`)."""

from typing import BinaryIO

from contrastive.errors import import_extra
from contrastive.modalities.image.decoding.raster import Raster, check_size
from contrastive.modalities.image.decoding.readers.pillow import from_pillow
from contrastive.modalities.image.pixel_format import PixelFormat

BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def accepts(head: bytes) -> bool:
    is_avif = b"avif" in head[8 : int.from_bytes(head[:4])]  # the same container
    return head[4:8] == b"ftyp" and head[8:12] in BRANDS and not is_avif


def is_8_bit(file: BinaryIO) -> bool:
    return True  # a photo of 10 bits fills their range, and is reduced as it is decoded


def read(file: BinaryIO, form: PixelFormat, draft: int | None = None) -> Raster:
    """The primary image, which libheif turns upright."""
    photo = import_extra("pillow_heif", "heic").open_heif(file, convert_hdr_to_8bit=True)
    check_size(*photo.size)
    return from_pillow(photo.to_pillow(), form)
