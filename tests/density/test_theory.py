"""The claims of docs/theory.md, on the experiments that draw its figures."""

import math

import pytest
import torch

from contrastive import InfoNCE, heads
from contrastive.density import nce_loss
from docs.figures import theory


def test_the_estimator_and_the_head_share_one_loss():
    assert nce_loss is heads.nce_loss


def test_a_free_z_runs_off_under_maximum_likelihood_but_not_under_nce():
    assert theory.free_z("likelihood") == pytest.approx([3 - i / 10 for i in range(100)], abs=1e-4)
    assert theory.free_z("nce")[-1] == pytest.approx(math.log(2 * math.pi) / 2, abs=0.02)


@pytest.mark.parametrize(
    ("k", "gap"), [(1, 0.5903), (10, 0.1473), (100, 0.01743), (1000, 0.001775)]
)
def test_the_gradient_approaches_maximum_likelihoods(k, gap):
    assert theory.gradient_gap(k) == pytest.approx(gap, rel=5e-4)


@pytest.mark.parametrize("k", [1, 4])
def test_with_the_data_as_noise_the_error_is_larger_by_one_over_k(k):
    assert theory.parameter_error(k, 1.0) == pytest.approx(1 + 1 / k, rel=0.2)


def test_nce_and_infonce_come_together_as_k_grows():
    few, many = (theory.conditional_errors(k, rows=100, fits=30) for k in (1, 8))
    assert abs(many[0] - many[1]) < abs(few[0] - few[1]) / 4
    assert max(many) < min(few)


def test_z_cancels_in_infonce():
    scores, positive = torch.randn(6, 6), torch.eye(6, dtype=torch.bool)
    loss = InfoNCE().loss(scores - 5 * torch.randn(6, 1), positive, ~positive)
    assert torch.allclose(loss, -scores.log_softmax(1).diag(), atol=1e-5)


@pytest.mark.parametrize("k", [7, 63, 511])
def test_the_information_estimate_levels_off(k):
    assert theory.information_estimate(0.25, k) == pytest.approx(0.25, abs=0.06)
    assert math.log(k + 1) - 0.02 < theory.information_estimate(25, k) <= math.log(k + 1)
