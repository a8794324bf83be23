"""Learning from pairs."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.data.batch import PairBatch
from contrastive.data.pairs.pair_set import ROLES, Column
from contrastive.data.pairs.prepare import PairData
from contrastive.errors import UserError
from contrastive.evaluation.pair_features import device_of, frozen_features, vectors_of
from contrastive.methods.learner import Learner
from contrastive.models.export import export_tower
from contrastive.models.tower import Tower, describe_tower
from contrastive.noise import Bank
from contrastive.runtime.terminal import say
from contrastive.training.tasks.pair_batches import as_pair_batch
from contrastive.training.tasks.pair_evaluation import PairEvaluation
from contrastive.training.tasks.task import Pictures, Task

MAX_FROZEN_ITEMS = 1_000_000  # whose features, a few gigabytes, are kept in memory
TEXTS_CHECKED = {"in memory": 100_000, "in shards": 2_000}


class PairTask(Task):
    learner: Learner
    evaluation: PairEvaluation
    _distinct: list[int | None] = [None, None]  # noqa: RUF012 (queries and keys in training)

    @property
    def encoders(self) -> list[Any]:
        return [tower.encoder for tower in self.learner.towers]

    def attach(self, data: Any) -> None:
        if data is not None and not isinstance(data, PairData):
            raise UserError("Two towers need a table of pairs: PairDataModule, or data=pairs.")
        self.data = data
        log_q = [data and data.correction(role) for role in ROLES]
        self.learner.pairing.correct_for(*log_q)  # type: ignore[operator]
        if data is None:
            return
        for role, encoder in zip(ROLES, self.encoders, strict=True):
            self._fit_encoder(encoder, role, data.train.side(role)[0])
        self._distinct = [int(data.train.side(role)[1].max()) + 1 for role in ROLES]
        self.evaluation = PairEvaluation(self.learner.towers, data)

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self._distinct = checkpoint["distinct_items"]

    def allocate(self, items: int) -> None:
        self.learner.allocate(items, *self._distinct)

    def start(self, datamodule: Any) -> None:
        """Encode each item of a frozen tower once, unless augmentation makes it differ."""
        if self.data is None:
            return
        columns = {}
        for side, (role, tower) in enumerate(zip(ROLES, self.learner.towers, strict=True)):
            column = self.data.train.side(role)[0]
            is_fixed = tower.encoder.frozen and not self.learner.views.augments(side)
            if is_fixed and column.kind in ("image", "text") and len(column) <= MAX_FROZEN_ITEMS:
                features = frozen_features(tower, column, self.data.cache)
                columns[role] = replace(column, values=features)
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
        return as_pair_batch(batch, self.encoders, first_id).to(device_of(self.learner))

    def plan(self, batch: PairBatch, generator: torch.Generator) -> Any:
        return self.learner.views.plan(batch, generator)

    def predict(self, batch: PairBatch) -> tuple[Tensor, Tensor]:
        """The unit vectors of the queries and of the keys, each (N, d)."""
        queries, keys = map(vectors_of, self.learner.towers, (batch.query, batch.key))
        return queries, keys[: len(queries)]

    def describe(self) -> dict[str, Any]:
        query, key = self.learner.towers
        towers = {"query": describe_tower(query, "learner.network.")}
        towers["key"] = (
            towers["query"] if key is query else describe_tower(key, "learner.key_network.")
        )
        return {"towers": towers, "distinct_items": self._distinct}

    def export(self, folder: Path) -> list[Path]:
        towers = dict(zip(self.learner.towers, ROLES, strict=True))  # a shared one once
        paths = [folder / f"{role}.safetensors" for role in towers.values()]
        for network, path in zip(towers, paths, strict=True):
            export_tower(Tower(network.encoder, network.projector), path)
        return paths

    def validation_loss(self, batch: PairBatch, generator: torch.Generator) -> Tensor:
        return self.learner(batch, self.plan(batch, generator), generator, in_batch=True).loss

    def validate(self, probe: nn.Module | None) -> dict[str, float]:
        return self.evaluation.validate() if self.data else {}

    def geometry(self) -> dict[str, float]:
        return self.evaluation.label_free() if self.data else {}

    def validation_cost(self) -> float:
        return self.evaluation.cost() if self.data else 0

    def baseline(self) -> Any:
        unchanging = {id(encoder): encoder for encoder in self.encoders if encoder.frozen}
        return copy.deepcopy(self.learner.towers, unchanging)

    def evaluate(self, baseline: Any) -> dict[str, Any]:
        return self.evaluation.results(baseline)

    def facts(self) -> dict[str, Any]:
        return self.evaluation.facts() if self.data else {}

    def objective(self, asked: str) -> str:
        return self.evaluation.objective(asked) if self.data else asked

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        return self.evaluation.warnings(results) if self.data else iter(())

    def pictures(self, results: Mapping[str, Any] | None) -> Pictures:
        return self.evaluation.pictures() if self.data else iter(())

    def _fit_encoder(self, encoder: Any, role: str, column: Column) -> None:
        if encoder.kind != column.kind and (encoder.kind != "custom" or column.images):
            raise UserError(
                f"The {role} encoder takes {encoder.kind} inputs, but {column.heading} holds "
                f"{column.kind}s. Give it an encoder of that kind, or set {role}_kind."
            )
        if column.source is not None:
            momentum = self.learner.momentum
            if encoder is not self.encoders[0]:
                momentum = self.learner.key_momentum
            for own in [encoder, *([momentum.network.encoder] if momentum else [])]:
                own.adapt(column.source.pixel_format)
        elif column.kind == "vector":
            encoder.prepare(column[torch.tensor([0])])  # refuses vectors of another width
        elif column.kind == "text":
            most = TEXTS_CHECKED["in memory" if isinstance(column.names, list) else "in shards"]
            for notice in encoder.notices(column[torch.arange(min(len(column), most))]):
                say(f"Notice: under {column.heading}, {notice}")
