"""Which images each step sees, and the workers that fetch them."""

import os
import signal
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from contrastive.batch import Batch
from contrastive.data.images.image_set import ImageSet
from contrastive.errors import UserError
from contrastive.seeds import derive_generator

MOST_WORKERS = 8


@dataclass(frozen=True)
class BatchOrder:
    """The batches of a run as a function of the step, so that it can begin at any step.

    Each epoch is a new shuffle. Its last, partial batch is dropped, so every batch is whole and no
    image is in a batch twice.
    """

    images: int
    batch_size: int  # on each rank
    seed: int
    ranks: int = 1
    shift: int = 0  # batches done less steps done; not 0 once the number of ranks has changed

    @classmethod
    def fitted(cls, images: int, batch_size: int, seed: int, ranks: int) -> "BatchOrder":
        """With the batch cut down to the data, if that is smaller."""
        if images < 2 * ranks:
            raise UserError(
                f"Training needs two images for each process, {2 * ranks} in all, but there are "
                f"{images}. Add images, or use fewer devices."
            )
        return cls(images, min(batch_size, images // ranks), seed, ranks)

    @property
    def per_epoch(self) -> int:
        return self.images // (self.batch_size * self.ranks)

    def epochs_after(self, steps: int) -> float:
        return (steps + self.shift) / self.per_epoch

    def steps_for(self, epochs: int) -> int:
        return epochs * self.per_epoch - self.shift

    def continued(self, steps: int, epochs_done: float) -> "BatchOrder":
        """The order of a run that has taken `steps` to get through `epochs_done`."""
        return replace(self, shift=round(epochs_done * self.per_epoch) - steps)

    def batches(self, first_step: int, rank: int) -> Iterator[Tensor]:
        """This rank's image numbers at each step, without end."""
        first_epoch, skipped = divmod(first_step + self.shift, self.per_epoch)
        for epoch in count(first_epoch):
            order = self._shuffled(epoch)[: self.per_epoch * self.ranks * self.batch_size]
            # Copies: a view would take the whole order along to a worker.
            yield from map(torch.clone, order.view(self.per_epoch, self.ranks, -1)[skipped:, rank])
            skipped = 0

    def covering(self, wanted: int, rank: int) -> list[Tensor]:
        """Whole batches with at least `wanted` images in all, and no repeat before every image."""
        steps = -(-wanted // (self.batch_size * self.ranks))
        places = torch.arange(steps * self.ranks * self.batch_size) % self.images
        order = self._shuffled("covering")[places].view(steps, self.ranks, self.batch_size)
        return list(map(torch.clone, order[:, rank]))

    def _shuffled(self, epoch: int | str) -> Tensor:
        return torch.randperm(self.images, generator=derive_generator(self.seed, "order", epoch))


def load_batches(
    images: ImageSet, batches: Iterable[Tensor], workers: int | None = None
) -> Generator[Batch, None, None]:
    """Fetch each batch of image numbers. By default, only files that need decoding get workers."""
    on_gpu = torch.cuda.is_available()
    if workers is None:
        worthwhile = images.streamed or (on_gpu and not images.in_memory)
        workers = usual_workers() if worthwhile else 0
    yield from fetch(images, batches, workers, pin=on_gpu)


def fetch(items: Any, keys: Iterable[Any], workers: int, pin: bool = False) -> Iterator[Any]:
    """`items[key]` for each key, in order."""
    if workers == 0:
        yield from map(items.__getitem__, keys)
        return
    loader = DataLoader(
        items,
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_leave_signals_to_parent,
        generator=torch.Generator(),  # or it would draw on the global one
    )
    iterator: Any = iter(loader)
    try:
        yield from iterator
    finally:
        iterator._shutdown_workers()  # they ignore the SIGTERM that Python would send at exit


def usual_workers() -> int:
    return min(MOST_WORKERS, cores_for_each_process())


def cores_for_each_process() -> int:
    if os.environ.get("SLURM_STEP_NUM_TASKS") == os.environ.get("WORLD_SIZE", "none"):
        return int(os.environ.get("SLURM_CPUS_PER_TASK", 1))  # srun has shared them out already
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def _leave_signals_to_parent(worker: int) -> None:
    # Terminals and schedulers signal every process, and the step in progress still needs its data.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
