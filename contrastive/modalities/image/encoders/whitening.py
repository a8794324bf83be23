"""A first convolution that sees whitened patches."""

import torch
from torch import Tensor, nn

from contrastive.precision import full_precision

NEIGHBOUR_CORRELATION, BAND_CORRELATION = 0.9, 0.85  # about those of small natural images


class WhitenedConv2d(nn.Conv2d):
    """A convolution whose filters act on ZCA-whitened patches: filters = weight @ covariance^-1/2.

    Most of a patch's variance is its mean brightness, so plain random filters all see nearly the
    same thing, and edges take long to learn. The whitening is folded into the filters, and so
    costs nothing for each image.

    The covariance is a fixed model, which needs no pass over the data: NEIGHBOUR_CORRELATION ^
    distance between two pixels, times BAND_CORRELATION if they are of different bands.
    """

    spatial: Tensor

    def __init__(self, bands: int, channels: int, kernel: int, stride: int, padding: int) -> None:
        super().__init__(bands, channels, kernel, stride, padding, bias=False)
        side = torch.arange(kernel, dtype=torch.float64)
        pixels = torch.cartesian_prod(side, side)
        distance = (pixels[:, None] - pixels).norm(dim=2)
        variance, axes = torch.linalg.eigh(NEIGHBOUR_CORRELATION**distance)
        self.register_buffer("spatial", (axes * variance.rsqrt() @ axes.T).to(self.weight))

    def forward(self, images: Tensor) -> Tensor:
        with full_precision(self.weight):
            filters = self.weight.flatten(2) @ self.spatial  # (channels, bands, pixels)
        # Across bands the covariance has one variance for their mean, and one for all differences.
        mean = filters.mean(1, keepdim=True)
        of_mean = 1 + (self.in_channels - 1) * BAND_CORRELATION
        filters = mean / of_mean**0.5 + (filters - mean) / (1 - BAND_CORRELATION) ** 0.5
        return self._conv_forward(images, filters.view(self.weight.shape), None)
