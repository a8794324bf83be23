"""Whole fits, against densities that are known exactly."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.distributions import (
    Categorical,
    Independent,
    MixtureSameFamily,
    MultivariateNormal,
    Normal,
)

from contrastive.density import FitWarning, GaussianEnergy, NCEDensity, gaussian_noise

pytestmark = pytest.mark.filterwarnings("error::contrastive.density.FitWarning")

ANGLES = torch.arange(8) * math.pi / 4
RING = MixtureSameFamily(
    Categorical(torch.ones(8)),
    Independent(Normal(4 * torch.stack([ANGLES.cos(), ANGLES.sin()], 1) + 1, 0.4), 1),
)


@pytest.mark.slow
def test_learned_log_z_matches_the_closed_form():
    spreads = torch.tensor([0.5, 1, 2, 1, 1.5])
    correlation = 0.7 ** (torch.arange(5)[:, None] - torch.arange(5)).abs()
    covariance = correlation * spreads * spreads[:, None]
    x = MultivariateNormal(torch.tensor([1, -1, 0, 2, 0.5]), covariance).sample((20_000,))

    # Whitening would make the diagonal noise exact, and leave nothing to learn.
    noise = partial(gaussian_noise, diagonal=True)
    density = NCEDensity(GaussianEnergy, noise, whiten=False).fit(x)

    truth = torch.logdet(2 * math.pi * covariance).item() / 2
    assert density.log_z_ == pytest.approx(truth, abs=0.05)
    assert density.log_z_ == pytest.approx(density.energy_.exact_log_z().item(), abs=0.05)
    assert density.check_.log_likelihood > density.check_.noise_log_likelihood + 1


@pytest.mark.parametrize(
    ("settings", "least_gain"),
    [({}, -0.01), ({"noise": gaussian_noise, "max_steps": 1000}, 1.5)],
    ids=["defaults", "the energy does the work"],
)
@pytest.mark.slow
def test_a_ring_of_eight_modes(settings, least_gain):
    x, new = RING.sample((20_000,)), RING.sample((20_000,))
    density = NCEDensity(**settings).fit(x)
    scores, check = density.score_samples(new), density.check_

    axis = torch.arange(-15, 17, 0.08)
    mass = np.exp(density.score_samples(torch.cartesian_prod(axis, axis))).sum() * 0.08**2
    assert mass == pytest.approx(1, abs=0.05)
    assert check.mass == pytest.approx(mass, abs=4 * check.mass_error + 1e-3)
    assert scores.mean() == pytest.approx(RING.log_prob(new).mean().item(), abs=0.1)
    assert check.log_likelihood == pytest.approx(scores.mean(), abs=0.1)
    assert check.log_likelihood - check.noise_log_likelihood > least_gain
    far = torch.cat([radius * torch.stack([ANGLES.cos(), ANGLES.sin()], 1) for radius in (12, 1e4)])
    assert density.score_samples(far).max() < scores.min()


def test_noise_far_from_the_data_is_reported():
    noise = Normal(torch.full((2,), 30.0), 1.0)
    with pytest.warns(FitWarning) as caught:
        density = NCEDensity(noise=noise, max_steps=100).fit(torch.randn(500, 2))
    assert "noise is so far from the data" in density.check_.warnings[0]
    assert [str(warning.message) for warning in caught] == density.check_.warnings


def test_odd_rows_among_wide_ones_score_lowest():
    mixing = torch.randn(6, 200)
    x = (torch.randn(1000, 6) @ mixing + 0.1 * torch.randn(1000, 200)).relu()
    x[0] += 0.5 * torch.randn(200)  # strays only where the data hardly vary
    x[1] *= 100  # has a usual direction
    x[2] = 0
    density = NCEDensity(max_steps=20).fit(x[3:])
    assert density.space_.polar
    assert density.space_.width == 33
    assert set(density.score_samples(x).argsort()[:3]) == {0, 1, 2}


@pytest.mark.parametrize("columns", [1, 2, 20, 100])
def test_odd_rows_inside_the_fitted_collection_score_lowest(columns):
    x = torch.randn(1000, columns)
    x[:3] = 15 + 0.1 * torch.randn(3, columns)
    x[3] = -40
    assert set(NCEDensity(max_steps=5).fit(x).score_samples(x).argsort()[:4]) == {0, 1, 2, 3}


def test_a_collection_with_fewer_rows_than_columns_shows_its_own_odd_row():
    x = torch.randn(60, 4) @ torch.randn(4, 512) + 0.3 * torch.randn(60, 512) + 3
    x[7] = 2 * torch.randn(512) + 3
    assert NCEDensity(max_steps=5).fit(x).score_samples(x).argmin() == 7
