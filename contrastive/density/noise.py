"""Noise: distributions over rows, and functions that fit one to the data."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor
from torch.distributions import Categorical, Distribution, MixtureSameFamily, MultivariateNormal

from contrastive.errors import UserError

RIDGE = 1e-3  # added to every variance, as a share of the data's, so that none is singular
MAX_COMPONENTS = 16
MAX_MIXTURE_ROWS = 20_000


class Mixture(MixtureSameFamily):
    """Gaussians with `weights` (C,), `means` (C, d) and Cholesky `factors` (C, d, d)."""

    def __init__(self, weights: Tensor, means: Tensor, factors: Tensor) -> None:
        factors = factors.contiguous()  # as they are after loading, so that scores repeat exactly
        self.tensors = {"weights": weights, "means": means, "factors": factors}
        super().__init__(Categorical(weights), MultivariateNormal(means, scale_tril=factors))

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        # The inherited method draws from every component and then keeps one.
        means, factors = self.tensors["means"], self.tensors["factors"]
        chosen = self.mixture_distribution.sample(sample_shape)
        rows = torch.randn(*sample_shape, means.shape[1], dtype=means.dtype, device=means.device)
        for component, (mean, factor) in enumerate(zip(means, factors, strict=True)):
            mask = chosen == component
            rows[mask] = rows[mask] @ factor.T + mean
        return rows


def gaussian_noise(rows: Tensor, diagonal: bool = False, spread: float = 1.0) -> Mixture:
    """One Gaussian with the mean and covariance of `rows` (N, d), or only their variances.

    Its standard deviations are multiplied by `spread`; above 1 it reaches into long tails.
    """
    if not spread > 0:
        raise UserError(f"The noise's spread must be above 0, not {spread}.")
    covariance = torch.atleast_2d(rows.double().T.cov())
    if diagonal:
        covariance = covariance.diag().diag()
    factor = spread * torch.linalg.cholesky(covariance + RIDGE * _scales(rows).square().diag())
    return Mixture(rows.new_ones(1), rows.mean(0)[None], factor.to(rows.dtype)[None])


def mixture_noise(rows: Tensor, components: int | None = None) -> Mixture:
    """Gaussians fitted to `rows` (N, d). By default their number doubles while the BIC falls.

    A component with fewer than max(10, 2 d) rows is dropped: it would be a spike on a few
    outliers, and make them the likeliest of all.
    """
    rows = rows[torch.randperm(len(rows))[:MAX_MIXTURE_ROWS]]
    fewest_rows = max(10, 2 * rows.shape[1])
    most = max(1, len(rows) // (2 * fewest_rows))
    if components is not None and components not in range(1, most + 1):
        raise UserError(
            f"A mixture fitted to these rows can have 1 to {most} components, not {components!r}."
        )
    scales = _scales(rows)
    scaled = (rows / scales).numpy(force=True)
    best = _fit_mixture(scaled, components or 1)
    while components is None and 2 * best.n_components <= min(MAX_COMPONENTS, most):
        larger = _fit_mixture(scaled, 2 * best.n_components)
        if larger.bic(scaled) >= best.bic(scaled):
            break
        best = larger
    kept = best.weights_ >= min(fewest_rows / len(rows), best.weights_.max())
    weights, means, covariances = (
        torch.tensor(array[kept], device=rows.device)
        for array in (best.weights_, best.means_, best.covariances_)
    )
    factors = scales[:, None] * torch.linalg.cholesky(covariances)
    parts = weights / weights.sum(), means * scales, factors
    return Mixture(*(part.to(rows.dtype) for part in parts))


def log_prob(noise: Distribution, rows: Tensor) -> Tensor:
    """log P_N of `rows` (N, d). It is -inf outside the noise's support, where torch would raise."""
    try:
        support = noise.support
    except NotImplementedError:
        support = None
    if support is None:
        return noise.log_prob(rows)
    inside = support.check(rows).reshape(len(rows), -1).all(1)
    result = rows.new_full((len(rows),), -torch.inf)
    if inside.any():
        result[inside] = noise.log_prob(rows[inside]).to(rows.dtype)
    return result


def _scales(rows: Tensor) -> Tensor:
    spread = rows.double().std(0)
    return torch.where(spread > 0, spread, 1.0)


def _fit_mixture(rows: np.ndarray, components: int) -> GaussianMixture:
    seed = int(torch.randint(2**31, ()))
    mixture = GaussianMixture(components, reg_covar=RIDGE, max_iter=30, tol=1e-3, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # noise need only be near the data
        return mixture.fit(rows)
