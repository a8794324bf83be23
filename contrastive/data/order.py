"""Which items each step sees: a pure function of the seed, the epoch and the rank."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.seeds import derive_generator


@dataclass(frozen=True)
class BatchOrder:
    """The batches of a run, which can begin at any of them.

    Each epoch is a new shuffle. Its last, partial batch is dropped, so every batch is whole and no
    item is in a batch twice.
    """

    images: int  # or pairs
    batch_size: int  # on each rank
    seed: int
    ranks: int = 1

    @classmethod
    def fitted(cls, images: int, batch_size: int, seed: int, ranks: int, **more: Any) -> Self:
        """With the batch cut down to the data, if that is smaller."""
        if images < 2 * ranks:
            raise UserError(
                f"Training needs two rows for each process, {2 * ranks} in all, but there are "
                f"{images}. Add data, or use fewer devices."
            )
        return cls(images, min(batch_size, images // ranks), seed, ranks, **more)

    @property
    def per_epoch(self) -> int:
        return self.images // (self.batch_size * self.ranks)

    def batches(self, first: int, rank: int) -> Iterator[Tensor]:
        """This rank's item numbers in each batch from the run's `first` on, without end."""
        first_epoch, skipped = divmod(first, self.per_epoch)
        for epoch in count(first_epoch):
            order = self._shuffled(epoch)[: self.per_epoch * self.ranks * self.batch_size]
            # Copies: a view would take the whole order along to a worker.
            yield from map(torch.clone, order.view(self.per_epoch, self.ranks, -1)[skipped:, rank])
            skipped = 0

    def covering(self, wanted: int, rank: int) -> list[Tensor]:
        """Whole batches with at least `wanted` items in all, and no repeat before every item."""
        steps = -(-wanted // (self.batch_size * self.ranks))
        places = torch.arange(steps * self.ranks * self.batch_size) % self.images
        order = self._shuffled("covering")[places].view(steps, self.ranks, self.batch_size)
        return list(map(torch.clone, order[:, rank]))

    def _shuffled(self, epoch: int | str) -> Tensor:
        return torch.randperm(self.images, generator=derive_generator(self.seed, "order", epoch))
