"""suspect_labels.csv, and its first rows for the report."""

import json

import torch

from contrastive.data.prepare import Data
from contrastive.evaluation.probes import labelled
from contrastive.evaluation.suspects import Suspects
from contrastive.reports.results import SUSPECTS
from contrastive.runs.outputs import SUSPECTS_FILE, Output
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.files import write_text
from contrastive.training.results.examples import shown_item

HEADER = ("path", "label", "predicted", "confidence")
SHOWN = 24


def write_suspects(found: Suspects | None, data: Data, folder: RunFolder) -> None:
    """`found` counts the labelled rows of fit, validation and test. None removes the list."""
    table, page = Output(folder.path / SUSPECTS_FILE, "probe"), folder.pictures / SUSPECTS
    page.unlink(missing_ok=True)
    if found is None:
        table.remove()
        return
    splits = [labelled(split) for split in (data.fit, data.validation, data.test)]
    rows, numbers, labels = (
        torch.cat([getattr(split, name) for split in splits])[found.rows]
        for name in ("rows", "numbers", "labels")
    )
    given, predicted = ([data.classes[c] for c in y.tolist()] for y in (labels, found.predicted))
    confidences = (round(value, 6) for value in found.confidence.tolist())
    paths = map(data.table.key, rows.tolist())
    table.write_csv([HEADER, *zip(paths, given, predicted, confidences, strict=True)])
    shown = [
        shown_item(data.column, number) | {"label": label, "predicted": other}
        for number, label, other in zip(numbers[:SHOWN], given, predicted, strict=False)
    ]
    write_text(page, json.dumps(shown))
