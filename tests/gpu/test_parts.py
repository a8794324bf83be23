"""Each head, operation and optimiser gives on the GPU what it gives on the CPU."""

import copy

import pytest
import torch

from contrastive import augment, encoders
from contrastive.cli.building.build import build
from contrastive.methods.caching import in_micro_batches
from contrastive.training.optimizers import LARS
from tests.learners import compose
from tests.runs import ROOT

HEADS = sorted(path.stem for path in ROOT.glob("conf/head/*.yaml"))
STEPS = [
    "ResizedCrop",
    "CenterCrop",
    "Flip",
    "QuarterTurn",
    "Affine",
    "ColorJitter",
    "Grayscale",
    "Solarize",
]
STEPS += ["GaussianBlur", "GaussianNoise", "Erase"]
CALLS = {
    "views": lambda head, a, b, ids: head(a, b),
    "labels": lambda head, a, b, ids: head(a, b, labels=ids),
    "noise": lambda head, a, b, ids: head(a[:100], b[:100], noise=b[100:]),
    "paired": lambda head, a, b, ids: head.paired(a, b, key_ids=ids, log_q=ids.to(a).div(50)),
}


def relative_error(found, expected):
    return float((found.detach().cpu().double() - expected).norm() / expected.norm())


@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", HEADS)
def test_a_head_matches_float64_on_the_cpu(name, call, autocast):
    head = build(compose(f"head={name}").head, tile_size=128)
    views, ids = torch.randn(2, 300, 32), torch.randint(40, (300,))
    results = []
    for device, dtype in ("cuda", torch.float32), ("cpu", torch.float64):
        own, inputs = copy.deepcopy(head).to(device, dtype), views.to(device, dtype)
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            loss = CALLS[call](own, *inputs.requires_grad_(), ids.to(device))
        results.append([loss.detach(), *torch.autograd.grad(loss, inputs)])
    assert max(map(relative_error, *results)) < 1e-4


@pytest.mark.parametrize("shape", [(3, 48, 40), (1, 20, 20), (5, 150, 150)], ids=str)
@pytest.mark.parametrize("name", STEPS)
def test_an_operation_matches_the_cpu(name, shape):
    views = augment.Views((32, 24), {name: getattr(augment, name)()})
    pixels = torch.randint(256, (32, *shape), dtype=torch.uint8)
    found, expected = (views(x, torch.Generator().manual_seed(0)) for x in (pixels.cuda(), pixels))
    assert all(view.is_cuda for view in found)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0, check_device=False)


def test_lars_matches_the_cpu():
    shapes = (8, 3, 3, 3), (8, 8, 1, 1), (4, 8), (8,)
    start, gradients = ([torch.randn(shape) for shape in shapes] for _ in range(2))
    results = []
    for device in ("cuda", "cpu"):
        weights = [weight.to(device, copy=True) for weight in start]
        optimizer = LARS(weights, lr=20.0, weight_decay=0.1)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.to(device)
        for _ in range(3):
            optimizer.step()
        results.append(weights)
    torch.testing.assert_close(*results, check_device=False)


class Masked(torch.nn.Linear):
    def forward(self, x):
        z = torch.nn.functional.dropout(super().forward(x), 0.5)
        return z.detach(), z


def test_micro_batches_replay_the_gpus_dropout():
    network, x = Masked(3, 64).cuda(), torch.randn(6, 3).cuda()
    _, z = in_micro_batches(network, x.__getitem__, 6, 2)
    z.sum().backward()
    torch.testing.assert_close(network.bias.grad, 2.0 * (z != 0).sum(0))


@pytest.mark.parametrize("kind", ["series", "audio", "image"])
def test_gradients_through_padded_average_pools_match_the_cpu(kind):
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.AvgPool2d(3, 2, 1), torch.nn.Flatten()
    encoder, shape = {
        "series": (encoders.SeriesEncoder([0, 0], [1, 1], [1, 1]), (4, 2, 90)),
        "audio": (encoders.AudioEncoder(), (4, 48, 90)),
        "image": (encoders.Encoder(torch.nn.Sequential(*layers), 16), (4, 3, 16, 16)),
    }[kind]
    batch, gradients = torch.rand(shape, dtype=torch.float64), []
    for device in ("cuda", "cpu"):
        moved = copy.deepcopy(encoder).to(device, torch.float64)
        loss = moved.features(batch.to(device)).square().sum()
        gradients.append(torch.autograd.grad(loss, next(moved.parameters()))[0])
    assert relative_error(*gradients) < 1e-6
