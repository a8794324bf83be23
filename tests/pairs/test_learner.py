"""The learner on pairs, against float64 loops, in micro-batches and on two processes."""

import math
from functools import partial

import pytest
import torch
from torch.nn.functional import normalize
from torch.nn.parallel import DistributedDataParallel

from contrastive.errors import UserError
from contrastive.heads import NCE, InfoNCE, Sigmoid
from contrastive.noise import Bank, Queue
from tests import reference
from tests.heads.test_formulas import HEADS, every_engine, every_head, make
from tests.learners import gradients
from tests.pairs.learners import (
    KEY_IDS,
    KEY_LOG_Q,
    KEYS,
    QUERIES,
    QUERY_IDS,
    QUERY_LOG_Q,
    inputs,
    make_learner,
    take_step,
)
from tests.ranks import on_two_ranks

PAIRS = list(zip(QUERY_IDS.tolist(), KEY_IDS.tolist(), strict=True))


def by_loops(objective, temperature, anchors, targets, pairs, noise, log_q, **settings):
    """`pairs` holds (anchor, target) numbers, and `noise` (vector, anchor, target, log q)."""
    losses = []
    for a, t in pairs:
        positive = reference.cosine(anchors[a], targets[t]) / temperature - log_q[t]
        negatives = [
            reference.cosine(anchors[a], z) / temperature - correction
            for z, other_a, other_t, correction in noise
            if ((a, other_t) not in pairs if other_a is None else other_a != a and other_t != t)
        ]
        losses.append(objective([positive], negatives, temperature=temperature, **settings))
    return reference.mean(losses)


def embedded(learner):
    return [
        tower.project(items)[1]
        for tower, items in zip(learner.towers, (QUERIES, KEYS), strict=True)
    ]


@every_head
@every_engine
@pytest.mark.parametrize("micro", [None, 3])
def test_repeated_ids_hard_negatives_and_log_q_match_the_loops(name, engine, micro):
    head, objective, settings = make(name, engine)
    learner = make_learner(head, micro=micro)
    loss = learner(*inputs(learner, range(8)), torch.Generator()).loss

    queries, keys = embedded(learner)
    key_log_q, query_log_q = (x * head.corrects_noise for x in (KEY_LOG_Q, QUERY_LOG_Q))
    noise = [(keys[k], q, k, key_log_q[k]) for q, k in PAIRS]
    noise += [(keys[k], None, k, 0) for k in (1, 5, 6)]
    loops = partial(by_loops, objective, **settings)
    forward = loops(anchors=queries, targets=keys, pairs=PAIRS, noise=noise, log_q=key_log_q)
    noise, flipped = (
        [(queries[q], k, q, query_log_q[q]) for q, k in PAIRS],
        [p[::-1] for p in PAIRS],
    )
    back = loops(anchors=keys, targets=queries, pairs=flipped, noise=noise, log_q=query_log_q)
    weights = [weight for tower in learner.towers for weight in tower.parameters()]
    reference.assert_same_value_and_gradient(loss, (forward + back) / 2, weights)


@pytest.mark.parametrize("head", [partial(InfoNCE, learn_temperature=True), Sigmoid, NCE])
@pytest.mark.parametrize("shared", [False, True])
def test_batch_4_in_micro_batches_of_2_gives_every_gradient_of_the_whole(head, shared):
    whole, parts = (make_learner(head(), shared=shared, micro=micro) for micro in (None, 2))
    for learner in (whole, parts):
        take_step(learner, range(4))
    assert all(g.abs().max() > 0 for name, g in gradients(whole).items() if "head" in name)
    torch.testing.assert_close(gradients(parts), gradients(whole), rtol=0, atol=1e-12)


def test_each_tower_has_its_own_queue_whose_rows_keep_their_ids_and_log_q():
    learner = make_learner(InfoNCE(0.5), Queue(8, with_batch=False))
    learner.fill(*inputs(learner, range(8)))
    queries, keys = embedded(learner)
    torch.testing.assert_close(learner.noise.z, normalize(keys[KEY_IDS]))
    torch.testing.assert_close(learner.query_noise.z, normalize(queries[QUERY_IDS]))

    loops = partial(by_loops, reference.infonce, 0.5)
    stored = [(keys[k], q, k, KEY_LOG_Q[k]) for q, k in PAIRS]
    forward = loops(queries, keys, PAIRS[:3], stored, KEY_LOG_Q)
    stored = [(queries[q], k, q, QUERY_LOG_Q[q]) for q, k in PAIRS]
    back = loops(keys, queries, [pair[::-1] for pair in PAIRS[:3]], stored, QUERY_LOG_Q)
    torch.testing.assert_close(take_step(learner, range(3), hard=False).loss, (forward + back) / 2)


@pytest.mark.parametrize("with_batch", [False, True])
def test_a_bank_draws_items_evenly_so_log_q_is_that_of_the_mixture(with_batch):
    learner = make_learner(noise=Bank(12, with_batch=with_batch), symmetric=False)
    learner.fill(*inputs(learner, range(8)))
    torch.testing.assert_close(learner.noise.z, normalize(embedded(learner)[1][:5]))
    (problem,) = take_step(learner, range(4), hard=False).problems
    for rows in (problem.targets, problem.noise):
        if with_batch:
            expected = [math.log((4 * math.exp(KEY_LOG_Q[key]) + 12) / 16) for key in rows.item]
            assert rows.log_q.tolist() == pytest.approx(expected)
        else:
            assert rows.log_q is None


def test_each_tower_has_its_own_momentum_encoder():
    learner = make_learner(noise=Queue(8), momentum=True)
    before = [tower.projector[0].weight.detach().clone() for tower in learner.towers]
    learner.fill(*inputs(learner, range(8)))
    step = take_step(learner)
    for tower in learner.towers:
        assert tower.projector[0].weight.grad.abs().max() > 0
        tower.projector[0].weight.data += 1
    learner.update([step], 0.0)
    for momentum, start in zip((learner.momentum, learner.key_momentum), before, strict=True):
        torch.testing.assert_close(momentum.network.projector[0].weight, start + 0.5)


def test_a_key_tower_that_would_get_no_gradient_is_refused():
    with pytest.raises(UserError, match="no gradient"):
        make_learner(momentum=True, symmetric=False)
    make_learner(momentum=True, symmetric=False, shared=True)


def test_the_first_tower_keeps_the_keys_of_an_image_run():
    parts = {key.split(".")[0] for key in make_learner().state_dict()}
    assert parts == {"network", "key_network", "head"}
    assert {key.split(".")[0] for key in make_learner(shared=True).state_dict()} == {
        "network",
        "head",
    }


CASES = {
    **{name: lambda name=name: {"head": make(name, "fused")[0]} for name in HEADS},
    "plain engine": lambda: {"head": NCE(fused=False)},
    "queue": lambda: {"noise": Queue(6), "momentum": True},
    "bank": lambda: {"noise": Bank(6, with_batch=True), "head": NCE(log_z="moving_average")},
    "micro-batches": lambda: {"micro": 2, "shared": True, "symmetric": False},
}


def two_steps(case, ids, parallel):
    learner = make_learner(**CASES[case]())
    if learner.capacity:
        learner.fill(*inputs(learner, ids))
    model = DistributedDataParallel(learner) if parallel else None
    for _ in range(2):
        learner.update([take_step(learner, ids, model=model)], 0.0)
    return {"gradients": gradients(learner), "state": learner.state_dict()}


def one_rank(rank, folder):
    return {case: two_steps(case, range(4 * rank, 4 * rank + 4), True) for case in CASES}


def test_two_processes_give_the_gradients_and_state_of_one(tmp_path):
    first, second = on_two_ranks(one_rank, tmp_path)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    alone = {case: two_steps(case, range(8), False) for case in CASES}
    torch.testing.assert_close(first, alone, rtol=0, atol=1e-10)
