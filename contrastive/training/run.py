"""A run from its first step to its results, however it ends."""

import json
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from contrastive.data.loading import load_batches
from contrastive.encoders import Encoder
from contrastive.encoders.export import export_encoder
from contrastive.errors import UserError
from contrastive.evaluation.probes import evaluate
from contrastive.evaluation.sample import encode_sample
from contrastive.files import write_text
from contrastive.signals import Stopped
from contrastive.terminal import say
from contrastive.training.journal import Journal, not_fatal
from contrastive.training.module import ContrastiveModule
from contrastive.training.monitor import Monitor, warnings_so_far
from contrastive.training.pictures import views_picture


@dataclass
class Run:
    module: ContrastiveModule
    trainer: Trainer
    monitor: Monitor
    journal: Journal | None  # on the first process only
    checkpoint: Path
    first_step: int
    resume_command: str

    def complete(self, workers: int | None, untrained: Encoder | None) -> None:
        """Train, save, evaluate and report. The weights are on disk before any evaluation."""
        try:
            if self.journal:
                self._open(self.journal)
            self._fit(workers)
            results = self._evaluate(untrained)
        except Stopped:
            self._close_early("stopped")
            say(f"Stopped at step {self.trainer.global_step}. To go on:\n  {self.resume_command}")
            raise
        except Exception as error:
            self._close_early("failed", error=str(error))
            raise
        if journal := self.journal:
            journal.warn(warnings_so_far(journal, self.module))
            self._upload_encoder(journal)
            journal.finish(results, **self.monitor.speed())

    def _open(self, journal: Journal) -> None:
        module = self.module
        self.monitor.journal = journal
        write_text(journal.folder.path / "splits.json", json.dumps(module.data.record(), indent=1))
        journal.warn(warnings_so_far(journal, module))
        journal.save(steps=self.first_step, total_steps=module.order.steps_for(module.epochs))
        if self.first_step == 0:
            views, seed = module.learner.views, module.order.seed
            journal.picture("views", lambda: views_picture(views, module.data.train, seed))
        say(f"Training for {self.trainer.max_steps:,} steps in {journal.folder.path}")

    def _fit(self, workers: int | None) -> None:
        numbers = self.module.order.batches(self.first_step, self.trainer.global_rank)
        with closing(load_batches(self.module.data.train, numbers, workers)) as batches:
            saved = self.checkpoint if self.first_step else None
            self.trainer.fit(self.module, batches, ckpt_path=saved)

    def _evaluate(self, untrained: Encoder | None) -> dict[str, Any]:
        learner, data = self.module.learner, self.module.data
        encoder = learner.network.encoder.to(self.trainer.strategy.root_device)
        try:
            sample = encode_sample(encoder, learner.views, data)
            results = evaluate(encoder, untrained, data)
            results["label_free"] = sample.label_free() if sample else {}
        except Exception as error:
            raise UserError(
                f"The evaluation failed ({type(error).__name__}: {error}). The trained weights are "
                f"safe in {self.checkpoint}. To try again: {self.resume_command}"
            ) from error
        if self.journal and sample:
            self.journal.picture_sample(sample, encoder.image_size)
        return results

    def _upload_encoder(self, journal: Journal) -> None:
        if journal.dashboard.wants_encoder:
            with not_fatal("The encoder's artifact"), tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "encoder.safetensors")
                export_encoder(self.module.learner.network.encoder, path)
                journal.dashboard.encoder(path)

    def _close_early(self, status: str, **facts: Any) -> None:
        if self.journal:
            with not_fatal("The summary"):
                self.journal.close(status, **self.monitor.speed(), **facts)
