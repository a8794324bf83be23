"""For each view of a batch: the tower that encodes it, and the ids that its rows carry."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from contrastive.data.batch import ItemBatch, PairBatch
from contrastive.modalities.views import View


class Pass(NamedTuple):
    """One pass of a tower over `count` inputs. Several views may share one."""

    tower: int  # 0 for the first, or query, tower; 1 for the key tower
    inputs: View
    count: int  # type: ignore[assignment]


class TaggedView(NamedTuple):
    source: Pass
    group: Tensor  # see `Rows`
    image: Tensor
    rows: slice | None = None  # its part of the pass, if not all


def tag_items(batch: ItemBatch, views: Sequence[View], use_labels: bool) -> list[TaggedView]:
    """Every second view is of the rows' partners, if they have any."""
    groups = [batch.ids if batch.tags is None else batch.tags]
    if use_labels:  # an item without a label is a class of its own
        groups = [torch.where(batch.labels >= 0, batch.labels, -1 - batch.ids)]
    elif batch.partners is not None and batch.partners.tags is not None:
        groups.append(batch.partners.tags)
    return [
        TaggedView(Pass(0, view, len(batch.ids)), groups[number % len(groups)], batch.ids)
        for number, view in enumerate(views)
    ]


def tag_pairs(batch: PairBatch, views: Sequence[View]) -> list[TaggedView]:
    """The queries, the keys and perhaps the hard negatives, from what `PairViews` planned."""
    pairs, hard = len(batch.ids), batch.negative_ids
    keys = pairs + (0 if hard is None else len(hard))
    if len(views) == 1:
        query_pass = key_pass = Pass(0, views[0], pairs + keys)
    else:
        query_pass, key_pass = Pass(0, views[0], pairs), Pass(1, views[1], keys)
    first = key_pass.count - keys
    tagged = [
        TaggedView(query_pass, batch.key_ids, batch.query_ids, slice(pairs)),
        TaggedView(key_pass, batch.query_ids, batch.key_ids, slice(first, first + pairs)),
    ]
    if hard is not None:
        no_query = torch.full_like(hard, -1)
        tagged.append(TaggedView(key_pass, no_query, hard, slice(first + pairs, None)))
    return tagged
