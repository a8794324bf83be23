"""The three probes as functions of tensors.

Each takes features (N, D) and integer labels (N,) to fit on, then features (M, D) and labels (M,)
to score, as tensors or arrays, and returns the top-1 accuracy from 0 to 1. Rows whose label is
negative are unlabelled and left out. The work is done on the device of the training features.
"""

from statistics import fmean

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import normalize

from contrastive.data.splits.rules import stratified
from contrastive.data.splits.splitter import MAX_VALIDATION
from contrastive.errors import UserError
from contrastive.evaluation.linear import SHOTS, Labelled, fit_few_shot, spaced_rows, tune
from contrastive.evaluation.nearest import nearest
from contrastive.evaluation.principal import leading_axes
from contrastive.runtime.products import product
from contrastive.seeds import derive_generator

Values = Tensor | ArrayLike

VALIDATION_FRACTION = 0.1
NEIGHBOURS, TEMPERATURE = 20, 0.07
QUERIES_AT_ONCE, SCORES_AT_ONCE = 512, 2**22
GROUP = 16  # see `largest`
MANY_PAIRS, NARROW = 5 * 10**7, 256  # beyond both, a shortlist pays
AXES, CANDIDATES_FOR_EACH, TRUSTED = 256, 5, 0.7  # see `shortlisted`


def linear_probe(
    train_features: Values, train_labels: Values, test_features: Values, test_labels: Values
) -> float:
    """The test accuracy of logistic regression on the features.

    Its L2 penalty is chosen on a held-out tenth of the training rows.
    """
    train, test, classes = _checked(train_features, train_labels, test_features, test_labels)
    held = stratified(train.y, VALIDATION_FRACTION, MAX_VALIDATION, derive_generator("probe"))
    fit, validation = (Labelled(train.x[rows], train.y[rows]) for rows in (~held, held))
    return tune(fit, validation, train, classes, train.x.device)[0].accuracy(test)


def knn_probe(
    train_features: Values,
    train_labels: Values,
    test_features: Values,
    test_labels: Values,
    *,
    k: int = NEIGHBOURS,
    temperature: float = TEMPERATURE,
) -> float:
    """The `k` nearest training rows vote for their classes, with weight exp(cosine / T)."""
    if k < 1 or not temperature > 0:
        raise UserError(f"k and temperature must be positive, not {k} and {temperature}.")
    train, test, classes = _checked(train_features, train_labels, test_features, test_labels)
    return knn_hits(train, test, classes, train.x.device, k, temperature).mean().item()


def few_shot_probe(
    train_features: Values,
    train_labels: Values,
    test_features: Values,
    test_labels: Values,
    *,
    shots: int = SHOTS,
    draws: int | None = None,
) -> float:
    """Logistic regression on `shots` rows of each class: the mean over `draws` seeded choices.

    By default there are 10 draws, and fewer above 200 classes.
    """
    if shots < 1 or (draws is not None and draws < 1):
        raise UserError(f"shots and draws must be 1 or more, not {shots} and {draws}.")
    train, test, classes = _checked(train_features, train_labels, test_features, test_labels)
    models = fit_few_shot(train, classes, train.x.device, shots, draws)
    return fmean(model.accuracy(test) for model in models)


def _checked(
    train_x: Values, train_y: Values, test_x: Values, test_y: Values
) -> tuple[Labelled, Labelled, int]:
    """Both sets with their classes numbered from 0, and the number of classes."""
    train, test = _labelled(train_x, train_y, "train"), _labelled(test_x, test_y, "test")
    if train.x.shape[1] != test.x.shape[1]:
        raise UserError(
            f"train_features has {train.x.shape[1]} columns and test_features {test.x.shape[1]}. "
            "Encode both with the same encoder."
        )
    classes, numbers = torch.cat([train.y, test.y]).unique(return_inverse=True)
    known, asked = numbers.split([len(train.y), len(test.y)])
    return Labelled(train.x, known), Labelled(test.x, asked), len(classes)


def _labelled(features: Values, labels: Values, split: str) -> Labelled:
    x, y = torch.as_tensor(features).detach().float(), torch.as_tensor(labels).cpu()
    if x.ndim != 2 or y.shape != x.shape[:1]:
        raise UserError(
            f"{split}_features must be (N, D) and {split}_labels (N,), "
            f"not {tuple(x.shape)} and {tuple(y.shape)}."
        )
    if (y != y.long()).any():
        raise UserError(f"{split}_labels must be whole class numbers, or -1 where unknown.")
    if not (known := y >= 0).all():
        x, y = x[known], y[known]
    if len(y) == 0:
        raise UserError(f"{split}_labels has no labelled row. Give class numbers from 0 up.")
    if not x.sum().isfinite():
        raise UserError(f"{split}_features holds NaN or infinity. Remove those rows.")
    return Labelled(x, y.long())


def knn_hits(
    train: Labelled,
    test: Labelled,
    classes: int,
    device: torch.device,
    k: int = NEIGHBOURS,
    temperature: float = TEMPERATURE,
    exact: bool = True,
) -> Tensor:
    """(M,) 1 where the k nearest training rows, with weights exp(cosine / T), vote right.

    Unless `exact`, a CPU's search among many wide rows is `shortlisted`.
    """
    weights, rows = _neighbours(train.x, test.x, device, k, temperature, exact)
    # In blocks, since a tally for every row and class can outgrow the features.
    blocks = zip(weights.split(QUERIES_AT_ONCE), train.y[rows].split(QUERIES_AT_ONCE), strict=True)
    winners = [w.new_zeros(len(w), classes).scatter_add_(1, y, w).argmax(1) for w, y in blocks]
    return (torch.cat(winners) == test.y).double()


def knn_outputs(
    train: Labelled, queries: Tensor, device: torch.device, k: int = NEIGHBOURS
) -> Tensor:
    """(M, C) the weighted mean of the neighbours' numbers, or their share with a tag less 1/2."""
    weights, rows = _neighbours(train.x, queries, device, k, TEMPERATURE, exact=False)
    means = torch.zeros(len(queries), train.y.shape[1])
    for weight, row in zip(normalize(weights, p=1).T, rows.T, strict=True):
        means += weight[:, None] * train.y[row]
    return means if train.y.is_floating_point() else means - 0.5


def _neighbours(
    known: Tensor, queries: Tensor, device: torch.device, k: int, temperature: float, exact: bool
) -> tuple[Tensor, Tensor]:
    """The weights and the rows of each query's nearest, both (M, k)."""
    is_slow = known.shape[1] > NARROW and len(known) * len(queries) > MANY_PAIRS
    if is_slow and device.type == "cpu" and not exact:
        cosines, rows = shortlisted(queries, known, k)
    else:
        cosines, rows = nearest(queries, known, k, device)
    return ((cosines - cosines[:, :1]) / temperature).exp(), rows


def shortlisted(queries: Tensor, vectors: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """As `nearest`, among the candidates that are nearest along the leading principal axes.

    A query with a neighbour near the end of its list may have more beyond it, and is searched in
    full. So features that those axes describe badly cost time, and not accuracy.
    """
    sample = normalize(spaced_rows(vectors))
    _, axes = leading_axes(sample, min(AXES, len(sample), vectors.shape[1] // 8))
    reduced = normalize(product(vectors, axes))
    blocks = product(queries, axes).split(max(1, SCORES_AT_ONCE // len(vectors)))
    count = min(CANDIDATES_FOR_EACH * top, len(vectors))
    rows = torch.cat([largest(product(block, reduced.T), count) for block in blocks])
    products = [vectors.index_select(0, near) @ x for x, near in zip(queries, rows, strict=True)]
    lengths = queries.norm(dim=1, keepdim=True) * vectors.norm(dim=1)[rows]
    cosines, places = (torch.stack(products) / lengths.clamp(min=1e-30)).topk(
        min(top, len(vectors))
    )
    is_doubtful = places.amax(1) >= TRUSTED * count
    rows = rows.gather(1, places)
    if is_doubtful.any():
        cosines[is_doubtful], rows[is_doubtful] = nearest(queries[is_doubtful], vectors, top)
    return cosines, rows


def largest(scores: Tensor, count: int) -> Tensor:
    """(Q, N) -> (Q, count), as `topk(count).indices`, which is far slower than a maximum.

    The largest scores lie in the `count` groups of columns with the largest maxima.
    """
    groups, columns = scores.shape[1] // GROUP, torch.arange(scores.shape[1])
    grouped, rest = columns[: GROUP * groups].view(GROUP, groups), columns[GROUP * groups :]
    maxima = scores[:, : GROUP * groups].unflatten(1, grouped.shape).amax(1)
    best = maxima.topk(min(count, groups), sorted=False).indices
    kept = torch.cat([grouped.T[best].flatten(1), rest.expand(len(scores), -1)], dim=1)
    return kept.gather(1, scores.gather(1, kept).topk(count).indices)
