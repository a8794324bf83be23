"""A backbone small enough to train on a CPU."""

from collections.abc import Sequence

from torch import nn

from contrastive.errors import UserError


class SmallCNN(nn.Sequential):
    """3 x 3 convolutions with BatchNorm and ReLU, averaged onto a `grid` x `grid` map.

    (N, 3, H, W) -> (N, channels[-1] * grid^2). Keeping a coarse layout, rather than pooling to one
    value a channel, is worth several points to a linear probe on so shallow a network.
    """

    def __init__(
        self,
        channels: Sequence[int] = (32, 64, 128, 128),
        strides: Sequence[int] = (2, 2, 2, 1),
        grid: int = 2,
    ) -> None:
        if len(channels) != len(strides):
            raise UserError(f"Give one stride for each of the channels {channels}, not {strides}.")
        layers: list[nn.Module] = []
        for before, after, stride in zip([3, *channels], channels, strides, strict=False):
            convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(grid), nn.Flatten())
