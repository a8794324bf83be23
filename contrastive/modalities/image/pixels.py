"""Images as the items of a batch, from a data module or from a user's own loader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from contrastive.data.batch import Movable
from contrastive.errors import UserError


@dataclass
class Pixels(Movable):
    """N images, stretched to one shape so that they make one tensor. Crops undo the stretch."""

    pixels: Tensor  # (N, C, H, W) uint8; C is 3, or 1 where the whole data set is grey
    aspect: Tensor  # (N,) float32, each picture's true width / height

    on_cpu = ("aspect",)  # where the crops are drawn

    @classmethod
    def of(cls, pixels: Tensor) -> Self:
        """Pictures that have the proportions of their pixels."""
        count, _, height, width = pixels.shape
        return cls(pixels, torch.full((count,), width / height))

    def __len__(self) -> int:
        return len(self.pixels)


class Cropped(Pixels):
    """Pictures that are resized and cropped for their encoder already."""


@dataclass
class ReadyViews(Pixels):
    """Images that the user's transform has augmented already. `pixels` is the first view."""

    views: list[Tensor]
    is_normalised: Tensor  # () bool; as by lightly's transforms, which leave negative values


def as_pixels(images: Tensor) -> Pixels:
    """Images (N, C, H, W), uint8 or floats from 0 to 1."""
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
    return Pixels.of(images)


def from_loader(images: Any, is_checked: bool = False) -> Pixels:
    """From a tensor (N, C, H, W), or a list of such views."""
    if isinstance(images, Pixels):
        return images
    views = [images] if isinstance(images, Tensor) else images
    if not (isinstance(views, Sequence) and views and all(map(is_images, views))):
        found = f"shape {tuple(images.shape)}" if isinstance(images, Tensor) else type(images)
        raise UserError(
            "A batch must be images, (images, labels) or a dict with 'image', where images is a "
            f"uint8 or float tensor (N, C, H, W), or a list of such views. Got {found}."
        )
    if len(views) > 1:
        is_normalised = torch.stack([view.min().float() for view in views]).min() < -0.1
        return ReadyViews(views[0], Pixels.of(views[0]).aspect, list(views), is_normalised)
    if not is_checked:  # on a GPU, looking at every batch would wait for the device
        as_pixels(views[0].cpu())
    return as_pixels(views[0])


def is_images(value: Any) -> bool:
    is_batch = isinstance(value, Tensor) and value.ndim == 4
    return is_batch and (value.dtype == torch.uint8 or value.is_floating_point())
