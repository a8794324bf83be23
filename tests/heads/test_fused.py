"""The fast engine's short cuts, in float32 and at sizes where they apply, against the plain one."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from contrastive.heads import NCE, InfoNCE, NegativeSampling, Sigmoid, tiles
from contrastive.heads.arguments import make_problem
from contrastive.methods import AllViews
from contrastive.methods.embeddings import Embeddings
from contrastive.noise import InBatch

ROWS = 701  # more than one tile, and tiles of odd size


def value_and_gradients(head, z, paired):
    z = z.clone().requires_grad_()
    ids = torch.arange(z.shape[1])
    options = {"query_ids": ids // 2, "key_ids": ids % 690, "log_q": ids.double().sin()}
    loss = head.to(z.dtype).paired(*z, **options) if paired else head.to(z.dtype)(*z)
    return [loss, *torch.autograd.grad(loss, [z, *head.parameters()])]


@pytest.mark.parametrize(
    ("rows", "paired"), [(ROWS, False), (ROWS, True), (201, False), (2, False)]
)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (InfoNCE, {"temperature": 0.02}),
        (NCE, {"temperature": 0.02, "log_z": 40.0}),  # exp(h) underflows
        (NCE, {"temperature": 0.1, "noise_ratio": 64}),
        (Sigmoid, {"temperature": 0.1, "bias": -8.0, "learn_temperature": False}),
        (InfoNCE, {"temperature": 0.1, "learn_temperature": True}),
        (NCE, {"temperature": 0.2}),
        (NCE, {"temperature": 0.005, "log_z": 0.0}),  # exp(score) overflows
        (NegativeSampling, {"temperature": 0.02}),  # a product of 16 terms overflows
        (Sigmoid, {"temperature": 0.1, "bias": -8.0}),
    ],
)
def test_float32_keeps_its_digits(kind, settings, rows, paired):
    z = torch.randn(2, rows, 8)
    ours = value_and_gradients(kind(**settings), z, paired)
    exact = value_and_gradients(kind(**settings, fused=False), z.double(), paired)
    for got, expected in zip(ours, exact, strict=True):
        assert (got - expected).norm() <= 1e-5 * expected.norm() + 1e-6


@pytest.mark.parametrize("kind", [InfoNCE, partial(NCE, log_z=15.0)])
def test_two_views_that_are_told_apart_keep_the_digits_of_their_tiny_loss(kind):
    z = torch.eye(64).expand(2, -1, -1) + torch.randn(2, 64, 64) / 100
    ours = value_and_gradients(kind(1 / 32), z, False)
    exact = value_and_gradients(kind(1 / 32, fused=False), z.double(), False)
    assert 0 < ours[0] < 1e-4
    assert ours[0].item() == pytest.approx(exact[0].item(), rel=1e-4, abs=0)


def test_terms_too_small_to_change_one_still_count():
    key, noise = torch.eye(2)[:1], torch.eye(2)[1:].expand(ROWS, -1)
    loss = Sigmoid(0.02, bias=-20.0)(key, key, noise=noise)
    expected = torch.tensor([-30.0] + [-20.0] * ROWS, dtype=torch.float64).exp().log1p().sum()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5, abs=0)


@pytest.mark.parametrize("kind", [InfoNCE, NCE])
def test_a_second_backward_pass_gives_the_same_gradient(kind):
    z = torch.randn(2, 5, 4, requires_grad=True)
    loss = kind()(*z)
    first = torch.autograd.grad(loss, z, retain_graph=True)[0].clone()
    torch.testing.assert_close(torch.autograd.grad(3 * loss, z)[0], 3 * first)


@pytest.mark.parametrize(("temperature", "fused"), [(0.07, True), (0.01, False)])
def test_a_learned_temperature_is_fused_until_it_is_too_low(monkeypatch, temperature, fused):
    calls, loss = [], InfoNCE.loss
    monkeypatch.setattr(InfoNCE, "loss", lambda *inputs: calls.append(1) or loss(*inputs))
    assert InfoNCE(temperature, learn_temperature=True).paired(*torch.randn(2, 5, 4)) > 0
    assert bool(calls) != fused


@pytest.mark.parametrize("views", [2, 3])
@pytest.mark.parametrize("temperature", [0.2, 0.02])
@pytest.mark.parametrize("paired", [False, True])
def test_one_tile_serves_both_passes_of_an_anchor_s_z(monkeypatch, views, temperature, paired):
    z = torch.randn(2 if paired else views, 150, 8)
    head = partial(NCE, temperature, "anchor", noise_ratio="auto")
    exact = value_and_gradients(head(fused=False), z.double(), paired)
    calls, product = [], tiles.product
    monkeypatch.setattr(tiles, "product", lambda *inputs: calls.append(1) or product(*inputs))
    for got, expected in zip(value_and_gradients(head(), z, paired), exact, strict=True):
        assert (got - expected).norm() <= 1e-5 * expected.norm()
    assert len(calls) == 1


def test_rows_that_were_changed_are_no_longer_taken_to_be_in_order():
    problem = make_problem(torch.randn(2, 6, 4), None, None, None)
    rows = problem.anchors[torch.randperm(12)]
    shuffled = replace(problem, anchors=rows, targets=rows, noise=rows)
    torch.testing.assert_close(InfoNCE().solve(shuffled), InfoNCE().solve(problem))


@pytest.mark.parametrize("kind", [InfoNCE, NCE])
@pytest.mark.parametrize("views", [2, 3])
@pytest.mark.parametrize("tile_size", [None, 3, 7])
@pytest.mark.parametrize("ids", [[9, 4, 70, 2, 5], [9, 4, 9, 2, 5], [3]])
def test_a_training_step_skips_sorting_only_where_no_item_repeats(kind, views, tile_size, ids):
    z = torch.randn(views, len(ids), 4, dtype=torch.float64, requires_grad=True)
    results, tags = [], torch.tensor(ids)
    for fused in (True, False):
        embeddings = Embeddings(range(views), range(views), tags, tags, z.__getitem__, None)
        (problem,) = AllViews()(embeddings, InBatch())
        loss = kind(tile_size=tile_size, fused=fused).double().solve_all([problem])
        results.append([loss, *torch.autograd.grad(loss, z)])
    torch.testing.assert_close(*results)
    assert (problem.in_order is not None) == (len(set(ids)) == 5)
