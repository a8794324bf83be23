"""Well-known public data sets."""

import gzip
import os
import zlib
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import torch

from contrastive.data.listing import Split, locate, wants_labels
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.raster import bands_first
from contrastive.modalities.image.pixel_format import to_uint8, to_unit
from contrastive.modalities.image.sources.arrays import ArraySource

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

Part = tuple[Split, np.ndarray, np.ndarray]  # a split, its images and their labels


class Digits(ArraySource):
    """scikit-learn's 1,797 handwritten digits of 8 x 8 pixels, which need no download."""

    def __init__(self, labels: str = "auto") -> None:
        from sklearn.datasets import load_digits

        digits = load_digits()
        self.title = "scikit-learn's digits"
        self.pixels = to_uint8(to_unit(torch.from_numpy(digits.images)[:, None], (0, 16)))
        self.splits = torch.full((len(self.pixels),), Split.TRAIN)
        _set_labels(self, digits.target, [str(digit) for digit in range(10)], labels)


class Torchvision(ArraySource):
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
        self.pixels = torch.from_numpy(
            np.ascontiguousarray(np.concatenate([bands_first(images) for _, images, _ in parts]))
        )
        self.splits = torch.cat([torch.full((len(images),), split) for split, images, _ in parts])
        _set_labels(self, np.concatenate([values for _, _, values in parts]), classes, labels)


def _set_labels(source: ArraySource, values: np.ndarray, classes: list[str], option: str) -> None:
    source.labels, source.classes = torch.tensor(values, dtype=torch.int64), classes
    if not wants_labels(option):
        source.labels, source.classes = torch.full_like(source.labels, -1), []


def _fashion_files(folder: Path, split: Split) -> tuple[Path, Path]:
    prefix = "train" if split == Split.TRAIN else "t10k"
    return folder / f"{prefix}-images-idx3-ubyte.gz", folder / f"{prefix}-labels-idx1-ubyte.gz"


def _find_fashion_files(root: Path) -> Path | None:
    for folder in (root, root / "FashionMNIST" / "raw", DEBIAN_FASHION_MNIST):
        files = _fashion_files(folder, Split.TRAIN) + _fashion_files(folder, Split.TEST)
        if all(file.is_file() for file in files):
            return folder
    return None


def _read_fashion_files(folder: Path) -> list[Part]:
    parts = []
    for split in (Split.TRAIN, Split.TEST):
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

    requests: list[tuple[Split, dict[str, Any]]]
    if name == "stl10":
        requests = [(Split.TRAIN, {"split": "train+unlabeled"}), (Split.TEST, {"split": "test"})]
    else:
        requests = [(Split.TRAIN, {"train": True}), (Split.TEST, {"train": False})]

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
