"""What every source of noise does, and the simplest one."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.heads.rows import Problem, Rows
from contrastive.runtime.recorded import Recorded


class Noise(Recorded, nn.Module):
    """The base class of sources of negatives. Drawing negatives never changes its state."""

    capacity = 0  # how many encoded images it needs before the first step

    def configure(self, momentum: bool, max_stale_ratio: float = math.inf) -> None:
        """Called once, when the model is built.

        Args:
            momentum: whether the targets change slowly, as a momentum encoder's do.
            max_stale_ratio: the head's limit on stored negatives for each in-batch negative,
                which applies if there is no momentum encoder.
        """

    def allocate(self, width: int, images: int) -> None:
        """Make room for embeddings of this width, from a data set of this many images."""

    def supply(self, problem: Problem, generator: torch.Generator) -> Problem:
        """Take a problem with in-batch negatives, and return it with this source's negatives."""
        return problem

    def store(self, keys: Rows) -> None:
        """Store the detached keys of all processes. It is called once after each step."""


class InBatch(Noise):
    """In-batch negatives. `size` is ignored, so that one sweep can cover all noise sources."""

    def __init__(self, size: int | None = None) -> None:
        super().__init__()


class Stored(Noise):
    """Rows from earlier steps.

    Args:
        with_batch: whether they join the batch's own negatives, or replace them. By default they
            replace them only where the keys come from a momentum encoder. Otherwise positives would
            be fresh and all negatives stale, and the network could win by drifting, not learning.
            The default also keeps to the head's `max_stale_ratio`, by using a sample of the rows.
    """

    z: Tensor
    group: Tensor
    source: Tensor

    def __init__(self, size: int, with_batch: bool | None) -> None:
        super().__init__()
        if not isinstance(size, int) or size < 1:
            raise UserError(f"The noise's size must be a whole number above 0, not {size!r}.")
        self.size, self.with_batch = size, with_batch
        self.joins_batch = bool(with_batch)
        self._max_ratio = math.inf

    def configure(self, momentum: bool, max_stale_ratio: float = math.inf) -> None:
        if self.with_batch is None:
            self.joins_batch = not momentum
            self._max_ratio = math.inf if momentum else max_stale_ratio

    def _reserve(self, capacity: int, width: int) -> None:
        self.capacity = capacity
        self.register_buffer("z", torch.zeros(capacity, width))
        self.register_buffer("group", torch.zeros(capacity, dtype=torch.long))
        self.register_buffer("source", torch.zeros(capacity, dtype=torch.long))

    def _write(self, slots: Tensor, rows: Rows) -> None:
        self.z[slots] = rows.z.to(self.z.dtype)
        self.group[slots] = rows.group
        self.source[slots] = rows.source

    def _usable(self, count: int, problem: Problem) -> int:
        """How many of `count` stored rows may be this problem's noise."""
        return math.ceil(min(count, self._max_ratio * max(1, len(problem.noise))))

    def _offer(self, problem: Problem, rows: Rows) -> Problem:
        return problem.with_negatives(rows) if self.joins_batch else replace(problem, noise=rows)
