"""Average pooling onto a grid, on every device."""

import torch
from torch import Tensor, nn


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
