"""Each method against a loop from its paper, with three views."""

import math
from itertools import permutations

import pytest
import torch

from tests.learners import LABELS, filled, inputs, make_learner
from tests.reference import (
    assert_same_value_and_gradient,
    cosine,
    infonce,
    mean,
    nce,
    one_anchor,
    over_views,
)

IDS, T = [5, 0, 2, 6, 3], 0.5


class Scene:
    def __init__(self, *overrides):
        self.learner = learner = filled(make_learner(*overrides))
        with torch.no_grad():  # so that the momentum encoder differs from the network
            for parameter in learner.network.parameters():
                parameter += 0.05 * torch.randn_like(parameter)
        batch, views = inputs(IDS, seed=1)
        self.step = learner(batch, views, torch.Generator())
        pixels = [view(slice(None)) for view in views]
        self.z = [learner.network.project(x)[1] for x in pixels]
        if learner.predictor:
            self.predicted = [learner.predictor(z) for z in self.z]
        if learner.momentum:
            self.keys = [learner.momentum.network.project(x)[1] for x in pixels]

    def check(self, expected):
        trained = [p for p in self.learner.parameters() if p.requires_grad]
        assert_same_value_and_gradient(self.step.loss, expected, trained)


def in_batch(anchors, targets):
    return mean(
        one_anchor(infonce, anchor, [targets[i]], [*targets[:i], *targets[i + 1 :]], T)
        for i, anchor in enumerate(anchors)
    )


def test_simclr():
    scene = Scene("method=simclr")
    scene.check(over_views(infonce, scene.z, T))


def test_supcon_where_unlabelled_images_stand_alone():
    scene = Scene("method=supcon")
    labels = [int(LABELS[i]) if LABELS[i] >= 0 else f"image {i}" for i in IDS]
    scene.check(over_views(infonce, scene.z, T, labels))


def test_supcon_takes_no_target_and_no_classmate_from_a_queue():
    scene = Scene("method=supcon", "noise=queue", "noise.with_batch=false")
    queue = scene.learner.noise.rows()

    def alike(a, b):
        return a == b or LABELS[a] == LABELS[b] >= 0

    rows = [(z, image) for view in scene.z for z, image in zip(view, IDS, strict=True)]
    scene.check(
        mean(
            one_anchor(
                infonce,
                anchor,
                [z for z, other in rows if z is not anchor and alike(image, other)],
                [
                    z
                    for z, other in zip(queue.z, queue.item, strict=True)
                    if not alike(image, other)
                ],
                T,
            )
            for anchor, image in rows
        )
    )


def test_moco():
    scene = Scene("method=moco")
    queue = scene.learner.noise.rows()
    assert sorted(queue.item.tolist()) == [2, 3, 4, 5, 6, 7]
    scene.check(
        mean(
            one_anchor(
                infonce, scene.z[view][i], [scene.keys[1][i]], queue.z[queue.item != image], T
            )
            for view in (0, 2)
            for i, image in enumerate(IDS)
        )
    )
    torch.testing.assert_close(
        scene.step.keys.z, scene.keys[1] / scene.keys[1].norm(dim=1)[:, None]
    )


def test_moco_v3():
    scene = Scene("method=moco_v3")
    pairs = permutations(range(3), 2)
    scene.check(mean(in_batch(scene.predicted[a], scene.keys[b]) for a, b in pairs))


def test_instance_discrimination():
    scene = Scene("method=instance_discrimination", f"head.temperature={T}")
    bank, drawn = scene.learner.noise.z, scene.step.problems[0].noise.item
    log_z = scene.learner.head.log_z
    assert len(drawn) == 6
    scene.learner.head.update(scene.step.problems)  # which keeps the Z that the loss used
    scene.check(
        mean(
            one_anchor(nce, z[i], [bank[image]], bank[drawn[drawn != image]], T, log_z=log_z)
            for z in scene.z
            for i, image in enumerate(IDS)
        )
    )


def test_nnclr():
    scene = Scene("method=nnclr")
    support = scene.learner.pairing.support.z
    nearest = [[max(support, key=lambda row: cosine(row, z)) for z in view] for view in scene.z]
    pairs = permutations(range(3), 2)
    scene.check(mean(in_batch(nearest[a], scene.predicted[b]) for a, b in pairs))


@pytest.mark.parametrize("progress", [0.0, 0.3, 1.0])
def test_the_momentum_copy_follows_its_schedule(progress):
    scene = Scene("method=moco_v3")
    copy, network = scene.learner.momentum.network, scene.learner.network
    m = 1 - 0.01 * (math.cos(math.pi * progress) + 1) / 2
    pairs = zip(copy.parameters(), network.parameters(), strict=True)
    expected = [m * key + (1 - m) * query for key, query in pairs]
    scene.learner.update([scene.step], progress)
    torch.testing.assert_close(list(copy.parameters()), expected)
