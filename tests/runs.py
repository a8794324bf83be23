"""Tiny runs through the real command line, and faults to inject into them."""

import csv
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pytorch_lightning import Callback

from contrastive.cli.main import main
from tests.warm_python import FRESH_PYTHON

ROOT = Path(__file__).parents[1]
TINY = [
    "encoder=plain_cnn",
    "encoder.channels=[4,8]",
    "encoder.strides=[2,2]",
    "projector.hidden=[8]",
    "projector.out_width=4",
    "data.image_size=8",
    "batch_size=4",
    "epochs=2",
    "trainer.accelerator=cpu",
    "trainer.precision=32-true",
    "trainer.log_every_n_steps=1",
]
QUIET = ["logger=none", "monitor.pictures=false", "evaluation.baselines=false"]


def noise_images(count, seed=0, shape=(8, 8, 3)):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), dtype=np.uint8)


def npz_data(folder, count=20, labels=True, seed=0):
    """Overrides for `count` images; with labels, a fifth of them become the test split."""
    arrays = {"labels": np.arange(count) % 2} if labels else {}
    np.savez(folder / "images.npz", images=noise_images(count, seed), **arrays)
    return ["data=npz", f"data.root={folder / 'images.npz'}"]


def photo_folder(root, classes=("cat", "dog"), each=8):
    """Pictures of mixed shapes, each class with its own tint."""
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for i in range(each):
            pixels = noise_images(1, 100 * number + i, (12 + i, 30 - 2 * i, 3))[0] // 2
            pixels[..., number % 3] += 120
            Image.fromarray(pixels).save(root / name / f"{i}.png")
    return ["data=folder", f"data.root={root}"]


def arguments(run, *overrides):
    own = any(text.startswith(("encoder=", "init_from=")) for text in overrides)
    tiny = [text for text in TINY if not (own and text.startswith("encoder"))]
    quiet = QUIET[1:] if any(text.startswith("logger=") for text in overrides) else QUIET
    return ["train", *tiny, *quiet, *small_noise(overrides, 6), *overrides, f"run_dir={run}"]


def small_noise(overrides, size):
    """The override of the stored negatives' number, for a command that has such a thing."""
    given = dict(text.lstrip("+").partition("=")[::2] for text in overrides)
    has_store = re.search(r"moco\b|instance_discrimination", given.get("method", ""))
    has_store = re.search("queue|bank", given["noise"]) if "noise" in given else has_store
    is_open = (has_store and "noise.size" not in given) or "nnclr" in given.get("method", "")
    return [f"recipe.noise_size={size}"] if is_open else []


def train(run, *overrides):
    """The exit status of a tiny run in this process."""
    return main(arguments(run, *overrides))


def spawn(*words, launcher=(), fresh=False, **options):
    """The command in a process of its own, which can import the tests' modules.

    If `fresh`, it and its ranks start with nothing imported, as a user's do.
    """
    return subprocess.Popen(
        [FRESH_PYTHON if fresh else sys.executable, *launcher, "-m", "contrastive", *words],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        stdin=subprocess.DEVNULL,
        text=True,
        **options,
    )


def finish(process):
    """(exit status, output)."""
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    return process.returncode, output


def summary(run):
    return json.loads((run / "summary.json").read_text())


def checkpoint(run):
    return torch.load(run / "checkpoints" / "last.ckpt", weights_only=True)


def curves(run):
    """metrics.csv without its timings."""
    with (run / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [{k: v for k, v in row.items() if v and not k.startswith("speed/")} for row in rows]


def assert_same_state(one, other):
    one, other = checkpoint(one), checkpoint(other)
    assert one["global_step"] == other["global_step"]
    torch.testing.assert_close(one["state_dict"], other["state_dict"], rtol=0, atol=0)


def fault(kind, step, **settings):
    """The override that adds one of the callbacks below."""
    fields = {"_target_": f"tests.runs.{kind}", "step": step, **settings}
    return "+trainer.callbacks=[{" + ",".join(f"{k}:{v}" for k, v in fields.items()) + "}]"


class Signal(Callback):
    """In the middle of step number `step`, signal this process, or all of its group."""

    def __init__(self, step, number, rank=0, times=1, group=False):
        self.step, self.number, self.rank, self.times, self.group = step, number, rank, times, group

    def on_before_backward(self, trainer, *_):
        if trainer.global_step + 1 == self.step and trainer.global_rank == self.rank:
            for _ in range(self.times):
                os.kill(0 if self.group else os.getpid(), self.number)
                time.sleep(0.05)


class Poison(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, module, *_):
        if trainer.global_step + 1 == self.step:
            next(module.learner.network.parameters()).data.fill_(torch.nan)


def with_dropout():
    """A user's own backbone."""
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(3, 6, 3),
        nn.BatchNorm2d(6),
        nn.Dropout(0.2),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
    )


def own_encoder(folder):
    """Arguments that select `with_dropout` from a config folder of the user's."""
    (folder / "conf" / "encoder").mkdir(parents=True, exist_ok=True)
    (folder / "conf" / "encoder" / "mine.yaml").write_text("_target_: tests.runs.with_dropout\n")
    return ["--config-dir", str(folder / "conf"), "encoder=mine"]
