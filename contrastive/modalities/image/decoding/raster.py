"""An image's values as its file holds them, and their conversion to 8-bit pixels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from contrastive.data.files import Unreadable
from contrastive.modalities.image.pixel_format import (
    PixelFormat,
    Range,
    on_white,
    to_uint8,
    to_unit,
)

MAX_PIXELS = 500_000_000
TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels; scale it down"


@dataclass
class Raster:
    """What a reader gives: upright values, not yet scaled."""

    values: np.ndarray  # (C, H, W), or (N, C, H, W) for many. uint8 means ready to show.
    full_range: Range | None = None  # what the file's type can hold, if it says
    has_alpha: bool = False  # whether the file marks the last band as alpha
    aspect: float | None = None  # the true width / height, if the values are of a reduced size
    notice: str = ""  # what the user should know, such as that pages were left out

    def __post_init__(self) -> None:
        if self.values.dtype.kind not in "buif":
            raise Unreadable(f"the pixels are of type {self.values.dtype}, not numbers")
        if not self.values.size:
            raise Unreadable("it has no pixels")
        if self.values.dtype == bool:
            self.values = self.values * np.uint8(255)
        if self.values.dtype == np.uint8:
            self.full_range = (0, 255)

    def bands(self, form: PixelFormat) -> tuple[Tensor, Tensor | None]:
        """The bands that `form` keeps, as uint8 or float32, and the alpha band if there is one."""
        dtype = np.uint8 if self.values.dtype == np.uint8 else np.float32
        values = torch.from_numpy(np.require(self.values, dtype, "W"))
        count = values.shape[-3]
        wants_rgb = form.channels == "rgb" or (form.range == "per_image" and form.bands == 3)
        if not form.keeps_alpha and (self.has_alpha or (wants_rgb and count in (2, 4))):
            return values[..., :-1, :, :], values[..., -1:, :, :]
        try:
            return form.select(values), None
        except ValueError as error:
            raise Unreadable(str(error)) from error

    def pixels(self, form: PixelFormat) -> Tensor:
        """uint8 (C, H, W), with transparent areas on white. C is 1 for grey."""
        colour, alpha = self.bands(form)
        count, wanted = colour.shape[-3], 3 if form.channels == "rgb" else form.bands
        if wanted not in (None, count) and (count, wanted) != (1, 3):
            raise Unreadable(
                f"it has {count} band{'s' * (count > 1)} where {wanted} are needed; "
                "choose bands with data.channels"
            )
        if colour.dtype == torch.uint8 and alpha is None and not form.scale_8_bit:
            return colour
        needs_own_range = alpha is not None or isinstance(form.range, str)
        full_range = self.full_range or (value_range(self.values) if needs_own_range else (0, 255))
        unit = form.scale(colour, full_range)
        return to_uint8(unit if alpha is None else on_white(unit, to_unit(alpha, full_range)))


def check_size(height: int, width: int, bands: int = 1) -> None:
    """Refuse an image from its header. Many bands count as several images of four."""
    if height * width * max(1, bands / 4) > MAX_PIXELS:
        raise Unreadable(TOO_LARGE)


def bands_first(images: np.ndarray) -> np.ndarray:
    """(N, H, W), (N, H, W, C) or (N, C, H, W) -> a view (N, C, H, W).

    The bands are an outer axis of up to 4, else the one that is left beside a square, else the
    shorter one.
    """
    if images.ndim not in (3, 4) or 0 in images.shape:
        raise Unreadable(
            f"an image has the shape {images.shape[1:]}, not (H, W), (H, W, C) or (C, H, W)"
        )
    if images.ndim == 3:
        return images[:, None]
    first, middle, last = images.shape[1:]
    if min(first, last) <= 4:
        are_last = last <= 4 and first not in (1, 3)
    else:
        are_last = middle != last and (first == middle or last < first)
    return images.transpose(0, 3, 1, 2) if are_last else images


def value_range(values: np.ndarray) -> Range:
    """Black and white: the narrowest usual range that holds `values`, else their own extremes."""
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


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """(C, H, W) turned as an EXIF or TIFF orientation, 1 to 8, says."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(1, 2)
    flips = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}.get(orientation)
    return np.flip(values, flips).copy() if flips else values
