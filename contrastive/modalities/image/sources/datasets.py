"""Images from a user's own torch Dataset."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from contrastive.data.files import Unreadable
from contrastive.data.notices import some
from contrastive.data.table import (
    SplitName,
    Table,
    class_name,
    is_minus_one,
    number_classes,
    wants_labels,
)
from contrastive.errors import UserError
from contrastive.modalities.image.column import image_column
from contrastive.modalities.image.decoding.decode import Picture, convert
from contrastive.modalities.image.decoding.decoders import Decoder
from contrastive.modalities.image.decoding.formats import from_array, from_pillow
from contrastive.modalities.image.decoding.raster import Raster, value_range
from contrastive.modalities.image.pixel_format import PixelFormat
from contrastive.runtime.terminal import track


class TorchDataset(Table):
    """Datasets whose items are an image, (image, label) or {"image": ..., "label": ...}.

    An image is a Pillow image, an array or a tensor.

    Labels come with the images, so asking for them reads any item that has not been read yet.
    """

    def __init__(self, train: Dataset, test: Dataset | None = None, labels: str = "auto") -> None:
        self._decoder = decoder = _DatasetDecoder(train, test, wants_labels(labels))
        self.title, self.columns = decoder.title, [image_column(decoder)]
        self.splits = torch.full((len(decoder),), SplitName.TEST)
        self.splits[: decoder.train_size] = SplitName.TRAIN

    @cached_property
    def labels(self) -> Tensor:  # type: ignore[override]
        return self._numbered[0]

    @cached_property
    def classes(self) -> list[str]:  # type: ignore[override]
        return self._numbered[1]

    @cached_property
    def minus_ones(self) -> Tensor:  # type: ignore[override]
        return torch.tensor(list(map(is_minus_one, self._decoder.labels())))

    @cached_property
    def _numbered(self) -> tuple[Tensor, list[str]]:
        names = list(map(class_name, self._decoder.labels()))
        labels, classes = number_classes(names, self.splits.tolist())
        given = getattr(self._decoder.train, "classes", ())  # torchvision's name their numbers
        if all(name.isdecimal() and int(name) < len(given) for name in classes):
            classes = [str(given[int(name)]) for name in classes]
        return labels, classes


class _DatasetDecoder(Decoder):
    is_thread_safe = False

    def __init__(self, train: Dataset, test: Dataset | None, use_labels: bool) -> None:
        self.title, self.train, self._test = type(train).__name__, train, test
        self.train_size = _size(train)
        self._size = self.train_size + (0 if test is None else _size(test))
        self._use_labels = use_labels
        self._labels: dict[int, object] = {}

    def __len__(self) -> int:
        return self._size

    def decode(self, index: int, draft: int | None = None) -> Picture:
        return Picture.of(*convert(self.raster(index, self.pixel_format), self.pixel_format))

    def raster(self, index: int, form: PixelFormat) -> Raster:
        try:
            return _raster(self._image(index), form)
        except OSError as error:
            raise Unreadable(str(error)) from error

    def _image(self, index: int) -> object:
        """Fetch an item, and note its label on the way."""
        index = range(len(self))[index]
        self._labels.setdefault(index, None)
        if self._test is None or index < self.train_size:
            item = self.train[index]
        else:
            item = self._test[index - self.train_size]
        image, *rest = _unpacked(item)
        if rest and self._use_labels:
            self._labels[index] = _plain(rest[0])
        return image

    def labels(self) -> list[object]:
        unseen = [i for i in range(len(self)) if self._use_labels and i not in self._labels]
        for index in track(unseen, "Reading labels", len(unseen)):
            try:
                self._image(index)
            except OSError:
                continue
        return [self._labels.get(index) for index in range(len(self))]


def _size(dataset: Any) -> int:
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not is_indexed or isinstance(dataset, IterableDataset | str) or hasattr(dataset, "keys"):
        raise UserError(
            f"A {type(dataset).__name__} is not a source of images. Give a torch Dataset that has "
            "__len__ and __getitem__; in a config, name its class with _target_."
        )
    return len(dataset)


def _unpacked(item: Any) -> Sequence[object]:
    """The image, and then the label if there is one."""
    if not isinstance(item, Mapping):
        return item if isinstance(item, tuple | list) else (item,)
    image = [item[key] for key in ("image", "img") if key in item]
    if not image:
        raise UserError(
            f"The Dataset gave a dict with the keys {some(list(map(str, item)))}. Each item needs "
            "an `image`, and may have a `label`."
        )
    return image[:1] + [item[key] for key in ("label", "labels", "target") if key in item]


def _raster(image: object, form: PixelFormat) -> Raster:
    if isinstance(image, Image.Image):
        return from_pillow(image, form)
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if not isinstance(image, np.ndarray):
        raise UserError(
            f"The Dataset gave a {type(image).__name__} for an image. Each item must be an image, "
            "(image, label) or a dict of them, where the image is a Pillow image, an array or a "
            "tensor."
        )
    try:
        raster = from_array(image)
    except Unreadable as error:  # a mistake in the Dataset, and not in one file
        raise UserError(f"Cannot use the Dataset's images: {error}.") from error
    if isinstance(form.range, str) and image.dtype.kind == "f" and value_range(image)[0] < 0:
        raise UserError(
            "The Dataset's images have values below 0. Take out any Normalize or, if these are "
            "their own values, set data.range=[black,white]."
        )
    return raster


def _plain(label: object) -> object:
    if isinstance(label, Tensor | np.ndarray | np.generic):
        label = label.item() if len(label.reshape(-1)) == 1 else label.tolist()
    if not isinstance(label, int | float | str | bytes | list | None):
        raise UserError(
            f"The Dataset gave a {type(label).__name__} for a label. "
            "Return one number, name or list of tags for each image, or set data.labels=none."
        )
    return label
