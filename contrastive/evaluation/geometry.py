"""Measures of an embedding that need no labels, on a fixed sample of the validation rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.data.batch import Batch
from contrastive.data.prepare import Data
from contrastive.data.split import Split
from contrastive.evaluation.features import encode, map_items, pass_size
from contrastive.models.base import device_of
from contrastive.models.statistics import evaluating
from contrastive.models.tower import Model, Tower, encoder_of
from contrastive.seeds import derive_generator

SAMPLE_SIZE, FEWEST = 512, 64


@dataclass
class Sample:
    items: Split
    features: Tensor  # (N, D) of the plain items
    first: Tensor | None = None  # (N, D) of one augmented view; None if that would be no other
    second: Tensor | None = None  # (N, D) of another, or of a view of a positive

    def label_free(self) -> dict[str, float]:
        measures = {
            "uniformity": uniformity(self.features),
            "effective_rank": effective_rank(self.features),
        }
        if self.first is None or self.second is None:
            return measures
        return {"alignment": alignment(self.first, self.second)} | measures


def some_of(items: Split, count: int) -> Split:
    """The same random few at every call."""
    return items.subset(some_rows(len(items), count))


def sampled_split(data: Data) -> Split:
    """The validation rows or, where they are too few to show a geometry, the training rows."""
    return data.validation if len(data.validation) >= FEWEST else data.train


def encode_sample(model: Model, views: Any, data: Data) -> Sample | None:
    """Every process must call this, and only the first receives the sample."""
    encoder, split = (
        encoder_of(model),
        replace(sampled_split(data), draws_partners=data.has_positives),
    )
    chosen = some_rows(len(split), SAMPLE_SIZE)
    pair = [views.pipelines[0], views.pipelines[min(1, views.full - 1)]]
    views_differ = data.has_positives or any(pipeline.changes(encoder) for pipeline in pair)
    places = torch.empty(len(split), dtype=torch.int64).index_put_(
        (chosen,), torch.arange(len(chosen))
    )

    def features(batch: Batch) -> Tensor:
        generator, found = derive_generator("sample views", int(places[batch.ids[0]])), []
        for pipeline, rows in zip(pair, (batch, batch.partners or batch), strict=True):
            view = pipeline.plan(encoder.inputs_of(rows.items, device_of(model)), generator)
            parts = (slice(first, first + size) for first in range(0, len(batch.ids), size))
            if isinstance(model, Tower) and encoder.fixed_width:  # its projector may read those too
                learned = torch.cat([encoder.features(view(part)) for part in parts])
                whole = torch.cat([learned, encoder.fixed_features(rows.items).to(learned)], dim=1)
                found.append(normalize(model.projector(whole).float(), dim=1))
            else:
                found.append(torch.cat([model.features(view(part)) for part in parts]))
        return torch.stack(found, dim=1)

    # Views are drawn for whole batches, so that the micro-batch size does not change them.
    size, whole_batch, viewed = pass_size(model), encoder.items_at_once(), torch.empty(0)
    plain = encode(model, [items := split.subset(chosen)])
    if views_differ:
        with evaluating(model):
            viewed = map_items(features, [(split, chosen)], whole_batch, "Measuring")
    if len(plain) == 0:
        return None
    return Sample(items, plain, *viewed.unbind(1)) if views_differ else Sample(items, plain)


def some_rows(total: int, count: int) -> Tensor:
    return torch.randperm(total, generator=derive_generator("sample"))[:count]


def alignment(first: Tensor, second: Tensor) -> float:
    """Mean |u - v|^2 between the unit vectors of two views, each (N, D) (Wang and Isola 2020).

    From 0, where views agree, to 4.
    """
    return (normalize(first, dim=1) - normalize(second, dim=1)).square().sum(1).mean().item()


def uniformity(features: Tensor) -> float:
    """log of the mean of exp(-2 |u - v|^2) over pairs of different rows (Wang and Isola 2020).

    0 for a collapsed embedding, and towards -4 for one spread evenly over a large sphere.
    """
    z = normalize(features, dim=1)
    if len(z) < 2:
        return math.nan
    lengths = z.square().sum(1)  # 1, or 0 for a row of zeros
    exponents = (-2 * (lengths[:, None] + lengths - 2 * z @ z.T)).fill_diagonal_(-math.inf)
    return exponents.logsumexp((0, 1)).item() - math.log(len(z) * (len(z) - 1))


def is_one_point(features: Tensor) -> bool:
    """Whether two or more rows (N, D) all point the same way, to within a quarter of a degree."""
    if len(features) < 2:
        return False
    z = normalize(features.double(), dim=1)
    return bool((z - z.mean(0)).norm(dim=1).max() < 0.004)


def singular_values(features: Tensor) -> Tensor:
    """Largest first. Taken from the smaller Gram matrix, which is several times faster."""
    x = features.double() if len(features) >= features.shape[1] else features.double().T
    return torch.linalg.eigvalsh(x.T @ x).clamp(min=0).sqrt().flip(0)


def effective_rank(features: Tensor) -> float:
    """RankMe (Garrido et al. 2023): exp of the entropy of the singular values' shares."""
    values = singular_values(features)
    return torch.special.entr(values / values.sum().clamp(min=1e-300)).sum().exp().item()
