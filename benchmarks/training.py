"""Images a second in training: ours, a lightly script, and the bare network with no data at all.

python benchmarks/training.py CIFAR_FOLDER

All train the default small_cnn and projector in float32 with AdamW, on two views of 256 images.
"""

import sys
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import torch
from measuring import DEVICE, now, print_table, train
from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.utils.data import DataLoader

from contrastive.encoders import MLP, small_cnn
from contrastive.runtime.allocator import tune_allocator

BATCH, TURN = 256, 10
STEPS_OF_OURS = 200  # enough to take in one validation, as in a long run
STEPS_OF_LIGHTLY = 40


def plain_step(loss: Callable[..., Tensor]) -> Callable[[Iterable[Tensor]], None]:
    network = nn.Sequential(small_cnn(32).backbone, MLP(512, [256], 64))
    network.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)

    def step(views: Iterable[Tensor]) -> None:
        optimizer.zero_grad()
        inputs = (view.to(DEVICE, memory_format=torch.channels_last) for view in views)
        loss(*map(network, inputs)).backward()
        optimizer.step()

    return step


class Turns(Callback):
    """Gives the bare network a turn every few steps, so that drift hits it and the run alike."""

    times: list[tuple[float, float]] = []  # noqa: RUF012  # when each of its turns began and ended

    def __init__(self) -> None:
        noise = torch.randn(BATCH, 64, device=DEVICE)  # out of reach, so gradients stay ordinary
        self.step = plain_step(lambda a, b: ((a - noise).square() + (b + noise).square()).mean())
        self.view = torch.randn(BATCH, 3, 32, 32).to(DEVICE, memory_format=torch.channels_last)

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step % TURN == 1:
            start = now()
            for _step in range(TURN):
                self.step([self.view, self.view])
            self.times.append((start, now()))


def ours(folder: str) -> tuple[float, float, float]:
    """Our rate by the wall clock, the bare rate, and the share of our time spent monitoring."""
    summary = train(
        "data=folder",
        f"data.root={folder}",
        "evaluation.baselines=false",
        "logger.mode=offline",
        "trainer.precision=32-true",
        f"trainer.max_steps={STEPS_OF_OURS + 2}",
        f"+trainer.callbacks=[{{_target_:{__name__}.Turns}}]",
    )
    (_, first_end), *later = Turns.times  # the first turn warms up
    bare = sum(end - start for start, end in later)
    own = later[-1][1] - first_end - bare
    # The run's own clock stops while it monitors, but not while the bare network has its turn.
    stepping = summary["seconds"] - sum(end - start for start, end in Turns.times)
    monitoring = 1 - stepping / (STEPS_OF_OURS + 2) / (own / STEPS_OF_OURS)
    return BATCH * STEPS_OF_OURS / own, BATCH * STEPS_OF_OURS / bare, monitoring


def lightly(folder: str, workers: int, threads: int) -> float:
    from lightly.data import LightlyDataset
    from lightly.loss import NTXentLoss
    from lightly.transforms import SimCLRTransform

    torch.set_num_threads(threads)
    transform = SimCLRTransform(32, cj_strength=0.5, min_scale=0.3, gaussian_blur=0.0)
    dataset = LightlyDataset(f"{folder}/train", transform=transform)
    loader = DataLoader(dataset, BATCH, shuffle=True, drop_last=True, num_workers=workers)
    step, times = plain_step(NTXentLoss(0.2)), []
    for views, *_ in islice(loader, TURN + STEPS_OF_LIGHTLY):
        step(views)
        times.append(now())
    return BATCH * STEPS_OF_LIGHTLY / (times[-1] - times[TURN - 1])


def main(folder: str) -> None:
    tune_allocator()  # as in a run; the others gain from it too
    rate, bare, monitoring = ours(folder)
    rows = [
        ["Ours, images a second", f"{rate:,.0f}"],
        ["As a share of the bare network's rate", f"{rate / bare:.0%}"],
        ["Of our time, logging and validation", f"{monitoring:.1%}"],
    ]
    cores = torch.get_num_threads()
    peers = {
        "without workers": (0, cores),
        "with a worker and a thread for each core": (cores, cores),
        "with a worker for each core, and one thread": (cores, 1),
    }
    for name, (workers, threads) in peers.items():
        rows.append([f"Against lightly {name}", f"{rate / lightly(folder, workers, threads):.1f}x"])
    print_table(["Training", "One run"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
