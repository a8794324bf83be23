import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from contrastive.errors import UserError
from contrastive.runs.run_folder import RunFolder
from contrastive.tracking import TensorBoard, Wandb, wandb_dashboard
from contrastive.tracking.dashboard import Dashboards
from tests.tracking.wandb_reader import read_offline_run

CONFIG = {"head": {"temperature": 0.2}, "epochs": 3}


def play(dashboard, folder, png, exit_code=0):
    dashboard = Dashboards([dashboard])
    dashboard.start(folder, CONFIG, "abc123", group="sweep")
    dashboard.log(10, {"train/loss": 2.5})
    dashboard.log(20, {"train/loss": 1.5})
    dashboard.picture(20, "views", folder.write_picture("views", png), shows_user_images=True)
    dashboard.picture(
        20, "similarities", folder.write_picture("similarities", png), shows_user_images=False
    )
    dashboard.summarise({"linear_top1": 0.9, "validation": {"knn_top1": 0.8}})
    export = folder.path / "encoder.safetensors"
    export.write_text("weights")
    dashboard.encoder(export)
    export.unlink()
    dashboard.finish(exit_code)


@pytest.fixture
def logged_out(monkeypatch, tmp_path):
    """No login, and for a server a local socket of our own that never answers."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        yield server


def test_an_offline_run_reads_back_whole(folder, png, capfd):
    hooks = sys.exit, sys.excepthook
    play(Wandb(artifact=True, user_images=True), folder, png)
    printed = capfd.readouterr()
    assert (printed.out.count("\n"), printed.err) == (1, "")
    assert f"wandb sync {folder.wandb}" in printed.out
    assert (sys.exit, sys.excepthook) == hooks
    assert "WANDB_SERVICE" not in os.environ

    run = read_offline_run(folder)
    assert (run.id, run.group, run.config, run.finished) == ("abc123", "sweep", CONFIG, True)
    curve = [(row[run.x_axis], row["train/loss"]) for row in run.history if "train/loss" in row]
    assert curve == [(10, 2.5), (20, 1.5)]
    assert run.pictures == {"views", "similarities"}
    assert (run.summary["linear_top1"], run.summary["validation"]) == (0.9, {"knn_top1": 0.8})
    assert [file.read_text() for file in run.artifacts] == ["weights"]
    assert run.artifacts[0].is_relative_to(folder.wandb)


@pytest.mark.parametrize(("switch", "left"), [({}, {"similarities"}), ({"pictures": False}, set())])
def test_pictures_can_be_held_back(folder, png, switch, left):
    play(Wandb(**switch), folder, png)
    run = read_offline_run(folder)
    assert (run.pictures, run.artifacts) == (left, [])
    assert len(list(folder.wandb.glob("offline-*/**/*.png"))) == len(left)


def test_runs_in_one_process_are_separate_and_a_resume_keeps_its_id(tmp_path):
    first, second = RunFolder(tmp_path / "jobs/0"), RunFolder(tmp_path / "jobs/1")
    for folder, run_id, exit_code in (first, "a", 1), (second, "b", 143), (second, "b", 0):
        dashboard = Wandb()
        dashboard.start(folder, {}, run_id)
        dashboard.log(1, {"code": exit_code})
        dashboard.finish(exit_code)
    first, second = read_offline_run(first), read_offline_run(second)
    assert (first.name, first.ids, first.finished, first.exit_code) == ("jobs/0", ["a"], True, 1)
    assert (second.ids, second.exit_code) == (["b", "b"], 0)
    assert [row["code"] for row in second.history] == [143, 0]


def test_no_login_and_no_terminal_means_offline_without_a_prompt(folder, logged_out):
    script = (
        "import pathlib, sys; from contrastive.tracking import Wandb; w = Wandb();"
        "from contrastive.runs.run_folder import RunFolder;"
        "w.start(RunFolder(pathlib.Path(sys.argv[1])), {}, 'a'); w.finish(0)"
    )
    command = [sys.executable, "-c", script, folder.path]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr, done.stdout.count("\n")) == (0, "", 1)
    assert read_offline_run(folder).finished
    with pytest.raises(BlockingIOError):
        logged_out.accept()


def test_asking_for_online_without_a_login_warns(folder, png, logged_out, capfd):
    play(Wandb(mode="online"), folder, png)
    assert "not logged in" in capfd.readouterr().out
    assert list(folder.wandb.glob("offline-run-*"))


def test_a_login_without_a_server_falls_back_to_offline(
    folder, png, logged_out, monkeypatch, capfd
):
    address = f"127.0.0.1:{logged_out.getsockname()[1]}"
    login = f"machine {address} login user password {'0' * 40}"
    Path(os.environ["NETRC"]).write_text(login)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "0.5")
    monkeypatch.setitem(wandb_dashboard.SETTINGS, "x_disable_stats", True)
    monkeypatch.setitem(
        wandb_dashboard.SETTINGS, "x_stats_coreweave_metadata_base_url", f"http://{address}"
    )
    play(Wandb(), folder, png)
    printed = capfd.readouterr()
    assert (printed.out.count("could not start online"), printed.err) == (1, "")
    assert read_offline_run(folder).summary["linear_top1"] == 0.9


def test_wandb_mode_is_honoured(folder, png, monkeypatch, capfd):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    play(Wandb(artifact=True), folder, png)
    assert capfd.readouterr() == ("", "")
    assert not list(folder.wandb.glob("*run-*"))


def test_an_unknown_mode_is_refused():
    with pytest.raises(UserError, match="auto, online, offline, disabled"):
        Wandb(mode="of")


@pytest.mark.parametrize("kind", [Wandb, TensorBoard])
def test_a_dashboard_that_cannot_start_is_one_warning(kind, folder, png, capfd):
    folder.path.mkdir()
    folder.wandb.touch()
    folder.tensorboard.touch()
    play(kind(), folder, png)
    assert capfd.readouterr().out.count("Warning") == 1


def test_later_failures_are_one_warning_and_the_run_still_finishes(folder, capfd):
    dashboard = Dashboards([Wandb()])
    dashboard.start(folder, {}, "a")
    for step in 1, 2:
        dashboard.picture(
            step, "similarities", folder.path / "missing.png", shows_user_images=False
        )
    dashboard.finish(0)
    assert capfd.readouterr().out.count("Warning") == 1
    assert read_offline_run(folder).finished


def test_tensorboard_shows_a_resumed_run_once(folder, png):
    play(TensorBoard(), folder, png)
    folder.append_metrics(10, {"train/loss": 2.5})
    resumed = TensorBoard()
    resumed.start(folder, CONFIG, "abc123")
    resumed.log(20, {"train/loss": 1.0})
    resumed.finish(0)
    events = EventAccumulator(str(folder.tensorboard)).Reload()
    assert [(e.step, e.value) for e in events.Scalars("train/loss")] == [(10, 2.5), (20, 1.0)]
    assert events.Tags()["images"] == ["pictures/similarities"]


def test_tensorboard_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(UserError, match=r"\[tensorboard\]"):
        TensorBoard()


def test_the_heavy_libraries_wait_until_they_are_needed():
    script = "import sys, contrastive.tracking as t; t.Wandb(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "hydra", "wandb", "matplotlib", "sklearn"} & set(loaded)
