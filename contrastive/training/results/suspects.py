"""suspect_labels.csv, and its first rows for the report."""

import json

import torch

from contrastive.data.prepare import Data
from contrastive.evaluation.probes import labelled
from contrastive.evaluation.suspects import Suspects
from contrastive.reports.pairs import SUSPECTS
from contrastive.runs.outputs import SUSPECTS_FILE, is_own_file
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.files import write_csv, write_text
from contrastive.runtime.terminal import warn
from contrastive.training.results.examples import shown_item

HEADER = ("path", "label", "predicted", "confidence")
SHOWN = 24


def write_suspects(found: Suspects | None, data: Data, folder: RunFolder) -> None:
    """`found` counts the labelled rows of fit, validation and test. None removes the list."""
    table, page = folder.path / SUSPECTS_FILE, folder.pictures / SUSPECTS
    page.unlink(missing_ok=True)
    if table.exists() and not is_own_file(table, HEADER):  # such as one with a column of verdicts
        warn(
            f"{table} has other columns than contrastive's, and is kept. Move it away to renew it."
        )
        return
    if found is None:
        table.unlink(missing_ok=True)
        return
    splits = [labelled(split) for split in (data.fit, data.validation, data.test)]
    rows, numbers, labels = (
        torch.cat([getattr(split, name) for split in splits])[found.rows]
        for name in ("rows", "numbers", "labels")
    )
    given, predicted = ([data.classes[c] for c in y.tolist()] for y in (labels, found.predicted))
    confidences = (round(value, 6) for value in found.confidence.tolist())
    paths = map(data.table.key, rows.tolist())
    write_csv(table, [HEADER, *zip(paths, given, predicted, confidences, strict=True)])
    shown = [
        shown_item(data.column, number) | {"label": label, "predicted": other}
        for number, label, other in zip(numbers[:SHOWN], given, predicted, strict=False)
    ]
    write_text(page, json.dumps(shown))
