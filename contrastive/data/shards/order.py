"""An order of batches that reads few places on the disk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Self

import torch
from torch import Tensor

from contrastive.data.order import BatchOrder
from contrastive.data.shards.samples import Samples
from contrastive.seeds import derive_generator


@dataclass(frozen=True, kw_only=True)
class ShardOrder(BatchOrder):
    """Shuffles blocks of neighbouring samples, then the samples within a window of blocks.

    A block is a few megabytes of a tar file, or a row group, so a window mixes many shards even if
    they are sorted by class. Each rank takes an equal stretch of the epoch and reads only its own
    windows, however uneven the shards are. Only one window's order is in memory at a time.
    """

    bounds: Tensor  # (B + 1,) each block's first item, and the number of items
    window_blocks: int

    @classmethod
    def over(cls, samples: Samples, rows: Tensor, batch_size: int, seed: int, ranks: int) -> Self:
        """For the items at the ascending positions `rows` of `samples`."""
        ends = torch.cat([samples.blocks, torch.tensor([len(samples)])])
        bounds = torch.searchsorted(rows, ends.to(rows.dtype)).unique_consecutive()
        window = samples.window_blocks
        return cls.fitted(len(rows), batch_size, seed, ranks, bounds=bounds, window_blocks=window)

    def batches(self, first: int, rank: int) -> Iterator[Tensor]:
        first_epoch, skipped = divmod(first, self.per_epoch)
        size, share = self.batch_size, self.per_epoch * self.batch_size
        for epoch in count(first_epoch):
            waiting = torch.empty(0, dtype=torch.int64)
            for items in self._stretch(epoch, rank * share + skipped * size, (rank + 1) * share):
                waiting = torch.cat([waiting, items])
                whole = len(waiting) // size * size
                # Copies: a view would take the whole window along to a worker.
                yield from map(torch.clone, waiting[:whole].view(-1, size))
                waiting = waiting[whole:]
            skipped = 0

    def _shuffled(self, epoch: int | str) -> Tensor:
        return torch.cat(list(self._stretch(epoch, 0, self.images)))

    def _stretch(self, epoch: int | str, start: int, stop: int) -> Iterator[Tensor]:
        """The items from `start` to `stop` of an epoch's order, a window at a time."""
        sizes = self.bounds.diff()
        blocks = torch.randperm(len(sizes), generator=derive_generator(self.seed, "blocks", epoch))
        end = 0
        for number, window in enumerate(blocks.tensor_split(-(-len(sizes) // self.window_blocks))):
            lengths = sizes[window]
            begin, end = end, end + int(lengths.sum())
            if start < end and begin < stop:
                shifts = self.bounds[window] - (lengths.cumsum(0) - lengths)
                items = shifts.repeat_interleave(lengths) + torch.arange(end - begin)
                generator = derive_generator(self.seed, "window", epoch, number)
                items = items[torch.randperm(len(items), generator=generator)]
                yield items[max(start - begin, 0) : stop - begin]
