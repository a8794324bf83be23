"""Measures of an embedding that need no labels."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize


def alignment(first: Tensor, second: Tensor) -> float:
    """Mean |u - v|^2 between the unit vectors of two views, each (N, D) (Wang and Isola 2020).

    From 0, where views agree, to 4.
    """
    return (normalize(first, dim=1) - normalize(second, dim=1)).square().sum(1).mean().item()


def uniformity(features: Tensor) -> float:
    """log of the mean of exp(-2 |u - v|^2) over pairs of different rows (Wang and Isola 2020).

    0 for a collapsed embedding, and towards -4 for one spread evenly over a large sphere.
    """
    z = normalize(features, dim=1)
    if len(z) < 2:
        return math.nan
    lengths = z.square().sum(1)  # 1, or 0 for a row of zeros
    exponents = (-2 * (lengths[:, None] + lengths - 2 * z @ z.T)).fill_diagonal_(-math.inf)
    return exponents.logsumexp((0, 1)).item() - math.log(len(z) * (len(z) - 1))


def singular_values(features: Tensor) -> Tensor:
    """Largest first. Taken from the smaller Gram matrix, which is several times faster."""
    x = features.double() if len(features) >= features.shape[1] else features.double().T
    return torch.linalg.eigvalsh(x.T @ x).clamp(min=0).sqrt().flip(0)


def effective_rank(features: Tensor) -> float:
    """RankMe (Garrido et al. 2023): exp of the entropy of the singular values' shares."""
    values = singular_values(features)
    return torch.special.entr(values / values.sum().clamp(min=1e-300)).sum().exp().item()
