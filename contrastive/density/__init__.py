"""NCE as a density estimator: fit exp(s(x)) / Z without ever computing Z."""

from contrastive.density.estimator import FitWarning, NCEDensity
from contrastive.density.model import FitCheck, GaussianEnergy, MLPEnergy
from contrastive.density.noise import gaussian_noise, mixture_noise
from contrastive.heads import nce_loss

__all__ = [
    "FitCheck",
    "FitWarning",
    "GaussianEnergy",
    "MLPEnergy",
    "NCEDensity",
    "gaussian_noise",
    "mixture_noise",
    "nce_loss",
]
