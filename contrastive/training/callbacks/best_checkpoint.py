"""A run's chosen weights: the last, unless validation shows earlier ones to be clearly better."""

import copy
import os
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from contrastive.errors import UserError
from contrastive.evaluation.geometry import is_one_point
from contrastive.evaluation.retrieval import Measures
from contrastive.reports.uncertainty import TWO_SIDED, paired_margin
from contrastive.runs.checkpoints import BEST, LAST, read_checkpoint, write_checkpoint, write_choice
from contrastive.runtime import distributed
from contrastive.runtime.terminal import warn
from contrastive.training.callbacks.checkpoint import PeriodicCheckpoint
from contrastive.training.callbacks.health import HealthWarnings
from contrastive.training.callbacks.lookup import find_callback

FALSE_ALARMS = 0.05  # the share of runs on a plateau in which noise may set the last weights aside
FEWEST_GROUPS = 5  # fewer say nothing of how groups vary


class Validation(NamedTuple):
    step: int
    value: float
    per_item: Tensor  # (N,), whose mean is about `value`
    groups: Tensor | None = None  # (N,), where items are not independent


def is_clearly_better(best: Validation, last: Validation, tries: int) -> bool:
    """A one-sided paired test, with Bonferroni's correction since `best` is the best of `tries`."""
    if best.value <= last.value:
        return False
    same_items = best.per_item.shape == last.per_item.shape
    scores = best.per_item if same_items else torch.full_like(last.per_item, best.value)
    margin = paired_margin(scores, last.per_item)
    if last.groups is not None and len(last.groups.unique()) >= FEWEST_GROUPS:
        margin = max(margin, paired_margin(scores, last.per_item, last.groups, are_shares=False))
    errors = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(2, tries))
    return best.value - last.value > margin * errors / TWO_SIDED


class BestCheckpoint(Callback):
    """Keeps the weights that validate best as `dirpath`/best.ckpt, and chooses the run's weights.

    It compares the starting weights, those at each validation, and the final ones. A tie goes to
    the earlier. If the best are clearly better than the final ones, the module holds them after
    `fit`, and the run's folder means them. Without a validation measure the last are chosen, since
    no label-free measure says which is best. A Trainer that keeps a run's folder always has one.

    Args:
        dirpath: by default the folder of last.ckpt.
        measure: the name under validation/. By default the task's: kNN accuracy for classes, and
            nDCG@10 for pairs.
    """

    def __init__(
        self, dirpath: str | os.PathLike[str] | None = None, measure: str | None = None
    ) -> None:
        self.dirpath, self.measure = dirpath, measure and measure.removeprefix("validation/")
        self.scores: dict[int, float] = {}  # by step
        self.warnings: list[str] = []  # once training is over
        self.has_collapsed = False  # the chosen weights, once training is over
        self._best: Validation | None = None
        self._latest: Validation | None = None
        # The best checkpoint waits in memory until last.ckpt is written, since it may change often.
        self._unsaved: dict[str, Any] | None = None
        self._best_weights: dict[str, Any] = {}
        self._last_weights: dict[str, Any] = {}  # while the module holds earlier ones
        self._is_training = self._is_finished = False

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        saver = find_callback(trainer, PeriodicCheckpoint)
        usual = Path(trainer.default_root_dir, "checkpoints")
        self._folder = Path((saver.dirpath if saver else self.dirpath) or usual).expanduser()
        self.path = Path(self.dirpath or self._folder).expanduser() / BEST
        if stage == "fit":
            if self._last_weights and trainer.global_step:  # which the optimiser's state fits
                module.load_state_dict(self._last_weights)
            self._last_weights, self.warnings = {}, []
            self._is_finished = self.has_collapsed = False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._is_training = True
        if trainer.global_step == 0:
            self.scores, self._best, self._latest = {}, None, None
            self._measure(trainer, module)
        else:
            self._recall()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            measures = module.task.evaluation.validated
            logged = trainer.callback_metrics.get(f"validation/{self.measure}")
            if logged is not None and self.measure and self.measure not in measures:
                # One of the user's, whose sampling error is unknown, so it never sets a run back.
                measures = Measures({self.measure: torch.as_tensor(logged).cpu().reshape(1)})
            self._consider(trainer, module, measures)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._is_training and trainer.is_global_zero:
            self._save()

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        self.choose(trainer, module)

    def choose(self, trainer: Trainer, module: Any) -> None:
        """Once last.ckpt is written, give the module the chosen weights. Every process must."""
        if self._is_finished:
            return
        self._is_training, self._is_finished = False, True
        self._recall()  # a finished run that is resumed never starts to train
        module.to(trainer.strategy.root_device)  # Lightning has moved it to the CPU
        if self._latest is None or self._latest.step != trainer.global_step:
            self._measure(trainer, module)
        if self._earlier_is_chosen():
            self._last_weights = _copied(module.state_dict())
            module.load_state_dict(self._best_weights)
        else:
            self.has_collapsed = self._has_collapsed(trainer, module)
        module.cpu()
        self.warnings = self._verdict()
        if trainer.is_global_zero:
            self._save()
            for warning in self.warnings:
                warn(warning)

    def facts(self, step: int) -> dict[str, Any]:
        """What summary.json holds under `weights` and `best`, where training has reached `step`."""
        weights = {"chosen": "last", "step": step, "checkpoint": LAST}
        if (best := self._best) and self._earlier_is_chosen():
            chosen = "earlier" if best.step else "start"
            weights = {"chosen": chosen, "step": best.step, "checkpoint": BEST}
        facts = {"weights": weights | {"collapsed": self.has_collapsed}}
        if best is None:
            return facts
        found = {"measure": f"validation/{self.measure}", "step": best.step, "value": best.value}
        ends = {"start": self.scores.get(0), "last": self.scores[max(self.scores)]}
        return facts | {"best": found | ends | {"checkpoint": str(self.path)}}

    def state_dict(self) -> dict[str, Any]:
        return {"scores": dict(self.scores), "measure": self.measure}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.scores, self.measure = dict(state_dict["scores"]), state_dict["measure"]
        self._best = self._latest = self._unsaved = None

    def _measure(self, trainer: Trainer, module: Any) -> None:
        evaluation = module.task.evaluation
        measures = evaluation.validate(module.probe)
        names = distributed.from_first_rank(list(measures))
        if names and self.measure not in (None, *names) and trainer.global_step == 0:
            raise UserError(f"BestCheckpoint's measure must be one of {', '.join(names)}.")
        self._consider(trainer, module, measures)

    def _consider(self, trainer: Trainer, module: Any, measures: Measures) -> None:
        name, step, latest = (
            self.measure or module.task.evaluation.headline,
            trainer.global_step,
            None,
        )
        if name in measures:
            value = round(measures[name], 6)
            latest = Validation(step, value, measures.per_item[name], measures.groups)
        if (latest := distributed.from_first_rank(latest)) is None:
            return
        self.measure, self._latest, self.scores[step] = name, latest, latest.value
        if self._best is None or latest.value > self._best.value:
            was_training, self._is_training = self._is_training, False  # or the dump would save
            checkpoint = trainer._checkpoint_connector.dump_checkpoint(False)
            self._is_training = was_training
            del checkpoint["optimizer_states"]
            self._best = latest
            self._unsaved = _copied(checkpoint | {"validation_scores": latest.per_item})
            self._best_weights = self._unsaved["state_dict"]

    def _recall(self) -> None:
        """Take up a resumed run's best.ckpt. After a kill it may be ahead of last.ckpt."""
        if self._best is not None or not self.scores or not self.path.exists():
            return
        saved = read_checkpoint(self.path)
        self.scores = (
            saved.get("callbacks", {}).get(self.state_key, {}).get("scores", {}) | self.scores
        )
        if (step := saved["global_step"]) in self.scores:
            per_item = saved.get("validation_scores", torch.empty(0))
            self._best = Validation(step, self.scores[step], per_item)
            self._best_weights = saved["state_dict"]

    def _earlier_is_chosen(self) -> bool:
        if self._best is None or self._latest is None:
            return False
        # The start is compared in any case, and is not picked from many for its luck.
        tries = len(self.scores) - 1 if self._best.step else 1
        return is_clearly_better(self._best, self._latest, tries)

    def _has_collapsed(self, trainer: Trainer, module: Any) -> bool:
        """Whether the last weights map all items to about one point."""
        if self._latest and 0 in self.scores:
            start = self.scores[0]
            at_start = Validation(0, start, torch.full_like(self._latest.per_item, start))
            if is_clearly_better(self._latest, at_start, 1):  # so they do tell items apart
                return False
        health = find_callback(trainer, HealthWarnings)
        is_flat = any(map(is_one_point, module.task.evaluation.few_vectors()))
        return distributed.from_first_rank(
            is_flat or bool(health and health.sees_collapse(trainer))
        )

    def _save(self) -> None:
        if self._unsaved:
            write_checkpoint(self._unsaved, self.path)
            self._unsaved = None
        write_choice(
            self._folder, self.path if self._earlier_is_chosen() else None, self.has_collapsed
        )

    def _verdict(self) -> list[str]:
        if self.has_collapsed:
            return [
                "Later commands refuse this run, whose last weights map all items to nearly one "
                "point. Try a lower optimizer.lr."
            ]
        if not (self._best and self._latest and self._earlier_is_chosen()):
            return []
        best, last = self._best, self._latest
        heading, moment, weights = "Training did not beat the start", "before it", "the starting"
        if best.step:
            heading, moment, weights = (
                "The last weights are not the best",
                f"at step {best.step}",
                "that step's",
            )
        return [
            f"{heading}: validation/{self.measure} was {best.value:.3f} {moment}, and "
            f"{last.value:.3f} at the end. The results and later commands use {weights} weights."
        ]


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    """A deep copy on the CPU. It keeps the layers' versions, which a state dict carries."""
    weights = state.get("state_dict", state).values()
    on_cpu = {id(w): w.cpu() for w in weights if isinstance(w, Tensor) and not w.is_cpu}
    return copy.deepcopy(state, on_cpu)
