"""`pca=`: models whose embeddings are reduced to the principal components of the training split."""

from collections.abc import Sequence

import torch
from torch import Tensor

from contrastive.cli.job import Job
from contrastive.data.items import Data
from contrastive.data.pairs.pair_set import ROLES
from contrastive.data.pairs.prepare import PairData
from contrastive.evaluation.features import embed_items, encode
from contrastive.evaluation.principal import with_pca
from contrastive.evaluation.sample import some_of, some_rows
from contrastive.models.tower import Model

ITEMS_FOR_PCA = 10_000  # of each column


def reduced(job: Job, models: Sequence[Model], data: Data | PairData) -> list[Model]:
    """The model of single items, or the two towers of pairs, which then share their axes."""
    if (width := job.config.pca) is None:
        return list(models)
    sample = _training_sample(models, data)
    own = {model: with_pca(model, sample, width) for model in dict.fromkeys(models)}
    return [own[model] for model in models]  # a shared tower stays one


def _training_sample(models: Sequence[Model], data: Data | PairData) -> Tensor:
    """(N, D) for the same training items at every call. Pairs give those of both columns."""
    if not isinstance(data, PairData):
        return encode(models[0], [some_of(data.train, ITEMS_FOR_PCA)])
    found = []
    for tower, role in zip(models, ROLES, strict=True):
        column, numbers = data.train.side(role)
        distinct = numbers.unique()
        chosen = distinct[some_rows(len(distinct), ITEMS_FOR_PCA)]
        found.append(embed_items(tower.for_side(role), column, chosen))
    return torch.cat(found)
