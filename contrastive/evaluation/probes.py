"""The final evaluation: three probes and retrieval, on the encoder and on its baselines."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from contrastive.data.prepare import Data
from contrastive.data.split import Split
from contrastive.errors import UserError
from contrastive.evaluation.features import encode, map_items, whole
from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.retrieval import Measures, retrieval_metrics
from contrastive.evaluation.scores import (
    ACCURACIES,
    RETRIEVAL_QUERIES,
    FeatureSplits,
    FittedProbe,
    score_features,
)
from contrastive.models.base import device_of
from contrastive.models.tower import Model, encoder_of
from contrastive.runtime import distributed
from contrastive.runtime.terminal import Bar
from contrastive.seeds import derive_generator

QUERIES_AT_ONCE = 64


def labelled(items: Split) -> Split:
    return items.subset((items.labels >= 0).nonzero()[:, 0])


def classifiable(items: Split, data: Data) -> Split:
    """Those of `items` whose class a probe can learn from `data.fit`."""
    return items.subset(torch.isin(items.labels, labelled(data.fit).labels.unique()))


def can_probe(data: Data) -> bool:
    return len(labelled(data.fit).labels.unique()) > 1


def no_results(data: Data) -> dict[str, Any]:
    """The keys of summary.json that `evaluate` always fills."""
    baselines: dict[str, Any] = {"untrained": {}, data.column.modality.raw_baseline: {}}
    scores = dict.fromkeys((*ACCURACIES, "balanced_top1"))
    return scores | {"validation": {}, "baselines": baselines}


def evaluate(
    model: Model,
    untrained: Model | None,
    data: Data,
    on_probe: Callable[[FittedProbe], object] | None = None,
    on_features: Callable[[Labelled], object] | None = None,
) -> dict[str, Any]:
    """Score `model` and, unless `untrained` is None, that and the raw items.

    Every process must call this. They share the encoding, and only the first gets results.
    There `on_probe` is given the linear probe of `model`, if one was fitted, and `on_features` its
    features of the labelled rows of fit, validation and test.
    """
    results, device = no_results(data), device_of(model)
    if untrained is not None:
        results["baselines"] = {name: dict.fromkeys(ACCURACIES) for name in results["baselines"]}
        results["pretrained"] = bool(encoder_of(untrained).pretrained)
    splits = [labelled(split) for split in (data.fit, data.validation, data.test)]
    has_labels = can_probe(data) or len(splits[2].labels.unique()) > 1
    if not has_labels:
        if not data.has_positives:
            return results
        splits = [data.validation, data.test]
        names = "validation", "item_to_item"
        counts = (split.relatives.sample_size(count_queries(split)) for split in splits)
        results["sample_sizes"] = dict(zip(names, counts, strict=True))
    features: Iterable[tuple[str, Tensor]] = _features(model, untrained, splits, data)
    if distributed.world_size() > 1:  # the others must not wait in a collective during a probe
        features = list(features)
    if distributed.rank() > 0:
        return results

    y, sizes = torch.cat([split.labels for split in splits]), [len(split) for split in splits]
    for name, x in features:
        if not x.sum().isfinite():
            raise UserError(
                "The encoder's features are not finite. Train with a lower optimizer.lr."
            )
        probe = None
        with closing(Bar(f"Probing ({name})", 1)):
            if has_labels:
                parts = FeatureSplits.of(x, y, sizes, refit=len(data.validation_ids) > 0)
                parts = parts._replace(relatives=[split.relatives for split in splits[1:]])
                details, ranks = name == "trained", data.has_positives
                few_shot = not (details and data.has_trained_on_labels)
                scores, probe = score_features(
                    parts, data.classes, device, details, ranks, few_shot
                )
                del parts
            else:
                held, tested = map(positives_retrieval, x.split(sizes), splits, [device] * 2)
                scores = {
                    "validation": {**held, "retrieval": {"item_to_item": held}} if held else {}
                }
                scores |= {"retrieval": {"item_to_item": tested}} if tested else {}
        (results if name == "trained" else results["baselines"][name]).update(scores)
        if probe and on_probe and name == "trained":
            on_probe(probe)
        if probe and on_features and name == "trained":
            on_features(Labelled(x, y))
        del x, probe  # before the next features are made
    return results


def count_queries(items: Split) -> int:
    """How many rows `positives_retrieval` ranks for."""
    rows = items.positives.counts().count_nonzero() if items.positives else 0
    return min(int(rows), RETRIEVAL_QUERIES)


def positives_retrieval(x: Tensor, items: Split, device: torch.device) -> Measures:
    """Rank the other rows of `x` (N, D) for a fixed sample of them. Their positives are right."""
    assert items.positives is not None
    rows = items.positives.counts().nonzero()[:, 0]
    if not len(rows):
        return Measures()
    rows = rows[
        torch.randperm(len(rows), generator=derive_generator("queries"))[:RETRIEVAL_QUERIES]
    ]
    relatives, starts = items.relatives, range(0, len(rows), QUERIES_AT_ONCE)
    related = (relatives.of(block, len(x)).nonzero() for block in rows.split(QUERIES_AT_ONCE))
    excluded = torch.cat([p + torch.tensor([n, 0]) for p, n in zip(related, starts, strict=True)])
    relevant = items.positives.pairs(rows)
    measures = retrieval_metrics(x[rows], x, relevant, excluded, device)
    is_ranked = ~torch.isin(*(pairs[:, 0] * len(x) + pairs[:, 1] for pairs in (relevant, excluded)))
    measures.groups = relatives[rows[relevant[is_ranked, 0].unique()]].units
    return measures


def _features(
    model: Model, untrained: Model | None, splits: Sequence[Split], data: Data
) -> Iterator[tuple[str, Tensor]]:
    yield "trained", encode(model, splits)
    if untrained is None:
        return
    yield "untrained", encode(untrained.to(device_of(model)), splits)
    modality = data.column.modality
    if raw := modality.raw_features(encoder_of(model), sum(map(len, splits))):
        parts = whole(splits)
        yield (
            modality.raw_baseline,
            map_items(lambda batch: raw(batch.items), parts, 256, "Reading"),
        )
