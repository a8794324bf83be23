"""Every score of one set of labelled features."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from contrastive.data.split import Relatives
from contrastive.evaluation.accuracy import knn_hits
from contrastive.evaluation.linear import (
    SHOTS,
    Labelled,
    Linear,
    fit_few_shot,
    needs_closed_form,
    sample_rows,
    tune,
)
from contrastive.evaluation.retrieval import label_retrieval

ACCURACIES = ("linear_top1", "knn_top1", "five_shot_top1")
MAX_DENSE_CLASSES = 5_000
# Each query is compared with every row, so without a limit the cost would be quadratic.
MAX_CPU_QUERIES, VALIDATION_QUERIES = 10_000, 2_000
RETRIEVAL_QUERIES, ALL_QUERIES = 1_000, 4_000  # beside accuracies: a sample, unless there are few


class FeatureSplits(NamedTuple):
    fit: Labelled
    validation: Labelled
    train: Labelled  # `fit`, and `validation` too if that was taken out of the training split
    test: Labelled
    relatives: Sequence[Relatives] = (Relatives(), Relatives())  # within validation, and test

    @classmethod
    def of(cls, x: Tensor, y: Tensor, sizes: Sequence[int], refit: bool) -> Self:
        """Views of rows that are in the order fit, validation, test."""
        fit, validation, test = map(Labelled, x.split(list(sizes)), y.split(list(sizes)))
        end = sizes[0] + sizes[1] * refit
        return cls(fit, validation, Labelled(x[:end], y[:end]), test)


class FittedProbe(NamedTuple):
    model: Linear  # fitted to all the training images
    held_out: Linear | None  # fitted without `validation`, if there is any
    validation: Labelled
    classes: list[str]  # one for each column of the models


def score_features(
    splits: FeatureSplits,
    classes: list[str],
    device: torch.device,
    details: bool = True,
    ranks_validation: bool = False,
    few_shot: bool = True,
) -> tuple[dict[str, Any], FittedProbe | None]:
    """The scores under their keys in summary.json, and the linear probe.

    Rows of a class that no probe can have learned count only in retrieval. `few_shot` is false
    for an encoder that was trained on all the labels.
    """
    fit, train, (in_validation, in_test) = splits.fit, splits.train, splits.relatives
    validation, test = _among(splits.validation, fit.y), _among(splits.test, train.y)
    scores: dict[str, Any] = dict.fromkeys((*ACCURACIES, "balanced_top1")) | {"validation": {}}
    if ranks_validation or len(validation.y) < len(splits.validation.y):
        found = _retrieval(splits.validation, in_validation, MAX_CPU_QUERIES, device)
        scores["validation"] |= found | (found["retrieval"]["item_to_item"] if found else {})
    is_sampled = ALL_QUERIES < len(test.y) == len(splits.test.y)
    queries = RETRIEVAL_QUERIES if is_sampled else MAX_CPU_QUERIES
    scores |= _retrieval(splits.test, in_test, queries, device)
    if details:
        sizes = dict.fromkeys(ACCURACIES, len(test.y)) | {
            "knn_top1": min(len(test.y), MAX_CPU_QUERIES),
            "item_to_item": min(len(splits.test.y), queries),
        }
        validated = min(len(validation.y) or len(splits.validation.y), VALIDATION_QUERIES)
        scores["sample_sizes"] = {name: in_test.sample_size(size) for name, size in sizes.items()}
        scores["sample_sizes"]["validation"] = in_validation.sample_size(validated)
    if len(fit.y.unique()) < 2:
        return scores, None

    model, held_out = tune(fit, validation, train, len(classes), device)
    is_few = held_out is None and fit.y.bincount().max() <= SHOTS and len(fit.y) == len(train.y)
    few: list[Linear] = []
    if few_shot:
        few = [model] if is_few else list(fit_few_shot(fit, len(classes), device))

    def others(known: Labelled, asked: Labelled, most: int) -> dict[str, float | None]:
        queries = sample_rows(asked, most) if device.type == "cpu" else asked
        return {
            "knn_top1": knn_hits(known, queries, len(classes), device, exact=False).mean().item(),
            "five_shot_top1": fmean(probe.accuracy(asked) for probe in few) if few else None,
        }

    if held_out is not None:
        linear = {"linear_top1": held_out.accuracy(validation)}
        scores["validation"] |= linear | others(fit, validation, VALIDATION_QUERIES)
    if len(test.y):
        scores |= others(train, test, MAX_CPU_QUERIES) | linear_scores(
            model, test, classes, details
        )
    if details:
        closed_form = needs_closed_form(fit.y)
        scores["linear_method"] = "lda" if closed_form else "logistic_regression"
        scores["classified_items"] = len(test.y)
    return scores, FittedProbe(model, held_out, validation, classes)


def linear_scores(
    model: Linear, test: Labelled, classes: list[str], details: bool
) -> dict[str, Any]:
    ranked, count = model.rank(test.x, top=5), len(classes)
    is_right = ranked[:, 0] == test.y
    hits, totals = (y.bincount(minlength=count).tolist() for y in (test.y[is_right], test.y))
    recalls = [hit / total if total else None for hit, total in zip(hits, totals, strict=True)]
    scores: dict[str, Any] = {
        "linear_top1": is_right.double().mean().item(),
        "balanced_top1": fmean(recall for recall in recalls if recall is not None),
    }
    if details:
        scores["linear_top5"] = (ranked == test.y[:, None]).any(1).double().mean().item()
        scores["per_class_top1"] = dict(zip(classes, recalls, strict=True))
        scores["confusion"] = _confusion(test.y, ranked[:, 0], count)
    return scores


def _confusion(true: Tensor, predicted: Tensor, count: int) -> list[list[int]] | dict[str, Any]:
    """A row for each true class or, for very many, the cells [true, predicted, images] above 0."""
    places, images = (true * count + predicted).unique(return_counts=True)
    cells = torch.stack([places // count, places % count, images], 1).tolist()
    if count > MAX_DENSE_CLASSES:
        return {"size": count, "cells": cells}
    matrix = [[0] * count for _ in range(count)]
    for row, column, number in cells:
        matrix[row][column] = number
    return matrix


def _retrieval(
    data: Labelled, relatives: Relatives, queries: int, device: torch.device
) -> dict[str, Any]:
    if len(data.y.unique()) < 2:
        return {}
    found = label_retrieval(data.x, data.y, device, queries, relatives)
    return {"retrieval": {"item_to_item": found}} if found else {}


def _among(data: Labelled, classes: Tensor) -> Labelled:
    rows = torch.isin(data.y, classes.unique())
    return data if rows.all() else Labelled(data.x[rows], data.y[rows])
