"""Plain warnings about a run, read off its measures. Each says what to try."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.methods import Paired
from contrastive.noise import Queue
from contrastive.runtime.terminal import warn

RECENT = 5  # logged values that a judgement rests on; with fewer, none is made
SETTLING_STEPS = 50
COLLAPSED = 0.98  # the mean cosine between different items
STEP_MEASURES, VALIDATION_MEASURES = ("similarity/", "head/", "speed/"), ("geometry/",)


class HealthWarnings(Callback):
    """Warns of training problems, such as collapsed embeddings or slow data loading.

    Each warning is printed once, and `warnings` holds those that still apply. It reads what
    `Diagnostics`, `SpeedMonitor` and `FinalEvaluation` measure, so put it after them.
    """

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._recent: dict[str, list[float]] = {}
        self._said: set[str] = set()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.review(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.logs_this_step:
            self._read(trainer, STEP_MEASURES)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            self._read(trainer, VALIDATION_MEASURES)
            self.review(trainer, module)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        self.review(trainer, module)

    def review(self, trainer: Trainer, module: Any) -> None:
        if not trainer.is_global_zero:
            return
        has_pairs = isinstance(module.learner.pairing, Paired)
        self.warnings = [
            *from_setup(module.learner.noise, module.training_items),
            *(
                from_curves(self._recent, has_pairs)
                if trainer.global_step >= SETTLING_STEPS
                else ()
            ),
            *module.task.evaluation.warnings(module.task.evaluation.final),
        ]
        # The data's own warnings were printed when it was loaded.
        self._said.update(getattr(module.task.data, "warnings", ()))
        for warning in self.warnings:
            if warning not in self._said:
                self._said.add(warning)
                warn(warning)

    def sees_collapse(self, trainer: Trainer) -> bool:
        return trainer.global_step >= SETTLING_STEPS and shows_collapse(self._recent)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._recent)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._recent = dict(state_dict)

    def _read(self, trainer: Trainer, prefixes: tuple[str, ...]) -> None:
        for name, value in trainer.callback_metrics.items():
            if name.startswith(prefixes):
                self._recent[name] = [*self._recent.get(name, []), float(value)][-RECENT:]


def shows_collapse(latest: Mapping[str, Sequence[float]]) -> bool:
    """A low rank alone is no collapse: two opposite clusters have rank 1."""
    # Near 0, uniformity is -4 (1 - the mean cosine).
    is_narrow = _mean(latest, "geometry/uniformity", 1) > -4 * (1 - COLLAPSED)
    is_flat = is_narrow and _mean(latest, "geometry/effective_rank", 1) < 1.5
    return is_flat or _mean(latest, "similarity/negative") > COLLAPSED


def _mean(latest: Mapping[str, Sequence[float]], name: str, count: int = RECENT) -> float:
    values = latest.get(name, [])[-count:]
    return fmean(values) if len(values) == count else math.nan


def from_setup(noise: Any, items: int | None) -> Iterator[str]:
    if isinstance(noise, Queue) and items and noise.size > items:
        yield (
            f"The queue is larger than the data ({noise.size} rows for {items} items), so it holds "
            f"several stale embeddings of each item. Try noise.size={items} or less."
        )


def from_curves(latest: Mapping[str, Sequence[float]], has_pairs: bool = False) -> Iterator[str]:
    """The texts hold no figures, so each is said only once."""
    recent = partial(_mean, latest)
    positive, negative = recent("similarity/positive"), recent("similarity/negative")
    if shows_collapse(latest):
        yield (
            "The embeddings have collapsed: all items map to nearly one point. Try a lower "
            "optimizer.lr, a lower head.temperature or more negatives."
        )
    elif positive - negative < 0.02:
        check = "that the views still show their item (for images, with `contrastive views`)"
        check = "that each row's query and key belong together" if has_pairs else check
        yield (
            "The loss is stuck at chance: positives are no closer than negatives. "
            f"Check {check}, and try another optimizer.lr."
        )
    if recent("similarity/positive_first") > 0.99:
        harder = "hard negatives in data.negatives" if has_pairs else "stronger augmentation"
        yield (
            "The task is too easy: the positive nearly always ranks first, so little is left to "
            f"learn. Try {harder}, or more negatives with batch_size or noise=queue."
        )
    low, high = sorted([recent("head/positive_error"), recent("head/negative_error")])
    if high > 0.1 and high > 5 * low:
        yield (
            "NCE's positives and negatives are far out of balance, so Z is far from its optimum "
            "and one side gets nearly all the gradient. Try head=nce_anchor."
        )
    if recent("speed/data_wait") > 0.3:
        yield (
            "Data loading is the bottleneck: over 30% of the time is spent waiting for it. Try "
            "more data.workers, or data.cache=disk or memory."
        )
