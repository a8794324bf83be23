"""Everyday formats, through Pillow."""

import io
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from contrastive.modalities.image.decoding.raster import Raster, check_size, upright
from contrastive.modalities.image.pixel_format import PixelFormat

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF")
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_8_bit(file: BinaryIO) -> bool:
    head = file.read(26)
    if head.startswith(b"\x89PNG"):
        return head[24:25] != b"\x10"
    return not head.startswith((b"P2", b"P5", b"Pf"))  # grey PPM files come in any depth


def read(file: BinaryIO, form: PixelFormat, draft: int | None = None) -> Raster:
    image = open_image(file, FORMATS)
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
