"""The one Lightning module. Methods differ only in the parts that its learner holds."""

from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from contrastive.batch import Batch
from contrastive.data import Data
from contrastive.data.loading import BatchOrder, load_batches
from contrastive.evaluation.online import OnlineProbe
from contrastive.evaluation.probes import can_probe
from contrastive.methods.learner import Learner, Step
from contrastive.seeds import derive_generator, derive_seed
from contrastive.terminal import track
from contrastive.training.optimizers import parameter_groups


class ContrastiveModule(LightningModule):
    """To Lightning a run is one long epoch. Everything else is a function of the step."""

    labels: Tensor
    last: Step

    def __init__(
        self,
        learner: Learner,
        data: Data,
        order: BatchOrder,
        epochs: int,
        optimizer: Callable[..., Optimizer],
        schedule: Callable[[float], float],
    ) -> None:
        super().__init__()
        self.learner, self.data, self.order, self.epochs = learner, data, order, epochs
        self.make_optimizer, self.schedule = optimizer, schedule
        self.probe = (
            OnlineProbe(learner.feature_width, len(data.classes)) if can_probe(data) else None
        )
        # Neither SupCon nor the online probe may see the labels of the validation images.
        labels = data.train.labels.index_fill(0, data.validation_ids, -1)
        self.register_buffer("labels", labels, persistent=False)
        self.to(memory_format=torch.channels_last)

    def training_step(self, batch: Batch) -> Tensor:
        views = self.learner.views.plan(batch, self._generator("views", self.global_rank))
        self.last = self.learner(batch, views, self._generator("noise"))
        self._labels = batch.labels
        return self.last.loss

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        # Here and not at the batch's end, so that a checkpoint never holds half a step.
        progress = self.progress
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * self.schedule(progress)
        self._seed_dropout("step", self.global_step)
        super().optimizer_step(*args, **kwargs)
        self.learner.update([self.last], progress)
        if self.probe:
            self.probe.learn(self.last.features, self._labels)

    @property
    def progress(self) -> float:
        """The share of training done at the middle of this step, so no step has a rate of 0."""
        return (
            self.order.epochs_after(self.global_step) + 0.5 / self.order.per_epoch
        ) / self.epochs

    def configure_optimizers(self) -> Optimizer:
        optimizer = self.make_optimizer(parameter_groups(self.learner, self.learner.head))
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
        return optimizer

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, _: int = 0) -> Batch:
        batch = batch.to(device)
        return batch._replace(labels=self.labels[batch.ids])

    def on_train_start(self) -> None:
        """Give the momentum copy, the queue and the bank real images to start from."""
        if self.global_step > 0:
            return
        wanted = max(self.learner.capacity, int(self.learner.momentum is not None))
        numbers = self.order.covering(wanted, self.global_rank)
        batches = track(load_batches(self.data.train, numbers), "Encoding noise", len(numbers))
        for number, batch in enumerate(batches):
            batch = self.transfer_batch_to_device(batch, self.device)
            views = self.learner.views.plan(
                batch, self._generator("fill", number, self.global_rank)
            )
            self._seed_dropout("fill", number)
            with self.trainer.precision_plugin.forward_context():
                if number == 0:
                    self.learner.calibrate(views)
                if self.learner.capacity:
                    self.learner.fill(batch, views)

    def _generator(self, *purpose: int | str) -> torch.Generator:
        return derive_generator(self.order.seed, self.global_step, *purpose)

    def _seed_dropout(self, *moment: int | str) -> None:
        seed = derive_seed(self.order.seed, *moment, self.global_rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)
