"""What each tower is given of a batch of pairs."""

from collections.abc import Sequence
from typing import Any

import torch

from contrastive.data.batch import Features, Items, PairBatch
from contrastive.data.pairs.pair_set import ROLES
from contrastive.modalities.modality import modality_of
from contrastive.modalities.views import View


class PairViews:
    """Two views of each pair: its query, and its key with the hard negatives after the keys.

    Args:
        encoders: of the queries and of the keys; the same one twice for a shared tower.
        augment: views, for the sides whose kind they suit. The others are not augmented.
    """

    full = 2

    def __init__(self, encoders: Sequence[Any], augment: Any = None) -> None:
        self.encoders = encoders
        self.pipelines = [
            modality_of(encoder.kind).pipeline(augment, encoders, side)
            for side, encoder in enumerate(encoders)
        ]

    def __len__(self) -> int:
        return self.full

    def augments(self, side: int) -> bool:
        return bool(self.pipelines[side].changes(self.encoders[side]))

    def plan(self, batch: PairBatch, generator: torch.Generator) -> list[View]:
        """The queries' view and the keys', or one that holds both if a shared tower prefers it."""
        query, key, device = batch.query, batch.key, batch.ids.device
        at_once = self.encoders[0] is self.encoders[1] and self.encoders[0].reads_both_sides_at_once
        at_once = at_once and self._sided(0) is self._sided(1)  # unless their prompts differ
        if at_once and isinstance(query, list) and isinstance(key, list):
            return [self._view(0, query + key, generator, device)]
        return [self._view(0, query, generator, device), self._view(1, key, generator, device)]

    def _view(self, side: int, items: Items, generator: torch.Generator, device: Any) -> Any:
        if isinstance(items, Features):
            return items.__getitem__
        return self.pipelines[side].plan(self._sided(side).inputs_of(items, device), generator)

    def _sided(self, side: int) -> Any:
        return self.encoders[side].for_side(ROLES[side])
