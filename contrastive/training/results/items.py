"""The results, pictures and warnings of single items, for a training run and for `probe`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from contrastive.data.prepare import Data
from contrastive.data.split import Split
from contrastive.errors import UserError
from contrastive.evaluation.accuracy import knn_hits, knn_outputs
from contrastive.evaluation.features import encode
from contrastive.evaluation.geometry import (
    SAMPLE_SIZE,
    Sample,
    encode_sample,
    sampled_split,
    singular_values,
    some_of,
)
from contrastive.evaluation.layers import LayerReader
from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.nearest import nearest
from contrastive.evaluation.probes import (
    can_probe,
    classifiable,
    count_queries,
    evaluate,
    labelled,
    no_results,
    positives_retrieval,
    probe_measures,
)
from contrastive.evaluation.retrieval import Measures, label_retrieval
from contrastive.evaluation.scores import (
    ACCURACIES,
    USUAL_PROBES,
    VALIDATION_QUERIES,
    FittedProbe,
    ProbeSettings,
)
from contrastive.evaluation.targets import MEASURES, measures_of
from contrastive.models.base import device_of
from contrastive.models.tower import Model, Tower, encoder_of
from contrastive.predict.classifier import Classifier
from contrastive.predict.saving import save_classifier
from contrastive.reports import figures
from contrastive.reports.results import baseline_title
from contrastive.reports.uncertainty import is_clear_gain
from contrastive.runs.checkpoints import PROBE_FILE
from contrastive.seeds import derive_generator
from contrastive.training.results.evaluation import FEW, Evaluation, Pictures
from contrastive.training.results.examples import neighbour_examples

KNN_REFERENCES = 2048
ROWS, COLUMNS = 6, 8  # of the pictures of views and of neighbours
LEAST_MOVE = 1e-5  # of any weight


class ItemEvaluation(Evaluation):
    def __init__(self, model: Model, views: Any, data: Data) -> None:
        self.model, self.views, self.data = model, views, data
        self.modality = data.column.modality
        self._known = some_of(labelled(data.fit), KNN_REFERENCES)
        self._asked = some_of(classifiable(data.validation, data), VALIDATION_QUERIES)
        if can_probe(data) and len(self._asked):
            self.headline = f"knn_{MEASURES[data.task][0]}"
        self._settings = USUAL_PROBES
        self._layers: LayerReader | None = None
        self._sample: Sample | None = None
        self._probes: list[FittedProbe] = []
        self._has_moved = True

    def configure(self, settings: ProbeSettings) -> None:
        if not can_probe(self.data):  # but layers can be scored by retrieval
            super().configure(replace(settings, layers=()) if self.data.has_positives else settings)
        settings.check(self.data.task)
        self._settings = settings
        if settings.layers:
            sample = self.data.train[torch.arange(min(2, len(self.data.train)))]
            self._layers = LayerReader(self.model, settings.layers, sample)

    def facts(self) -> dict[str, Any]:
        data, kind = self.data, self.modality.name
        facts = {"label_free": {}, "classes": data.classes, "item_kind": kind}
        facts |= {"train_items": len(data.train), "test_items": len(data.test)}
        facts |= {"task": data.task} if can_probe(data) else {}
        facts |= {"targets": data.outputs} if data.table.targets is not None else {}
        return no_results(data) | facts

    def objectives(self) -> Sequence[str]:
        data = self.data
        accuracies = [*probe_measures(data)] if can_probe(data) and len(self._asked) else []
        if "five_shot_top1" in accuracies and data.has_trained_on_labels:
            accuracies.remove("five_shot_top1")
        can_retrieve = data.has_positives and len(data.validation) and data.table.targets is None
        return (*accuracies, "ndcg_at_10") if can_retrieve else accuracies

    def score_validation(self, probe: nn.Module | None) -> Measures:
        if self.headline == "ndcg_at_10":
            return self._validation_retrieval()
        # At the size of the views, which the online probe has learned from.
        x = encode(self.model, [self._known, self._asked], self.views.pipelines[0])
        if len(x) == 0 or not x.isfinite().all():
            return Measures()
        known = Labelled(x[: len(self._known)], self._known.targets)
        asked = Labelled(x[len(self._known) :], self._asked.targets)
        data, device = self.data, device_of(self.model)
        if data.task == "classification":
            scores = {"knn_top1": knn_hits(known, asked, len(data.classes), device)}
        else:
            scores = measures_of(knn_outputs(known, asked.x, device), asked.y, "knn").per_item
        if probe is not None:
            mean, deviation = data.target_scale
            scores |= measures_of(probe(asked.x) * deviation + mean, asked.y, "online").per_item
        return Measures(scores, self._asked.groups)

    def _validation_retrieval(self) -> Measures:
        """By the positives, or else by labels that training has no class for."""
        data, device = self.data, device_of(self.model)
        items = data.validation if data.has_positives else labelled(data.validation)
        x = encode(self.model, [items])
        if len(x) == 0 or not x.isfinite().all():
            return Measures()
        if data.has_positives:
            return positives_retrieval(x, items, device)
        return label_retrieval(x, items.labels, device, VALIDATION_QUERIES, items.relatives)

    def check_training(self) -> None:
        data, encoder = self.data, encoder_of(self.model)
        can_tell = data.has_positives or len(labelled(data.validation)) > 0
        only_dropout = not any(pipeline.changes(encoder) for pipeline in self.views.pipelines)
        is_at_risk = encoder.trained_on_pairs and not encoder.frozen and only_dropout
        if is_at_risk and not (can_tell or data.table.positives_rule):
            raise UserError(
                f"{encoder.name} was trained on pairs, and {self.modality.plural} without labels "
                "or positives would make it worse: their views differ only by dropout. Use it as "
                f"it is, with `contrastive embed model={encoder.name}`; or name a column of "
                "related rows, or neighbours, in data.positives; or train on data=pairs. To train "
                "regardless, set data.positives=none."
            )

    def validation_size(self) -> int:
        return len(self._asked) if can_probe(self.data) else count_queries(self.data.validation)

    def few_vectors(self) -> list[Tensor]:
        """Without any fixed features, which would hide a collapse of the learned ones."""
        x = encode(self.model, [some_of(self.data.train, FEW)])
        fixed = 0 if isinstance(self.model, Tower) else self.model.fixed_width
        return [x[..., : x.shape[-1] - fixed]]

    def cost(self) -> float:
        # In passes of one view through the encoder. A backward pass is worth two.
        sample = min(len(sampled_split(self.data)), SAMPLE_SIZE)
        return (5 * sample + len(self._known) + len(self._asked)) / (3 * len(self.views))

    def label_free(self) -> dict[str, float]:
        sample = encode_sample(self.model, self.views, self.data)
        self._sample = sample if sample and sample.features.isfinite().all() else None
        return self._sample.label_free() if self._sample else {}

    def results(self, start: Sequence[Model] | None, on_features: Any = None) -> dict[str, Any]:
        untrained = start[0] if start else None
        self._has_moved = untrained is None or _has_moved(self.model, untrained)
        options = self._probes.append, on_features, self._settings, self._layers
        results = evaluate(self.model, untrained, self.data, *options)
        results["label_free"] = self.label_free()
        if self._sample and self._pictures(self._sample.items, torch.arange(1)) is None:
            results["examples"] = neighbour_examples(self._sample)
        return results

    def save_probe(self, folder: Path) -> None:
        """Write the linear probe of the latest `results`, or remove one that is out of date."""
        if self._probes:
            classifier = Classifier.from_probe(self._probes.pop(), self.model, self.data)
            save_classifier(classifier, folder / PROBE_FILE)
        else:
            (folder / PROBE_FILE).unlink(missing_ok=True)

    def first_pictures(self, seed: int) -> Pictures:
        if self._pictures(self.data.train, torch.arange(1)) is not None:
            yield "views", lambda: views_picture(self.views, self.data, seed)

    def pictures(self, results: Mapping[str, Any] | None) -> Pictures:
        classes = self.data.classes
        if sample := self._sample:
            features, labels = sample.features, sample.items.labels
            labels = labels if classes else torch.full_like(labels, -1)
            _, rows = nearest(features[:ROWS], features, COLUMNS + 1)
            columns: list[Any] = [self._pictures(sample.items, column) for column in rows.T]
            if columns[0] is not None:
                yield "neighbours", lambda: figures.neighbours(_as_grid(columns))
            if sample.first is not None and sample.second is not None:
                cosines = normalize(sample.first, dim=1) @ normalize(sample.second, dim=1).T
                same = torch.eye(len(cosines), dtype=torch.bool)
                yield (
                    "similarities",
                    lambda: figures.similarities(cosines[same].numpy(), cosines[~same].numpy()),
                )
            yield (
                "embedding_map",
                lambda: figures.embedding_map(features.numpy(), labels.numpy(), classes),
            )
            yield (
                "singular_values",
                lambda: figures.singular_values(singular_values(features).numpy()),
            )
        if results and (confusion := results.get("confusion")):
            yield "confusion", lambda: figures.confusion(confusion, classes)

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        yield from self.data.warnings
        data, noun = self.data, self.modality.plural
        asked = classifiable(data.validation, data) if can_probe(data) else data.validation
        rows = asked.relatives.sample_size(len(asked))
        if not results:
            return
        start = baseline_title(results, "untrained").lower()  # as the table of results names it
        if self._has_moved and _beats_the_start(results, rows):
            if ahead := _baselines_ahead(results, rows):
                yield (
                    f"A baseline without any encoder ({', '.join(ahead)}) scores better on "
                    "validation than the trained features do. Use it directly, or try more epochs."
                )
        elif self._has_moved and not _is_ahead(_of_start(results), results["validation"], rows):
            yield (
                f"There is no clear gain: the {len(asked):,} validation {noun} cannot tell the "
                f"result from the {start}'s, which is within their sampling error. More of them "
                "would tell (data.validation_fraction)."
            )
        elif results.get("pretrained"):  # of the baseline, which for `probe` has new weights
            yield (
                "Training did not improve on the pretrained start in the validation probes. To "
                f"gain, try more {noun}, more epochs or another encoder.lr_scale."
            )
        else:
            yield (
                f"Nothing was learned: the result is no better than the {start}'s. Try more "
                "epochs or another optimizer.lr, and check that the views keep what tells the "
                "classes apart."
            )

    def _pictures(self, items: Split, rows: Tensor) -> Tensor | None:
        return self.modality.pictures(items[rows].items, encoder=encoder_of(self.model))


def views_picture(views: Any, data: Data, seed: int) -> bytes:
    """A few items, each followed by its views."""
    chosen, generator = some_of(data.train, ROWS), derive_generator(seed, "picture")
    items = chosen[torch.arange(len(chosen))].items
    if not (columns := data.column.modality.views_pictures(items, views, generator)):
        raise UserError(f"The views of {data.column.modality.plural} cannot be drawn.")
    return figures.views(_as_grid(columns))


def _as_grid(columns: list[Tensor]) -> np.ndarray:
    """Columns of uint8 (rows, 3, H, W) -> (rows, columns, H, W, 3)."""
    return torch.stack(columns, dim=1).permute(0, 1, 3, 4, 2).numpy()


def _has_moved(encoder: Model, start: Model) -> bool:
    """BatchNorm's statistics alone can raise a probe, with no weight changed."""
    pairs = list(zip(encoder.parameters(), start.parameters(), strict=False))
    return not all(
        now.shape == then.shape and torch.allclose(now.cpu(), then.cpu(), rtol=0, atol=LEAST_MOVE)
        for now, then in pairs
    )


def _of_start(results: Mapping[str, Any]) -> Mapping[str, Any]:
    return results["baselines"]["untrained"].get("validation", {})


def _beats_the_start(results: Mapping[str, Any], rows: int) -> bool:
    """True too where there is nothing to compare."""
    trained, start = results["validation"], _of_start(results)
    return not (rows and _measured(trained, start)) or _is_ahead(trained, start, rows)


def _baselines_ahead(results: Mapping[str, Any], rows: int) -> list[str]:
    """The titles of those that the kind names, and that beat the trained encoder."""
    return [
        baseline_title(results, name)
        for name, scores in results["baselines"].items()
        if name not in ("untrained", "constant")
        and _is_ahead(scores.get("validation", {}), results["validation"], rows)
    ]


def _is_ahead(ours: Mapping[str, Any], theirs: Mapping[str, Any], rows: int) -> bool:
    """Whether the measures' mean is higher, and some measure by more than chance would raise it."""
    names = _measured(ours, theirs)
    is_clear = any(is_clear_gain(ours[name], theirs[name], rows) for name in names)
    return is_clear and fmean(ours[name] - theirs[name] for name in names) > 0


def _measured(*scores: Mapping[str, Any]) -> list[str]:
    names = (*ACCURACIES, "linear_r2", "knn_r2", "linear_map", "knn_map", "ndcg_at_10")
    return [name for name in names if all(row.get(name) is not None for row in scores)]
