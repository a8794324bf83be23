"""Average pooling, on every device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d
from torch.overrides import TorchFunctionMode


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


def pool_cells(maps: Tensor, grid: int) -> Tensor:
    """(N, C, H, W) -> (N, C, grid^2): the values of `GridPool`, with a far faster backward."""
    # Unlike a mean's, the gradient of a sum needs no memory. In float16 a sum could overflow.
    if grid == 1 and maps.dtype != torch.float16:
        return maps.movedim(1, 3).sum((1, 2))[..., None] / (maps.shape[2] * maps.shape[3])

    def shares(side: int) -> Tensor:  # (grid, side)
        cell, pixel = (torch.arange(count, device=maps.device) for count in (grid, side))
        inside = ((pixel + 1) * grid > cell[:, None] * side) & (
            pixel * grid < (cell[:, None] + 1) * side
        )
        return inside / inside.sum(1, keepdim=True)

    rows, columns = shares(maps.shape[2]), shares(maps.shape[3])
    weights = (rows[:, None, :, None] * columns[:, None]).reshape(grid**2, -1).to(maps.dtype)
    return torch.bmm(weights.expand(maps.shape[0], -1, -1), maps.flatten(2).mT).mT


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
