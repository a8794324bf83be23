"""Learning from a frozen model's vectors of the training items: a teacher's, or the start's."""

import copy
import math
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from contrastive.data.columns import Column
from contrastive.data.prepare import Data
from contrastive.data.split import Side, Split
from contrastive.data.splits.recorded import Record, read_record
from contrastive.data.table import ROLES
from contrastive.errors import UserError
from contrastive.evaluation.features import frozen_features
from contrastive.evaluation.neighbours import neighbours_of
from contrastive.heads.soft_targets import Cosines, PairScores, SoftTargets
from contrastive.modalities import huggingface
from contrastive.modalities.cross_encoder import CrossEncoder, column_of_pairs
from contrastive.modalities.published import published_kinds
from contrastive.models.base import BaseEncoder, device_of
from contrastive.models.loading import load_towers, weights_digest
from contrastive.models.statistics import evaluating
from contrastive.models.tower import Model, Tower, encoder_of
from contrastive.recipe import Recipe
from contrastive.runtime import distributed
from contrastive.runtime.terminal import say

Named = str | os.PathLike[str]
ITEMS_FOR_A_NEIGHBOUR = 100  # among few items, the twentieth nearest is no longer a like one


class Teacher:
    """A frozen model, whose similarities are the targets in place of one-hot positives.

    It sees each training item once, without augmentation, and is no part of the checkpoint.

    Args:
        model: a run, an export, a published model by name or folder, or an encoder or a tower. For
            pairs it may also be a cross-encoder's name, or a list of two towers.
        temperature: target = softmax(the teacher's score / temperature). By default the recipe's.
        weight: for pairs, the teacher's share of the target. The rest is on the pair's own key.
        image_size: at which a published model sees images. "auto" is its own size, but at most
            three times that at which the images are held.
    """

    def __init__(
        self,
        model: Named | Model | Sequence[Model],
        temperature: float | None = None,
        weight: float | None = None,
        image_size: int | Sequence[int] | Literal["auto"] = "auto",
    ) -> None:
        if not _is_within(temperature, math.inf):
            raise UserError(f"The teacher's temperature must be above 0, not {temperature!r}.")
        if not _is_within(weight, 1):
            raise UserError(f"The teacher's weight must be above 0 and at most 1, not {weight!r}.")
        self.temperature, self.weight, self.image_size = temperature, weight, image_size
        self.models: list[Model] = []  # for each column, or one cross-encoder; see `attach`
        self.name = "The teacher"
        self._given: list[Model] = []
        if isinstance(model, str | os.PathLike):
            self.name = huggingface.locate(model)
            return
        given: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
        if not given or not all(isinstance(one, BaseEncoder | Tower) for one in given):
            raise UserError(
                "teacher must be a run's folder, a published model's name, or an encoder such as "
                f"load_encoder gives, not a {type(model).__name__}."
            )
        self._given = copy.deepcopy(given)  # it may share weights with the student

    @cached_property
    def is_cross_encoder(self) -> bool:
        return not self._given and is_cross_encoder(self.name)

    def record(self) -> Record | None:
        """What it was trained on, if it is one of our runs or exports."""
        return None if self._given else teachers_record(self.name)

    def digest(self) -> str:
        """Of its weights, by which a resumed run knows it."""
        return "".join(map(weights_digest, self.models))

    def attach(self, data: Data) -> None:
        """Load the model, or refuse one that cannot read this data."""
        if data.has_positives:
            raise UserError(
                "A teacher takes the place of positives. Drop teacher, or data.positives and "
                "data.within. To be scored by that column, name it in data.columns.label."
            )
        if not data.table.has_pairs and self.weight not in (None, 1):
            raise UserError("The teacher's weight is for pairs, which have a key too. Drop it.")
        if data.table.history_modality:
            raise UserError(
                "A teacher has one vector for each item, and a user's history is another at each "
                "step. Drop teacher or data.history."
            )
        if self.is_cross_encoder:
            _check_scorable(self.name, data.train)
            self.models = self.models or [CrossEncoder(self.name)]
            return
        self.models = self.models or self._load(data.train.columns)
        for model, column in zip(self.models, data.train.columns, strict=True):
            encoder_of(model).adapt_to(column)

    def targets(
        self, data: Data, recipe: Recipe, device: torch.device, joint: Sequence[Tensor] = ()
    ) -> SoftTargets:
        """Its scores of `data.train`, by the numbers that the learner's rows carry.

        Args:
            joint: for each column, its items' numbers in both, if a shared tower goes by those.
        """
        train = data.train
        settings = (
            self.temperature or recipe.teacher_temperature,
            self.weight or recipe.teacher_weight,
        )
        tags = joint or [torch.arange(len(column)) for column in train.columns]
        if self.is_cross_encoder:
            pairs = _pairs_to_score(train)
            scores = self._vectors(0, column_of_pairs(train.columns, pairs), data, device)
            tagged = torch.stack([tags[0][pairs[0]], tags[1][pairs[1]]])
            return PairScores(tagged.to(device), scores[:, 0].to(device), *settings)
        vectors, places = [], []
        for side, (column, numbers) in enumerate(train.sides):
            if side:
                numbers = torch.cat([numbers, train.negatives_of(torch.arange(len(train)))])
            distinct, place = numbers.unique(return_inverse=True)
            found = self._vectors(side, column.selected(distinct), data, device)
            if data.table.has_pairs:  # whose rows carry their items' numbers, and not their own
                place = torch.zeros(int(tags[side].max()) + 1, dtype=torch.long)
                place[tags[side][distinct]] = torch.arange(len(distinct))
            vectors.append(normalize(found) if data.table.has_pairs else _centred(found))
            places.append(place)
        if vectors[0].shape[1] != vectors[-1].shape[1]:
            raise UserError("The teacher's towers differ in width, and so share no space.")
        return Cosines([x.to(device) for x in vectors], [x.to(device) for x in places], *settings)

    def _vectors(self, side: int, column: Column, data: Data, device: torch.device) -> Tensor:
        model = self.models[side]
        vectors = frozen_vectors(model.to(device), column, data.cache)
        model.cpu()
        return vectors

    def _load(self, columns: Sequence[Column]) -> list[Model]:
        if self._given or _is_saved(self.name):
            towers = self._given or list(load_towers(self.name).values())
            kinds = [tower.kind for tower in towers]
        else:
            towers, kinds = [], published_kinds(self.name)
        for column in columns:
            if column.kind not in kinds:
                raise UserError(
                    f"{self.name} does not read {column.modality.plural}, which "
                    f"{column.heading or 'the data'} holds. Name a teacher that does."
                )
        if not towers:
            distinct = {column.kind: column for column in columns}.values()
            towers = [one.modality.teacher(self.name, one, self.image_size) for one in distinct]
        elif self.image_size != "auto":
            raise UserError(f"{self.name} has its own image size. Leave the teacher's at auto.")
        roles = ROLES if len(columns) == 2 else ROLES[1:]  # single items are read as keys
        models = []
        for role, column in zip(roles, columns, strict=True):
            fitting = [tower for tower in towers if tower.kind == column.kind]
            model = fitting[0 if role == ROLES[0] else -1]
            is_sided = len(columns) == 2 or isinstance(model, Tower)
            models.append(model.for_side(role) if is_sided else model)
        return models


def is_cross_encoder(name: Named) -> bool:
    """Whether a teacher of this name scores pairs, and has no vectors."""
    if _is_saved(name := huggingface.locate(name)):
        return False
    with huggingface.fetching(name):
        return huggingface.is_cross_encoder(name)


def teachers_record(name: Named) -> Record | None:
    path = Path(name).expanduser()
    return read_record(path) if path.exists() else None


@torch.no_grad()
def frozen_vectors(model: Model, column: Column, cache: Path | None) -> Tensor:
    """(M, D) for each item, on the CPU of every process. Costly ones are kept in `cache`."""
    encoder, cache = encoder_of(model), cache if column.modality.is_costly else None
    features = frozen_features(encoder.before_adapter(), column, cache)
    if not features.values.isfinite().all():
        raise UserError(
            f"The frozen model gives NaN or infinity for some {column.modality.plural}. Try "
            "trainer.precision=32-true."
        )
    return _finished(model, features.values)


@torch.no_grad()
def _finished(model: Model, features: Tensor) -> Tensor:
    """What the model's adapter and projector, if it has any, make of its frozen features."""
    encoder, device = encoder_of(model), device_of(model)
    projector = model.projector if isinstance(model, Tower) else nn.Identity()
    with evaluating(model):
        parts = (encoder.adapted(part.to(device)) for part in features.split(4096))
        return torch.cat([projector(part).float().cpu() for part in parts])


def find_neighbours(encoder: BaseEncoder, features: Tensor, items: Side, most: int) -> Tensor:
    """(N, k) int32: for each row, the rows of the nearest other items. Copies are one item.

    `features` (M, D) are those of each item of the column, before any adapter.
    """
    distinct, item = items.column.identities[items.numbers].unique(return_inverse=True)
    if len(distinct) < 2:
        raise UserError("Neighbours need two different training items. Add some.")
    rows = torch.arange(len(item))
    first = rows.new_empty(len(distinct)).scatter_reduce_(0, item, rows, "amin", include_self=False)
    vectors = _finished(encoder, features[items.numbers[first]])
    count = max(1, min(most, len(distinct) // ITEMS_FOR_A_NEIGHBOUR))
    say(
        f"Positives are each item's nearest neighbours under the starting encoder (k = {count}). "
        "That groups similar items, and does not teach questions to find answers."
    )
    found = torch.empty(0)
    if distributed.rank() == 0:
        with torch.autocast((device := device_of(encoder)).type, enabled=False):
            found = first[neighbours_of(_centred(vectors), count, device)].int()
    return distributed.from_first_rank(found)[item]


def _centred(vectors: Tensor) -> Tensor:
    """Unit rows, without what all share, so that one temperature suits most models."""
    return normalize(vectors - vectors.mean(0))


def _is_saved(name: str) -> bool:
    path = Path(name).expanduser()
    return path.exists() and not any((path / f).exists() for f in ("config.json", "modules.json"))


def _is_within(value: object, most: float) -> bool:
    return value is None or (isinstance(value, int | float) and 0 < value <= most)


def _check_scorable(name: str, train: Split) -> None:
    if [column.kind for column in train.columns] != [CrossEncoder.kind] * 2:
        raise UserError(
            f"{name} is a cross-encoder, which scores pairs of texts. Train on data=pairs, or name "
            "a teacher that gives vectors."
        )
    if not len(train.negatives_of(torch.arange(len(train)))):
        raise UserError(
            f"{name} is a cross-encoder, which ranks each query's key among its hard negatives, "
            "and these pairs have none. Find some with `contrastive mine`, or name their column in "
            "data.negatives."
        )


def _pairs_to_score(train: Split) -> Tensor:
    """(2, P) the numbers of each training query, with those of its keys and its hard negatives."""
    assert train.negatives is not None
    rows, by_row = train.rows.long().sort()
    owners, negatives = train.negatives[:, torch.isin(train.negatives[0], rows)]
    queries = train.query.numbers[by_row[torch.searchsorted(rows, owners.contiguous())]]
    pairs = [train.query.numbers, train.key.numbers], [queries, negatives]
    return torch.cat([torch.stack(two) for two in pairs], dim=1).unique(dim=1)
