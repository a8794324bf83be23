"""The model exp(s(x)) / Z, beside the noise that it is measured against."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Independent

from contrastive.density.noise import log_prob
from contrastive.errors import UserError

ROWS_AT_ONCE = 8192


class Model(nn.Module):
    """An energy, a learned log Z and a fixed noise, all over rows of `width` columns.

    The noise stays on the CPU and the energy may be anywhere.
    """

    def __init__(self, energy: nn.Module, noise: Distribution, width: int) -> None:
        super().__init__()
        if (*noise.batch_shape, *noise.event_shape) != (width,):
            raise UserError(
                f"The noise draws samples of shape {(*noise.batch_shape, *noise.event_shape)}, "
                f"but the rows have {width} columns. Give a distribution over rows of that width."
            )
        self.energy = energy
        self.noise = Independent(noise, 1) if noise.batch_shape else noise
        self.relative = bool(getattr(energy, "relative", False))
        self.log_z = nn.Parameter(torch.zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        """The log ratio s - log Z - log P_N of `rows` (N, d), on the model's device."""
        ratio = self._energy(rows) - self.log_z
        # A relative energy never needs log P_N here, which is most of the cost with a mixture.
        return ratio if self.relative else ratio - log_prob(self.noise, rows.cpu()).to(ratio)

    @torch.no_grad()
    def log_ratio(self, rows: Tensor) -> Tensor:
        """The same for any number of rows, without gradients."""
        return torch.cat([self(part) for part in rows.split(ROWS_AT_ONCE)])

    @torch.no_grad()
    def log_density(self, rows: Tensor) -> Tensor:
        """s - log Z of `rows` (N, d), on the CPU."""
        parts = []
        for part in rows.split(ROWS_AT_ONCE):
            score = (self._energy(part) - self.log_z).cpu()
            parts.append(score + log_prob(self.noise, part.cpu()) if self.relative else score)
        return torch.cat(parts)

    @torch.no_grad()
    def start_log_z(self) -> None:
        """Set log Z to an importance-sampling estimate, as an energy's offset is arbitrary."""
        rows = self.draw(ROWS_AT_ONCE)
        try:
            ratios = self.eval()(rows)
        except RuntimeError as error:
            raise UserError(
                f"The energy failed on rows of {rows.shape[1]} columns ({error}). Whitening can "
                "change the width: pass a function that builds it for a width, or whiten=False."
            ) from error
        self.log_z.add_(ratios.logsumexp(0) - math.log(len(rows)))

    def draw(self, count: int) -> Tensor:
        """Noise rows (count, d)."""
        return self.noise.sample((count,)).float()

    def _energy(self, rows: Tensor) -> Tensor:
        scores = self.energy(rows.to(self.log_z.device))
        if scores.shape not in ((len(rows),), (len(rows), 1)):
            raise UserError(
                f"The energy turned rows of shape {tuple(rows.shape)} into {tuple(scores.shape)}. "
                "It must give one number for each row."
            )
        return scores.flatten()
