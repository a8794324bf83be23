"""What every augmentation is: a function of images and a row of uniform numbers for each.

The numbers live on the CPU. So choosing images never waits for the device, a view does not depend
on the device, and any slice of a batch can be made, or made again, on its own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.runtime.recorded import Recorded

LARGEST_TOGETHER = 128 * 128  # pixels; see `is_large`


class Operation(Recorded):
    """A batched augmentation that is applied to each image with probability `p`.

    A subclass implements `apply`, and sets `draws` to how many random numbers an image needs.
    """

    draws = 0  # uniform numbers needed for each image
    moves_pixels = True  # if so, `step.boxes` needs its `affine`
    one_by_one = False  # whether `apply` should get large images singly; see `is_large`

    def __init__(self, p: float = 1.0) -> None:
        if not 0 <= p <= 1:
            raise UserError(f"{type(self).__name__}'s p must lie between 0 and 1, not {p}.")
        self.p = p

    def apply(self, images: Tensor, u: Tensor) -> Tensor:
        """Change every image, in place if that is faster.

        Args:
            images: (N, C, H, W) in [0, 1]. C is 1 for grey, 3 for colour, or any number of bands.
            u: (N, draws) uniform in [0, 1), on the CPU.
        """
        raise NotImplementedError

    def affine(self, u: Tensor, height: int, width: int) -> Tensor:
        """(N, 2, 3) from (x, y, 1) in `apply`'s result to (x, y) in its input, all in [-1, 1]."""
        raise unknown_geometry(self)

    def choose(self, u: Tensor) -> Tensor:
        """The rows to change, in the order in which `apply` gets them."""
        return (u[:, 0] < self.p).nonzero()[:, 0]

    def __call__(self, images: Tensor, u: Tensor) -> Tensor:
        """`u` is (N, 1 + draws); its first column chooses the images. May overwrite `images`."""
        chosen = self.choose(u)
        if self.one_by_one and is_large(images):
            for row in (slice(i, i + 1) for i in chosen.tolist()):
                images[row] = self.apply(images[row], u[row, 1:])
            return images
        if torch.equal(chosen, torch.arange(len(images))):
            return self.apply(images, u[:, 1:])
        if len(chosen) == 0:
            return images
        index = to_device(chosen, images.device)
        changed = self.apply(images.index_select(0, index), u[chosen, 1:])
        if not images.is_cpu:
            return images.index_copy_(0, index, changed)
        images.numpy()[index.numpy()] = changed.numpy()  # the same, in a third of the time
        return images


def unknown_geometry(step: object) -> UserError:
    return UserError(
        f"A step has no boxes, since {type(step).__name__} does not say where it moves pixels. Use "
        "the built-in operations, or give yours `moves_pixels = False` or a method `affine`."
    )


def is_large(images: Tensor) -> bool:
    """Whether it is faster to change each image where it lies, while it is in the CPU's cache."""
    return images.is_cpu and images.shape[2] * images.shape[3] > LARGEST_TOGETHER


def between(bounds: tuple[float, float], u: Tensor) -> Tensor:
    return bounds[0] + (bounds[1] - bounds[0]) * u


def to_like(images: Tensor, values: Tensor) -> Tensor:
    """`values` on the images' device and in their precision."""
    return to_device(values, images.device, images.dtype)


def positive_range(name: str, bounds: Sequence[float]) -> tuple[float, float]:
    if not isinstance(bounds, Sequence) or len(bounds) != 2 or not 0 < bounds[0] <= bounds[1]:
        raise UserError(f"{name} must be [low, high] with 0 < low <= high, not {bounds}.")
    return bounds[0], bounds[1]
