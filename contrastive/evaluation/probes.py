"""The final evaluation: three probes and retrieval, on the encoder and on its baselines."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.prepare import Data
from contrastive.data.split import Split
from contrastive.errors import UserError
from contrastive.evaluation.estimators import score_estimator
from contrastive.evaluation.features import encode, map_items, whole
from contrastive.evaluation.geometry import some_of
from contrastive.evaluation.layers import LayerReader
from contrastive.evaluation.linear import ROWS_AT_ONCE, Labelled
from contrastive.evaluation.retrieval import Measures, retrieval_metrics
from contrastive.evaluation.scores import (
    ACCURACIES,
    RETRIEVAL_QUERIES,
    USUAL_PROBES,
    FeatureSplits,
    FittedProbe,
    ProbeSettings,
    constant_scores,
    score_features,
    score_targets,
)
from contrastive.evaluation.targets import MEASURES
from contrastive.modality import Baseline, Estimator
from contrastive.models.base import BaseEncoder, device_of
from contrastive.models.loading import weights_digest
from contrastive.models.statistics import evaluating
from contrastive.models.tower import Model, encoder_of
from contrastive.reports.results import baseline_title, with_gains
from contrastive.runtime import distributed
from contrastive.runtime.terminal import Bar, say
from contrastive.seeds import derive_generator

QUERIES_AT_ONCE = 64
Place = tuple[str, ...]  # the keys in summary.json under which some features' scores go


def labelled(items: Split) -> Split:
    return items.subset((items.labels >= 0).nonzero()[:, 0])


def classifiable(items: Split, data: Data) -> Split:
    """Those of `items` whose class a probe can learn from `data.fit`."""
    return items.subset(torch.isin(items.labels, labelled(data.fit).labels.unique()))


def can_probe(data: Data) -> bool:
    """Whether the labels of `data.fit` differ, be they classes, numbers or tags."""
    y = labelled(data.fit).targets
    return bool((y != y[:1]).any())


def probe_measures(data: Data) -> tuple[str, ...]:
    """The names of the usual probes' results, the main one first."""
    if data.task == "classification":
        return ACCURACIES
    main, other = MEASURES[data.task]
    return f"linear_{main}", f"linear_{other}", f"knn_{main}"


def no_results(data: Data) -> dict[str, Any]:
    """The keys of summary.json that `evaluate` always fills."""
    baselines: dict[str, Any] = {"untrained": {}, data.column.modality.raw_baseline: {}}
    scores = dict.fromkeys(probe_measures(data))
    scores |= {"balanced_top1": None} if data.task == "classification" else {}
    return scores | {"validation": {}, "baselines": baselines}


def evaluate(
    model: Model,
    untrained: Model | None,
    data: Data,
    on_probe: Callable[[FittedProbe], object] | None = None,
    on_features: Callable[[Labelled], object] | None = None,
    settings: ProbeSettings = USUAL_PROBES,
    layers: LayerReader | None = None,
) -> dict[str, Any]:
    """Score `model` and, unless `untrained` is None, that and the kind's baselines.

    Every process must call this. They share the encoding, and only the first gets results.
    There `on_probe` is given the linear probe of `model`, if one was fitted, and `on_features` its
    features of the labelled rows of fit, validation and test.
    """
    results, device = no_results(data), device_of(model)
    if untrained is not None:
        results["baselines"] = {
            name: dict.fromkeys(probe_measures(data)) for name in results["baselines"]
        }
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
    baselines = {} if untrained is None else _baselines(model, data, sum(map(len, splits)))
    features: Iterable[tuple[Place, Tensor]]
    features = _features(model, untrained, splits, baselines, layers)
    if distributed.world_size() > 1:  # the others must not wait in a collective during a probe
        features = list(features)
    if distributed.rank() > 0:
        return results

    y, sizes = torch.cat([split.targets for split in splits]), [len(split) for split in splits]
    for place, x in features:
        if not x.sum().isfinite():
            raise UserError(
                "The encoder's features are not finite. Train with a lower optimizer.lr."
            )
        probe = None
        with closing(Bar(f"Probing ({place[-1] if place else 'trained'})", 1)):
            if has_labels:
                parts = FeatureSplits.of(x, y, sizes, refit=len(data.validation_ids) > 0)
                parts = parts._replace(relatives=[split.relatives for split in splits[1:]])
                if data.task == "classification":
                    is_trained = place[:1] != ("baselines",)
                    few_shot = not (is_trained and data.has_trained_on_labels)
                    options = not place, data.has_positives, few_shot, settings
                    scores, probe = score_features(parts, data.classes, device, *options)
                else:
                    scores, probe = score_targets(parts, data.outputs, device, settings)
                    if untrained is not None and not place:
                        results["baselines"]["constant"] = constant_scores(parts)
                del parts
            else:
                held, tested = map(positives_retrieval, x.split(sizes), splits, [device] * 2)
                scores = {
                    "validation": {**held, "retrieval": {"item_to_item": held}} if held else {}
                }
                scores |= {"retrieval": {"item_to_item": tested}} if tested else {}
        reduce(lambda part, key: part.setdefault(key, {}), place, results).update(scores)
        if probe and on_probe and not place:
            on_probe(probe)
        if probe and on_features and not place and data.task == "classification":
            on_features(Labelled(x, y))
        del x, probe  # before the next features are made
    for name, baseline in baselines.items():
        if isinstance(baseline, Estimator) and can_probe(data):
            title = baseline_title(results, name)
            with closing(Bar(f"Fitting a baseline ({title})", 1)):
                estimated = score_estimator(baseline, data)
            if estimated is None:
                say(f"{title} is left out: it would take too long on so many columns or labels.")
            else:
                results["baselines"][name] = estimated
    return with_gains(results)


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


def _baselines(model: Model, data: Data, count: int) -> dict[str, Baseline]:
    def sample(most: int) -> Items:
        chosen = some_of(data.fit, most)
        return chosen[torch.arange(len(chosen))].items

    return data.column.modality.baselines(encoder_of(model), sample, count)


def _features(
    model: Model,
    untrained: Model | None,
    splits: Sequence[Split],
    baselines: Mapping[str, Baseline],
    layers: LayerReader | None,
) -> Iterator[tuple[Place, Tensor]]:
    if untrained is not None and layers is None and _differ_by_adapters(model, untrained):
        frozen = encode(encoder_of(model).before_adapter(), splits)
        yield (), _adapted(model, frozen)
        yield ("baselines", "untrained"), _adapted(untrained.to(device_of(model)), frozen)
    else:
        x, inner = layers.encode(splits) if layers else (encode(model, splits), {})
        yield (), x
        yield from ((("layers", name), inner[name].contiguous()) for name in inner)
        del x, inner  # before the next features are made
        if untrained is not None:
            yield ("baselines", "untrained"), encode(untrained.to(device_of(model)), splits)
    for name, baseline in baselines.items():
        if not isinstance(baseline, Estimator):
            yield ("baselines", name), _fixed_features(baseline, splits)


def _differ_by_adapters(*models: Model) -> bool:
    """Whether they end in adapters on one frozen model, of which one pass then serves them all."""
    frozen = [m for m in models if isinstance(m, BaseEncoder) and m.freeze == "adapter"]
    digests = {weights_digest(encoder.before_adapter()) for encoder in frozen}
    return len(frozen) == len(models) and len(digests) == 1


@torch.no_grad()
def _adapted(model: Model, frozen: Tensor) -> Tensor:
    if len(frozen) == 0:  # as on all processes but the first
        return frozen
    with evaluating(model):
        parts = (part.to(device_of(model)) for part in frozen.split(ROWS_AT_ONCE))
        return torch.cat([encoder_of(model).adapted(part).float().cpu() for part in parts])


def _fixed_features(function: Callable[[Items], Tensor], splits: Sequence[Split]) -> Tensor:
    return map_items(lambda batch: function(batch.items), whole(splits), 256, "Reading")
