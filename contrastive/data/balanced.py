"""Class-balanced batches: P classes with K items each (Hermans, Beyer and Leibe 2017)."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from contrastive.data.order import BatchOrder
from contrastive.errors import UserError
from contrastive.seeds import derive_generator

AUTO_SAMPLES = 4
ENOUGH_POSITIVES = 0.75  # the share of anchors below which `auto` balances the batches

Draw = tuple[int, int]  # a class, and how many of its items to take


@dataclass(frozen=True, kw_only=True)
class BalancedOrder(BatchOrder):
    """Each batch, over all ranks together, has `samples_per_class` items of each of its classes.

    Classes take turns in random order, so each is drawn equally often. A smaller class gives what
    it has, and a class gives a second group only once the batch holds every class. Items without
    a label, or alone in their class, have the share of each batch that they have of the data. An
    epoch has as many batches as a plain one, and no item is in a batch twice.
    """

    labels: Tensor = field(compare=False, repr=False)  # (images,), -1 where unknown or hidden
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
            due = samples * round((batch * whole * pool / self.images - pooled) / samples)
            due = min(max(due, 0, whole - (self.images - pool)), pool, whole)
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
