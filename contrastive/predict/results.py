"""The table and the page of `contrastive predict`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from contrastive.data.table import SplitName
from contrastive.data.tables.cells import usual_spellings
from contrastive.errors import UserError
from contrastive.predict.classifier import Classifier, Predictions
from contrastive.reports.gallery import Card, thumbnail
from contrastive.reports.page import render_page

HEADER = ("path", "label", "confidence")
TEMPLATE = Path(__file__).with_name("predictions.html")
UNSURE_SHOWN, CLASSES_SHOWN, SHOWN_OF_A_CLASS = 18, 30, 9
FEW_FOR_CALIBRATION = 50


def prediction_table(found: Predictions) -> Iterator[tuple[object, ...]]:
    """A predicted number has no confidence."""
    width = 2 if found.confidence.isnan().all() else 3
    yield HEADER[:width]
    for row, label, value in zip(found.rows, found.labels, found.confidence.tolist(), strict=True):
        yield (found.source.key(row), label, round(value, 6))[:width]


def calibration_warnings(classifier: Classifier) -> list[str]:
    count = classifier.calibration_images
    if (
        count >= FEW_FOR_CALIBRATION
        or classifier.is_zero_shot
        or classifier.task != "classification"
    ):
        return []
    state = f"rough: they were calibrated on only {count}" if count else "not calibrated: it had no"
    return [
        f"The probe's confidences are {state} validation items. To fix that, run `contrastive "
        "probe` with more labelled items, or a larger data.validation_fraction."
    ]


def agreement(found: Predictions, classifier: Classifier) -> dict[str, tuple[float, int]]:
    """For each split, the share of its given labels that were predicted, and their number.

    Only labels among its classes count, so folders that are no classes give nothing. Nor do the
    rows that the probe was fitted on.
    """
    classes = classifier.classes if classifier.task == "classification" else []
    source, known = found.source, set(classes)
    labels = source.labels[found.rows]
    labels = labels if found.fitted is None else labels.masked_fill(found.fitted, -1)
    given = zip(labels.tolist(), source.splits[found.rows].tolist(), strict=True)
    spellings = usual_spellings(Counter([*classes, *classes, *source.classes]))
    spellings |= {name: name for name in classes}
    outcomes = defaultdict(list)
    for (number, split), label in zip(given, found.labels, strict=True):
        if number >= 0 and spellings[source.classes[number]] in known:
            outcomes[split].append(spellings[source.classes[number]] == label)
    has_splits = bool((source.splits != SplitName.TRAIN).any())
    return {
        SplitName(split).name.lower() if has_splits else "labelled": (
            sum(hits) / len(hits),
            len(hits),
        )
        for split, hits in sorted(outcomes.items())
    }


def prediction_page(found: Predictions, classifier: Classifier, table: str) -> str:
    """The least confident items, and a sample of each class. `table` names the CSV file."""
    source, column = found.source, found.source.column
    are_numbers = classifier.task == "regression"

    def card(place: int, heading: str = "") -> Card:
        row = found.rows[place]
        picture = None
        with suppress(UserError):  # it has gone since it was labelled
            pixels = column.thumbnail(int(source.item_numbers(torch.tensor(row))))
            picture = None if pixels is None else thumbnail(pixels)
        figure = found.labels[place] if are_numbers else f"{heading}{found.confidence[place]:.1%}"
        return Card(source.name(row), picture, str(figure))

    order = (
        (torch.tensor(found.labels) if are_numbers else found.confidence)
        .argsort(descending=True, stable=True)
        .tolist()
    )
    members = defaultdict(list)
    for place in order:
        members[classifier.classes[0] if are_numbers else found.labels[place] or "No tag"].append(
            place
        )
    classes = []
    counts = Counter({name: len(places) for name, places in members.items()})
    for name, count in counts.most_common(CLASSES_SHOWN):
        shown = (
            torch.linspace(
                0, count - 1, min(count, UNSURE_SHOWN if are_numbers else SHOWN_OF_A_CLASS)
            )
            .round()
            .long()
            .tolist()
        )
        classes.append((name, count, [card(members[name][nth]) for nth in shown]))
    return render_page(
        TEMPLATE,
        title=Path(source.title).name,
        table=table,
        are_numbers=are_numbers,
        is_zero_shot=classifier.is_zero_shot,
        warnings=calibration_warnings(classifier),
        noun=column.kind,
        plural=column.modality.plural,
        items=len(found.rows),
        mean_confidence=found.confidence.mean().item(),
        calibration_images=classifier.calibration_images,
        agreement=agreement(found, classifier),
        unsure=[card(place, f"{found.labels[place]} ") for place in order[::-1][:UNSURE_SHOWN]],
        classes=classes,
        class_count=len(members),
    )
