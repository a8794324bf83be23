"""What the module and the callbacks ask of a run's evaluation."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.evaluation.retrieval import Measures
from contrastive.evaluation.scores import USUAL_PROBES, ProbeSettings

Pictures = Iterator[tuple[str, Callable[[], bytes]]]  # each name, and a function that draws a PNG
FEW = 64
LABEL_FREE = ("effective_rank", "alignment", "uniformity")


class Evaluation:
    """A run's results, pictures and warnings. With a DataLoader of the user's there are none.

    Every process calls the methods that measure, and only the first is sure to get results.
    """

    answers_removed = 0.5  # of the pairs on which match probabilities are fitted
    headline = "ndcg_at_10"  # the measure of `validate` that chooses the run's weights
    validated = Measures()  # the latest result of `validate`
    final: Mapping[str, Any] | None = None  # the `results` of a run that has ended

    def configure(self, settings: ProbeSettings) -> None:
        """Take the probes that `results` is to add, or refuse them."""
        if settings != USUAL_PROBES:
            raise UserError(
                "evaluation.layers, .shots, .knn and .probe are for the probes of labelled items, "
                "which this run does not have. Drop them, or run `contrastive probe` afterwards."
            )

    def validate(self, probe: nn.Module | None) -> Measures:
        """The measures under validation/, other than the loss."""
        self.validated = self.score_validation(probe)
        return self.validated

    def score_validation(self, probe: nn.Module | None) -> Measures:
        return Measures()

    def validation_size(self) -> int:
        """How many items or queries `validate` scores."""
        return 0

    def label_free(self) -> dict[str, float]:
        """The shape of the representation."""
        return {}

    def few_vectors(self) -> list[Tensor]:
        """For the encoder or each tower, its (N, D) for up to `FEW` different training items."""
        return []

    def cost(self) -> float:
        """The work of one validation, counted in rows of a training step."""
        return 0

    def results(self, start: Any) -> dict[str, Any]:
        """Under their keys in summary.json. `start` is from `Task.baseline`, or None."""
        raise NotImplementedError

    def save_probe(self, folder: Path) -> None:
        """Write the classifier that `results` fitted, if there is one, for `predict`."""

    def facts(self) -> dict[str, Any]:
        """What summary.json says before there are results."""
        return {}

    def objectives(self) -> Sequence[str]:
        """The validation measures that there will be, the usual one first."""
        return ()

    def objective(self, asked: str) -> str:
        """The measure that a sweep's job returns. Test results are not on offer."""
        offered = [*self.objectives(), *LABEL_FREE]
        name = re.sub(r"^(validation|label_free)[./]", "", str(asked))
        if name not in ("auto", *offered):
            unlabelled = " Accuracies need labelled validation rows." if "_top1" in name else ""
            raise UserError(
                f"objective is {asked!r}. With this data use auto, {', '.join(offered)}."
                f"{unlabelled}"
            )
        return offered[0] if name == "auto" else name

    def check_training(self) -> None:
        """Refuse a new run that could only do harm, and that validation could not set right."""

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        """What is amiss with the data or, given them, with the results."""
        yield from ()

    def first_pictures(self, seed: int) -> Pictures:
        """What can be shown before training."""
        yield from ()

    def pictures(self, results: Mapping[str, Any] | None) -> Pictures:
        """What the latest measuring shows. Only the first process calls this."""
        yield from ()


class Unmeasured(Evaluation):
    """That of a run on a loader of the user's, which may log any measure."""

    def objective(self, asked: str) -> str:
        return asked
