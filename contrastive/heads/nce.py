"""Noise-contrastive estimation, and its normaliser Z."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.heads.binary import BinaryHead
from contrastive.heads.fused import Scores, data_loss, noise_loss
from contrastive.heads.head import Head
from contrastive.heads.rows import Problem
from contrastive.heads.tiled import map_rows, masked_logsumexp, masked_mean, masked_sum
from contrastive.precision import full_precision
from contrastive.recipe import Recipe
from contrastive.runtime import distributed

BISECTIONS, LARGE_RATIO = 20, 1024
SETTLED = 0.1  # nats; after a shorter step in log Z, no other is worth its pass
RUNNING, FROM_BATCH = ("learned", "moving_average"), ("batch", "anchor")  # the rules for Z


class NCE(BinaryHead):
    """Noise-contrastive estimation (Gutmann and Hyvarinen 2012; Wu et al. 2018).

    Each candidate is classified as data or noise by a logit h. Z is the normalising constant.

    h = cosine / T - log Z - log ratio - log_q

    loss = mean of softplus(-h) over positives + ratio * mean of softplus(h) over the noise

    By default this is the classical loss: an anchor's noise is its k negatives, the ratio is k,
    and all anchors share one learned Z.

    Args:
        log_z: "learned", "moving_average", "batch", "anchor" or a fixed number. An anchor's
            estimate of Z is the mean of exp(cosine / T - log_q) over its noise, and a batch's is
            the mean of those. "anchor" and "batch" use these as they are, without gradient. The
            first two start from the first training batch that has negatives.
        z_momentum: the decay of the moving average of log Z.
        noise_ratio: the ratio, however many negatives there are. The noise then includes the
            positives. As it grows, the gradient becomes the likelihood's. "auto" is 1024 with
            log_z="batch" or "anchor", and otherwise None.
        z_start: where a learned log Z starts: at the first batch's "estimate", or at the "best"
            value, where that batch's loss is least.
        z_rate: a learned log Z's own learning rate, up to 1. It then takes plain gradient steps
            after each training batch, and the optimiser does not train it.
        z_steps: without `z_rate`, the most steps of iterative scaling that a learned log Z takes
            on a training batch, before the loss. An optimiser alone is too slow for the scores.
            With P = mean sigmoid(-h) over positives and E = ratio * mean sigmoid(h) over noise,
            the gradient in log Z is P - E, and a step adds log(E / P) / 2, which never overshoots.
            One below 0.1 is the last.

    >>> z = torch.eye(6)  # all scores are 0, and k = 4
    >>> round(NCE(log_z=0.0)(z[:1], z[1:2], noise=z[2:]).item(), 4)  # ln 5 + 4 ln 1.25
    2.502
    >>> round(NCE(noise_ratio=4, log_z="batch").paired(z[:2], z[2:4]).item(), 4)  # though k = 1
    2.502
    """

    log_z: Tensor

    def __init__(
        self,
        temperature: float = Recipe.nce_temperature,
        log_z: str | float = "learned",
        z_momentum: float = 0.9,
        *,
        noise_ratio: float | Literal["auto"] | None = None,
        z_start: str = "estimate",
        z_rate: float | None = None,
        z_steps: int = 8,
        **engine: Any,
    ) -> None:
        super().__init__(temperature, **engine)
        fixed = _is_number(log_z)
        if not fixed and log_z not in (*RUNNING, *FROM_BATCH):
            raise UserError(
                f"log_z must be learned, moving_average, batch, anchor or a number, not {log_z!r}."
            )
        if not 0 <= z_momentum < 1:
            raise UserError(f"z_momentum must be at least 0 and below 1, not {z_momentum}.")
        if noise_ratio == "auto":
            noise_ratio = LARGE_RATIO if log_z in FROM_BATCH else None
        if noise_ratio is not None and not (_is_number(noise_ratio) and noise_ratio > 0):
            raise UserError(f"noise_ratio must be above 0, such as 1024, not {noise_ratio!r}.")
        if z_start not in ("estimate", "best"):
            raise UserError(f"z_start must be estimate or best, not {z_start!r}.")
        if z_rate is not None and not (_is_number(z_rate) and 0 < z_rate <= 1):
            raise UserError(f"z_rate must be above 0 and at most 1, such as 0.5, not {z_rate!r}.")
        if not isinstance(z_steps, int) or z_steps < 0:
            raise UserError(f"z_steps must be a whole number, such as 8, not {z_steps!r}.")
        self.z_momentum, self.noise_ratio = z_momentum, noise_ratio
        self.z_start, self.z_rate, self.z_steps = z_start, z_rate, z_steps
        self._rule = "fixed" if fixed else log_z
        # A Python float is exact in float64 too.
        self._fixed: Tensor | float | None = float(log_z) if fixed else None
        self._latest: Tensor | None = None  # the last training batch's own log Z
        self._z_change: Tensor | None = None  # of the last training batch's `z_steps`
        self._started = log_z not in RUNNING
        if log_z == "learned" and z_rate is None:
            self.log_z = nn.Parameter(torch.zeros(()))
        else:
            self.register_buffer("log_z", torch.tensor(self._fixed or 0.0))

    def offset(self, k: Tensor) -> Tensor:
        ratio = k if self.noise_ratio is None else torch.full_like(k, self.noise_ratio)
        return -ratio.log() - (self.log_z if self._fixed is None else self._fixed)

    def solve_all(self, problems: Sequence[Problem]) -> Tensor:
        if not (self.training and self.z_steps and self._rule == "learned" and self.z_rate is None):
            return super().solve_all(problems)
        first = problems[0]
        with full_precision(first.anchors.z):
            if type(self).solve is Head.solve and (scores := self._scores(problems)) is not None:
                offset, ratio = self.offset(scores.k), self.noise_ratio
                change = self._settle(lambda by: scores.logistic_errors(offset - by, ratio), first)
                return scores.mean(scores.logistic_loss(offset - change, ratio))
            change = self._settle(lambda by: self._at(self.log_z + by)._errors_of(problems), first)
            return self._at(self.log_z + change).solve_all(problems)

    def loss(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        h = self._normalised(scores, positive, negative)._logits(scores, negative)
        data = masked_mean(data_loss(h), positive)
        return data + self._over_noise(noise_loss(h), positive, negative)

    def _fused_loss(self, scores: Scores) -> Tensor | None:  # type: ignore[override]
        if self._rule != "anchor":
            return scores.logistic_loss(self.offset(scores.k), self.noise_ratio)
        if not self._exp_is_safe():
            return None
        head = self._at(self._fused_log_z(scores, scores.positives))
        return scores.logistic_loss(head.offset(scores.k), self.noise_ratio, alike=False)

    def _normalised(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Self:
        """The head itself or, with log_z="anchor", a copy that has these anchors' Z."""
        if self._rule != "anchor":
            return self
        return self._at(self._log_z(scores.detach(), positive, negative))

    def _over_noise(self, values: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        """(B,) the ratio times the mean of (B, M) values over the noise."""
        if self.noise_ratio is None:
            return masked_sum(values, negative)
        return self.noise_ratio * masked_mean(values, positive + negative)

    def _for_batch(self, problems: Sequence[Problem]) -> Self:
        if self._rule != "batch":
            return self
        estimate = self._estimate(problems)
        self._latest = estimate if self.training else self._latest
        return self._at(estimate.nan_to_num(0))

    def _at(self, log_z: Tensor) -> Self:
        """A copy of the head with log Z held at this value."""
        head = object.__new__(type(self))  # `copy.copy` and `setattr` are slow on a module
        vars(head).update(vars(self), _rule="fixed", _fixed=log_z)
        return head

    def prepare(self, problems: Sequence[Problem]) -> None:
        if not self._started:
            self._start(problems)

    @torch.no_grad()
    def _start(self, problems: Sequence[Problem]) -> None:
        if (start := self._estimate(problems)).isfinite():
            if self._rule == "learned" and self.z_start == "best":
                reach = 2 / self.temperature + 16  # the cosines' range, and room for log q
                for halvings in range(BISECTIONS):  # the loss is convex in log Z
                    start = start - self._z_gradient(problems, start).sign() * reach / 2**halvings
            self.log_z.copy_(start)
            self._started = True

    @torch.no_grad()
    def update(self, problems: Sequence[Problem]) -> None:
        if self._rule == "moving_average":
            moved = self.log_z.lerp(self._estimate(problems).to(self.log_z), 1 - self.z_momentum)
        elif self._rule == "learned" and self.z_rate is not None:
            # The gradient is at most 1 above the best Z, but down to -ratio below it.
            moved = self.log_z - self.z_rate * self._z_gradient(problems, self.log_z).clamp(min=-1)
        elif self._z_change is not None:  # which is always finite
            self.log_z.add_(self._z_change)
            self._z_change = None
            return
        elif self._latest is not None:
            moved = self._latest.to(self.log_z)  # only a record: no loss reads it
        else:
            return
        self.log_z.copy_(torch.where(moved.isfinite(), moved, self.log_z))

    def diagnose(self, scores: Tensor, positive: Tensor, negative: Tensor) -> dict[str, Tensor]:
        estimate = self._log_z(scores, positive, negative).logsumexp(0) - math.log(len(scores))
        log_z = estimate if self._rule in FROM_BATCH else self.log_z
        head = self._at(log_z) if self._rule == "batch" else self
        errors = head._errors(scores, positive, negative).mean(0)
        return {
            "log_z": log_z,
            "log_z_estimate": estimate,
            # These two are equal where the loss is least in Z.
            "positive_error": errors[0],
            "negative_error": errors[1],
        }

    def _errors(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        """(B, 2) each anchor's P and E: the data taken for noise, and the noise taken for data."""
        h = self._normalised(scores, positive, negative)._logits(scores, negative)
        missed = masked_mean(torch.sigmoid(-h), positive)
        return torch.stack([missed, self._over_noise(torch.sigmoid(h), positive, negative)], 1)

    def _errors_of(self, problems: Sequence[Problem]) -> Tensor:
        """(2,) the means of `_errors`, summed over the problems."""

        def means(problem: Problem) -> Tensor:
            if (scores := self._scores([problem])) is not None:
                return scores.logistic_errors(self.offset(scores.k), self.noise_ratio)
            errors, counted = map_rows(self._errors, problem, 1 / self.temperature, self.tile_size)
            return problem.mean(errors.T, counted)

        return torch.stack(list(map(means, problems))).sum(0)

    @torch.no_grad()
    def _settle(self, errors_after: Callable[[Tensor | int], Tensor], problem: Problem) -> Tensor:
        """The batch's change in log Z, given its P and E after any change. `update` applies it.

        A step is log(E / P) / 2 over all processes (Collins et al. 2002), and 0 without negatives.
        A Z that lags would leave the network to shift all scores instead.
        """

        def step_after(change: Tensor | int) -> Tensor:
            errors = problem.total(errors_after(change))
            missed, mistaken = errors.clamp_(min=torch.finfo(errors.dtype).tiny).log_().unbind()
            return (mistaken - missed).mul_(0.5).nan_to_num_(0).to(self.log_z)

        change = step = step_after(0)
        for _ in range(self.z_steps - 1):
            if step.is_cpu and abs(step.item()) < SETTLED:  # elsewhere, reading it would wait
                break
            step = torch.where(step.abs() < SETTLED, 0, step_after(change))
            change = change + step
        self._z_change = change
        return change

    def _z_gradient(self, problems: Sequence[Problem], log_z: Tensor) -> Tensor:
        """The derivative in log Z of the loss of all processes."""
        log_z = log_z.detach().requires_grad_()
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(self._at(log_z).solve_all(problems), log_z)
        return (
            distributed.total(gradient) / distributed.world_size()
            if problems[0].shared
            else gradient
        )

    @torch.no_grad()
    def _estimate(self, problems: Sequence[Problem]) -> Tensor:
        """log of the mean over anchors of each one's own Z; NaN if none has a negative."""
        each, counted = map(torch.cat, zip(*map(self._log_z_of_anchors, problems), strict=True))
        log_sum = torch.where(counted, each, -torch.inf).logsumexp(0)
        if problems[0].shared:
            log_sum = distributed.gather(log_sum[None]).logsumexp(0)
        return log_sum - problems[0].total(counted.sum()).to(log_sum.dtype).log()

    def _log_z_of_anchors(self, problem: Problem) -> tuple[Tensor, Tensor]:
        scale = 1 / self.temperature
        with full_precision(problem.anchors.z):
            fused = self.fused and self._exp_is_safe()
            if not (fused and (scores := Scores.of([problem], scale, self.tile_size))):
                return map_rows(self._log_z, problem, scale, self.tile_size)
            return self._fused_log_z(scores, scores.positives), scores.has_negative

    @torch.no_grad()
    def _fused_log_z(self, scores: Scores, positives: Tensor) -> Tensor:
        """(N,) as `_log_z`."""
        keep = self._rule == "anchor"
        if self.noise_ratio is None:
            return scores.logsumexp(keep=keep) - scores.k.log()
        return scores.logsumexp(positives, keep) - (scores.k + positives.shape[1]).log()

    def _log_z(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        noise = negative if self.noise_ratio is None else positive + negative
        return masked_logsumexp(scores, noise) - noise.sum(1).to(scores.dtype).log()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._started)

    def set_extra_state(self, state: Tensor) -> None:
        self._started = bool(state)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Real) and math.isfinite(value)
