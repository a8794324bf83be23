"""Measuring a data set's bands and its one intensity range, on a sample of its images."""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from contrastive.data.images.raster import Raster, UnreadableImage, value_range
from contrastive.data.images.source import Source
from contrastive.errors import UserError
from contrastive.pixel_format import PixelFormat, Range

S = TypeVar("S", bound=Source)

MOST_IMAGES, FEWEST_IMAGES = 256, 16
MOST_VALUES_READ = 2**28  # large images are measured on fewer
VALUES_KEPT = 2**14  # of each image
OUTLIERS = 1e-3  # at each end, at most this share of the values, or one for each image


@dataclass
class _Measured:
    """What one image adds."""

    bands: int
    values: np.ndarray | None  # a sample of them, or None if they are ready to show
    full_range: Range | None


def with_pixel_format(
    source: S,
    channels: str | Sequence[int] = "auto",
    range: str | Sequence[float] = "auto",
    trained: PixelFormat | None = None,
) -> S:
    """`source`, reading every image with one choice of bands and one intensity range.

    What is "auto" comes from `trained`, the format of an encoder, or else is measured. A source
    that has its format already keeps it, unless something else is asked for.
    """
    asked = PixelFormat(channels, range)  # type: ignore[arg-type]
    form = trained or source.pixel_format
    if asked.channels not in ("auto", form.channels):
        form = replace(form, channels=asked.channels, bands=trained and trained.bands)
    if is_given := asked.range not in ("auto", form.range):
        form = replace(form, range=asked.range, use_window=isinstance(asked.range, str))
    if form.bands and form == source.pixel_format:
        return source
    needs_rasters = asked.keeps_alpha or not isinstance(asked.range, str)
    if needs_rasters and type(source).raster is Source.raster:
        raise UserError(
            f"{source.title} decodes its own images. Drop data.channels and data.range."
        )

    sample = _sample(source, replace(form, bands=None))
    deep = [image for image in sample if image.values is not None]
    form = replace(form, bands=_bands(sample, form, source.title))
    origin = "as set" if is_given else "saved with the encoder"
    if is_given:
        form = replace(form, scale_8_bit=not deep and not isinstance(form.range, str))
    elif form.range == "auto" and deep:
        form = replace(form, range=_choose_range(deep))
        origin = f"measured on {len(deep):,} images; data.range changes it"
    source = source.with_format(form)
    if deep or form.scale_8_bit:
        others = [note for note in source.notes if not note.startswith("Intensity range")]
        source.notes = [*others, f"Intensity range: {_in_words(form.range)} ({origin})."]
    return source


def _in_words(limits: Range | str) -> str:
    if isinstance(limits, str):
        return "the full range of each image's type"
    return f"{limits[0]:g} to {limits[1]:g}, from black to white"


def _bands(sample: list[_Measured], form: PixelFormat, title: str) -> int:
    """The commonest number of bands, which must be the encoder's if there is one."""
    counts = Counter(3 if image.bands == 1 else image.bands for image in sample)
    found = counts.most_common(1)[0][0] if counts else form.bands or 3
    last_is_alpha = form.range == "per_image" and found in (2, 4)
    if form.bands not in (None, found) and not last_is_alpha:
        raise UserError(
            f"The encoder takes {form.bands} bands, and the images in {title} have {found}. "
            "Choose bands with data.channels, or train on these images with init_from."
        )
    return form.bands or found


def _sample(source: Source, form: PixelFormat) -> list[_Measured]:
    """The same few readable images at every call."""
    sample, read = [], 0
    for index in random.Random(0).sample(range(len(source)), min(len(source), MOST_IMAGES)):
        with suppress(UnreadableImage):  # it is reported when the data is loaded
            raster = source.raster(index, form)
            sample.append(_measure(raster, form) if raster else _Measured(3, None, None))
            read += raster.values.size if raster else 0
        # A user's Dataset may be slow, and has no header to look at instead.
        is_plain_dataset = not source.is_thread_safe and all(x.values is None for x in sample)
        if len(sample) >= FEWEST_IMAGES and (read > MOST_VALUES_READ or is_plain_dataset):
            break
    return sample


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
    """The full range of the images' type if they use half of it, and else their own extremes."""
    kinds: dict[object, list[np.ndarray]] = {}
    for image in images:
        assert image.values is not None
        kinds.setdefault(image.full_range or image.values.dtype.kind, []).append(image.values)
    filled: list[Range | None] = []
    for kind, samples in kinds.items():
        extremes = _extremes(samples)
        black, white = kind if isinstance(kind, tuple) else value_range(extremes)
        filled.append((black, white) if np.ptp(extremes) >= (white - black) / 2 else None)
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
