"""The learner of two towers, with the parts that it takes when it is not given others."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from contrastive.errors import UserError
from contrastive.methods import AllViews, Paired, QueryKey
from contrastive.methods.learner import Learner
from contrastive.methods.pair_views import PairViews
from contrastive.models.base import BaseEncoder
from contrastive.models.custom import CustomEncoder
from contrastive.models.mlp import MLP
from contrastive.models.tower import Tower

SHARED_WIDTH = 128


def make_pair_learner(query: nn.Module, key: nn.Module | None, **parts: Any) -> Learner:
    """`key` is None, or `query` itself, for a shared tower. `parts` are the module's keywords."""
    given = [query] if key is None or key is query else [query, key]
    encoders = list(map(_as_encoder, given))
    pairing = parts.pop("pairing", None) or Paired()
    if type(pairing) in (AllViews, QueryKey) and not pairing.uses_labels:
        pairing = Paired()  # so that SimCLR's and MoCo's other parts carry over
    if not isinstance(pairing, Paired):
        raise UserError(
            f"{type(pairing).__name__} pairs views of one image. For two towers use Paired, which "
            "is method=pairs on the command line."
        )
    projector = parts.pop("projector", None)
    if projector is None and all(isinstance(tower, Tower) for tower in given):
        projector = [tower.projector for tower in given]
    views = PairViews([encoders[0], encoders[-1]], parts.pop("views", None))
    make_projector = _for_each_tower(projector or _default_projector(encoders))
    learner = Learner(
        encoders[0], make_projector, views, pairing, key_encoder=encoders[-1], **parts
    )
    if not any(weight.requires_grad for tower in learner.towers for weight in tower.parameters()):
        raise UserError(
            "Both towers are entirely frozen, so there is nothing to train. Unfreeze one, or give "
            "them a projector."
        )
    return learner.train()


def _as_encoder(given: nn.Module) -> Any:
    encoder = given.encoder if isinstance(given, Tower) else given
    if not isinstance(encoder, BaseEncoder):
        return CustomEncoder(encoder)
    return encoder if encoder.tuned else encoder.tune()


def _default_projector(encoders: Sequence[Any]) -> Callable[[int], nn.Module]:
    """None where the encoders can meet in one space by themselves, and otherwise a linear layer."""
    if all(encoder.kind == "custom" for encoder in encoders):
        return nn.Identity
    has_images = any(encoder.kind == "image" for encoder in encoders)
    if has_images or all(e.frozen for e in encoders) or encoders[0].width != encoders[-1].width:
        return partial(MLP, hidden=[], out_width=SHARED_WIDTH)
    return nn.Identity


def _for_each_tower(projector: Any) -> Callable[[int], nn.Module]:
    """A function is called for each tower, a module is copied, and a list has one for each."""
    if isinstance(projector, nn.Module):
        projector = [projector, copy.deepcopy(projector)]
    if not isinstance(projector, list | tuple):
        return projector
    own = iter(projector)
    return lambda _: next(own)
