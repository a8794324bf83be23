import copy

import pytest
import torch
from torch import nn

from contrastive.augment import Views
from contrastive.cli.building.build import build
from contrastive.data import Batch
from contrastive.errors import UserError
from contrastive.evaluation.online import OnlineProbe
from contrastive.methods.caching import in_micro_batches
from contrastive.modalities.image.pixels import Pixels
from tests.learners import (
    METHODS,
    SIDE,
    compose,
    filled,
    gradients,
    inputs,
    make_learner,
    take_step,
)

HEADS = ["infonce", "nce", "decoupled", "debiased", "sigmoid", "negative_sampling"]
REFUSED = {
    ("instance_discrimination", "in_batch"): "noise=bank",
    ("instance_discrimination", "queue"): "noise=bank",
    ("nnclr", "queue"): "noise=in_batch",
    ("nnclr", "bank"): "noise=in_batch",
}


def backbone(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE**2, 6), *middle, nn.Tanh())


@pytest.mark.parametrize("noise", ["in_batch", "queue", "bank"])
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("method", METHODS)
def test_every_combination_steps_or_is_refused(method, head, noise):
    overrides = f"method={method}", f"head={head}", f"noise={noise}"
    if (method, noise) in REFUSED:
        with pytest.raises(UserError, match=REFUSED[method, noise]):
            make_learner(*overrides)
        return
    learner = filled(make_learner(*overrides, views=2))
    trained = [p for p in learner.parameters() if p.requires_grad]
    before = copy.deepcopy(trained)
    step = take_step(learner, [0, 1, 2, 3])
    torch.optim.SGD(trained, lr=0.1).step()
    learner.update([step], 0.0)
    assert all(tensor.isfinite().all() for tensor in [step.loss, *learner.state_dict().values()])
    assert not any(map(torch.equal, before, trained))


@pytest.mark.parametrize("method", ["simclr", "moco", "moco_v3", "nnclr"])
def test_one_view_is_refused(method):
    with pytest.raises(UserError, match=r"augment\.count"):
        make_learner(f"method={method}", views=1)


@pytest.mark.parametrize("method", METHODS)
def test_only_update_moves_the_state(method):
    learner = filled(make_learner(f"method={method}", "head=nce", "head.log_z=moving_average"))
    take_step(learner, [0, 1, 2])
    before = copy.deepcopy(learner.state_dict())
    step = take_step(learner, [3, 4, 5], seed=2)
    torch.testing.assert_close(learner.state_dict(), before, rtol=0, atol=0)
    learner.update([step], 0.0)
    assert learner.head.log_z != before["head.log_z"]


def test_a_key_shares_no_batch_statistics_with_its_query():
    learner = filled(make_learner("method=moco", backbone=backbone(nn.BatchNorm1d(6)))).train()
    one, other = (take_step(learner, ids) for ids in ([0, 1, 2], [0, 5, 6]))
    assert not torch.allclose(one.problems[0].anchors.z[0], other.problems[0].anchors.z[0])
    torch.testing.assert_close(one.keys.z[0], other.keys.z[0], rtol=0, atol=1e-14)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("micro_batch_size", [2, 3])
def test_cached_gradients_are_the_whole_batchs(method, micro_batch_size):
    whole, cached = (
        filled(make_learner(f"method={method}", "head=nce", micro_batch_size=size))
        for size in (None, micro_batch_size)
    )
    for learner in (whole, cached):
        take_step(learner, range(7))
    torch.testing.assert_close(gradients(cached), gradients(whole), rtol=0, atol=1e-12)


def test_caching_replays_dropout_and_moves_statistics_once():
    cached, plain = (
        make_learner(backbone=backbone(nn.BatchNorm1d(6), nn.Dropout()), micro_batch_size=4)
        for _ in range(2)
    )
    torch.manual_seed(1)
    take_step(cached, range(8))
    torch.manual_seed(1)
    halves = slice(4), slice(4, 8)
    z = [
        torch.cat([plain.network.project(view(h))[1] for h in halves])
        for view in inputs(range(8), 1)[1]
    ]
    plain.head(*z).backward()
    torch.testing.assert_close(gradients(cached), gradients(plain))
    torch.testing.assert_close(cached.state_dict(), plain.state_dict())


@pytest.mark.parametrize("method", METHODS)
def test_small_views_are_trained_on(method):
    pooled = nn.Sequential(nn.Conv2d(3, 6, 1), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    learner = filled(make_learner(f"method={method}", backbone=pooled, views=2))
    learner.views = Views(SIDE, {}, small_count=2)
    batch, views = inputs(range(4), 1, views=2)
    small = torch.rand(2, 4, 3, 2, 2, dtype=torch.float64, requires_grad=True)
    learner(
        batch, [*views, *(view.__getitem__ for view in small)], torch.Generator()
    ).loss.backward()
    assert small.grad.abs().sum((1, 2, 3, 4)).min() > 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("head", ["infonce", "nce", "debiased", "sigmoid"])
def test_a_step_never_reads_from_the_device(method, head):
    """Tensors on the meta device have no values, so any wait for one would raise."""
    learner = filled(make_learner(f"method={method}", f"head={head}", views=2))
    take_step(learner, range(4))  # starting Z does look, once
    learner.float().to("meta")
    views = build(compose("augment=byol").augment, size=SIDE)
    pixels, ids = torch.zeros(8, 3, 128, 128, dtype=torch.uint8), torch.arange(8)
    batch = Batch(Pixels.of(pixels), ids, ids).to(torch.device("meta"))
    step = learner(batch, views.plan(batch.items, torch.Generator()), torch.Generator())
    step.loss.backward()
    learner.update([step], 0.5)
    OnlineProbe(6, 3).to("meta").learn(step.features, batch.labels)
    assert step.loss.is_meta


def test_caching_encodes_again_in_the_same_precision():
    network, seen = make_learner().float().network, []
    network.projector.register_forward_hook(lambda module, x, z: seen.append(z.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        _, z = in_micro_batches(network, torch.rand(4, 3, SIDE, SIDE).__getitem__, 4, 2)
    z.square().sum().backward()
    assert seen == [torch.bfloat16] * 4
    assert all(weight.grad.any() for weight in network.encoder.parameters())
