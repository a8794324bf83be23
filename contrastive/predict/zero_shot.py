"""Labels without examples: each class is the embedding of a text that names it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import normalize

from contrastive.errors import UserError
from contrastive.evaluation.linear import Linear
from contrastive.models.statistics import evaluating
from contrastive.models.tower import Tower
from contrastive.predict.classifier import Classifier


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
