"""Whatever goes wrong, the message is clear and the last good checkpoint is intact."""

import errno
import os
import socket
import time
from signal import SIGINT, SIGKILL, SIGTERM

import pytest
import torch
import wandb

from contrastive import load_encoder
from contrastive.runs.run_folder import RunFolder
from tests.runs import arguments, checkpoint, fault, finish, npz_data, spawn, summary, train
from tests.tracking.wandb_reader import read_offline_run


@pytest.fixture
def data(tmp_path):
    return npz_data(tmp_path)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def fail(*_, **__):
    raise RuntimeError("it broke")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_a_checkpoint_that_cannot_be_written(run, data, capsys, monkeypatch, code):
    assert train(run, *data, "trainer.max_steps=3") == 0
    sync = os.fsync

    def refuse_checkpoints(file):
        if list((run / "checkpoints").glob(".*.partial")):
            raise OSError(code, os.strerror(code))
        sync(file)

    monkeypatch.setattr(os, "fsync", refuse_checkpoints)
    assert train(run, *data, "resume=true") == 1
    assert f"{os.strerror(code)}. The last good checkpoint" in capsys.readouterr().err
    assert (checkpoint(run)["global_step"], summary(run)["status"]) == (3, "failed")
    assert not list(run.rglob("*.partial"))


def test_a_folder_that_cannot_be_made(tmp_path, data, capsys):
    assert train(tmp_path / "images.npz" / "run", *data) == 1
    assert "Cannot write to" in capsys.readouterr().err


def test_a_loss_that_is_not_finite(run, data, capsys):
    settings = "checkpoint_minutes=0", "trainer.log_every_n_steps=100", fault("Poison", 4)
    assert train(run, *data, *settings) == 1
    assert "not finite by step 4" in capsys.readouterr().err
    assert checkpoint(run)["global_step"] == 3
    assert all(tensor.isfinite().all() for tensor in checkpoint(run)["state_dict"].values())


@pytest.mark.parametrize("damage", ["cut", "empty", "flipped"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_offered(run, data, capsys, damage):
    assert train(run, *data, "checkpoint_minutes=0") == 0
    last, previous = run / "checkpoints" / "last.ckpt", run / "checkpoints" / "previous.ckpt"
    good, weights = last.read_bytes(), checkpoint(run)["state_dict"]
    stretch = weights["learner.network.projector.0.weight"].numpy().tobytes()
    spoiled = {"cut": good[:999], "empty": b"", "flipped": good.replace(stretch, stretch[::-1])}
    last.write_bytes(spoiled[damage])
    assert train(run, *data, "resume=true") == 1
    message = capsys.readouterr().err
    assert f"{last} is damaged" in message
    assert str(previous) in message
    previous.replace(last)
    assert train(run, *data, "resume=true") == 0
    torch.testing.assert_close(checkpoint(run)["state_dict"], weights, rtol=0, atol=0)


def test_a_failed_evaluation_keeps_the_weights(run, data, capsys, monkeypatch):
    monkeypatch.setattr("contrastive.training.results.items.evaluate", fail)
    assert train(run, *data) == 1
    assert "weights are safe" in capsys.readouterr().err
    assert checkpoint(run)["global_step"] == 8
    assert load_encoder(run).image_size == 8


def test_failures_of_wandb_and_figures_are_only_warnings(run, data, capsys, monkeypatch):
    monkeypatch.setattr(wandb.Run, "log", fail)
    monkeypatch.setattr("contrastive.reports.figures.embedding_map", fail)
    assert train(run, *data, "logger=wandb", "monitor.pictures=true") == 0
    assert capsys.readouterr().out.count("it broke") == 2
    assert summary(run)["status"] == "finished"
    assert (run / "pictures" / "neighbours.png").exists()


def test_ctrl_c_reaches_the_loader_workers_too(run, data):
    stop = fault("Signal", 2, number=int(SIGINT), group=True)
    status, output = finish(
        spawn(*arguments(run, *data, "data.workers=1", stop), start_new_session=True)
    )
    assert (status, checkpoint(run)["global_step"]) == (130, 2)
    assert "Traceback" not in output


def test_a_second_ctrl_c_stops_at_once(run, data):
    stop = fault("Signal", 3, number=int(SIGINT), times=2)
    assert finish(spawn(*arguments(run, *data, "checkpoint_minutes=0", stop)))[0] == 130
    assert checkpoint(run)["global_step"] == 2


def test_a_signal_to_the_launcher_stops_every_process(run, data):
    process = spawn(*arguments(run, *data, "trainer.devices=2", "epochs=100000"))
    while process.poll() is None and len(RunFolder(run).read_metrics()) < 2:
        time.sleep(0.1)
    process.send_signal(SIGTERM)
    status, output = finish(process)
    assert (status, output.count("contrastive resume ")) == (143, 1)
    assert checkpoint(run)["global_step"] == summary(run)["steps"] > 0


def test_a_dead_rank(run, data, capfd):
    death = fault("Signal", 3, number=int(SIGKILL), rank=1)
    settings = "trainer.devices=2", "checkpoint_minutes=0", "data.image_size=auto"
    assert train(run, *data, *settings, death) == 1
    message = capfd.readouterr().err
    assert "rank 1 was killed by SIGKILL" in message
    assert "Traceback" not in message
    assert checkpoint(run)["global_step"] == 2


def test_two_nodes_under_torchrun_make_one_run(tmp_path, data):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    words = arguments("null", *data, "logger=wandb", "method=moco", "trainer.num_nodes=2")
    nodes = [
        spawn(
            *words, launcher=[*torchrun, f"--master-port={port}", f"--node-rank={n}"], cwd=tmp_path
        )
        for n in (0, 1)
    ]
    results = [finish(node) for node in nodes]
    assert [status for status, _ in results] == [0, 0], results
    (run,) = (tmp_path / "runs").iterdir()
    assert (summary(run)["status"], summary(run)["steps"]) == ("finished", 4)
    assert len(read_offline_run(RunFolder(run)).ids) == 1
