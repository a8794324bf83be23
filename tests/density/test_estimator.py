"""What the estimator promises besides accuracy."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, Uniform

from contrastive.density import GaussianEnergy, MLPEnergy, NCEDensity, gaussian_noise, mixture_noise
from contrastive.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::contrastive.density.FitWarning")

quick = partial(NCEDensity, max_steps=5)
ROWS = np.random.default_rng(0).normal(size=(200, 3))


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(ROWS)


def random_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


def test_a_fit_follows_its_own_seed_and_leaves_the_callers_alone(fitted):
    before = random_states()
    same, other = (quick(seed=seed).fit(ROWS).score_samples(ROWS) for seed in (0, 1))
    assert random_states() == before
    assert np.array_equal(same, fitted.score_samples(ROWS))
    assert not np.array_equal(same, other)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_fit_works_without_gradients(fitted, mode):
    with mode():
        scores = quick().fit(torch.tensor(ROWS)).score_samples(ROWS)
    assert np.array_equal(scores, fitted.score_samples(ROWS))


def test_a_fit_is_silent_and_leaves_no_files(tmp_path, monkeypatch, capfd, recwarn):
    monkeypatch.chdir(tmp_path)
    quick().fit(ROWS)
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list
    assert not list(tmp_path.iterdir())


def test_training_stops_on_held_out_loss_and_keeps_the_good_weights():
    density = NCEDensity(patience=3).fit(np.random.default_rng(0).normal(size=(100, 10)))
    losses = [record["held_out_loss"] for record in density.history_]
    assert density.history_[-1]["step"] == 150
    assert losses[-1] > losses[0] + 1  # 90 rows are soon learned by heart
    assert density.check_.loss == pytest.approx(losses[0], abs=1e-4)


def test_constant_and_duplicated_columns_change_nothing_but_the_units():
    skewed = ROWS[:, :1] ** 2
    padded = np.hstack([skewed, np.full((200, 1), 7.0), skewed])
    density = quick(noise=gaussian_noise, lr=1e-9)
    plain, other = (density.fit(x).score_samples(x) for x in (skewed, padded))
    assert other == pytest.approx(plain - np.log(2) / 2, abs=1e-4)
    assert np.isfinite(quick(whiten=False).fit(padded).score_samples(padded)).all()


def test_any_module_is_an_energy_and_the_callers_copy_is_untouched():
    energy = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    before = energy[0].weight.clone()
    density = quick(energy=energy, noise=Uniform(torch.full((3,), -5.0), 5.0)).fit(ROWS)
    expected = density.energy_(torch.tensor(ROWS).float())[:, 0] - density.log_z_
    assert density.score_samples(ROWS) == pytest.approx(expected.tolist(), abs=1e-5)
    assert torch.equal(energy[0].weight, before)
    assert not torch.equal(density.energy_[0].weight, before)


def test_any_kind_of_matrix_is_scored(fitted):
    expected = fitted.score_samples(np.eye(3))
    read_only = np.broadcast_to(np.eye(3, dtype=">f4"), (3, 3))
    tensors = torch.eye(3, requires_grad=True), torch.eye(3).bfloat16()
    for x in (np.eye(3, dtype=int).tolist(), np.eye(3)[::-1, ::-1], read_only, *tensors):
        assert np.array_equal(fitted.score_samples(x), expected)
    assert fitted.score_samples(np.zeros((0, 3))).shape == (0,)
    assert (fitted.score_samples([[1e30, 0, 0], [1e308, -1e308, 1e308]]) < -1e9).all()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.vstack([ROWS, [0, np.nan, 0]]), "NaN or infinite values in 1 of 201 rows.*row 200"),
        (np.vstack([ROWS, [0, np.inf, 0]]), "NaN or infinite"),
        (ROWS[:19], "at least 20 rows, but got 19"),
        (ROWS[:, 0], r"shape \(N, D\)"),
        (np.ones((50, 2)), "All rows are the same"),
        (ROWS.astype(str), "real numbers"),
        ([[1, 2], [3]], "differ in length"),
        (np.eye(20, 10_001), "10,001 columns"),
    ],
)
def test_bad_rows_are_refused(x, message):
    with pytest.raises(UserError, match=message):
        quick().fit(x)


def test_scoring_needs_a_fit_and_the_same_width(fitted):
    with pytest.raises(UserError, match="not been fitted"):
        NCEDensity().score_samples(ROWS)
    with pytest.raises(UserError, match="3 columns, but these have 2"):
        fitted.score_samples(ROWS[:, :2])
    with pytest.raises(UserError, match="NaN"):
        fitted.score_samples([[0, 0, np.nan]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"held_out": 1}, "held_out must be"),
        ({"lr": "fast"}, "lr must be"),
        ({"polar": "no"}, "true or false"),
        ({"polar": True, "whiten": False}, "Turn whiten on"),
        ({"energy": "mlp"}, "energy must be"),
        ({"noise": "mixture"}, "noise must be"),
        ({"accelerator": "abacus"}, "accelerator"),
        ({"energy": nn.Linear(5, 1)}, "failed on rows of 3 columns"),
        ({"energy": nn.Linear(3, 2)}, "one number for each row"),
        ({"energy": partial(MLPEnergy, bound=0)}, "must be positive"),
        ({"noise": Normal(torch.zeros(2), 1.0)}, "rows have 3 columns"),
        ({"noise": Uniform(torch.zeros(3), 1.0)}, "noise that covers them"),
        ({"noise": partial(mixture_noise, components=1000)}, "1 to 9 components"),
        ({"noise": partial(gaussian_noise, spread=0)}, "spread must be"),
        ({"energy": GaussianEnergy, "lr": 1e30}, "Lower lr"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        quick(**settings).fit(ROWS)
