"""Every head against a loop from its paper, on every path through the engines."""

import pytest
import torch

from contrastive.heads import NCE, Debiased, Decoupled, InfoNCE, NegativeSampling, Sigmoid
from tests import reference
from tests.reference import assert_same_value_and_gradient, cosine, mean

HEADS = {
    "infonce": (InfoNCE, reference.infonce, {}),
    "nce": (NCE, reference.nce, {}),
    "nce_fixed": (NCE, reference.nce, {"log_z": 0.7}),
    "decoupled": (Decoupled, reference.decoupled, {}),
    "debiased": (Debiased, reference.debiased, {"prior": 0.2}),
    "debiased_floor": (Debiased, reference.debiased, {"prior": 0.9}),
    "hard": (Debiased, reference.debiased, {"prior": 0.1, "hardness": 0.8}),
    "sigmoid": (Sigmoid, reference.sigmoid, {"bias": -2.0}),
    "negative_sampling": (NegativeSampling, reference.negative_sampling, {}),
}
ENGINES = {
    "plain": {"fused": False},
    "plain_tiled": {"fused": False, "tile_size": 4},
    "fused": {},
    "fused_tiled": {"tile_size": 4},
    "learned_temperature": {"learn_temperature": True, "tile_size": 4},
}
every_head = pytest.mark.parametrize("name", HEADS)
every_engine = pytest.mark.parametrize("engine", ENGINES)


def make(name, engine):
    """A head in eval mode, its loop, and the loop's settings, which share its parameters."""
    kind, objective, settings = HEADS[name]
    head = kind(temperature=0.3, **settings, **ENGINES[engine]).double().eval()
    with torch.no_grad():
        for parameter in head.parameters():
            parameter += 0.25
    settings = settings | {k: v for k, v in head.named_parameters() if k != "log_temperature_ratio"}
    temperature = (
        0.3 if head.log_temperature_ratio is None else 0.3 * head.log_temperature_ratio.exp()
    )
    return head, objective, settings | {"temperature": temperature}


def rows(count):
    return torch.randn(count, 4, dtype=torch.float64, requires_grad=True)


@every_head
@every_engine
@pytest.mark.parametrize(
    ("views", "labels"), [(2, None), (3, None), (3, [0, 1, 0, 2, 1]), (1, [0, 1, 0, 2, 0])]
)
def test_views(name, engine, views, labels):
    head, objective, settings = make(name, engine)
    z = [rows(5) for _ in range(views)]
    ours = head(*z, labels=labels and torch.tensor(labels))
    theirs = reference.over_views(objective, z, labels=labels, **settings)
    assert_same_value_and_gradient(ours, theirs, [*z, *head.parameters()])


@every_head
@every_engine
@pytest.mark.parametrize("weighted", [False, True])
def test_given_noise(name, engine, weighted):
    head, objective, settings = make(name, engine)
    query, key, noise = rows(5), rows(5), rows(7)
    log_q = (rows(5)[:, 0].detach(), rows(7)[:, 0].detach())
    ours = head(query, key, noise=noise, log_q=log_q if weighted else None)

    corrects = weighted and name not in ("sigmoid", "negative_sampling")
    key_q, noise_q = (corrects * part for part in log_q)
    t = settings["temperature"]
    theirs = mean(
        objective(
            [cosine(query[i], key[i]) / t - key_q[i]],
            [cosine(query[i], noise[j]) / t - noise_q[j] for j in range(7)],
            **settings,
        )
        for i in range(5)
    )
    assert_same_value_and_gradient(ours, theirs, [query, key, noise, *head.parameters()])


@pytest.mark.parametrize("tile_size", [None, 16])
def test_infonce_is_lightlys_ntxent(tile_size):
    lightly = pytest.importorskip("lightly.loss")
    z = [rows(33), rows(33)]
    ours = InfoNCE(0.1, tile_size=tile_size)(*z)
    assert_same_value_and_gradient(ours, lightly.NTXentLoss(0.1)(*z), z)


def test_a_subclass_with_its_own_loss_does_not_inherit_the_fast_path():
    class Doubled(InfoNCE):
        def loss(self, scores, positive, negative):
            return 2 * super().loss(scores, positive, negative)

    z = [rows(5), rows(5)]
    assert_same_value_and_gradient(Doubled()(*z), 2 * InfoNCE()(*z), z)
