"""Texts in, one vector each out: a Hugging Face model with its own tokenizer and pooling."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.errors import UserError, import_extra
from contrastive.modalities import huggingface
from contrastive.modalities.text.model import END, Prompts, TextModel, unpooled
from contrastive.modalities.text.sentence_format import has_set_length, read_sentence_settings
from contrastive.modalities.text.tokenizer import load_tokenizer, special_ids
from contrastive.models.base import ItemEncoder, as_strings
from contrastive.models.freezing import Freeze
from contrastive.models.layers import Normalize, describe_layers, identity_mlp, rebuild_layers
from contrastive.models.statistics import evaluating
from contrastive.models.tower import BOTH_SIDES
from contrastive.models.weights import File

CHUNK = 1024  # texts tokenized at once
DEFAULT_MAX_LENGTH = 512  # for a model that states no limit


class TextEncoder(ItemEncoder):
    """A list of N strings -> (N, width). Build one with `text_encoder`.

    Args:
        tokenizer: the content of a tokenizer.json.
        max_length: in tokens, the special ones included. Longer texts are truncated.
        prompts: what goes in front of each text. `side` says which of them does.
        special_tokens: by their roles, such as "eos_token". Only an export needs them.
    """

    kind = "text"
    reads_both_sides_at_once = True  # its groups of like length are fuller with both columns
    backbone: TextModel
    name: str
    side: str | None = None  # "query" or "key", in a tower
    is_length_set = True  # whether the user chose `max_length`, and so knows that texts are cut

    def __init__(
        self,
        backbone: TextModel,
        tokenizer: str,
        max_length: int,
        name: str,
        prompts: Prompts | None = None,
        special_tokens: dict[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.adapter = nn.Sequential()  # see `tune`
        self.prompts, self.special_tokens = prompts or Prompts(), special_tokens or {}
        self.backbone, self.max_length, self.name = backbone, max_length, name
        self.tokenizer = import_extra("tokenizers", "transformers").Tokenizer.from_str(tokenizer)
        self.tokenizer.no_padding()
        direction = (self.tokenizer.truncation or {}).get("direction", "right")
        self.tokenizer.enable_truncation(max_length, direction=direction)
        with torch.no_grad(), evaluating(self):
            self.width = self.features(self.example()).shape[1]

    def prepare(self, items: Sequence[str]) -> Tensor:
        """N texts -> int32 token ids (N, the longest's length), with -1 after each text."""
        rows = [np.array(text.ids, np.int32) for text in self._tokenized(items)]
        tokens = np.full((len(rows), max(1, *map(len, rows))), END, np.int32)
        tokens[:, 0] = self.backbone.pad_id  # all that an empty text has, without special tokens
        skipped = self.unpooled_tokens()
        for row, ids in zip(tokens, rows, strict=True):
            row[: len(ids)] = ids
            if skipped and (count := min(skipped, len(ids) - 1)) > 0:  # one is left to pool
                row[:count] = unpooled(ids[:count])
        return torch.from_numpy(tokens)

    @property
    def prompt(self) -> str:
        """What goes in front of each text."""
        return self.prompts.of(self.side)

    def set_prompts(self, **sides: str | None) -> None:
        self.prompts = self.prompts.with_sides(**sides)

    def for_side(self, side: str | None) -> Self:
        chosen = None if side == BOTH_SIDES else side
        if side is None or self.prompts.of(chosen) == self.prompt:
            return self
        twin = copy.copy(self)
        twin.side = chosen
        return twin

    @property
    def half_of(self) -> str | None:
        is_half = self.pretrained and not (self.backbone.pooling or self.adapter)
        return self.name if is_half else None

    def last_linear(self) -> nn.Linear | None:
        is_last = self.half_of and not list(self.backbone.layers.children())
        return huggingface.last_linear(self.backbone.model, self.kind) if is_last else None

    def unpooled_tokens(self) -> int:
        """How many leading tokens the pooling leaves out, as sentence-transformers counts them."""
        if self.prompts.pooled or not self.prompt:
            return 0
        ids = self.tokenizer.encode(self.prompt).ids
        return len(ids) - sum(last in special_ids(self.tokenizer) for last in ids[-1:])

    def notices(self, items: Sequence[str]) -> list[str]:
        cut = sum(bool(text.overflowing) for text in self._tokenized(items))
        notice = f"{cut:,} of {len(items):,} texts are cut to max_length, {self.max_length} tokens."
        return [notice] if cut else []

    def features(self, tokens: Tensor) -> Tensor:
        return self.adapter(self.backbone(tokens))

    def adapted(self, features: Tensor) -> Tensor:
        return self.adapter(features)

    def before_adapter(self) -> Self:
        twin = copy.copy(self)
        twin._modules = self._modules | {"adapter": nn.Sequential()}
        return twin

    def adapt_as(self, saved: Mapping[str, Any]) -> None:
        self._set_adapter(bool(saved.get("adapter")))

    def _tune_adapter(self, freeze: Freeze) -> None:
        self._set_adapter(bool(self.adapter) or freeze == "adapter")
        if "all" in (freeze, self.freeze):  # and not otherwise, which would thaw a momentum copy
            self.adapter.requires_grad_(freeze != "all")

    def _set_adapter(self, is_wanted: bool) -> None:
        if not is_wanted:
            self.adapter = nn.Sequential()
        elif not self.adapter:
            self.adapter = identity_mlp(self.width).to(self.backbone.model.device)
            if any(isinstance(layer, Normalize) for layer in self.backbone.layers.modules()):
                self.adapter.append(Normalize())

    def features_and_map(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        features, states = self.backbone.with_tokens(tokens)
        return self.adapter(features), states

    def items_at_once(self) -> int:
        return max(4, min(256, 256 * DEFAULT_MAX_LENGTH // self.max_length))

    def example(self) -> Tensor:
        return self.prepare(["a"]).to(self.backbone.model.device)

    def pretrained_lr_scale(self) -> float:
        return 0.05

    def description(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "config": huggingface.describe_model(self.backbone.model),
            "tokenizer": self.tokenizer.to_str(),
            "max_length": self.max_length,
            "pad_id": self.backbone.pad_id,
            "pooling": self.backbone.pooling,
            "layers": describe_layers(self.backbone.layers),
            "prompts": asdict(self.prompts),
            "special_tokens": self.special_tokens,
            "side": self.side,
            **({"adapter": True} if self.adapter else {}),
            "trained_on_pairs": self.trained_on_pairs,
            "is_length_set": self.is_length_set,
        }

    @classmethod
    def rebuild(cls, saved: dict[str, Any]) -> "TextEncoder":
        """Rebuild an encoder from its `description`, with freshly initialised weights."""
        model = huggingface.rebuild_model(saved["config"], "text")
        layers = rebuild_layers(saved["layers"])
        backbone = TextModel(model, saved["pad_id"], saved["pooling"], layers)
        later = Prompts(**saved.get("prompts", {})), saved.get("special_tokens")  # not in old files
        encoder = cls(backbone, saved["tokenizer"], saved["max_length"], saved["name"], *later)
        encoder.side = saved.get("side")
        encoder.adapt_as(saved)
        encoder.trained_on_pairs = saved.get("trained_on_pairs", False)
        encoder.is_length_set = saved.get("is_length_set", True)
        return encoder

    def _tokenized(self, texts: Sequence[str]) -> Iterator[Any]:
        texts, prompt = as_strings(texts, "texts"), self.prompt
        for start in range(0, len(texts), CHUNK):
            chunk = [prompt + text for text in texts[start : start + CHUNK]]
            yield from self.tokenizer.encode_batch_fast(chunk)


def text_encoder(
    name: File = "sentence-transformers/all-MiniLM-L6-v2",
    pretrained: bool = True,
    max_length: int | None = None,
    pooling: str = "auto",
    dropout: float | None = None,
    weights: File | None = None,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
    lora: int | None = None,
) -> TextEncoder:
    """A Hugging Face text model, by name or folder, with the settings and prompts in its files.

    Args:
        max_length: in tokens; by default the model's own.
        pooling: "auto" is what a sentence-transformers or CLIP model was trained with. For other
            models it is "mean", or "lasttoken" for a causal ...ForCausalLM, as in that library.
        dropout: the probability for all of the model's dropout; by default its own.
        weights: a state dict to use in place of the model's own.
        freeze, lr_scale, lora: see `BaseEncoder.tune`.
    """
    name = huggingface.locate(name)
    with huggingface.fetching(name):
        if pretrained and pooling == "auto" and huggingface.is_cross_encoder(name):
            raise UserError(
                f"{name} is a cross-encoder: it scores two texts that it reads together, and has "
                f"no vector for one. To learn from it, name a sentence model and set teacher={name}"
                " in training. To pool its tokens regardless, set the encoder's pooling to mean."
            )
        model = huggingface.load_model(name, "text", pretrained, weights)
        published = read_sentence_settings(name, model.config.model_type)
        tokenizer = load_tokenizer(name, published.lower_case)
        if tokenizer.chat_template and published.chats and pooling == "auto":
            raise UserError(
                f"sentence-transformers would put each text into the chat_template of {name}, "
                "which is not supported. To read the bare texts, name a pooling, such as "
                "pooling=lasttoken."
            )
        if dropout is not None:
            _set_dropout(model, dropout)
        poolings = published.pooling or _default_pooling(model) if pooling == "auto" else [pooling]
        backbone = TextModel(model, tokenizer.pad_token_id or 0, poolings, published.layers)
        length = _max_length(model, tokenizer, max_length, published.max_length)
        special = {k: v for k, v in tokenizer.special_tokens_map.items() if isinstance(v, str)}
        content = tokenizer.backend_tokenizer.to_str()
        encoder = TextEncoder(backbone, content, length, name, published.prompts, special)
        encoder.is_length_set = max_length is not None or has_set_length(name)
    encoder.pretrained = pretrained or weights is not None
    encoder.trained_on_pairs = encoder.pretrained and bool(published.pooling or encoder.half_of)
    return encoder.tune(freeze, lr_scale, lora)


def _default_pooling(model: Any) -> list[str]:
    if huggingface.has_two_towers(model):
        return []
    generates = any(name.endswith("ForCausalLM") for name in model.config.architectures or [])
    return ["lasttoken" if generates and getattr(model.config, "is_causal", True) else "mean"]


def _max_length(model: Any, tokenizer: Any, asked: int | None, usual: int | None) -> int:
    config = getattr(model.config, "text_config", model.config)
    positions = getattr(config, "max_position_embeddings", None) or math.inf
    # RoBERTa and its kin number their positions from after the padding id.
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:
        positions -= table.padding_idx + 1  # type: ignore[union-attr]
    if asked is None:
        stated = min(usual or tokenizer.model_max_length, positions)
        return int(stated) if stated < 1e9 else DEFAULT_MAX_LENGTH
    least = tokenizer.num_special_tokens_to_add() + 1
    if type(asked) is not int or not least <= asked <= positions:
        raise UserError(
            f"max_length must be a whole number from {least} to this model's {positions}, "
            f"not {asked!r}."
        )
    return asked


def _set_dropout(model: nn.Module, probability: float) -> None:
    if not isinstance(probability, int | float) or not 0 <= probability < 1:
        raise UserError(f"dropout must be null, or from 0 to below 1, not {probability!r}.")
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = probability
        for name in ("dropout", "attention_dropout"):  # attention layers often keep a number
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, float(probability))
