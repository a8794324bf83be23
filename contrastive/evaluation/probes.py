"""The final evaluation: three probes, on the encoder and on its baselines."""

from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from contrastive import distributed
from contrastive.data import Data, ImageSet
from contrastive.encoders import Encoder
from contrastive.errors import UserError
from contrastive.evaluation.features import encode, raw_pixels
from contrastive.evaluation.linear import Labelled, Linear, fit_few_shot, tuned_probe
from contrastive.evaluation.neighbours import knn_accuracy
from contrastive.terminal import track

ACCURACIES = ("linear_top1", "knn_top1", "five_shot_top1")


def labelled(images: ImageSet) -> ImageSet:
    return images.subset((images.labels >= 0).nonzero()[:, 0])


def can_probe(data: Data) -> bool:
    return len(labelled(data.fit).labels.unique()) > 1


def no_results() -> dict[str, Any]:
    """The keys of summary.json that `evaluate` fills."""
    baselines: dict[str, Any] = {"untrained": {}, "pixels": {}}
    return dict.fromkeys(ACCURACIES) | {"validation": {}, "baselines": baselines}


def evaluate(encoder: Encoder, untrained: Encoder | None, data: Data) -> dict[str, Any]:
    """Probe `encoder` and, unless `untrained` is None, that and raw pixels.

    Every process must call this. They share the encoding, and only the first gets results.
    """
    results = no_results()
    if not can_probe(data):
        if untrained is not None:
            results["baselines"] = {
                name: dict.fromkeys(ACCURACIES) for name in results["baselines"]
            }
        return results
    splits = [labelled(split) for split in (data.fit, data.validation, data.test)]
    device = encoder.mean.device
    features = {"trained": encode(encoder, splits)}
    if untrained is not None:
        features |= {
            "untrained": encode(untrained.to(device), splits),
            "pixels": raw_pixels(splits),
        }
    if distributed.rank() > 0:
        return results

    y = torch.cat([split.labels for split in splits])
    sizes = [len(split) for split in splits]
    # Validation images that were taken out of the training split go back for the final fit.
    train_size = sizes[0] + (sizes[1] if len(data.validation_ids) else 0)
    for name, x in track(features.items(), "Probing", len(features)):
        if not x.sum().isfinite():
            raise UserError(
                "The encoder's features are not finite. Train with a lower optimizer.lr."
            )
        fit, validation, test = map(Labelled, x.split(sizes), y.split(sizes))
        train = Labelled(x[:train_size], y[:train_size])
        scores, model = _probe(fit, validation, train, test, len(data.classes), device)
        if name == "trained":
            results |= scores | _details(model, test, data.classes)
        else:
            results["baselines"][name] = scores
    return results


def _probe(
    fit: Labelled,
    validation: Labelled,
    train: Labelled,
    test: Labelled,
    classes: int,
    device: torch.device,
) -> tuple[dict[str, Any], Linear]:
    model, tuned = tuned_probe(fit, validation, train, classes, device)
    few = list(fit_few_shot(fit, classes, device))

    def scores(linear: float, known: Labelled, asked: Labelled) -> dict[str, Any]:
        knn = knn_accuracy(known, asked, classes, device)
        five_shot = fmean(probe.accuracy(asked) for probe in few)
        return dict(zip(ACCURACIES, (linear, knn, five_shot), strict=True))

    on_test = (
        scores(model.accuracy(test), train, test) if len(test.y) else dict.fromkeys(ACCURACIES)
    )
    return on_test | {"validation": {} if tuned is None else scores(tuned, fit, validation)}, model


def _details(model: Linear, test: Labelled, classes: list[str]) -> dict[str, Any]:
    if len(test.y) == 0:
        return {}
    ranked, count = model.rank(test.x, top=5), len(classes)
    confusion: Tensor = torch.bincount(test.y * count + ranked[:, 0], minlength=count**2)
    confusion = confusion.view(count, count)  # a row for each true class
    right, totals = confusion.diagonal().tolist(), confusion.sum(1).tolist()
    return {
        "linear_top5": (ranked == test.y[:, None]).any(1).double().mean().item(),
        "per_class_top1": {
            name: hits / total if total else None
            for name, hits, total in zip(classes, right, totals, strict=True)
        },
        "confusion": confusion.tolist(),
    }
