"""Pipelines of operations, and the set of views that a method sees of each image."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.data.views import Located, View, named_steps
from contrastive.errors import UserError
from contrastive.modalities.image.augment.colour import ColorJitter, GaussianBlur, Grayscale
from contrastive.modalities.image.augment.geometry import (
    CenterCrop,
    Crop,
    Flip,
    ResizedCrop,
    white_of,
)
from contrastive.modalities.image.augment.operation import Operation, to_like, unknown_geometry
from contrastive.modalities.image.pixel_format import (
    Size,
    as_size,
    height_width,
    scale_size,
    to_uint8,
)
from contrastive.modalities.image.pixels import Pixels, as_pixels
from contrastive.precision import full_precision
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import Recorded

Steps = Mapping[str, Any]

VALUES_IN_CACHE = 2**21


class Pipeline:
    """One crop, then operations in order. A step that is None is left out."""

    def __init__(self, steps: Steps, size: int | Sequence[int]) -> None:
        self.size: Size = as_size(size, "A view's size")
        parts = [_as_step(name, step) for name, step in steps.items() if step is not None]
        frames = bool(parts) and isinstance(parts[0], Crop) and getattr(parts[0], "p", 1) == 1
        self.crop: Crop = parts.pop(0) if frames else CenterCrop()
        if not all(isinstance(part, Operation) for part in parts):
            raise UserError("A crop can only be a pipeline's first step. Move it to the top.")
        # A flip that comes next costs nothing as part of the crop.
        self.flip: Flip = parts.pop(0) if parts and type(parts[0]) is Flip else Flip(0)
        self.given_flip = self.flip  # an encoder that averages mirror images takes `flip` away
        self.operations: list[Operation] = parts
        self.draws = [self.crop.draws, 1, *(1 + operation.draws for operation in parts)]

    def plan(self, batch: Pixels, generator: torch.Generator | None) -> View:
        """Draw every random number now, and leave the pixels until they are asked for."""
        u = torch.rand(len(batch), sum(self.draws), generator=generator)
        return Located(partial(self._view, batch, u), partial(self._affine, batch, u))

    def changes(self, encoder: Any) -> bool:
        """Whether training sees anything other than what evaluation does."""
        is_plain = type(self.crop) is CenterCrop and not (self.flip.p or self.operations)
        return not is_plain or self.size != encoder.image_size

    def _view(self, batch: Pixels, u: Tensor, rows: slice) -> Tensor:
        pixels, aspect, u = batch.pixels[rows], batch.aspect[rows], u[rows]
        # On the CPU, go through all steps with as many images as fit in the cache.
        values = max(3, pixels.shape[1]) * math.prod(height_width(self.size))
        count = max(1, VALUES_IN_CACHE // values) if pixels.is_cpu else len(pixels)
        with torch.inference_mode(), full_precision(pixels):
            parts = list(map(self._run, pixels.split(count), aspect.split(count), u.split(count)))
        return torch.cat(parts)  # out here, so that autograd may keep the result

    def _affine(self, batch: Pixels, u: Tensor) -> Tensor:
        """(N, 3, 3) from (x, y, 1) in a view to the same in its image, both from 0 to 1."""
        if isinstance(self.crop, PerImage):
            raise unknown_geometry(self.crop.transform)
        box, *others = u.split(self.draws, dim=1)
        (height, width), stored = height_width(self.size), batch.pixels.shape[2:]
        boxes = self.crop.boxes(box, batch.aspect * (height / width), *stored)
        top, left, down, across = (boxes / torch.tensor([*stored, *stored])).unbind(1)
        affine = torch.eye(3).repeat(len(u), 1, 1)  # so far from a view that spans -1 to 1
        affine[:, 0, 0], affine[:, 0, 2] = across / 2, left + across / 2
        affine[:, 1, 1], affine[:, 1, 2] = down / 2, top + down / 2
        with full_precision(affine):
            for operation, numbers in zip([self.flip, *self.operations], others, strict=True):
                if operation.moves_pixels:
                    chosen = operation.choose(numbers)
                    step = torch.eye(3).repeat(len(chosen), 1, 1)
                    step[:, :2] = operation.affine(numbers[chosen, 1:], height, width)
                    affine[chosen] @= step
            return affine @ torch.tensor([[2.0, 0, -1], [0, 2, -1], [0, 0, 1]])

    def _run(self, pixels: Tensor, aspect: Tensor, u: Tensor) -> Tensor:
        box, flip, *others = u.split(self.draws, dim=1)
        images = self.crop.frame(pixels, aspect, self.size, box, flip[:, 0] < self.flip.p)
        for operation, numbers in zip(self.operations, others, strict=True):
            images = operation(images, numbers)
        return images


class Views(Recorded):
    """An augmentation pipeline that makes several views of each image.

    It makes `count` views of `size`, then `small_count` of `small_size` (multi-crop).

    Args:
        size: the side of a square, or (height, width).
        steps: operations, in a list or by name. Any other callable is applied to each image alone.
            The default is a crop, a flip, colour jitter and grayscale, as in `augment=mild`.
        shrink: a factor on `size`, to train on smaller views than the encoder is evaluated on.
        per_view: steps that override or extend `steps`, for the first view, the second, and so on.
        small_steps: the same for all the small views.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        steps: Steps | Sequence[Any] | None = None,
        count: int = Recipe.views,
        shrink: float = Recipe.shrink,
        per_view: Sequence[Steps] = (),
        small_count: int = 0,
        small_size: int | Sequence[int] | None = None,
        small_steps: Steps | None = None,
    ) -> None:
        if count < 1 or small_count < 0:
            raise UserError("augment.count must be 1 or more, and augment.small_count 0 or more.")
        if not isinstance(shrink, int | float) or shrink <= 0:
            raise UserError(f"augment.shrink must be above 0, not {shrink!r}.")
        steps = mild_steps(Recipe()) if steps is None else named_steps(steps)
        size = as_size(size, "A view's size")
        size = scale_size(size, shrink)
        half = [max(1, side // 2) for side in height_width(size)]
        overrides = [*per_view, *[{}] * count][:count]
        self.full = count
        self.pipelines = [Pipeline({**steps, **changes}, size) for changes in overrides]
        for _ in range(small_count):
            self.pipelines.append(Pipeline({**steps, **(small_steps or {})}, small_size or half))
        # Those whose size nobody gave, and which may therefore be rounded to suit the encoder.
        self.derived = [] if shrink == 1 else self.pipelines[:count]
        self.derived += [] if small_size else self.pipelines[count:]

    def __len__(self) -> int:
        return len(self.pipelines)

    def suits(self, kind: str) -> bool:
        return kind == "image"

    def plan(self, batch: Pixels | Tensor, generator: torch.Generator | None = None) -> list[View]:
        batch = as_pixels(batch) if isinstance(batch, Tensor) else batch
        return [pipeline.plan(batch, generator) for pipeline in self.pipelines]

    def __call__(
        self, batch: Pixels | Tensor, generator: torch.Generator | None = None
    ) -> list[Tensor]:
        """All views, each (N, C, H, W) in [0, 1].

        Args:
            batch: `Pixels`, or images (N, C, H, W) as uint8 or as floats from 0 to 1. One image
                (C, H, W) gives views without the first axis, as a Dataset's transform would.
            generator: by default torch's global one.
        """
        if isinstance(batch, Tensor) and batch.ndim == 3:
            return [view[0] for view in self(batch[None], generator)]
        return [view(slice(None)) for view in self.plan(batch, generator)]


def mild_steps(recipe: Recipe) -> Steps:
    """Those of `augment=mild`."""
    strength = recipe.mild_strength
    return {
        "crop": ResizedCrop(scale=recipe.mild_crop),
        "flip": Flip(recipe.mild_flip),
        "jitter": ColorJitter(strength, strength, strength, recipe.mild_hue, recipe.mild_jitter),
        "grayscale": Grayscale(recipe.mild_grayscale),
        "blur": GaussianBlur(p=0.0),  # off, but it draws its numbers as in the config
    }


def _as_step(name: str, step: Any) -> Any:
    if isinstance(step, Operation | Crop):
        return step
    if not callable(step):
        raise UserError(f"The augmentation step {name!r} is not a transform. Give it a _target_.")
    return PerImage(step)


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
