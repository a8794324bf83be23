"""The loaders that Lightning is given, with worker processes where those pay off."""

import signal
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from contrastive.data.order import BatchOrder
from contrastive.runtime.cluster import cores_for_each_process

MOST_WORKERS = 8

Fetch = Callable[[Iterable[Tensor]], Generator[Any, None, None]]  # item numbers -> their batches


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


class ResumableLoader:
    """One epoch of `order` at each iteration. Its workers run on across the ends of epochs.

    Args:
        locate: gives the (epoch, batch) to go on from, where a Trainer keeps that count.
    """

    def __init__(
        self,
        fetch: Fetch,
        order: BatchOrder,
        rank: int,
        locate: Callable[[], tuple[int, int]] | None = None,
    ) -> None:
        self.fetch, self.order, self.rank, self.locate = fetch, order, rank, locate
        self.seconds_waited = 0.0
        self._position = 0  # batches since the start of the run
        self._stream: Generator[Any, None, None] | None = None

    def __len__(self) -> int:
        return self.order.per_epoch

    def __iter__(self) -> Iterator[Any]:
        if self.locate:  # asked at the first batch, by when the Trainer has restored its counts
            epoch, batch = self.locate()
            self._seek(epoch * len(self) + batch)
        if self._stream is None:
            self._stream = self.fetch(self.order.batches(self._position, self.rank))
        for _ in range(self._position % len(self), len(self)):
            began = time.perf_counter()
            fetched = next(self._stream)
            self.seconds_waited += time.perf_counter() - began
            self._position += 1
            yield fetched

    def state_dict(self) -> dict[str, int]:
        return {"position": self._position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._seek(state["position"])

    def close(self) -> None:
        """Stop the workers."""
        if self._stream is not None:
            self._stream.close()
        self._stream = None

    def _seek(self, position: int) -> None:
        if position != self._position:
            self.close()
            self._position = position


class FixedLoader:
    """The same batches at each iteration."""

    def __init__(self, fetch: Fetch, batches: Sequence[Tensor]) -> None:
        self.fetch, self.batches = fetch, batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return self.fetch(self.batches)
