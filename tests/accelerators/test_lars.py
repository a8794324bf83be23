import torch
import torchvision

from contrastive.training.optimizers import LARS
from tests.simulated import SimulatedDevice


def test_each_layer_follows_the_formula():
    weights = [torch.randn(3, 2), 100 * torch.randn(4, 2, 3, 3), torch.zeros(2, 2), torch.randn(2)]
    weights = [weight.double().requires_grad_() for weight in weights]
    expected = [weight.detach().clone() for weight in weights]
    velocities = [0.0] * 3
    optimizer = LARS(weights, lr=0.5, momentum=0.9, weight_decay=0.1, trust=0.02)
    for _ in range(3):
        for i in range(3):  # the last has no gradient
            weights[i].grad = torch.randn_like(weights[i])
            g = weights[i].grad + 0.1 * expected[i]
            ratio = 0.02 * expected[i].norm() / g.norm() if expected[i].any() else 1
            velocities[i] = 0.9 * velocities[i] + ratio * g
            expected[i] = expected[i] - 0.5 * velocities[i]
        optimizer.step()
    torch.testing.assert_close(weights, expected)
    assert [list(state) for state in optimizer.state.values()] == [["velocity"]] * 3


def test_a_step_of_resnet50_takes_under_50_operations():
    with torch.device("meta"):
        ranks = [weight.ndim for weight in torchvision.models.resnet50().parameters()]
    with SimulatedDevice() as gpu:
        weights = [torch.ones([2] * rank, device=gpu.device) for rank in ranks]
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        groups = [
            {"params": [weight for weight in weights if weight.ndim > 1]},
            {"params": [weight for weight in weights if weight.ndim == 1], "adapt": False},
        ]
        optimizer = LARS(groups, lr=0.1, weight_decay=1e-6)
        optimizer.step()
        gpu.take_costs()
        optimizer.step()
    assert 0 < gpu.costs.operations < 50
    assert not gpu.costs.syncs
