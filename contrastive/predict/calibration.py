"""Temperature scaling (Guo et al. 2017): confidences that match how often a probe is right."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy

LOG2_RANGE, GRID, ROUNDS = (-12.0, 6.0), 13, 3


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The T for which max softmax(logits / T) best predicts whether the top class is right.

    `logits` (N, C) and `labels` (N,) must be of rows that the classifier was not fitted on.
    """
    logits = logits.cpu().float()
    right = (logits.argmax(1) == labels).double()
    # Platt's targets, so that a few rows without a mistake do not promise certainty.
    hits, misses = right.sum(), (1 - right).sum()
    targets = torch.where(right > 0, (hits + 1) / (hits + 2), 1 / (misses + 2))

    def loss(exponent: Tensor) -> Tensor:
        return binary_cross_entropy(confidence(logits, 2 ** exponent.item()), targets)

    low, high = LOG2_RANGE
    for _ in range(ROUNDS):  # a grid, since this loss need not be convex
        grid = torch.linspace(low, high, GRID)
        best, step = grid[torch.stack([*map(loss, grid)]).argmin()].item(), grid.diff()[0].item()
        low, high = best - step, best + step
    return 2**best


def confidence(logits: Tensor, temperature: float) -> Tensor:
    """The top class's probability for each row of `logits` (N, C), as float64."""
    gaps = (logits - logits.amax(1, keepdim=True)) / temperature
    return 1 / gaps.clamp_(min=-50).exp_().sum(1, dtype=torch.float64)
