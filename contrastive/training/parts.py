"""The parts that `ContrastiveModule` takes when it is not given others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from contrastive.errors import UserError
from contrastive.heads import InfoNCE
from contrastive.methods import AllViews, Paired
from contrastive.methods.learner import Learner
from contrastive.modalities.image.augment.views import Views
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.models.base import ItemEncoder
from contrastive.models.mlp import MLP
from contrastive.models.momentum import MomentumCopy
from contrastive.models.tower import Tower
from contrastive.noise import InBatch
from contrastive.training.tasks.images import ImageTask
from contrastive.training.tasks.pair_parts import make_pair_learner
from contrastive.training.tasks.pairs import PairTask
from contrastive.training.tasks.task import Task

Layer = nn.Module | Callable[[int], nn.Module]  # a module, or a function of its input's width
Momentum = float | Callable[[nn.Module], MomentumCopy]


def make_task(encoder: Any, key_encoder: nn.Module | None, **parts: Any) -> Task:
    """The learner for these parts, in the task for its kind of data. None means the default."""
    given = {name: part for name, part in parts.items() if part is not None}
    if isinstance(given.get("momentum"), int | float):
        given["momentum"] = partial(MomentumCopy, start=given["momentum"])
    is_tower = isinstance(encoder, ItemEncoder | Tower) or isinstance(given.get("pairing"), Paired)
    has_pairs = is_tower or key_encoder is not None
    for name in given.keys() & ({"predictor"} if has_pairs else {"projector", "predictor"}):
        if isinstance(layer := given[name], nn.Module):
            given[name] = lambda _, layer=layer: layer
    if has_pairs:
        given = {"head": InfoNCE(temperature=0.1), "noise": InBatch()} | given
        return PairTask(make_pair_learner(encoder, key_encoder, **given))

    if not isinstance(encoder, Encoder):
        raise UserError(
            f"The encoder is a {type(encoder).__name__}. Wrap a backbone of your own as "
            "Encoder(backbone, image_size=...), from contrastive.encoders."
        )
    if not encoder.tuned:
        encoder.tune()
    defaults: dict[str, Any] = {
        # A warm loss pushes look-alikes apart less, which keeps a pretrained encoder's clusters.
        "head": InfoNCE(temperature=0.5 if encoder.pretrained else 0.2),
        "noise": InBatch(),
        "views": Views(encoder.image_size),
        "pairing": AllViews(),
        "projector": partial(MLP, hidden=[256], out_width=64),
    }
    return ImageTask(Learner(encoder.train(), **defaults | given))


def default_optimizer(encoder: Encoder) -> Callable[..., Optimizer]:
    is_small = (getattr(encoder, "architecture", None) or {}).get("family") == "small_cnn"
    return partial(torch.optim.AdamW, lr=6e-3 if is_small else 1e-3, weight_decay=0.01, fused=True)
