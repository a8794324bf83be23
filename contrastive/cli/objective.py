"""The one number that a sweep's job returns. Test accuracies are not on offer."""

import math
import re

from contrastive.data import Data
from contrastive.errors import UserError
from contrastive.evaluation.probes import ACCURACIES, can_probe, labelled
from contrastive.tracking.run_folder import RunFolder

LABEL_FREE = ("effective_rank", "alignment", "uniformity")


def choose_objective(asked: str, data: Data) -> str:
    """The measure's name, checked before any work is done."""
    has_labels = can_probe(data) and len(labelled(data.validation)) > 0
    name = re.sub(r"^(validation|label_free)[./]", "", str(asked))
    if name == "auto":
        return ACCURACIES[0] if has_labels else LABEL_FREE[0]
    if name not in ACCURACIES + LABEL_FREE:
        raise UserError(f"objective is {asked!r}. Use auto, {', '.join(ACCURACIES + LABEL_FREE)}.")
    if name in ACCURACIES and not has_labels:
        raise UserError(
            f"objective={asked} needs labelled validation images. Use {', '.join(LABEL_FREE)}."
        )
    return name


def returned_objective(folder: RunFolder) -> float:
    value = folder.read_summary()["objective"]["value"]
    return math.nan if value is None else value
