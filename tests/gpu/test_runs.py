"""Short runs on the GPU, through the command line."""

import warnings

import pytest
import torch
from pytorch_lightning import Callback

from contrastive.encoders import load_encoder
from contrastive.precision import auto_precision
from tests import runs
from tests.learners import METHODS

CUDA = ["trainer.accelerator=cuda", "trainer.precision=auto", "tf32=true"]
EXACT = ["trainer.accelerator=cuda", "trainer.precision=32-true", "tf32=false"]


@pytest.fixture
def data(tmp_path):
    return runs.npz_data(tmp_path, 30)


def weights(run):
    return runs.checkpoint(run)["state_dict"]


def losses(run):
    return [float(row["train/loss"]) for row in runs.curves(run) if "train/loss" in row]


@pytest.mark.parametrize("method", METHODS)
def test_a_short_run_matches_the_cpus(tmp_path, data, method):
    settings = [*data, f"method={method}", "optimizer=sgd", "optimizer.lr=0.01", "epochs=1"]
    assert runs.train(tmp_path / "cpu", *settings) == 0
    assert runs.train(tmp_path / "gpu", *settings, *EXACT) == 0
    assert losses(tmp_path / "gpu") == pytest.approx(losses(tmp_path / "cpu"), rel=5e-3)


@pytest.mark.parametrize("precision", ["auto", "16-mixed"])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, data, precision):
    settings = [*data, *CUDA, f"trainer.precision={precision}", "method=moco", "optimizer=lars"]
    assert runs.train(tmp_path / "whole", *settings) == 0
    assert runs.train(tmp_path / "parts", *settings, "trainer.max_steps=5") == 0
    assert runs.train(tmp_path / "parts", *settings, "resume=true") == 0
    torch.testing.assert_close(*map(weights, (tmp_path / "parts", tmp_path / "whole")))


def test_the_defaults_learn_the_digits_and_open_on_a_cpu(tmp_path):
    assert runs.main(["train", "logger=none", "epochs=30", f"run_dir={tmp_path}"]) == 0
    recorded = runs.checkpoint(tmp_path)["run"]["settings"]
    assert recorded["trainer"]["precision"] == auto_precision("cuda")
    summary = runs.summary(tmp_path)
    assert summary["five_shot_top1"] > summary["baselines"]["untrained"]["five_shot_top1"] + 0.02
    assert load_encoder(tmp_path)(torch.zeros(2, 3, 8, 8, dtype=torch.uint8)).is_cpu


class ForbidWaiting(Callback):
    """Makes CUDA itself raise at any synchronisation in the second and third steps."""

    def on_train_batch_start(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if trainer.global_step in (1, 2) else "default")

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    "setting", [*(f"method={name}" for name in METHODS), "head=nce", "micro_batch_size=2"]
)
def test_a_step_never_waits_for_the_gpu(tmp_path, data, setting):
    if auto_precision("cuda") == "16-mixed":
        data += ["optimizer=adamw"]  # the loss scaler waits for an optimiser that is not fused
    watch = "+trainer.callbacks=[{_target_:tests.gpu.test_runs.ForbidWaiting}]"
    steps = "trainer.max_steps=4", "trainer.log_every_n_steps=4"
    with warnings.catch_warnings(action="ignore"):  # that the debug mode is a prototype
        assert runs.train(tmp_path / "run", *data, *CUDA, *steps, watch, setting) == 0


def test_a_compiled_run_matches_the_eager_one(tmp_path, data):
    settings = [*data, *EXACT, "optimizer=sgd", "optimizer.lr=0.01", "epochs=1"]
    assert runs.train(tmp_path / "eager", *settings) == 0
    assert runs.train(tmp_path / "compiled", *settings, "compile=true") == 0
    assert weights(tmp_path / "compiled").keys() == weights(tmp_path / "eager").keys()
    assert losses(tmp_path / "compiled") == pytest.approx(losses(tmp_path / "eager"), rel=5e-3)


def test_running_out_of_memory_names_the_remedy(tmp_path, capsys):
    settings = [*runs.npz_data(tmp_path, 100), *CUDA, "encoder=resnet50", "data.image_size=224"]
    settings += ["batch_size=64", "trainer.max_steps=1"]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(3e9 / torch.cuda.mem_get_info()[1])
    try:
        assert runs.train(tmp_path / "whole", *settings, "micro_batch_size=null") == 1
        assert "micro_batch_size" in capsys.readouterr().err
        assert runs.train(tmp_path / "parts", *settings, "micro_batch_size=auto") == 0
        assert "encoded with micro_batch_size=" in capsys.readouterr().out
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
