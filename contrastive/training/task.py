"""Joining a learner to its data."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import Batch, Features
from contrastive.data.columns import Column
from contrastive.data.module import DataModule
from contrastive.data.prepare import Data
from contrastive.data.split import Side
from contrastive.data.table import ROLES
from contrastive.data.tables.numbering import kind_setting
from contrastive.errors import UserError
from contrastive.evaluation.features import frozen_features
from contrastive.evaluation.probes import can_probe
from contrastive.heads import CoSENT, Sigmoid
from contrastive.methods.learner import Learner
from contrastive.modality import check_kind
from contrastive.models.base import ItemEncoder, device_of
from contrastive.models.export import export_tower
from contrastive.models.freezing import WHOLLY
from contrastive.models.tower import Model, describe_encoder, describe_tower, encoder_of
from contrastive.noise import Bank
from contrastive.recipe import Recipe
from contrastive.runtime.terminal import say
from contrastive.training.results.evaluation import Evaluation, Unmeasured
from contrastive.training.results.items import ItemEvaluation
from contrastive.training.results.pairs import PairEvaluation
from contrastive.training.results.sets import pair_evaluation
from contrastive.training.teacher import Teacher, find_neighbours, frozen_vectors
from contrastive.training.user_batches import item_batch, pair_batch

ITEMS_CHECKED = {False: 100_000, True: 2_000}  # for notices, by whether they are on disk
MAX_FROZEN_ITEMS = 1_000_000  # whose features, a few gigabytes, are kept in memory
MAX_TAUGHT_ROWS = 5_000_000
MOST_POPULAR = 5_000


class Task:
    """A learner and its `data`: a data module's splits, or None with a user's DataLoader.

    Args:
        neighbours: among how many nearest items a positive is drawn; 0 for none.
    """

    def __init__(
        self, learner: Learner, recipe: Recipe, teacher: Teacher | None, neighbours: int
    ) -> None:
        self.learner, self.recipe, self.teacher = learner, recipe, teacher
        self.neighbours = neighbours
        # These two are fixed when training starts, and a checkpoint holds them.
        self.teachers_digest: str | None = None
        self.nearest: Tensor | None = None  # (N, k) each training row's neighbours
        self.has_extra_losses = False  # and so may read a batch's other fields
        self.distinct_items: list[int] = []  # of pairs: how many queries and keys training has
        self.attach(None)

    @property
    def models(self) -> Mapping[str, Model]:
        """What is evaluated, exported and loaded later, by the name of its file."""
        if not self.learner.has_pairs:
            return {"encoder": self.learner.network.encoder}
        towers = zip(ROLES, self.learner.towers, strict=True)
        return {role: tower.for_side(role) for role, tower in towers}

    def attach(self, data: Data | None) -> None:
        """Called before the optimiser is built and the model goes to its device."""
        has_pairs = self.learner.has_pairs
        if data is not None and data.table.has_pairs != has_pairs:
            raise UserError(
                "Two towers need a table of pairs: PairDataModule, or data=pairs."
                if has_pairs
                else "Pairs need an encoder for each side. Pass key_encoder=, which for two "
                "columns of one kind may be the same encoder."
            )
        self.data = data
        self.evaluation: Evaluation = Unmeasured()
        for side, column in enumerate(data.train.columns if data else ()):
            for encoder in self._copies_of(side):
                check_kind(encoder, column, kind_setting(ROLES[side] if has_pairs else "input"))
                encoder.adapt_to(column)
            say_notices(self.learner.towers[side].encoder, column)
        (self._attach_pairs if has_pairs else self._attach_items)(data)
        if data is not None and self.teacher:
            self.teacher.attach(data)

    def check_training(self) -> None:
        """Refuse a new run that cannot do as it was asked, or that could only do harm."""
        data, learner = self.data, self.learner
        if data is None and (self.teacher or self.neighbours):
            raise UserError(
                "A teacher or neighbours need all the training items before the first step. Give "
                "the Trainer one of this package's data modules, in place of a DataLoader."
            )
        has_others = learner.has_pairs or learner.uses_labels or (data and data.has_positives)
        if self.neighbours and (has_others or self.teacher):
            raise UserError(
                "Neighbours are the positives of single items that have no others: no pairs, "
                "column of positives, method that trains on labels, or teacher. Drop one."
            )
        if not (self.teacher or self.neighbours):
            self.evaluation.check_training()
        elif data and len(data.train) > MAX_TAUGHT_ROWS:
            raise UserError(
                f"A teacher or neighbours keep a vector of each of the {len(data.train):,} rows in "
                f"memory. Set data.subset={MAX_TAUGHT_ROWS} or less, or train on views, with "
                "data.positives=none and no teacher."
            )

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Take back what `describe` saved and `allocate` needs."""
        self.distinct_items = checkpoint.get("distinct_items", [])
        self.teachers_digest, self.nearest = checkpoint.get("teacher"), checkpoint.get("neighbours")
        towers = checkpoint.get("towers")
        for side, saved in enumerate([towers[role] for role in ROLES] if towers else [checkpoint]):
            for encoder in self._copies_of(side) if saved.get("encoder") else ():
                if self.data is None or isinstance(encoder, ItemEncoder):  # or the images decide
                    encoder.adapt_as(saved["encoder"])

    def allocate(self, rows: int) -> None:
        """Make room in the queue and bank, for a training set of this size."""
        self.learner.allocate(rows, *self.distinct_items)

    def start(self, datamodule: DataModule, resumes: bool) -> None:
        """Encode the training items with each model that is frozen, once for the whole run."""
        self._start_teacher(resumes)
        if isinstance(self.evaluation, PairEvaluation):
            self._encode_frozen_towers(datamodule, self.evaluation)
        elif self.data is not None:
            self._start_items(datamodule, self.data, resumes)

    def _start_teacher(self, resumes: bool) -> None:
        digest = self.teacher.digest() if self.teacher else None
        if self.learner.is_taught and not self.teacher:
            raise UserError("This module was trained with a teacher. Pass it in again: teacher=...")
        if resumes and digest != self.teachers_digest:
            raise UserError(
                "Cannot resume, because the teacher is not the one that the run began with, or its "
                "weights have changed. Restore it, or start a new run from this one with init_from."
            )
        self.teachers_digest = digest
        if self.teacher and self.data:
            pairing, device = self.learner.pairing, device_of(self.learner)
            tables = (getattr(pairing, f"{role}_contents", None) for role in ROLES)
            joint = [table.cpu() for table in tables if table is not None]
            self.learner.teach(self.teacher.targets(self.data, self.recipe, device, joint))

    def _start_items(self, datamodule: DataModule, data: Data, resumes: bool) -> None:
        """A resumed run has its neighbours, or none: the encoder that found them has moved."""
        encoder, pipelines = self.learner.network.encoder, self.learner.views.pipelines
        # Not the data module's side, where an earlier `fit` may have left its features.
        numbers = data.table.item_numbers(datamodule.train_set.rows)
        items = replace(datamodule.train_set, sides=[Side(data.column, numbers)])
        varies = self.has_extra_losses or any(one.changes(encoder) for one in pipelines)
        is_fixed = encoder.freeze == "adapter" and not varies
        searches = self.neighbours and not resumes
        self.nearest = self.nearest if resumes else None
        if searches or (is_fixed and len(items) <= MAX_FROZEN_ITEMS):
            distinct, places = numbers.unique(return_inverse=True)
            side = Side(data.column.selected(distinct), places)
            features = frozen_vectors(encoder.before_adapter(), side.column, data.cache)
            if searches:
                self.nearest = find_neighbours(encoder, features, side, self.neighbours)
            if is_fixed:
                items = replace(items, sides=[side]).with_features(0, Features(features))
        if self.nearest is not None and len(self.nearest) != len(items):
            raise UserError(
                f"Cannot resume: the run found neighbours among {len(self.nearest):,} rows, and "
                f"the data has {len(items):,}. Restore the data, or start a new run."
            )
        datamodule.train_set = replace(items, neighbours=self.nearest)

    def _encode_frozen_towers(self, datamodule: DataModule, evaluation: PairEvaluation) -> None:
        """Unless augmentation makes an item differ."""
        data, splits = evaluation.data, evaluation.data.splits
        for side, (role, column) in enumerate(zip(ROLES, data.train.columns, strict=True)):
            encoder = encoder_of(self.models[role])
            is_fixed = encoder.freeze in WHOLLY and not self.learner.views.augments(side)
            if is_fixed and column.modality.is_costly and len(column) <= MAX_FROZEN_ITEMS:
                features = frozen_features(encoder.before_adapter(), column, data.cache)
                splits = {name: one.with_features(side, features) for name, one in splits.items()}
        datamodule.train_set, datamodule.validation_set = splits["train"], splits["validation"]
        evaluation.splits = splits

    def as_batch(self, given: Any, first_id: int, training: bool) -> Batch:
        """The learner's batch, from any loader's. Rows without ids are numbered from `first_id`."""
        learner = self.learner
        if isinstance(given, Batch):
            if training and given.partners is not None and len(learner.views) == 1:
                return replace(given.partners, ids=given.ids)  # to meet the row's place in the bank
            return given
        encoders = [tower.encoder for tower in learner.towers]
        needs_ids = training and isinstance(learner.noise, Bank)
        if learner.has_pairs:
            batch = pair_batch(given, encoders, first_id, needs_ids, self.has_extra_losses)
        else:
            needs_labels = training and learner.uses_labels
            batch = item_batch(given, encoders[0], first_id, needs_ids, needs_labels)
        return batch.to(device_of(learner))

    def predict(self, batch: Batch) -> Tensor | tuple[Tensor, ...]:
        """(N, D) features as `load_encoder` gives them, or the queries' and the keys' vectors."""
        sides = zip(self.models.values(), batch.sides, strict=False)
        found = [model.encode_batch(side.items)[: len(batch.ids)] for model, side in sides]
        return tuple(found) if self.learner.has_pairs else found[0]

    def describe(self) -> dict[str, Any]:
        """Plain values for the checkpoint, from which `load_encoder` rebuilds the model."""
        facts: dict[str, Any] = {"teacher": self.teachers_digest, "neighbours": self.nearest}
        if not self.learner.has_pairs:
            return describe_encoder(self.learner.network.encoder) | facts
        prefix = "learner.key_network." if self.learner.key_network else "learner.network."
        query, key = self.models.values()  # a shared tower may have a prompt for each side
        towers = {"query": describe_tower(query, "learner.network.")}
        towers["key"] = towers["query"] if key is query else describe_tower(key, prefix)
        head = self.learner.head
        bias = head.bias.item() if isinstance(head, Sigmoid) else None
        scale = [torch.as_tensor(head.temperature, dtype=torch.float64).item(), bias]
        facts |= {"distinct_items": self.distinct_items, "popular": self._popular(), "scale": scale}
        return {"towers": towers} | facts

    def probe_classes(self) -> int:
        """How many outputs the online probe has; 0 for no probe."""
        has_probe = self.data and not self.learner.has_pairs and can_probe(self.data)
        return len(self.data.outputs) if self.data and has_probe else 0

    def probe_targets(self, batch: Batch) -> Tensor | None:
        """What the online probe learns from a batch, if not its labels."""
        if self.data is None or self.data.table.targets is None:
            return None
        return self.data.standardised(batch.extras["target"])

    def baseline(self) -> list[Model]:
        """A copy of the models as they are now. A frozen encoder will not change, and is shared."""
        encoders = (tower.encoder for tower in self.learner.towers)
        unchanging = {id(encoder): encoder for encoder in encoders if encoder.frozen}
        return copy.deepcopy(list(self.models.values()), unchanging)

    def export(self, folder: Path) -> list[Path]:
        """Write the trained models as .safetensors files, for a dashboard."""
        paths = {model: folder / f"{name}.safetensors" for name, model in self.models.items()}
        for model, path in paths.items():  # a shared tower once
            export_tower(model, path)
        return list(paths.values())

    def _attach_items(self, data: Data | None) -> None:
        positives = data.train.positives if data else None
        spans = positives.spans if positives else None
        self.learner.take_positives(bool(data and data.has_positives), spans)
        if data is None:
            return
        if self.learner.uses_labels and not (can_probe(data) and data.classes):
            raise UserError(
                "This method needs labels of two or more classes, and the data has none. "
                "Use class folders or a label column, or method=simclr."
            )
        data.supervise(self.learner.uses_labels)
        self.evaluation = ItemEvaluation(self.models["encoder"], self.learner.views, data)

    def _attach_pairs(self, data: Data | None) -> None:
        learner, is_shared = self.learner, self.learner.key_network is None
        pairing: Any = learner.pairing
        pairing.correct_for(*(data and data.correction(role) for role in ROLES))
        pairing.share_items(None, None)
        pairing.shared_ids = is_shared and data is None
        if data is None:
            return
        if (
            is_shared
            and data.match_copies
            and torch.isin(*(joint := data.train.joint_numbers())).any()
        ):
            pairing.share_items(*joint)
        self.distinct_items = [int(side.numbers.max()) + 1 for side in data.train.sides]
        self.evaluation = evaluation = pair_evaluation(
            learner.towers, data, learner.matryoshka.widths
        )
        if isinstance(learner.head, CoSENT):
            evaluation.headline = "spearman"
            if (scores := data.train.scores) is None or len(scores.unique()) < 2:
                raise UserError(
                    "head=cosent needs training pairs with different scores. Name their column in "
                    "data.columns.score and drop data.min_score, or choose another head."
                )

    def _popular(self) -> dict[str, int]:
        """The counts of the commonest keys, which `recommend` gives to users without a history."""
        if self.data is None or not self.data.train.has_users:
            return {}
        keys = self.data.train.key
        counts, numbers = keys.counts().sort(descending=True, stable=True)
        names = map(keys.column.names.__getitem__, numbers[:MOST_POPULAR].tolist())
        return dict(zip(names, counts[:MOST_POPULAR].tolist(), strict=True))

    def _copies_of(self, side: int) -> list[Any]:
        """The encoder of a tower, and that of its momentum copy."""
        learner, tower = self.learner, self.learner.towers[side]
        momentum = learner.momentum if tower is learner.network else learner.key_momentum
        return [tower.encoder, *([momentum.network.encoder] if momentum else [])]


def say_notices(encoder: Any, column: Column) -> None:
    """Such as how many texts are cut. The data has told of unseen ids already."""
    if isinstance(encoder, ItemEncoder) and not column.modality.is_identifier:
        count = min(len(column), ITEMS_CHECKED[column.is_large])
        for notice in encoder.notices(column[torch.arange(count)]):
            say(f"Notice: under {column.heading}, {notice}")
