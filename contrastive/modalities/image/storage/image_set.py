"""One split's images, ready to be drawn in batches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from contrastive.modalities.image.batch import Batch
from contrastive.modalities.image.storage.layout import take
from contrastive.modalities.image.storage.store import Store, Stream


class ImageSet:
    """N images, such as one split. `images[indices]` is the `Batch` of those positions."""

    def __init__(
        self,
        store: Store,
        rows: Tensor,
        aspects: Tensor,
        labels: Tensor,
        workers: int | None = None,
    ) -> None:
        self._store = store
        self.rows = rows  # (N,) int64, each image's position in its source
        self.aspects = aspects  # (N,) float32
        self.labels = labels  # (N,) int64, -1 where unknown
        self.workers = workers  # loader processes for any pass over them; None is automatic

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Tensor | Sequence[int]) -> Batch:
        ids = torch.as_tensor(indices, dtype=torch.int64)
        rows = self.rows[ids]
        store = self._store
        pixels = take(store, rows) if isinstance(store, Tensor) else store[rows]
        return Batch(pixels, self.aspects[ids], self.labels[ids], ids)

    def subset(self, indices: Tensor | Sequence[int]) -> "ImageSet":
        """The images at these positions, or under this mask. No pixels are copied."""
        ids = indices if isinstance(indices, Tensor) else torch.tensor(indices, dtype=torch.int64)
        return ImageSet(
            self._store, self.rows[ids], self.aspects[ids], self.labels[ids], self.workers
        )

    @property
    def in_memory(self) -> bool:
        return isinstance(self._store, Tensor)

    @property
    def streamed(self) -> bool:
        """Whether every access decodes images, so that loader workers pay off."""
        return isinstance(self._store, Stream)
