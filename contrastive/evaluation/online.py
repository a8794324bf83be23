"""A linear probe that learns while the encoder does."""

import torch
from torch import Tensor, nn

from contrastive.runtime import distributed

RATE, MOMENTUM, STATISTICS_RATE = 1.0, 0.9, 0.1


class OnlineProbe(nn.Module):
    """A linear probe of classes, tags or numbers, with its own gradient descent.

    All its state is buffers, so the run's optimiser, loss scaling and DDP never see it. Features
    are standardised to rows of about unit length, for which one learning rate suits all encoders.
    """

    weight: Tensor
    velocity: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(width + 1, classes))
        self.register_buffer("velocity", torch.zeros(width + 1, classes))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        """(N, D) -> (N, classes) logits, or standardised numbers."""
        return self._inputs(features) @ self.weight

    @torch.no_grad()
    def learn(self, features: Tensor, labels: Tensor, targets: Tensor | None = None) -> None:
        """One step on the rows whose label is not -1, alike on every rank.

        Args:
            targets: (N, C) tags or standardised numbers, if the labels are no classes.
        """
        features = features.to(self.weight.dtype)
        mean = features.mean(0)
        self.mean.lerp_(mean, STATISTICS_RATE)
        self.variance.lerp_((features - mean).square_().mean(0), STATISTICS_RATE)
        inputs, known = self._inputs(features), (labels >= 0)[:, None]
        outputs = inputs @ self.weight
        if targets is None:
            wanted = labels[:, None] == torch.arange(self.weight.shape[1], device=labels.device)
            error = outputs.softmax(1) - wanted.to(inputs.dtype)
        elif targets.is_floating_point():  # as steep and as bounded as a logistic loss's
            error = ((outputs - targets) / 4).clamp(-1, 1)
        else:
            error = outputs.sigmoid() - targets.to(inputs.dtype)
        gradient = inputs.T @ (error * known) / known.sum().clamp(min=1)
        distributed.average_([gradient, self.mean, self.variance])
        self.weight.sub_(self.velocity.mul_(MOMENTUM).add_(gradient), alpha=RATE)

    def _inputs(self, features: Tensor) -> Tensor:
        features = features[:, : len(self.mean)]  # training has not shown it any fixed features
        variance = self.variance + 0.01 * self.variance.mean() + 1e-12
        scaled = (features.to(self.mean) - self.mean) * (variance * len(variance)).rsqrt()
        return nn.functional.pad(scaled, (0, 1), value=0.3)  # a constant input gives the bias
