"""All the parts of a method, joined: views -> representations -> pairing -> noise -> head."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from contrastive.data.batch import Batch
from contrastive.data.views import View
from contrastive.errors import UserError
from contrastive.heads import Head
from contrastive.heads.rows import Problem, Rows
from contrastive.heads.soft_targets import Cosines, SoftTargets
from contrastive.heads.wrapped import Wrapped, as_head
from contrastive.methods.embeddings import Embeddings
from contrastive.methods.matryoshka import Matryoshka
from contrastive.methods.outputs import EMBEDDINGS, Outputs, Passes
from contrastive.methods.paired import NEGATIVES, QUERY
from contrastive.methods.pairings import AllViews, Pairing
from contrastive.methods.views import PairViews, plan_items, tag_items, tag_pairs
from contrastive.models.momentum import MomentumCopy
from contrastive.models.statistics import (
    evaluating,
    running_statistics,
    statistics_kept,
    statistics_replaced,
)
from contrastive.models.tower import Tower, make_tower
from contrastive.noise import Bank, InBatch, Noise
from contrastive.runtime import distributed


class Step(NamedTuple):
    """What a forward pass leaves for the update that follows the optimiser's."""

    loss: Tensor
    problems: list[Problem]
    keys: Rows | None  # detached, for the queue or bank
    features: Tensor  # (N, D), detached, of the first view
    queries: Rows | None = None  # the same as `keys`, for the queries of symmetric pairs
    outputs: Outputs | None = None


class Learner(nn.Module):
    """The forward pass reads the queue, bank, Z and momentum encoder. Only `update` moves them.

    Args:
        projector, predictor: called with their input's width, to build them.
        momentum: called with a network, to build its momentum (EMA) encoder.
        items: how many the training split has. If unknown yet, call `allocate` later.
        key_encoder: for the keys of pairs, where they do not share `encoder`.
        is_taught: whether `teach` will be called before training.
    """

    spans: Tensor | None

    def __init__(
        self,
        encoder: Any,
        projector: Callable[[int], nn.Module],
        views: Any,
        pairing: Pairing,
        noise: Noise,
        head: Head | Callable[[Tensor, Tensor], Tensor],
        items: int | None = None,
        predictor: Callable[[int], nn.Module] | None = None,
        momentum: Callable[[nn.Module], MomentumCopy] | None = None,
        micro_batch_size: int | None = None,
        key_encoder: Any = None,
        widths: Sequence[int] | None = None,
        is_taught: bool = False,
    ) -> None:
        super().__init__()
        head = as_head(head)
        if isinstance(head, Wrapped) and not isinstance(noise, InBatch):
            raise head.refusal("a queue or a bank")
        if isinstance(head, Wrapped) and widths:
            raise head.refusal("widths")
        if is_taught:
            _check_teachable(head, pairing)
        if not (is_taught and type(pairing) is AllViews):  # for which one view is then enough
            pairing.check(len(views), views.full, noise)
        self.is_taught = is_taught
        self.soft_targets: SoftTargets | None = None
        noise.configure(momentum is not None or pairing.stored_targets, head.max_stale_ratio)
        encoder.fit_views(views)
        self.has_pairs = isinstance(views, PairViews)
        pipelines = views.pipelines[:1] if self.has_pairs else views.pipelines
        self.network, self.feature_width, self.width = make_tower(encoder, projector, pipelines)
        self.predictor = predictor(self.width) if predictor else None
        self.momentum = momentum(self.network) if momentum else None
        self.key_network: Tower | None = None
        self.key_momentum: MomentumCopy | None = None
        if key_encoder is not None and key_encoder is not encoder:
            self.key_network, _, key_width = make_tower(key_encoder, projector, views.pipelines[1:])
            _check_towers(self.width, key_width, bool(momentum) and not pairing.symmetric)
            self.key_momentum = momentum(self.key_network) if momentum else None
        self.views: Any = views
        self.pairing, self.noise, self.head = pairing, noise, head
        self.matryoshka = Matryoshka(head, widths, self.width)
        self.micro_batch_size = micro_batch_size
        self.stores = [module for module in self.modules() if isinstance(module, Noise)]
        self.query_noise = copy.deepcopy(noise) if pairing.symmetric else None
        self.keeps_maps = False  # true once a step's maps have been read
        self.capacity = 0  # how many items or pairs must be encoded to fill the queue and bank
        self.take_positives(False, None)
        if items is not None:
            self.allocate(items)

    @property
    def towers(self) -> tuple[Tower, Tower]:
        """The networks of the queries and of the keys, which may be one."""
        return self.network, self.key_network or self.network

    @property
    def map_width(self) -> int:
        """C, of the first encoder's maps."""
        with torch.no_grad(), evaluating(encoder := self.network.encoder):
            return encoder.features_and_map(encoder.example())[1].shape[2]

    @property
    def micro_batch_size(self) -> int | None:
        """The encoders hold it, since it limits their passes in evaluation too."""
        return self.network.encoder.micro_batch_size

    @micro_batch_size.setter
    def micro_batch_size(self, size: int | None) -> None:
        for tower in self.towers:
            tower.encoder.micro_batch_size = size

    def set_temperature(self, temperature: float) -> None:
        """That of the head, and of its copies for the narrower widths."""
        for head in (self.head, *self.matryoshka.values()):
            if head.assigned_temperature != temperature:
                head.temperature = temperature  # type: ignore[assignment]

    def take_positives(self, from_column: bool, spans: Tensor | None) -> None:
        """Whether a column says which rows are positives, with its `Positives.spans`."""
        self.uses_labels = self.pairing.uses_labels and not from_column
        self.register_buffer("spans", spans, persistent=False)

    def teach(self, soft_targets: SoftTargets) -> None:
        """Train on a teacher's targets. A loss of the user's is written for Boolean masks."""
        soft_targets.draws = not self.head.loss.__module__.startswith("contrastive.")
        self.soft_targets = soft_targets
        # Single items are embedded before the projector, so its space is free to be the teacher's.
        has_projector = bool(list(self.network.projector.parameters()))
        if isinstance(soft_targets, Cosines) and has_projector and not self.has_pairs:
            soft_targets.lend_vectors(self.width)

    def allocate(self, items: int, queries: int | None = None, keys: int | None = None) -> None:
        """Make room in the queue and bank, for a training set of this many items or pairs.

        For pairs, a bank has a row for each of the distinct `queries` or `keys`.
        """
        for store in self.stores:
            store.allocate(self.width, keys or items)
        if self.query_noise is not None:
            self.query_noise.allocate(self.width, queries or items)
        self.capacity = max(items if isinstance(s, Bank) else s.capacity for s in self.stores)

    def plan(self, batch: Batch, generator: torch.Generator) -> list[View]:
        """The batch's views. Their random numbers are drawn now, and they are made on request."""
        if self.has_pairs:
            return self.views.plan(batch, generator)
        return plan_items(self.network.encoder, self.views, batch, generator)

    def forward(
        self,
        batch: Batch,
        views: Sequence[View],
        generator: torch.Generator,
        in_batch: bool = False,
        with_outputs: bool = False,
    ) -> Step:
        """The loss of a batch. `generator` draws the noise, unless `in_batch` asks for none."""
        passes = self._passes(batch, views, self.keeps_maps if with_outputs else None)
        embeddings = self._embeddings(passes)
        noises = [self.noise, self.query_noise or self.noise]
        problems = self.problems(batch, self.pairing, embeddings)
        problems = self.pairing.supply(
            problems, embeddings, [InBatch()] * 2 if in_batch else noises, generator
        )
        if (soft := self.soft_targets) and not in_batch:  # it knows no validation rows
            problems = [
                problem.taught(soft.reversed() if self.has_pairs and side else soft)
                for side, problem in enumerate(problems)
            ]
        if self.training and problems:
            self.head.prepare(problems)
        loss = self._loss(batch, self.pairing, embeddings, problems)
        if self.head.assigned_temperature:
            self.set_temperature(self.head.assigned_temperature)
        loss = self.matryoshka(loss, problems)
        keys, queries = self._to_store(embeddings) if self.capacity else (None, None)
        shown = embeddings.views[:NEGATIVES] if self.has_pairs else embeddings.views
        outputs = Outputs(batch, passes, shown) if with_outputs else None
        return Step(loss, problems, keys, passes.first_features(), queries, outputs)

    def validation_loss(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """With in-batch negatives and, for items, as in SimCLR, whatever the method."""
        views = self.plan(batch, generator)
        if self.has_pairs:
            return self(batch, views, generator, in_batch=True).loss
        if len(views := views[: min(2, self.views.full)]) == 1:
            views += self.plan(batch.partners or batch, generator)[-1:]
        embeddings = self._embeddings(self._passes(batch, views))
        embeddings.encode_momentum = None
        pairing = AllViews(self.uses_labels)
        return self._loss(batch, pairing, embeddings, self.problems(batch, pairing, embeddings))

    def problems(self, batch: Batch, pairing: Pairing, embeddings: Embeddings) -> list[Problem]:
        problems: list[Problem] = pairing(embeddings, self.noise)
        if self.has_pairs and "score" in batch.extras:
            return [replace(problem, gold_scores=batch.extras["score"]) for problem in problems]
        if self.has_pairs or batch.tags is None:
            return problems
        return [replace(problem, positives=None, spans=self.spans) for problem in problems]

    @torch.no_grad()
    def update(self, steps: Sequence[Step], progress: float) -> None:
        """Move all state that the optimiser does not, once a step and alike on every rank.

        `steps` are the forward passes since the last update: one, unless gradients accumulate.
        """
        self.head.update(problems := [problem for step in steps for problem in step.problems])
        self.matryoshka.update_heads(problems)
        for step in steps:
            self._store(step.keys, step.queries)
        distributed.average_(running_statistics(self))
        for network, momentum in self._followed():
            momentum.follow(network, progress)

    @torch.no_grad()
    def calibrate(self, views: Sequence[View]) -> None:
        """Give the momentum encoders real BatchNorm statistics to start from."""
        targets = views if self.has_pairs else [views[self.pairing.key_view]]
        for (network, momentum), view in zip(self._followed(), targets, strict=False):
            with statistics_replaced(network):
                network.project(view(slice(self.micro_batch_size)))
            distributed.average_(running_statistics(network))
            momentum.network.load_state_dict(network.state_dict())

    @torch.no_grad()
    def fill(self, batch: Batch, views: Sequence[View]) -> None:
        """Put a batch's keys in the queue and bank, so that the first step has real noise."""
        with statistics_kept(nn.ModuleList(self.towers)):
            self._store(*self._to_store(self._embeddings(self._passes(batch, views))))

    def _loss(
        self, batch: Batch, pairing: Pairing, embeddings: Embeddings, problems: list[Problem]
    ) -> Tensor:
        if not problems:
            return torch.zeros((), device=batch.ids.device)
        if not isinstance(head := self.head, Wrapped):
            return head.solve_all(problems)
        if self.uses_labels:
            raise head.refusal("labels")
        if self.has_pairs and NEGATIVES in embeddings.views:
            raise head.refusal("hard negatives")
        if head.takes_all_views(embeddings.keys_are_queries):
            queries = list(map(embeddings.raw_query, embeddings.views))
            keys = list(map(embeddings.raw_key, embeddings.full)) if head.takes_keys else None
            return head.of_all_views(queries, keys)
        if (pairs := pairing.view_pairs(embeddings)) is None:
            raise head.refusal(f"the pairing {type(pairing).__name__}")
        return head.of_views([(embeddings.raw_query(a), embeddings.raw_key(b)) for a, b in pairs])

    def _followed(self) -> list[tuple[Tower, MomentumCopy]]:
        both = (self.network, self.momentum), (self.key_network, self.key_momentum)
        return [(network, momentum) for network, momentum in both if network and momentum]

    def _to_store(self, embeddings: Embeddings) -> tuple[Rows, Rows | None]:
        queries = embeddings.keys([QUERY]).detach() if self.query_noise else None
        return embeddings.keys([self.pairing.key_view]).detach(), queries

    def _store(self, keys: Rows | None, queries: Rows | None) -> None:
        if keys is not None:
            keys = keys.gathered()
            for store in self.stores:
                store.store(keys)
        if queries is not None and self.query_noise is not None:
            self.query_noise.store(queries.gathered())

    def _passes(self, batch: Batch, views: Sequence[View], with_maps: bool | None = None) -> Passes:
        if self.has_pairs:
            tagged = tag_pairs(batch, views)
        else:
            tagged = tag_items(batch, views, self.uses_labels)
        copies = [momentum.network for _, momentum in self._followed()]
        return Passes(tagged, self.towers, copies, self.micro_batch_size, with_maps)

    def _embeddings(self, passes: Passes) -> Embeddings:
        project = partial(passes.get, part=EMBEDDINGS)
        return Embeddings(
            views=range(len(passes.views)),
            full=range(self.views.full),
            group=passes.views[0].group,
            item=passes.views[0].item,
            project=project,
            predict=self.predictor,
            encode_momentum=partial(project, momentum=True) if passes.momentum else None,
            tags=[(view.group, view.item) for view in passes.views],
        )


def _check_teachable(head: Head, pairing: Pairing) -> None:
    if isinstance(head, Wrapped):
        raise head.refusal("a teacher")
    if type(head).solve is not Head.solve:
        raise UserError(
            f"{type(head).__name__} does not score positives against negatives, so it has no place "
            "for a teacher's targets. Use another head, such as infonce, or drop teacher."
        )
    if pairing.uses_labels:
        raise UserError(
            "A teacher takes the place of the labels that this method trains on. Use "
            "method=simclr, or drop teacher."
        )


def _check_towers(width: int, key_width: int, keys_never_train: bool) -> None:
    if width != key_width:
        raise UserError(
            f"The towers' outputs have widths {width} and {key_width}, but need one shared space. "
            "Give the projector an out_width, or use encoders of the same width."
        )
    if keys_never_train:
        raise UserError(
            "With a momentum encoder and a one-way loss, the key tower would get no gradient. "
            "Make the pairing symmetric, share one tower, or drop the momentum encoder."
        )
