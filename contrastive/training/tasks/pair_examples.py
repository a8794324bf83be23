"""A few queries with their top results, for the report."""

import base64
import io
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from contrastive.data.pairs.pair_set import Column, PairSet
from contrastive.evaluation.features import centre_crops
from contrastive.evaluation.pair_ranking import Ranking
from contrastive.seeds import derive_generator

QUERIES, RESULTS, THUMBNAIL_SIDE, LONGEST_TEXT = 8, 5, 96, 240


def examples(
    pairs: PairSet, ranking: Ranking, queries: Tensor, keys: Tensor
) -> list[dict[str, Any]]:
    """Queries drawn at random, not the best, given the vectors of the ranking's two sides."""
    shown = []
    for row in torch.randperm(len(queries), generator=derive_generator("examples"))[:QUERIES]:
        relevant, excluded = (p[p[:, 0] == row, 1] for p in (ranking.relevant, ranking.excluded))
        cosines = (keys @ queries[row]).index_fill(0, excluded, -torch.inf)
        top = cosines.argsort(descending=True, stable=True)[
            : min(RESULTS, len(keys) - len(excluded))
        ]
        results = [
            _item(pairs.key, ranking.candidates[place])
            | {"similarity": round(cosines[place].item(), 3), "relevant": bool(place in relevant)}
            for place in top
        ]
        shown.append({"query": _item(pairs.query, ranking.anchors[row]), "results": results})
    return shown


def _item(column: Column, number: Tensor) -> dict[str, Any]:
    name = column.names[int(number)]
    item = {"text": name if len(name) <= LONGEST_TEXT else f"{name[:LONGEST_TEXT]}…"}
    if column.images is not None:
        pixels = centre_crops(column.images[number[None]], THUMBNAIL_SIDE)[0]
        pixels = (pixels[:3] if len(pixels) >= 3 else pixels[:1]).expand(3, -1, -1)
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file := io.BytesIO(), "JPEG")
        item["jpeg"] = base64.b64encode(file.getvalue()).decode()
    return item
