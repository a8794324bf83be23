"""A backbone small enough to train on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.modalities.image.encoders.pooling import GridPool, pool_cells
from contrastive.modalities.image.encoders.whitening import WhitenedConv2d
from contrastive.models.layers import MeanOfCells


class SmallCNN(nn.Sequential):
    """Convolutions with BatchNorm and ReLU, averaged onto a `grid` x `grid` map.

    (N, 3, H, W) -> (N, sum(channels[-feature_layers:]) * grid^2). Keeping a coarse layout, rather
    than pooling to one value a channel, is worth several points to a linear probe on so shallow a
    network.

    Args:
        whiten: let the first convolution see whitened patches, so that it learns faster.
        feature_layers: the maps of up to this many last layers make up the features. Earlier
            layers keep colour and texture, which training teaches the last one to ignore.
        pool_for_projector: in training, give the projector only the mean of each of the last
            layer's channels. That is cheaper, and the features stay whole.
        average_flips: in eval mode, average the features of an image and of its mirror image,
            which doubles the cost. Training then needs no flips, and spends no filters on them.
    """

    def __init__(
        self,
        channels: Sequence[int] = (32, 64, 128, 128),
        strides: Sequence[int] = (2, 2, 2, 1),
        grid: int = 2,
        kernels: Sequence[int] | None = None,
        whiten: bool = False,
        feature_layers: int = 1,
        pool_for_projector: bool = False,
        average_flips: bool = False,
    ) -> None:
        kernels = kernels or [3] * len(channels)
        if not len(channels) == len(strides) == len(kernels):
            raise UserError(
                f"small_cnn needs one stride and one kernel for each of its channels {channels}, "
                f"not strides {strides} and kernels {kernels}."
            )
        if not isinstance(feature_layers, int) or feature_layers < 1:
            raise UserError(
                f"small_cnn's feature_layers must be 1 or more, not {feature_layers!r}."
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
        self.grid, self.feature_layers, self.average_flips = grid, feature_layers, average_flips
        self._pooled = (grid**2, channels[-1]) if pool_for_projector else None

    def forward(self, images: Tensor) -> Tensor:
        if self.average_flips and not self.training:
            return (self._features(images) + self._features(images.flip(3))) / 2
        return self._features(images)

    def _features(self, images: Tensor) -> Tensor:
        if self.feature_layers == 1:
            return super().forward(images)
        maps = []
        for layer in list(self)[:-2]:
            images = layer(images)
            if isinstance(layer, nn.ReLU):
                maps.append(images)
        cells = [pool_cells(each, self.grid) for each in maps[-self.feature_layers :]]
        return torch.cat(cells, dim=1).flatten(1)

    def projector_input(self) -> MeanOfCells | None:
        """What stands between the features and the projector, if anything does."""
        return MeanOfCells(*self._pooled) if self._pooled else None
