"""What Apple's MPS lacks. The simulation raises at each, and at any non-blocking copy."""

import pytest
import torch
from torch import nn

from contrastive.methods.caching import in_micro_batches
from contrastive.modalities.image.encoders.pooling import GridPool
from tests.simulated import SimulatedDevice


@pytest.mark.parametrize(("height", "width", "grid"), [(3, 3, 4), (7, 5, 2), (4, 6, 4), (4, 4, 2)])
def test_any_map_is_pooled_to_any_grid(height, width, grid):
    maps = torch.randn(2, 3, height, width)
    with SimulatedDevice("mps") as mps:
        pooled = GridPool(grid)(maps.to(mps.device)).cpu()
    torch.testing.assert_close(pooled, nn.AdaptiveAvgPool2d(grid)(maps))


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
