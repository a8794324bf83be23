"""The estimator that users call."""

import copy
import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from contrastive.density.model import MLPEnergy, Model, check_fit
from contrastive.density.noise import log_prob, mixture_noise
from contrastive.density.saving import read_model, write_model
from contrastive.density.space import as_rows, as_training_rows, unchanged_space, whitened_space
from contrastive.density.training import DensityModule, Progress
from contrastive.errors import UserError
from contrastive.seeds import derive_seed

MAX_HELD_OUT_ROWS = 5000


class FitWarning(UserWarning):
    """A diagnostic check found a reason not to trust the fitted density."""


@dataclass(eq=False)
class NCEDensity:
    """Fits p(x) = exp(s(x)) / Z by noise-contrastive estimation (Gutmann and Hyvarinen 2012).

    Args:
        energy: a module that takes rows (N, d) to s (N,), or a function from d to one.
        noise: a torch distribution on the CPU, or a function from the rows (N, d) to one.
        k: noise samples for each data sample.
        whiten: whether the energy and noise see whitened rows. By default they do, unless the
            noise is a ready-made distribution, which is in the data's own units.
        dimensions: how many principal components are modelled one by one when whitening.
        polar: model each row as a direction and a log length, which suits embeddings.
            By default, only where the rows span more than `dimensions`.
        held_out: the fraction of rows held out for early stopping and for `check_`.
        patience: how many checks of the held-out loss, 50 steps apart, may pass without progress.

    After `fit` there are `energy_`, `noise_`, `log_z_`, `check_` and `history_`.
    """

    energy: nn.Module | Callable[[int], nn.Module] = MLPEnergy
    noise: Distribution | Callable[[Tensor], Distribution] = mixture_noise
    k: int = 10
    whiten: bool | None = None
    dimensions: int = 32
    polar: bool | None = None
    held_out: float = 0.1
    batch_size: int = 256
    lr: float = 0.01
    max_steps: int = 5000
    patience: int = 8
    accelerator: str = "cpu"
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("k", "dimensions", "batch_size", "max_steps", "patience"):
            if not isinstance(value := getattr(self, name), Integral) or value < 1:
                raise UserError(f"{name} must be a whole number above 0, not {value!r}.")
        for name, limit in {"held_out": 1, "lr": math.inf}.items():
            if not isinstance(value := getattr(self, name), Real) or not 0 < float(value) < limit:
                raise UserError(f"{name} must be above 0 and below {limit}, not {value!r}.")
        for name in ("whiten", "polar"):
            if (value := getattr(self, name)) not in (True, False, None):
                raise UserError(f"{name} must be true or false, not {value!r}.")
        if not callable(self.energy):
            raise UserError(
                f"energy must be a module or a function that builds one, not {self.energy!r}."
            )
        if not (isinstance(self.noise, Distribution) or callable(self.noise)):
            raise UserError(
                f"noise must be a distribution or a function that builds one, not {self.noise!r}."
            )
        if self.polar and not self._whitens():
            raise UserError("polar needs whitening. Turn whiten on, or polar off.")

    def fit(self, x: Any, *, progress: Progress | None = None) -> Self:
        """Fit to `x` (N, D). `progress` is given each entry of `history_` as it is made."""
        with _private_randomness(self.seed), torch.inference_mode(False), torch.enable_grad():
            rows = as_training_rows(x)
            if self._whitens():
                space = whitened_space(rows, self.dimensions, self.polar)
            else:
                space = unchanged_space(rows.shape[1])
            inner, offset = space(rows)
            count = min(max(2, round(self.held_out * len(rows))), len(rows) - 2, MAX_HELD_OUT_ROWS)
            held_out, training = torch.randperm(len(rows)).tensor_split([count])
            model = self._untrained_model(inner[training], inner[held_out])
            module = DensityModule(
                model,
                inner[training],
                inner[held_out],
                k=self.k,
                batch_size=self.batch_size,
                lr=self.lr,
                patience=self.patience,
                progress=progress,
            )
            module.run(self.max_steps, self.accelerator)
            self.check_ = check_fit(model, inner[held_out], offset[held_out].mean().item(), self.k)
        self.space_, self.model_, self.history_ = space, model, module.history
        self.digests_: tuple[str, ...] = ()  # of the weights that made the rows, if they are known
        for message in self.check_.warnings:
            warnings.warn(message, FitWarning, stacklevel=2)
        return self

    def score_samples(self, x: Any) -> np.ndarray:
        """The log density (N,) of each row of `x` (N, D), in nats."""
        model = self._fitted()
        rows = as_rows(x, self.space_.columns)
        if len(rows) == 0:
            return np.zeros(0)
        inner, offset = self.space_(rows)
        scores = model.log_density(inner) + offset
        return scores.masked_fill(~offset.isfinite(), -math.inf).numpy()  # rows that overflow

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that scoring needs to one .safetensors file."""
        model = self._fitted()
        write_model(Path(path).expanduser(), self.space_, model, self.check_, self.digests_)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        energy: nn.Module | None = None,
        noise: Distribution | None = None,
    ) -> Self:
        """Read what `save` wrote. An energy or noise of your own must be passed in."""
        density = cls()
        with _private_randomness(0):
            parts = read_model(Path(path).expanduser(), copy.deepcopy(energy), noise)
        density.space_, density.model_, density.check_, density.digests_ = parts
        density.history_ = []
        return density

    @property
    def energy_(self) -> nn.Module:
        return self._fitted().energy

    @property
    def noise_(self) -> Distribution:
        return self._fitted().noise

    @property
    def log_z_(self) -> float:
        """The learned log of the integral of exp(s), over the rows that the energy sees."""
        return self._fitted().log_z.item()

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            raise UserError("This NCEDensity has not been fitted. Call fit or load first.")
        return self.model_

    def _whitens(self) -> bool:
        return not isinstance(self.noise, Distribution) if self.whiten is None else self.whiten

    def _untrained_model(self, rows: Tensor, held_out: Tensor) -> Model:
        width = rows.shape[1]
        noise = self.noise if isinstance(self.noise, Distribution) else self.noise(rows)
        if isinstance(self.energy, nn.Module):
            energy = copy.deepcopy(self.energy)  # so that a second fit starts as the first did
        else:
            energy = self.energy(width)
        model = Model(energy, noise, width).to("cpu", torch.float32)
        if missed := int(log_prob(model.noise, torch.cat([rows, held_out])).isinf().sum()):
            raise UserError(
                f"The noise has no density at {missed:,} of the rows. Use noise that covers them."
            )
        model.start_log_z()
        return model


@contextmanager
def _private_randomness(seed: int) -> Iterator[None]:
    # torch's distributions take no generator, so the global one is borrowed and put back.
    in_use = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(in_use):
        torch.default_generator.manual_seed(derive_seed(seed, "density"))
        yield
