"""Ordinary torchvision transforms as steps of a pipeline. They run on the CPU, one by one."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.errors import UserError
from contrastive.modalities.image.augment.crop import CenterCrop, Crop, white_of
from contrastive.modalities.image.augment.operation import Operation, to_like
from contrastive.modalities.image.pixel_format import to_uint8
from contrastive.modalities.image.sizes import Size, height_width


class PerImage(Operation, Crop):
    """Call `transform` on each uint8 (C, H, W) tensor, or PIL image if it refuses tensors.

    An albumentations transform gets an (H, W, C) array as `image=`.

    As a pipeline's first step it gets the whole image, and otherwise the previous step's output.
    Its result is resized to the view's size. The encoder normalises, so a Compose's
    `Normalize` is left out.
    """

    draws = 1

    def __init__(self, transform: Callable[[Any], Any], p: float = 1.0) -> None:
        super().__init__(p)
        self.transform = _without_normalize(transform)

    def frame(
        self, pixels: Tensor, aspect: Tensor, size: Size, u: Tensor, mirror: Tensor
    ) -> Tensor:
        pixels = to_uint8(pixels) if white_of(pixels) == 1 else pixels
        side = min(pixels.shape[2:])
        views = []
        for image, ratio, seed in zip(pixels.cpu(), aspect.tolist(), u[:, 0].tolist(), strict=True):
            shape = round(side * max(1 / ratio, 1)), round(side * max(ratio, 1))
            views.append(self._one(_resized(image, shape), size, seed))
        views = [view.flip(2) if flip else view for view, flip in zip(views, mirror, strict=True)]
        return torch.stack(views).to(pixels.device)

    def __call__(self, images: Tensor, u: Tensor) -> Tensor:
        return super().__call__(_not_grey(images).contiguous(), u)

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        pixels = (images * 255).round().to("cpu", torch.uint8)
        seeds = u[:, 0].tolist()
        size = images.shape[2], images.shape[3]
        views = [self._one(x, size, s) for x, s in zip(pixels, seeds, strict=True)]
        return to_like(images, torch.stack(views))

    def _one(self, image: Tensor, size: Size, u: float) -> Tensor:
        from torchvision.transforms.v2.functional import to_image

        image = _not_grey(image).clone()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(u * 2**24))
            result = self._transformed(image, int(u * 2**24))
        view = to_image(result).as_subclass(Tensor).expand(len(image), -1, -1)
        if view.is_floating_point() and view.min() < -0.5:
            raise UserError(
                "A transform gave values far below 0. Take out its Normalize: the encoder "
                "normalises its inputs itself."
            )
        view = view * 255 if view.is_floating_point() else view
        if view.shape[1:] == height_width(size):
            return view / 255
        aspect = torch.tensor([view.shape[2] / view.shape[1]])
        pixels = view.clamp(0, 255).round().to(torch.uint8)[None]
        return CenterCrop().frame(pixels, aspect, size, torch.empty(1, 0), torch.tensor([False]))[0]

    def _transformed(self, image: Tensor, seed: int) -> Any:
        from torchvision.transforms.v2.functional import to_pil_image

        transform: Any = self.transform
        if hasattr(transform, "set_random_seed"):  # albumentations, which has its own generators
            transform.set_random_seed(seed)
            result = transform(image=image.permute(1, 2, 0).contiguous().numpy())["image"]
            return result if isinstance(result, Tensor) else result.copy()  # it may be flipped
        try:
            return transform(image)
        except (TypeError, AttributeError):
            return transform(to_pil_image(image))


def _without_normalize(transform: Any) -> Any:
    steps = getattr(transform, "transforms", ())
    kept = [step for step in steps if type(step).__name__ != "Normalize"]
    if len(kept) < len(steps):
        transform = copy.copy(transform)
        transform.transforms = kept
    return transform


def _not_grey(images: Tensor) -> Tensor:
    """(..., 1, H, W) as three equal channels, which is what most transforms expect."""
    return images.expand(*images.shape[:-3], 3, -1, -1) if images.shape[-3] == 1 else images


def _resized(image: Tensor, shape: tuple[int, int]) -> Tensor:
    return (
        image if image.shape[1:] == shape else interpolate(image[None], shape, mode="bilinear")[0]
    )
