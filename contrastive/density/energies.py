"""Energies: modules that take rows (N, d) and give unnormalised log densities s (N,).

A module whose attribute `relative` is true gives s - log P_N instead: a correction to the noise.
"""

import math

import torch
from torch import Tensor, nn

from contrastive.errors import UserError


class GaussianEnergy(nn.Module):
    """s(x) = -|x L - b|^2 / 2, where L is triangular, L L^T is the precision and b = mean L.

    Learning b in place of the mean avoids a long, flat valley in the loss.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.settings = {"width": width}
        self.shift = nn.Parameter(torch.zeros(width))
        self.log_diagonal = nn.Parameter(torch.zeros(width))
        self.lower = nn.Parameter(torch.zeros(width, width))

    def factor(self) -> Tensor:
        """L, of shape (d, d). Its positive diagonal keeps exp(s) integrable."""
        return self.lower.tril(-1) + self.log_diagonal.exp().diag()

    def exact_log_z(self) -> Tensor:
        """d/2 log(2 pi) - log det L. Training never sees it; it is there to check against."""
        return len(self.shift) / 2 * math.log(2 * math.pi) - self.log_diagonal.sum()

    def forward(self, rows: Tensor) -> Tensor:
        return -(rows @ self.factor() - self.shift).square().sum(-1) / 2


class MLPEnergy(nn.Module):
    """s(x) = log P_N(x) + bound * tanh(mlp(x) / bound).

    A bare MLP may rise without limit away from the data. With the bound, exp(s) is integrable
    and falls off as the noise does, so far points cannot score as likely.
    """

    relative = True

    def __init__(self, width: int, hidden: int = 64, depth: int = 3, bound: float = 10.0) -> None:
        super().__init__()
        if min(hidden, depth) < 1 or not 0 < bound < math.inf:
            raise UserError(
                "The MLP's hidden, depth and bound must be positive, "
                f"not {hidden}, {depth} and {bound}."
            )
        self.settings = {"width": width, "hidden": hidden, "depth": depth, "bound": bound}
        self.bound = bound
        self.mlp = nn.Sequential()
        for inputs in [width] + [hidden] * (depth - 1):
            layer = nn.Linear(inputs, hidden)
            # torch's smaller weights give a nearly linear start, which is slow to find modes.
            nn.init.normal_(layer.weight, std=2 / math.sqrt(inputs))
            nn.init.normal_(layer.bias)
            self.mlp.extend([layer, nn.SiLU()])
        last = nn.Linear(hidden, 1, bias=False)  # log Z is the bias
        nn.init.zeros_(last.weight)  # so the model starts as the noise itself
        self.mlp.append(last)

    def forward(self, rows: Tensor) -> Tensor:
        return self.bound * torch.tanh(self.mlp(rows).squeeze(-1) / self.bound)
