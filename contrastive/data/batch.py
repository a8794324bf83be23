"""The batch that a data module hands to the learner, whatever its rows hold."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from contrastive.devices import to_device

Items = Any  # what a column gives for N items: a list of texts, a matrix, a batch of images


@dataclass
class Movable:
    """Tensors that go to a device together. It is no tuple, whose every tensor DDP would move."""

    on_cpu: ClassVar[tuple[str, ...]] = ()  # the fields that stay behind

    def to(self, device: torch.device | str) -> Self:
        return self._map(lambda tensor: to_device(tensor, device))

    def pin_memory(self) -> Self:
        """Called by a DataLoader with `pin_memory=True`."""
        return self._map(lambda tensor: tensor.pin_memory())

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        def changed(part: Any) -> Any:
            if isinstance(part, dict):
                return {name: changed(value) for name, value in part.items()}
            if isinstance(part, Movable):
                return part._map(change)
            return change(part) if isinstance(part, Tensor) else part

        names = (one.name for one in fields(self) if one.name not in self.on_cpu)
        return replace(self, **{name: changed(getattr(self, name)) for name in names})


@dataclass
class Features(Movable):
    """What a frozen encoder made of some items, standing in for them."""

    values: Tensor  # (N, D)

    def __getitem__(self, rows: Tensor | slice) -> "Features":
        return Features(self.values[rows])


@dataclass
class Batch(Movable):
    """N rows. Their positives are views of their items or, if there are any, their `partners`."""

    items: Items  # the queries, in a batch of pairs
    labels: Tensor  # (N,) int64, -1 where unknown
    ids: Tensor  # (N,) int64, each row's position in its split
    extras: dict[Any, Any] = field(default_factory=dict)  # "group", "score", or a loader's fields
    # (N,) int64, the same in every batch of a run. Rows of one column that share a tag are
    # positives, and None says that none do. In pairs, a tag is an item's number in its column.
    tags: Tensor | None = None
    partners: "Batch | None" = None  # the keys of pairs; or for each row, one of its positives
    negatives: Tensor | None = None  # (H,) the tags of hard negatives, which follow the N `items`

    @property
    def sides(self) -> list["Batch"]:
        return [self] if self.partners is None else [self, self.partners]
