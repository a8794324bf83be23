"""What a head sees, measured on a sample of the anchors at the steps that are logged."""

import math

import torch

from contrastive.heads.head import Head
from contrastive.heads.rows import Problem
from contrastive.heads.softmax import InfoNCE
from contrastive.heads.tiled import masked_mean, score
from contrastive.precision import full_precision

SAMPLE = 256


@torch.no_grad()
def diagnose(head: Head, problem: Problem) -> dict[str, float]:
    """Similarities, ranks and the head's own measures. Changes no state."""
    problem = head.as_scored(problem)
    anchors = problem.anchors[:: math.ceil(len(problem.anchors) / SAMPLE)]
    candidates = problem.candidates()
    positive, negative = problem.weights(anchors, candidates)
    counted = positive.any(1) & negative.any(1)
    if not counted.any():
        return {}
    anchors, positive, negative = anchors[counted], positive[counted], negative[counted]
    with full_precision(anchors.z):
        cosine = anchors.z @ candidates.z.T
        scores = score(anchors, candidates, 1 / head.temperature)
        of_head = head.diagnose(scores, positive, negative)

    # A bound only with one positive, and noise that comes from where the positive does.
    if isinstance(head, InfoNCE) and problem.positives == 1 and problem.noise is problem.targets:
        of_head["mi_ceiling"] = negative.sum(1).log1p().mean()
        of_head["mi_bound"] = (
            of_head["mi_ceiling"] - InfoNCE.loss(head, scores, positive, negative).mean()
        )
    if positive.is_floating_point():  # a teacher's first choice stands for the positive
        first = torch.zeros_like(positive, dtype=torch.bool)
        first.scatter_(1, positive.argmax(1, keepdim=True), True)
        positive, negative = first, (negative > 0) & ~first
    hardest = torch.where(negative, cosine, -torch.inf).amax(1, keepdim=True)
    measures = {
        "head/temperature": head.temperature,
        **{f"head/{name}": value for name, value in of_head.items()},
        "similarity/positive": masked_mean(cosine, positive).mean(),
        "similarity/negative": masked_mean(cosine, negative).mean(),
        "similarity/positive_first": masked_mean((cosine > hardest).float(), positive).mean(),
    }
    return {name: float(value) for name, value in measures.items()}
