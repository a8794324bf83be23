"""What the head sees, and the shape of the representation. Nothing here changes the run."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.heads.diagnostics import diagnose


class Diagnostics(Callback):
    """Logs similarity/* and head/* at logged steps, and geometry/* at each validation."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if outputs and module.logs_this_step and trainer.is_global_zero and module.last.problems:
            measures = diagnose(module.learner.head, module.last.problems[0])
            module.log_dict(measures, rank_zero_only=True, batch_size=1)

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            module.log_from_first_rank("geometry", module.task.evaluation.label_free())
