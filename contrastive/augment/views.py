"""Pipelines of operations, and the set of views that a method sees of each image."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from contrastive.augment.crop import CenterCrop, Crop
from contrastive.augment.operation import Operation
from contrastive.augment.per_image import PerImage
from contrastive.augment.warp import Flip
from contrastive.batch import Batch
from contrastive.errors import UserError
from contrastive.precision import full_precision

Steps = Mapping[str, Any]
View = Callable[[slice], Tensor]  # rows of the batch -> their view, (B, C, size, size) in [0, 1]

VALUES_IN_CACHE = 2**21


class Pipeline:
    """One crop, then operations in order. A step that is None is left out."""

    def __init__(self, steps: Steps, size: int) -> None:
        if not isinstance(size, int) or size < 1:
            raise UserError(f"A view's size must be a whole number of pixels, not {size!r}.")
        parts = [_as_step(name, step) for name, step in steps.items() if step is not None]
        frames = bool(parts) and isinstance(parts[0], Crop) and getattr(parts[0], "p", 1) == 1
        self.crop: Crop = parts.pop(0) if frames else CenterCrop()
        if not all(isinstance(part, Operation) for part in parts):
            raise UserError("A crop can only be a pipeline's first step. Move it to the top.")
        # A flip that comes next costs nothing as part of the crop.
        self.flip: Flip = parts.pop(0) if parts and type(parts[0]) is Flip else Flip(0)
        self.operations: list[Operation] = parts
        self.size = size
        self.draws = [self.crop.draws, 1, *(1 + operation.draws for operation in parts)]

    def plan(self, batch: Batch, generator: torch.Generator) -> View:
        """Draw every random number now, and leave the pixels until they are asked for."""
        u = torch.rand(len(batch.ids), sum(self.draws), generator=generator)
        return partial(self._view, batch, u)

    def _view(self, batch: Batch, u: Tensor, rows: slice) -> Tensor:
        pixels, aspect, u = batch.pixels[rows], batch.aspect[rows], u[rows]
        # On the CPU, go through all steps with as many images as fit in the cache.
        count = max(1, VALUES_IN_CACHE // (3 * self.size**2)) if pixels.is_cpu else len(pixels)
        with torch.inference_mode(), full_precision(pixels):
            parts = list(map(self._run, pixels.split(count), aspect.split(count), u.split(count)))
        return torch.cat(parts)  # out here, so that autograd may keep the result

    def _run(self, pixels: Tensor, aspect: Tensor, u: Tensor) -> Tensor:
        box, flip, *others = u.split(self.draws, dim=1)
        images = self.crop.frame(pixels, aspect, self.size, box, flip[:, 0] < self.flip.p)
        for operation, numbers in zip(self.operations, others, strict=True):
            images = operation(images, numbers)
        return images


class Views:
    """`count` views of side `size`, then `small_count` of side `small_size` (multi-crop).

    Args:
        steps: name -> operation, in order. Any other callable is applied one image at a time.
        shrink: a factor on `size`, to train on smaller views than the encoder is evaluated on.
        per_view: steps that replace or follow those, for the first view, the second, and so on.
        small_steps: the same for all the small views.
    """

    def __init__(
        self,
        size: int,
        steps: Steps,
        count: int = 2,
        shrink: float = 1.0,
        per_view: Sequence[Steps] = (),
        small_count: int = 0,
        small_size: int | None = None,
        small_steps: Steps | None = None,
    ) -> None:
        if count < 1 or small_count < 0:
            raise UserError("augment.count must be 1 or more, and augment.small_count 0 or more.")
        if not isinstance(shrink, int | float) or shrink <= 0:
            raise UserError(f"augment.shrink must be above 0, not {shrink!r}.")
        size = round(size * shrink)
        own = [*per_view, *[{}] * count][:count]
        self.full = count
        self.pipelines = [Pipeline({**steps, **changes}, size) for changes in own]
        for _ in range(small_count):
            self.pipelines.append(
                Pipeline({**steps, **(small_steps or {})}, small_size or size // 2)
            )

    def __len__(self) -> int:
        return len(self.pipelines)

    def plan(self, batch: Batch, generator: torch.Generator) -> list[View]:
        return [pipeline.plan(batch, generator) for pipeline in self.pipelines]

    def __call__(self, batch: Batch, generator: torch.Generator) -> list[Tensor]:
        """All views, each (N, C, side, side) in [0, 1]."""
        return [view(slice(None)) for view in self.plan(batch, generator)]


def _as_step(name: str, step: Any) -> Any:
    if isinstance(step, Operation | Crop):
        return step
    if not callable(step):
        raise UserError(f"The augmentation step {name!r} is not a transform. Give it a _target_.")
    return PerImage(step)
