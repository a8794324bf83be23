"""A batch of pairs, as the data modules hand it to the learner."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from contrastive.modalities.image.batch import Batch
from contrastive.runtime.devices import to_device


class Features(NamedTuple):
    """What a frozen encoder made of some items, standing in for them."""

    values: Tensor  # (N, D)

    def to(self, device: torch.device | str) -> "Features":
        return Features(to_device(self.values, device))


Items = Batch | list[str] | Tensor | Features  # images; texts or ids; vectors; any, encoded already


@dataclass
class PairBatch:
    """N pairs, and H hard negatives. Equal items have equal numbers, in every batch of a run."""

    query: Items
    key: Items  # the N keys, then the H hard negatives
    query_ids: Tensor  # (N,) int64, each query's number among the distinct queries
    key_ids: Tensor  # (N,) int64
    ids: Tensor  # (N,) int64, each pair's position in its split
    negative_ids: Tensor | None = None  # (H,), numbered like keys; None if no batch has any

    def to(self, device: torch.device | str) -> "PairBatch":
        return self._map(
            "to",
            lambda part: to_device(part, device) if isinstance(part, Tensor) else part.to(device),
        )

    def pin_memory(self) -> "PairBatch":
        """Called by a DataLoader with `pin_memory=True`."""
        return self._map("pin_memory", lambda part: part.pin_memory())

    def _map(self, method: str, change: Callable[[Any], Any]) -> "PairBatch":
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{n: change(p) for n, p in parts.items() if hasattr(p, method)})
