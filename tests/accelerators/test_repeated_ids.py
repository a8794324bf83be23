"""A sampler that draws with replacement gives an id twice in one batch."""

import pytest
import torch

from contrastive import ContrastiveModule
from contrastive.encoders import small_cnn
from tests.simulated import SimulatedDevice


def loss_on(device, ids):
    torch.manual_seed(0)
    module = ContrastiveModule(small_cnn(8, [4], [2]), seed=0).to(device)
    given = torch.rand(6, 3, 8, 8), torch.zeros(6).long(), torch.tensor(ids)
    batch = module.task.as_batch([part.to(device) for part in given], 0, training=True)
    generator = torch.Generator().manual_seed(0)
    return module.learner(batch, module.learner.plan(batch, generator), generator).loss.item()


def test_the_loss_is_the_one_that_the_cpu_gives():
    ids = [4, 7, 4, 1, 7, 4]
    with SimulatedDevice() as gpu:
        there = loss_on(gpu.device, ids)
    assert there == pytest.approx(loss_on("cpu", ids), rel=1e-5)
    assert there != pytest.approx(loss_on("cpu", [*range(6)]), rel=1e-3)
