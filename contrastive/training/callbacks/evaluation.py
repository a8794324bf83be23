"""The probes, or retrieval, once training is over."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.errors import UserError
from contrastive.evaluation.matching import check_answers_removed
from contrastive.evaluation.scores import ProbeSettings
from contrastive.models.base import ItemEncoder
from contrastive.models.tower import describe_encoder, encoder_of
from contrastive.training.callbacks.best_checkpoint import BestCheckpoint
from contrastive.training.callbacks.checkpoint import PeriodicCheckpoint
from contrastive.training.callbacks.lookup import find_callback


class FinalEvaluation(Callback):
    """Evaluates the chosen weights on the data module's splits after `fit`, into `results`.

    Args:
        baselines: also evaluate the model as it was passed to `fit`, and the raw data.
        answers_removed: for pairs, the share of the answers that are taken out of the collection
            when match probabilities are fitted.
        layers, shots, knn, probe: more probes of single items, as in `ProbeSettings`.
    """

    def __init__(self, baselines: bool = True, answers_removed: float = 0.5, **probes: Any) -> None:
        self.probes = ProbeSettings.of(**probes)
        self.baselines, self.answers_removed = baselines, check_answers_removed(answers_removed)
        self.results: dict[str, Any] | None = None  # as in summary.json; on the first process
        self._start: Any = None

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        if stage != "fit":
            return
        module.attach_data()
        if module.task.data is None:
            raise UserError(
                "FinalEvaluation needs the splits of one of this package's data modules. With "
                "loaders of your own, use the functions in contrastive.evaluation."
            )
        module.task.evaluation.final = None
        module.task.evaluation.configure(self.probes)
        # Now, before a checkpoint's weights are loaded.
        self.results, self._start = None, module.task.baseline() if self.baselines else None

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        if chooser := find_callback(trainer, BestCheckpoint):
            chooser.choose(trainer, module)
        module.to(trainer.strategy.root_device)  # Lightning has moved it to the CPU
        # Since they were copied, a size may have been chosen and a checkpoint loaded.
        for model, trained in zip(self._start or (), module.task.models.values(), strict=False):
            encoder_of(model).micro_batch_size = module.learner.micro_batch_size
            if isinstance(encoder := encoder_of(model), ItemEncoder):
                encoder.adapt_as(describe_encoder(encoder_of(trained))["encoder"] or {})
        module.task.evaluation.answers_removed = self.answers_removed
        try:
            results = module.task.evaluation.results(self._start)
        except Exception as error:
            saver = find_callback(trainer, PeriodicCheckpoint)
            safe = f" The trained weights are safe in {saver.path}." if saver else ""
            raise UserError(
                f"The evaluation failed ({type(error).__name__}: {error}).{safe} Resume the run to "
                "try again."
            ) from error
        finally:
            module.cpu()
        self.results, self._start = results if trainer.is_global_zero else None, None
        module.task.evaluation.final = self.results
