"""An encoder with its projector, and how a file describes either."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from contrastive.data.batch import Features, Items
from contrastive.errors import UserError
from contrastive.modality import modality_of
from contrastive.models.base import BaseEncoder, device_of
from contrastive.models.layers import Truncate, describe_layers, flatten_layers
from contrastive.models.statistics import evaluating

TOWERS = ("query", "key")
BOTH_SIDES = "both"  # for `for_side`: with the prompts of both, and neither as its own


class Tower(nn.Module):
    """An encoder and its projector: N items -> unit vectors (N, d) in the space of the loss.

    Items are a list of uint8 images, a list of texts or of ids, or a float matrix, as `kind` says.
    An id that training did not see gets zeros.
    """

    def __init__(self, encoder: BaseEncoder, projector: nn.Module) -> None:
        super().__init__()
        self.encoder, self.projector, self.kind = encoder, projector, encoder.kind

    def forward(self, items: Any) -> Tensor:
        return self._vectors(self.encoder(items), items)

    def project(self, view: Any) -> tuple[Tensor, Tensor]:
        """For training: a view's features (N, D), and their projection (N, d)."""
        encoder = self.encoder
        features = (
            encoder.adapted(view.values) if isinstance(view, Features) else encoder.features(view)
        )
        return features, self.projector(features)

    def project_with_map(self, view: Tensor | Features) -> tuple[Tensor, Tensor, Tensor]:
        """As `project`, and then the encoder's last feature map (N, positions, C)."""
        if isinstance(view, Features):
            raise UserError(
                "A frozen tower's features are computed once, so a step has no maps of it. "
                "Unfreeze or augment that tower."
            )
        features, found = self.encoder.features_and_map(view)
        return features, self.projector(features), found

    def features(self, view: Any) -> Tensor:
        """A view's unit vectors. With `encode_batch`, it lets a tower stand for an encoder."""
        return normalize(self.project(view)[1].float(), dim=1)

    def encode_batch(self, items: Items, pipeline: Any = None) -> Tensor:
        if isinstance(items, Features):
            return self.features(items.to(device_of(self)))
        return self._vectors(self.encoder.encode_batch(items, pipeline), items)

    def for_side(self, side: str | None) -> "Tower":
        """As it reads a "query" or a "key". The weights are shared."""
        if (encoder := self.encoder.for_side(side)) is self.encoder:
            return self
        twin = Tower(encoder, self.projector)
        twin.training = self.training
        return twin

    def _vectors(self, features: Tensor, items: Any) -> Tensor:
        vectors = normalize(self.projector(features.to(device_of(self))).float(), dim=1)
        known = self.encoder.knows(items)  # the projector's bias must not invent a vector
        return vectors if known is None else vectors * known[:, None].to(vectors)


Model = BaseEncoder | Tower  # what `load_encoder` gives


def encoder_of(model: Model) -> Any:
    return model.encoder if isinstance(model, Tower) else model


def narrowed(model: Model, width: int | None) -> Model:
    """With only the first `width` columns of its vectors, at length 1."""
    if width is None:
        return model
    check_width(width)
    return followed_by(model, Truncate(width))


def followed_by(model: Model, layer: nn.Module) -> Tower:
    """A tower that shares the model's weights, and ends in this layer."""
    projector = model.projector if isinstance(model, Tower) else nn.Identity()
    layers = nn.Sequential(*flatten_layers(projector), layer)
    return Tower(encoder_of(model), layers).train(model.training)


def check_width(width: Any, full: float = math.inf, setting: str = "width") -> None:
    if width is not None and (type(width) is not int or not 0 < width <= full):
        most = "" if full == math.inf else f" to the embedding's {full}"
        raise UserError(f"{setting} takes whole numbers from 1{most}, not {width!r}.")


def check_widths(widths: Any, full: float = math.inf) -> list[int]:
    """`widths` as a list, which is empty for None."""
    if not isinstance(widths, list | tuple | None):
        raise UserError(f"widths must be a list, such as [384,128,32], not {widths!r}.")
    for width in widths or ():
        check_width(width or 0, full, "widths")
    return list(widths or ())


def make_tower(
    encoder: BaseEncoder, projector: Callable[[int], nn.Module], pipelines: Sequence[Any]
) -> tuple[Tower, int, int]:
    """The tower for these pipelines' views, D and d. `projector` is given its input's width."""
    feature_width, pool = encoder.width_for(pipelines), encoder.projector_input()
    layers = nn.Sequential(pool, projector(pool.channels)) if pool else projector(feature_width)
    with torch.no_grad(), evaluating(layers):
        width = layers(torch.zeros(2, feature_width)).shape[1]
    return Tower(encoder, layers), feature_width, width


def describe_tower(network: Any, prefix: str) -> dict[str, Any]:
    """Describe a module with an `encoder` and a `projector` in plain values, without weights.

    `prefix` is what the module's state keys start with in the file. A part of the user's own
    design is described as None.
    """
    tower = {"prefix": prefix, "projector": describe_layers(network.projector)}
    return describe_encoder(network.encoder) | tower


def describe_encoder(encoder: BaseEncoder) -> dict[str, Any]:
    return {"kind": encoder.kind, "encoder": modality_of(encoder.kind).describe(encoder)}
