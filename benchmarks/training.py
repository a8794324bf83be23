"""Images a second in training: ours, a lightly script, and the bare network with no data at all.

python benchmarks/training.py CIFAR_FOLDER

All train the default small_cnn and projector with AdamW on two 32 px views of 256 images.
"""

import sys
from collections.abc import Callable, Iterable
from itertools import islice, repeat
from typing import Any

import torch
from measuring import DEVICE, now, train
from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.utils.data import DataLoader

from contrastive.encoders import MLP, small_cnn
from contrastive.training.allocator import keep_freed_memory

BATCH, WARM_UP = 256, 5
STEPS_OF_OURS = 200  # enough to take in one validation, as in a long run


class Clock(Callback):
    """Wall time from step to step, so that logging and validation count."""

    times: list[float] = []  # noqa: RUF012

    def on_train_batch_start(self, *_: Any) -> None:
        self.times.append(now())


def rate(times: list[float]) -> float:
    return BATCH * (len(times) - WARM_UP - 1) / (times[-1] - times[WARM_UP])


def loop(batches: Iterable[list[Tensor]], loss: Callable[..., Tensor], steps: int) -> float:
    network = nn.Sequential(small_cnn(32).backbone, MLP(512, [256], 64))
    network.to(DEVICE, memory_format=torch.channels_last)
    optimizer, times = torch.optim.AdamW(network.parameters(), fused=True), []
    for views in islice(batches, steps):
        optimizer.zero_grad()
        inputs = (view.to(DEVICE, memory_format=torch.channels_last) for view in views)
        loss(*map(network, inputs)).backward()
        optimizer.step()
        times.append(now())
    return rate(times)


def bare() -> float:
    view = torch.randn(BATCH, 3, 32, 32).to(DEVICE, memory_format=torch.channels_last)
    noise = torch.randn(BATCH, 64, device=DEVICE)  # out of reach, so gradients stay ordinary
    return loop(
        repeat([view, view]),
        lambda a, b: (a - noise).square().mean() + (b + noise).square().mean(),
        50,
    )


def lightly(folder: str, workers: int) -> float:
    from lightly.data import LightlyDataset
    from lightly.loss import NTXentLoss
    from lightly.transforms import SimCLRTransform

    transform = SimCLRTransform(32, cj_strength=0.5, min_scale=0.3, gaussian_blur=0.0)
    dataset = LightlyDataset(f"{folder}/train", transform=transform)
    loader = DataLoader(dataset, BATCH, shuffle=True, drop_last=True, num_workers=workers)
    return loop((views for views, *_ in loader), NTXentLoss(0.2), 30)


def ours(folder: str) -> tuple[float, float]:
    """The rate, and the share of the time that went on monitoring."""
    summary = train(
        "data=folder",
        f"data.root={folder}",
        "evaluation.baselines=false",
        "logger.mode=offline",
        f"trainer.max_steps={STEPS_OF_OURS}",
        f"+trainer.callbacks=[{{_target_:{__name__}.Clock}}]",
    )
    wall = (Clock.times[-1] - Clock.times[0]) * STEPS_OF_OURS / (STEPS_OF_OURS - 1)
    return rate(Clock.times), 1 - summary["seconds"] / wall


def main(folder: str) -> None:
    keep_freed_memory()  # as in a run; the others gain from it too
    before, (our_rate, monitoring), after = bare(), ours(folder), bare()
    bare_rate = (before + after) / 2
    peer = {workers: lightly(folder, workers) for workers in (0, torch.get_num_threads())}
    print(f"bare network {bare_rate:7,.0f} images/s")
    print(f"ours         {our_rate:7,.0f} images/s, {our_rate / bare_rate:.0%} of that")
    print(f"  of which logging and validation took {monitoring:.1%}")
    for workers, value in peer.items():
        print(f"lightly      {value:7,.0f} with {workers} workers: ours is {our_rate / value:.1f}x")


if __name__ == "__main__":
    main(sys.argv[1])
