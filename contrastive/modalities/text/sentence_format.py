"""Reading what a sentence-transformers model adds to a Hugging Face one.

Each setting in its files is honoured, or refused by name.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from contrastive.errors import UserError
from contrastive.modalities.huggingface import find_file, read_json
from contrastive.modalities.text.model import Prompts
from contrastive.models.layers import BY_NAME, Normalize, Truncate
from contrastive.models.weights import read_weights
from contrastive.runtime.terminal import warn

# The flag for each pooling in a Pooling module's config, in the order of concatenation.
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
MODEL_FILE = "config_sentence_transformers.json"
LENGTH_IS_SET = "max_length_was_chosen"  # in that file of an export
OLD_NAMES = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
# How a Transformer module runs its model, by the name of what it hands on.
OUTPUTS = {
    "token_embeddings": {"method": "forward", "method_output_name": "last_hidden_state"},
    "sentence_embedding": {"method": "get_text_features", "method_output_name": "pooler_output"},
}


@dataclass
class SentenceSettings:
    pooling: list[str] = field(default_factory=list)
    layers: nn.Sequential = field(default_factory=nn.Sequential)  # after pooling
    max_length: int | None = None
    lower_case: bool = False
    prompts: Prompts = field(default_factory=Prompts)
    chats: bool = True  # whether that library would use a chat template, given one


def read_sentence_settings(name: str, model_type: str) -> SentenceSettings:
    """The defaults for a model that sentence-transformers did not save."""
    settings, pools_prompt = SentenceSettings(), True
    modules = read_json(name, "modules.json") or []
    for place, module in enumerate(modules):
        kind, folder = module["type"], module["path"]
        if kind.startswith("sentence_transformers."):  # another package's class is other code
            kind = kind.rpartition(".")[2]
        if kind == "Transformer" and place == 0 and not folder:
            _read_transformer(name, model_type, settings)
        elif kind == "Pooling" and place == 1:
            settings.pooling, pools_prompt = _read_pooling(name, folder)
        elif kind == "Normalize":
            settings.layers.append(Normalize())
        elif kind in ("Dense", "LayerNorm"):
            settings.layers.extend(read_weighted_layers(name, folder))
        else:
            raise UserError(
                f"{name} has a {kind} module in place {place}, which is not supported. "
                "Name another model."
            )
    if modules:
        _read_model(name, settings, pools_prompt)
    return settings


def has_set_length(name: str) -> bool:
    """Whether it is an export of an encoder whose `max_length` the user chose."""
    return Path(name).is_dir() and bool((read_json(name, MODEL_FILE) or {}).get(LENGTH_IS_SET))


def _read_model(name: str, settings: SentenceSettings, pools_prompt: bool) -> None:
    config = read_json(name, MODEL_FILE) or {}
    texts = {key: text for key, text in (config.pop("prompts", None) or {}).items() if text}
    default = texts.get(config.pop("default_prompt_name", ""), "")
    settings.prompts = Prompts(texts, default, pools_prompt)
    if width := config.pop("truncate_dim", None):
        settings.layers.append(Truncate(width))
    similarity = config.pop("similarity_fn_name", None) or "cosine"
    if similarity != "cosine" and not any(isinstance(x, Normalize) for x in settings.layers[-1:]):
        warn(
            f"{name} has similarity_fn_name={similarity}. The encoder gives its vectors, but "
            "towers compare them by cosine, so their ranking may differ from its own."
        )
    for key in ("__version__", "requirements", LENGTH_IS_SET):
        config.pop(key, None)
    _refuse_rest(name, MODEL_FILE, config, model_type="SentenceTransformer")


def _read_transformer(name: str, model_type: str, settings: SentenceSettings) -> None:
    config = read_json(name, file := "sentence_bert_config.json")
    if not config and model_type in OLD_NAMES:
        config = read_json(name, file := f"sentence_{model_type}_config.json")
    config = config or {}
    settings.max_length = config.pop("max_seq_length", None)
    settings.lower_case = config.pop("do_lower_case", False)
    config.pop("unpad_inputs", None)  # it changes only the speed
    modalities = config.pop("modality_config", {})
    settings.chats = "message" in modalities
    usual = OUTPUTS.get(config.pop("module_output_name", "token_embeddings"))
    if modalities and modalities.get("text") != usual:
        config["modality_config"] = modalities
    _refuse_rest(name, file, config, transformer_task="feature-extraction")


def _read_pooling(name: str, folder: str) -> tuple[list[str], bool]:
    """The poolings, and whether they include the prompt."""
    config = read_json(name, file := f"{folder}/config.json")
    flagged = [pooling for pooling, flag in POOLING_FLAGS.items() if config.pop(flag, False)]
    named = config.pop("pooling_mode", None) or flagged or "mean"
    pools_prompt = config.pop("include_prompt", True)
    for key in ("word_embedding_dimension", "embedding_dimension"):
        config.pop(key, None)
    _refuse_rest(name, file, config)
    return [named] if isinstance(named, str) else list(named), pools_prompt


def read_weighted_layers(name: str, folder: str) -> list[nn.Module]:
    """A Dense or LayerNorm module."""
    config = read_json(name, file := f"{folder}/config.json")
    layers: list[nn.Module]
    if "dimension" in config:
        layers = [nn.LayerNorm(config.pop("dimension"))]
    else:
        widths = config.pop("in_features"), config.pop("out_features")
        layers = [nn.Linear(*widths, config.pop("bias", True))]
        path = config.setdefault("activation_function", "torch.nn.Tanh")
        if path.startswith("torch.nn.") and (activation := BY_NAME.get(path.rpartition(".")[2])):
            layers.append(activation())
            del config["activation_function"]
    vector = "sentence_embedding"
    _refuse_rest(name, file, config, module_input_name=vector, module_output_name=vector)
    found = find_file(name, f"{folder}/model.safetensors", or_else=f"{folder}/pytorch_model.bin")
    weights = read_weights(found or folder)
    layers[0].load_state_dict({key.partition(".")[2]: value for key, value in weights.items()})
    return layers


def _refuse_rest(name: str, file: str, unread: dict[str, Any], **usual: Any) -> None:
    """Refuse each setting that was not read, unless it is off or has its usual value."""
    rest = [f"{key}={value}" for key, value in unread.items() if value and value != usual.get(key)]
    if rest:
        raise UserError(
            f"{name} has {', '.join(rest)} in {file}, which is not supported. Name another model, "
            "or a copy of this one without that setting."
        )
