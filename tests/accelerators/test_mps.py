"""What Apple's MPS lacks. The simulation raises at each, and at any non-blocking copy."""

import pytest
import torch
from torch import nn
from torch.torch_version import TorchVersion
from torch.utils._python_dispatch import TorchDispatchMode

from contrastive.encoders import AudioEncoder, Encoder, SeriesEncoder
from contrastive.methods.caching import in_micro_batches
from contrastive.modalities.image.encoders.small_cnn import GridPool
from tests.simulated import SimulatedDevice


@pytest.mark.parametrize(("height", "width", "grid"), [(3, 3, 4), (7, 5, 2), (4, 6, 4), (4, 4, 2)])
def test_any_map_is_pooled_to_any_grid(height, width, grid):
    maps = torch.randn(2, 3, height, width)
    with SimulatedDevice("mps") as mps:
        pooled = GridPool(grid)(maps.to(mps.device)).cpu()
    torch.testing.assert_close(pooled, nn.AdaptiveAvgPool2d(grid)(maps))


class PoolingLayouts(TorchDispatchMode):
    def __enter__(self):
        self.are_contiguous = []
        return super().__enter__()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.avg_pool2d.default:
            self.are_contiguous.append(args[0].is_contiguous())
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("device", ["mps", "cuda"])
@pytest.mark.parametrize("kind", ["series", "audio", "image"])
def test_no_average_pool_gets_channels_last_where_that_is_wrong(kind, device, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.13.0"))
    layers = nn.Conv2d(3, 4, 3), nn.AvgPool2d(3, 2, 1), nn.Flatten()
    encoder, shape = {
        "series": (SeriesEncoder([0, 0], [1, 1], [1, 1]), (2, 2, 40)),
        "audio": (AudioEncoder(), (2, 48, 40)),
        "image": (Encoder(nn.Sequential(*layers), 8), (2, 3, 8, 8)),
    }[kind]
    expected = encoder.features(batch := torch.rand(shape))
    with SimulatedDevice(device) as gpu, PoolingLayouts() as pools:
        found = encoder.to(gpu.device).features(batch.to(gpu.device)).cpu()
    assert pools.are_contiguous and all(pools.are_contiguous)
    torch.testing.assert_close(found, expected)


class Masked(nn.Linear):
    def project(self, x):
        z = nn.functional.dropout(self(x), 0.5)
        return z.detach(), z


def test_micro_batches_replay_dropout():
    with SimulatedDevice("mps") as mps:
        network, x = Masked(3, 4).to(mps.device), torch.randn(6, 3).to(mps.device)
        _, z = in_micro_batches(network, x.__getitem__, 6, 2)
        z.sum().backward()
        torch.testing.assert_close(network.bias.grad, 2.0 * (z != 0).sum(0))
