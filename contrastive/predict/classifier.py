"""What labels new items: an encoder with a calibrated linear probe, or with the classes' names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, normalize

from contrastive.data.options import checked_options
from contrastive.data.prepare import Data
from contrastive.data.sources.items import TableItems
from contrastive.data.table import Table
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_table
from contrastive.evaluation.linear import Linear
from contrastive.evaluation.scores import FittedProbe
from contrastive.modality import check_kind, modality_of
from contrastive.models.statistics import evaluating
from contrastive.models.tower import Tower, encoder_of

MAX_LOGITS = 2**24  # held at once
LOG2_RANGE, GRID, ROUNDS = (-12.0, 6.0), 13, 3


class Predictions(NamedTuple):
    """The predicted labels and confidences for the N readable rows of `source`."""

    source: Table
    rows: list[int]  # their positions in it
    labels: list[str] | list[float]  # classes; tags with | between them; or numbers
    confidence: Tensor  # (N,), the estimated probability that the label is right; NaN for numbers
    fitted: Tensor | None = None  # (N,) bool, if the probe may have been fitted on given labels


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
    fitted: Tensor | None = None  # the checksums of the items whose labels it has learned
    task: str = "classification"  # for another, `classes` are the tags or the number's heading

    @classmethod
    def from_probe(cls, probe: FittedProbe, encoder: Any, data: Data) -> Self:
        """Calibrated on the validation items, with the probe that was fitted without them."""
        size, fitted = data.column.stored_size, torch.from_numpy(data.fitted())
        classifier = cls(encoder, probe.model, probe.classes, size, fitted=fitted, task=data.task)
        if probe.held_out is None or data.task != "classification":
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
        check_kind(self.encoder, source.column, "data.kind")
        options |= {"max_unreadable": max_unreadable, "workers": workers, "as_trained": True}
        source, features, rows, places = embed_table(
            self.encoder, source, checked_options(options), stored_size=self.stored_size
        )
        blocks = features.split(max(1, MAX_LOGITS // len(self.classes)))
        labels, confidences = list[Any](), []
        for block in blocks:
            named, sure = self._read_off(_logits(self.linear, block))
            labels += named
            confidences.append(sure)
        labels = [labels[place] for place in places.tolist()]
        found = Predictions(source, rows.tolist(), labels, torch.cat(confidences)[places])
        if self.fitted is None or not source.classes or self.task != "classification":
            return found
        if (column := source.column).values is None:  # the checksums of files come with decoding
            reading = checked_options(options | {"cache": "none", "image_size": None})
            column = column.loaded(encoder_of(self.encoder), reading)
        checksums = torch.from_numpy(source.of_rows(column.checksums).astype("int64"))
        return found._replace(fitted=torch.isin(checksums[rows], self.fitted))

    def _read_off(self, logits: Tensor) -> tuple[list[str] | list[float], Tensor]:
        """The labels and confidences of (N, C) outputs. Tags count as independent."""
        if self.task == "regression":
            numbers = [float(f"{number:.7g}") for number in logits[:, 0].tolist()]
            return numbers, torch.full((len(logits),), torch.nan)
        if self.task == "multilabel":
            tags = ["|".join(compress(self.classes, row)) for row in (logits > 0).tolist()]
            return tags, logits.double().abs().sigmoid().prod(1)
        best = logits.topk(1).indices[:, 0].tolist()
        return [self.classes[number] for number in best], confidence(logits, self.temperature)


def _logits(linear: Linear, features: Tensor) -> Tensor:
    return torch.addmm(linear.bias, features.to(linear.bias), linear.weight).cpu()


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The T for which max softmax(logits / T) best predicts whether the top class is right.

    `logits` (N, C) and `labels` (N,) must be of rows that the classifier was not fitted on.
    """
    logits = logits.cpu().float()
    right = (logits.argmax(1) == labels).double()
    # Platt's targets, so that a few rows without a mistake do not promise certainty.
    hits, misses = right.sum(), (1 - right).sum()
    targets = torch.where(right > 0, (hits + 1) / (hits + 2), 1 / (misses + 2))

    def loss(exponent: Tensor) -> Tensor:
        return binary_cross_entropy(confidence(logits, 2 ** exponent.item()), targets)

    low, high = LOG2_RANGE
    for _ in range(ROUNDS):  # a grid, since this loss need not be convex
        grid = torch.linspace(low, high, GRID)
        best, step = grid[torch.stack([*map(loss, grid)]).argmin()].item(), grid.diff()[0].item()
        low, high = best - step, best + step
    return 2**best


def confidence(logits: Tensor, temperature: float) -> Tensor:
    """The top class's probability for each row of `logits` (N, C), as float64."""
    gaps = (logits - logits.amax(1, keepdim=True)) / temperature
    return 1 / gaps.clamp_(min=-50).exp_().sum(1, dtype=torch.float64)


def zero_shot_classifier(
    items: Tower,
    names: Tower,
    classes: Sequence[Any],
    template: str = "{}",
    temperature: float = 0.01,
) -> Classifier:
    """Label what `items` reads by the nearest class, as in CLIP (Radford et al. 2021).

    confidence = softmax(cosine / temperature) over the classes, and is not calibrated.

    Args:
        names: the tower that reads `template`, with a class's name in the place of {}.
    """
    check_classes(classes, template)
    classes = list(map(str, classes))
    with torch.no_grad(), evaluating(names):
        vectors = normalize(names([template.replace("{}", name) for name in classes])).cpu()
    linear = Linear(weight=vectors.T / temperature, bias=torch.zeros(len(classes)))
    return Classifier(items, linear, classes, None, is_zero_shot=True)


def check_classes(classes: Sequence[Any], template: str) -> None:
    is_list = isinstance(classes, list | tuple)
    if not is_list or len(classes) < 2 or len(set(map(str, classes))) < len(classes):
        raise UserError(f"classes must list two or more different names, not {classes!r}.")
    if not isinstance(template, str) or "{}" not in template:
        raise UserError(f"template needs {{}} where a class's name goes, but is {template!r}.")
