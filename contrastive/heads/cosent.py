"""The head for pairs that have scores."""

from typing import Any

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.heads.head import Head
from contrastive.heads.rows import Problem
from contrastive.runtime import distributed
from contrastive.runtime.precision import full_precision


class CoSENT(Head):
    """Puts the cosines of a batch's pairs in the order of their scores (Su 2022).

    With s_i the cosine of pair i over T:
    loss = log(1 + sum of exp(s_j - s_i) over all i, j with score_i > score_j)

    Only the pairs themselves are compared, so it uses no noise and no hard negatives.
    """

    def __init__(self, temperature: float = 0.3, **engine: Any) -> None:
        super().__init__(temperature, **engine)

    def solve(self, problem: Problem) -> Tensor:
        anchors, grades = problem.anchors, problem.grades
        if grades is None or anchors.partner is None:
            raise UserError(
                "CoSENT needs pairs with scores. Name their column in data.columns.score, or "
                "choose another head."
            )
        with full_precision(anchors.z):
            s = (anchors.z * problem.targets.z[anchors.partner]).sum(1) / self.temperature
            if problem.shared:
                s, grades = distributed.gather(s), distributed.gather(grades)
            wrong_way = (s - s[:, None]).masked_fill(grades[:, None] <= grades, -torch.inf)
            return torch.cat([s.new_zeros(1), wrong_way.flatten()]).logsumexp(0)
