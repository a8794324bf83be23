"""One stored row for each item (Wu et al. 2018)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.heads.rows import STORED, Problem, Rows
from contrastive.noise.source import Stored
from contrastive.runtime.devices import to_device


class Bank(Stored):
    """A memory bank of negatives, with one embedding (row) for each training item.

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
        size: int = 4096,
        momentum: float = 0.5,
        weights: Sequence[float] | Tensor | str | None = None,
        with_batch: bool | None = None,
    ) -> None:
        super().__init__(size, with_batch)
        if not 0 <= momentum < 1:
            raise UserError(f"The bank's momentum must be at least 0 and below 1, not {momentum}.")
        self.momentum = momentum
        self._weights = None if weights is None else _read_weights(weights)

    def allocate(self, width: int, images: int) -> None:
        self._reserve(images, width)
        log_q = None
        if self._weights is not None:
            if self._weights.shape != (images,):
                raise UserError(
                    f"The bank needs one weight for each of the {images} training items, "
                    f"but noise.weights has shape {tuple(self._weights.shape)}."
                )
            self._cumulative = self._weights.cumsum(0) / self._weights.sum()
            log_q = (self._weights / self._weights.mean()).log().to(self.z.dtype)
        self.register_buffer("log_q", log_q)

    def rows(self, images: Tensor) -> Rows:
        """A copy of these items' rows."""
        return Rows(self.z, self.group, self.source, self.log_q)[images]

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
        targets, noise = (
            replace(x, log_q=log_q[x.image]) for x in (offered.targets, offered.noise)
        )
        return replace(offered, targets=targets, noise=noise)

    def store(self, keys: Rows) -> None:
        # Of an item's several keys take the last, since racing writes would have no fixed winner.
        images, order = keys.image.sort(stable=True)
        keys = keys[order[torch.searchsorted(images, keys.image, right=True) - 1]]
        # Rows start at 0, so an item's first key is stored as it is.
        z = self.momentum * self.z[keys.image] + (1 - self.momentum) * keys.z
        self._write(keys.image, Rows.tag(z, keys.group, keys.image, STORED))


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
