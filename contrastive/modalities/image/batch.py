"""A batch of images, from a data module or from a user's own loader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import Movable, labels_and_ids, unpack
from contrastive.errors import UserError


@dataclass
class Batch(Movable):
    """N images, stretched to one shape so that they make one tensor.

    Crops undo the stretch by way of `aspect`. It serves as an `ItemBatch`, and as that one's items.
    """

    pixels: Tensor  # (N, C, H, W) uint8; C is 3, or 1 where the whole data set is grey
    aspect: Tensor  # (N,) float32, each picture's true width / height
    labels: Tensor  # (N,) int64, -1 where unknown
    ids: Tensor  # (N,) int64, each image's position in its split
    extras: dict[str, Tensor] = field(default_factory=dict)
    tags: Tensor | None = None

    on_cpu = ("aspect",)  # where the crops are drawn
    partners = None

    @classmethod
    def of(cls, pixels: Tensor, aspect: Tensor | None = None) -> "Batch":
        """Without labels. By default the pictures have the proportions of their pixels."""
        count, _, height, width = pixels.shape
        ids = torch.arange(count, device=pixels.device)
        aspect = torch.full((count,), width / height) if aspect is None else aspect
        return cls(pixels, aspect, torch.full_like(ids, -1), ids)

    @property
    def items(self) -> "Batch":
        return self

    # It unpacks, indexes and copies like a named tuple.
    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.pixels, self.aspect, self.labels, self.ids))

    def __getitem__(self, index: int) -> Tensor:
        return tuple(self)[index]

    _replace = replace


class Cropped(Batch):
    """Pictures that are resized and cropped for their encoder already."""


@dataclass(kw_only=True)
class ReadyViews(Batch):
    """A batch that the user's transform has augmented already. `pixels` is the first view."""

    views: list[Tensor]
    is_normalised: Tensor  # () bool; as by lightly's transforms, which leave negative values


def as_batch(images: Tensor) -> Batch:
    """Images (N, C, H, W), uint8 or floats from 0 to 1, as an unlabelled batch."""
    if images.ndim != 4 or not (images.dtype == torch.uint8 or images.is_floating_point()):
        raise UserError(
            "Images must be (N, C, H, W), as uint8 or as floats from 0 to 1, not "
            f"{images.dtype} of shape {tuple(images.shape)}."
        )
    images = images.detach().as_subclass(Tensor)
    if images.is_floating_point():
        images = images.float()
        # Only on the CPU, where looking costs no wait for the device.
        if images.is_cpu and len(images) and not -0.1 <= images.min() <= images.max() <= 1.1:
            raise UserError(
                f"Float images must run from 0 to 1, not from {images.min():.3g} to "
                f"{images.max():.3g}. Take out any Normalize, because the encoder normalises."
            )
    return Batch.of(images)


def from_loader(given: Any, first_id: int, needs_ids: bool, is_checked: bool = False) -> Batch:
    """From `images`, `(images, labels)`, `(images, labels, ids)` or a dict.

    `images` is (N, C, H, W), or a list of such views. A dict has `image`, and perhaps `label` and
    `id`. Without ids, the images are numbered from `first_id`.
    """
    if isinstance(given, Batch):
        return given
    images, labels, ids = unpack(given, "image", _is_images)
    views = [images] if isinstance(images, Tensor) else images
    if not (isinstance(views, Sequence) and views and all(map(_is_images, views))):
        found = f"shape {tuple(images.shape)}" if isinstance(images, Tensor) else type(images)
        raise UserError(
            "A batch must be images, (images, labels) or a dict with 'image', where images is a "
            f"uint8 or float tensor (N, C, H, W), or a list of such views. Got {found}."
        )
    plain = Batch.of(views[0])
    rows = labels_and_ids(labels, ids, plain.ids + first_id, needs_ids)
    if len(views) > 1:
        is_normalised = torch.stack([view.min().float() for view in views]).min() < -0.1
        return ReadyViews(
            views[0], plain.aspect, **rows, views=list(views), is_normalised=is_normalised
        )
    if not is_checked:  # on a GPU, looking at every batch would wait for the device
        as_batch(views[0].cpu())
    return Batch(as_batch(views[0]).pixels, plain.aspect, **rows)


def _is_images(value: Any) -> bool:
    is_batch = isinstance(value, Tensor) and value.ndim == 4
    return is_batch and (value.dtype == torch.uint8 or value.is_floating_point())
