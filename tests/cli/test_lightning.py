"""Lightning's own callbacks, loggers and flags, from the command line."""

import csv
import os
from signal import SIGTERM

import pytest
import torch
import yaml
from pytorch_lightning import Callback
from torch.distributed.utils import _to_kwargs

from contrastive import load_encoder
from contrastive.augment import Views
from contrastive.cli.main import main
from contrastive.data import Batch
from contrastive.modalities.image.pixels import Pixels
from tests.runs import (
    assert_same_state,
    checkpoint,
    curves,
    fault,
    npz_data,
    photo_folder,
    summary,
    train,
)


@pytest.fixture
def data(tmp_path):
    return npz_data(tmp_path)  # 4 steps an epoch


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


class StopAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.global_step == self.step


def stop_at(step):
    return f"callbacks={{_target_:{__name__}.StopAt,step:{step}}}"


def test_a_run_that_a_callback_stops_is_saved_evaluated_and_resumes(run, tmp_path, data):
    assert train(run, *data, "epochs=5", stop_at(10)) == 0
    ended = summary(run)
    assert (checkpoint(run)["global_step"], ended["steps"], ended["total_steps"]) == (10, 10, 20)
    assert (ended["status"], ended["linear_top1"] is None) == ("stopped", False)
    assert "a callback" in ended["stop_reason"]
    assert train(run, *data, "epochs=5", "resume=true") == 0
    assert train(tmp_path / "whole", *data, "epochs=5") == 0
    assert_same_state(run, tmp_path / "whole")


@pytest.mark.parametrize(
    "timer",
    [
        ["callbacks=timer", "callbacks.timer.duration={seconds:1e-6}"],
        ["+trainer.max_time={seconds:1e-6}"],
    ],
)
def test_a_timer_is_named(run, data, timer):
    assert train(run, *data, *timer) == 0
    assert "Timer" in summary(run)["stop_reason"]
    assert checkpoint(run)["global_step"] == 1


def test_stock_callbacks_together(run, data):
    stock = "callbacks=[early_stopping,model_checkpoint,lr_monitor]", "epochs=50"
    stops = "callbacks.early_stopping.patience=2", "callbacks.early_stopping.min_delta=100"
    assert train(run, *data, *stock, *stops, "+callbacks.model_checkpoint.save_last=true") == 0
    assert (summary(run)["status"], checkpoint(run)["global_step"]) == ("finished", 12)
    assert "EarlyStopping" in summary(run)["stop_reason"]
    losses = {int(row["step"]): row["validation/loss"] for row in curves(run)[3::4]}
    (best,) = (run / "checkpoints").glob("epoch*.ckpt")
    assert torch.load(best)["global_step"] == min(losses, key=lambda step: float(losses[step]))
    assert load_encoder(best).image_size == 8
    for row in curves(run):
        assert float(row["lr-AdamW/pg1"]) == pytest.approx(float(row["train/lr"]))


@pytest.mark.parametrize(
    ("flags", "steps", "validated"),
    [
        ([], 8, [4, 8]),
        (["+trainer.val_check_interval=0.5"], 8, [2, 4, 6, 8]),
        (["+trainer.check_val_every_n_epoch=2"], 8, [8]),
        (["+trainer.limit_val_batches=0"], 8, []),
        (["+trainer.overfit_batches=1"], 2, [1, 2]),
        (["+trainer.limit_train_batches=3"], 6, [3, 6]),
        (["+trainer.accumulate_grad_batches=2"], 4, [2, 4]),
        (["+trainer.fast_dev_run=true"], 1, [1]),
        (["+trainer.min_epochs=2", stop_at(1)], 8, [4, 8]),
    ],
)
def test_a_flag_is_obeyed(run, data, flags, steps, validated):
    assert train(run, *data, *flags) == 0
    assert checkpoint(run)["global_step"] == summary(run)["steps"] == steps
    assert [int(row["step"]) for row in curves(run) if "validation/loss" in row] == validated


class Ids(Callback):
    seen = []  # noqa: RUF012

    def on_train_batch_start(self, trainer, module, batch, _):
        self.seen.append(batch.ids.tolist())


def test_overfitting_repeats_the_same_batches(run, data):
    spy = f"callbacks._target_={__name__}.Ids"
    assert train(run, *data, "+trainer.overfit_batches=2", spy) == 0
    assert Ids.seen[-4:-2] == Ids.seen[-2:]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["+trainer.enable_checkpointing=false"], "would lose the trained weights"),
        (["+trainer.val_check_interval=100"], "val_check_interval"),
        (["callbacks=early_stopping", "callbacks.early_stopping.monitor=loss"], "validation/loss"),
        (["callbacks={_target_:torch.nn.ReLU}"], "not a ReLU"),
    ],
)
def test_or_refused_with_the_reason(run, data, capsys, flags, message):
    assert train(run, *data, *flags) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "logger",
    [
        ["logger={_target_:pytorch_lightning.loggers.CSVLogger,save_dir:'${run_dir}'}"],
        ["logger=[{_target_:pytorch_lightning.loggers.CSVLogger,save_dir:'${run_dir}'}]"],
        ["logger._target_=pytorch_lightning.loggers.CSVLogger", "+logger.save_dir=${run_dir}"],
    ],
)
def test_any_lightning_logger(run, data, logger):
    assert train(run, *data, *logger) == 0
    with (run / "lightning_logs" / "version_0" / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    theirs = [float(row["train/loss"]) for row in rows if row["train/loss"]]
    assert theirs == [float(row["train/loss"]) for row in curves(run)]
    assert float(rows[-1]["summary/linear_top1"]) == summary(run)["linear_top1"]


def test_mlflow_beside_tensorboard(run, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert train(run, *data, "logger=[mlflow,tensorboard]", "logger.mlflow.run_name=first") == 0
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (logged,) = client.search_runs([client.get_experiment_by_name("contrastive").experiment_id])
    assert (logged.info.run_name, logged.info.status) == ("first", "FINISHED")
    assert logged.data.params["head/temperature"] == "0.2"
    assert logged.data.metrics["summary/linear_top1"] == summary(run)["linear_top1"]
    assert len(client.get_metric_history(logged.info.run_id, "train/loss")) == 8
    assert b"train/loss" in next((run / "tensorboard").iterdir()).read_bytes()


def test_a_batch_survives_ddps_move_to_the_device():
    ids = torch.arange(4)
    batch = Batch(Pixels.of(torch.zeros(4, 3, 8, 8, dtype=torch.uint8)), ids, ids)
    ((moved,),), _ = _to_kwargs((batch.to("meta"),), {}, torch.device("meta"), False)
    assert moved.items.aspect.is_cpu
    assert Views(8)(moved.items)[0].is_meta


def test_another_order_of_augmentations_is_another_run(run, data, tmp_path, capsys):
    steps = {name: {"_target_": f"contrastive.augment.{name}"} for name in ("Flip", "Solarize")}
    (tmp_path / "augment").mkdir()

    def train_with(order):
        config = {"defaults": ["_views", "_self_"], "steps": {name: steps[name] for name in order}}
        (tmp_path / "augment" / "own.yaml").write_text(yaml.dump(config, sort_keys=False))
        return train(run, *data, "--config-dir", str(tmp_path), "augment=own", "resume=true")

    assert (train_with(steps), train_with(reversed(steps))) == (0, 1)
    assert "augment.steps were in the order Flip, Solarize" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change", ["trainer.precision=bf16-mixed", "+trainer.benchmark=true", "micro_batch_size=2"]
)
def test_what_only_changes_rounding_may_change_on_resuming(run, data, capsys, change):
    assert train(run, *data, "trainer.precision=32-true", "trainer.max_steps=3") == 0
    assert train(run, *data, "trainer.precision=32-true", change, "resume=true") == 0
    assert f"Notice: {change.strip('+').partition('=')[0]} goes from" in capsys.readouterr().out


@pytest.mark.parametrize("stop", [4, 5])
@pytest.mark.parametrize(
    "flag", ["trainer.log_every_n_steps=3", "+trainer.accumulate_grad_batches=3"]
)
def test_resuming_at_and_after_an_epochs_end(run, tmp_path, data, stop, flag):
    settings = *data, "epochs=4", "method=moco", flag
    assert train(run, *settings, fault("Signal", stop, number=int(SIGTERM))) == 143
    assert train(run, *settings, "resume=true") == train(tmp_path / "whole", *settings) == 0
    assert_same_state(run, tmp_path / "whole")
    assert curves(run) == curves(tmp_path / "whole")


class Hide(Callback):
    def __init__(self, step, folder):
        self.step, self.folder = step, folder

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            os.rename(self.folder, f"{self.folder}.gone")  # noqa: PTH104


def test_a_file_that_vanishes_is_named_and_the_step_before_is_saved(run, tmp_path, capsys):
    data = *photo_folder(tmp_path / "photos", each=10), "data.cache=none", "data.workers=0"
    hide = f"callbacks={{_target_:{__name__}.Hide,step:3,folder:{tmp_path / 'photos'}}}"
    assert train(run, *data, hide) == 1
    assert ".png" in capsys.readouterr().err
    assert (checkpoint(run)["global_step"], summary(run)["status"]) == (3, "failed")


class Break(Callback):
    def on_before_backward(self, trainer, *_):
        if trainer.global_step == 5:
            raise RuntimeError("it broke")


def test_a_fault_in_mid_step_saves_the_step_before_exactly(run, tmp_path, data):
    with pytest.raises(RuntimeError, match="it broke"):
        train(run, *data, f"callbacks._target_={__name__}.Break")
    assert train(tmp_path / "five", *data, "trainer.max_steps=5") == 0
    assert_same_state(run, tmp_path / "five")


def test_a_rate_too_small_to_learn_is_warned_of(run):
    settings = "optimizer.lr=1e-12", "epochs=10", "logger=none", "monitor.pictures=false"
    assert main(["train", "data.subset=300", *settings, f"run_dir={run}"]) == 0
    assert any("nothing was learned" in text.lower() for text in summary(run)["warnings"])
