"""Batches, as the data modules hand them to the learner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.runtime.devices import to_device

Items = Any  # what a column gives for N items: a list of texts, a matrix, a batch of images
ID_KEYS = ("id", "index", "idx")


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
class ItemBatch(Movable):
    """N rows with one item each."""

    items: Items
    labels: Tensor  # (N,) int64, -1 where unknown
    ids: Tensor  # (N,) int64, each row's position in its split
    extras: dict[str, Tensor] = field(default_factory=dict)  # each (N,): "group", "score"
    tags: Tensor | None = None  # (N,) rows with one tag are positives; None where each is alone
    partners: "ItemBatch | None" = None  # for each row, one of its positives


@dataclass
class PairBatch(Movable):
    """N pairs, and H hard negatives. Equal items have equal numbers, in every batch of a run."""

    query: Items
    key: Items  # the N keys, then the H hard negatives
    query_ids: Tensor  # (N,) int64, each query's number among the distinct queries
    key_ids: Tensor  # (N,) int64
    ids: Tensor  # (N,) int64, each pair's position in its split
    negative_ids: Tensor | None = None  # (H,), numbered like keys; None if no batch has any
    extras: dict[str, Tensor] = field(default_factory=dict)  # each (N,): "label", "group", "score"

    @property
    def labels(self) -> Tensor:
        """(N,) int64, -1 where unknown."""
        return self.extras.get("label", torch.full_like(self.ids, -1))


def unpack(given: Any, key: str, is_items: Callable[[Any], bool]) -> tuple[Any, Any, Any]:
    """The items, labels and ids of a user's own batch: items, a tuple of those three, or a dict."""
    if isinstance(given, Mapping):
        if key not in given:
            raise UserError(f"A dict batch needs the key {key!r}, and has only {list(given)}.")
        ids = next((given[name] for name in ID_KEYS if name in given), None)
        return given[key], given.get("label"), ids
    if isinstance(given, Sequence) and not all(map(is_items, given)):
        items, labels, ids, *_ = *given, None, None
        return items, labels, ids
    return given, None, None


def labels_and_ids(labels: Any, ids: Any, counted: Tensor, needs_ids: bool) -> dict[str, Any]:
    """The `labels`, `ids` and `tags` of a user's own batch. `counted` stands in for missing ids."""

    def is_numbers(value: Any) -> bool:
        is_column = isinstance(value, Tensor) and value.shape == counted.shape
        return is_column and not value.is_floating_point()

    if needs_ids and not is_numbers(ids):
        raise UserError(
            "The bank keeps a row for each item, so it needs stable ids, and this loader has "
            "none. Have the data set return (item, label, index), or use one of the data modules."
        )
    return {
        # Other labels, such as names or boxes, are read by nothing here.
        "labels": labels.long() if is_numbers(labels) else torch.full_like(counted, -1),
        "ids": ids.long() if is_numbers(ids) else counted,
        # Ids may repeat. The loss can look for that only on the CPU, where it costs no wait.
        "tags": ids.long() if is_numbers(ids) and not ids.is_cpu else None,
    }
