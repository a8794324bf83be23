"""The simulation itself: it must refuse and count what a real device does."""

import copy

import pytest
import torch
from torch import nn

from tests.simulated import SimulatedDevice


@pytest.fixture
def gpu():
    with SimulatedDevice() as simulated:
        yield simulated


def test_tensors_keep_their_values_and_their_device(gpu):
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    expected = torch.autograd.grad(layer(x)[1:].sum(), layer.weight)[0]
    layer = copy.deepcopy(layer.to(gpu.device))
    layer(x.to(gpu.device))[1:].sum().backward()
    assert layer.weight.grad.device == gpu.device and not layer.weight.grad.is_cpu
    assert x.is_cpu and layer.weight.new_zeros(2).is_cuda
    assert torch.equal(layer.weight.grad.cpu(), expected)


class PlantsInBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: gradient * torch.ones(3))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.ones(3)]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.detach().numpy(),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
        lambda x: PlantsInBackward.apply(x).sum().backward(),
    ],
)
def test_it_refuses_mixed_devices(gpu, mistake):
    with pytest.raises((RuntimeError, TypeError), match="cuda"):
        mistake(torch.ones(3, device=gpu.device, requires_grad=True))


@pytest.mark.parametrize(
    ("work", "syncs"),
    [
        (lambda x: x.sum().item(), 1),
        (lambda x: bool(x[0]), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[torch.tensor([0, 1])], 1),
        (lambda x: x.unique(), 1),
        (lambda x: torch.tensor([1.0], device=x.device), 1),
        (lambda x: torch.where(x > 0, x, 0) * torch.tensor(2.0), 0),
        (lambda x: torch.ones(3).sum().item(), 0),
    ],
)
def test_it_counts_synchronising_reads(gpu, work, syncs):
    work(torch.ones(3, device=gpu.device))
    assert len(gpu.costs.syncs) == syncs


def test_it_counts_bytes_and_operations(gpu):
    x = torch.ones(10).to(gpu.device, non_blocking=True)
    y = torch.ones(10, dtype=torch.uint8).pin_memory().to(gpu.device, non_blocking=True)
    costs = gpu.take_costs()
    assert (costs.bytes_sent, len(costs.pageable_copies), costs.syncs) == (50, 1, [])
    (x * y).view(2, 5).sum(0), torch.ones(3) + 1
    assert gpu.costs.operations == 2


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: torch.ones(3).to(x.device, non_blocking=True),
        lambda x: nn.AdaptiveAvgPool2d(4)(x),
        lambda x: torch.utils.checkpoint.get_device_states(x),
        lambda x: x.double(),
    ],
)
def test_it_refuses_what_fails_on_mps(mistake):
    with SimulatedDevice("mps") as mps, pytest.raises(Exception, match=r"(?i)mps"):
        mistake(torch.ones(1, 1, 3, 3, device=mps.device))
