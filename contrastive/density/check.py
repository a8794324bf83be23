"""How far a fit can be trusted."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from contrastive.density.model import Model
from contrastive.density.noise import log_prob
from contrastive.heads import nce_loss

MASS_SAMPLES = 100_000
MASS_TOLERANCE = 0.1
TOO_EASY = 0.05  # of the loss at chance
LIKELIHOOD_TOLERANCE = 0.1  # nats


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
