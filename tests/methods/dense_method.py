"""A method from outside the package: positions that show the same spot of an image attract."""

import torch
from torch import nn

from contrastive import ContrastiveModule, InfoNCE


class SameSpot(ContrastiveModule):
    def __init__(self, encoder, weight=1.0, **parts):
        super().__init__(encoder, **parts)
        self.weight, self.project = weight, nn.Linear(self.learner.map_width, 4)
        self.contrast = InfoNCE(0.5)

    def extra_losses(self, step):
        first, second = map(self.project, step.maps[:2])
        side = round(first.shape[1] ** 0.5)
        y, x = torch.meshgrid(*[torch.arange(0.5, side) / side] * 2, indexing="ij")
        cells = torch.stack([x, y], dim=2).flatten(0, 1)
        here, there = (box[:, None, :2].lerp(box[:, None, 2:], cells) for box in step.boxes[:2])
        nearest = second.take_along_dim(torch.cdist(here, there).argmin(2)[..., None], dim=1)
        return {"spot": self.weight * self.contrast(first.flatten(0, 1), nearest.flatten(0, 1))}
