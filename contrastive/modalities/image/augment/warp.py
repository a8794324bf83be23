"""Moving pixels: flips, quarter turns and small affine warps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from contrastive.modalities.image.augment.operation import (
    Operation,
    between,
    positive_range,
    to_like,
)


class Flip(Operation):
    """Mirror left to right."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        return images.flip(3)


class QuarterTurn(Operation):
    """Rotate by 0, 90, 180 or 270 degrees. A view that is not square gets only 0 or 180."""

    draws = 2

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        half, quarter = (to_like(images, u)[:, :, None, None, None] < 0.5).unbind(1)
        images = torch.where(half, images.flip(2, 3), images)
        is_square = images.shape[2] == images.shape[3]
        return torch.where(quarter, images.rot90(1, (2, 3)), images) if is_square else images


class Affine(Operation):
    """A random affine transform. Areas from outside the image are filled with black.

    It rotates by up to `degrees`, shifts by up to a fraction `translate` of the side, zooms by
    `scale` and shears by up to `shear` degrees.
    """

    draws = 5

    def __init__(
        self,
        degrees: float = 10.0,
        translate: float = 0.1,
        scale: Sequence[float] = (0.9, 1.1),
        shear: float = 0.0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.degrees, self.translate, self.shear = degrees, translate, shear
        self.scale = positive_range("scale", scale)

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        signed = 2 * u - 1
        angle = signed[:, 0] * math.radians(self.degrees)
        shift = signed[:, 1:3, None] * 2 * self.translate  # the grid runs from -1 to 1
        zoom = between(self.scale, u[:, 3])
        lean = (signed[:, 4] * math.radians(self.shear)).tan()
        cos, sin = angle.cos(), angle.sin()
        # From output to input: undo the shift, the turn, the shear and the zoom.
        inverse = torch.stack([cos - lean * sin, sin + lean * cos, -sin, cos], dim=1)
        inverse = (inverse / zoom[:, None]).unflatten(1, (2, 2))
        aspect = images.shape[3] / images.shape[2]  # the grid's units are half of each side
        inverse = inverse * torch.tensor([[1, 1 / aspect], [aspect, 1]])
        theta = to_like(images, torch.cat([inverse, -inverse @ shift], dim=2))
        grid = affine_grid(theta, list(images.shape), align_corners=False)
        return grid_sample(images, grid, align_corners=False)
