"""An image encoder's results, pictures and warnings, for a training run and for `probe`."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from contrastive.data.items import Data
from contrastive.errors import UserError
from contrastive.evaluation.probes import can_probe, classifiable, evaluate, no_results
from contrastive.evaluation.sample import Sample, encode_sample
from contrastive.evaluation.scores import ACCURACIES, FittedProbe
from contrastive.modalities.image.augment.views import Views
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.predict.classifier import Classifier
from contrastive.predict.saving import save_classifier
from contrastive.reports import figures
from contrastive.runs.checkpoints import PROBE_FILE
from contrastive.training.tasks.image_pictures import sample_pictures
from contrastive.training.tasks.task import Pictures

LABEL_FREE = ("effective_rank", "alignment", "uniformity")
LEAST_MOVE = 1e-5  # of any weight
STANDARD_ERRORS = 1.645  # a one-sided test at 5%


class ImageEvaluation:
    """Every process calls the methods that encode images, and only the first gets results."""

    def __init__(self, encoder: Encoder, views: Views, data: Data) -> None:
        self.encoder, self.views, self.data = encoder, views, data
        self._sample: Sample | None = None
        self._probes: list[FittedProbe] = []
        self._has_moved = True

    def facts(self) -> dict[str, Any]:
        data = self.data
        counts = {"train_images": len(data.train), "test_images": len(data.test)}
        return no_results() | {"label_free": {}, "classes": data.classes} | counts

    def objective(self, asked: str) -> str:
        """The measure that a sweep's job returns. Test accuracies are not on offer."""
        has_labels = can_probe(self.data) and len(classifiable(self.data.validation, self.data)) > 0
        name = re.sub(r"^(validation|label_free)[./]", "", str(asked))
        if name == "auto":
            return ACCURACIES[0] if has_labels else LABEL_FREE[0]
        if name not in ACCURACIES + LABEL_FREE:
            choices = ", ".join(ACCURACIES + LABEL_FREE)
            raise UserError(f"objective is {asked!r}. Use auto, {choices}.")
        if name in ACCURACIES and not has_labels:
            raise UserError(
                f"objective={asked} needs labelled validation images. Use {', '.join(LABEL_FREE)}."
            )
        return name

    def label_free(self) -> dict[str, float]:
        sample = encode_sample(self.encoder, self.views, self.data)
        self._sample = sample if sample and sample.features.isfinite().all() else None
        return self._sample.label_free() if self._sample else {}

    def results(self, baseline: Encoder | None) -> dict[str, Any]:
        self._has_moved = baseline is None or _has_moved(self.encoder, baseline)
        results = evaluate(self.encoder, baseline, self.data, self._probes.append)
        return results | {"label_free": self.label_free()}

    def save_probe(self, folder: Path) -> None:
        """Write the linear probe of the latest `results`, or remove one that is out of date."""
        if self._probes:
            classifier = Classifier.from_probe(self._probes.pop(), self.encoder, self.data)
            save_classifier(classifier, folder / PROBE_FILE)
        else:
            (folder / PROBE_FILE).unlink(missing_ok=True)

    def pictures(self, results: Mapping[str, Any] | None) -> Pictures:
        classes = self.data.classes
        if self._sample:
            yield from sample_pictures(self._sample, classes, self.encoder.image_size)
        if results and (confusion := results.get("confusion")):
            yield "confusion", lambda: figures.confusion(confusion, classes)

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        yield from self.data.warnings
        images = len(classifiable(self.data.validation, self.data))
        if not results or (self._has_moved and _beats_the_start(results, images)):
            return
        if self.encoder.pretrained:
            yield (
                "The last weights are no better than the pretrained start on the validation "
                "probes, or better only within their sampling error, so the pretrained weights are "
                "as good a choice. To gain more, try more images, more epochs or another "
                "encoder.lr_scale."
            )
        else:
            yield (
                "Nothing was learned: the result is no better than the starting encoder's, or "
                "better only within the sampling error of the validation images. Try more epochs "
                "or another optimizer.lr, and check with `contrastive views` that the views keep "
                "what tells the classes apart."
            )


def _has_moved(encoder: Encoder, start: Encoder) -> bool:
    """BatchNorm's statistics alone can raise a probe, with no weight changed."""
    pairs = list(zip(encoder.parameters(), start.parameters(), strict=False))
    return not pairs or not all(
        now.shape == then.shape and torch.allclose(now.cpu(), then.cpu(), rtol=0, atol=LEAST_MOVE)
        for now, then in pairs
    )


def _beats_the_start(results: Mapping[str, Any], images: int) -> bool:
    """Whether the probes' mean has risen, and some probe by more than chance would raise it."""
    trained, start = results["validation"], results["baselines"]["untrained"].get("validation", {})
    names = [name for name in ACCURACIES if None not in (trained.get(name), start.get(name))]
    if not (names and images):
        return True
    gains = {name: trained[name] - start[name] for name in names}
    errors = {name: math.sqrt(start[name] * (1 - start[name]) / images) for name in names}
    is_clear = any(gains[name] > STANDARD_ERRORS * errors[name] for name in names)
    return is_clear and fmean(gains.values()) > 0
