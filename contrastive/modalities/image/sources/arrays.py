"""Images that come as one array: NumPy archives, and well-known public data sets."""

import gzip
import os
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import torch

from contrastive.data.files import Unreadable
from contrastive.data.notices import some
from contrastive.data.table import (
    SplitName,
    Table,
    class_name,
    is_minus_one,
    locate,
    number_classes,
    wants_labels,
)
from contrastive.errors import UserError
from contrastive.modalities.image.column import image_column
from contrastive.modalities.image.decoding.decoders import ArrayDecoder
from contrastive.modalities.image.decoding.raster import Raster, bands_first
from contrastive.modalities.image.pixel_format import to_uint8, to_unit

FEW_CHANNELS = 16
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
FASHION_CLASSES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
TORCHVISION_NAMES = {
    "fashion_mnist": "FashionMNIST",
    "mnist": "MNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "stl10": "STL10",
}

Part = tuple[SplitName, np.ndarray, np.ndarray]  # a split, its images and their labels


class Npz(Table):
    """The NumPy archive `root`, with `images` (NHW, NHWC or NCHW) and perhaps `labels` (N)."""

    def __init__(self, root: str | os.PathLike[str] | None, labels: str = "auto") -> None:
        file = locate(root, "the .npz file that holds your images")
        self.title, self.root = str(file), file.parent
        images, values = _read_arrays(file, wants_labels(labels))
        try:
            decoder = ArrayDecoder(self.title, bands_first(Raster(images).values))
        except Unreadable as error:
            raise UserError(f"Cannot use `images`, {images.shape}, in {file}: {error}.") from error
        count, self.columns = len(images), [image_column(decoder)]
        if _may_be_series(images):
            self.warnings = [
                f"`images` in {file} has the shape {images.shape}, and is read as grey pictures, "
                "which are cropped and resized. If these are time series, that drops steps and "
                "mixes channels. Use data=series for them."
            ]
        if values is not None and (values.ndim > 2 or values.shape[:1] != (count,)):
            raise UserError(
                f"{file} has {count} images, but `labels` has the shape {values.shape}. "
                "Save one number, name or row of flags for each image, or set data.labels=none."
            )
        if values is not None and values.size == count:
            values = values.ravel()
        given = [None] * count if values is None else values.tolist()
        names = list(map(class_name, given))
        self.labels, self.classes = number_classes(names, [SplitName.TRAIN] * count)
        self.minus_ones = torch.tensor(list(map(is_minus_one, given)))
        self.splits = torch.full((count,), SplitName.TRAIN)


class Digits(Table):
    """scikit-learn's 1,797 handwritten digits of 8 x 8 pixels, which need no download."""

    def __init__(self, labels: str = "auto") -> None:
        from sklearn.datasets import load_digits

        digits = load_digits()
        self.title = "scikit-learn's digits"
        pixels = to_uint8(to_unit(torch.from_numpy(digits.images)[:, None], (0, 16)))
        self.columns = [image_column(ArrayDecoder(self.title, pixels.numpy()))]
        self.splits = torch.full((len(pixels),), SplitName.TRAIN)
        _set_labels(self, digits.target, [str(digit) for digit in range(10)], labels)


class Torchvision(Table):
    """One of `TORCHVISION_NAMES`, read from the folder `root`, or downloaded into it."""

    def __init__(
        self, name: str, root: str | os.PathLike[str] | None, labels: str = "auto"
    ) -> None:
        if name not in TORCHVISION_NAMES:
            raise UserError(f"Unknown data set {name!r}. Use {', '.join(TORCHVISION_NAMES)}.")
        self.root = locate(root, f"the folder that holds {name}, or one to download it into")
        folder = _find_fashion_files(self.root) if name == "fashion_mnist" else None
        if folder:
            parts, classes = _read_fashion_files(folder), list(FASHION_CLASSES)
        else:
            parts, classes = _fetch(name, self.root)
        self.title = f"{name} in {folder or self.root}"
        pixels = np.concatenate([bands_first(images) for _, images, _ in parts])
        self.columns = [image_column(ArrayDecoder(self.title, np.ascontiguousarray(pixels)))]
        self.splits = torch.cat([torch.full((len(images),), split) for split, images, _ in parts])
        _set_labels(self, np.concatenate([values for _, _, values in parts]), classes, labels)


def _may_be_series(images: np.ndarray) -> bool:
    """(N, channels, time) or (N, time, channels): measurements, in a shape that few photos have."""
    if images.ndim != 3 or images.dtype in (np.uint8, bool):
        return False
    short, long = sorted(images.shape[1:])
    return long >= 2 * short or short < min(long, FEW_CHANNELS)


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


def _set_labels(table: Table, values: np.ndarray, classes: list[str], option: str) -> None:
    table.labels, table.classes = torch.tensor(values, dtype=torch.int64), classes
    if not wants_labels(option):
        table.labels, table.classes = torch.full_like(table.labels, -1), []


def _fashion_files(folder: Path, split: SplitName) -> tuple[Path, Path]:
    prefix = "train" if split == SplitName.TRAIN else "t10k"
    return folder / f"{prefix}-images-idx3-ubyte.gz", folder / f"{prefix}-labels-idx1-ubyte.gz"


def _find_fashion_files(root: Path) -> Path | None:
    for folder in (root, root / "FashionMNIST" / "raw", DEBIAN_FASHION_MNIST):
        files = _fashion_files(folder, SplitName.TRAIN) + _fashion_files(folder, SplitName.TEST)
        if all(file.is_file() for file in files):
            return folder
    return None


def _read_fashion_files(folder: Path) -> list[Part]:
    parts = []
    for split in (SplitName.TRAIN, SplitName.TEST):
        images, labels = _fashion_files(folder, split)
        parts.append((split, _read_idx(images), _read_idx(labels)))
    return parts


def _read_idx(file: Path) -> np.ndarray:
    """A gzipped IDX array of bytes: its rank is in byte 3, then come its sizes, then its values."""
    try:
        data = gzip.decompress(file.read_bytes())
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        raise UserError(f"Cannot read {file}: {error}. Delete it or fetch it again.") from error


def _fetch(name: str, root: Path) -> tuple[list[Part], list[str]]:
    from filelock import FileLock
    from torchvision import datasets

    requests: list[tuple[SplitName, dict[str, Any]]]
    if name == "stl10":
        requests = [
            (SplitName.TRAIN, {"split": "train+unlabeled"}),
            (SplitName.TEST, {"split": "test"}),
        ]
    else:
        requests = [(SplitName.TRAIN, {"train": True}), (SplitName.TEST, {"train": False})]

    def read(download: bool) -> tuple[list[Part], list[str]]:
        parts = []
        for split, arguments in requests:
            found = getattr(datasets, TORCHVISION_NAMES[name])(root, download=download, **arguments)
            labels = found.labels if name == "stl10" else found.targets
            parts.append((split, np.asarray(found.data), np.asarray(labels)))
        return parts, list(found.classes)

    try:
        if root.is_dir() and not os.access(root, os.W_OK):
            return read(download=False)
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"):  # the processes of one run download once
            return read(download=True)
    except (OSError, RuntimeError, EOFError, HTTPException) as error:
        cause = str(error).strip().splitlines() or [type(error).__name__]
        raise UserError(
            f"Could not download {name} into {root} ({cause[-1]}). Check the network, or set "
            "data.root to a folder that holds it already. data=digits needs no download."
        ) from error
