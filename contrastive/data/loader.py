"""The loaders that a data module gives to Lightning."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from contrastive.data.order import BatchOrder

Fetch = Callable[[Iterable[Tensor]], Generator[Any, None, None]]  # item numbers -> their batches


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
