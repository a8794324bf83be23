"""Files from every release keep opening. tests/fixtures/run_v1 is a run stopped at step 3 of 5."""

import shlex
import shutil

import numpy as np
import pytest
import torch

from contrastive import load_encoder
from contrastive.cli.main import main
from tests.runs import ROOT, checkpoint, curves, summary

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("name", ["run_v1", "encoder_v1.safetensors"])
def test_the_encoder_gives_the_features_it_gave_when_saved(name):
    then = np.load(FIXTURES / "features_v1.npz")
    features = load_encoder(FIXTURES / name)(torch.from_numpy(then["images"])).detach()
    np.testing.assert_allclose(features, then["features"], atol=1e-5)


def test_the_run_reports_and_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "run_v1", tmp_path / "run")
    assert main(["report", str(run)]) == 0
    command = shlex.split(summary(run)["command"])[1:]
    assert main([*command, "trainer.max_steps=-1", "resume=true", f"run_dir={run}"]) == 0
    assert checkpoint(run)["global_step"] == 5
    assert curves(run)[:3] == curves(FIXTURES / "run_v1")
