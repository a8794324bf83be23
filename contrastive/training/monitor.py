"""Measuring a run while it goes on. Nothing here changes it, or touches the test split."""

import math
import time
from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.evaluation.features import encode
from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.neighbours import knn_accuracy
from contrastive.evaluation.probes import labelled
from contrastive.evaluation.sample import SAMPLE_SIZE, encode_sample, sample_images, some_of
from contrastive.heads.diagnostics import diagnose
from contrastive.terminal import Bar
from contrastive.training import health
from contrastive.training.journal import Journal
from contrastive.training.module import ContrastiveModule

KNN_REFERENCES = 2048
VALIDATION_SHARE = 0.03  # of the encoder's work
MOST_VALIDATIONS = 200
SECONDS_BETWEEN_PICTURES = 600


class Monitor(Callback):
    """Logs at Lightning's `log_every_n_steps`, and validates every `every` steps.

    By default `every` is such that validation takes about 3% of the encoder's work; 0 is never.
    """

    def __init__(self, every: int | None) -> None:
        self.every = every
        self.journal: Journal | None = None  # the first process's, once the run is open
        self.seconds, self.images = 0.0, 0  # in training steps, over all parts of a resumed run
        self._bar: Bar | None = None
        self._restart_clock()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._known = some_of(labelled(module.data.fit), KNN_REFERENCES)
        self._asked = some_of(labelled(module.data.validation), SAMPLE_SIZE)
        if self.every is None:
            self.every = self._interval(module, trainer.log_every_n_steps)
        self._pictured_at = time.monotonic()
        self._note = ""

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self._bar is None:
            self._bar = Bar("Training", trainer.max_steps, trainer.global_step)
            self._restart_clock()
        self._waited += time.perf_counter() - self._step_ended

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        step = trainer.global_step
        self._steps += 1
        logs = step in (1, trainer.max_steps) or step % trainer.log_every_n_steps == 0
        validates = bool(self.every and step % self.every == 0 and step < trainer.max_steps)
        if logs or validates:
            measures = self._training_measures(trainer, module)
            if validates:
                measures |= self._validate(module)
            if self.journal:
                self.journal.log(step, measures)
                if validates:
                    self._review(self.journal, module)
            self._note = f"loss {measures['train/loss']:.3f}"
            self._restart_clock()
        if self.journal:
            self.journal.summary["steps"] = step
        if self._bar:
            self._bar.update(step, self._note)
        self._step_ended = time.perf_counter()

    def on_train_end(self, *_: Any) -> None:
        if self._bar:
            self._bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def speed(self) -> dict[str, float]:
        rate = self.images / self.seconds if self.seconds else 0.0
        return {"images_per_second": rate, "seconds": self.seconds}

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "images": self.images}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds, self.images = state_dict["seconds"], state_dict["images"]

    def _restart_clock(self) -> None:
        self._began = self._step_ended = time.perf_counter()
        self._waited: float = 0
        self._steps: int = 0

    def _interval(self, module: ContrastiveModule, multiple: int) -> int:
        # Counted in passes of one view through the encoder. A backward pass is worth two.
        cost = 3 * len(sample_images(module.data)) + len(self._known) + len(self._asked)
        step = 3 * len(module.learner.views) * module.order.batch_size * module.order.ranks
        total = module.order.steps_for(module.epochs)
        steps = max(cost / step / VALIDATION_SHARE, total / MOST_VALIDATIONS)
        return math.ceil(steps / multiple) * multiple

    def _training_measures(self, trainer: Trainer, module: ContrastiveModule) -> dict[str, float]:
        loss = module.last.loss.item()  # waits for the device, so the clock is read after it
        seconds = time.perf_counter() - self._began
        images = self._steps * module.order.batch_size * module.order.ranks
        self.seconds, self.images = self.seconds + seconds, self.images + images
        return {
            "epoch": module.order.epochs_after(trainer.global_step),
            "train/loss": loss,
            "train/lr": trainer.optimizers[0].param_groups[0]["lr"],
            **(diagnose(module.learner.head, module.last.problems[0]) if self.journal else {}),
            "speed/images_per_second": images / seconds,
            "speed/data_wait": self._waited / seconds,
        }

    def _validate(self, module: ContrastiveModule) -> dict[str, float]:
        encoder = module.learner.network.encoder
        sample = encode_sample(encoder, module.learner.views, module.data)
        probes = module.probe is not None and len(self._asked) > 0
        size = module.learner.views.pipelines[0].size  # what the online probe has learned from
        x = encode(encoder, [self._known, self._asked] if probes else [], size)
        if sample is None or not sample.features.isfinite().all():
            return {}
        measures = {f"geometry/{name}": value for name, value in sample.label_free().items()}
        if module.probe and probes:
            known = Labelled(x[: len(self._known)], self._known.labels)
            asked = Labelled(x[len(self._known) :], self._asked.labels)
            right = module.probe(asked.x).argmax(1).cpu() == asked.y
            classes = len(module.data.classes)
            measures["validation/online_top1"] = right.double().mean().item()
            measures["validation/knn_top1"] = knn_accuracy(known, asked, classes, module.device)
        if self.journal and time.monotonic() - self._pictured_at > SECONDS_BETWEEN_PICTURES:
            self.journal.picture_sample(sample, encoder.image_size)
            self.journal.write_report()
            self._pictured_at = time.monotonic()
        return measures

    def _review(self, journal: Journal, module: ContrastiveModule) -> None:
        journal.warn(warnings_so_far(journal, module))
        journal.save(**self.speed())


def warnings_so_far(journal: Journal, module: ContrastiveModule) -> list[str]:
    return [
        *health.from_setup(module.learner.noise, len(module.data.train)),
        *health.from_curves(journal.folder.read_metrics()),
    ]
