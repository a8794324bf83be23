"""The Lightning module that fits a model by telling data from noise."""

import copy
import itertools
import math
from collections.abc import Callable

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch import Tensor

from contrastive.density.model import Model
from contrastive.errors import UserError
from contrastive.heads import nce_loss
from contrastive.training.quiet import quiet_lightning

STEPS_BETWEEN_CHECKS = 50
AVERAGING = 0.04  # each step's share in the moving average of the weights
LEAST_GAIN = 1e-4  # in held-out loss; anything less counts as no progress
TIE = 2e-3  # held-out rows cannot rank losses this close, so the later weights are kept

Progress = Callable[[dict[str, float]], None]


class DensityModule(pl.LightningModule):
    """Minimises the NCE loss on `rows`, and ends with the weights that did best on `held_out`.

    What is checked and kept is a moving average of the weights, in which the steps' jitter
    cancels. Every second check without progress halves the learning rate, and `patience` of
    them in a row stop the fit. The untrained model is a candidate too.
    """

    def __init__(
        self,
        model: Model,
        rows: Tensor,
        held_out: Tensor,
        k: int,
        batch_size: int,
        lr: float,
        patience: int,
        progress: Progress | None = None,
    ) -> None:
        super().__init__()
        self.model, self.rows, self.held_out = model, rows, held_out
        self.k, self.batch_size, self.lr, self.patience = k, batch_size, lr, patience
        self.progress = progress
        self.average = copy.deepcopy(model, {id(model.noise): model.noise})
        self.held_out_noise = model.draw(k * len(held_out))  # drawn once, so that checks compare
        self.optimizer = torch.optim.Adam(model.parameters(), lr)
        self.history: list[dict[str, float]] = []
        self.best_loss, self.stalls = math.inf, 0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def training_step(self, _: int) -> Tensor:
        data = self.rows[torch.randint(len(self.rows), (self.batch_size,))]
        noise = self.model.draw(self.k * len(data))
        # One pass, so that a user's BatchNorm cannot tell data from noise by their statistics.
        ratios = self.model(torch.cat([data, noise]))
        return nce_loss(ratios[: len(data)], ratios[len(data) :].view(-1, self.k))

    def on_train_start(self) -> None:
        self.check()

    def on_train_batch_end(self, *_: object) -> None:
        averages, currents = self.average.state_dict(), self.model.state_dict()
        for name, average in averages.items():
            current = currents[name]
            average.copy_(
                average.lerp(current, AVERAGING) if average.is_floating_point() else current
            )
        step = self.global_step
        if step % STEPS_BETWEEN_CHECKS == 0 or step == self.trainer.max_steps:
            self.check()

    def on_train_end(self) -> None:
        self.model.load_state_dict(self.best_state)

    def check(self) -> None:
        """Measure the held-out loss, and act on it."""
        model = self.average.eval()
        data, noise = map(model.log_ratio, (self.held_out, self.held_out_noise))
        loss = nce_loss(data, noise.view(-1, self.k)).item()
        if not math.isfinite(loss):
            raise UserError(
                f"The loss is {loss} at step {self.global_step}. Lower lr, or make sure that the "
                "energy is finite for every row of the data and the noise."
            )
        self.stalls = 0 if loss < self.best_loss - LEAST_GAIN else self.stalls + 1
        self.best_loss = min(self.best_loss, loss)
        if loss <= self.best_loss + TIE:
            self.best_state = copy.deepcopy(model.state_dict())
        if self.stalls and self.stalls % 2 == 0:
            self.optimizer.param_groups[0]["lr"] /= 2
        self.trainer.should_stop = self.stalls >= self.patience
        record = {"step": self.global_step, "held_out_loss": loss, "log_z": model.log_z.item()}
        self.history.append(record)
        if self.progress:
            self.progress(record)

    def run(self, max_steps: int, accelerator: str) -> None:
        """Train, and leave the model on the CPU in eval mode."""
        self.train()
        with quiet_lightning():
            try:
                trainer = pl.Trainer(
                    accelerator=accelerator,
                    devices=1,
                    max_steps=max_steps,
                    gradient_clip_val=10.0,
                    barebones=True,
                    plugins=[LightningEnvironment()],  # one process, even inside a cluster's job
                )
            except (ValueError, MisconfigurationException) as error:
                raise UserError(f"Cannot use accelerator {accelerator!r}: {error}") from error
            try:
                trainer.fit(self, itertools.count())
            except SIGTERMException:
                raise SystemExit(143) from None  # Lightning would report success
        self.cpu().eval()
