"""Hydra as its users know it."""

from pathlib import Path

import pytest
import yaml

from contrastive.cli.main import main
from tests.runs import ROOT, arguments, assert_same_state, npz_data, summary, train


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return npz_data(tmp_path)


def words(*overrides):
    """Without a run_dir."""
    return arguments("", *overrides)[:-1]


def test_a_runs_config_repeats_it(tmp_path, data):
    assert train(tmp_path / "run", *data, "head=nce", "seed=3") == 0
    assert main(["train", "--config-path", "run", "--config-name", "config", "run_dir=new"]) == 0
    assert_same_state(tmp_path / "run", tmp_path / "new")
    assert summary(tmp_path / "new")["choices"]["head"] == "nce"
    assert main(["probe", "checkpoint=new", "logger=none", "monitor.pictures=false"]) == 0


def test_a_primary_config_of_the_users(tmp_path, data):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "mine.yaml").write_text(
        "defaults: [train, _self_]\nseed: 7\nhydra:\n  run:\n    dir: out/seed${seed}\n"
    )
    assert main([*words(*data), "-cp", "conf", "-cn", "mine"]) == 0
    assert summary(tmp_path / "out" / "seed7")["status"] == "finished"


def test_hydras_folder_and_resolvers(tmp_path, data):
    root = "data.root=${hydra:runtime.cwd}/images.npz"
    notes = "+notes=['${hydra:runtime.output_dir}','${hydra:runtime.choices.head}']"
    root = root, "logger=wandb", "logger.mode=disabled", "logger.tags=${notes}"
    assert main(words(*data, *root, notes, "hydra.run.dir=out", "hydra.job.chdir=true")) == 0
    config = yaml.safe_load(Path("out/config.yaml").read_text())
    assert config["data"]["root"] == str(tmp_path / "images.npz")
    assert config["notes"] == [str(tmp_path / "out"), "infonce"]
    assert {path.name for path in tmp_path.iterdir()} == {"images.npz", "out"}
    assert main(words(*data, *root, notes, "hydra.run.dir=out", "resume=true")) == 0
    assert main(words(*data, "hydra.run.dir=one", "run_dir=other")) == 1


def test_a_sweeps_folders(tmp_path, data):
    folders = "hydra.sweep.dir=grid", "hydra.sweep.subdir=seed${seed}"
    assert main(words(*data, "seed=1,2", *folders, "hydra.mode=MULTIRUN")) == 0
    assert [summary(tmp_path / "grid" / f"seed{n}")["status"] for n in "12"] == ["finished"] * 2
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "launcher",
    [["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]],
)
def test_a_launchers_failed_job_fails_the_sweep(tmp_path, data, capsys, monkeypatch, launcher):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert main([*arguments("grid", *data, "head.temperature=0,0.1", *launcher), "-m"]) == 1
    assert "temperature must be above 0" in capsys.readouterr().err
    assert summary(tmp_path / "grid" / "1")["status"] == "finished"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("epoch=3", "epochs"),
        ("lr=0.1", "optimizer.lr"),
        ("learning_rate=0.1", "optimizer.lr"),
        ("trainer.max_epochs=3", "epochs"),
        ("temperature=0.1", "head.temperature"),
        ("data.batch_size=8", "batch_size"),
    ],
)
def test_the_setting_that_was_meant_is_suggested(data, capsys, typed, meant):
    assert main(["train", typed]) == 1
    assert f"Did you mean {meant}?" in capsys.readouterr().err


def test_an_added_key_that_nothing_reads(capsys):
    assert main(["train", "+lr=0.1", "--cfg", "job", "-p", "optimizer.lr"]) == 1
    assert capsys.readouterr().err.endswith("Did you mean optimizer.lr?\n")
    assert main(["train", "+lr=0.1", "optimizer.lr=${lr}", "-c", "job", "-p", "optimizer.lr"]) == 0
    assert capsys.readouterr().out == "0.1\n"
