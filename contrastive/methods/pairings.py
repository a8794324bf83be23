"""Which rows are anchors, and which their targets. Anchors are local, and candidates global."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from contrastive.errors import UserError
from contrastive.heads.rows import Problem, Rows
from contrastive.methods.embeddings import Embeddings
from contrastive.noise import Bank, InBatch, Noise, Queue
from contrastive.precision import full_precision
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import Recorded


class Pairing(Recorded, nn.Module):
    """Decides which embeddings are positives for which. This is what defines a method.

    It turns a batch's embeddings into one or more `Problem`s, whose losses are averaged.
    """

    key_view = 0  # whose keys go into a queue or bank
    uses_labels = False
    stored_targets = False  # whether the positives come from the bank
    symmetric = (
        False  # whether the queries of pairs are targets too, with a queue or bank of theirs
    )

    def check(self, views: int, full: int, noise: Noise) -> None:
        """Raise an error if the method cannot work with these views or this noise source."""
        if views < 2 and not self.uses_labels:
            raise UserError("This method pairs views of an item. Set augment.count to 2 or more.")

    def forward(self, embeddings: Embeddings, noise: Noise) -> list[Problem]:
        raise NotImplementedError

    def view_pairs(self, embeddings: Embeddings) -> list[tuple[int, int]] | None:
        """The (query, key) views that a loss of (z1, z2) compares; None if that is not enough."""
        return None

    def supply(
        self,
        problems: list[Problem],
        embeddings: Embeddings,
        noises: Sequence[Noise],
        generator: torch.Generator,
    ) -> list[Problem]:
        """The problems with their negatives. `noises` has one source for each target tower."""
        return [noises[0].supply(problem, generator) for problem in problems]


def against(anchors: Rows, targets: Rows, positives: int | None) -> Problem:
    """The problem in which the targets of all processes are also the noise."""
    targets = targets.gathered()
    return Problem(anchors, targets, targets, positives, shared=True)


class AllViews(Pairing):
    """All views of an item are positives for each other: SimCLR or, with `use_labels`, SupCon."""

    def __init__(self, use_labels: bool = False) -> None:
        super().__init__()
        self.uses_labels = use_labels

    def forward(self, embeddings: Embeddings, noise: Noise) -> list[Problem]:
        anchors = embeddings.queries(embeddings.views)
        targets = anchors if embeddings.keys_are_queries else embeddings.keys(embeddings.views)
        others = len(embeddings.views) - 1  # none, where a teacher gives the targets
        problem = against(anchors, targets, others if others and not self.uses_labels else None)
        return [replace(problem, in_order=anchors) if embeddings.are_distinct else problem]

    def view_pairs(self, embeddings: Embeddings) -> list[tuple[int, int]] | None:
        pairs = [(other, view) for view in embeddings.full for other in embeddings.others(view)]
        return [(a, b) for b, a in pairs if a < b] if embeddings.keys_are_queries else pairs


class QueryKey(Pairing):
    """The second view is the key, and all others are queries: MoCo.

    With `both_ways`, each full-size view takes a turn as the key: MoCo v3.
    """

    key_view = 1

    def __init__(self, both_ways: bool = False) -> None:
        super().__init__()
        self.both_ways = both_ways

    def check(self, views: int, full: int, noise: Noise) -> None:
        if full < 2:
            raise UserError("This method needs a query and a key. Set augment.count to 2 or more.")

    def forward(self, embeddings: Embeddings, noise: Noise) -> list[Problem]:
        return [
            against(embeddings.queries(embeddings.others(view)), embeddings.keys([view]), 1)
            for view in (embeddings.full if self.both_ways else [self.key_view])
        ]

    def view_pairs(self, embeddings: Embeddings) -> list[tuple[int, int]] | None:
        keys = embeddings.full if self.both_ways else [self.key_view]
        return [(other, view) for view in keys for other in embeddings.others(view)]


class OwnBankRow(Pairing):
    """Instance discrimination: a view's positive is its own item's row in the memory bank."""

    stored_targets = True

    def check(self, views: int, full: int, noise: Noise) -> None:
        if not isinstance(noise, Bank):
            raise UserError(
                "Instance discrimination's target is each item's own row in the bank, "
                "which other noise sources do not keep. Use noise=bank."
            )

    def forward(self, embeddings: Embeddings, noise: Noise) -> list[Problem]:
        assert isinstance(noise, Bank)
        return [against(embeddings.queries(embeddings.views), noise.rows(embeddings.item), 1)]


class NearestNeighbour(Pairing):
    """NNCLR: each anchor is replaced by its nearest neighbour in the last `support_size` keys."""

    def __init__(self, support_size: int = Recipe.noise_size) -> None:
        super().__init__()
        self.support = Queue(support_size)

    def check(self, views: int, full: int, noise: Noise) -> None:
        super().check(views, full, noise)
        if not isinstance(noise, InBatch):
            raise UserError(
                "NNCLR's anchors come from its support queue and have no gradient. With stored "
                "negatives too, no gradient would push anything apart. Use noise=in_batch."
            )

    def forward(self, embeddings: Embeddings, noise: Noise) -> list[Problem]:
        support = self.support.rows().z
        problems = []
        for view in embeddings.full:
            rows = embeddings.keys([view]).detach()
            with full_precision(support):
                nearest = torch.cat([(z @ support.T).argmax(1) for z in rows.z.split(1024)])
            anchors = replace(rows, z=support[nearest])
            for other in embeddings.others(view):
                problems.append(against(anchors, embeddings.queries([other]), 1))
        return problems
