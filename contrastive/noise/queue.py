"""The keys of the latest steps (He et al. 2020)."""

import torch
from torch import Tensor

from contrastive.heads.rows import Problem, Rows
from contrastive.noise.source import Stored
from contrastive.runtime.devices import to_device


class Queue(Stored):
    """A MoCo-style queue of negatives: the last `size` keys, whatever the batch size.

    An image's own earlier keys are never used as its negatives.
    """

    def __init__(self, size: int = 4096, with_batch: bool | None = None) -> None:
        super().__init__(size, with_batch)
        self._pushed = 0  # kept on the host, so that no step waits for the device

    def allocate(self, width: int, images: int) -> None:
        self._reserve(self.size, width)

    def rows(self) -> Rows:
        """All the embeddings in the queue, in no particular order."""
        return Rows(self.z, self.group, self.source)[: self._pushed]

    def supply(self, problem: Problem, generator: torch.Generator) -> Problem:
        rows = self.rows()
        if (usable := self._usable(len(rows), problem)) < len(rows):
            drawn = torch.randperm(len(rows), generator=generator)[:usable]
            rows = rows[to_device(drawn, self.z.device)]
        return self._offer(problem, rows)

    def store(self, keys: Rows) -> None:
        keys = keys[-self.size :]
        slots = torch.arange(self._pushed, self._pushed + len(keys), device=self.z.device)
        self._write(slots % self.size, keys)
        self._pushed += len(keys)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._pushed)

    def set_extra_state(self, state: Tensor) -> None:
        self._pushed = int(state)
