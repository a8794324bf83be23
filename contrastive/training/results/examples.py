"""A few queries with their top results, for the report."""

from typing import Any

import torch
from torch import Tensor

from contrastive.data.columns import Column
from contrastive.data.split import Split
from contrastive.evaluation.geometry import Sample
from contrastive.evaluation.nearest import nearest
from contrastive.evaluation.pair_ranking import Ranking
from contrastive.reports.gallery import thumbnail
from contrastive.seeds import derive_generator

QUERIES, RESULTS, THUMBNAIL_SIDE, LONGEST_TEXT = 8, 5, 96, 240


def examples(pairs: Split, ranking: Ranking, queries: Tensor, keys: Tensor) -> list[dict[str, Any]]:
    """Queries drawn at random, not the best, given the vectors of the ranking's two sides."""
    shown = []
    for row in torch.randperm(len(queries), generator=derive_generator("examples"))[:QUERIES]:
        relevant, excluded = (p[p[:, 0] == row, 1] for p in (ranking.relevant, ranking.excluded))
        cosines = (keys @ queries[row]).index_fill(0, excluded, -torch.inf)
        top = cosines.argsort(descending=True, stable=True)[
            : min(RESULTS, len(keys) - len(excluded))
        ]
        results = [
            shown_item(pairs.key.column, ranking.candidates[place])
            | {"similarity": round(cosines[place].item(), 3), "relevant": bool(place in relevant)}
            for place in top
        ]
        shown.append(
            {"query": shown_item(pairs.query.column, ranking.anchors[row]), "results": results}
        )
    return shown


def neighbour_examples(sample: Sample) -> list[dict[str, Any]]:
    """The first rows of a random sample, each with its nearest others."""
    items, shown = sample.items, []
    cosines, rows = nearest(sample.features[:QUERIES], sample.features, RESULTS + 1)
    tags = (
        items.labels if items.positives is None or items.labels.max() >= 0 else items.positives.tags
    )
    if items.targets.ndim > 1:  # numbers and tags make no neighbour right or wrong
        tags = torch.full_like(tags, -1)
    for row, (similarities, others) in enumerate(zip(cosines.tolist(), rows.tolist(), strict=True)):
        results = [
            shown_item(items.column, items.numbers[other])
            | {"similarity": round(cosine, 3), "relevant": bool(tags[other] == tags[row] >= 0)}
            for cosine, other in zip(similarities, others, strict=True)
            if other != row
        ]
        shown.append(
            {"query": shown_item(items.column, items.numbers[row]), "results": results[:RESULTS]}
        )
    return shown


def shown_item(column: Column, number: Tensor) -> dict[str, Any]:
    """Its name, and a thumbnail if its kind has pictures."""
    name = column.names[int(number)]
    item = {"text": name if len(name) <= LONGEST_TEXT else f"{name[:LONGEST_TEXT]}…"}
    if (pictures := column.modality.pictures(column[number[None]], THUMBNAIL_SIDE)) is not None:
        item["jpeg"] = thumbnail(pictures[0]).partition(",")[2]
    return item
