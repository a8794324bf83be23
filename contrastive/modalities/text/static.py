"""Static text towers: a text is the mean of its tokens' vectors."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.errors import UserError, import_extra
from contrastive.modalities import huggingface
from contrastive.modalities.huggingface import find_file, read_json
from contrastive.modalities.text.sentence_format import (
    MODEL_FILE,
    has_set_length,
    read_weighted_layers,
)
from contrastive.modalities.text.tokenizer import TokenCache, load_tokenizer
from contrastive.models.base import ItemEncoder, as_strings
from contrastive.models.embedding_table import ABSENT, EmbeddingTable, with_dropout
from contrastive.models.freezing import Freeze
from contrastive.models.layers import Normalize, describe_layers, flatten_layers, rebuild_layers
from contrastive.models.weights import File, read_weights

SCALE = 0.05  # the root mean square of a table at the start, so that one rate suits every model
DEFAULT_MAX_LENGTH = 512
TABLE_KEY = "embedding.weight"  # in the weights of sentence-transformers' StaticEmbedding
MODEL2VEC_KEYS = {"embeddings", "mapping", "weights"}


class StaticEncoder(ItemEncoder):
    """A list of N strings -> (N, width), blind to word order. Build one with `static_encoder`.

    Args:
        tokenizer: the content of a tokenizer.json. Its special tokens are not added.
        tokens: the number of rows in the table.
        max_length: only so many tokens at the start of a text count.
        dropout: in training, the chance that a token is left out.
        name: the model that it started from.
        layers: what follows the mean in a published model, from `describe_layers`. It is fixed.
        is_length_set: whether the user chose `max_length`, and so knows that texts are cut.
    """

    kind = "text"
    variant = "static"
    trains_by_rows = True
    reads_both_sides_at_once = True
    backbone: EmbeddingTable

    def __init__(
        self,
        tokenizer: str,
        tokens: int,
        width: int,
        max_length: int,
        dropout: float,
        name: str,
        layers: Any = None,
        is_length_set: bool = True,
    ) -> None:
        super().__init__()
        if type(max_length) is not int or max_length < 1:
            raise UserError(f"max_length must be a whole number above 0, not {max_length!r}.")
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise UserError(f"dropout must be from 0 to below 1, not {dropout!r}.")
        self.max_length, self.dropout, self.name = max_length, dropout, name
        self.is_length_set = is_length_set
        self.backbone = EmbeddingTable(tokens, width, SCALE)
        self.layers = nn.Sequential(*flatten_layers(rebuild_layers(layers)) if layers else ())
        self.layers.requires_grad_(False)
        self.width = self.layers(torch.zeros(1, width)).shape[1]
        self.tokenizer = import_extra("tokenizers", "transformers").Tokenizer.from_str(tokenizer)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.token_cache = TokenCache(self.tokenizer, max_length + 1)  # one more shows a cut text

    def prepare(self, items: Sequence[str]) -> Tensor:
        """N texts -> int32 token ids (N, the longest's length), with -1 after each text."""
        tokens, lengths = self.token_cache(as_strings(items, "texts"))
        padded = np.full((len(lengths), lengths.max()), ABSENT, np.int32)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = tokens
        return torch.from_numpy(padded)[:, : self.max_length]

    def notices(self, items: Sequence[str]) -> list[str]:
        cut = int((self.token_cache(as_strings(items, "texts"))[1] > self.max_length).sum())
        notice = f"{cut:,} of {len(items):,} texts are cut to max_length, {self.max_length} tokens."
        return [notice] if cut else []

    def features(self, tokens: Tensor) -> Tensor:
        if self.backbone.training and self.dropout:
            tokens = with_dropout(tokens, torch.rand_like(tokens.float()) < self.dropout)
        return self.layers(self.backbone.means(tokens))

    def description(self) -> dict[str, Any]:
        tokens, width = self.backbone.weight.shape
        described = {"tokenizer": self.tokenizer.to_str(), "tokens": tokens, "width": width}
        settings = "max_length", "dropout", "name", "is_length_set"
        described |= {key: getattr(self, key) for key in settings}
        return described | ({"layers": describe_layers(self.layers)} if self.layers else {})


def static_encoder(
    name: File = "sentence-transformers/all-MiniLM-L6-v2",
    pretrained: bool = True,
    width: int | None = None,
    max_length: int | None = None,
    dropout: float = 0.2,
    freeze: Freeze = "auto",
    lr_scale: float | str = "auto",
) -> StaticEncoder:
    """A static tower, from the tokenizer and token table of a Hugging Face model or a static one.

    Args:
        pretrained: false takes only the tokenizer, and starts the table at random.
        width: by default the table's. A narrower one keeps its leading singular directions.
        max_length: in tokens; by default a static model's own, or else 512.
        dropout: in training, the chance that a token is left out.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """
    name = huggingface.locate(name)
    tokenizer, table, usual_length, layers = _read_model(name)
    width = table.shape[1] if width is None else width
    length = usual_length if max_length is None else max_length
    described = describe_layers(layers) if layers and pretrained else None
    if pretrained and type(width) is int and width > table.shape[1]:
        raise UserError(
            f"The token table of {name} has the width {table.shape[1]}, not {width}. Use that "
            "or less, or set pretrained=false."
        )
    if described and width != table.shape[1]:
        raise UserError(f"{name} has layers after its token table. Leave width at null.")
    encoder = StaticEncoder(tokenizer, len(table), width, length, dropout, name, described)
    if pretrained:
        if width < table.shape[1]:
            axes = torch.linalg.eigh((table.T @ table).double()).eigenvectors.flip(1)
            table = table @ axes[:, :width].float()
        scale = 1 if layers else SCALE / table.square().mean().sqrt()
        encoder.backbone.weight.data.copy_(table * scale)
        encoder.layers.load_state_dict(layers.state_dict())
    encoder.pretrained = pretrained
    encoder.is_length_set = max_length is not None or has_set_length(name)
    return encoder.tune(freeze, lr_scale)


class _Model(NamedTuple):
    tokenizer: str  # the content of a tokenizer.json
    table: Tensor  # float32 (tokens, width)
    max_length: int
    layers: nn.Sequential


def _read_model(name: str) -> _Model:
    with huggingface.fetching(name):
        if huggingface.is_static(name):
            return _read_static(name)
        model = huggingface.load_model(name, "text", True, None)
        table = getattr(model, "text_model", model).get_input_embeddings().weight.detach()
        lower_case = (read_json(name, "sentence_bert_config.json") or {}).get("do_lower_case")
        tokenizer = load_tokenizer(name, bool(lower_case)).backend_tokenizer
    return _Model(tokenizer.to_str(), table, DEFAULT_MAX_LENGTH, nn.Sequential())


def _read_static(name: str) -> _Model:
    first, *modules = read_json(name, "modules.json") or [{"path": ""}]
    folder = f"{first['path'] or '.'}/".removeprefix("./")
    tokenizer = read_json(name, f"{folder}tokenizer.json")
    file = find_file(name, f"{folder}model.safetensors", or_else=f"{folder}pytorch_model.bin")
    weights, config = read_weights(file or name), read_json(name, MODEL_FILE) or {}
    truncation = tokenizer.get("truncation") or {}
    unsupported = [f"the tensor {key}" for key in weights.keys() - {TABLE_KEY, *MODEL2VEC_KEYS}]
    if any((config.get("prompts") or {}).values()):
        unsupported.append("prompts")
    if config.get("truncate_dim"):
        unsupported.append("truncate_dim")
    if truncation.get("direction") == "Left":
        unsupported.append("truncation on the left")
    layers = nn.Sequential()
    for module in modules:
        if module["type"].endswith((".Dense", ".LayerNorm")):
            layers.extend(read_weighted_layers(name, module["path"]))
        elif not module["type"].endswith(".Normalize"):
            unsupported.append(f"the module {module['path']}")
        elif module is not modules[-1]:  # a tower normalises last anyway
            layers.append(Normalize())
    if unsupported:
        raise UserError(
            f"{name} has {', '.join(unsupported)}, which a static tower does not support. Name "
            "another model."
        )
    if TABLE_KEY in weights:
        table, length = weights[TABLE_KEY].float(), truncation.get("max_length")
    else:
        table = _model2vec_table(weights, tokenizer)
        length = (read_json(name, f"{folder}config.json") or {}).get("max_length")
    return _Model(json.dumps(tokenizer), table, length or DEFAULT_MAX_LENGTH, layers)


def _model2vec_table(weights: dict[str, Tensor], tokenizer: dict[str, Any]) -> Tensor:
    """model2vec leaves unknown tokens out of the mean. A row of zeros gives the same direction."""
    table, model = weights["embeddings"].float(), tokenizer["model"]
    if "mapping" in weights:
        table = table[weights["mapping"].long()]
    if "weights" in weights:
        table = table * weights["weights"].float()[:, None]
    unknown = model["unk_id"] if "unk_id" in model else model["vocab"].get(model.get("unk_token"))
    if unknown is not None:
        table[unknown] = 0
    return table
