"""Which items each step sees: a pure function of the seed, the epoch and the rank."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, Self

import torch
from torch import Tensor

from contrastive.data.shards.samples import Samples
from contrastive.errors import UserError
from contrastive.seeds import derive_generator

AUTO_SAMPLES = 4
ENOUGH_POSITIVES = 0.75  # the share of anchors below which `auto` balances the batches

Draw = tuple[int, int]  # a class, and how many of its items to take


@dataclass(frozen=True)
class BatchOrder:
    """The batches of a run, which can begin at any of them.

    Each epoch is a new shuffle. Its last, partial batch is dropped, so every batch is whole and no
    item is in a batch twice.
    """

    samples: int  # how many rows there are
    batch_size: int  # on each rank
    seed: int
    ranks: int = 1

    @classmethod
    def fitted(cls, samples: int, batch_size: int, seed: int, ranks: int, **more: Any) -> Self:
        """With the batch cut down to the data, if that is smaller."""
        if samples < 2 * ranks:
            raise UserError(
                f"Training needs two rows for each process, {2 * ranks} in all, but there are "
                f"{samples}. Add data, or use fewer devices."
            )
        return cls(samples, min(batch_size, samples // ranks), seed, ranks, **more)

    @property
    def per_epoch(self) -> int:
        return self.samples // (self.batch_size * self.ranks)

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
        places = torch.arange(steps * self.ranks * self.batch_size) % self.samples
        order = self._shuffled("covering")[places].view(steps, self.ranks, self.batch_size)
        return list(map(torch.clone, order[:, rank]))

    def _shuffled(self, epoch: int | str) -> Tensor:
        return torch.randperm(self.samples, generator=derive_generator(self.seed, "order", epoch))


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
        return torch.cat(list(self._stretch(epoch, 0, self.samples)))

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


@dataclass(frozen=True, kw_only=True)
class BalancedOrder(BatchOrder):
    """Batches of P classes with `samples_per_class` items each (Hermans, Beyer and Leibe 2017).

    Classes take turns in random order, so each is drawn equally often. A smaller class gives what
    it has, and a class gives a second group only once the batch holds every class. Items without
    a label, or alone in their class, have the share of each batch that they have of the data. An
    epoch has as many batches as a plain one, and no item is in a batch twice.
    """

    labels: Tensor = field(compare=False, repr=False)  # (samples,), -1 where unknown or hidden
    samples_per_class: int

    def __post_init__(self) -> None:
        samples, whole = self.samples_per_class, self.batch_size * self.ranks
        if type(samples) is not int or samples < 1:
            raise UserError(
                f"samples_per_class is {samples!r}. Use auto, null or a whole number, such as 4."
            )
        if 2 * samples > whole:
            raise UserError(
                f"samples_per_class={samples} leaves no room for a second class in a batch of "
                f"{whole}. Use {whole // 2} or less, or raise batch_size."
            )
        if not _class_sizes(self.labels).numel():
            raise UserError(
                "samples_per_class needs labels, and no class has two training items. Use class "
                "folders or a label column, or set samples_per_class=null."
            )

    def _shuffled(self, epoch: int | str) -> Tensor:
        if isinstance(epoch, str):  # a queue or bank is filled with every item alike
            return super()._shuffled(epoch)
        classes, sizes = _pooled(self.labels)
        shuffled = super()._shuffled(epoch)
        members = shuffled[classes[shuffled].argsort(stable=True)]
        generator = derive_generator(self.seed, "classes", epoch)
        drawn, counts = torch.tensor(list(self._draws(sizes.tolist(), generator))).T
        drawn = drawn.repeat_interleave(counts)
        # The nth item drawn from a class is its nth member, going round and round.
        in_order, places = drawn.sort(stable=True)
        nth = torch.empty_like(drawn)
        nth[places] = torch.arange(len(drawn)) - torch.searchsorted(in_order, in_order)
        return members[(sizes.cumsum(0) - sizes)[drawn] + nth % sizes[drawn]]

    def _draws(self, sizes: list[int], generator: torch.Generator) -> Iterator[Draw]:
        """The draws that fill an epoch's batches. Class 0 is the pool of `_pooled`."""
        samples, whole, pool = self.samples_per_class, self.batch_size * self.ranks, sizes[0]
        waiting: list[int] = []  # the classes whose turn is still to come, the next one last
        pooled = 0
        for batch in range(1, self.per_epoch + 1):
            due = samples * round((batch * whole * pool / self.samples - pooled) / samples)
            due = min(max(due, 0, whole - (self.samples - pool)), pool, whole)
            pooled += due
            room, taken = whole - due, Counter[int]()
            while room:
                if not waiting:
                    waiting = (torch.randperm(len(sizes) - 1, generator=generator) + 1).tolist()
                    waiting.sort(key=taken.__getitem__, reverse=True)
                label = waiting.pop()
                count = min(samples, room, sizes[label] - taken[label])
                taken[label] += count
                room -= count
                yield label, count
            yield 0, due


@dataclass(frozen=True, kw_only=True)
class SetOrder(BatchOrder):
    """Each batch comes from one set, on all ranks, so that its negatives are of that set too.

    An epoch has every set's whole batches, in random order. A set that is smaller than a batch is
    one short batch, unless it has fewer than two rows for each rank.
    """

    sets: Tensor = field(compare=False, repr=False)  # (samples,) each row's set

    @classmethod
    def over(cls, sets: Tensor, batch_size: int, seed: int, ranks: int) -> Self:
        """With the batch cut down to the largest set, if that is smaller."""
        size = min(batch_size, int(sets.bincount().max()) // ranks)
        return cls.fitted(len(sets), size, seed, ranks, sets=sets)

    @cached_property
    def per_epoch(self) -> int:
        return sum(steps for steps, _ in self._shapes())

    def batches(self, first: int, rank: int) -> Iterator[Tensor]:
        first_epoch, skipped = divmod(first, self.per_epoch)
        for epoch in count(first_epoch):
            shuffled, batches = self._shuffled(epoch), list[Tensor]()
            for number, (steps, size) in enumerate(self._shapes()):
                rows = shuffled[self.sets[shuffled] == number][: steps * self.ranks * size]
                batches += rows.view(steps, self.ranks, size)[:, rank]
            generator = derive_generator(self.seed, "sets", epoch)
            for place in torch.randperm(len(batches), generator=generator)[skipped:].tolist():
                yield batches[place].clone()
            skipped = 0

    def _shapes(self) -> Iterator[tuple[int, int]]:
        """For each set, its batches in an epoch and their size on each rank."""
        for rows in (self.sets.bincount() // self.ranks).tolist():
            size = min(self.batch_size, rows)
            yield (rows // size if size > 1 else 0), size


def share_with_positives(labels: Tensor, batch_size: int) -> float:
    """The share of labelled items that meet another of their class in a random batch.

    Items that are alone in their class are not counted, as no batch could help them.
    """
    sizes = _class_sizes(labels).double()
    if not len(sizes):
        return 1.0
    sizes, classes = sizes.unique(return_counts=True)
    others = torch.arange(len(labels) - 1, len(labels) - batch_size, -1)  # left at each draw
    alone = (1 - (sizes[:, None] - 1) / others).clamp(min=0).prod(1)
    return 1 - float((alone * sizes * classes).sum() / (sizes * classes).sum())


def auto_samples_per_class(labels: Tensor, batch_size: int) -> int | None:
    """What a method with labels needs: None where random batches have enough positives."""
    samples = min(AUTO_SAMPLES, batch_size // 4)
    if samples < 2 or share_with_positives(labels, batch_size) >= ENOUGH_POSITIVES:
        return None
    return samples


def _class_sizes(labels: Tensor) -> Tensor:
    return _pooled(labels)[1][1:]


def _pooled(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each item's class, counted from 1, and the sizes. Class 0 pools those with no positive."""
    numbers = labels.long().clamp(min=-1) + 1
    has_positives = numbers.bincount() > 1
    has_positives[0] = False
    classes = (has_positives.cumsum(0) * has_positives)[numbers]
    return classes, classes.bincount()
