"""What the Lightning module and the callbacks need to know about a kind of data."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

Pictures = Iterator[tuple[str, Callable[[], bytes]]]  # each name, and a function that draws a PNG


class Task:
    """Joins a learner to its data.

    `data` is a data module's splits, or None with a DataLoader of the user's. Every process calls
    the methods that measure, and only the first is sure to get results.
    """

    def __init__(self, learner: Any) -> None:
        self.learner = learner
        self.data: Any = None

    # Training

    def attach(self, data: Any) -> None:
        """Called before the optimiser is built and the model goes to its device."""
        self.data = data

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

    def predict(self, batch: Any) -> Any:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Plain values for the checkpoint, from which `load_encoder` rebuilds the model."""
        raise NotImplementedError

    def export(self, folder: Path) -> list[Path]:
        """Write the trained model as .safetensors files, for a dashboard."""
        raise NotImplementedError

    def probe_classes(self) -> int:
        """How many classes the online probe has; 0 for no probe."""
        return 0

    # Measuring

    def validation_loss(self, batch: Any, generator: torch.Generator) -> Tensor:
        """The head's loss with in-batch negatives. It changes no state."""
        raise NotImplementedError

    def validate(self, probe: nn.Module | None) -> dict[str, float]:
        """The measures under validation/, other than the loss."""
        return {}

    def geometry(self) -> dict[str, float]:
        """Label-free measures of the representation."""
        return {}

    def validation_cost(self) -> float:
        """The work of one validation, counted in items of a training step."""
        return 0

    def baseline(self) -> Any:
        """A copy of the model as it is now, for `evaluate` to compare with."""
        raise NotImplementedError

    def evaluate(self, baseline: Any) -> dict[str, Any]:
        """The final results, under their keys in summary.json."""
        raise NotImplementedError

    def save_probe(self, folder: Path) -> None:
        """Write the classifier that `evaluate` fitted, if there is one, for `predict`."""

    # Reporting

    def facts(self) -> dict[str, Any]:
        """What summary.json says before there are results."""
        return {}

    def objective(self, asked: str) -> str:
        """The name of the validation or label-free result that a sweep's job returns."""
        return asked

    def warnings(self, results: Mapping[str, Any] | None) -> Iterator[str]:
        """What is amiss with the data or, given them, with the results."""
        yield from getattr(self.data, "warnings", ())

    def first_pictures(self, seed: int) -> Pictures:
        """What can be shown before training."""
        yield from ()

    def pictures(self, results: Mapping[str, Any] | None) -> Pictures:
        """What the latest measuring shows. Only the first process calls this."""
        yield from ()
