"""Tagged rows, and the problem they pose to a head. Tags stand in for diagonals and offsets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from contrastive import distributed

STORED = 1023  # the view number of rows from a queue or bank; real views count from 0


@dataclass(frozen=True, eq=False)
class Rows:
    """N unit vectors with their tags."""

    z: Tensor  # (N, D)
    group: Tensor  # (N,) rows of one group attract: an image, or a class
    source: Tensor  # (N,) which view of which image
    log_q: Tensor | None = None  # (N,) log noise probability relative to uniform

    @classmethod
    def tag(cls, z: Tensor, group: Tensor, image: Tensor, view: Tensor | int) -> Self:
        """Normalise and tag embeddings, in float32 or, when given it, float64."""
        z = z.to(torch.promote_types(z.dtype, torch.float32))
        return cls(normalize(z, dim=1), group, image * (STORED + 1) + view)

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        log_q = None
        if any(part.log_q is not None for part in parts):
            log_q = torch.cat(
                [p.z.new_zeros(len(p)) if p.log_q is None else p.log_q for p in parts]
            )
        return cls(
            torch.cat([part.z for part in parts]),
            torch.cat([part.group for part in parts]),
            torch.cat([part.source for part in parts]),
            log_q,
        )

    @property
    def image(self) -> Tensor:
        return self.source // (STORED + 1)

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, index: slice | Tensor) -> Self:
        return self._map(lambda field: field[index])

    def detach(self) -> Self:
        return replace(self, z=self.z.detach())

    def gathered(self) -> Self:
        """The rows of all processes, with gradient."""
        return self._map(distributed.gather) if distributed.world_size() > 1 else self

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        log_q = None if self.log_q is None else change(self.log_q)
        return type(self)(change(self.z), change(self.group), change(self.source), log_q)


@dataclass(frozen=True, eq=False)
class Problem:
    """Anchors, each to tell its positives from its negatives.

    positive = a target of the same group and another source
    negative = a noise row of another group
    """

    anchors: Rows
    targets: Rows
    noise: Rows
    positives: int | None  # how many each anchor has; None where class labels decide
    shared: bool = False  # the other processes of the run hold more anchors

    def candidates(self) -> Rows:
        """The targets, then the noise; once only where they are the same rows."""
        return self.targets if self.noise is self.targets else Rows.cat([self.targets, self.noise])

    def masks(self, anchors: Rows, candidates: Rows) -> tuple[Tensor, Tensor]:
        """The positives and the negatives of some anchors among `candidates()`, each (B, M)."""
        same = anchors.group[:, None] == candidates.group
        positive = same & (anchors.source[:, None] != candidates.source)
        negative = ~same
        positive[:, len(self.targets) :] = False
        negative[:, : len(candidates) - len(self.noise)] = False
        return positive, negative

    def total(self, value: Tensor) -> Tensor:
        """Sum a value over the processes that share the problem."""
        return distributed.total(value) if self.shared else value

    def mean(self, values: Tensor, counted: Tensor) -> Tensor:
        """The mean of (N,) values over the `counted` anchors, or 0 if there are none.

        In a shared problem it is the average of this over the processes that is the mean.
        """
        shares = distributed.world_size() if self.shared else 1
        return torch.where(counted, values, 0).sum() * shares / self.total(counted.sum()).clamp(1)
