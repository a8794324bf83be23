"""The linear probe together with its encoder: what labels new images."""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from contrastive.data.items import Data
from contrastive.evaluation.linear import Linear
from contrastive.evaluation.originals import encode_originals
from contrastive.evaluation.scores import FittedProbe
from contrastive.modalities.image.decoding.decode import Picture
from contrastive.modalities.image.decoding.intensity import with_pixel_format
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.encoders.resizing import centre_crop
from contrastive.modalities.image.sizes import Size
from contrastive.modalities.image.sources.datasets import as_source
from contrastive.modalities.image.sources.source import Source
from contrastive.modalities.image.storage.scan import stretch
from contrastive.models.statistics import evaluating
from contrastive.predict.calibration import confidence, fit_temperature

MAX_LOGITS = 2**24  # held at once


class Predictions(NamedTuple):
    """The predicted labels and confidences for the N readable images of `source`."""

    source: Source
    rows: list[int]  # their positions in it
    labels: list[str]
    confidence: Tensor  # (N,), the estimated probability that the label is right


@dataclass(frozen=True)
class Classifier:
    """An encoder and a run's linear probe, which label images with calibrated confidences."""

    encoder: Encoder
    linear: Linear
    classes: list[str]
    stored_size: tuple[int, int]  # the height and width at which the run kept its images
    temperature: float = 1.0
    calibration_images: int = 0  # on which the temperature was fitted

    @classmethod
    def from_probe(cls, probe: FittedProbe, encoder: Encoder, data: Data) -> Self:
        """Calibrated on the validation images, with the probe that was fitted without them."""
        encoder = copy.copy(encoder)  # the weights are shared
        encoder.pixel_format = data.source.pixel_format
        height, width = data.fit[[0]].pixels.shape[2:]
        classifier = cls(encoder, probe.model, probe.classes, (height, width))
        if probe.held_out is None:
            return classifier
        step = -(-len(probe.validation.y) * len(probe.classes) // MAX_LOGITS)
        x, y = (values[::step] for values in probe.validation)
        temperature = fit_temperature(_logits(probe.held_out, x), y)
        return replace(classifier, temperature=temperature, calibration_images=len(y))

    def predict(
        self, images: Source | Dataset, max_unreadable: float = 0.1, workers: int | None = None
    ) -> Predictions:
        """Label every readable image, on the encoder's device."""
        source = as_source(images)
        if source.pixel_format.bands is None:
            source = with_pixel_format(source, trained=self.encoder.pixel_format)
        as_stored = _AsStored(source, self.stored_size, self.encoder.image_size)
        with evaluating(self.encoder):
            features, rows = encode_originals(self.encoder, as_stored, max_unreadable, workers)
        blocks = features.split(max(1, MAX_LOGITS // len(self.classes)))
        labels, confidences = [], []
        for logits in (_logits(self.linear, block) for block in blocks):
            labels += [self.classes[number] for number in logits.topk(1).indices[:, 0].tolist()]
            confidences.append(confidence(logits, self.temperature))
        return Predictions(source, rows, labels, torch.cat(confidences))


class _AsStored(Source):
    """A source's images, resized in the two steps that the probe's own images went through.

    One step would give slightly different pixels, and so other labels near a boundary.
    """

    def __init__(self, source: Source, stored_size: tuple[int, int], size: Size) -> None:
        self.source, self.stored_size, self.size = source, stored_size, size
        self.title, self.splits, self.paths = source.title, source.splits, source.paths
        self.pixel_format = source.pixel_format

    def decode(self, index: int, draft: int | None = None) -> Picture:
        picture = self.source.decode(index, max(self.stored_size))
        stored = stretch(picture.pixels, (len(picture.pixels), *self.stored_size))
        aspect = float(np.float32(picture.aspect))
        return replace(picture, pixels=centre_crop(stored[None], self.size, aspect)[0])


def _logits(linear: Linear, features: Tensor) -> Tensor:
    return torch.addmm(linear.bias, features.to(linear.bias), linear.weight).cpu()
