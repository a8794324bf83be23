"""How an old run keeps its own settings, on the runs of tests/fixtures/write_runs.py."""

import shlex
import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file

from contrastive import NCE, ContrastiveModule
from contrastive.cli.config.overrides import leaves
from contrastive.cli.main import main
from contrastive.encoders import MLP, small_cnn
from contrastive.methods import QueryKey
from contrastive.noise import Queue
from contrastive.runs import migrate as migrations
from tests.runs import ROOT, checkpoint, summary

RUNS = ROOT / "tests" / "fixtures" / "runs_v1"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RUNS, tmp_path / "runs"))
    return tmp_path / "runs"


def resume(run, *overrides):
    command = shlex.split(summary(RUNS / run.name)["command"])[1:]
    return main([*command, "trainer.max_steps=-1", "resume=true", f"run_dir={run}", *overrides])


def assert_ends_as_released(run, name):
    then = checkpoint(RUNS / name) | {"state_dict": load_file(RUNS / name / "end.safetensors")}
    migrations.migrate_checkpoint(then)
    now = checkpoint(run)["state_dict"]
    torch.testing.assert_close(now, then["state_dict"], rtol=2e-3, atol=2e-4)


def test_a_released_config_repeats_its_run(runs):
    flags = "--config-path", "lars", "--config-name", "config"
    assert main(["train", *flags, "trainer.max_steps=-1", "run_dir=again"]) == 0
    assert_ends_as_released(runs / "again", "lars")


def test_a_changed_default_is_not_taken_but_a_named_change_is_refused(runs, capsys):
    (runs / "new" / "optimizer").mkdir(parents=True)
    lars = (ROOT / "conf" / "optimizer" / "lars.yaml").read_text()
    (runs / "new" / "optimizer" / "lars.yaml").write_text(
        lars.replace("trust: ${default:}", "trust: 0.5")
    )
    assert resume(runs / "lars", "optimizer.trust=0.5") == 1
    assert "optimizer.trust was 0.001 and is now 0.5" in capsys.readouterr().err
    assert resume(runs / "lars", "head=nce") == 1
    assert resume(runs / "lars", "--config-dir", "new", "trainer.max_steps=9") == 0
    assert "optimizer.trust=0.001" in capsys.readouterr().out
    assert resume(runs / "lars", "--config-dir", "new") == 0  # and at its next resume too
    assert_ends_as_released(runs / "lars", "lars")


def rewrite(run, change):
    saved = checkpoint(run)
    change(saved["run"]["settings"])
    torch.save(saved, run / "checkpoints" / "last.ckpt")


def test_a_target_that_has_moved(runs, monkeypatch):
    rewrite(runs / "lars", lambda settings: settings["optimizer"].update(_target_="old.LARS"))
    assert resume(runs / "lars") == 1
    monkeypatch.setitem(migrations.MOVED, "old.LARS", "contrastive.training.optimizers.LARS")
    assert resume(runs / "lars", "trainer.max_steps=8") == 0


def test_a_checkpoint_chooses_no_code(runs):
    planted = {"_target_": "os.mkdir", "path": str(runs / "planted")}
    rewrite(runs / "lars", lambda settings: settings.update(schedule=planted))
    assert resume(runs / "lars") == 1
    assert not (runs / "planted").exists()


@pytest.mark.parametrize("name", ["queue", "bank", "lars"])
def test_every_new_setting_has_a_migration(name, capsys):
    old = yaml.safe_load((RUNS / name / "config.yaml").read_text())
    assert main([*shlex.split(summary(RUNS / name)["command"])[1:], "--cfg", "job"]) == 0
    today = yaml.safe_load(capsys.readouterr().out)
    new = dict(leaves(today)).keys() - dict(leaves(migrations.migrate_settings(old))).keys()
    assert not {key for key in new if not key.startswith("recipe.")}


def test_a_released_checkpoint_loads_into_the_module():
    module = ContrastiveModule.load_from_checkpoint(
        RUNS / "queue" / "checkpoints" / "last.ckpt",
        encoder=small_cnn(16, channels=[4, 4], strides=[2, 2]),
        head=NCE(log_z="moving_average"),
        noise=Queue(300),
        pairing=QueryKey(),
        projector=lambda width: MLP(width, [4], 4),
        momentum=0.99,
    )
    torch.testing.assert_close(module.state_dict(), checkpoint(RUNS / "queue")["state_dict"])
