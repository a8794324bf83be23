"""What the Lightning module and the callbacks need to know about the shape of the data."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.data.columns import Column
from contrastive.errors import UserError
from contrastive.methods.learner import Learner
from contrastive.modalities.modality import check_kind
from contrastive.models.base import ItemEncoder
from contrastive.models.export import export_tower
from contrastive.models.tower import Model
from contrastive.runtime.terminal import say

Pictures = Iterator[tuple[str, Callable[[], bytes]]]  # each name, and a function that draws a PNG
LABEL_FREE = ("effective_rank", "alignment", "uniformity")
ITEMS_CHECKED = {False: 100_000, True: 2_000}  # for notices, by whether they are on disk


class Evaluation:
    """A run's results, pictures and warnings. With a DataLoader of the user's there are none.

    Every process calls the methods that measure, and only the first is sure to get results.
    """

    answers_removed = 0.5  # of the pairs on which match probabilities are fitted

    def validate(self, probe: nn.Module | None) -> dict[str, float]:
        """The measures under validation/, other than the loss."""
        return {}

    def validation_size(self) -> int:
        """How many items or queries `validate` scores."""
        return 0

    def label_free(self) -> dict[str, float]:
        """The shape of the representation."""
        return {}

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
            unlabelled = " Accuracies need labelled validation rows." * name.endswith("_top1")
            raise UserError(
                f"objective is {asked!r}. With this data use auto, {', '.join(offered)}."
                f"{unlabelled}"
            )
        return offered[0] if name == "auto" else name

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        """What is amiss with the data or, given them, with the results."""
        yield from ()

    def first_pictures(self, seed: int) -> Pictures:
        """What can be shown before training."""
        yield from ()

    def pictures(self, results: Mapping[str, Any] | None) -> Pictures:
        """What the latest measuring shows. Only the first process calls this."""
        yield from ()


class _Unmeasured(Evaluation):
    def objective(self, asked: str) -> str:
        return asked


class Task:
    """Joins a learner to its `data`: a data module's splits, or None with a user's DataLoader."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.data: Any = None
        self.evaluation: Evaluation = _Unmeasured()

    @property
    def models(self) -> Mapping[str, Model]:
        """What is evaluated, exported and loaded later, by the name of its file."""
        raise NotImplementedError

    def attach(self, data: Any) -> None:
        """Called before the optimiser is built and the model goes to its device."""
        self.data, self.evaluation = data, _Unmeasured()

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Take back what `describe` saved and `allocate` needs."""

    def allocate(self, items: int) -> None:
        """Make room in the queue and bank, for a training set of this size."""
        self.learner.allocate(items)

    def start(self, datamodule: Any) -> None:
        """Called on the device and in the run's precision, before any batch is drawn."""

    def as_batch(self, batch: Any, first_id: int, training: bool) -> Any:
        """The learner's batch, from a user's. Items without ids are numbered from `first_id`."""
        raise NotImplementedError

    def plan(self, batch: Any, generator: torch.Generator) -> Any:
        """The views of a batch, as the learner takes them."""
        raise NotImplementedError

    def validation_loss(self, batch: Any, generator: torch.Generator) -> Tensor:
        """The head's loss with in-batch negatives. It changes no state."""
        raise NotImplementedError

    def predict(self, batch: Any) -> Any:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Plain values for the checkpoint, from which `load_encoder` rebuilds the model."""
        raise NotImplementedError

    def probe_classes(self) -> int:
        """How many classes the online probe has; 0 for no probe."""
        return 0

    def baseline(self) -> list[Model]:
        """A copy of the models as they are now. A frozen encoder will not change, and is shared."""
        encoders = (tower.encoder for tower in self.learner.towers)
        unchanging = {id(encoder): encoder for encoder in encoders if encoder.frozen}
        return copy.deepcopy(list(self.models.values()), unchanging)

    def export(self, folder: Path) -> list[Path]:
        """Write the trained models as .safetensors files, for a dashboard."""
        paths = {model: folder / f"{name}.safetensors" for name, model in self.models.items()}
        for model, path in paths.items():  # a shared tower once
            export_tower(model, path)
        return list(paths.values())

    def _copies_of(self, side: int) -> list[Any]:
        """The encoder of a tower, and that of its momentum copy."""
        learner, tower = self.learner, self.learner.towers[side]
        momentum = learner.momentum if tower is learner.network else learner.key_momentum
        return [tower.encoder, *([momentum.network.encoder] if momentum else [])]

    def _adapt(self, side: int, column: Column, setting: str) -> None:
        for encoder in self._copies_of(side):
            check_kind(encoder, column, setting)
            encoder.adapt_to(column)
        say_notices(self.learner.towers[side].encoder, column)


def say_notices(encoder: Any, column: Column) -> None:
    """Such as how many texts are cut. The data has told of unseen ids already."""
    if isinstance(encoder, ItemEncoder) and not column.modality.is_identifier:
        count = min(len(column), ITEMS_CHECKED[column.is_large])
        for notice in encoder.notices(column[torch.arange(count)]):
            say(f"Notice: under {column.heading}, {notice}")
