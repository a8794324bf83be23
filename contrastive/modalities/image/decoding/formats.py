"""Reading everyday formats through Pillow, and HEIC, JPEG 2000 and NumPy files."""

import io
import math
import struct
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from contrastive.data.files import Unreadable
from contrastive.errors import import_extra
from contrastive.modalities.image.decoding.raster import (
    Format,
    Raster,
    bands_first,
    check_size,
    upright,
)
from contrastive.modalities.image.pixel_format import PixelFormat

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF")
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
CODESTREAM, CONTAINER = b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "


def _is_8_bit_pillow(file: BinaryIO) -> bool:
    head = file.read(26)
    if head.startswith(b"\x89PNG"):
        return head[24:25] != b"\x10"
    return not head.startswith((b"P2", b"P5", b"Pf"))  # grey PPM files come in any depth


def _read_pillow(file: BinaryIO, form: PixelFormat, draft: int | None) -> Raster:
    image = open_image(file, PILLOW_FORMATS)
    width, height = image.size
    check_size(height, width)
    is_deep_colour = image.format == "PNG" and image.tile[0].args in ("RGB;16B", "RGBA;16B")
    if is_deep_colour and form.range != "per_image":  # else the high bytes are all that is needed
        return _deep_colour_png(image, file)
    if draft:
        image.draft(None, (draft, draft))
    is_reduced = image.size != (width, height)
    raster = from_pillow(image, form)
    if is_reduced:
        raster.aspect = height / width if orientation(image) > 4 else width / height
    return raster


def open_image(file: BinaryIO, formats: tuple[str, ...]) -> ImageFile.ImageFile:
    """`Image.open`, which by itself hides why a format's plugin refused a file of that format."""
    try:
        return Image.open(file, formats=formats)
    except UnidentifiedImageError:
        for plugin, accepts in (Image.OPEN[name] for name in formats if name in Image.OPEN):
            file.seek(0)
            if isinstance(answer := accepts and accepts(file.read(16)), str):
                raise OSError(answer) from None  # Pillow was built without the codec
            if answer:
                file.seek(0)
                plugin(file, "")
        raise


def from_pillow(image: Image.Image, form: PixelFormat) -> Raster:
    """The picture upright, in grey or RGB. Unless `form` keeps alpha, 8 bits go on white."""
    image.load()  # first, because Pillow turns a TIFF itself as it loads it
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    turn = TURNS.get(orientation(image))
    image = _grey_or_rgb(image, form.keeps_alpha)
    pixels = np.array(image if turn is None else image.transpose(turn))
    return Raster(pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1))


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. From 5 up, width and height change places."""
    with suppress(Exception):  # broken metadata does not spoil the picture
        if (value := image.getexif().get(ExifTags.Base.Orientation)) in TURNS:
            return value
    return 1


def _grey_or_rgb(image: Image.Image, keep_alpha: bool) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        if keep_alpha:
            return image.convert(mode + "A")
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert(mode)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(Exception):  # without a usable profile, the plain formula below is close
            from PIL import ImageCms

            screen = ImageCms.createProfile("sRGB")
            inks = ImageCms.getOpenProfile(io.BytesIO(profile))
            return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    return image if image.mode == mode else image.convert(mode)


def _deep_grey(image: Image.Image) -> Raster:
    values, full_range = upright(np.array(image)[None], orientation(image)), None
    if image.mode.startswith("I;16"):
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
        full_range = (0, 2**bits - 1)
    if "transparency" in image.info:
        alpha = np.where(values == image.info["transparency"], 0, 65535).astype(values.dtype)
        return Raster(np.concatenate([values, alpha]), full_range, has_alpha=True)
    return Raster(values, full_range)


def _deep_colour_png(image: Image.Image, file: BinaryIO) -> Raster:
    """Pillow keeps one byte of each 16-bit value. Told the other byte order, it keeps the other."""
    high = np.array(image).astype(np.uint16)
    file.seek(0)
    again = Image.open(file, formats=("PNG",))
    again.tile = [tile._replace(args=f"{image.mode};16L") for tile in again.tile]
    values = upright((high << 8 | np.array(again)).transpose(2, 0, 1), orientation(image))
    return Raster(values, (0, 65535), has_alpha=image.mode == "RGBA")


def _is_heic(head: bytes) -> bool:
    is_avif = b"avif" in head[8 : int.from_bytes(head[:4])]  # the same container
    return head[4:8] == b"ftyp" and head[8:12] in HEIC_BRANDS and not is_avif


def _is_8_bit_heic(file: BinaryIO) -> bool:
    return True  # a photo of 10 bits fills their range, and is reduced as it is decoded


def _read_heic(file: BinaryIO, form: PixelFormat, draft: int | None) -> Raster:
    """The primary image, which libheif turns upright."""
    photo = import_extra("pillow_heif", "heic").open_heif(file, convert_hdr_to_8bit=True)
    check_size(*photo.size)
    return from_pillow(photo.to_pillow(), form)


class Jpeg2000Header(NamedTuple):
    bands: int
    bits: int
    is_signed: bool
    has_alpha: bool

    @property
    def is_8_bit(self) -> bool:
        return self.bits <= 8 and not self.is_signed and self.bands - self.has_alpha in (1, 3)


def _is_jpeg2000(head: bytes) -> bool:
    return head.startswith((CODESTREAM, CONTAINER))


def _is_8_bit_jpeg2000(file: BinaryIO) -> bool:
    return _jpeg2000_header(file.read()).is_8_bit


def _read_jpeg2000(file: BinaryIO, form: PixelFormat, draft: int | None) -> Raster:
    header = _jpeg2000_header(data := file.read())
    if header.is_8_bit:
        return from_pillow(open_image(file, ("JPEG2000",)), form)
    values = import_extra("imagecodecs", "tiff").jpeg2k_decode(data, planar=False)
    full_range = None if header.is_signed else (0, 2**header.bits - 1)
    return Raster(np.atleast_3d(values).transpose(2, 0, 1), full_range, header.has_alpha)


def _jpeg2000_header(data: bytes) -> Jpeg2000Header:
    """From the codestream's SIZ segment, and the container's channel definitions before it."""
    start = data.index(CODESTREAM)
    right, bottom, left, top, bands, depth = struct.unpack_from(">4I16xHB", data, start + 8)
    check_size(bottom - top, right - left, bands)
    has_alpha = False
    if (box := data.find(b"cdef", 0, start)) >= 0:  # a count, then (band, type, colour) for each
        _, kind, _ = struct.unpack_from(">3H", data, box + 6 + 6 * (bands - 1))
        has_alpha = kind in (1, 2)
    return Jpeg2000Header(bands, (depth & 0x7F) + 1, depth > 0x7F, has_alpha)


def _is_npy(head: bytes) -> bool:
    return head.startswith(npy.MAGIC_PREFIX)


def _is_8_bit_npy(file: BinaryIO) -> bool:
    return False  # even so it may have any number of bands


def _read_npy(file: BinaryIO, form: PixelFormat, draft: int | None) -> Raster:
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


PILLOW = Format(lambda _: True, _is_8_bit_pillow, _read_pillow)
HEIC = Format(_is_heic, _is_8_bit_heic, _read_heic)
JPEG2000 = Format(_is_jpeg2000, _is_8_bit_jpeg2000, _read_jpeg2000)
NPY = Format(_is_npy, _is_8_bit_npy, _read_npy)
