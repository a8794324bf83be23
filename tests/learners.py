"""Tiny float64 learners, built from the real configs around a linear backbone."""

from functools import cache, partial

import torch
from torch import nn

from contrastive.cli.building.build import build
from contrastive.cli.config.configure import Configurator
from contrastive.data import Batch
from contrastive.encoders import MLP, Encoder
from contrastive.methods.learner import Learner
from contrastive.modalities.image.pixels import Pixels

IMAGES, SIDE = 8, 4
LABELS = torch.tensor([0, 1, 0, 2, 1, -1, -1, 2])
METHODS = ["simclr", "moco", "moco_v3", "instance_discrimination", "nnclr", "supcon"]


@cache
def compose(*overrides):
    return Configurator("train", []).job(overrides).config


def make_learner(*overrides, backbone=None, views=3, micro_batch_size=None):
    config = compose(*overrides, "recipe.noise_size=6")
    torch.manual_seed(0)
    backbone = backbone or nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE**2, 6))
    method = build(config.method)
    if "predictor" in method:
        method["predictor"] = partial(MLP, hidden=[])
    return Learner(
        Encoder(backbone, SIDE),
        partial(MLP, hidden=[], out_width=5),
        build(config.augment, size=SIDE, count=views),
        noise=build(config.noise),
        head=build(config.head),
        items=IMAGES,
        micro_batch_size=micro_batch_size,
        **method,
    ).double()


def inputs(ids, seed, views=3):
    """A batch, and its views: a function of the image and the seed, not of the batch."""
    ids = torch.as_tensor(ids)
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.rand(views, IMAGES, 3, SIDE, SIDE, generator=generator, dtype=torch.float64)
    batch = Batch(Pixels.of(pixels[0, ids]), LABELS[ids], ids)
    return batch, [view[ids].__getitem__ for view in pixels]


def filled(learner, ids=range(IMAGES)):
    learner.fill(*inputs(ids, seed=100, views=len(learner.views)))
    return learner


def take_step(learner, ids, seed=1, model=None):
    """Forward and backward, through `model` if that wraps the learner."""
    learner.zero_grad()
    step = (model or learner)(
        *inputs(ids, seed, len(learner.views)), torch.Generator().manual_seed(seed)
    )
    step.loss.backward()
    return step


def gradients(learner):
    return {name: p.grad.clone() for name, p in learner.named_parameters() if p.requires_grad}
