"""The one Lightning module. Methods differ only in the parts that its learner holds."""

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from contrastive.data.batch import Batch
from contrastive.data.module import DataModule
from contrastive.data.prepare import Data, facts_of_table
from contrastive.data.table import Table
from contrastive.errors import UserError
from contrastive.evaluation.online import OnlineProbe
from contrastive.heads import NCE, Head
from contrastive.methods import Pairing
from contrastive.methods.learner import Outputs, Step
from contrastive.modality import modality_of
from contrastive.models.base import encoders_in
from contrastive.models.tower import Model, encoder_of
from contrastive.noise import Noise
from contrastive.recipe import Facts, Recipe, recipe_for
from contrastive.runs.checkpoints import FORMAT_VERSION
from contrastive.runs.migrate import migrate_checkpoint, migrate_optimizer
from contrastive.runtime import distributed
from contrastive.runtime.terminal import warn
from contrastive.seeds import derive_generator, derive_seed
from contrastive.training import progress, saved_parts
from contrastive.training.callbacks import (
    BestCheckpoint,
    Diagnostics,
    PeriodicCheckpoint,
    RunRecorder,
)
from contrastive.training.callbacks.lookup import find_callback
from contrastive.training.optimizers import WarmupCosine, no_weight_decay, parameter_groups
from contrastive.training.parts import OPTIMIZERS, Layer, Momentum, facts_of, make_task
from contrastive.training.prefill import first_id, prefill, training_items
from contrastive.training.sparse import SparseTables
from contrastive.training.teacher import Named, Teacher

STEP_METRICS = ("train/", "head/", "similarity/", "speed/")
WARMUP_COSINE = WarmupCosine()


class ContrastiveModule(LightningModule):
    """The LightningModule that trains an encoder, or two towers, with a contrastive loss.

    Only the encoder is required, and the other parts default to those of the command: the
    `recipe` for that encoder and, once it is known, for the data.

    Args:
        encoder: of any kind, such as `small_cnn(32)`, `Encoder(backbone, image_size=32)` or
            `text_encoder()`.
        key_encoder: the second tower, for pairs. A text, vector or id encoder alone serves both.
        head: the loss: a `Head`, or any module of two views' embeddings (z1, z2).
        noise: the source of negatives. `InBatch()` by default.
        views: the augmentation, or a transform or list of them; by default the kind's. A batch of
            views skips it.
        pairing: which embeddings are positives for which. `AllViews()` by default, or `Paired()`.
        projector, predictor: a module, or a function from its input's width to one.
        momentum: the decay of a momentum (EMA) encoder for keys, or a function that makes one.
        optimizer: a function of the parameter groups, such as `partial(SGD, lr=0.1)`.
        schedule: maps the fraction of training done to a learning-rate factor. It spans the
            Trainer's `max_epochs`, or else its `max_steps`. None leaves the rate alone.
        micro_batch_size: encode this many items at a time. The loss still sees the whole batch.
        seed: seeds the projector, views, noise and dropout. By default `seed_everything`'s, or 0.
        widths: Matryoshka training: the loss is also taken on so many leading columns.
        teacher: a `Teacher`, or its model. Its similarities take the place of the positives.
        neighbours: a positive is one of so many nearest training items under the starting encoder.
            By default 20 with `positives="neighbours"`, and for texts that have nothing else.
    """

    trainer: Any  # Lightning leaves many of its attributes untyped
    last: Step  # the latest forward pass in training; for a loss on features, see `extra_losses`
    recipe: Recipe
    _fine_tunes = False
    last_batch_size = 0  # on this rank

    def __init__(
        self,
        encoder: Any = None,
        *,
        key_encoder: nn.Module | None = None,
        head: Head | Callable[[Tensor, Tensor], Tensor] | None = None,
        noise: Noise | None = None,
        views: Any = None,
        pairing: Pairing | None = None,
        projector: Layer | None = None,
        predictor: Layer | None = None,
        momentum: Momentum | None = None,
        optimizer: Callable[..., Optimizer] | None = None,
        schedule: Callable[[float], float] | None = WARMUP_COSINE,
        micro_batch_size: int | None = None,
        seed: int | None = None,
        widths: Sequence[int] | None = None,
        teacher: Teacher | Named | Model | Sequence[Model] | None = None,
        neighbours: int | None = None,
    ) -> None:
        super().__init__()
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0) if seed is None else seed)
        self.save_hyperparameters({"seed": self.seed, "micro_batch_size": micro_batch_size})
        encoder = saved_parts.saved_encoder("query") if encoder is None else encoder
        if encoder is None:
            raise UserError("ContrastiveModule needs an encoder, such as small_cnn(32).")
        if neighbours is not None and (type(neighbours) is not int or neighbours < 0):
            raise UserError(f"neighbours must be a whole number, such as 20, not {neighbours!r}.")
        self.teacher = teacher if isinstance(teacher, Teacher | None) else Teacher(teacher)
        self._is_taught = teacher is not None or saved_parts.was_taught()
        self.given_parts: dict[str, Any] = {
            "encoder": encoder,
            "key_encoder": saved_parts.saved_encoder("key") if key_encoder is None else key_encoder,
            "head": head,
            "noise": noise,
            "views": views,
            "pairing": pairing,
            "projector": projector,
            "predictor": predictor,
            "momentum": momentum,
            "widths": widths,
            "teacher": self.teacher,
            "neighbours": neighbours,
            "micro_batch_size": micro_batch_size,
        }
        wanted = [name for name, part in self.given_parts.items() if part is None]
        if optimizer is None:
            wanted.append("optimizer")
        if schedule is WARMUP_COSINE:
            wanted.append("schedule")
        saved = saved_parts.saved_parts(wanted)  # empty, but in `load_from_checkpoint`
        self._optimizer = saved.pop("optimizer", optimizer)
        self.schedule = saved.pop("schedule", schedule)
        self.given_parts |= saved
        saved_parts.keep_encoders(self.given_parts)
        self._make_task(None)
        self._spared: list[str] | None = None  # from weight decay, in the run that is resumed
        self.probe: OnlineProbe | None = None
        self.epochs_done = 0.0  # after the latest optimiser step
        self.sparse = SparseTables()
        self._is_prefilled = False
        self._pending: list[tuple[Step, Batch]] = []  # forward passes since that step, with batches

    @property
    def encoder(self) -> Any:
        return self.learner.network.encoder

    @property
    def head(self) -> Head:
        return self.learner.head

    @property
    def make_optimizer(self) -> Callable[..., Optimizer]:
        return self._optimizer or OPTIMIZERS[self.recipe.optimizer](self.recipe)

    def recipe_of(self, table: Table) -> Recipe:
        """The defaults for this module on that data."""
        return self._facts_and_recipe(facts_of_table(table))[1]

    @property
    def logs_this_step(self) -> bool:
        """In `on_train_batch_end`: whether this batch ended a step that goes to the loggers."""
        step, every = self.global_step, self.trainer.log_every_n_steps
        if self._pending or not every or step == 0:
            return False
        return step == 1 or step % every == 0 or progress.is_last_step(self.trainer)

    def forward(self, items: Any) -> Tensor:
        """The encoder's features (N, D)."""
        return self.encoder(items)

    def extra_losses(self, step: Outputs) -> Mapping[str, Tensor]:
        """For a subclass: named terms that are added to the loss, and logged as train/NAME.

        `step` holds the whole batch, whatever the micro-batches and the number of processes.
        """
        return {}

    def after_step(self, progress: float) -> None:
        """For a subclass: change its own state, such as a queue, once after each optimiser step.

        `progress` is the fraction of training that is done.
        """

    # Setting up

    def attach_data(self) -> None:
        """Connect the Trainer's data. Callbacks are set up first, so they may call this early."""
        source = self.trainer.datamodule
        self.attach(source.data if isinstance(source, DataModule) else None)

    def attach(self, data: Data | None) -> None:
        """Connect a data module's `data`, or with None prepare for a loader of the user's."""
        if data is not None:
            self._select_task(facts_of_table(data.table))
        if data is not self.task.data:
            self.task.attach(data)

    def setup(self, stage: str) -> None:
        self.attach_data()
        if stage == "fit":
            self._allocate(training_items(self), self.task.probe_classes())
            # The learner keeps its buffers equal; DDP would send a whole bank at every step.
            self._ddp_params_and_buffers_to_ignore = [name for name, _ in self.named_buffers()]
            self._ddp_params_and_buffers_to_ignore += self.sparse.start(self)

    def configure_callbacks(self) -> list[Any]:
        """A run's folder has chosen weights, and a head of the user's has its `diagnose` called."""
        trainer, wanted = self.trainer, list[Any]()
        if not self.learner.head.diagnose.__module__.startswith("contrastive."):
            wanted.append(Diagnostics)
        if find_callback(trainer, PeriodicCheckpoint) or find_callback(trainer, RunRecorder):
            wanted.append(BestCheckpoint)
        return [kind() for kind in wanted if find_callback(trainer, kind) is None]

    def configure_optimizers(self) -> Optimizer:
        optimizer = self.make_optimizer(self._parameter_groups())
        if self._trainer and self.trainer.gradient_clip_val and optimizer.defaults.get("fused"):
            # A fused optimiser unscales gradients itself, too late for them to be clipped.
            groups = self._parameter_groups()
            optimizer = self.make_optimizer(groups, fused=False)
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] = group["lr"] * group.get("lr_scale", 1)
        return optimizer

    def _parameter_groups(self) -> list[dict[str, Any]]:
        return parameter_groups(self, self.head, self._spared_weights())

    def _spared_weights(self) -> list[str]:
        return no_weight_decay(self) if self._spared is None else self._spared

    def on_fit_start(self) -> None:
        if self.trainer.ckpt_path is None:
            self.task.check_training()
        self._pending.clear()
        self.sparse.broadcast()
        with self.trainer.precision_plugin.forward_context():
            self.task.start(self.trainer.datamodule, resumes=self.trainer.ckpt_path is not None)
        if not self._is_prefilled:
            distributed.broadcast_(list(self.buffers()))
            prefill(self)
            self._is_prefilled = True

    def on_train_start(self) -> None:
        if self.global_step == 0:
            self.epochs_done = 0.0
        self._set_learning_rate(self.global_step)

    # A step

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        number = self.trainer.fit_loop.epoch_loop.total_batch_idx
        batch = self.task.as_batch(batch, first_id(number), training=True)
        self.last_batch_size = len(batch.ids)
        if len(batch.ids) * self.trainer.world_size < 2:  # a loader's last item has no negatives
            return None
        again = [len(self._pending)] if self._pending else []  # while gradients accumulate
        self.seed_dropout("step", self.global_step, *again)
        views = self.learner.plan(batch, self.generator("views", self.global_rank, *again))
        extends = self.task.has_extra_losses
        step = self.learner(batch, views, self.generator("noise", *again), with_outputs=extends)
        self.last = self._with_extra_losses(step) if extends else step
        self._pending.append((self.last, batch))
        self.log("train/loss", self.last.loss, batch_size=len(batch.ids))
        return distributed.using_all(self.last.loss, self)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        super().backward(loss, *args, **kwargs)
        self.sparse.average_gradients()

    def clip_gradients(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        with self.sparse.as_dense_rows(optimizer):
            super().clip_gradients(optimizer, *args, **kwargs)

    def _with_extra_losses(self, step: Step) -> Step:
        assert step.outputs is not None
        terms, loss = self.extra_losses(step.outputs), step.loss
        if not isinstance(terms, Mapping) or terms.keys() & {"loss", "lr"}:
            raise UserError(
                'extra_losses must return a dict, with names other than "loss" and "lr".'
            )
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.numel() != 1:
                raise UserError(f"The extra loss {name!r} must be one number as a tensor: a mean.")
            self.log(f"train/{name}", term, batch_size=self.last_batch_size)
            loss = loss + term.reshape(())
        self.learner.keeps_maps = step.outputs.used_maps
        return step._replace(loss=loss, outputs=None)

    def optimizer_step(self, epoch: int, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        # Here and not at the batch's end, so that a checkpoint never holds half a step.
        steps = self.global_step
        done = progress.schedule_progress(self.trainer, self.epochs_done, steps) or 0.0
        self._rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        super().optimizer_step(epoch, batch_idx, *args, **kwargs)
        if self._pending:
            self.learner.update([step for step, _ in self._pending], done)
            self.after_step(done)
        for step, batch in self._pending if self.probe else ():
            self.probe.learn(step.features, batch.labels, self.task.probe_targets(batch))  # type: ignore[union-attr]
        self._pending.clear()
        batches = self.trainer.num_training_batches
        is_sized = batches < math.inf
        self.epochs_done = (epoch * batches + batch_idx + 1) / batches if is_sized else epoch
        self._set_learning_rate(steps + 1)

    def on_train_batch_end(self, *_: Any) -> None:
        if not self.logs_this_step:
            return
        # Not by `prog_bar=True`, with which Lightning would wait for the device at every step.
        self.trainer.progress_bar_metrics["train/loss"] = self.last.loss.item()
        self.log("train/lr", self._rate, batch_size=1)
        if self.head.assigned_temperature and self.trainer.is_global_zero:
            temperature = torch.as_tensor(self.head.temperature).item()
            self.log("head/temperature", temperature, rank_zero_only=True, batch_size=1)
        if self.global_step % self.trainer.log_every_n_steps:  # Lightning skips the first and last
            logged = self.trainer.logged_metrics.items()
            row = {name: float(value) for name, value in logged if name.startswith(STEP_METRICS)}
            for logger in self.loggers:
                logger.log_metrics(row, self.global_step - 1)

    def on_train_end(self) -> None:
        self.sparse.stop()
        vars(self).pop("last", None)  # its graph would keep the module from being copied

    # Validation and prediction

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        batch = self.task.as_batch(batch, first_id(0), training=False)
        if len(batch.ids) * self.trainer.world_size > 1:
            generator = derive_generator(self.seed, "validation", batch_idx, self.global_rank)
            loss = self.learner.validation_loss(batch, generator)
            self.log("validation/loss", loss, batch_size=len(batch.ids), sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            self.log_from_first_rank("validation", self.task.evaluation.validate(self.probe))

    def predict_step(self, batch: Any, *_: Any, **__: Any) -> Any:
        return self.task.predict(self.task.as_batch(batch, 0, training=False))

    def log_from_first_rank(self, prefix: str, measures: dict[str, float]) -> None:
        """Log rank 0's measures on every rank, so that callbacks decide alike on them."""
        shared = distributed.from_first_rank(dict(measures))
        self.log_dict({f"{prefix}/{k}": v for k, v in shared.items()}, sync_dist=True, batch_size=1)

    # Checkpoints

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As Lightning's. The built-in parts that are not passed in come back as they were."""
        with saved_parts.loading(checkpoint_path, kwargs.get("weights_only") is not False) as saved:
            given = saved.get("hyper_parameters", {}) | kwargs
            wanted = inspect.signature(cls.__init__).parameters.get("encoder")
            if wanted and wanted.default is wanted.empty and "encoder" not in given:
                kwargs["encoder"] = saved_parts.saved_encoder("query")  # a subclass may read it
            return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= self.task.describe()
        checkpoint["format_version"] = FORMAT_VERSION
        encoders = encoders_in(self).items()
        checkpoint["fine_tuning"] = {name: [e.freeze, e.lr_scale] for name, e in encoders}
        checkpoint["pretrained"] = [name for name, encoder in encoders if encoder.pretrained]
        if isinstance(source := self._trainer and self.trainer.datamodule, DataModule):
            checkpoint["batch_size"] = source.order.batch_size
        checkpoint["temperature"] = self.head.assigned_temperature
        checkpoint["z_steps"] = getattr(self.head, "z_steps", None)
        checkpoint["keeps_maps"] = self.learner.keeps_maps
        checkpoint["no_weight_decay"] = self._spared_weights()
        checkpoint["parts"] = saved_parts.describe_parts(self)
        checkpoint |= {"epochs_done": self.epochs_done, "training_items": self.training_items}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate_checkpoint(checkpoint)
        if self.task.data is None:
            self._select_task(Facts(pairs="towers" in checkpoint))
        if self._trainer and self.trainer.state.fn == "fit":  # the optimiser's groups must fit
            self._keep_saved_defaults(checkpoint)
            self.task.restore(checkpoint)  # which may take away an adapter that it did not have
            for name, encoder in encoders_in(self).items():
                if settings := checkpoint.get("fine_tuning", {}).get(name):
                    encoder.tune(*settings)
                _require_same_names(name, encoder, checkpoint["state_dict"])
            self._spared = checkpoint["no_weight_decay"]
            migrate_optimizer(checkpoint, self._parameter_groups())
        self.learner.keeps_maps = checkpoint["keeps_maps"]
        if checkpoint.get("temperature"):
            self.learner.set_temperature(checkpoint["temperature"])
        probe = checkpoint["state_dict"].get("probe.weight")
        self.task.restore(checkpoint)
        if not (
            self._trainer and "settings" in checkpoint.get("run", {})
        ):  # `train` compares those
            for difference in saved_parts.differences(self, checkpoint):
                warn(difference)
        items = checkpoint["training_items"]
        if items == 0 and self.training_items:  # not recorded, and the data has told already
            items = None
        self._allocate(items, 0 if probe is None else probe.shape[1])
        self.epochs_done, self._is_prefilled = checkpoint["epochs_done"], True
        source = self._trainer and self.trainer.datamodule
        if isinstance(source, DataModule):
            progress.align_loops(checkpoint, self.trainer, source.order.per_epoch)

    # Derived randomness and the schedule

    def generator(self, *purpose: int | str) -> torch.Generator:
        return derive_generator(self.seed, self.global_step, *purpose)

    def seed_dropout(self, *moment: int | str) -> None:
        seed = derive_seed(self.seed, *moment, self.global_rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def _facts_and_recipe(self, seen: Facts | None) -> tuple[Facts, Recipe]:
        facts = facts_of(self.given_parts, seen)
        facts = replace(facts, fine_tuning=self._fine_tunes, teacher=self._is_taught)
        kind = getattr(encoder_of(self.given_parts["encoder"]), "kind", "")
        return facts, recipe_for(facts, modality_of(kind).layers(facts))

    def _make_task(self, seen: Facts | None) -> None:
        self._facts, self.recipe = self._facts_and_recipe(seen)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(self.seed, "projector"))
            self.task = make_task(self._facts, self.recipe, **self.given_parts)
        self.learner = self.task.learner
        self.task.has_extra_losses = type(self).extra_losses is not ContrastiveModule.extra_losses
        self.training_items: int | None = None  # known once the stores are allocated
        self.to(memory_format=torch.channels_last)

    def _select_task(self, seen: Facts) -> None:
        """Take the defaults that follow from the data, unless training has begun with others."""
        facts, recipe = self._facts_and_recipe(seen)
        has_other_parts = replace(recipe, epochs=self.recipe.epochs) != self.recipe
        if facts.pairs != self.learner.has_pairs or (has_other_parts and not self._is_prefilled):
            self._make_task(seen)
        elif not has_other_parts:
            self._facts, self.recipe = facts, recipe

    def _keep_saved_defaults(self, checkpoint: dict[str, Any]) -> None:
        """A run goes on with the defaults that it began with, which may have changed since."""
        wanted = [name for name in ("head", "views", "projector") if self.given_parts[name] is None]
        saved = saved_parts.changed_parts(self, checkpoint, [*wanted, "optimizer"])
        optimizer = saved.pop("optimizer", None)
        self._optimizer = self._optimizer or optimizer
        if saved_parts.keep_encoders(self.given_parts, checkpoint) or saved:
            self.given_parts |= saved
            data, items = self.task.data, self.training_items
            self._make_task(self._facts)
            self.attach(data)
            self._allocate(items, self.task.probe_classes())
        for head in self.modules():
            if isinstance(head, NCE) and checkpoint["z_steps"] == 0:
                head.z_steps = vars(head)["_arguments"]["z_steps"] = 0
        source = self.trainer.datamodule
        if isinstance(source, DataModule) and source.batch_size is None:
            source.batch_size = checkpoint.get("batch_size")
            source.order = source.make_order(self)

    def _allocate(self, items: int | None, classes: int) -> None:
        if items is not None and items != self.training_items:
            self.task.allocate(items)
            self.training_items, self._is_prefilled = items, False
        if classes != (self.probe.weight.shape[1] if self.probe else 0):
            self.probe = OnlineProbe(self.learner.feature_width, classes) if classes else None

    def _set_learning_rate(self, steps_done: int) -> None:
        done = progress.schedule_progress(self.trainer, self.epochs_done, steps_done)
        if self.schedule and done is not None and not self.trainer.lr_scheduler_configs:
            for group in self.trainer.optimizers[0].param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * self.schedule(done)


def _require_same_names(name: str, encoder: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """An optimiser's state goes by the order of the weights, so renamed ones cannot go on."""
    keys = (f"{name}.{key}" for key, _ in encoder.named_parameters())
    if missing := next((key for key in keys if key not in saved), None):
        raise UserError(
            f"Cannot resume, because the checkpoint has no {missing}. If it was saved under "
            "another version of transformers or timm, install that, or start anew with init_from."
        )
