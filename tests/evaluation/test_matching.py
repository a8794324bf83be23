"""The probability that a match is right."""

import pytest
import torch
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import normalize

from contrastive.evaluation import matching
from contrastive.evaluation.matching import MatchModel, trials

NONE = torch.empty(0, 2, dtype=torch.long)


def noisy_pairs(count, removed=0.5, noise=0.6):
    keys = torch.randn(count, 16)
    queries = keys + noise * torch.randn(count, 16)
    return trials(queries, keys, torch.arange(count)[:, None].expand(-1, 2), NONE, removed)


@pytest.mark.parametrize("removed", [0.0, 0.25, 0.5])
def test_the_share_of_answers_is_removed_and_other_candidates_stay(removed):
    keys = torch.eye(24)
    found = trials(keys[:16], keys, torch.arange(16)[:, None].expand(-1, 2), NONE, removed)
    assert found.right[:, 0].double().mean() == 1 - removed
    assert found.right.equal(found.cosines > 0.5)
    assert found.cosines.shape[1] == 24 - 16 * removed


def test_what_a_query_has_already_is_neither_right_nor_wrong():
    keys = normalize(torch.tensor([[1.0, 0], [1, 0.2], [0, 1]]))
    found = trials(keys[:1], keys, torch.tensor([[0, 1], [0, -1]]), torch.tensor([[0, 0]]), 0)
    assert found.right.tolist() == found.counted.logical_and(found.cosines > 0.5).tolist()
    assert found.counted.tolist() == [[False, True, True]]
    assert [b["right"] for b in MatchModel.fit(found).reliability(found)["bins"]] == [1]


@pytest.mark.parametrize("removed", [0.1, 0.5, 0.8])
def test_new_queries_are_right_as_often_as_it_says(removed):
    model, new = MatchModel.fit(noisy_pairs(600, removed)), noisy_pairs(600, removed)
    said, found = model(new.cosines), model.reliability(new)
    right, mean = calibration_curve(new.right[:, 0], said[:, 0], n_bins=10)
    assert [b["right"] for b in found["bins"]] == pytest.approx(right)
    assert [b["probability"] for b in found["bins"]] == pytest.approx(mean)
    assert found["calibration_error"] < 0.05
    assert said[:, 0].std() > 0.15  # it tells queries apart, and is not only right on average
    assert said[:, 1:].sum().item() == pytest.approx(new.right[:, 1:].sum().item(), rel=0.5, abs=15)
    assert (said.diff() <= 0).all()


def test_the_fit_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(matching, "PRIOR", 1e-9)
    x = torch.randn(300, 3).double() + 2
    y = (x[:, 0] - x[:, 1] + torch.randn(300) > 0).double()
    theirs = LogisticRegression(C=1e9, tol=1e-9).fit(x, y)
    _, ours = matching._logistic(torch.cat([torch.ones(300, 1), x], 1), y)
    assert ours.tolist() == pytest.approx([*theirs.intercept_, *theirs.coef_[0]], abs=2e-3)


def test_a_probability_depends_on_rivals_but_not_on_copies_or_how_many_are_listed():
    model = MatchModel.fit(noisy_pairs(300))
    rest = torch.linspace(0.4, 0, 60).tolist()
    alone, rivalled, copied = model(torch.tensor([[0.8, s, *rest] for s in (0.41, 0.79, 0.8)]))
    assert rivalled[0] < alone[0] - 0.05
    assert copied[:2].tolist() == pytest.approx([alone[0].item()] * 2, abs=0.02)
    assert model(torch.tensor([[0.8, 0.41, *rest]])[:, :32])[0].equal(alone[:32])


def test_a_few_perfect_queries_promise_no_certainty():
    few = noisy_pairs(3, removed=0, noise=0)
    assert 0.5 < MatchModel.fit(few)(few.cosines).max() < 0.999
    assert noisy_pairs(1, removed=0.9) is None
