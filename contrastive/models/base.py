"""What every encoder has, whatever it reads: a backbone, and settings for fine-tuning it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from contrastive.data.views import ItemViews
from contrastive.devices import to_device
from contrastive.errors import UserError
from contrastive.models.freezing import WHOLLY, Freeze, frozen_parameters, parse_freeze
from contrastive.models.lora import LR_FACTOR, add_adapters, is_adapter
from contrastive.models.maps import with_last_map
from contrastive.models.statistics import evaluating
from contrastive.runtime.terminal import warn


class BaseEncoder(nn.Module):
    """The base class of encoders: a backbone, with its settings for freezing and fine-tuning."""

    kind: ClassVar[str]  # the name of a `Modality`
    backbone: nn.Module
    name: str | None = None  # of the architecture or the published model, if it has one
    pretrained = False
    trained_on_pairs = False  # as a sentence model was, which dropout's views would undo
    reads_both_sides_at_once = False  # whether, as a shared tower, it is faster on one long batch
    trains_by_rows = False  # whether it is a large table, of which a step reads few rows
    fixed_width = 0  # the last features, which no weight changes and `features` leaves out
    micro_batch_size: int | None = None  # the most items that any pass may take
    variant: ClassVar[str | None] = None  # its name in files, among its kind's `other_encoders`
    views_class: ClassVar[type] = ItemViews
    saved_part: ClassVar[str] = ""  # the submodule that has all its weights
    freeze: Freeze = "none"
    lr_scale = 1.0
    lora: int | None = None
    tuned = False  # whether `tune` has chosen the three above
    _frozen_names: Sequence[str] = ()

    def tune(
        self, freeze: Freeze = "auto", lr_scale: float | str = "auto", lora: int | None = None
    ) -> Self:
        """Choose which layers are frozen, and the backbone's learning rate.

        Args:
            freeze: "none"; "norms", which keeps BatchNorm's running statistics; "all"; or a number
                of leading blocks, which are frozen with all that comes before them. "auto" is
                "norms" for pretrained weights, which a number keeps too, and otherwise "none".
                With "adapter", a text model is frozen, and an MLP after it trains.
            lr_scale: a factor on the backbone's learning rate. "auto" is 1, or less for
                pretrained weights.
            lora: a rank. The backbone's linear layers get LoRA adapters, which then stay, and
                nothing else in it trains.
        """
        freeze = parse_freeze(freeze, self.pretrained)
        if (lora or self.lora) and freeze in WHOLLY:
            raise UserError(
                f"freeze={freeze} leaves LoRA nothing to train. Set freeze=auto or lora=null."
            )
        self._tune_adapter(freeze)
        if lora is not None and lora != self.lora:
            self._adapt_with_lora(lora)
        if lr_scale == "auto":
            lr_scale = self.pretrained_lr_scale() if self.pretrained else 1.0
            lr_scale = 1.0 if freeze == "adapter" else lr_scale
            lr_scale = min(1.0, lr_scale * LR_FACTOR) if self.lora else lr_scale
        if isinstance(lr_scale, str | bool | None) or not 0 <= lr_scale < math.inf:
            raise UserError(f"lr_scale must be auto or a number, 0 or more, not {lr_scale!r}.")
        names = frozen_parameters(self.backbone, freeze)
        parameters = self._thawed()
        if self.lora:
            names += [name for name in parameters if not is_adapter(name)]
        self._frozen_names = [name for name in names if parameters[name].requires_grad]
        for name in names:
            parameters[name].requires_grad_(False)
        self.freeze, self.lr_scale, self.tuned = freeze, float(lr_scale), True
        return self.train(self.training)

    def _tune_adapter(self, freeze: Freeze) -> None:
        if freeze == "adapter":
            raise UserError("freeze=adapter is for text transformers. Set freeze=auto or all.")

    def before_adapter(self) -> Self:
        """A twin with its weights, whose features are what its adapter is given, if it has one."""
        return self

    def adapted(self, features: Tensor) -> Tensor:
        """The features of `before_adapter` -> its own."""
        return features

    def _thawed(self) -> dict[str, nn.Parameter]:
        """The backbone's parameters, with what an earlier `tune` froze undone."""
        parameters = dict(self.backbone.named_parameters())
        for name in parameters.keys() & self._frozen_names:
            parameters[name].requires_grad_(True)
        return parameters

    def _adapt_with_lora(self, rank: int) -> None:
        if self.lora:
            raise UserError(
                f"This encoder has adapters of rank {self.lora}. Keep lora={self.lora}."
            )
        self._thawed()
        with evaluating(self):
            add_adapters(self.backbone, rank, lambda: self.features(self.example()))
        self.lora = rank

    def example(self) -> Tensor:
        """An input with which to try `features`, on the encoder's device."""
        raise UserError(
            f"LoRA and dense methods are not offered for a {type(self).__name__}. Set lora=null, "
            "or choose another method."
        )

    def pretrained_lr_scale(self) -> float:
        """What `lr_scale="auto"` is for pretrained weights."""
        return 1.0

    @property
    def family(self) -> str:
        """What the recipe knows it by, among the encoders of its kind."""
        return self.variant or ""

    @property
    def frozen(self) -> bool:
        """Whether an item's features stay the same throughout training."""
        return self.freeze == "all"

    def train(self, mode: bool = True) -> Self:
        """As `nn.Module.train`, but frozen parts stay in eval mode."""
        super().train(mode)
        if self.freeze in WHOLLY:
            self.backbone.eval()
        elif self.freeze != "none":
            everywhere = self.freeze == "norms" or self.pretrained
            for norm in self.backbone.modules():
                if isinstance(norm, _BatchNorm) and (everywhere or _is_frozen(norm)):
                    norm.eval()
        return self

    def features(self, inputs: Tensor, /) -> Tensor:
        """The features (N, D) of a batch of preprocessed inputs, as used in training."""
        raise NotImplementedError

    def fixed_features(self, items: Any) -> Tensor:
        """(N, fixed_width): the part of a column's items' encodings that training goes without."""
        raise NotImplementedError

    def features_and_map(self, inputs: Tensor, /) -> tuple[Tensor, Tensor]:
        """`features`, and from the same pass the last feature map or tokens (N, positions, C)."""
        features, found = with_last_map(self.backbone, lambda: self.features(inputs))
        if found is None:
            raise UserError(
                f"A {type(self).__name__} makes no feature map, so a step has no maps. Use "
                "step.features, or a convolutional or transformer encoder."
            )
        return features, found

    def description(self) -> dict[str, Any]:
        """Everything needed to rebuild the encoder except its weights, as plain values."""
        raise NotImplementedError

    def inputs_of(self, items: Any, device: torch.device) -> Any:
        """A batch of a column's items as what views are made of, on `device`."""
        return items

    def encode_batch(self, items: Any, pipeline: Any = None) -> Tensor:
        """(N, D) features of a column's items, not augmented, but at the size of any `pipeline`."""
        return self.features(self.inputs_of(items, device_of(self)))

    def items_at_once(self) -> int:
        """How many items to encode in one pass, without gradient."""
        return 1024

    def filled_share(self, items: Any) -> float:
        """The share of a layer's positions that items of one length fill, before its padding."""
        return 1.0

    def adapt_to(self, column: Any) -> None:
        """Take on what a loaded `Column` decides, or refuse it."""

    def adapt_as(self, saved: Mapping[str, Any]) -> None:
        """The same, from the `description` of an encoder that was adapted."""

    def keep_defaults(self, saved: Mapping[str, Any]) -> bool:
        """Become the encoder of this `description`, if only their defaults differ, and say so."""
        return False

    def is_item(self, part: Any) -> bool:
        """Whether a list of such parts, from a user's loader, is items and not (items, labels)."""
        return isinstance(part, str)

    def from_loader(self, items: Any) -> Any:
        """The items of a user's own loader, as a column would give them."""
        return items

    def views_settings(self) -> dict[str, Any]:
        """What it decides of the arguments of `views_class`."""
        return {}

    def takes(self, views: Any) -> bool:
        """Whether these views are for it. Any of a user's own class are."""
        if isinstance(views, ItemViews) and self.views_class is not ItemViews:
            return False
        return not hasattr(views, "suits") or bool(views.suits(self.kind))

    def pipeline(self, views: Any, first: "BaseEncoder", side: int) -> Any:
        """Its view as one side of pairs: from `views` if they are for it, or else plain.

        `first` is the encoder of the queries.
        """
        views = views if isinstance(views, ItemViews) and self.takes(views) else ItemViews()
        return views.pipelines[side % views.full]

    def summary(self) -> dict[str, Any] | None:
        """A few values that say in config.yaml which saved encoder a run started from."""
        return {"name": self.name or self.kind}

    def fit_views(self, views: Any) -> None:
        """Change what `views` leave open, so that the backbone takes them."""

    def width_for(self, pipelines: Sequence[Any]) -> int:
        """D, once it is clear that the backbone takes these pipelines' views."""
        return int(self.width) - self.fixed_width  # type: ignore[arg-type]

    def projector_input(self) -> Any:
        """A layer with `channels` outputs that stands between features and projector, if any."""
        return None

    @property
    def half_of(self) -> str | None:
        """The published model with two towers, such as CLIP, in whose space its features lie."""
        return None

    def last_linear(self) -> nn.Linear | None:
        """The layer of such a model whose output the features are, if that is linear."""
        return None

    def set_prompts(self, **sides: str | None) -> None:
        """Put these texts before each "query" or "key". None is no prompt."""
        if asked := [side for side, text in sides.items() if text]:
            raise UserError(f"This {self.kind} encoder takes no prompt. Drop prompts.{asked[0]}.")

    def for_side(self, side: str | None) -> Self:
        """Itself or, if it reads a "query" or a "key" in its own way, a twin with its weights."""
        return self

    def knows(self, items: Any) -> Tensor | None:
        """(N,) false for the items that can have no vector; None if all can."""
        return None

    def known_items(self) -> list[str] | None:
        """All that it can encode, where those are a fixed set of names."""
        return None

    def extended(self, items: Any) -> Self:
        """Itself or, where it has weights for each item, a copy that also knows these."""
        return self


class ItemEncoder(BaseEncoder):
    """An encoder of a table's cells, such as texts. `width` is that of its features.

    A subclass sets `kind`, `backbone` and `width`, and writes `prepare`.
    """

    width: int

    def prepare(self, items: Any) -> Tensor:
        """N items -> a CPU tensor with one row for each, which `features` takes."""
        raise NotImplementedError

    def notices(self, items: Any) -> list[str]:
        """What the user should know about how these items are read."""
        return []

    def forward(self, items: Any) -> Tensor:
        """N items -> (N, width)."""
        prepared = self.prepare(items)
        for notice in self.notices(items):
            warn(notice)
        return self.features(prepared.to(device_of(self)))

    def features(self, inputs: Tensor, /) -> Tensor:
        return self.backbone(inputs)

    def inputs_of(self, items: Any, device: torch.device) -> Any:
        inputs = self.prepare(items)
        return to_device(inputs, device) if isinstance(inputs, Tensor) else inputs

    def description(self) -> dict[str, Any]:
        """The arguments from which `rebuild` makes the encoder again, as plain values."""
        return {}

    @classmethod
    def rebuild(cls, saved: dict[str, Any]) -> Self:
        """An encoder from its `description`, with freshly initialised weights."""
        return cls(**saved)


class BackboneNeeded(UserError):
    """The file holds the weights of a user's own architecture, which needs these `settings`."""

    def __init__(self, file: Path, settings: dict[str, Any]) -> None:
        super().__init__(
            f"{file} holds the weights of a user's own architecture, which is never imported from "
            "a file. Pass it in: load_encoder(path, backbone=...), or encoder=YOURS on the "
            "command line."
        )
        self.settings = settings


def device_of(module: nn.Module) -> torch.device:
    return next(
        (t.device for t in chain(module.parameters(), module.buffers())), torch.device("cpu")
    )


def encoders_in(model: nn.Module) -> dict[str, BaseEncoder]:
    """The encoders within a model, by their names in it."""
    return {name: part for name, part in model.named_modules() if isinstance(part, BaseEncoder)}


def as_strings(items: Iterable[str], plural: str) -> list[str]:
    """`items` as a list, if there is at least one and all are strings."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise UserError(f"This encoder takes a list of {plural}. Put a single one in a list.")
    items = list(items)
    if not items:
        raise UserError(f"The list of {plural} is empty. Pass at least one.")
    for place, item in enumerate(items):
        if not isinstance(item, str):
            raise UserError(
                f"This encoder takes {plural} as strings, but item {place} is of type "
                f"{type(item).__name__}. Pass each as the table spells it."
            )
    return items


def _is_frozen(module: nn.Module) -> bool:
    trains = [parameter.requires_grad for parameter in module.parameters()]
    return bool(trains) and not any(trains)


class CustomEncoder(ItemEncoder):
    """`backbone(items)` -> (N, width), for items just as the loader gives them.

    Args:
        width: by default the backbone's own `width`, or else that of its last layer.
    """

    kind = "custom"

    def __init__(self, backbone: nn.Module, width: int | None = None) -> None:
        super().__init__()
        names = ("out_features", "embedding_dim", "out_channels")
        found = [getattr(m, name) for m in backbone.modules() for name in names if hasattr(m, name)]
        self.backbone = backbone
        self.width = width or getattr(backbone, "width", found[-1] if found else 1)

    def prepare(self, items: Any) -> Any:
        return items

    def forward(self, items: Any) -> Tensor:
        return self.backbone(items)
