"""What only a GPU would show: copies on the host, torch's TF32 flags, and a full device."""

from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

from contrastive.devices import to_device
from contrastive.training.callbacks import TF32
from tests import runs
from tests.simulated import SimulatedDevice

ON_CUDA = SimpleNamespace(device=torch.device("cuda"))
TRAINER = SimpleNamespace(strategy=SimpleNamespace(root_device=ON_CUDA.device))


def flags():
    """By the getters that Inductor calls, which raise if they disagree with the newer ones."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    assert matmul.allow_tf32 == (matmul.fp32_precision == "tf32")
    assert cudnn.allow_tf32 == (cudnn.conv.fp32_precision == "tf32")
    return torch.get_float32_matmul_precision(), cudnn.allow_tf32


def test_tf32_leaves_the_older_getters_working():
    before, callback = torch.backends.cuda.matmul.fp32_precision, TF32()
    callback.on_train_batch_start(TRAINER, ON_CUDA)
    assert flags() == ("high", True)
    callback.on_train_batch_end()
    assert flags() == ("highest", True) and torch.backends.cuda.matmul.fp32_precision == before


@pytest.mark.parametrize("ending", ["teardown", "on_exception"])
def test_without_tf32_convolutions_are_in_float32_until_the_end(ending):
    callback = TF32(enabled=False)
    callback.setup(TRAINER, ON_CUDA, stage="fit")
    callback.on_train_batch_start(TRAINER, ON_CUDA)
    callback.on_train_batch_end()
    assert flags() == ("highest", False)
    getattr(callback, ending)()
    assert flags() == ("highest", True)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
def test_pinned_photos_are_sent_without_another_copy(layout):
    pixels = torch.randint(256, (2, 3, 5, 5), dtype=torch.uint8).contiguous(memory_format=layout)
    with SimulatedDevice() as gpu:
        pinned = pixels.pin_memory()
        gpu.take_costs()
        sent = to_device(pinned, gpu.device)
        assert (gpu.costs.bytes_pinned, gpu.costs.pageable_copies) == (0, [])
        assert sent.cpu().equal(pixels)


def test_the_benchmark_has_a_row_for_our_own_run_out_of_memory(tmp_path, monkeypatch, capsys):
    def too_large(_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 784.00 MiB.")

    monkeypatch.syspath_prepend(runs.ROOT / "benchmarks")
    gpu = import_module("gpu")
    monkeypatch.setattr("contrastive.cli.commands.train.run", too_large)
    monkeypatch.setattr(gpu, "FILES", 1)
    monkeypatch.setattr(gpu, "with_peak", lambda work: (work(), 0))
    for other in ("lightly", "without_data"):
        monkeypatch.setattr(gpu, other, lambda *_: 1.0)
    gpu.compare_training(gpu.CASES[0], tmp_path / "photos")
    rows = capsys.readouterr().out.splitlines()[1:]
    assert ["out of memory" in row for row in rows] == [True, True, False, False]
