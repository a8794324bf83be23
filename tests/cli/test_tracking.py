import os
from pathlib import Path

import yaml

from contrastive.cli.main import main
from contrastive.runs.run_folder import RunFolder
from tests.runs import arguments, curves, finish, npz_data, spawn, summary, train
from tests.tracking.wandb_reader import read_offline_run

PICTURES = {"views", "neighbours", "embedding_map", "similarities", "singular_values", "confusion"}


def test_a_run_without_login_or_terminal_is_logged_offline(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name in ("WANDB_MODE", "WANDB_API_KEY", "NETRC")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    run = tmp_path / "run"
    settings = (
        "logger=wandb",
        "logger.artifact=true",
        "logger.user_images=true",
        "monitor.pictures=true",
        "monitor.every_n_steps=2",
    )
    status, output = finish(spawn(*arguments(run, *npz_data(tmp_path), "head=nce", *settings)))
    assert status == 0, output
    assert "offline" in output

    logged = read_offline_run(RunFolder(run))
    assert logged.finished
    assert logged.config["head"] == yaml.safe_load((run / "config.yaml").read_text())["head"]
    assert logged.pictures == PICTURES
    assert len(logged.artifacts) == 1
    assert logged.summary["linear_top1"] == summary(run)["linear_top1"]
    steps = [row["trainer/step"] for row in logged.history if "train/loss" in row]
    assert steps == list(range(1, 9))
    for name in (
        "head/log_z",
        "head/log_z_estimate",
        "geometry/alignment",
        "validation/online_top1",
    ):
        assert name in curves(run)[1]
        assert any(name in row for row in logged.history)


def test_tensorboard(tmp_path):
    assert train(tmp_path / "run", *npz_data(tmp_path), "logger=tensorboard") == 0
    (events,) = (tmp_path / "run" / "tensorboard").iterdir()
    assert b"train/loss" in events.read_bytes()


def test_a_sweep_goes_on_after_a_failed_job(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = Path("John's sweep")
    words = arguments(root, *npz_data(tmp_path), "logger=wandb", "optimizer.lr=1e30,0.001")
    assert main([*words, "-m"]) == 1
    assert "These jobs failed, for the reasons above: 0." in capsys.readouterr().err
    assert [summary(root / job)["status"] for job in "01"] == ["failed", "finished"]
    first, second = (read_offline_run(RunFolder(root / job)) for job in "01")
    assert (first.finished, first.exit_code, second.finished, second.exit_code) == (
        True,
        1,
        True,
        0,
    )
    assert first.id != second.id
    assert first.group == second.group == root.name
    assert "optimizer.lr" in (root / "report.html").read_text()
    (root / "report.html").unlink()
    assert main(["report", str(root)]) == 0
    assert (root / "report.html").exists()


def test_optuna_gets_each_jobs_objective(tmp_path):
    root = tmp_path / "search"
    sweeper = "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.n_jobs=1"
    search = "hydra.sweeper.direction=maximize", "head.temperature=interval(0.1,1)"
    words = arguments(root, *npz_data(tmp_path), *sweeper, *search, "objective=effective_rank")
    assert main([*words, "-m"]) == 0
    best = yaml.safe_load(Path(root, "optimization_results.yaml").read_text())["best_value"]
    assert best == max(summary(root / job)["label_free"]["effective_rank"] for job in "012")


def test_a_sweep_over_validation_rows_has_no_winner_and_a_search_is_refused(tmp_path, capsys):
    data, fractions = npz_data(tmp_path, 40), "data.validation_fraction=0.2,0.4"
    words = [*arguments(tmp_path / "sweep", *data, "epochs=1", fractions), "-m"]
    assert main([*words, "hydra/sweeper=optuna"]) == 1
    assert "changes the validation rows" in capsys.readouterr().err
    assert main(words) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "2 different validation sets" in printed and "Best first" not in printed
