"""A backbone small enough to train on a CPU, with its whitening and its pooling."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, linear, one_hot, unfold
from torch.overrides import TorchFunctionMode

from contrastive.errors import UserError
from contrastive.models.layers import MeanOfCells
from contrastive.precision import full_precision
from contrastive.recipe import Auto, Recipe

NEIGHBOUR_CORRELATION, BAND_CORRELATION = 0.9, 0.85  # about those of small natural images
SMALL_MAP = 9  # positions of a layer's output; the patches of more would outgrow the cache
OPTIONS = ("whiten", "feature_layers", "pool_for_projector", "average_flips", "centre")
LAYOUT = ("channels", "strides", "grid", "kernels", *OPTIONS)  # the arguments of `SmallCNN`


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
        centre: the features begin with each channel's mean over the middle half of each side,
            where a photo has its subject. That adds one to the grid^2 values of a channel.
        average_flips: in eval mode, average the features of an image and of its mirror image,
            which doubles the cost. Training then needs no flips, and spends no filters on them.
            "auto" takes the place of the views' flips, and is off if they have none.
    """

    def __init__(
        self,
        channels: Sequence[int] = Recipe.channels,
        strides: Sequence[int] = Recipe.strides,
        grid: int = Recipe.grid,
        kernels: Sequence[int] | None = Recipe.kernels,
        whiten: bool = Recipe.whiten,
        feature_layers: int = Recipe.feature_layers,
        pool_for_projector: bool = Recipe.pool_for_projector,
        average_flips: bool | Auto = Recipe.average_flips,
        centre: bool = Recipe.centre,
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
            convolution = (WhitenedConv2d if whitened else SmallMapConv2d)(*shape)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        super().__init__(*layers, GridPool(grid), nn.Flatten())
        self.grid, self.feature_layers, self.average_flips = grid, feature_layers, average_flips
        self.centre = centre
        self._pooled = (grid**2, channels[-1]) if pool_for_projector else None

    def forward(self, images: Tensor) -> Tensor:
        if self.average_flips and not self.training:
            return (self._features(images.flip(3)) + self._features(images)) / 2
        return self._features(images)

    def _features(self, images: Tensor) -> Tensor:
        if self.feature_layers == 1 and not self.centre:
            return super().forward(images)
        maps = []
        for layer in list(self)[:-2]:
            images = layer(images)
            if isinstance(layer, nn.ReLU):
                maps.append(images)
        last = maps[-self.feature_layers :]
        cells = torch.cat([pool_cells(each, self.grid, self.centre) for each in last], dim=1)
        if self.centre:
            return torch.cat([cells[:, :, -1], cells[:, :, :-1].flatten(1)], dim=1)
        return cells.flatten(1)

    def serve_as_momentum_copy(self) -> None:
        """Keys are encoded as queries are, in one pass, unless averaging was asked for."""
        self.average_flips = self.average_flips is True

    def projector_input(self) -> MeanOfCells | None:
        """What stands between the features and the projector, if anything does."""
        return MeanOfCells(*self._pooled) if self._pooled else None


def layout_of(architecture: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a described `SmallCNN`. An option that is not described is not in use."""
    values = {key: architecture.get(key, getattr(Recipe, key)) for key in LAYOUT}
    return {key: list(one) if isinstance(one, tuple) else one for key, one in values.items()}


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


class SmallMapConv2d(nn.Conv2d):
    """A convolution that trains on small maps as a product of its filters with all their patches.

    In bfloat16 on a CPU, that takes two thirds of the time of oneDNN's convolution.
    """

    def __init__(self, before: int, after: int, kernel: int, stride: int, padding: int) -> None:
        super().__init__(before, after, kernel, stride, padding, bias=False)
        self._window = kernel, stride, padding

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        is_bfloat16 = self.training and maps.is_cpu and maps.dtype == torch.bfloat16
        if not (is_bfloat16 and height * width <= SMALL_MAP * self.stride[0] ** 2):
            return super().forward(maps)
        patches = maps.movedim(1, 3)
        if self._window != (1, 1, 0):
            taps = _taps(height, width, *self._window)
            patches = taps.flatten(0, 2).expand(count, -1, -1) @ patches.flatten(1, 2)
            patches = patches.view(count, *taps.shape[:2], -1)
        return linear(patches, self.weight.movedim(1, 3).flatten(1)).movedim(3, 1)


@lru_cache
def _taps(height: int, width: int, kernel: int, stride: int, padding: int) -> Tensor:
    """(H', W', kernel^2, H * W): 1 at the position that each tap of each patch reads, if any."""
    places = torch.arange(1.0, height * width + 1).view(1, height, width)  # the padding is 0
    read = unfold(places, kernel, padding=padding, stride=stride).T.long()
    rows = (height + 2 * padding - kernel) // stride + 1
    return one_hot(read, height * width + 1)[..., 1:].unflatten(0, (rows, -1)).bfloat16()


class GridPool(nn.AdaptiveAvgPool2d):
    """(N, C, H, W) -> (N, C, grid, grid). Apple's MPS has no kernel unless `grid` divides H, W."""

    def __init__(self, grid: int) -> None:
        super().__init__(grid)
        self.grid = grid

    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_mps and any(side % self.grid for side in maps.shape[2:]):
            return self._pool_rows(self._pool_rows(maps).mT).mT
        return super().forward(maps)

    def _pool_rows(self, maps: Tensor) -> Tensor:
        """Cell i is the mean of rows floor(i H / grid) up to ceil((i + 1) H / grid)."""
        height, grid = maps.shape[2], self.grid
        cells = (slice(i * height // grid, -(-(i + 1) * height // grid)) for i in range(grid))
        return torch.stack([maps[:, :, rows].mean(2) for rows in cells], dim=2)


def pool_cells(maps: Tensor, grid: int, centre: bool = False) -> Tensor:
    """(N, C, H, W) -> (N, C, grid^2): the values of `GridPool`, with a far faster backward.

    With `centre` one more cell follows, from a quarter to three quarters of each side.
    """
    # Unlike a mean's, the gradient of a sum needs no memory. In float16 a sum could overflow.
    if grid == 1 and not centre and maps.dtype != torch.float16:
        return maps.movedim(1, 3).sum((1, 2))[..., None] / (maps.shape[2] * maps.shape[3])

    def shares(side: int) -> Tensor:  # (grid, side)
        cell, pixel = (torch.arange(count, device=maps.device) for count in (grid, side))
        inside = ((pixel + 1) * grid > cell[:, None] * side) & (
            pixel * grid < (cell[:, None] + 1) * side
        )
        return inside / inside.sum(1, keepdim=True)

    def middle(side: int) -> Tensor:  # (side,)
        edges = (torch.arange(side + 1, device=maps.device) / side).clamp(0.25, 0.75)
        return 2 * (edges[1:] - edges[:-1])

    count, _, height, width = maps.shape
    weights = (shares(height)[:, None, :, None] * shares(width)[:, None]).reshape(grid**2, -1)
    if centre:
        weights = torch.cat([weights, (middle(height)[:, None] * middle(width)).view(1, -1)])
    return torch.bmm(weights.to(maps.dtype).expand(count, -1, -1), maps.flatten(2).mT).mT


def correct_pooling(images: Tensor) -> AbstractContextManager[object]:
    """The context in which to run any backbone on channels-last `images`.

    In that layout average pooling is wrong on MPS, and so is its gradient on CUDA before torch
    2.14, if it pads. Backbones such as Inception call it as a function, which no hook would reach.
    """
    is_faulty = images.is_mps or (images.is_cuda and torch.__version__ < "2.14")
    return _ContiguousPooling() if is_faulty else nullcontext()


class _ContiguousPooling(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if func in (avg_pool2d, adaptive_avg_pool2d) and args:
            args = args[0].contiguous(), *args[1:]
        return func(*args, **(kwargs or {}))
