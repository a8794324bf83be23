"""Heads that rank the candidates against each other, so that Z cancels."""

from typing import Any

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.heads.fused import Scores
from contrastive.heads.head import Head
from contrastive.heads.rows import Problem
from contrastive.heads.tiled import masked_logsumexp, masked_mean
from contrastive.precision import full_precision
from contrastive.recipe import Recipe
from contrastive.runtime import distributed


class InfoNCE(Head):
    """The softmax loss of SimCLR (NT-Xent), MoCo and CLIP. With the scores s = cosine / T:

    loss = log(sum of exp(s) over positives and negatives) - mean of s over positives

    With one positive this is -log softmax(s) at it (van den Oord et al. 2018), and with several
    it is SupCon's rule (Khosla et al. 2020).

    >>> round(InfoNCE(temperature=0.5)(torch.eye(2), torch.eye(2)).item(), 4)  # ln(1 + 2 / e^2)
    0.2395
    """

    def loss(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return masked_logsumexp(scores, positive + negative) - masked_mean(scores, positive)

    def _fused_loss(self, scores: Scores) -> Tensor | None:
        return scores.softmax_loss() if self._exp_is_safe() else None


class Decoupled(Head):
    """InfoNCE without the positives in the denominator (Yeh et al. 2022).

    loss = log(sum of exp(s) over negatives) - mean of s over positives
    """

    def loss(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return masked_logsumexp(scores, negative) - masked_mean(scores, positive)

    def _fused_loss(self, scores: Scores) -> Tensor | None:
        if not self._exp_is_safe():
            return None
        return scores.logsumexp() - scores.over_positives(scores.positives)


class Debiased(Head):
    """InfoNCE corrected for false negatives (Chuang et al. 2020; Robinson et al. 2021).

    g = max((E_negatives[exp(s)] - prior * E_positives[exp(s)]) / (1 - prior), exp(-1 / T))
    loss = log(sum of exp(s) over positives + k g) - mean of s over positives

    Args:
        prior: the chance that a negative is really of the anchor's class.
        hardness: beta. E_negatives weights each negative by exp(beta s).
    """

    def __init__(
        self,
        temperature: float = Recipe.temperature,
        prior: float = 0.1,
        hardness: float = 0.0,
        **engine: Any,
    ) -> None:
        super().__init__(temperature, **engine)
        if not 0 <= prior < 1:
            raise UserError(f"prior must be at least 0 and below 1, not {prior}.")
        if not hardness >= 0:
            raise UserError(f"hardness must be 0 or more, not {hardness}.")
        self.prior, self.hardness = prior, hardness

    def loss(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        peak = torch.where(positive + negative > 0, scores.detach(), -torch.inf).amax(1)
        s = scores - peak[:, None]  # so that no exponential overflows
        log_weights = masked_logsumexp(self.hardness * s, negative)
        negatives = (masked_logsumexp((1 + self.hardness) * s, negative) - log_weights).exp()
        positives = masked_logsumexp(s, positive).exp()
        g = (negatives - self.prior * positives / positive.sum(1)) / (1 - self.prior)
        g = torch.maximum(g, (-1 / self.temperature - peak).exp())
        return (positives + negative.sum(1) * g).log() - masked_mean(s, positive)


class CoSENT(Head):
    """Puts the cosines of a batch's pairs in the order of their scores (Su 2022).

    With s_i the cosine of pair i over T:
    loss = log(1 + sum of exp(s_j - s_i) over all i, j with score_i > score_j)

    Only the pairs themselves are compared, so it uses no noise and no hard negatives.
    """

    def __init__(self, temperature: float = 0.3, **engine: Any) -> None:
        super().__init__(temperature, **engine)

    def solve(self, problem: Problem) -> Tensor:
        anchors, gold = problem.anchors, problem.gold_scores
        if gold is None or anchors.partner is None:
            raise UserError(
                "CoSENT needs pairs with scores. Name their column in data.columns.score, or "
                "choose another head."
            )
        with full_precision(anchors.z):
            s = (anchors.z * problem.targets.z[anchors.partner]).sum(1) / self.temperature
            if problem.shared:
                s, gold = distributed.gather(s), distributed.gather(gold)
            wrong_way = (s - s[:, None]).masked_fill(gold[:, None] <= gold, -torch.inf)
            return torch.cat([s.new_zeros(1), wrong_way.flatten()]).logsumexp(0)
