"""Stored images, ready to be drawn in batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from contrastive.data.item_set import ItemSet
from contrastive.modalities.image.batch import Batch
from contrastive.modalities.image.storage.layout import take
from contrastive.modalities.image.storage.store import Store, Stream


@dataclass
class Stored:
    """All the images of a source. `stored[rows]` is a `Batch` without labels."""

    store: Store
    aspects: Tensor  # (N,) float32

    def __getitem__(self, rows: Tensor) -> Batch:
        return Batch.of(_pixels(self.store, rows), self.aspects[rows])

    @property
    def in_memory(self) -> bool:
        return isinstance(self.store, Tensor)

    @property
    def streamed(self) -> bool:
        return isinstance(self.store, Stream)


class ImageSet(ItemSet):
    """N images, such as one split. `images[indices]` is the `Batch` of those positions."""

    def __init__(
        self,
        store: Store,
        rows: Tensor,
        aspects: Tensor,
        labels: Tensor,
        workers: int | None = None,
        extras: dict[str, Tensor] | None = None,
    ) -> None:
        super().__init__(None, rows, rows, labels, extras or {})
        self._store = store
        self.aspects = aspects  # (N,) float32
        self.workers = workers  # loader processes for any pass over them; None is automatic

    def __getitem__(self, indices: Tensor | Sequence[int]) -> Batch:
        ids = torch.as_tensor(indices, dtype=torch.int64)
        pixels = _pixels(self._store, self.rows[ids])
        return Batch(pixels, self.aspects[ids], self.labels[ids], ids, self._extras(ids))

    def subset(self, indices: Tensor | Sequence[int]) -> "ImageSet":
        """The images at these positions, or under this mask. No pixels are copied."""
        ids = indices if isinstance(indices, Tensor) else torch.tensor(indices, dtype=torch.int64)
        parts = self.rows[ids], self.aspects[ids], self.labels[ids]
        return ImageSet(self._store, *parts, self.workers, self._extras(ids))

    @property
    def columns(self) -> Sequence[Any]:
        return [self]

    @property
    def in_memory(self) -> bool:
        return isinstance(self._store, Tensor)

    @property
    def streamed(self) -> bool:
        """Whether every access decodes images, so that loader workers pay off."""
        return isinstance(self._store, Stream)


def _pixels(store: Store, rows: Tensor) -> Tensor:
    return take(store, rows) if isinstance(store, Tensor) else store[rows]
