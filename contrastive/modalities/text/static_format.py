"""A model's tokenizer and token table, which is all that a static tower takes from it."""

import json
from typing import Any

from torch import Tensor

from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modalities.huggingface import find_file, read_json
from contrastive.modalities.text.sentence_format import MODEL_FILE
from contrastive.modalities.text.tokenizer import load_tokenizer
from contrastive.models.weights import read_weights

DEFAULT_MAX_LENGTH = 512
TABLE_KEY = "embedding.weight"  # in the weights of sentence-transformers' StaticEmbedding


def read_token_table(name: str) -> tuple[str, Tensor, int]:
    """The content of a tokenizer.json, the float32 table (tokens, width), and a `max_length`."""
    with huggingface.fetching(name):
        modules = read_json(name, "modules.json") or []
        if modules and modules[0]["type"].endswith(".StaticEmbedding"):
            return _read_static(name, modules)
        model = huggingface.load_model(name, "text", True, None)
        table = getattr(model, "text_model", model).get_input_embeddings().weight.detach()
        lower_case = (read_json(name, "sentence_bert_config.json") or {}).get("do_lower_case")
        tokenizer = load_tokenizer(name, bool(lower_case)).backend_tokenizer
    return tokenizer.to_str(), table, DEFAULT_MAX_LENGTH


def _read_static(name: str, modules: list[dict[str, Any]]) -> tuple[str, Tensor, int]:
    folder = f"{modules[0]['path'] or '.'}/".removeprefix("./")
    tokenizer = read_json(name, f"{folder}tokenizer.json")
    file = find_file(name, f"{folder}model.safetensors", or_else=f"{folder}pytorch_model.bin")
    weights, config = read_weights(file or name), read_json(name, MODEL_FILE) or {}
    cut = tokenizer.get("truncation") or {}
    unsupported = [
        *(f"the module {m['path']}" for m in modules[1:] if not m["type"].endswith(".Normalize")),
        *(f"the tensor {key}" for key in weights.keys() - {TABLE_KEY, "embeddings"}),
        *["prompts"] * any((config.get("prompts") or {}).values()),
        *["truncate_dim"] * bool(config.get("truncate_dim")),
        *["truncation on the left"] * (cut.get("direction") == "Left"),
    ]
    if unsupported:
        raise UserError(
            f"{name} has {', '.join(unsupported)}, which a static tower does not support. Name "
            "another model."
        )
    (table,) = weights.values()
    return json.dumps(tokenizer), table.float(), cut.get("max_length", DEFAULT_MAX_LENGTH)
