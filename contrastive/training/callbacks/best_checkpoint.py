"""Keeping the weights that validate best, which may be those that training started from."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.errors import UserError
from contrastive.reports.uncertainty import is_clear_gain
from contrastive.runs.checkpoints import BEST, read_checkpoint, write_checkpoint
from contrastive.runtime.terminal import say, warn

MEASURES = ("knn_top1", "ndcg_at_10")  # the default with labels, and without


class BestCheckpoint(Callback):
    """Saves the weights with the highest validation measure to `dirpath`/best.ckpt.

    It compares the starting weights, those at each validation, and the final ones. A tie goes to
    the earlier. Without validation labels nothing is saved, since no label-free measure says which
    is best.

    Args:
        dirpath: by default checkpoints/ in the Trainer's `default_root_dir`.
        measure: the name under validation/. By default kNN accuracy, or for pairs nDCG@10.
    """

    def __init__(
        self, dirpath: str | os.PathLike[str] | None = None, measure: str | None = None
    ) -> None:
        self.dirpath, self.measure = dirpath, measure and measure.removeprefix("validation/")
        self.scores: dict[int, float] = {}  # by step; on the first process
        self.warnings: list[str] = []  # once training is over

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        folder = self.dirpath or Path(trainer.default_root_dir, "checkpoints")
        self.path = Path(folder).expanduser() / BEST
        self._measured_step, self.warnings = -1, []

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.global_step == 0:
            self.scores = {}
            self._measure(trainer, module)
        elif trainer.is_global_zero and self.path.exists():
            # The run may have been killed between writing this file and its next last.ckpt.
            saved = read_checkpoint(self.path).get("callbacks", {}).get(self.state_key, {})
            self.scores |= saved.get("scores", {})

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._consider(trainer, trainer.callback_metrics, "validation/")

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if self._measured_step != trainer.global_step:
            self._measure(trainer, module)

    def result(self) -> dict[str, Any]:
        """What summary.json holds under `best`."""
        if not self.scores:
            return {}
        step = self._best_step()
        found = {"measure": f"validation/{self.measure}", "step": step, "value": self.scores[step]}
        ends = {"start": self.scores.get(0), "last": self.scores[max(self.scores)]}
        return found | ends | {"checkpoint": str(self.path)}

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        """Say which weights to use, if there are enough validation items to tell."""
        if not (best := self.result()):
            return
        then, now = f"{best['measure']} was {best['value']:.3f}", f"is {best['last']:.3f} now"
        count, start = module.task.evaluation.validation_size(), best["start"]

        def is_ahead(one: float, other: float) -> bool:
            return is_clear_gain(one, other, count) if count else one > other

        if is_ahead(best["value"], best["last"]) and best["step"] == 0:
            self.warnings = [
                f"Training did not beat the start: {then} before it, and {now}. "
                f"Use the starting weights, which are in {self.path}."
            ]
        elif is_ahead(best["value"], best["last"]):
            self.warnings = [
                f"The last weights are not the best: {then} at step {best['step']}, and {now}. "
                f"Use that step's weights, which are in {self.path}."
            ]
        elif start is not None and is_ahead(best["last"], start):
            say(f"Use the last weights: {best['measure']} was {start:.3f}, and {now}.")
        elif start is not None:
            say(
                f"Too close to call: {best['measure']} was {start:.3f}, and {now}, which is within "
                f"the sampling error of {count:,} validation items."
            )
        for warning in self.warnings:
            warn(warning)

    def state_dict(self) -> dict[str, Any]:
        return {"scores": dict(self.scores), "measure": self.measure}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.scores, self.measure = dict(state_dict["scores"]), state_dict["measure"]

    def _measure(self, trainer: Trainer, module: Any) -> None:
        """Every process must call this."""
        self._consider(trainer, module.task.evaluation.validate(module.probe))

    def _consider(self, trainer: Trainer, measures: Mapping[str, Any], prefix: str = "") -> None:
        self._measured_step = step = trainer.global_step
        names = [self.measure] if self.measure else MEASURES
        found = [name for name in names if prefix + name in measures]
        if measures and self.measure and not found and step == 0:
            raise UserError(f"BestCheckpoint's measure must be one of {', '.join(measures)}.")
        if not found or not trainer.is_global_zero:
            return
        self.measure = found[0]
        # Rounded, because Lightning logs in float32.
        self.scores[step] = round(float(measures[prefix + found[0]]), 6)
        if self._best_step() == step:
            write_checkpoint(trainer._checkpoint_connector.dump_checkpoint(False), self.path)

    def _best_step(self) -> int:
        return max(sorted(self.scores), key=self.scores.__getitem__)
