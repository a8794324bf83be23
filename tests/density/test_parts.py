"""Spaces, noise, energies and the check, each against an independent formula."""

import math

import pytest
import torch
from torch.distributions import MultivariateNormal, Normal, Uniform

from contrastive.density import GaussianEnergy, MLPEnergy, gaussian_noise, mixture_noise
from contrastive.density.model import Model, check_fit
from contrastive.density.noise import Mixture, log_prob
from contrastive.density.space import whitened_space


def as_standard_normal(space, x):
    inner, offset = space(x)
    return Normal(0.0, 1.0).log_prob(inner.double()).sum(1) + offset


def test_whitening_carries_its_jacobian_whatever_the_columns_units():
    x = torch.randn(500, 3).double() @ torch.randn(3, 3).double()
    units = torch.tensor([1e-6, 1.0, 1e7]).double()
    expected = MultivariateNormal(x.mean(0), x.T.cov()).log_prob(x) - units.log().sum()
    space = whitened_space(x * units, 32, None)
    assert torch.allclose(as_standard_normal(space, x * units), expected, atol=1e-4)


def test_flat_directions_leave_a_density_on_the_span():
    x = torch.randn(500, 2).double()
    padded = torch.cat([x, x[:, :1], torch.full((500, 1), 0.1)], 1)
    space = whitened_space(padded, 32, None)
    # Copying a column stretches the plane by sqrt(2).
    expected = MultivariateNormal(x.mean(0), x.T.cov()).log_prob(x) - math.log(2) / 2
    assert space.width == 2
    assert torch.allclose(as_standard_normal(space, padded), expected, atol=1e-4)
    strays = padded[:2] + 0.1 * torch.eye(4)[2:]
    assert as_standard_normal(space, strays).max() < expected.min()


def test_a_reduced_density_still_has_mass_one():
    x = torch.randn(2000, 6).double() @ torch.randn(6, 6).double()
    space = whitened_space(x, 2, polar=False)
    proposal = MultivariateNormal(x.mean(0), 3 * x.T.cov())
    samples = proposal.sample((200_000,))
    mass = (as_standard_normal(space, samples) - proposal.log_prob(samples)).exp().mean()
    assert space.width == 3
    assert mass.item() == pytest.approx(1, abs=0.03)


def test_only_rows_that_span_many_dimensions_turn_polar():
    padded = torch.cat([torch.randn(400, 3), torch.zeros(400, 60)], 1)
    assert not whitened_space(padded, 32, None).polar
    assert not whitened_space(torch.randn(20, 10), 32, None).polar
    assert whitened_space(torch.randn(400, 63), 32, None).polar


def test_a_mixture_draws_from_its_own_density():
    factors = torch.tensor([[[1.0, 0], [2, 0.5]], [[0.3, 0], [-1, 1]]])
    mixture = Mixture(torch.tensor([0.2, 0.8]), torch.tensor([[-20.0, 0], [20, 1]]), factors)
    samples = mixture.sample((40_000,))
    left = samples[samples[:, 0] < 0]
    assert len(left) / len(samples) == pytest.approx(0.2, abs=0.01)
    assert torch.allclose(left.T.cov(), factors[0] @ factors[0].T, rtol=0.06)
    assert torch.allclose(samples.mean(0), mixture.mean, atol=0.3)


def test_fitted_noise_follows_the_data():
    x = torch.randn(4000, 2) * torch.tensor([0.01, 50])
    x[:2000] += torch.tensor([0.1, 500])
    mixture = mixture_noise(x)
    assert len(mixture.tensors["weights"]) == 2
    assert torch.allclose(mixture.sample((40_000,)).T.cov(), x.T.cov(), rtol=0.05)
    wide = gaussian_noise(x, diagonal=True, spread=2).component_distribution.covariance_matrix
    assert torch.allclose(wide[0], 4 * x.var(0).diag(), rtol=0.01)


def test_noise_has_no_density_outside_its_support():
    noise = torch.distributions.Independent(Uniform(torch.zeros(2), 2.0), 1)
    found = log_prob(noise, torch.tensor([[1.0, 1], [1, 3]]))
    assert found.tolist() == pytest.approx([math.log(1 / 4), -math.inf])


def test_the_gaussian_energy_knows_its_z():
    energy = GaussianEnergy(2)
    for parameter in energy.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    axis = torch.arange(-15, 15, 0.1)
    integral = energy(torch.cartesian_prod(axis, axis)).exp().sum() * 0.1**2
    assert energy.exact_log_z().item() == pytest.approx(integral.log().item(), abs=1e-3)


def test_the_mlp_stays_within_its_bound():
    energy = MLPEnergy(3, bound=2)
    torch.nn.init.normal_(energy.mlp[-1].weight)
    assert energy(1e6 * torch.randn(100, 3)).abs().max() == 2


def test_the_check_measures_a_wrong_mass_and_gives_no_credit_for_it():
    model = Model(GaussianEnergy(1), Normal(torch.zeros(1), 2.0), 1)  # log Z is left at 0
    x = torch.randn(1000, 1)
    check = check_fit(model, x, offset=3.0, k=4)

    z = math.sqrt(2 * math.pi)
    variance = z**2 * (4 / math.sqrt(7) - 1)  # of the weights: the integral of p^2 / q, less 1
    assert check.mass_error == pytest.approx(math.sqrt(variance / 100_000), rel=0.02)
    assert check.mass == pytest.approx(z, abs=4 * check.mass_error)
    truth, noise = (Normal(0, spread).log_prob(x).mean().item() + 3 for spread in (1, 2))
    assert check.log_likelihood == pytest.approx(truth, abs=0.01)
    assert check.noise_log_likelihood == pytest.approx(noise)
    assert check.chance_loss == pytest.approx(math.log(5) + 4 * math.log(1.25))
    assert len(check.warnings) == 1
    assert "total mass is 2.5" in check.warnings[0]


def test_the_check_notices_a_model_that_is_worse_than_its_noise():
    model = Model(GaussianEnergy(1), Normal(torch.zeros(1), 2.0), 1)
    model.start_log_z()
    (warning,) = check_fit(model, 2 * torch.randn(1000, 1), offset=0.0, k=4).warnings
    assert "worse than the noise" in warning
