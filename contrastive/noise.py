"""Where an anchor's negatives come from: the batch, a queue or a memory bank."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.heads.rows import STORED, Problem, Rows
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import Recorded


class Noise(Recorded, nn.Module):
    """The base class of sources of negatives. Drawing negatives never changes its state."""

    capacity = 0  # how many encoded items it needs before the first step

    def configure(self, momentum: bool, max_stale_ratio: float = math.inf) -> None:
        """Called once, when the model is built.

        Args:
            momentum: whether the targets change slowly, as a momentum encoder's do.
            max_stale_ratio: the head's limit on stored negatives for each in-batch negative,
                which applies if there is no momentum encoder.
        """

    def allocate(self, width: int, items: int) -> None:
        """Make room for embeddings of this width, from a data set of this many items."""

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


class Queue(Stored):
    """A MoCo-style queue of negatives: the last `size` keys (He et al. 2020).

    An item's own earlier keys are never used as its negatives.
    """

    def __init__(self, size: int = Recipe.noise_size, with_batch: bool | None = None) -> None:
        super().__init__(size, with_batch)
        self._pushed = 0  # kept on the host, so that no step waits for the device

    def allocate(self, width: int, items: int) -> None:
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


class Bank(Stored):
    """A memory bank of negatives, with one embedding for each training item (Wu et al. 2018).

    Each step samples `size` rows with replacement, and all anchors share them.

    Args:
        momentum: row = normalise(momentum * row + (1 - momentum) * key).
        weights: one positive number for each training item, or a .npy file of them. Rows are
            drawn in proportion, and carry log_q = log(weight / mean weight).
        with_batch: whether the rows are added to the in-batch negatives, or replace them. By
            default they replace them only if the keys come from a momentum encoder.
    """

    log_q: Tensor | None

    def __init__(
        self,
        size: int = Recipe.noise_size,
        momentum: float = 0.5,
        weights: Sequence[float] | Tensor | str | None = None,
        with_batch: bool | None = None,
    ) -> None:
        super().__init__(size, with_batch)
        if not 0 <= momentum < 1:
            raise UserError(f"The bank's momentum must be at least 0 and below 1, not {momentum}.")
        self.momentum = momentum
        self._weights = None if weights is None else _read_weights(weights)

    def allocate(self, width: int, items: int) -> None:
        self._reserve(items, width)
        log_q = None
        if self._weights is not None:
            if self._weights.shape != (items,):
                raise UserError(
                    f"The bank needs one weight for each of the {items} training items, "
                    f"but noise.weights has shape {tuple(self._weights.shape)}."
                )
            self._cumulative = self._weights.cumsum(0) / self._weights.sum()
            log_q = (self._weights / self._weights.mean()).log().to(self.z.dtype)
        self.register_buffer("log_q", log_q)

    def rows(self, items: Tensor) -> Rows:
        """A copy of these items' rows."""
        return Rows(self.z, self.group, self.source, self.log_q)[items]

    def supply(self, problem: Problem, generator: torch.Generator) -> Problem:
        size = self._usable(self.size, problem)
        if self._weights is None:
            drawn = torch.randint(self.capacity, (size,), generator=generator)
        else:
            u = torch.rand(size, generator=generator, dtype=torch.float64)
            drawn = torch.searchsorted(self._cumulative, u).clamp(max=self.capacity - 1)
        offered = self._offer(problem, self.rows(to_device(drawn, self.z.device)))
        if self.log_q is None:
            return offered
        log_q = self.log_q
        if self.joins_batch:  # the noise is a mixture of uniform batch rows and weighted bank rows
            log_q = torch.log1p(log_q.expm1() * size / len(offered.noise))
        # A positive has a noise probability too: its item's.
        targets, noise = (replace(x, log_q=log_q[x.item]) for x in (offered.targets, offered.noise))
        return replace(offered, targets=targets, noise=noise)

    def store(self, keys: Rows) -> None:
        # Of an item's several keys take the last, since racing writes would have no fixed winner.
        items, order = keys.item.sort(stable=True)
        keys = keys[order[torch.searchsorted(items, keys.item, right=True) - 1]]
        # Rows start at 0, so an item's first key is stored as it is.
        z = self.momentum * self.z[keys.item] + (1 - self.momentum) * keys.z
        self._write(keys.item, Rows.tag(z, keys.group, keys.item, STORED))


def _read_weights(weights: Sequence[float] | Tensor | str) -> Tensor:
    try:
        values = np.load(Path(weights).expanduser()) if isinstance(weights, str) else weights
        tensor = torch.as_tensor(values, dtype=torch.float64, device="cpu")
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"noise.weights must be numbers or a .npy file of them: {error}") from error
    if not (tensor.isfinite() & (tensor > 0)).all():
        raise UserError(
            "Every noise weight must be finite and above 0. Raise the ones that are not."
        )
    return tensor
