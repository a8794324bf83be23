"""A backbone together with the preprocessing that it expects."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from contrastive.errors import UserError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    """Images in, backbone features out.

    Args:
        backbone: normalised (N, 3, H, W) -> (N, D).
        architecture: plain values from which a built-in backbone is rebuilt; None for a user's own.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        image_size: int,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        architecture: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.image_size, self.architecture = backbone, image_size, architecture
        self._statistics = {"mean": [float(x) for x in mean], "std": [float(x) for x in std]}
        for name, values in self._statistics.items():
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor | Sequence[Tensor]) -> Tensor:
        """uint8 (N, 3, H, W), or a list of (3, H, W) of any sizes -> (N, D)."""
        batches = [images] if isinstance(images, Tensor) else [image[None] for image in images]
        if not batches:
            raise UserError("The list of images is empty. Pass at least one.")
        for batch in batches:
            if batch.dtype != torch.uint8 or batch.ndim != 4 or batch.shape[1] not in (1, 3):
                raise UserError(
                    "The encoder takes uint8 images, (N, 3, H, W) or a list of (3, H, W), and "
                    f"normalises them itself, but got {batch.dtype} of shape {tuple(batch.shape)}."
                )
        squares = [centre_square(batch, self.image_size).expand(-1, 3, -1, -1) for batch in batches]
        return self.features(torch.cat(squares).to(self.mean) / 255)

    def features(self, views: Tensor) -> Tensor:
        """(N, 1 or 3, H, W) in [0, 1] -> (N, D)."""
        normalised = (views - self.mean).div_(self.std)
        return self.backbone(normalised.contiguous(memory_format=torch.channels_last))

    def description(self) -> dict[str, Any]:
        """All but the weights, as plain values."""
        return {"architecture": self.architecture, "image_size": self.image_size} | self._statistics


def centre_square(images: Tensor, size: int, aspect: float | None = None) -> Tensor:
    """Resize the shorter side to `size` and cut out the middle: (N, C, H, W) -> (N, C, size, size).

    The same as torchvision's v2 Resize(size) and CenterCrop(size) on uint8. `aspect` is the
    pictures' true width / height, where they are stored stretched.
    """
    aspect = aspect or images.shape[3] / images.shape[2]
    longer = int(size * max(aspect, 1 / aspect) + 1e-4)
    shape = (size, longer) if aspect > 1 else (longer, size)
    if images.shape[2:] != shape:
        exact = images if images.is_cpu else images.float()  # only the CPU resizes uint8
        exact = interpolate(exact, shape, mode="bilinear", antialias=True)
        images = exact if images.is_cpu else exact.round().to(torch.uint8)
    top, left = (round((side - size) / 2) for side in shape)
    return images[:, :, top : top + size, left : left + size]
