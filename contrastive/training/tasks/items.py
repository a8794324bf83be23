"""Learning from single items: from their views, and from the rows that are their positives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import ItemBatch
from contrastive.data.items import Data
from contrastive.errors import UserError
from contrastive.evaluation.probes import can_probe
from contrastive.modalities.modality import modality_of
from contrastive.modalities.views import Augmented, View
from contrastive.models.tower import Model, describe_encoder
from contrastive.noise import Bank
from contrastive.training.tasks.item_evaluation import ItemEvaluation
from contrastive.training.tasks.task import Task


class ItemTask(Task):
    @property
    def encoder(self) -> Any:
        return self.learner.network.encoder

    @property
    def models(self) -> Mapping[str, Model]:
        return {"encoder": self.encoder}

    def attach(self, data: Any) -> None:
        if data is not None and not isinstance(data, Data):
            raise UserError(
                "Pairs need an encoder for each side. Pass key_encoder=, which for two columns of "
                "one kind may be the same encoder."
            )
        super().attach(data)
        self.learner.take_positives(False, None)
        if data is None:
            return
        self.learner.take_positives(
            data.has_positives, getattr(data.train.positives, "spans", None)
        )
        if self.learner.uses_labels and not can_probe(data):
            raise UserError(
                "This method needs labels of two or more classes, and the data has none. "
                "Use class folders or a label column, or method=simclr."
            )
        self._adapt(0, data.column, "data.kind")
        self.evaluation = ItemEvaluation(self.encoder, self.learner.views, data)

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        if self.data is None and (saved := checkpoint.get("encoder")):
            for encoder in self._copies_of(0):
                encoder.adapt_as(saved)

    def as_batch(self, batch: Any, first_id: int, training: bool) -> Any:
        if not isinstance(batch, ItemBatch):
            needs_ids = training and isinstance(self.learner.noise, Bank)
            return modality_of(self.encoder.kind).batch(batch, self.encoder, first_id, needs_ids)
        if training and batch.partners is not None and len(self.learner.views) == 1:
            return replace(batch.partners, ids=batch.ids)  # to meet the row's own place in the bank
        return batch

    def plan(self, batch: Any, generator: torch.Generator) -> list[View]:
        """Every second view is of the rows' partners, if they have any."""
        plans = []
        for rows in (batch, batch.partners)[: 1 + (batch.partners is not None)]:
            inputs = self.encoder.inputs_of(rows.items, batch.ids.device)
            plans.append(
                inputs
                if isinstance(inputs, Augmented)
                else self.learner.views.plan(inputs, generator)
            )
        return [plans[view % len(plans)][view] for view in range(len(plans[0]))]

    def validation_loss(self, batch: Any, generator: torch.Generator) -> Tensor:
        views = self.plan(batch, generator)[: min(2, self.learner.views.full)]
        views += self.plan(batch.partners or batch, generator)[-1:] if len(views) == 1 else []
        return self.learner.loss_of_views(batch, views)

    def predict(self, batch: Any) -> Tensor:
        """(N, D) features, as `load_encoder` gives them."""
        return self.encoder.encode_batch(batch.items)

    def describe(self) -> dict[str, Any]:
        return describe_encoder(self.encoder)

    def probe_classes(self) -> int:
        return len(self.data.classes) if self.data and can_probe(self.data) else 0
