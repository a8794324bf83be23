"""Every score of one set of labelled features."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import Tensor

from contrastive.data.split import Relatives
from contrastive.errors import UserError
from contrastive.evaluation.accuracy import NEIGHBOURS, knn_hits, knn_outputs
from contrastive.evaluation.estimators import fit_estimator, predictions
from contrastive.evaluation.linear import (
    SHOTS,
    Labelled,
    Linear,
    fit_few_shot,
    needs_closed_form,
    sample_rows,
    tune,
)
from contrastive.evaluation.retrieval import Measures, label_retrieval
from contrastive.evaluation.targets import balanced, measures_of
from contrastive.reports.results import PER_ITEM
from contrastive.reports.uncertainty import paired_margin

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

ACCURACIES = ("linear_top1", "knn_top1", "five_shot_top1")
MAX_DENSE_CLASSES = 5_000
# Each query is compared with every row, so without a limit the cost would be quadratic.
MAX_CPU_QUERIES, VALIDATION_QUERIES = 10_000, 2_000
RETRIEVAL_QUERIES, ALL_QUERIES = 1_000, 4_000  # beside accuracies: a sample, unless there are few


@dataclass(frozen=True)
class ProbeSettings:
    """The probes beyond the usual ones.

    Args:
        layers: names of the backbone's modules, or "all" for its blocks, to be probed too.
        shots: numbers of labels a class, at each of which the accuracy is measured.
        knn: how many neighbours vote.
        probe: a scikit-learn estimator, as one more probe.
    """

    layers: str | Sequence[str] = ()
    shots: Sequence[int] = ()
    knn: int = NEIGHBOURS
    probe: "BaseEstimator | None" = None

    @classmethod
    def of(
        cls,
        layers: object = None,
        shots: object = None,
        knn: object = NEIGHBOURS,
        probe: "BaseEstimator | None" = None,
    ) -> Self:
        """From a user's values, of which a single one stands for a list."""
        counts, names = _as_list(shots), tuple(map(str, _as_list(layers)))
        for key, values in {"shots": counts, "knn": [knn]}.items():
            if wrong := [value for value in values if type(value) is not int or value < 1]:
                raise UserError(f"evaluation.{key} takes whole numbers from 1, not {wrong[0]!r}.")
        if probe is not None and not all(hasattr(probe, m) for m in ("get_params", "predict")):
            raise UserError(
                "evaluation.probe must be a scikit-learn estimator, such as "
                "{_target_:sklearn.svm.SVC}."
            )
        return cls("all" if layers == "all" else names, tuple(counts), int(str(knn)), probe)

    def check(self, task: str) -> None:
        """Refuse what does not suit the labels."""
        if self.shots and task != "classification":
            raise UserError(
                f"evaluation.shots counts labels a class, and {task} has none. Drop it."
            )
        if self.probe is not None:
            from sklearn.base import is_classifier, is_regressor

            if (is_classifier if task == "regression" else is_regressor)(self.probe):
                sort = "regressor" if task == "regression" else "classifier"
                raise UserError(f"For {task}, evaluation.probe must be a {sort}.")


USUAL_PROBES = ProbeSettings()


def _as_list(given: object) -> list[Any]:
    if isinstance(given, Sequence) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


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
    classes: list[str]  # or tags, or the number's heading: one for each column of the models


def score_features(
    splits: FeatureSplits,
    classes: list[str],
    device: torch.device,
    details: bool = True,
    ranks_validation: bool = False,
    few_shot: bool = True,
    settings: ProbeSettings = USUAL_PROBES,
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

    def knn_queries(asked: Labelled, most: int) -> Labelled:
        return sample_rows(asked, most) if device.type == "cpu" else asked

    def others(known: Labelled, asked: Labelled, most: int) -> Measures:
        queries = knn_queries(asked, most)
        hits = {
            "knn_top1": knn_hits(known, queries, len(classes), device, settings.knn, exact=False)
        }
        if few:
            draws = [probe.rank(asked.x)[:, 0] == asked.y for probe in few]
            hits["five_shot_top1"] = torch.stack(draws).double().mean(0)
        return Measures(hits | _by_estimator(settings.probe, known, asked).per_item)

    if held_out is not None:
        linear = {"linear_top1": held_out.accuracy(validation), "five_shot_top1": None}
        scores["validation"] |= linear | others(fit, validation, VALIDATION_QUERIES)
    if len(test.y):
        tested = others(train, test, MAX_CPU_QUERIES)
        scores |= tested | linear_scores(model, test, classes, details)
        scores[PER_ITEM] |= tested.per_item
        if in_test.units is not None:  # in the place of features, so that they are picked alike
            units = _among(Labelled(in_test.units, splits.test.y), train.y)
            groups = {"knn_top1": knn_queries(units, MAX_CPU_QUERIES).x}
            scores[PER_ITEM]["groups"] = dict.fromkeys(scores[PER_ITEM], units.x) | groups
    for shots in settings.shots if few_shot else ():
        probes = few if shots == SHOTS else list(fit_few_shot(fit, len(classes), device, shots))
        for part, asked in (scores["validation"], validation), (scores, test):
            if len(asked.y):
                accuracy = fmean(probe.accuracy(asked) for probe in probes)
                part.setdefault("shots", {})[str(shots)] = accuracy
    if details:
        closed_form = needs_closed_form(fit.y)
        scores["linear_method"] = "lda" if closed_form else "logistic_regression"
        scores["classified_items"] = len(test.y)
    return scores, FittedProbe(model, held_out, validation, classes)


def score_targets(
    splits: FeatureSplits,
    names: list[str],
    device: torch.device,
    settings: ProbeSettings = USUAL_PROBES,
) -> tuple[dict[str, Any], FittedProbe]:
    """As `score_features`, for numbers or tags."""
    fit, validation, train, test, (in_validation, in_test) = splits
    model, held_out = tune(fit, validation, train, len(names), device)

    def scored(linear: Linear | None, known: Labelled, asked: Labelled, most: int) -> Measures:
        if linear is None or not len(asked.y):
            return Measures()
        queries = sample_rows(asked, most) if device.type == "cpu" else asked
        voted = knn_outputs(known, queries.x, device, settings.knn)
        found = [measures_of(linear.outputs(asked.x), asked.y, "linear")]
        found += [measures_of(voted, queries.y, "knn"), _by_estimator(settings.probe, known, asked)]
        return Measures({name: part.per_item[name] for part in found for name in part})

    scores = with_intervals(scored(model, train, test, MAX_CPU_QUERIES), in_test.units)
    scores["validation"] = dict(scored(held_out, fit, validation, VALIDATION_QUERIES))
    scores["sample_sizes"]["validation"] = in_validation.sample_size(len(validation.y))
    return scores, FittedProbe(model, held_out, validation, names)


def constant_scores(splits: FeatureSplits) -> dict[str, Any]:
    """Of a probe that sees no features: it predicts the mean, or each tag at its frequency."""

    def scored(known: Labelled, asked: Labelled) -> Measures:
        mean = known.y.float().mean(0) - (0 if known.y.is_floating_point() else 0.5)
        return measures_of(mean.expand(len(asked.y), -1), asked.y, "linear")

    validation = dict(scored(splits.fit, splits.validation))
    test = scored(splits.train, splits.test)
    return with_intervals(test, splits.relatives[1].units) | {"validation": validation}


def with_intervals(measures: Measures, groups: Tensor | None) -> dict[str, Any]:
    """The measures, half of each one's 95% interval, and the items' scores for paired ones."""
    per_item = measures.per_item
    grouped = {
        n: groups for n in per_item if groups is not None and len(groups) == len(per_item[n])
    }
    margins = {
        name: paired_margin(scores, 0, grouped.get(name), are_shares=False)
        for name, scores in per_item.items()
    }
    sizes = {name: len(scores) for name, scores in per_item.items()}
    facts = {"margins": margins, "sample_sizes": sizes, PER_ITEM: per_item | {"groups": grouped}}
    return {**measures, **facts}


def _by_estimator(estimator: "BaseEstimator | None", known: Labelled, asked: Labelled) -> Measures:
    """A copy of it is fitted to the features as they are, and for tags one copy to each."""
    if estimator is None:
        return Measures()
    fitted = fit_estimator(estimator, known.x.numpy(), known.y)
    predicted = predictions(fitted, asked.x.numpy(), known.y)
    if known.y.ndim == 1:
        return Measures({"estimator_top1": predicted == asked.y})
    return measures_of(predicted, asked.y, "estimator")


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
    scores[PER_ITEM] = {
        "linear_top1": is_right.double(),
        "balanced_top1": balanced(is_right, test.y),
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
