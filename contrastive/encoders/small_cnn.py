"""A backbone small enough to train on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from contrastive.encoders.pooling import GridPool
from contrastive.encoders.whitening import WhitenedConv2d
from contrastive.errors import UserError


class SmallCNN(nn.Sequential):
    """Convolutions with BatchNorm and ReLU, averaged onto a `grid` x `grid` map.

    (N, 3, H, W) -> (N, channels[-1] * grid^2). Keeping a coarse layout, rather than pooling to one
    value a channel, is worth several points to a linear probe on so shallow a network. With
    `whiten`, the first convolution sees whitened patches, and learns faster.
    """

    def __init__(
        self,
        channels: Sequence[int] = (32, 64, 128, 128),
        strides: Sequence[int] = (2, 2, 2, 1),
        grid: int = 2,
        kernels: Sequence[int] | None = None,
        whiten: bool = False,
    ) -> None:
        kernels = kernels or [3] * len(channels)
        if not len(channels) == len(strides) == len(kernels):
            raise UserError(
                f"small_cnn needs one stride and one kernel for each of its channels {channels}, "
                f"not strides {strides} and kernels {kernels}."
            )
        layers: list[nn.Module] = []
        for (before, after), stride, kernel in zip(
            pairwise([3, *channels]), strides, kernels, strict=True
        ):
            shape = before, after, kernel, stride, (kernel - 1) // 2
            whitened = whiten and not layers
            convolution = WhitenedConv2d(*shape) if whitened else nn.Conv2d(*shape, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        super().__init__(*layers, GridPool(grid), nn.Flatten())
