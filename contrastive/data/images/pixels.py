"""Pillow images and arrays of any depth, as upright uint8 pixels."""

import io
from contextlib import suppress

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def from_pillow(image: Image.Image) -> Tensor:
    """uint8 (C, H, W), upright, with transparent areas on white. C is 1 for grey, else 3."""
    image.load()  # first, because Pillow turns a TIFF itself as it loads it
    turn = _TURNS.get(orientation(image))
    image = _eight_bit(image)
    pixels = np.array(image if turn is None else image.transpose(turn))
    return torch.from_numpy(pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1))


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. From 5 up, width and height change places."""
    with suppress(Exception):  # broken metadata does not spoil the picture
        if (value := image.getexif().get(ExifTags.Base.Orientation)) in _TURNS:
            return value
    return 1


def from_array(images: np.ndarray, black: float, white: float) -> Tensor:
    """uint8 (N, C, H, W) from (N, H, W), (N, H, W, C) or (N, C, H, W). Alpha goes on white."""
    if images.ndim == 3:
        images = images[:, None]
    if images.ndim != 4 or 0 in images.shape or min(images.shape[1], images.shape[3]) > 4:
        raise ValueError(
            f"an image has the shape {images.shape[1:]}, "
            "not (H, W), (H, W, C) or (C, H, W) with 1 to 4 channels"
        )
    if images.shape[3] <= 4 and images.shape[1] not in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    if images.dtype == np.uint8 and white == 255 and images.shape[1] in (1, 3):
        return torch.from_numpy(np.require(images, requirements=["C", "W"]))
    has_alpha = images.shape[1] in (2, 4)
    pixels = np.empty((len(images), images.shape[1] - has_alpha, *images.shape[2:]), np.uint8)
    for start in range(0, len(images), 256):  # in parts, as floats take four times the room
        part = _scaled(images[start : start + 256], black, white)
        if has_alpha:
            part = 1 - (1 - part[:, :-1]) * part[:, -1:]
        pixels[start : start + 256] = np.rint(255 * part)
    return torch.from_numpy(pixels)


def value_range(values: np.ndarray) -> tuple[float, float]:
    """Black and white: the narrowest usual range that holds `values`, else their own extremes."""
    if values.dtype.kind not in "buif":
        raise ValueError(f"the pixels are of type {values.dtype}, not numbers")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    is_integer = values.dtype.kind in "ui"
    usual = [(0, 255), (0, 65535)] if is_integer else [(0, 1), (-1, 1), (0, 255)]
    slack = 0 if is_integer else 0.05  # resampled floats overshoot a little
    for black, white in usual:
        if black - slack <= low and high <= white + slack:
            return black, white
    return low, high if high > low else low + 1


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return np.nan_to_num((values.astype(np.float32) - black) / (white - black)).clip(0, 1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """The picture in mode L or RGB."""
    if image.mode.startswith(("I", "F")):
        return _from_deep_grey(image)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert(mode)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(Exception):  # without a usable profile, the plain formula below is close
            from PIL import ImageCms

            screen = ImageCms.createProfile("sRGB")
            inks = ImageCms.getOpenProfile(io.BytesIO(profile))
            return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    return image if image.mode == mode else image.convert(mode)


def _from_deep_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
        grey = _scaled(values, 0, 2**bits - 1)
    else:
        grey = _scaled(values, *value_range(values))
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 1
    return Image.fromarray(np.rint(255 * grey).astype(np.uint8))
