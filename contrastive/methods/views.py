"""What each tower is given of a batch, and the ids that the rows of each view carry."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from contrastive.data.batch import Batch, Features, Items
from contrastive.data.table import ROLES
from contrastive.data.views import Augmented, View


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
            encoder.pipeline(augment, encoders[0], side) for side, encoder in enumerate(encoders)
        ]

    def __len__(self) -> int:
        return self.full

    def augments(self, side: int) -> bool:
        return bool(self.pipelines[side].changes(self.encoders[side]))

    def plan(self, batch: Batch, generator: torch.Generator) -> list[View]:
        """The queries' view and the keys', or one that holds both if a shared tower prefers it."""
        (query, key), device = (side.items for side in batch.sides), batch.ids.device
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


def plan_items(encoder: Any, views: Any, batch: Batch, generator: torch.Generator) -> list[View]:
    """Every second view is of the rows' partners, if they have any."""
    plans: list[Any] = []
    for side in batch.sides:
        if isinstance(side.items, Features):
            plans.append([side.items.__getitem__] * len(views))
            continue
        inputs = encoder.inputs_of(side.items, batch.ids.device)
        plans.append(inputs if isinstance(inputs, Augmented) else views.plan(inputs, generator))
    return [plans[view % len(plans)][view] for view in range(len(plans[0]))]


class Pass(NamedTuple):
    """One pass of a tower over `count` inputs. Several views may share one."""

    tower: int  # 0 for the first, or query, tower; 1 for the key tower
    inputs: View
    count: int  # type: ignore[assignment]


class TaggedView(NamedTuple):
    source: Pass
    group: Tensor  # see `Rows`
    item: Tensor
    rows: slice | None = None  # its part of the pass, if not all


def tag_items(batch: Batch, views: Sequence[View], use_labels: bool) -> list[TaggedView]:
    """From what `plan_items` planned."""
    groups = [batch.ids if batch.tags is None else batch.tags]
    if use_labels:  # an item without a label is a class of its own
        groups = [torch.where(batch.labels >= 0, batch.labels, -1 - batch.ids)]
    elif batch.partners is not None and batch.partners.tags is not None:
        groups.append(batch.partners.tags)
    return [
        TaggedView(Pass(0, view, len(batch.ids)), groups[number % len(groups)], batch.ids)
        for number, view in enumerate(views)
    ]


def tag_pairs(batch: Batch, views: Sequence[View]) -> list[TaggedView]:
    """The queries, the keys and perhaps the hard negatives, from what `PairViews` planned."""
    assert batch.tags is not None and batch.partners and batch.partners.tags is not None
    query_ids, key_ids = batch.tags, batch.partners.tags
    pairs, hard = len(batch.ids), batch.partners.negatives
    keys = pairs + (0 if hard is None else len(hard))
    if len(views) == 1:
        query_pass = key_pass = Pass(0, views[0], pairs + keys)
    else:
        query_pass, key_pass = Pass(0, views[0], pairs), Pass(1, views[1], keys)
    first = key_pass.count - keys
    tagged = [
        TaggedView(query_pass, key_ids, query_ids, slice(pairs)),
        TaggedView(key_pass, query_ids, key_ids, slice(first, first + pairs)),
    ]
    if hard is not None:
        no_query = torch.full_like(hard, -1)
        tagged.append(TaggedView(key_pass, no_query, hard, slice(first + pairs, None)))
    return tagged
