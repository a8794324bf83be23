"""An id's own vector plus one from its features, as in LightFM (Kula 2015)."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from contrastive.data.sources.pairs import Catalogue, DescribedIds
from contrastive.errors import UserError
from contrastive.modalities.id.encoder import IdEncoder
from contrastive.modality import check_kind, modality_of
from contrastive.models.base import ItemEncoder
from contrastive.models.embedding_table import ABSENT
from contrastive.models.freezing import Freeze
from contrastive.recipe import Recipe


class HybridEncoder(IdEncoder):
    """N ids -> (N, width): table[id] + W * unit(content(features[id])).

    It keeps the catalogue's features. An id that only the catalogue has starts with a row of zeros,
    so its features alone place it. Build one with `hybrid_encoder`.

    Args:
        content: the encoder of the features.
        dropout: in training, the chance that an id's row is left out, as if the item were new.
    """

    variant = "hybrid"
    inputs: Tensor  # (M, ...) what `content.prepare` made of each id's features
    is_described: Tensor  # (M,)

    def __init__(
        self, ids: Sequence[str], content: ItemEncoder, width: int, dropout: float, init_std: float
    ) -> None:
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise UserError(f"dropout must be from 0 to below 1, not {dropout!r}.")
        super().__init__(ids, width, init_std)
        self.content, self.dropout = content, dropout
        self.mix = nn.Linear(content.width, width, bias=False)
        self.register_buffer("inputs", torch.empty(len(self.rows), 0))
        self.register_buffer("is_described", torch.zeros(len(self.rows), dtype=torch.bool))

    def tune(self, *settings: Any, **named: Any) -> Self:
        super().tune(*settings, **named)
        for part in self.children():
            part.requires_grad_(not self.frozen)
        return self

    def features(self, rows: Tensor) -> Tensor:
        places = rows.clamp(min=0)
        is_described = self.is_described[places] & (rows != ABSENT)
        content = self.mix(normalize(self.content.features(self.inputs[places]), dim=1))
        if self.backbone.training and self.dropout:
            is_dropped = torch.rand(len(rows), device=rows.device) < self.dropout
            rows = rows.masked_fill(is_dropped & is_described, ABSENT)
        return super().features(rows) + content * is_described[:, None]

    def adapt_to(self, column: Any) -> None:
        """It has its features, whether or not the data names them again."""

    def adapt_as(self, saved: Mapping[str, Any]) -> None:
        if "content" in saved:
            self.content.adapt_as(saved["content"]["encoder"])

    def extended(self, items: Sequence[str]) -> "HybridEncoder":
        """With the features of `DescribedIds`, which replace those that an id had."""
        catalogue = getattr(items, "catalogue", None)
        trained = list(dict.fromkeys([*self.rows, *items]))
        ids = [*trained, *(catalogue.ids if catalogue else ())]
        grown = HybridEncoder(ids, self.content, self.width, self.dropout, self.init_std)
        grown.mix, count = self.mix, len(self.rows)
        grown.backbone.weight.data[:count] = self.backbone.weight
        grown.backbone.weight.data[len(trained) :] = 0
        grown._describe(torch.arange(count)[self.is_described], self.inputs[self.is_described])
        if catalogue:
            check_kind(self.content, catalogue.column, "data.features_kind")
            grown._describe(grown.prepare(catalogue.ids), self.content.prepare(catalogue.features))
        return grown.train(self.training)

    def description(self) -> dict[str, Any]:
        content = modality_of(self.content.kind).describe(self.content)
        if content is None:
            raise UserError(f"A {type(self.content).__name__} cannot be saved. Use a built-in one.")
        return super().description() | {
            "dropout": self.dropout,
            "content": {"kind": self.content.kind, "encoder": content},
            "inputs": {
                "shape": list(self.inputs.shape),
                "dtype": str(self.inputs.numpy(force=True).dtype),
            },
        }

    @classmethod
    def rebuild(cls, saved: dict[str, Any]) -> Self:
        modality: Any = modality_of(saved["content"]["kind"], is_required=True)
        content = modality.rebuild(saved["content"]["encoder"], None, None)
        encoder = cls(saved["ids"], content, saved["width"], saved["dropout"], 0.01)
        shape, dtype = saved["inputs"]["shape"], getattr(torch, saved["inputs"]["dtype"])
        encoder.inputs = torch.empty(shape, dtype=dtype)
        return encoder

    def _describe(self, rows: Tensor, inputs: Tensor) -> None:
        if not len(rows):
            return
        if not self.is_described.any():  # the others hold a copy, which is valid and is not used
            self.inputs = inputs[:1].expand(len(self.rows), *inputs.shape[1:]).clone()
        length = max(self.inputs.shape[-1], inputs.shape[-1])  # that of texts may differ
        self.inputs, inputs = (
            pad(part, (0, length - part.shape[-1]), value=ABSENT) for part in (self.inputs, inputs)
        )
        self.inputs[rows], self.is_described[rows] = inputs, True


def hybrid_encoder(
    ids: DescribedIds,
    width: int = Recipe.id_width,
    dropout: float = 0.3,
    features: Mapping[str, Any] | None = None,
    init_std: float = 0.01,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
) -> HybridEncoder:
    """The tower for keys that have features. Texts are read by a static tower.

    Args:
        ids: `training_items("key")` of pairs that were given `features`.
        dropout: in training, the chance that an id's row is left out, as if the item were new.
        features: settings for the encoder of the features, such as the `name` of a text model.
        width, init_std, freeze, lr_scale: as in `IdEncoder`.
    """
    if not isinstance(ids, DescribedIds):
        raise UserError("These ids have no features. Name a column of them in data.features.")
    encoder = HybridEncoder(ids, _content(ids.catalogue, features or {}), width, dropout, init_std)
    return encoder.extended(ids).tune(freeze, lr_scale)


def _content(catalogue: Catalogue, settings: Mapping[str, Any]) -> ItemEncoder:
    modality = catalogue.column.modality
    if modality.file_name:
        raise UserError(
            f"data.features holds {modality.plural}, which a tower of ids does not read. Give it "
            "their vectors from `contrastive embed`, or a column of texts."
        )
    return modality.light_encoder(catalogue.features, **settings)
