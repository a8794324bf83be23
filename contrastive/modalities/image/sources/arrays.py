"""Images that come as one array."""

import hashlib
import os
import zipfile
import zlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from contrastive.data.listing import Split, class_name, locate, number_classes, wants_labels
from contrastive.data.notices import some
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import Picture
from contrastive.modalities.image.decoding.raster import (
    Raster,
    UnreadableImage,
    bands_first,
    value_range,
)
from contrastive.modalities.image.pixel_format import PixelFormat
from contrastive.modalities.image.sources.source import Source

CONVERTED_AT_ONCE = 2**24  # values; as floats they take four times the room
FEW_CHANNELS = 16


class ArraySource(Source):
    """A source whose images are all in memory, in one shape."""

    pixels: Tensor  # (N, C, H, W) uint8, contiguous
    _values: Raster | None = None  # what `pixels` are made of, if they differ

    def decode(self, index: int, draft: int | None = None) -> Picture:
        return Picture.of(self.pixels[index])

    def raster(self, index: int, form: PixelFormat) -> Raster:
        whole = self._values or Raster(self.pixels.numpy())
        return Raster(whole.values[index])

    def with_format(self, form: PixelFormat) -> Self:
        source = super().with_format(form)
        source._values = self._values or Raster(self.pixels.numpy())
        try:
            source.pixels = _converted(source._values.values, form)
        except UnreadableImage as error:
            raise UserError(f"Cannot use the images of {self.title}: {error}.") from error
        return source

    def stamp(self) -> str:
        digest = hashlib.sha256(self.pixels.numpy().data)
        digest.update(str(tuple(self.pixels.shape)).encode())
        return digest.hexdigest()


class Npz(ArraySource):
    """The NumPy archive `root`, with `images` (NHW, NHWC or NCHW) and perhaps `labels` (N)."""

    def __init__(self, root: str | os.PathLike[str] | None, labels: str = "auto") -> None:
        file = locate(root, "the .npz file that holds your images")
        self.title, self.root = str(file), file.parent
        images, values = _read_arrays(file, wants_labels(labels))
        try:
            self._values = Raster(images)
            self._values.values = bands_first(self._values.values)
        except UnreadableImage as error:
            raise UserError(f"Cannot use `images`, {images.shape}, in {file}: {error}.") from error
        count = len(images)
        if _may_be_series(images):
            self.warnings = [
                f"`images` in {file} has the shape {images.shape}, and is read as grey pictures, "
                "which are cropped and resized. If these are time series, that drops steps and "
                "mixes channels. Use data=series for them."
            ]
        if values is not None and values.shape not in ((count,), (count, 1)):
            raise UserError(
                f"{file} has {count} images, but `labels` has the shape {values.shape}. "
                "Save one number or name for each image, or set data.labels=none."
            )
        names = [None] * count if values is None else map(class_name, values.ravel().tolist())
        self.labels, self.classes = number_classes(list(names), [Split.TRAIN] * count)
        self.splits = torch.full((count,), Split.TRAIN)

    @cached_property
    def pixels(self) -> Tensor:  # type: ignore[override]
        return self._measured.pixels


def _may_be_series(images: np.ndarray) -> bool:
    """(N, channels, time) or (N, time, channels): measurements, in a shape that few photos have."""
    if images.ndim != 3 or images.dtype in (np.uint8, bool):
        return False
    short, long = sorted(images.shape[1:])
    return long >= 2 * short or short < min(long, FEW_CHANNELS)


def _converted(values: np.ndarray, form: PixelFormat) -> Tensor:
    """uint8 (N, C, H, W), contiguous. Pixels that need no change are not copied."""
    if values.dtype == np.uint8:
        if not form.scale_8_bit and Raster(values[:1]).bands(form)[1] is None:
            return Raster(values).pixels(form).contiguous()
        black, white = 0.0, 255.0
    else:
        black, white = value_range(values)
    if form.range == "per_image":  # an array has one type, and so one range
        if black == 0 and values.dtype != np.uint8 and 0 < values.max() < white / 8:
            white = float(values.max())  # such as 12 bits kept in 16
        channels = "rgb" if form.channels == "auto" and form.bands == 3 else form.channels
        form = replace(form, channels=channels, range=(black, white))
    step = max(1, CONVERTED_AT_ONCE // values[0].size)
    parts = (Raster(values[i : i + step], (black, white)) for i in range(0, len(values), step))
    return torch.cat([part.pixels(form) for part in parts]).contiguous()


def _read_arrays(file: Path, with_labels: bool) -> tuple[np.ndarray, np.ndarray | None]:
    remedy = "Save it with numpy.savez(file, images=images, labels=labels)"
    if not file.is_file():
        raise UserError(f"There is no file {file}. Set data.root to an .npz file.")
    if not zipfile.is_zipfile(file):
        raise UserError(f"{file} is not a whole .npz file. {remedy}.")
    try:
        with np.load(file, allow_pickle=False) as archive:
            keys = archive.files
            if "images" in keys:
                has_labels = with_labels and "labels" in keys
                return archive["images"], archive["labels"] if has_labels else None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read {file}: {error}. {remedy}, from arrays of numbers or strings."
        ) from error
    raise UserError(f"{file} has no array `images`, only: {some(keys)}. {remedy}.")
