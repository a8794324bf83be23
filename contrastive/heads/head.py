"""The base class of all objectives."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.heads.arguments import Side, make_paired_problems, make_problem
from contrastive.heads.fused import MIN_FUSED_TEMPERATURE, Scores
from contrastive.heads.rows import Problem
from contrastive.heads.tiled import map_rows
from contrastive.heads.two_views import TwoViews
from contrastive.precision import full_precision
from contrastive.recipe import Recipe
from contrastive.runtime.recorded import Recorded

MIN_LEARNED_TEMPERATURE = 0.01


class Head(Recorded, nn.Module):
    """The base class of contrastive losses. A subclass only has to implement `loss`.

    The base class handles normalisation, temperature, masks, precision, tiling and the mean.

    Args:
        temperature: T in score = cosine / T.
        learn_temperature: make log T a parameter. T then stays above 0.01, or its start if lower.
        tile_size: how many anchors are scored at a time; by default, what suits the device.
        fused: use the head's fast path where it has one. The result is the same.
    """

    corrects_noise = True  # whether scores have log_q subtracted
    max_stale_ratio = math.inf  # stored negatives for each of the batch's, if there is no momentum

    def __init__(
        self,
        temperature: float = Recipe.temperature,
        *,
        learn_temperature: bool = False,
        tile_size: int | None = None,
        fused: bool = True,
    ) -> None:
        super().__init__()
        if tile_size is not None and (not isinstance(tile_size, int) or tile_size < 1):
            raise UserError(f"tile_size must be a whole number above 0, not {tile_size!r}.")
        self.tile_size, self.fused = tile_size, fused
        self._initial_temperature = _checked(temperature)
        self.assigned_temperature: float | None = None  # the latest that was set from outside
        # log(T / initial T): exactly 0 at first, in any precision.
        self.log_temperature_ratio = nn.Parameter(torch.zeros(())) if learn_temperature else None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An inherited fast path would compute the parent's loss.
        if "loss" in vars(cls) and "_fused_loss" not in vars(cls):
            cls._fused_loss = Head._fused_loss  # type: ignore[method-assign]

    @property
    def temperature(self) -> Tensor | float:
        """T. It can be set at any time, such as by a callback. A learned T goes on from there."""
        if self.log_temperature_ratio is None:
            return self.assigned_temperature or self._initial_temperature
        floor = math.log(self._min_temperature / self._initial_temperature)
        return self._initial_temperature * _AtLeast.apply(self.log_temperature_ratio, floor).exp()

    @temperature.setter
    def temperature(self, value: Tensor | float) -> None:
        value = _checked(value.item() if isinstance(value, Tensor) else value)
        if self.log_temperature_ratio is not None:
            if value < self._min_temperature:
                raise UserError(
                    f"This learned temperature stays at or above {self._min_temperature}, so it "
                    f"cannot be set to {value}. Start it lower, or set learn_temperature=false."
                )
            self.log_temperature_ratio.data.fill_(math.log(value / self._initial_temperature))
        self.assigned_temperature = value

    @property
    def _min_temperature(self) -> float:
        if self.log_temperature_ratio is None:
            return float(self.temperature)
        return min(self._initial_temperature, MIN_LEARNED_TEMPERATURE)

    def loss(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        """The loss of each of B anchors, (B,).

        Args:
            scores: (B, M), cosine / T - log_q against every candidate.
            positive, negative: (B, M) Boolean masks. Each row has at least one of each.
        """
        raise NotImplementedError(f"{type(self).__name__} must define loss().")

    def forward(
        self,
        *views: Tensor,
        labels: Tensor | None = None,
        noise: Tensor | None = None,
        log_q: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """The mean loss over the anchors that have a positive and a negative.

        Args:
            views: each (N, D). Every row is an anchor, and other items' rows are its negatives.
            labels: (N,) integers. Rows with the same label are positives; one view is enough.
            noise: (K, D), the only negatives. The views must then be a query and a key.
            log_q: log noise probabilities relative to uniform, of the keys (N,) and noise (K,).
        """
        return self._step([make_problem(views, labels, noise, log_q)])

    def paired(
        self,
        query: Tensor,
        key: Tensor,
        *,
        symmetric: bool = True,
        negatives: Tensor | None = None,
        query_ids: Tensor | None = None,
        key_ids: Tensor | None = None,
        log_q: Tensor | None = None,
        negative_ids: Tensor | None = None,
        query_log_q: Tensor | None = None,
        gather: bool = False,
        shared_ids: bool = False,
    ) -> Tensor:
        """The loss of two towers, in which each side is contrasted with the other side only.

        With `InfoNCE` this is CLIP's loss, and with `Sigmoid` it is SigLIP's.

        Args:
            query, key: each (N, D). Row i of one is the positive of row i of the other.
            symmetric: average query-to-key and key-to-query. If false, use only the first.
            negatives: (K, D) or (N, H, D) hard negatives: more keys, shared by all queries.
            query_ids, key_ids: (N,) integers. Two pairs that have the same query or the same
                key are not each other's negatives.
            log_q: (N,) log probability of each key being in a batch, relative to uniform. It is
                subtracted from the key's scores. Give (N + K,) to cover `negatives` too.
            negative_ids: key ids of `negatives`. None then counts against a query that the batch
                pairs with it.
            query_log_q: (N,) the same as `log_q` for the queries, in the key-to-query direction.
            gather: contrast with the rows of all processes, which must each have the same N.
            shared_ids: `query_ids` and `key_ids` number the same items, as with one tower. An item
                is then never its own negative.

        >>> from contrastive.heads import InfoNCE
        >>> round(InfoNCE(0.5).paired(torch.eye(2), torch.eye(2)).item(), 4)  # ln(1 + 1 / e^2)
        0.1269
        """
        if negatives is None and negative_ids is not None:
            raise UserError("negative_ids describes hard negatives: pass negatives= with it.")
        sides = Side(query, query_ids, query_log_q), Side(key, key_ids, log_q)
        hard = None if negatives is None else Side(negatives, negative_ids, None)
        return self._step(make_paired_problems(*sides, hard, symmetric, gather, shared_ids))

    def _step(self, problems: Sequence[Problem]) -> Tensor:
        if self.training:
            self.prepare(problems)
        loss = self.solve_all(problems)
        if self.training:
            self.update(problems)
        return loss

    def solve_all(self, problems: Sequence[Problem]) -> Tensor:
        """The mean of the problems' losses. Changes no state."""
        if (head := self._for_batch(problems)) is not self:
            return head.solve_all(problems)
        if len(problems) == 1:
            return self.solve(problems[0])
        if type(self).solve is Head.solve and (loss := self._solve_fused(problems)) is not None:
            return loss
        return torch.stack([self.solve(problem) for problem in problems]).mean()

    def solve(self, problem: Problem) -> Tensor:
        """The mean loss over the anchors of a `Problem`. Changes no state."""
        if (head := self._for_batch([problem])) is not self:
            return Head.solve(head, problem)
        if (loss := self._solve_fused([problem])) is not None:
            return loss
        problem, scale = self.as_scored(problem), 1 / self.temperature
        with full_precision(problem.anchors.z):
            return problem.mean(*map_rows(self._snapshot().loss, problem, scale, self.tile_size))

    def prepare(self, problems: Sequence[Problem]) -> None:
        """Set up any state that needs data, before a training step's loss."""

    def update(self, problems: Sequence[Problem]) -> None:
        """Update any running statistics. It is called once after each training step."""

    def diagnose(self, scores: Tensor, positive: Tensor, negative: Tensor) -> dict[str, Tensor]:
        """The head's own measures for the dashboard, from the same arguments as `loss`."""
        return {}

    def as_scored(self, problem: Problem) -> Problem:
        """The problem without its log_q, for a head that makes no correction."""
        targets, noise = problem.targets, problem.noise
        if self.corrects_noise or (targets.log_q is None and noise.log_q is None):
            return problem
        plain = replace(targets, log_q=None)
        return replace(
            problem, targets=plain, noise=plain if noise is targets else replace(noise, log_q=None)
        )

    def _for_batch(self, problems: Sequence[Problem]) -> "Head":
        """The head itself or, if its loss needs a statistic of the batch, a copy that has it."""
        return self

    def _snapshot(self) -> "Head":
        """The head as it is now: its buffers may move before tiles are computed again."""
        head = copy.copy(self)
        head._buffers = copy.deepcopy(self._buffers)
        return head

    def _solve_fused(self, problems: Sequence[Problem]) -> Tensor | None:
        """The mean loss by way of the fast engine, or None where that does not apply."""
        with full_precision(problems[0].anchors.z):
            if (scores := self._scores(problems)) is None:
                return None
            return None if (losses := self._fused_loss(scores)) is None else scores.mean(losses)

    def _scores(self, problems: Sequence[Problem]) -> Scores | None:
        if not self.fused or type(self)._fused_loss is Head._fused_loss:
            return None
        problems = [self.as_scored(problem) for problem in problems]
        arguments = problems, 1 / self.temperature, self.tile_size
        return TwoViews.of(*arguments) or Scores.of(*arguments)

    def _exp_is_safe(self) -> bool:
        """Whether a sum of exp(score) stays within float32's range, as the fast engine needs."""
        now = self.temperature
        if isinstance(now, Tensor) and now.is_cpu:  # elsewhere, reading it would wait
            return bool(now >= MIN_FUSED_TEMPERATURE)
        return self._min_temperature >= MIN_FUSED_TEMPERATURE

    def _fused_loss(self, scores: Scores) -> Tensor | None:
        """(N,) values with the same mean as `loss`, from the fast engine; None if it has none."""
        return None

    def extra_repr(self) -> str:
        return f"temperature={self._initial_temperature}"


class _AtLeast(torch.autograd.Function):
    """max(x, floor). Unlike `clamp`, it passes any gradient that would lift x off the floor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, floor: float) -> Tensor:
        ctx.is_free = x >= floor
        return x.clamp(min=floor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * (ctx.is_free | (gradient < 0)), None


def _checked(temperature: float) -> float:
    if not isinstance(temperature, int | float | Real) or not 0 < temperature < math.inf:
        raise UserError(f"temperature must be above 0, such as 0.2, not {temperature!r}.")
    return float(temperature)
