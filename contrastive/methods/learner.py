"""All the parts of a method, joined: views -> representations -> pairing -> noise -> head."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from contrastive import distributed
from contrastive.augment.views import View, Views
from contrastive.batch import Batch
from contrastive.encoders import Encoder, MomentumCopy
from contrastive.encoders.statistics import (
    evaluating,
    running_statistics,
    statistics_kept,
    statistics_replaced,
)
from contrastive.errors import UserError
from contrastive.heads import Head
from contrastive.heads.rows import Problem, Rows
from contrastive.methods.caching import in_micro_batches
from contrastive.methods.embeddings import Embeddings
from contrastive.methods.pairings import Pairing
from contrastive.noise import Noise


class Network(nn.Module):
    """Views -> the backbone's features (N, D), detached, and their projection (N, d)."""

    def __init__(self, encoder: Encoder, projector: nn.Module) -> None:
        super().__init__()
        self.encoder, self.projector = encoder, projector

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder.features(views)
        return features.detach(), self.projector(features)


class Step(NamedTuple):
    """What a forward pass leaves for the update that follows the optimiser's."""

    loss: Tensor
    problems: list[Problem]
    keys: Rows | None  # detached, for the queue or bank
    features: Tensor  # (N, D), detached, of the first view


class Learner(nn.Module):
    """The forward pass reads the queue, bank, Z and momentum copy. Only `update` moves them.

    Args:
        projector, predictor: called with their input's width, to build them.
        momentum: called with the network, to build its copy.
        images: how many the training split has. If unknown yet, call `allocate` later.
    """

    def __init__(
        self,
        encoder: Encoder,
        projector: Callable[[int], nn.Module],
        views: Views,
        pairing: Pairing,
        noise: Noise,
        head: Head,
        images: int | None = None,
        predictor: Callable[[int], nn.Module] | None = None,
        momentum: Callable[[nn.Module], MomentumCopy] | None = None,
        micro_batch_size: int | None = None,
    ) -> None:
        super().__init__()
        pairing.check(len(views), views.full, noise)
        self.feature_width = _feature_width(encoder, {p.size for p in views.pipelines})
        self.network = Network(encoder, projector(self.feature_width))
        with torch.no_grad(), evaluating(self.network):
            width = self.network.projector(torch.zeros(2, self.feature_width)).shape[1]
        self.predictor = predictor(width) if predictor else None
        self.momentum = momentum(self.network) if momentum else None
        self.views, self.pairing, self.noise, self.head = views, pairing, noise, head
        self.micro_batch_size = micro_batch_size
        self.stores = [module for module in self.modules() if isinstance(module, Noise)]
        self.width = width
        if images is not None:
            self.allocate(images)

    def allocate(self, images: int) -> None:
        """Make room in the queue and bank, for a training set of this size."""
        for store in self.stores:
            store.allocate(self.width, images)

    @property
    def capacity(self) -> int:
        """How many images must be encoded to fill the queue and bank."""
        return max(store.capacity for store in self.stores)

    def forward(self, batch: Batch, views: Sequence[View], generator: torch.Generator) -> Step:
        """The loss of a batch. `generator` draws the noise."""
        features: list[Tensor] = []
        embeddings = self._embeddings(batch, views, features)
        problems = self.pairing(embeddings, self.noise)
        problems = [self.noise.supply(problem, generator) for problem in problems]
        if self.training:
            self.head.prepare(problems)
        loss = torch.stack([self.head.solve(problem) for problem in problems]).mean()
        keys = embeddings.keys([self.pairing.key_view]).detach() if self.capacity else None
        return Step(loss, problems, keys, features[0])

    @torch.no_grad()
    def update(self, steps: Sequence[Step], progress: float) -> None:
        """Move all state that the optimiser does not, once a step and alike on every rank.

        `steps` are the forward passes since the last update: one, unless gradients accumulate.
        """
        self.head.update([problem for step in steps for problem in step.problems])
        for step in steps:
            self._store(step.keys)
        distributed.average_(running_statistics(self))
        if self.momentum:
            self.momentum.follow(self.network, progress)

    @torch.no_grad()
    def calibrate(self, views: Sequence[View]) -> None:
        """Give the momentum copy real BatchNorm statistics to start from."""
        if self.momentum:
            with statistics_replaced(self.network):
                self.network(views[self.pairing.key_view](slice(self.micro_batch_size)))
            distributed.average_(running_statistics(self.network))
            self.momentum.network.load_state_dict(self.network.state_dict())

    @torch.no_grad()
    def fill(self, batch: Batch, views: Sequence[View]) -> None:
        """Put a batch's keys in the queue and bank, so that the first step has real noise."""
        with statistics_kept(self.network):
            self._store(self._embeddings(batch, views, []).keys([self.pairing.key_view]))

    def _store(self, keys: Rows | None) -> None:
        if keys is not None:
            keys = keys.gathered()
            for store in self.stores:
                store.store(keys)

    def _embeddings(
        self, batch: Batch, views: Sequence[View], features: list[Tensor]
    ) -> Embeddings:
        def encode(network: nn.Module, view: int) -> Tensor:
            hidden, z = in_micro_batches(
                network, views[view], len(batch.ids), self.micro_batch_size
            )
            if network is self.network and not features:
                features.append(hidden)
            return z

        momentum = self.momentum
        group = batch.ids
        if self.pairing.uses_labels:  # an image without a label is a class of its own
            group = torch.where(batch.labels >= 0, batch.labels, -1 - batch.ids)
        return Embeddings(
            views=range(len(views)),
            full=range(self.views.full),
            group=group,
            image=batch.ids,
            project=lambda view: encode(self.network, view),
            predict=self.predictor,
            remember=(lambda view: encode(momentum.network, view)) if momentum else None,
        )


def _feature_width(encoder: Encoder, sizes: set[int]) -> int:
    """Measure the features, which also shows whether the backbone takes the views' sizes."""
    widths = set()
    for size in sizes:
        try:
            with torch.no_grad(), evaluating(encoder):
                widths.add(encoder.features(torch.zeros(2, 3, size, size)).shape[1:])
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"The encoder fails on {size} px views ({str(error).partition(chr(10))[0]}). "
                "Change data.image_size or augment.small_size, or choose another encoder."
            ) from error
    if len(widths) > 1 or len(shape := widths.pop()) != 1:
        raise UserError("A backbone must map (N, 3, H, W) to (N, D), with one D. Pool and flatten.")
    return shape[0]
