"""What every source of images offers."""

import copy
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO, Self

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decode import (
    Picture,
    decode_picture,
    is_8_bit,
    open_file,
    read_raster,
)
from contrastive.modalities.image.decoding.measure import measure
from contrastive.modalities.image.decoding.raster import Raster, UnreadableImage
from contrastive.modalities.image.pixel_format import AUTO, PixelFormat


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "unlabeled", "unlabelled"), Split.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), Split.VALIDATION),
    **dict.fromkeys(("test", "testing"), Split.TEST),
}


class Source(ABC):
    """A listing of N images, which are decoded on request."""

    title: str  # what the user is told it is
    labels: Tensor  # (N,) int64, -1 where unknown
    classes: list[str]
    splits: Tensor  # (N,) integers, the `Split` that each image came in
    paths: Sequence[str] | None = None  # relative to `root`, with forward slashes
    root: Path | None = None
    notes: Sequence[str] = ()  # what else the user should know about the listing
    warnings: Sequence[str] = ()  # the same, where a result may be other than they expect
    groups: Tensor | None = None  # (N,) int64, such as patients: a group is held out whole
    likely_groups: Mapping[str, Tensor] = MappingProxyType({})  # by heading, to warn about
    pixel_format = AUTO  # the bands and range of what `decode` gives; see `with_pixel_format`
    is_thread_safe = True
    is_large = False  # made for more images than memory holds, so cache=auto keeps none there

    def __len__(self) -> int:
        return len(self.splits)

    def read(self, index: int, *, draft: int | None = None) -> Tensor:
        """uint8 (C, H, W), where C is 1 for a grey image. `draft` is as in `read_image`."""
        return self.require(index, draft).pixels

    def require(self, index: int, draft: int | None = None) -> Picture:
        """Decode an image in the data set's own format, or raise an error that names it."""
        try:
            return (self if self.pixel_format.bands else self._measured).decode(index, draft)
        except UnreadableImage as error:
            raise UnreadableImage(f"Cannot read {self.name(index)}: {error}.") from error

    def name(self, index: int) -> str:
        """What to call an image in a message."""
        return f"image {index}" if self.paths is None else self.paths[index]

    def stamp(self) -> str | None:
        """A cheap digest that changes when the images do, or None if changes cannot be detected."""
        return None

    @abstractmethod
    def decode(self, index: int, draft: int | None = None) -> Picture:
        """One image, or an `UnreadableImage` that gives the cause."""

    def raster(self, index: int, form: PixelFormat) -> Raster | None:
        """One image's values before scaling, to be measured. None means an ordinary 8-bit one."""
        return None

    def with_format(self, form: PixelFormat) -> Self:
        """A copy that decodes in this format."""
        source = copy.copy(self)
        source.pixel_format = form
        return source

    @cached_property
    def _measured(self) -> Self:
        return self.with_format(measure(self.raster, len(self), AUTO, not self.is_thread_safe)[0])


class EncodedSource(Source):
    """A source that has each image as the bytes of an image file."""

    @abstractmethod
    def open(self, index: int) -> BinaryIO:
        """One image's bytes, seekable, or an `UnreadableImage` that gives the cause."""

    def decode(self, index: int, draft: int | None = None) -> Picture:
        with self.open(index) as file:
            return decode_picture(file, draft, self.pixel_format)

    def raster(self, index: int, form: PixelFormat) -> Raster | None:
        with self.open(index) as file:
            return None if not form.keeps_alpha and is_8_bit(file) else read_raster(file, form)


class FileSource(EncodedSource):
    """A source with one file to each image."""

    paths: list[str]
    root: Path

    def open(self, index: int) -> BinaryIO:
        return open_file(self._full(self.paths[index]))

    def stamp(self) -> str:
        digest = hashlib.sha256()
        for path in self.paths:
            try:
                status = os.stat(self._full(path))  # noqa: PTH116
                # ctime shows a file that was replaced by a copy that kept its mtime
                state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            except (OSError, ValueError):
                state = None
            digest.update(ascii((path, state)).encode())
        return digest.hexdigest()

    def _full(self, path: str) -> str:
        return os.path.join(self.root, path)  # noqa: PTH118 (pathlib is slow beside a tiny JPEG)


def locate(root: str | os.PathLike[str] | None, what: str) -> Path:
    """`root` as an absolute path, which need not exist. `what` says what it should be."""
    if root is None or root == "":
        raise UserError(f"No data was named. Set data.root to {what}.")
    return Path(os.path.expanduser(str(root))).resolve()  # noqa: PTH111 (Path's raises on ~name)


def wants_labels(labels: str | None) -> bool:
    """Check the `labels` option, and say whether it leaves labels on."""
    if labels not in ("auto", "folders", "none", None):
        raise UserError(f"data.labels is {labels!r}. Use auto, folders or none.")
    return labels in ("auto", "folders")


def number_classes(names: Sequence[str | None], splits: Sequence[int]) -> tuple[Tensor, list[str]]:
    """Labels (N,) and classes from each image's class name. Classes that train lacks come last."""
    known = {name for name, split in zip(names, splits, strict=True) if split == Split.TRAIN}
    classes = sorted((name for name in known if name is not None), key=_numbers_first)
    unseen = sorted({name for name in names if name is not None} - known, key=_numbers_first)
    spellings = {name.casefold() for name in classes}
    if misspelt := [name for name in unseen if name.casefold() in spellings]:
        raise UserError(
            "The test or validation images have classes that differ from the training classes only "
            f"in letter case: {some(misspelt)}. Rename them, or set data.labels=none."
        )
    classes += unseen
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    return torch.tensor([numbers.get(name, -1) for name in names], dtype=torch.int64), classes


def class_name(label: object) -> str | None:
    """The name of a label such as "cat", 3 or 3.0. None, "", NaN and -1 mean unknown."""
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    name = "" if label is None else str(label).strip()
    return None if name in ("", "-1", "nan") else name


def some(names: Sequence[str], most: int = 12) -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _numbers_first(name: str) -> tuple[float, str]:
    return int(name) if name.isdecimal() else float("inf"), name
