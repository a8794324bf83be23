"""One split's rows of a single column, ready to be drawn in batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import ItemBatch
from contrastive.data.positives import Positives


@dataclass(eq=False)
class ItemSet:
    """N rows, such as one split. `items[indices]` is the batch of those positions."""

    column: Any  # a `Column`
    rows: Tensor  # (N,) int64, each one's position in its listing
    numbers: Tensor  # (N,) int64, each one's item in `column`
    labels: Tensor  # (N,) int64, -1 where unknown
    extras: dict[str, Tensor] = field(default_factory=dict)  # as in `ItemBatch`
    positives: Positives | None = None
    draws_partners: bool = False  # whether a batch holds a positive for each row

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Tensor | Sequence[int]) -> Any:
        batch = self._batch(ids := torch.as_tensor(indices, dtype=torch.int64))
        if self.positives and self.draws_partners:
            batch.partners = self._batch(self.positives.draw(ids))
        return batch

    def subset(self, indices: Tensor | Sequence[int]) -> "ItemSet":
        """The rows at these positions, or under this mask. No item is copied."""
        ids = indices if isinstance(indices, Tensor) else torch.tensor(indices, dtype=torch.int64)
        parts = {name: getattr(self, name)[ids] for name in ("rows", "numbers", "labels")}
        positives = self.positives and self.positives[ids]
        return replace(self, **parts, extras=self._extras(ids), positives=positives)

    @property
    def columns(self) -> Sequence[Any]:
        """What a loader asks where the items are held, and how many workers they want."""
        return [self.column]

    def _batch(self, ids: Tensor) -> ItemBatch:
        tags = self.positives.tags[ids] if self.positives else None
        return ItemBatch(
            self.column[self.numbers[ids]], self.labels[ids], ids, self._extras(ids), tags
        )

    def _extras(self, ids: Tensor) -> dict[str, Tensor]:
        return {name: values[ids] for name, values in self.extras.items()}
