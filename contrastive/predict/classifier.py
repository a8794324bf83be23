"""The linear probe together with its encoder: what labels new items."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from contrastive.data.options import checked_options
from contrastive.data.prepare import Data
from contrastive.data.sources.items import TableItems
from contrastive.data.table import Table
from contrastive.evaluation.features import embed_column, rows_of_items
from contrastive.evaluation.linear import Linear
from contrastive.evaluation.scores import FittedProbe
from contrastive.modality import check_kind, modality_of
from contrastive.predict.calibration import confidence, fit_temperature

MAX_LOGITS = 2**24  # held at once


class Predictions(NamedTuple):
    """The predicted labels and confidences for the N readable rows of `source`."""

    source: Table
    rows: list[int]  # their positions in it
    labels: list[str]
    confidence: Tensor  # (N,), the estimated probability that the label is right


@dataclass(frozen=True)
class Classifier:
    """An encoder and a run's linear probe, which label items with calibrated confidences."""

    encoder: Any  # or a tower
    linear: Linear
    classes: list[str]
    stored_size: tuple[int, int] | None  # the height and width at which the run kept any pictures
    temperature: float = 1.0
    calibration_images: int = 0  # how many items the temperature was fitted on
    is_zero_shot: bool = False  # whether the classes come from their names, and not from a probe

    @classmethod
    def from_probe(cls, probe: FittedProbe, encoder: Any, data: Data) -> Self:
        """Calibrated on the validation items, with the probe that was fitted without them."""
        classifier = cls(encoder, probe.model, probe.classes, data.column.stored_size)
        if probe.held_out is None:
            return classifier
        step = -(-len(probe.validation.y) * len(probe.classes) // MAX_LOGITS)
        x, y = (values[::step] for values in probe.validation)
        temperature = fit_temperature(_logits(probe.held_out, x), y)
        return replace(classifier, temperature=temperature, calibration_images=len(y))

    def predict(
        self, images: Any, max_unreadable: float = 0.1, workers: int | None = None, **options: Any
    ) -> Predictions:
        """Label every readable item, on the encoder's device.

        Args:
            images: a source such as `Folder` or `TableItems`, a Dataset of images, or a list of
                the encoder's own items, such as texts.
            options: as in `load_data`, such as `range`.
        """
        modality = modality_of(self.encoder.kind)
        source = images if isinstance(images, Table) else modality.table(images)
        source = TableItems.of(images, modality.name) if source is None else source
        column = replace(source.column, stored_size=self.stored_size)
        check_kind(self.encoder, column, "data.kind")
        options |= {"max_unreadable": max_unreadable, "workers": workers, "as_trained": True}
        features, numbers = embed_column(self.encoder, column, checked_options(options))
        rows, places = rows_of_items(source, numbers, len(column))
        blocks = features.split(max(1, MAX_LOGITS // len(self.classes)))
        labels, confidences = [], []
        for logits in (_logits(self.linear, block) for block in blocks):
            labels += [self.classes[number] for number in logits.topk(1).indices[:, 0].tolist()]
            confidences.append(confidence(logits, self.temperature))
        labels = [labels[place] for place in places.tolist()]
        return Predictions(source, rows.tolist(), labels, torch.cat(confidences)[places])


def _logits(linear: Linear, features: Tensor) -> Tensor:
    return torch.addmm(linear.bias, features.to(linear.bias), linear.weight).cpu()
