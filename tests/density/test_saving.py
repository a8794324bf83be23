import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.distributions import Laplace

from contrastive.density import GaussianEnergy, MLPEnergy, NCEDensity
from contrastive.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::contrastive.density.FitWarning")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "density_v1.safetensors"


@pytest.mark.parametrize(
    ("energy", "columns"), [(GaussianEnergy, 2), (partial(MLPEnergy, hidden=8, bound=3), 40)]
)
def test_a_loaded_model_gives_the_same_scores(tmp_path, energy, columns):
    x = torch.randn(200, columns)
    density = NCEDensity(energy, max_steps=5).fit(x)
    density.save(tmp_path / "new" / "model")
    state = torch.get_rng_state()
    loaded = NCEDensity.load(str(tmp_path / "new" / "model"))
    assert np.array_equal(loaded.score_samples(x), density.score_samples(x))
    assert loaded.check_ == density.check_
    assert torch.equal(torch.get_rng_state(), state)


def test_a_users_own_parts_are_passed_in(tmp_path):
    x, noise, path = torch.randn(100, 2), Laplace(torch.zeros(2), 1.0), tmp_path / "model"
    density = NCEDensity(nn.Linear(2, 1), noise, max_steps=5).fit(x)
    density.save(path)
    with pytest.raises(UserError, match=r"energy=\.\.\."):
        NCEDensity.load(path)
    with pytest.raises(UserError, match=r"noise=\.\.\."):
        NCEDensity.load(path, energy=nn.Linear(2, 1))
    with pytest.raises(UserError, match="do not fit the energy"):
        NCEDensity.load(path, nn.Linear(3, 1), noise)
    loaded = NCEDensity.load(path, nn.Linear(2, 1), noise)
    assert np.array_equal(loaded.score_samples(x), density.score_samples(x))


def test_format_1_still_opens():
    recorded = json.loads(FIXTURE.with_suffix(".json").read_text())
    scores = NCEDensity.load(FIXTURE).score_samples(recorded["rows"])
    assert scores == pytest.approx(recorded["log_density"], abs=1e-3)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"format_version": 2}, "format version 2.*Upgrade"),
        ({"format_version": 1, "energy": "os.getcwd", "noise": "mixture"}, "not a saved density"),
        (None, "not a saved density"),
    ],
)
def test_other_safetensors_files_are_refused(tmp_path, description, message):
    metadata = description and {"contrastive.density": json.dumps(description)}
    save_file({"weight": torch.zeros(1)}, tmp_path / "model", metadata)
    with pytest.raises(UserError, match=message):
        NCEDensity.load(tmp_path / "model")


def test_missing_and_cut_files_are_refused(tmp_path):
    with pytest.raises(UserError, match="no saved density"):
        NCEDensity.load(tmp_path / "model")
    (tmp_path / "model").write_bytes(FIXTURE.read_bytes()[:-10])
    with pytest.raises(UserError, match="damaged"):
        NCEDensity.load(tmp_path / "model")
