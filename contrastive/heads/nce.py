"""Noise-contrastive estimation, and its normaliser Z."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.heads.binary import BinaryHead
from contrastive.heads.fused import Scores
from contrastive.heads.masked import masked_logsumexp, masked_mean, masked_sum
from contrastive.heads.rows import Problem
from contrastive.heads.tiled import map_rows
from contrastive.runtime import distributed
from contrastive.runtime.precision import full_precision


class NCE(BinaryHead):
    """Noise-contrastive estimation (Gutmann and Hyvarinen 2012; Wu et al. 2018).

    Each candidate is classified as data or noise by a logit h. Z is the normalising constant.

    h = cosine / T - log Z - log k - log_q

    loss = mean of softplus(-h) over positives + sum of softplus(h) over the k negatives

    Args:
        log_z: "learned", "moving_average" or a fixed number. The first two start from the first
            training batch that has negatives: log of the mean of exp(cosine / T - log_q).
        z_momentum: the decay of the moving average of log Z.

    >>> z = torch.eye(6)  # all scores are 0, and k = 4
    >>> round(NCE(log_z=0.0)(z[:1], z[1:2], noise=z[2:]).item(), 4)  # ln 5 + 4 ln 1.25
    2.502
    """

    log_z: Tensor

    def __init__(
        self,
        temperature: float = 0.2,
        log_z: str | float = "learned",
        z_momentum: float = 0.9,
        **engine: Any,
    ) -> None:
        super().__init__(temperature, **engine)
        fixed = isinstance(log_z, int | float | Real) and math.isfinite(log_z)
        if not fixed and log_z not in ("learned", "moving_average"):
            raise UserError(f"log_z must be learned, moving_average or a number, not {log_z!r}.")
        if not 0 <= z_momentum < 1:
            raise UserError(f"z_momentum must be at least 0 and below 1, not {z_momentum}.")
        self.z_momentum = z_momentum
        self._moving = log_z == "moving_average"
        self._fixed = float(log_z) if fixed else None  # a Python float is exact in float64 too
        self._started = fixed
        if log_z == "learned":
            self.log_z = nn.Parameter(torch.zeros(()))
        else:
            self.register_buffer("log_z", torch.tensor(self._fixed or 0.0))

    def offset(self, k: Tensor) -> Tensor:
        return -k.log() - (self.log_z if self._fixed is None else self._fixed)

    @torch.no_grad()
    def prepare(self, problems: Sequence[Problem]) -> None:
        if not self._started and (estimate := self._estimate(problems)).isfinite():
            self.log_z.copy_(estimate)
            self._started = True

    @torch.no_grad()
    def update(self, problems: Sequence[Problem]) -> None:
        if self._moving:
            estimate = self._estimate(problems).to(self.log_z)
            moved = self.log_z.lerp(estimate, 1 - self.z_momentum)
            self.log_z.copy_(torch.where(estimate.isfinite(), moved, self.log_z))

    def diagnose(self, scores: Tensor, positive: Tensor, negative: Tensor) -> dict[str, Tensor]:
        h = self._logits(scores, negative)
        return {
            "log_z": self.log_z,
            "log_z_estimate": _log_z(scores, positive, negative).logsumexp(0) - math.log(len(h)),
            # These two are equal where the loss is least in Z.
            "positive_error": masked_mean(torch.sigmoid(-h), positive).mean(),
            "negative_error": masked_sum(torch.sigmoid(h), negative).mean(),
        }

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
            if fused and (scores := Scores.of([problem], scale, self.tile_size)):
                return scores.logsumexp() - scores.k.log(), scores.has_negative
            return map_rows(_log_z, problem, scale, self.tile_size)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._started)

    def set_extra_state(self, state: Tensor) -> None:
        self._started = bool(state)


def _log_z(scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    return masked_logsumexp(scores, negative) - negative.sum(1).to(scores.dtype).log()
