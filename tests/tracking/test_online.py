"""What reaches a logger, and the real wandb client against a server."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from contrastive.cli.main import main
from contrastive.tracking import Dashboard, wandb_dashboard
from contrastive.tracking.allow_list import PRIVATE, public_settings, public_summary
from tests.runs import arguments, npz_data, photo_folder, summary, train
from tests.tiny_models import WORDS, tiny_model
from tests.tracking.wandb_server import logged_in

SECRET = "zqsecret"  # in every item, class, column, file and folder
HERE = "tests.tracking.test_online"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with logged_in(monkeypatch, tmp_path) as server:
        monkeypatch.setattr(Outage, "server", server, raising=False)
        yield server


class Outage(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 3:  # once a part of the run has arrived
            (run,), deadline = self.server.runs.values(), time.monotonic() + 60
            while not run.history:
                assert time.monotonic() < deadline
                time.sleep(0.02)
            self.server.is_down = True


class Spy(Dashboard):
    def __getattribute__(self, name):
        if name in ("start", "log", "picture", "summarise", "table"):
            return lambda *given: note(*(one for one in given if not hasattr(one, "name")))
        return super().__getattribute__(name)


class SpyLogger(Logger):
    name = version = "spy"
    log_hyperparams = log_metrics = staticmethod(lambda *given, **named: note(given, named))


def note(*given):
    with Path("logs/spies.txt").open("a") as file:
        print(given, file=file)


def private_data(kind, folder):
    folder.mkdir()
    if kind == "image":
        (folder / f"{SECRET}.png").write_text("unreadable, and so named in a warning")
        data = photo_folder(folder, [f"{SECRET}_a", f"{SECRET}_b"])
        return [*data, "data.image_size=8", "encoder.channels=[4]", "encoder.strides=[2]"]
    cells = [f"{SECRET} {WORDS[i % 15]} {WORDS[i // 15]}" for i in range(40)]
    lines = [f"{cell},{i},{SECRET}{i % 2},{SECRET}{i // 4}" for i, cell in enumerate(cells)]
    header = f"{SECRET}_text,{SECRET}_size,{SECRET}_label,{SECRET}_other"
    (table := folder / f"{SECRET}.csv").write_text("\n".join([header, *lines]))
    data = ["data=table", f"data.root={table}", f"data.columns.label={SECRET}_label"]
    if kind == "table":
        return [*data, f"data.input=[{SECRET}_size,{SECRET}_other]"]
    model = [f"encoder.name={tiny_model('bert', folder)}", f"prompts.query={SECRET}"]
    return [*data, f"data.input={SECRET}_text", f"data.positives={SECRET}_other", *model]


@pytest.mark.parametrize("kind", ["image", "text", "table"])
def test_no_logger_is_given_an_item_a_name_or_a_path(server, tmp_path, monkeypatch, kind):
    data, runs = private_data(kind, tmp_path / SECRET), tmp_path / f"{SECRET}_runs"
    monkeypatch.setattr(sys, "argv", [str(runs / "program.py"), *data])
    lightnings = "_target_:pytorch_lightning.loggers"
    loggers = [
        "_target_:contrastive.tracking.Wandb",
        "_target_:contrastive.tracking.TensorBoard",
        f"_target_:{HERE}.Spy",
        f"_target_:{HERE}.SpyLogger",
        f"{lightnings}.CSVLogger,save_dir:logs",
        f"{lightnings}.WandbLogger",
        f"{lightnings}.MLFlowLogger,tracking_uri:'sqlite:///given.db',artifact_location:logs",
    ]
    is_image = kind == "image"  # MLflow is slow to start, and gets what SpyLogger does
    logger = f"logger=[{','.join(f'{{{one}}}' for one in loggers[: None if is_image else -1])}]"
    Path("logs").mkdir()
    short = ["epochs=1", "batch_size=4", "trainer.accelerator=cpu"]
    assert main(["train", *data, *short, logger, f"run_dir={runs}/first"]) == 0
    if kind == "table":
        assert main(["probe", f"checkpoint={runs}/first", logger, f"run_dir={runs}/probed"]) == 0
        assert main(["embed", f"checkpoint={runs}/first", f"output={SECRET}.npz"]) == 0
        words = [f"input={SECRET}.npz", "max_steps=2", "dimensions=2", "density_noise=gaussian"]
        assert main(["density", *words, logger, f"run_dir={runs}/density"]) == 0

    files = [*Path("logs").rglob("*"), *runs.glob("*/tensorboard/*")]
    given = [*server.received, *(file.read_bytes() for file in files if file.is_file())]
    if is_image:
        from mlflow import MlflowClient

        client = MlflowClient("sqlite:///given.db")
        (run,) = client.search_runs([one.experiment_id for one in client.search_experiments()])
        assert run.info.run_name == "first" and run.data.params["batch_size"] == "4"
        given.append(json.dumps(run.data.to_dictionary()).encode())
    for private in (SECRET, tmp_path.name, sys.prefix, str(Path(__file__).parents[2])):
        assert not [part for part in given if private.encode() in part]
    everything = b"".join([*given, *(file.name.encode() for file in files)])
    assert b"singular_values" in everything
    assert not [n for n in (b"views", b"neighbours", b"embedding_map") if b"/" + n in everything]
    assert "confusion" not in str(files) + Path("logs/spies.txt").read_text()

    local, logged = summary(runs / "first"), server.runs[summary(runs / "first")["run_id"]]
    assert logged.summary["baselines"]["untrained"]["knn_top1"] is not None
    assert logged.summary["linear_top1"] == local["linear_top1"]
    assert table_of(logged)[0]["linear_top1"] == local["linear_top1"]
    assert sum(logged.summary.get("warnings", {}).values()) == len(local["warnings"])
    assert SECRET in (page := (runs / "first/report.html").read_text()) and "Confusion" in page


def test_the_allow_list_keeps_numbers_and_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models/mine").mkdir(parents=True)
    public = {
        "head": {"_target_": "mine.Margin", "mode": "hard", "temperature": 0.2},
        "encoder": {"name": "sentence-transformers/all-MiniLM-L6-v2", "channels": [4, 8]},
        "trainer": {"precision": "bf16-mixed"},
        "data": {"image_size": "auto", "root": None},
    }
    assert public_settings(public) == public
    private = {"model": "models/mine", "classes": "ann", "new_key": "ann", "init_from": Path("a")}
    private |= {"head": {"file": "ann", "note": "a text"}, "data": {"sizes": {"ann": 1}}}
    assert set(public_settings(private).pop("head").values()) == {PRIVATE}
    assert not any(word in str(public_settings(private)) for word in ("ann", "mine", "Path"))
    results = {"knn_top1": 0.5, "per_class_top1": {"ann": 1}, "error": "ann", "new": {"ann": 1}}
    warnings = ["The embeddings have collapsed", "ann is odd", "bob is odd"]
    expected = {"knn_top1": 0.5, "warnings": {"collapse": 1, "other": 2}}
    assert public_summary(results | {"warnings": warnings}) == expected


def table_of(run):
    table = json.loads(run.files[run.summary["results"]["path"]])
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def test_a_sweeps_jobs_are_separate_runs_and_a_resumed_job_is_one(server, tmp_path):
    _, root = npz_data(tmp_path)
    swept = "head=nce,infonce", "trainer.max_steps=3"
    assert main([*arguments("heads", "data=npz", root, "logger=wandb", *swept), "-m"]) == 0
    assert main(["resume", "heads/1", "trainer.max_steps=-1"]) == 0
    runs = {run.facts["displayName"]: run for run in server.runs.values()}
    assert list(runs) == ["head=nce", "head=infonce", "results"]
    assert {run.facts["groupName"] for run in runs.values()} == {"heads"}
    assert runs["head=nce"].curve("train/loss") == [1, 2, 3]
    assert runs["head=infonce"].curve("train/loss") == list(range(1, 9))
    assert runs["head=infonce"].exit_codes == [0, 0]
    rows = {row["head"]: row for row in table_of(runs["results"])}
    assert rows["nce"]["linear_top1_mean"] == summary(Path("heads/0"))["linear_top1"]
    assert tmp_path.name.encode() not in b"".join(server.received)


def upload(printed):
    """Run the last command that was printed for that."""
    command = shlex.split(printed.rpartition("To upload: ")[2].splitlines()[0])
    subprocess.run([sys.executable, "-m", *command], check=True, capture_output=True, timeout=120)


def test_a_server_that_goes_away_loses_nothing(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(wandb_dashboard.SETTINGS, "finish_timeout", 0.5)
    monkeypatch.setitem(wandb_dashboard.SETTINGS, "x_file_stream_transmit_interval", 0.1)
    outage = f"+trainer.callbacks=[{{_target_:{HERE}.Outage}}]"
    assert train("run", *npz_data(tmp_path), "logger=wandb", outage) == 0
    assert summary(Path("run"))["steps"] == 8
    server.is_down = False
    upload(capsys.readouterr().out)
    (run,) = server.runs.values()
    assert run.curve("train/loss") == list(range(1, 9))
    assert run.summary["status"] == "finished"


def test_an_offline_run_that_was_resumed_is_one_run_after_its_upload(server, tmp_path, capsys):
    words = [*npz_data(tmp_path), "logger=wandb", "logger.mode=offline"]
    assert train("run", *words, "trainer.max_steps=3") == 0
    assert train("run", *words, "resume=true") == 0
    assert not server.runs
    upload(capsys.readouterr().out)
    (run,) = server.runs.values()
    assert run.curve("train/loss") == list(range(1, 9))
    assert tmp_path.name.encode() not in b"".join(server.received)
