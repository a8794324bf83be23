"""The parts that `ContrastiveModule` takes when it is not given others."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from contrastive.data.views import ItemViews
from contrastive.errors import UserError
from contrastive.heads import InfoNCE
from contrastive.methods import AllViews, Paired, QueryKey
from contrastive.methods.learner import Learner
from contrastive.methods.views import PairViews
from contrastive.modalities.published import are_halves, identity_projectors
from contrastive.modality import modality_of
from contrastive.models.base import BaseEncoder, CustomEncoder, ItemEncoder
from contrastive.models.layers import MLP
from contrastive.models.momentum import MomentumCopy
from contrastive.models.tower import Tower, encoder_of
from contrastive.noise import InBatch
from contrastive.training.sparse import RowAdagrad
from contrastive.training.task import Task

Layer = nn.Module | Callable[[int], nn.Module]  # a module, or a function of its input's width
Momentum = float | Callable[[nn.Module], MomentumCopy]
SHARED_WIDTH = 128


def make_task(encoder: Any, key_encoder: Any, has_pairs: bool | None, **parts: Any) -> Task:
    """The learner for these parts, in the task for their shape of data. None means the default.

    `has_pairs` is the data's shape, once that is known. It decides for an `ItemEncoder` alone,
    which may read one column, or be the shared tower of two.
    """
    given = {name: part for name, part in parts.items() if part is not None}
    if isinstance(given.get("momentum"), int | float):
        given["momentum"] = partial(MomentumCopy, start=given["momentum"])
    if isinstance(predictor := given.get("predictor"), nn.Module):
        given["predictor"] = lambda _: predictor
    if "views" in given and not hasattr(given["views"], "plan"):
        given["views"] = _views_of_steps(given["views"], [encoder, key_encoder])
    given.setdefault("noise", InBatch())
    pairing = given.get("pairing")
    if has_pairs is None:
        has_pairs = _suits_pairs(pairing) and not isinstance(given.get("views"), ItemViews)
    is_tower = isinstance(encoder, Tower) or (isinstance(encoder, ItemEncoder) and has_pairs)
    if is_tower or key_encoder is not None or isinstance(pairing, Paired):
        learner = _pair_learner(encoder, key_encoder, **given)
    else:
        learner = _item_learner(encoder, **given)
    if not any(weight.requires_grad for tower in learner.towers for weight in tower.parameters()):
        raise UserError(
            "The encoders are entirely frozen, so there is nothing to train. Unfreeze one, or add "
            "a projector."
        )
    return Task(learner)


def default_optimizer(encoder: Any, key_encoder: Any = None) -> Callable[..., Optimizer]:
    if any(
        isinstance(one, BaseEncoder) and one.trains_by_rows
        for one in map(encoder_of, (encoder, key_encoder))
    ):
        return RowAdagrad
    rate = encoder.default_lr if isinstance(encoder, BaseEncoder) else BaseEncoder.default_lr
    return partial(torch.optim.AdamW, lr=rate, weight_decay=0.01, fused=True)


def _item_learner(encoder: Any, **parts: Any) -> Learner:
    if not isinstance(encoder, BaseEncoder):
        raise UserError(
            f"The encoder is a {type(encoder).__name__}. Wrap a backbone of your own as "
            "Encoder(backbone, image_size=...), from contrastive.encoders."
        )
    if isinstance(projector := parts.get("projector"), nn.Module):
        parts["projector"] = lambda _: projector
    encoder, modality = _as_encoder(encoder).train(), modality_of(encoder.kind)
    defaults: dict[str, Any] = {
        "head": InfoNCE(temperature=encoder.default_temperature),
        "views": modality.views(encoder),
        "pairing": AllViews(),
        "projector": partial(MLP, hidden=[256], out_width=64)
        if encoder.default_projector
        else nn.Identity,
    }
    if not modality.takes(views := parts.get("views", defaults["views"])):
        raise UserError(
            f"These views ({type(views).__name__}) are not for {modality.plural}. Leave them out, "
            "or choose another augment."
        )
    learner = Learner(encoder, **defaults | parts)
    if parts.get("widths") and list(learner.network.projector.parameters()):
        raise UserError(
            "widths orders the projector's columns, but the embeddings of single items are taken "
            "before it. Set projector.hidden=null, or drop widths."
        )
    return learner


def _pair_learner(query: nn.Module, key: nn.Module | None, **parts: Any) -> Learner:
    """`key` is None, or `query` itself, for a shared tower."""
    given = [query] if key is None or key is query else [query, key]
    encoders = list(map(_as_encoder, given))
    if not _suits_pairs(pairing := parts.pop("pairing", None)):
        raise UserError(
            f"{type(pairing).__name__} pairs views of one item. For two towers use Paired, which "
            "is method=pairs on the command line."
        )
    projector = parts.pop("projector", None)
    if projector is None and all(isinstance(tower, Tower) for tower in given):
        projector = [tower.projector for tower in given]
    parts.setdefault("head", InfoNCE(temperature=0.1))
    return Learner(
        encoders[0],
        _for_each_tower(projector or _default_projector(encoders)),
        PairViews([encoders[0], encoders[-1]], parts.pop("views", None)),
        pairing if isinstance(pairing, Paired) else Paired(),
        key_encoder=encoders[-1],
        **parts,
    ).train()


def _views_of_steps(steps: Any, encoders: Sequence[Any]) -> Any:
    """A transform, or a list of them, as views. Of two kinds, one with its own class gets them."""
    own = [_as_encoder(encoder) for encoder in encoders if encoder is not None]
    encoder = min(own, key=lambda one: modality_of(one.kind).views_class is ItemViews)
    modality = modality_of(encoder.kind)
    return modality.views_class(steps=steps, **modality.views_settings(encoder))


def _suits_pairs(pairing: Any) -> bool:
    """SimCLR's and MoCo's give way to `Paired`, so that their other parts carry over."""
    gives_way = type(pairing) in (AllViews, QueryKey) and not pairing.uses_labels
    return pairing is None or isinstance(pairing, Paired) or gives_way


def _as_encoder(given: Any) -> Any:
    if not isinstance(encoder := encoder_of(given), BaseEncoder):
        return CustomEncoder(encoder)
    return encoder if encoder.tuned else encoder.tune()


def _default_projector(encoders: Sequence[Any]) -> Any:
    """None where the encoders can meet in one space by themselves, and otherwise a linear layer."""
    if all(isinstance(encoder, CustomEncoder) for encoder in encoders):
        return nn.Identity
    if are_halves(encoders):
        return identity_projectors(encoders)
    widths = {e.width if isinstance(e, ItemEncoder) else None for e in encoders}
    if len(widths) > 1 or None in widths or all(encoder.frozen for encoder in encoders):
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
