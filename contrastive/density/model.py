"""The model exp(s(x)) / Z: its energies, its noise, and how far a fit can be trusted.

An energy takes rows (N, d) to unnormalised log densities s (N,). If its attribute `relative` is
true it gives s - log P_N instead: a correction to the noise.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Independent

from contrastive.density.noise import log_prob
from contrastive.errors import UserError
from contrastive.heads import nce_loss

ROWS_AT_ONCE = 8192
MASS_SAMPLES = 100_000
MASS_TOLERANCE = 0.1
TOO_EASY = 0.05  # of the loss at chance
LIKELIHOOD_TOLERANCE = 0.1  # nats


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


@dataclass(frozen=True)
class FitCheck:
    """Measures of a fit. Log-likelihoods are means over held-out rows, in nats."""

    mass: float  # the integral of exp(s) / Z, which should be 1
    mass_error: float  # its standard error
    log_likelihood: float  # of the model divided by its mass, so that extra mass earns nothing
    noise_log_likelihood: float
    loss: float  # held out
    chance_loss: float  # where the model equals the noise
    warnings: list[str]


def check_fit(model: Model, held_out: Tensor, offset: float, k: int) -> FitCheck:
    """Check `model` on `held_out` (N, d). `offset` takes log-likelihoods to the input's space.

    The mass is the mean of P_model / P_N over fresh noise, which is importance sampling.
    """
    ratios = model.log_ratio(model.draw(MASS_SAMPLES)).double()
    log_mass = ratios.logsumexp(0) - math.log(MASS_SAMPLES)
    mass, error = log_mass.exp().item(), ratios.exp().std().item() / math.sqrt(MASS_SAMPLES)
    likelihood = (model.log_density(held_out).mean() - log_mass).item() + offset
    noise_likelihood = log_prob(model.noise, held_out).mean().item() + offset
    noise_ratios = model.log_ratio(model.draw(k * len(held_out))).view(-1, k)
    loss = nce_loss(model.log_ratio(held_out), noise_ratios).item()
    chance = nce_loss(torch.zeros(1), torch.zeros(1, k)).item()

    warnings = []
    if loss < TOO_EASY * chance:
        warnings.append(
            f"The noise is so far from the data that telling them apart teaches little (loss "
            f"{loss:.2g}, against {chance:.2f} at chance). Use noise that is nearer to the data, "
            "such as the fitted mixture, or fewer dimensions."
        )
    if not (error <= MASS_TOLERANCE and abs(mass - 1) <= max(MASS_TOLERANCE, 2 * error)):
        warnings.append(
            f"The model's total mass is {mass:.3g} +/- {error:.2g} where it should be 1. That "
            "shifts every score by the same amount. To fix it, use more rows, a larger k, or noise "
            "that is closer to the data."
        )
    if likelihood < noise_likelihood - LIKELIHOOD_TOLERANCE:
        warnings.append(
            f"The model fits held-out rows worse than the noise does ({likelihood:.2f} against "
            f"{noise_likelihood:.2f} nats). Use a more flexible energy, or more steps."
        )
    return FitCheck(mass, error, likelihood, noise_likelihood, loss, chance, warnings)
