"""What was written with, or against, each release. The writers are in tests/fixtures."""

import inspect
import json
import shlex
import shutil
from functools import reduce
from importlib import import_module
from pkgutil import resolve_name

import pytest
import torch
import yaml
from safetensors.torch import load_file

from contrastive import NCE, ContrastiveModule
from contrastive.cli.config.overrides import leaves
from contrastive.cli.main import main
from contrastive.compat import migrations
from contrastive.encoders import MLP, small_cnn
from contrastive.methods import QueryKey
from contrastive.noise import Queue
from tests.fixtures.write_release import composed, dotted
from tests.fixtures.write_runs import arguments
from tests.runs import ROOT, checkpoint, curves, summary

RUNS = ROOT / "tests" / "fixtures" / "runs_v1"
RUNS_V2 = RUNS.with_name("runs_v2")
RELEASE = RUNS.with_name("release_ad3f6d5")
CONFIG_KEYS = json.loads((RELEASE / "config_keys.json").read_text())


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RUNS, tmp_path / "runs"))
    return tmp_path / "runs"


def resume(run, *overrides):
    command = shlex.split(summary(RUNS / run.name)["command"])[1:]
    return main([*command, "trainer.max_steps=-1", "resume=true", f"run_dir={run}", *overrides])


def assert_ends_as_released(run, name):
    then = load_file(RUNS / name / "end.safetensors")
    torch.testing.assert_close(checkpoint(run)["state_dict"], then, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("name", ["queue", "bank", "lars", "user"])
def test_a_run_stopped_in_mid_epoch_ends_and_scores_as_it_would_have(runs, name):
    assert resume(runs / name) == 0
    assert_ends_as_released(runs / name, name)
    then, now = json.loads((RUNS / name / "end.json").read_text()), summary(runs / name)
    assert then.keys() <= now.keys()
    assert (now["steps"], now["run_id"]) == (15, summary(RUNS / name)["run_id"])
    for key in ("linear_top1", "knn_top1", "five_shot_top1"):
        assert now[key] == pytest.approx(then[key], abs=0.012)
    assert now["label_free"] == pytest.approx(then["label_free"], rel=0.01)
    assert curves(runs / name)[:7] == curves(RUNS / name)
    assert curves(runs / name)[7].keys() == curves(RUNS / name)[6].keys()
    if name == "user":
        notes = json.loads((runs / name / "notebook.json").read_text())
        assert (notes["steps"], notes["status"], notes["exit"]) == ([*range(8, 16)], "finished", 0)


def test_a_released_config_repeats_its_run(runs):
    flags = "--config-path", "lars", "--config-name", "config"
    assert main(["train", *flags, "trainer.max_steps=-1", "run_dir=again"]) == 0
    assert_ends_as_released(runs / "again", "lars")


def test_a_changed_default_is_not_taken_but_a_named_change_is_refused(runs, capsys):
    (runs / "new" / "optimizer").mkdir(parents=True)
    lars = (ROOT / "conf" / "optimizer" / "lars.yaml").read_text()
    (runs / "new" / "optimizer" / "lars.yaml").write_text(lars.replace("0.001", "0.5"))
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


def test_a_run_of_the_second_format_ends_as_it_would_have(tmp_path):
    run = shutil.copytree(RUNS_V2 / "queue", tmp_path / "queue")
    assert checkpoint(run)["format_version"] == 2
    assert resume(run, "trainer.precision=32-true") == 0
    then = load_file(run / "end.safetensors")
    torch.testing.assert_close(checkpoint(run)["state_dict"], then, rtol=2e-3, atol=2e-4)


def assert_takes(thing, then, name):
    """Every call that fitted the arguments `then` fits the thing now, with the same defaults."""
    if then is None:
        return
    now = arguments(thing)
    by_name = {argument[0]: argument for argument in now}
    for place, (argument, kind, need, *default) in enumerate(then):
        if kind == "POSITIONAL_OR_KEYWORD":
            assert now[place][:2] == [argument, kind], name
        if kind == "KEYWORD_ONLY":
            assert argument in by_name, name
        if kind.startswith("VAR"):
            assert kind in [one[1] for one in now], name
        if need == "optional":
            assert by_name[argument][2] == "optional", name
            assert default in ([], by_name[argument][3:]) or argument in CORRECTED, name
    added = [one for one in now if one[0] not in {argument for argument, *_ in then}]
    assert all(one[2] == "optional" or one[1].startswith("VAR") for one in added), name


@pytest.mark.parametrize("release", [RUNS, RUNS_V2, RELEASE], ids=lambda folder: folder.name)
def test_every_released_name_takes_the_arguments_it_took(release):
    for name, then in json.loads((release / "surface.json").read_text()).items():
        module, path = name.split(":")
        assert path.partition(".")[0] in import_module(module).__all__, name
        assert_takes(reduce(getattr, path.split("."), import_module(module)), then, name)


def test_every_released_class_has_the_fields_and_properties_it_had():
    for name, then in json.loads((RELEASE / "attributes.json").read_text()).items():
        owner = resolve_name(name)
        now = set(dir(owner)).union(*map(inspect.get_annotations, owner.__mro__))
        assert set(then) <= now, name


def test_every_released_target_works_in_a_user_s_own_config(tmp_path):
    targets = json.loads((RELEASE / "targets.json").read_text())
    (tmp_path / "mine").mkdir()
    nodes = {f"part{n}": {"_target_": target} for n, target in enumerate(targets)}
    (tmp_path / "mine" / "all.yaml").write_text(yaml.safe_dump(nodes, sort_keys=False))
    today = composed("train", "--config-dir", str(tmp_path), "+mine=all")["mine"].values()
    for (target, then), node in zip(targets.items(), today, strict=True):
        thing = resolve_name(node["_target_"])
        assert callable(thing), target
        assert_takes(thing, then, target)


@pytest.mark.parametrize("command", [command for command in CONFIG_KEYS if command != "base"])
def test_every_released_command_and_option_has_the_keys_it_had(command):
    adds, drops = CONFIG_KEYS[command].values()
    then = {*CONFIG_KEYS["base"], *adds} - set(drops)
    assert not then - dotted(composed(*command.split())).keys()


CORRECTED = {"with_batch"}  # without the batch's negatives, stale noise taught nothing


def test_a_released_rate_of_the_recommender_is_still_adamw_s():
    words = "train", "experiment=recommender", "optimizer.lr=3e-3"
    assert composed(*words)["optimizer"]["_target_"] == "torch.optim.AdamW"
    for own in (words[:2], (*words, "optimizer=row_adagrad")):
        assert composed(*own)["optimizer"]["_target_"].endswith("RowAdagrad")
