import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsClassifier

from contrastive.errors import UserError
from contrastive.evaluation import few_shot_probe, knn_probe, linear, linear_probe

PROBES = [linear_probe, knn_probe, few_shot_probe]
X, Y = load_digits(return_X_y=True)
DIGITS = X[:400], Y[:400], X[400:600], Y[400:600]


def test_knn_takes_its_settings():
    expected = KNeighborsClassifier(1, metric="cosine").fit(*DIGITS[:2]).score(*DIGITS[2:])
    assert knn_probe(*DIGITS, k=1) == pytest.approx(expected)
    assert knn_probe(*DIGITS, temperature=1e-6) == pytest.approx(expected)


@pytest.mark.parametrize("wrong", [0, 10, 25])
def test_a_small_sets_penalty_follows_scikit_learns_leave_one_out(wrong):
    x, y = X[:60].astype("f"), np.r_[np.roll(Y[:wrong], 1), Y[wrong:60]]
    z = (x - x.mean(0)) / np.sqrt(x.var(0) + 0.01 * x.var(0).mean())
    ridge = RidgeCV(len(x) * linear.RIDGE_PENALTIES.numpy()).fit(z.astype("d"), np.eye(10)[y])
    penalty = linear.left_out_penalty(linear.Labelled(torch.tensor(x), torch.tensor(y)))
    assert penalty == pytest.approx(0.1 * ridge.alpha_ / len(x))


@pytest.mark.usefixtures("every_draw")
def test_more_labels_score_higher():
    assert 0.3 < few_shot_probe(*DIGITS, shots=1) < few_shot_probe(*DIGITS) < linear_probe(*DIGITS)


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_any_class_numbers_with_unknown_and_unseen_ones(probe, mode):
    with mode():
        x = torch.eye(4).repeat(6, 1).bfloat16().requires_grad_()
        train = torch.tensor([10**9, 7, -1, -1]).repeat(6)
        test = torch.tensor([10**9, 7, 3, -1]).repeat(6)
        assert probe(x, train, x, test) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[:5], X, Y), r"train_labels \(N,\)"),
        ((X, Y, X[:, :3], Y), "64 columns and test_features 3"),
        ((X, Y / 2, X, Y), "whole class numbers"),
        ((X, Y, X, -1 - Y), "test_labels has no labelled row"),
        ((X * np.nan, Y, X, Y), "NaN"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(UserError, match=message):
        linear_probe(*arguments)
