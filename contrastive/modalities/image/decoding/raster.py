"""An image's values as its file holds them, their measurement, and their conversion to 8 bits."""

import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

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
MOST_IMAGES, FEWEST_IMAGES = 256, 16
MOST_VALUES_READ = 2**28  # large images are measured on fewer
VALUES_KEPT = 2**14  # of each image
OUTLIERS = 1e-3  # at each end, at most this share of the values, or one for each image
FEWEST_BAND_LEVELS = 16  # of the 256

Rasters = Callable[[int, PixelFormat], "Raster | None"]  # as `Decoder.raster`


@dataclass
class Raster:
    """What a reader gives: upright values, not yet scaled."""

    values: np.ndarray  # (C, H, W), or (N, C, H, W) for many. uint8 means ready to show.
    full_range: Range | None = None  # what the file's type can hold, if it says
    has_alpha: bool = False  # whether the file marks the last band as alpha
    aspect: float | None = None  # the true width / height, if the values are of a reduced size
    notice: str = ""  # what the user should know, such as that bands were left out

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


class Format(NamedTuple):
    """How files of one format are read."""

    accepts: Callable[[bytes], bool]  # by their first bytes
    is_8_bit: Callable[[BinaryIO], bool]  # true only if the header shows an ordinary picture
    read: Callable[[BinaryIO, PixelFormat, int | None], Raster]  # the last is `read_image`'s draft


def check_size(height: int, width: int, bands: int = 1) -> None:
    """Refuse an image from its header. Many bands count as several images of four."""
    if height * width * max(1, bands / 4) > MAX_PIXELS:
        raise Unreadable(TOO_LARGE)


def chosen_page(count: int, form: PixelFormat, noun: str = "page", other_way: str = "") -> int:
    """Which of a file's pages or frames to read."""
    if form.page is None and count > 1:
        raise Unreadable(f"it has {count:,} {noun}s; name one, as in data.page=0{other_way}")
    if (page := form.page or 0) >= count:
        raise Unreadable(f"it has no {noun} {page}, only {count:,}, which count from 0")
    return page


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


@dataclass
class _Measured:
    """What one image adds."""

    bands: int
    values: np.ndarray | None  # a sample of them, or None if they are ready to show
    full_range: Range | None
    value_bands: np.ndarray | None = None  # the band of each of `values`


def measure(
    rasters: Rasters, count: int, form: PixelFormat, is_slow: bool = False
) -> tuple[PixelFormat, int]:
    """`form` with the commonest number of bands, and with a range in place of "auto".

    Also returns how many of the sampled images have more than 8 bits. With `is_slow`, a few
    8-bit images are taken as proof that all are.
    """
    sample: list[_Measured] = []
    read, any_bands = 0, replace(form, bands=None)
    for index in random.Random(0).sample(range(count), min(count, MOST_IMAGES)):
        with suppress(Unreadable):  # it is reported when the data is loaded
            raster = rasters(index, any_bands)
            sample.append(_measure(raster, form) if raster else _Measured(3, None, None))
            read += raster.values.size if raster else 0
        is_enough = read > MOST_VALUES_READ or (is_slow and all(x.values is None for x in sample))
        if is_enough and len(sample) >= FEWEST_IMAGES:
            break
    counts = Counter(3 if image.bands == 1 else image.bands for image in sample)
    form = replace(form, bands=counts.most_common(1)[0][0] if counts else form.bands or 3)
    deep = [image for image in sample if image.values is not None]
    if form.range == "auto" and deep:
        form = replace(form, range=_choose_range(deep))
        form = replace(form, range=_band_ranges(deep, form) or form.range)
    return form, len(deep)


def _measure(raster: Raster, form: PixelFormat) -> _Measured:
    colour = raster.bands(form)[0].numpy()
    if colour.dtype == np.uint8:
        return _Measured(len(colour), None, None)
    values, places = colour.ravel(), np.arange(min(colour.size, VALUES_KEPT))
    if values.size > VALUES_KEPT:
        places = np.random.default_rng(0).integers(values.size, size=VALUES_KEPT)
    places = places[np.isfinite(values[places])]
    values, bands = values[places], places // colour[0].size
    is_integer = raster.values.dtype.kind != "f"
    return _Measured(
        len(colour), values.astype(np.int64) if is_integer else values, raster.full_range, bands
    )


def _choose_range(images: list[_Measured]) -> Range | str:
    """The full range of the images' type if they use enough of it, and else their own extremes."""
    kinds: dict[object, list[np.ndarray]] = {}
    for image in images:
        assert image.values is not None
        kinds.setdefault(image.full_range or image.values.dtype.kind, []).append(image.values)
    filled: list[Range | None] = []
    for kind, samples in kinds.items():
        extremes = _extremes(samples)
        black, white = kind if isinstance(kind, tuple) else value_range(extremes)
        # 0 to 1 and 0 to 255 are conventions, whereas 16 bits are often only a container.
        enough = (white - black) / (2 if white > 255 else 4)
        filled.append((black, white) if np.ptp(extremes) >= enough else None)
    if len(set(filled)) == 1 and filled[0]:
        return filled[0]
    if all(filled):  # such as 16 bits beside floats from 0 to 1: one scale would hide the floats
        return "per_image"
    low, high = _extremes([sample for samples in kinds.values() for sample in samples]).tolist()
    return (low, high) if high > low else (min(low, 0), max(high, 1))


def _band_ranges(images: list[_Measured], form: PixelFormat) -> tuple[Range, ...] | None:
    """A range for each band, if the one in `form` would leave some band only a few levels."""
    images = [image for image in images if image.bands == form.bands]
    if not (form.ranges and images):
        return None
    (shared,), ranges = form.ranges, []
    for band in range(images[0].bands):
        samples = [np.compress(image.value_bands == band, image.values) for image in images]  # type: ignore[arg-type]
        low, high = _extremes(samples).tolist()
        ranges.append((low, high) if high > low else shared)
    is_lost = np.ptp(ranges, axis=1).min() < FEWEST_BAND_LEVELS / 256 * np.ptp(shared)
    return tuple(ranges) if is_lost else None


def _extremes(samples: list[np.ndarray]) -> np.ndarray:
    """The least and the greatest value, less outliers such as hot pixels.

    An outlier is among the outermost few, and half the others' span or more beyond them.
    """
    values = np.sort(np.concatenate(samples))
    if not values.size:
        return np.zeros(2, values.dtype)
    few = min(max(len(samples), int(OUTLIERS * values.size)), values.size // 20)
    low, high = float(values[few]), float(values[-1 - few])
    if high > low:
        margin = (high - low) / 2
        values = values[(values >= low - margin) & (values <= high + margin)]
    return values[[0, -1]]
