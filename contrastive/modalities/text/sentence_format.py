"""Reading what a sentence-transformers model adds to a Hugging Face one."""

from dataclasses import dataclass, field
from typing import Any

from torch import nn

from contrastive.errors import UserError
from contrastive.models.huggingface import find_file, read_json
from contrastive.models.layers import BY_NAME, Normalize
from contrastive.models.weights import read_weights

# The flag for each pooling in a Pooling module's config, in the order of concatenation.
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass
class SentenceSettings:
    pooling: list[str] = field(default_factory=list)
    layers: nn.Sequential = field(default_factory=nn.Sequential)  # after pooling
    max_length: int | None = None
    lower_case: bool = False


def read_sentence_settings(name: str) -> SentenceSettings:
    """All empty for a model that sentence-transformers did not save."""
    settings = SentenceSettings()
    for module in read_json(name, "modules.json") or []:
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Transformer":
            config = read_json(name, "sentence_bert_config.json") or {}
            settings.max_length = config.get("max_seq_length")
            settings.lower_case = config.get("do_lower_case", False)
        elif kind == "Pooling":
            settings.pooling = _pooling(read_json(name, f"{folder}/config.json"))
        elif kind == "Normalize":
            settings.layers.append(Normalize())
        elif kind in ("Dense", "LayerNorm"):
            settings.layers.extend(_weighted_layers(name, folder))
        else:
            raise UserError(
                f"{name} has a {kind} module, which is not supported. Name another model."
            )
    return settings


def _pooling(config: dict[str, Any]) -> list[str]:
    flagged = [pooling for pooling, flag in POOLING_FLAGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged
    return [named] if isinstance(named, str) else list(named)


def _weighted_layers(name: str, folder: str) -> list[nn.Module]:
    config = read_json(name, f"{folder}/config.json")
    layers: list[nn.Module]
    if "dimension" in config:
        layers = [nn.LayerNorm(config["dimension"])]
    else:
        activation = config.get("activation_function", "Tanh").rpartition(".")[2]
        if activation not in BY_NAME or config.get("use_residual"):
            raise UserError(f"The layer {folder} of {name} is not supported. Name another model.")
        linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
        layers = [linear, BY_NAME[activation]()]
    file = find_file(name, f"{folder}/model.safetensors")
    weights = read_weights(file or find_file(name, f"{folder}/pytorch_model.bin") or folder)
    layers[0].load_state_dict({key.partition(".")[2]: value for key, value in weights.items()})
    return layers
