"""Files from every release keep opening. tests/fixtures/run_v1 is a run stopped at step 3 of 5."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from contrastive import load_encoder
from contrastive.cli.main import main
from contrastive.predict import load_classifier
from tests.kinds.tables import read_csv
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


def test_a_run_on_rows_opens_with_its_export_and_its_probe(tmp_path, monkeypatch):
    """Version 3 of the checkpoint and of the export, and version 2 of the probe."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "rows_v3", tmp_path / "copy"))
    rows, then = read_csv(Path("loans.csv")), np.load("features.npz")
    for path in ("run", "encoder.safetensors", "run/probe.safetensors"):
        features = load_encoder(path)(rows).detach()[then["rows"]]
        np.testing.assert_allclose(features, then["embeddings"], atol=1e-5)
    labels = [row["label"] for row in read_csv(Path("labels.csv"))]
    assert load_classifier("run").predict(rows).labels == labels
    assert main(["resume", "run", "trainer.max_steps=-1"]) == 0
    assert summary(Path("run"))["steps"] == 10
