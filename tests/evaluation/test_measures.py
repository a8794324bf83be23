import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from contrastive.data import Digits, load_data
from contrastive.encoders import plain_cnn
from contrastive.evaluation import accuracy, geometry, linear
from contrastive.evaluation.linear import Labelled, Regression, fit_few_shot, tuned_probe
from contrastive.evaluation.online import OnlineProbe
from contrastive.evaluation.probes import evaluate

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    x, y = torch.tensor(x).float(), torch.tensor(y)
    return Labelled(x[:1200], y[:1200]), Labelled(x[1200:], y[1200:])


@pytest.mark.parametrize("rows", [40, 1200])  # fewer and more than there are features
def test_the_regression_finds_scikit_learns_solution(digits, rows, monkeypatch):
    monkeypatch.setitem(linear.VALUES_IN_A_BATCH, "cpu", 1)
    train, test = Labelled(digits[0].x[:rows], digits[0].y[:rows]), digits[1]
    ours = Regression(train.x, 10, CPU).fit(train, penalty=0.01, tolerance=1e-6)

    x = train.x.double().numpy()
    scale = np.sqrt(x.var(0) + 0.01 * x.var(0).mean())
    theirs = LogisticRegression(C=1 / (0.01 * rows), tol=1e-8, max_iter=5000)
    theirs.fit((x - x.mean(0)) / scale, train.y)
    expected = theirs.predict_proba((test.x.numpy() - x.mean(0)) / scale)
    np.testing.assert_allclose((test.x @ ours.weight + ours.bias).softmax(1), expected, atol=0.01)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_probe_needs_no_tuning_and_never_guesses_an_unseen_class(digits, scale):
    fit, validation = (Labelled(part.x * scale, part.y) for part in digits)
    model, accuracy = tuned_probe(fit, validation, fit, 12, CPU)
    assert accuracy > 0.91
    assert model.rank(validation.x, top=10).max() == 9


def test_constant_features_score_chance():
    data = Labelled(torch.ones(30, 4), torch.arange(30) % 3)
    assert tuned_probe(data, data, data, 3, CPU)[1] == pytest.approx(1 / 3)


def test_the_few_shot_probe_sees_five_of_a_class_or_all_of_a_rare_one(monkeypatch):
    seen = []
    monkeypatch.setattr(Regression, "fit", lambda self, data, *_, **__: seen.append(data))
    data = Labelled(torch.arange(32.0)[:, None], torch.tensor([0] * 20 + [2] * 10 + [1] * 2))
    list(fit_few_shot(data, 3, CPU, draws=2))
    assert seen[0].y.bincount().tolist() == [5, 2, 5]
    assert torch.equal(data.y[seen[0].x[:, 0].long()], seen[0].y)
    assert not torch.equal(seen[0].x, seen[1].x)


def test_knn_is_scikit_learns_with_the_same_weights(digits, monkeypatch):
    monkeypatch.setattr(
        "contrastive.evaluation.nearest.BLOCK", 295
    )  # the last block is short of 20
    monkeypatch.setattr(accuracy, "QUERIES_AT_ONCE", 100)
    theirs = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    expected = theirs.fit(*digits[0]).score(*digits[1])
    assert accuracy.knn_hits(*digits, 10, CPU).mean().item() == pytest.approx(expected)


def test_the_online_probe_learns_from_the_labelled_rows(digits):
    (x, y), probe = digits[0], OnlineProbe(64, 10)
    for rows in torch.randint(1200, (150, 64)):
        probe.learn(x[rows], torch.where(rows % 2 == 0, y[rows], -1))
    assert (probe(digits[1].x).argmax(1) == digits[1].y).float().mean() > 0.87


def test_evaluation_counts_every_image_changes_nothing_and_is_not_tuned_on_the_test_split():
    data, encoder = load_data(Digits(), image_size=8), plain_cnn(8, [8], [1]).train()
    before = copy.deepcopy(encoder.state_dict())
    results = evaluate(encoder, None, data)
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)
    assert encoder.backbone.training
    confusion = torch.tensor(results["confusion"])
    assert torch.equal(confusion.sum(1), data.test.labels.bincount())
    assert confusion.trace() / len(data.test) == pytest.approx(results["linear_top1"])
    assert results["linear_top1"] < results["linear_top5"]

    data.test = replace(data.test, fields={"label": (data.table.labels + 1) % 10})
    spoiled = evaluate(encoder, None, data)
    assert spoiled["validation"] == results["validation"]
    assert torch.equal(torch.tensor(spoiled["confusion"]), confusion.roll(1, 0))


@pytest.mark.parametrize("angle", [0, 1, math.pi / 2, math.pi])
def test_alignment_of_turned_rows(angle):
    turned = torch.tensor([[math.cos(angle), math.sin(angle)]])
    assert geometry.alignment(3 * torch.eye(2)[:1], turned) == pytest.approx(
        2 - 2 * math.cos(angle), abs=1e-6
    )


def test_uniformity():
    assert geometry.uniformity(torch.ones(5, 3)) == pytest.approx(0, abs=1e-5)
    assert geometry.uniformity(torch.eye(5)) == pytest.approx(-4)
    circle = torch.view_as_real(torch.exp(2j * math.pi * torch.arange(2000) / 2000))
    assert geometry.uniformity(circle) == pytest.approx(math.log(np.i0(4)) - 4, abs=0.005)


def test_effective_rank():
    assert geometry.effective_rank(torch.eye(7)[:5]) == pytest.approx(5)
    assert geometry.effective_rank(torch.ones(9, 4)) == pytest.approx(1, abs=1e-5)
    assert geometry.effective_rank(torch.tensor([2.0, 1, 1]).diag()) == pytest.approx(2**1.5)


def wide_rows(count, width=300):
    """Overlapping classes in a few dimensions, seen through a ReLU layer, with noise in all."""
    y = torch.arange(count) % 4
    hidden = torch.randn(4, 12)[y] + 2 * torch.randn(count, 12)
    return Labelled((hidden @ torch.randn(12, width)).relu() + torch.randn(count, width), y)


def test_wide_features_reach_the_optimum_from_their_leading_axes_alone(monkeypatch):
    monkeypatch.setattr(linear, "WIDE", 100)
    monkeypatch.setattr(linear, "AXES", 20)
    data = wide_rows(500)
    regression = Regression(data.x, 4, CPU)
    assert regression.axes.shape == (300, 20)
    ours = regression.fit(data, penalty=0.05, tolerance=1e-6)
    variance = data.x.var(0, correction=0)
    x = ((data.x - data.x.mean(0)) / (variance + 0.01 * variance.mean()).sqrt()).double()
    theirs = LogisticRegression(C=1 / (0.05 * 500), tol=1e-9, max_iter=2000).fit(x, data.y)
    torch.testing.assert_close(
        (data.x @ ours.weight + ours.bias).softmax(1).double(),
        torch.from_numpy(theirs.predict_proba(x)),
        atol=3e-3,
        rtol=0,
    )


def test_a_shortlist_has_exact_cosines_and_nearly_all_the_true_neighbours(monkeypatch):
    monkeypatch.setattr(accuracy, "AXES", 32)
    queries, vectors = wide_rows(2100).x.split([100, 2000])
    cosines, rows = accuracy.shortlisted(queries, vectors, 20)
    everything = queries @ vectors.T / (queries.norm(dim=1)[:, None] * vectors.norm(dim=1))
    torch.testing.assert_close(cosines, everything.gather(1, rows))
    assert (cosines.diff(dim=1) <= 0).all()
    found = (rows[:, :, None] == everything.topk(20).indices[:, None]).any(1)
    assert found.float().mean() > 0.99


@pytest.mark.parametrize("columns", [10, 16, 100, 1000, 1007])
def test_the_largest_scores_are_those_that_a_sort_finds(columns):
    scores = torch.randn(50, columns, generator=torch.Generator().manual_seed(0))
    assert torch.equal(accuracy.largest(scores, 10), scores.argsort(1, descending=True)[:, :10])


def test_a_shortlist_gives_way_where_the_leading_axes_say_little():
    x = torch.randn(3100, 512, generator=torch.Generator().manual_seed(0))
    queries, vectors = x.split([100, 3000])
    _, rows = accuracy.shortlisted(queries, vectors, 20)
    everything = queries @ (vectors / vectors.norm(dim=1, keepdim=True)).T
    found = (rows[:, :, None] == everything.topk(20).indices[:, None]).any(1)
    assert found.float().mean() > 0.99
