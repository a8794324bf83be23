"""Measuring a data set's bands and its one intensity range, on a sample of its images."""

import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from contrastive.data.files import Unreadable
from contrastive.modalities.image.decoding.raster import Raster, value_range
from contrastive.modalities.image.pixel_format import PixelFormat, Range

MOST_IMAGES, FEWEST_IMAGES = 256, 16
MOST_VALUES_READ = 2**28  # large images are measured on fewer
VALUES_KEPT = 2**14  # of each image
OUTLIERS = 1e-3  # at each end, at most this share of the values, or one for each image

Rasters = Callable[[int, PixelFormat], Raster | None]  # as `Source.raster`


@dataclass
class _Measured:
    """What one image adds."""

    bands: int
    values: np.ndarray | None  # a sample of them, or None if they are ready to show
    full_range: Range | None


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
    return form, len(deep)


def _measure(raster: Raster, form: PixelFormat) -> _Measured:
    colour = raster.bands(form)[0].numpy()
    if colour.dtype == np.uint8:
        return _Measured(len(colour), None, None)
    values = colour.ravel()
    if values.size > VALUES_KEPT:
        values = values[np.random.default_rng(0).integers(values.size, size=VALUES_KEPT)]
    values = values[np.isfinite(values)]
    is_integer = raster.values.dtype.kind != "f"
    return _Measured(
        len(colour), values.astype(np.int64) if is_integer else values, raster.full_range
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
