"""Precision, TF32, compilation and memory, as the command chooses them."""

from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning import Callback, Trainer

from contrastive import ContrastiveModule
from contrastive.encoders import small_cnn
from contrastive.precision import auto_precision
from contrastive.training.callbacks import CompileEncoders, memory
from tests import runs
from tests.simulated import SimulatedDevice

SHORT = "trainer.max_steps=2"


def callback(name):
    return f"+trainer.callbacks=[{{_target_:tests.accelerators.test_settings.{name}}}]"


def recorded(run):
    return runs.checkpoint(run)["run"]["settings"]


@pytest.mark.parametrize(("major", "expected"), [(7, "16-mixed"), (8, "bf16-mixed")])
def test_cuda_gets_bfloat16_from_ampere_on(monkeypatch, major, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=major))
    assert (auto_precision("cuda:0"), auto_precision("mps")) == (expected, "32-true")


@pytest.mark.parametrize(("native", "expected"), [(False, "32-true"), (True, "bf16-mixed")])
def test_a_run_records_what_auto_came_to(tmp_path, monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    clipped = "+trainer.gradient_clip_val=1.0"  # Lightning refuses it with a fused optimiser
    settings = *runs.npz_data(tmp_path), SHORT, clipped, "trainer.precision=auto"
    assert runs.train(tmp_path / "run", *settings) == 0
    assert recorded(tmp_path / "run")["trainer"]["precision"] == expected


class NoteTF32(Callback):
    seen = None

    def note(self, *_):
        NoteTF32.seen.append(torch.backends.cuda.matmul.fp32_precision == "tf32")

    on_before_backward = on_validation_epoch_end = on_fit_end = note


@pytest.mark.parametrize("wanted", [True, False])
def test_tf32_is_on_in_training_steps_only(tmp_path, wanted):
    NoteTF32.seen = []
    settings = "trainer.accelerator=cuda", "monitor.every_n_steps=1", f"tf32={wanted}"
    settings += *runs.npz_data(tmp_path), "trainer.max_steps=1", callback("NoteTF32")
    with SimulatedDevice():
        assert runs.train(tmp_path / "run", *settings) == 0
    assert NoteTF32.seen == [wanted, False, False]


def test_compiling_changes_neither_the_keys_nor_the_weights():
    graphs, states = [], []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    for callbacks in [CompileEncoders(backend=backend)], []:
        torch.manual_seed(0)
        module = ContrastiveModule(small_cnn(8, channels=[4], strides=[2]))
        batches = torch.utils.data.DataLoader(torch.rand(8, 3, 8, 8), 4)
        flags = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        Trainer(accelerator="cpu", max_epochs=1, callbacks=callbacks, **flags).fit(module, batches)
        assert "forward" not in vars(module.encoder.backbone)
        states.append(module.state_dict())
    assert len(graphs) == 1 and "conv2d" in graphs[0].code
    torch.testing.assert_close(*states)


class RunsOut(Callback):
    error = None

    def on_before_backward(self, *_):
        raise RunsOut.error


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 784.00 MiB."),
        RuntimeError("MPS backend out of memory (MPS allocated: 17.8 GB)."),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 GB."),
    ],
)
def test_running_out_of_memory_names_the_remedy(tmp_path, capsys, error):
    RunsOut.error = error
    assert runs.train(tmp_path / "run", *runs.npz_data(tmp_path), callback("RunsOut")) == 1
    assert "out of memory" in (said := capsys.readouterr().err) and "micro_batch_size" in said


class NoteMicroBatch(Callback):
    def on_train_batch_start(self, trainer, module, *_):
        raise SystemExit(module.learner.micro_batch_size)


@pytest.mark.parametrize(("gigabytes", "expected"), [(24, 64), (80, None)])
def test_resnet50_at_the_default_batch_is_cut_to_fit(tmp_path, monkeypatch, gigabytes, expected):
    # At half the side, a quarter of the 44 GB that 256 images of 224 px keep in float32.
    monkeypatch.setattr(memory, "device_memory", lambda _: gigabytes * 10**9 // 4)
    settings = "encoder=resnet50", "data.image_size=112", "batch_size=256"
    data = runs.npz_data(tmp_path, 256, labels=False)
    with pytest.raises(SystemExit) as stop:
        runs.train(tmp_path / "run", *data, *settings, callback("NoteMicroBatch"))
    assert stop.value.code == expected


def test_measuring_the_memory_leaves_a_run_that_fits_as_it_was(tmp_path):
    settings = *runs.npz_data(tmp_path), *runs.own_encoder(tmp_path), "batch_size=8", "head=nce"
    for size in ("auto", "null"):
        assert runs.train(tmp_path / size, *settings, SHORT, f"micro_batch_size={size}") == 0
    runs.assert_same_state(tmp_path / "auto", tmp_path / "null")
