"""A run that was stopped and resumed is the same run."""

import shlex
import shutil
from itertools import product
from signal import SIGINT, SIGTERM

import pytest
import torch

from contrastive.cli.job import claim
from contrastive.cli.main import main
from contrastive.runs.run_folder import RunFolder
from tests.runs import (
    arguments,
    assert_same_state,
    checkpoint,
    curves,
    fault,
    finish,
    npz_data,
    own_encoder,
    spawn,
    summary,
    train,
)
from tests.tracking.wandb_reader import read_offline_run

WITH_STORES = ["method=moco", "method=instance_discrimination"]  # the last has NCE for its head


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return npz_data(tmp_path_factory.mktemp("data"))  # 16 training images: 4 steps an epoch


def assert_resumes_exactly(tmp_path, *settings):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert train(whole, *settings) == 0
    assert train(broken, *settings, fault("Signal", 3, number=int(SIGTERM))) == 143
    assert (summary(broken)["status"], checkpoint(broken)["global_step"]) == ("stopped", 3)
    torch.manual_seed(123)
    assert train(broken, *settings, "resume=true") == 0
    assert_same_state(whole, broken)
    assert curves(broken) == curves(whole)
    assert summary(broken)["label_free"] == summary(whole)["label_free"]


@pytest.mark.parametrize(
    ("method", "mode"),
    [
        ("head=nce", "data.workers=0"),
        *product(WITH_STORES, ["data.workers=2", "micro_batch_size=2"]),
    ],
)
def test_mid_epoch(tmp_path, data, method, mode):
    settings = *own_encoder(tmp_path), "monitor.every_n_steps=2"
    assert_resumes_exactly(tmp_path, *data, *settings, method, mode)


@pytest.mark.parametrize(
    "settings",
    [
        "method=nnclr optimizer=lars head=sigmoid",
        "method=moco_v3 optimizer=sgd trainer.precision=bf16-mixed",
        "method=supcon head=nce head.log_z=moving_average noise=queue",
    ],
)
def test_other_parts(tmp_path, data, settings):
    assert_resumes_exactly(tmp_path, *data, *settings.split())


def test_the_printed_command_resumes_in_a_new_process(tmp_path, capsys):
    settings = [*npz_data(tmp_path, 8, labels=False), "batch_size=2", "epochs=3"]
    whole, broken = tmp_path / "whole", tmp_path / "John's (2)"
    assert train(whole, *settings) == 0
    assert train(broken, *settings, fault("Signal", 6, number=int(SIGINT))) == 130
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert checkpoint(broken)["global_step"] == 6
    assert finish(spawn(*command[1:]))[0] == 0
    assert_same_state(whole, broken)
    assert curves(broken) == curves(whole)
    assert [row["step"] for row in curves(broken)] == [str(step) for step in range(1, 13)]


@pytest.mark.parametrize("method", WITH_STORES)
def test_on_two_processes(tmp_path, data, method):
    settings = *data, method, "batch_size=2", "trainer.devices=2", "monitor.every_n_steps=2"
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    stop = fault("Signal", 3, number=int(SIGTERM), rank=1)
    assert train(broken, *settings, stop) == 143
    assert checkpoint(broken)["global_step"] == 3
    shutil.copytree(broken, tmp_path / "moved")
    assert train(broken, *settings, "resume=true") == train(whole, *settings) == 0
    assert_same_state(whole, broken)
    assert curves(broken) == curves(whole)

    assert train(tmp_path / "moved", *settings, "trainer.devices=1", "resume=true") == 0
    assert checkpoint(tmp_path / "moved")["global_step"] == 3 + 10  # 1.25 epochs of 8 steps


def test_steps_logged_after_the_checkpoint_are_not_repeated(tmp_path, data):
    run = tmp_path / "run"
    assert train(run, *data, "trainer.max_steps=3", "resume=true") == 0
    RunFolder(run).append_metrics(4, {"train/loss": 99.0})
    assert train(run, *data, "resume=true") == train(tmp_path / "whole", *data) == 0
    assert curves(run) == curves(tmp_path / "whole")


def test_validation_changes_nothing(tmp_path, data):
    settings = *data, *own_encoder(tmp_path), "method=moco", "head=nce", "head.log_z=moving_average"
    for every in (0, 1):
        assert train(tmp_path / f"{every}", *settings, f"monitor.every_n_steps={every}") == 0
    assert "validation/knn_top1" in curves(tmp_path / "1")[0]
    assert_same_state(tmp_path / "0", tmp_path / "1")


def test_the_wandb_id_is_kept(tmp_path, data):
    run = tmp_path / "run"
    assert train(run, *data, "logger=wandb", "trainer.max_steps=3") == 0
    assert train(run, *data, "logger=wandb", "resume=true") == 0
    assert list(read_offline_run(RunFolder(run)).ids) == [summary(run)["run_id"]] * 2


@pytest.fixture(scope="module")
def finished(tmp_path_factory, data):
    run = tmp_path_factory.mktemp("finished")
    assert train(run, *data) == 0
    return run


@pytest.fixture
def done(tmp_path, finished):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "Add resume=true"),
        (["resume=true", "optimizer.lr=0.5"], "optimizer.lr was 0.006 and is now 0.5"),
        (["resume=true", "seed=1", "batch_size=2"], "batch_size was 4 and is now 2; seed was 0"),
        (["resume=true", "head=nce"], "head, which was infonce and is now nce"),
        (["resume=true", "epochs=1"], "epochs was 2"),
    ],
)
def test_another_run_is_refused_and_nothing_is_touched(done, data, capsys, settings, message):
    def files():
        return {path: path.read_bytes() for path in done.rglob("[!.]*") if path.is_file()}

    before = files()
    assert train(done, *data, *settings) == 1
    assert message in capsys.readouterr().err
    assert files() == before


def test_changed_data_is_refused_but_moved_data_is_not(done, tmp_path, capsys):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    assert train(done, *npz_data(elsewhere, seed=1), "resume=true") == 1
    assert "the data has changed" in capsys.readouterr().err
    before = checkpoint(done)["state_dict"], summary(done)["label_free"]
    assert train(done, *npz_data(elsewhere), "resume=true") == 0
    after = checkpoint(done)["state_dict"], summary(done)["label_free"]
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_more_epochs_are_accepted_with_a_notice(done, data, capsys):
    assert train(done, *data, "resume=true", "epochs=3") == 0
    assert "epochs goes from 2 to 3" in capsys.readouterr().out
    assert summary(done)["steps"] == checkpoint(done)["global_step"] == 12


def test_a_folder_in_use_is_refused(done, data, capsys):
    with claim(RunFolder(done)):
        assert train(done, *data, "resume=true") == 1
    assert "Another process is using" in capsys.readouterr().err


def test_resume_needs_a_run_dir(data, capsys):
    assert main([*arguments("null", *data), "resume=true"]) == 1
    assert "run_dir" in capsys.readouterr().err
