"""Fetching batches by their numbers, with worker processes where they pay off."""

import signal
from collections.abc import Generator, Iterable, Iterator, Sized
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from contrastive.runtime.cluster import cores_for_each_process

MOST_WORKERS = 8


def load_batches(
    items: Any, batches: Iterable[Tensor], workers: int | None = None
) -> Generator[Any, None, None]:
    """`items[numbers]` for each batch. By default, only files that need decoding get workers."""
    on_gpu, columns = torch.cuda.is_available(), getattr(items, "columns", [items])
    if workers is None:
        workers = getattr(columns[0], "workers", 0)
    if workers is None:
        worthwhile = any(one.streamed or (on_gpu and not one.in_memory) for one in columns)
        workers = usual_workers() if worthwhile else 0
    yield from fetch(items, batches, workers, pin=on_gpu)


def fetch(items: Any, keys: Iterable[Any], workers: int, pin: bool = False) -> Iterator[Any]:
    """`items[key]` for each key, in order."""
    if workers == 0 or (isinstance(keys, Sized) and len(keys) == 1):  # one would only add its start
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


def _leave_signals_to_parent(worker: int) -> None:
    # Terminals and schedulers signal every process, and the step in progress still needs its data.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
