"""What each tower is given of a batch of pairs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import Features, Items, PairBatch
from contrastive.modalities.image.augment.crop import CenterCrop
from contrastive.modalities.image.augment.views import Pipeline, View, Views
from contrastive.modalities.image.batch import Batch
from contrastive.runtime.devices import to_device


class PairViews:
    """Two views of each pair: its query, and its key with the hard negatives after the keys.

    Args:
        encoders: of the queries and of the keys; the same one twice for a shared tower.
        augment: for images. Without it they are only resized and cropped at the centre.
    """

    full = 2

    def __init__(self, encoders: Sequence[Any], augment: Views | None = None) -> None:
        self.encoders = encoders
        self.pipelines = [
            None if encoder.kind != "image"
            else Pipeline({}, encoder.image_size) if augment is None
            else augment.pipelines[side % augment.full]
            for side, encoder in enumerate(encoders)
        ]  # fmt: skip

    def __len__(self) -> int:
        return self.full

    def augments(self, side: int) -> bool:
        """Whether training sees anything other than what evaluation does, of this side's items."""
        if (pipeline := self.pipelines[side]) is None:
            return False
        is_plain = type(pipeline.crop) is CenterCrop and not (
            pipeline.flip.p or pipeline.operations
        )
        return not is_plain or pipeline.size != self.encoders[side].image_size

    def plan(self, batch: PairBatch, generator: torch.Generator) -> list[View]:
        """The queries' view and the keys'. A shared text tower gets one view that holds both.

        That tower encodes texts in groups of like length, which are fuller with both columns.
        """
        query, key, device = batch.query, batch.key, batch.ids.device
        is_shared = self.encoders[0] is self.encoders[1] and self.encoders[0].kind == "text"
        if is_shared and isinstance(query, list) and isinstance(key, list):
            return [self._view(0, query + key, generator, device)]
        return [self._view(0, query, generator, device), self._view(1, key, generator, device)]

    def _view(self, side: int, items: Items, generator: torch.Generator, device: Any) -> Any:
        if isinstance(items, Features):
            return lambda rows: Features(items.values[rows])
        if isinstance(items, Batch) and (pipeline := self.pipelines[side]):
            return pipeline.plan(items, generator)
        inputs = items if isinstance(items, Tensor) else self.encoders[side].prepare(items)
        return (to_device(inputs, device) if isinstance(inputs, Tensor) else inputs).__getitem__
