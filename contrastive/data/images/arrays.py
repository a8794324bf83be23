"""Images that come as one array."""

import hashlib
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from contrastive.data.images.decode import Picture
from contrastive.data.images.pixels import from_array, value_range
from contrastive.data.images.source import (
    Source,
    Split,
    class_name,
    locate,
    number_classes,
    some,
    wants_labels,
)
from contrastive.errors import UserError


class ArraySource(Source):
    """A source whose images are all in memory, in one shape."""

    pixels: Tensor  # (N, C, H, W) uint8, contiguous

    def decode(self, index: int, draft: int | None = None) -> Picture:
        return Picture.of(self.pixels[index])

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
            black, white = value_range(images)
            if images.dtype != np.uint8 and black == 0 and 0 < images.max() < white / 8:
                white = float(images.max())  # such as 12 bits kept in 16
            self.pixels = from_array(images, black, white)
        except ValueError as error:
            raise UserError(f"Cannot use `images`, {images.shape}, in {file}: {error}.") from error
        if (black, white) != (0, 255):
            self.notes = [f"Pixel values: {black:g} is taken for black and {white:g} for white."]
        count = len(images)
        if values is not None and values.shape not in ((count,), (count, 1)):
            raise UserError(
                f"{file} has {count} images, but `labels` has the shape {values.shape}. "
                "Save one number or name for each image, or set data.labels=none."
            )
        names = [None] * count if values is None else map(class_name, values.ravel().tolist())
        self.labels, self.classes = number_classes(list(names), [Split.TRAIN] * count)
        self.splits = torch.full((count,), Split.TRAIN)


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
