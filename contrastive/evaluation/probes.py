"""The final evaluation: three probes and retrieval, on the encoder and on its baselines."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from contrastive.data.items import Data
from contrastive.errors import UserError
from contrastive.evaluation.features import encode, raw_pixels
from contrastive.evaluation.scores import ACCURACIES, FeatureSplits, FittedProbe, score_features
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.storage.image_set import ImageSet
from contrastive.runtime import distributed
from contrastive.runtime.terminal import Bar, say

MAX_IMAGES_FOR_PIXELS = 200_000  # whose pixels, as floats, take 2.5 GB


def labelled(images: ImageSet) -> ImageSet:
    return images.subset((images.labels >= 0).nonzero()[:, 0])


def classifiable(images: ImageSet, data: Data) -> ImageSet:
    """Those of `images` whose class a probe can learn from `data.fit`."""
    return images.subset(torch.isin(images.labels, labelled(data.fit).labels.unique()))


def can_probe(data: Data) -> bool:
    return len(labelled(data.fit).labels.unique()) > 1


def no_results() -> dict[str, Any]:
    """The keys of summary.json that `evaluate` always fills."""
    baselines: dict[str, Any] = {"untrained": {}, "pixels": {}}
    scores = dict.fromkeys((*ACCURACIES, "balanced_top1"))
    return scores | {"validation": {}, "baselines": baselines}


def evaluate(
    encoder: Encoder,
    untrained: Encoder | None,
    data: Data,
    on_probe: Callable[[FittedProbe], object] | None = None,
) -> dict[str, Any]:
    """Score `encoder` and, unless `untrained` is None, that and raw pixels.

    Every process must call this. They share the encoding, and only the first gets results.
    There `on_probe` is given the linear probe of `encoder`, if one was fitted.
    """
    results = no_results()
    if untrained is not None:
        results["baselines"] = {name: dict.fromkeys(ACCURACIES) for name in results["baselines"]}
        results["pretrained"] = bool(getattr(untrained, "pretrained", False))
    splits = [labelled(split) for split in (data.fit, data.validation, data.test)]
    if not can_probe(data) and len(splits[2].labels.unique()) < 2:
        return results
    features: Iterable[tuple[str, Tensor]] = _features(encoder, untrained, splits)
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
        bar = Bar(f"Probing ({name})", 1)
        try:
            parts = FeatureSplits.of(x, y, sizes, refit=len(data.validation_ids) > 0)
            scores, probe = score_features(
                parts, data.classes, encoder.mean.device, name == "trained"
            )
        finally:
            bar.close()
        if name == "trained":
            results |= scores
            if probe and on_probe:
                on_probe(probe)
        else:
            results["baselines"][name] = scores
        del x, parts, probe  # before the next features are made
    return results


def _features(
    encoder: Encoder, untrained: Encoder | None, splits: list[ImageSet]
) -> Iterator[tuple[str, Tensor]]:
    yield "trained", encode(encoder, splits)
    if untrained is None:
        return
    yield "untrained", encode(untrained.to(encoder.mean.device), splits)
    if sum(map(len, splits)) <= MAX_IMAGES_FOR_PIXELS:
        yield "pixels", raw_pixels(splits, encoder.image_size)
    else:
        say(f"Raw pixels are not probed above {MAX_IMAGES_FOR_PIXELS:,} labelled images.")
