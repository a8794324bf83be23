"""The batches that users' own DataLoaders give, as a `Batch`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.modalities.image.augment.views import View
from contrastive.modalities.image.augment.views import as_batch as checked_images
from contrastive.modalities.image.batch import Batch
from contrastive.modalities.image.encoders.encoder import Encoder

ID_KEYS = ("id", "index", "idx")


@dataclass
class ReadyViews(Batch):
    """A batch that the user's transform has augmented already. `pixels` is the first view."""

    views: list[Tensor]
    is_normalised: Tensor  # () bool; as by lightly's transforms, which leave negative values

    def plan(self, encoder: Encoder) -> list[View]:
        """The views in [0, 1]. Normalised ones reach the backbone as they came."""

        def rows_of(view: Tensor, rows: slice) -> Tensor:
            images = view[rows].to(encoder.mean) / (1 if view.is_floating_point() else 255)
            return torch.where(self.is_normalised, images * encoder.std + encoder.mean, images)

        return [partial(rows_of, view) for view in self.views]


def as_batch(given: Any, first_id: int, needs_ids: bool, is_checked: bool = False) -> Batch:
    """From `images`, `(images, labels)`, `(images, labels, ids)` or a dict.

    `images` is (N, C, H, W), or a list of such views. A dict has `image`, and perhaps `label` and
    `id`. Without ids, the images are numbered from `first_id`.
    """
    if isinstance(given, Batch):
        return given
    images, labels, ids = _parts(given)
    views = [images] if isinstance(images, Tensor) else images
    if not (isinstance(views, Sequence) and views and all(map(_is_images, views))):
        found = f"shape {tuple(images.shape)}" if isinstance(images, Tensor) else type(images)
        raise UserError(
            "A batch must be images, (images, labels) or a dict with 'image', where images is a "
            f"uint8 or float tensor (N, C, H, W), or a list of such views. Got {found}."
        )
    count, _, height, width = views[0].shape
    if not _is_numbers(ids, count):
        if needs_ids:
            raise UserError(
                "The bank keeps a row for each image, so it needs stable ids, and this loader has "
                "none. Have the data set return (image, label, index), or use ImageDataModule."
            )
        ids = torch.arange(first_id, first_id + count, device=views[0].device)
    if not _is_numbers(labels, count):  # such as names or boxes, which nothing here reads
        labels = torch.full_like(ids, -1)
    parts = torch.full((count,), width / height), labels.long(), ids.long()
    if len(views) > 1:
        is_normalised = torch.stack([view.min().float() for view in views]).min() < -0.1
        return ReadyViews(views[0], *parts, list(views), is_normalised)
    if not is_checked:  # on a GPU, looking at every batch would wait for the device
        checked_images(views[0].cpu())
    return Batch(checked_images(views[0]).pixels, *parts)


def _parts(given: Any) -> tuple[Any, Any, Any]:
    if isinstance(given, Mapping):
        if "image" not in given:
            raise UserError(f"A dict batch needs the key 'image', and has only {list(given)}.")
        ids = next((given[key] for key in ID_KEYS if key in given), None)
        return given["image"], given.get("label"), ids
    if isinstance(given, Sequence) and not all(map(_is_images, given)):
        images, labels, ids, *_ = *given, None, None
        return images, labels, ids
    return given, None, None


def _is_images(value: Any) -> bool:
    is_batch = isinstance(value, Tensor) and value.ndim == 4
    return is_batch and (value.dtype == torch.uint8 or value.is_floating_point())


def _is_numbers(value: Any, count: int) -> bool:
    return isinstance(value, Tensor) and value.shape == (count,) and not value.is_floating_point()
