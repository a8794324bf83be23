"""Views of items that an encoder has prepared as one tensor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import Recorded

View = Callable[[slice], Any]  # rows of the batch -> their view, as the encoder's `features` takes
Step = Callable[[Tensor, torch.Generator], Tensor]
Steps = Mapping[str, Step | None]


def named_steps(steps: Any) -> dict[str, Any]:
    """Steps by name, from a mapping, a list or a single one."""
    if isinstance(steps, Mapping):
        return dict(steps)
    return {
        str(n): step for n, step in enumerate(steps if isinstance(steps, list | tuple) else [steps])
    }


@dataclass(frozen=True)
class Located:
    """A view of images that can say where it lies in them."""

    view: View
    affine: Callable[[], Tensor]  # (N, 3, 3), from (x, y, 1) in the view to the same in its image

    def __call__(self, rows: slice) -> Tensor:
        return self.view(rows)


class Augmented(list[View]):
    """Views that a user's own loader has made already."""


class ItemPipeline:
    """Steps in order. One that is None is left out."""

    def __init__(self, steps: Steps) -> None:
        self.steps = [step for step in steps.values() if step is not None]
        if not all(map(callable, self.steps)):
            raise UserError("An augmentation step is not a function. Give it a _target_.")

    def plan(self, inputs: Any, generator: torch.Generator) -> View:
        for step in self.steps:
            inputs = step(inputs, generator)
        return inputs.__getitem__

    def changes(self, encoder: Any) -> bool:
        """Whether training sees anything other than what evaluation does."""
        return bool(self.steps)


class ItemViews(Recorded):
    """Makes `count` views of each text, vector or row.

    Without steps they differ only by the encoder's dropout, as in SimCSE (Gao et al. 2021).

    Args:
        steps: each `step(inputs, generator)`, in a list or by name. `inputs` is what the encoder's
            `prepare` gave for a whole batch, on the device. All random numbers must come from
            `generator`, which is on the CPU.
        kinds: the kinds of item that the steps suit; by default any.
    """

    def __init__(
        self,
        steps: Steps | Sequence[Step] | None = None,
        count: int = Recipe.views,
        kinds: Sequence[str] | None = None,
    ) -> None:
        if type(count) is not int or count < 1:
            raise UserError(f"augment.count must be 1 or more, not {count!r}.")
        self.full, self.kinds = count, kinds
        self.pipelines = [ItemPipeline(named_steps(steps))] * count

    def __len__(self) -> int:
        return self.full

    def suits(self, kind: str) -> bool:
        return self.kinds is None or kind in self.kinds

    def plan(self, inputs: Any, generator: torch.Generator) -> list[View]:
        return [pipeline.plan(inputs, generator) for pipeline in self.pipelines]
