import copy

import pytest
import torch
from torch import nn

from contrastive.errors import UserError
from contrastive.training.muon import Muon, orthogonalize


def by_svd(matrix, iterations):
    """The iteration acts on each singular value alone."""
    u, s, vh = torch.linalg.svd(matrix.double(), full_matrices=False)
    s = s / s.norm()
    for _ in range(iterations):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return u * s @ vh


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_singular_values_end_near_one(shape):
    matrix = torch.randn(shape) * 1e-6
    values = torch.linalg.svdvals(orthogonalize(matrix, 5))
    assert 0.6 < values.min() <= values.max() < 1.3
    torch.testing.assert_close(orthogonalize(matrix.double(), 3), by_svd(matrix, 3))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_filters_follow_the_formula_and_biases_follow_adam(layout):
    layer = nn.Conv2d(3, 4, 2).double().to(memory_format=layout)
    weight, bias = layer.weight.detach().flatten(1).clone(), nn.Parameter(layer.bias.clone())
    muon = Muon(layer.parameters(), 0.3, 0.8, weight_decay=0.02)
    adam = torch.optim.AdamW([bias], 0.03, weight_decay=0.02)
    radius, velocity = weight.norm(), 0
    for _ in range(4):
        layer.weight.grad = torch.randn_like(layer.weight)
        layer.bias.grad = bias.grad = torch.randn_like(bias)
        gradient = layer.weight.grad.flatten(1).clone()
        muon.step()
        adam.step()
        velocity = 0.8 * velocity + gradient
        weight = weight * (1 - 0.3 * 0.02)
        weight = weight - 0.3 * radius / 4**0.5 * by_svd(gradient + 0.8 * velocity, 3)
        weight = weight * min(1, radius / weight.norm())
    torch.testing.assert_close((layer.weight.flatten(1), layer.bias), (weight, bias))


def test_a_layer_of_zeros_learns_and_a_zero_gradient_moves_nothing():
    zeros, still = nn.Parameter(torch.zeros(3, 3)), nn.Parameter(torch.eye(3))
    zeros.grad, still.grad = torch.eye(3), torch.zeros(3, 3)
    Muon([zeros, still]).step()
    assert (zeros.diagonal() < 0).all()
    assert torch.equal(still, torch.eye(3))


def test_a_loaded_state_continues_exactly():
    def step(layer, optimizer):
        optimizer.zero_grad()
        layer(torch.eye(4)).square().sum().backward()
        optimizer.step()

    layer = nn.Linear(4, 3)
    optimizer = Muon(layer.parameters())
    step(layer, optimizer)
    twin = copy.deepcopy(layer)
    resumed = Muon(twin.parameters())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(layer, optimizer)
    step(twin, resumed)
    torch.testing.assert_close(twin.state_dict(), layer.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("setting", [{"lr": -1}, {"momentum": 1}, {"iterations": 0}])
def test_bad_settings(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        Muon(nn.Linear(2, 2).parameters(), **setting)
