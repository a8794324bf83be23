"""Learning from pairs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import PairBatch
from contrastive.data.pairs.pair_set import ROLES
from contrastive.data.pairs.prepare import PairData
from contrastive.data.pairs.user_batches import as_pair_batch
from contrastive.errors import UserError
from contrastive.evaluation.features import frozen_features
from contrastive.heads import CoSENT, Sigmoid
from contrastive.models.base import device_of
from contrastive.models.tower import Tower, describe_tower
from contrastive.noise import Bank
from contrastive.training.tasks.pair_evaluation import PairEvaluation
from contrastive.training.tasks.task import Task

MAX_FROZEN_ITEMS = 1_000_000  # whose features, a few gigabytes, are kept in memory
MOST_POPULAR = 5_000


def check_scores(data: PairData) -> None:
    """Refuse pairs that have no order to learn."""
    if (scores := data.train.scores) is None or len(scores.unique()) < 2:
        raise UserError(
            "head=cosent needs training pairs with different scores. Name their column in "
            "data.columns.score and drop data.min_score, or choose another head."
        )


class PairTask(Task):
    evaluation: Any
    _distinct: list[int | None] = [None, None]  # noqa: RUF012 (queries and keys in training)

    @property
    def models(self) -> Mapping[str, Tower]:
        towers = zip(ROLES, self.learner.towers, strict=True)
        return {role: tower.for_side(role) for role, tower in towers}

    def attach(self, data: Any) -> None:
        if data is not None and not isinstance(data, PairData):
            raise UserError("Two towers need a table of pairs: PairDataModule, or data=pairs.")
        super().attach(data)
        pairing: Any = self.learner.pairing
        pairing.correct_for(*(data and data.correction(role) for role in ROLES))
        pairing.share_items(None, None)
        is_shared = self.learner.key_network is None
        pairing.shared_ids = is_shared and data is None
        if data is None:
            return
        for side, (role, column) in enumerate(zip(ROLES, data.train.columns, strict=True)):
            self._adapt(side, column, f"{role}_kind")
        if is_shared and data.matches_copies:
            data.check_shared_tower()
            if torch.isin(*(joint := data.train.joint_numbers())).any():
                pairing.share_items(*joint)
        self._distinct = [int(data.train.side(role)[1].max()) + 1 for role in ROLES]
        self.evaluation = PairEvaluation(self.learner.towers, data, self.learner.narrower.widths)
        if isinstance(self.learner.head, CoSENT):
            self.evaluation.headline = "spearman"
            check_scores(data)

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self._distinct = checkpoint["distinct_items"]

    def allocate(self, items: int) -> None:
        self.learner.allocate(items, *self._distinct)

    def start(self, datamodule: Any) -> None:
        """Encode each item of a frozen tower once, unless augmentation makes it differ."""
        if self.data is None:
            return
        columns = {}
        for side, (role, column) in enumerate(zip(ROLES, self.data.train.columns, strict=True)):
            encoder = self.models[role].encoder
            is_fixed = encoder.frozen and not self.learner.views.augments(side)
            if is_fixed and column.modality.is_costly and len(column) <= MAX_FROZEN_ITEMS:
                features = frozen_features(encoder, column, self.data.cache)
                columns[role] = replace(column, values=features, order=None)
        splits = {name: replace(pairs, **columns) for name, pairs in self.data.splits.items()}
        datamodule.train_set, datamodule.validation_set = splits["train"], splits["validation"]
        self.evaluation.splits = splits

    def as_batch(self, batch: Any, first_id: int, training: bool) -> PairBatch:
        if isinstance(batch, PairBatch):
            return batch
        if training and isinstance(self.learner.noise, Bank):
            raise UserError(
                "The bank keeps a row for each item, so it needs stable ids, and this loader has "
                "none. Use PairDataModule, or a Queue."
            )
        encoders = [tower.encoder for tower in self.learner.towers]
        return as_pair_batch(batch, encoders, first_id).to(device_of(self.learner))

    def plan(self, batch: PairBatch, generator: torch.Generator) -> Any:
        return self.learner.views.plan(batch, generator)

    def validation_loss(self, batch: PairBatch, generator: torch.Generator) -> Tensor:
        return self.learner(batch, self.plan(batch, generator), generator, in_batch=True).loss

    def predict(self, batch: PairBatch) -> tuple[Tensor, Tensor]:
        """The unit vectors of the queries and of the keys, each (N, d)."""
        query, key = self.models.values()
        return query.encode_batch(batch.query), key.encode_batch(batch.key)[: len(batch.ids)]

    def describe(self) -> dict[str, Any]:
        query, key = self.learner.towers
        prefix = "learner.network." if key is query else "learner.key_network."
        query, key = self.models.values()  # a shared tower may have a prompt for each side
        towers = {"query": describe_tower(query, "learner.network.")}
        towers["key"] = towers["query"] if key is query else describe_tower(key, prefix)
        head = self.learner.head
        bias = head.bias.item() if isinstance(head, Sigmoid) else None
        scale = [torch.as_tensor(head.temperature, dtype=torch.float64).item(), bias]
        facts = {"distinct_items": self._distinct, "popular": self._popular(), "scale": scale}
        return {"towers": towers} | facts

    def _popular(self) -> dict[str, int]:
        """The counts of the commonest keys, which `recommend` gives to users without a history."""
        if self.data is None or not self.data.train.has_users:
            return {}
        counts, numbers = self.data.train.counts("key").sort(descending=True, stable=True)
        names = map(self.data.train.key.names.__getitem__, numbers[:MOST_POPULAR].tolist())
        return dict(zip(names, counts[:MOST_POPULAR].tolist(), strict=True))
