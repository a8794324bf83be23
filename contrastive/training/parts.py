"""The parts that `ContrastiveModule` takes when it is not given others."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from contrastive.data.views import ItemViews
from contrastive.errors import UserError
from contrastive.heads import NCE, CoSENT, Head, InfoNCE
from contrastive.methods import AllViews, Paired, QueryKey
from contrastive.methods.learner import Learner
from contrastive.methods.views import PairViews
from contrastive.modalities.published import are_halves, identity_projectors, published_scale
from contrastive.modality import modality_of
from contrastive.models.base import BaseEncoder, CustomEncoder, ItemEncoder, device_of
from contrastive.models.layers import MLP
from contrastive.models.momentum import MomentumCopy
from contrastive.models.tower import Tower, encoder_of
from contrastive.noise import InBatch
from contrastive.recipe import Facts, Recipe
from contrastive.training.muon import Muon
from contrastive.training.optimizers import LARS
from contrastive.training.sparse import RowAdagrad
from contrastive.training.task import Task
from contrastive.training.teacher import Teacher

Layer = nn.Module | Callable[[int], nn.Module]  # a module, or a function of its input's width
Momentum = float | Callable[[nn.Module], MomentumCopy]
SHARED_WIDTH = 128
HEADS: dict[str, Callable[[Recipe], Head]] = {  # by their names in `Recipe.head`
    "infonce": lambda recipe: InfoNCE(recipe.temperature),
    "nce": lambda recipe: NCE(recipe.nce_temperature),
    "cosent": lambda recipe: CoSENT(),
}
OPTIMIZERS: dict[str, Callable[[Recipe], Callable[..., Optimizer]]] = {
    "adamw": lambda recipe: partial(
        torch.optim.AdamW, lr=recipe.adamw_lr, weight_decay=recipe.adamw_decay, fused=True
    ),
    "lars": lambda recipe: partial(LARS, lr=recipe.lars_lr),
    "muon": lambda recipe: partial(Muon, lr=recipe.muon_lr),
    "row_adagrad": lambda recipe: partial(RowAdagrad, lr=recipe.row_lr),
}


def facts_of(parts: Mapping[str, Any], seen: Facts | None) -> Facts:
    """What the recipe may know of a module with these `parts`, and has `seen` of its data.

    An `ItemEncoder` alone may read one column or be the shared tower of two, as the data says.
    """
    model, key, pairing = parts["encoder"], parts["key_encoder"], parts["pairing"]
    if seen is None:
        seen = Facts(pairs=_suits_pairs(pairing) and not isinstance(parts["views"], ItemViews))
    is_tower = isinstance(model, Tower) or (isinstance(model, ItemEncoder) and seen.pairs)
    facts = replace(seen, pairs=is_tower or key is not None or isinstance(pairing, Paired))
    teacher, views = parts["teacher"], parts["views"]
    has_steps = views is not None and (type(views) is not ItemViews or views.pipelines[0].steps)
    has_others = teacher or has_steps or getattr(pairing, "uses_labels", False)
    facts = replace(
        facts,
        neighbours=facts.neighbours or bool(parts["neighbours"]),
        open_positives=facts.open_positives and not has_others and parts["neighbours"] is None,
        teacher=teacher is not None,
        cross_encoder=teacher is not None and teacher.is_cross_encoder,
        uses_labels=getattr(pairing, "uses_labels", False),
    )
    encoders = [one for one in map(encoder_of, (model, key)) if isinstance(one, BaseEncoder)]
    if not encoders:
        return facts
    first = encoders[0]
    is_usual = (first.freeze, first.lr_scale) == ("norms", first.pretrained_lr_scale())
    model_name = first.half_of if parts["head"] is None and are_halves(encoders) else None
    if model_name and (scale := published_scale(model_name)):
        facts = replace(facts, **scale._asdict())
    return replace(
        facts,
        encoder=first.family,
        has_encoder=True,
        image_size=getattr(first, "image_size", None),
        pretrained=first.pretrained,
        freeze="auto" if is_usual or not first.tuned else first.freeze,
        sparse=any(encoder.trains_by_rows for encoder in encoders),
        lora=any(encoder.lora for encoder in encoders),
        device=device_of(first).type,
    )


def make_task(
    facts: Facts,
    recipe: Recipe,
    encoder: Any,
    key_encoder: Any,
    teacher: Teacher | None,
    neighbours: int | None,
    **parts: Any,
) -> Task:
    """The task of a learner with these parts. One that is None comes from the recipe."""
    given = {name: part for name, part in parts.items() if part is not None}
    if isinstance(given.get("momentum"), int | float):
        given["momentum"] = partial(MomentumCopy, start=given["momentum"])
    if isinstance(predictor := given.get("predictor"), nn.Module):
        given["predictor"] = lambda _: predictor
    if "views" in given and not hasattr(given["views"], "plan"):
        given["views"] = _views_of_steps(given["views"], [encoder, key_encoder])
    given.setdefault("noise", InBatch())
    given["is_taught"] = facts.teacher
    given["head"] = given.get("head") or HEADS[recipe.head](recipe)
    if facts.pairs:
        learner = _pair_learner(recipe, encoder, key_encoder, **given)
    else:
        learner = _item_learner(recipe, encoder, **given)
    trains = any(weight.requires_grad for tower in learner.towers for weight in tower.parameters())
    if not (trains or facts.fine_tuning):  # which has a classifier
        raise UserError(
            "The encoders are entirely frozen, so there is nothing to train. Unfreeze one, or add "
            "a projector."
        )
    return Task(learner, recipe, teacher, recipe.neighbours if neighbours is None else neighbours)


def needs_projector(encoders: Sequence[Any]) -> bool:
    """Whether two towers need a linear layer each to meet in one space, or to learn at all."""
    if are_halves(encoders) or all(isinstance(encoder, CustomEncoder) for encoder in encoders):
        return False
    widths = {e.width - e.fixed_width if isinstance(e, ItemEncoder) else None for e in encoders}
    return len(widths) > 1 or None in widths or all(encoder.frozen for encoder in encoders)


def _item_learner(recipe: Recipe, encoder: Any, **parts: Any) -> Learner:
    if not isinstance(encoder, BaseEncoder):
        raise UserError(
            f"The encoder is a {type(encoder).__name__}. Wrap a backbone of your own as "
            "Encoder(backbone, image_size=...), from contrastive.encoders."
        )
    if isinstance(projector := parts.get("projector"), nn.Module):
        parts["projector"] = lambda _: projector
    if recipe.freeze == "adapter" != encoder.freeze:
        encoder.tune("adapter")
    encoder, modality = _as_encoder(encoder).train(), modality_of(encoder.kind)
    shape: dict[str, Any] = {"hidden": recipe.projector_hidden, "out_width": recipe.projector_width}
    defaults: dict[str, Any] = {
        "views": modality.views(encoder, recipe),
        "pairing": AllViews(),
        "projector": nn.Identity if shape["hidden"] is None else partial(MLP, **shape),
    }
    if not encoder.takes(views := parts.get("views", defaults["views"])):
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


def _pair_learner(recipe: Recipe, query: nn.Module, key: nn.Module | None, **parts: Any) -> Learner:
    """`key` is None, or `query` itself, for a shared tower."""
    given = [query] if key is None or key is query else [query, key]
    encoders = list(map(_as_encoder, given))
    if not _suits_pairs(pairing := parts.pop("pairing", None)):
        raise UserError(
            f"{type(pairing).__name__} pairs views of one item. For two towers use Paired, which "
            "is method=pairs on the command line."
        )
    encoders[-1].fit_views(None)  # as the learner does for the first
    projector = parts.pop("projector", None)
    if projector is None and all(isinstance(tower, Tower) for tower in given):
        projector = [tower.projector for tower in given]
    return Learner(
        encoders[0],
        _for_each_tower(projector or _default_projector(encoders)),
        PairViews([encoders[0], encoders[-1]], parts.pop("views", None)),
        pairing if isinstance(pairing, Paired) else Paired(recipe.symmetric),
        key_encoder=encoders[-1],
        **parts,
    ).train()


def _views_of_steps(steps: Any, encoders: Sequence[Any]) -> Any:
    """A transform, or a list of them, as views. Of two kinds, one with its own class gets them."""
    given = [_as_encoder(encoder) for encoder in encoders if encoder is not None]
    encoder = min(given, key=lambda one: one.views_class is ItemViews)
    return encoder.views_class(steps=steps, **encoder.views_settings())


def _suits_pairs(pairing: Any) -> bool:
    """SimCLR's and MoCo's give way to `Paired`, so that their other parts carry over."""
    gives_way = type(pairing) in (AllViews, QueryKey) and not pairing.uses_labels
    return pairing is None or isinstance(pairing, Paired) or gives_way


def _as_encoder(given: Any) -> Any:
    if not isinstance(encoder := encoder_of(given), BaseEncoder):
        return CustomEncoder(encoder)
    return encoder if encoder.tuned else encoder.tune()


def _default_projector(encoders: Sequence[Any]) -> Any:
    if needs_projector(encoders):
        return partial(MLP, hidden=[], out_width=SHARED_WIDTH)
    return identity_projectors(encoders) if are_halves(encoders) else nn.Identity


def _for_each_tower(projector: Any) -> Callable[[int], nn.Module]:
    """A function is called for each tower, a module is copied, and a list has one for each."""
    if isinstance(projector, nn.Module):
        projector = [projector, copy.deepcopy(projector)]
    if not isinstance(projector, list | tuple):
        return projector
    remaining = iter(projector)
    return lambda _: next(remaining)
