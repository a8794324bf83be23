"""Writing a text tower as a folder that sentence-transformers loads."""

import copy
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modalities.text.encoder import TextEncoder
from contrastive.modalities.text.sentence_format import LENGTH_IS_SET, MODEL_FILE, POOLING_FLAGS
from contrastive.modalities.text.static import TABLE_KEY, StaticEncoder
from contrastive.modalities.text.tokenizer import special_ids
from contrastive.models.layers import ACTIVATIONS, Adapter, Normalize, Truncate, flatten_layers
from contrastive.runs.outputs import exported_folder

Module = tuple[str, dict[str, Any], dict[str, Tensor]]  # its class's name, config and weights


def export_sentence_model(
    encoder: TextEncoder | StaticEncoder, projector: nn.Module, path: Path
) -> None:
    """Write the folder. It replaces only the files of an earlier export."""
    with exported_folder(path, started_from=encoder.name) as folder:
        if isinstance(encoder, StaticEncoder):
            _write_static(encoder, projector, folder)
        else:
            _write(encoder, projector, folder)


def _write_static(encoder: StaticEncoder, projector: nn.Module, folder: Path) -> None:
    tokenizer = copy.deepcopy(encoder.tokenizer)
    tokenizer.enable_truncation(encoder.max_length)
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file({TABLE_KEY: encoder.backbone.weight.detach().cpu()}, folder / "model.safetensors")
    layers = [*encoder.layers, *flatten_layers(projector), Normalize()]
    _write_modules(folder, "StaticEmbedding", _as_modules(layers, encoder.backbone.embedding_dim))
    _write_json(folder / MODEL_FILE, _model_settings(encoder))


def _write(encoder: TextEncoder, projector: nn.Module, folder: Path) -> None:
    transformers, backbone = huggingface.library(), encoder.backbone
    model, pooling = backbone.model, backbone.pooling
    layers = [*flatten_layers(backbone.layers), *flatten_layers(projector), Normalize()]
    if huggingface.has_two_towers(model):
        if model.config.model_type != "clip":
            raise UserError(
                "sentence-transformers cannot run only the text encoder of a "
                f"{model.config.model_type} model. Export to a .safetensors file, which "
                "load_encoder reads."
            )
        if not pooling:  # CLIP reads its vector at the end-of-text token
            pooling, layers = ["lasttoken"], [model.text_projection, *layers]
        half, model = model.text_model, transformers.CLIPTextModel(model.config.text_config)
        getattr(model, "text_model", model).load_state_dict(half.state_dict())

    with huggingface.fetching(encoder.name):
        model.save_pretrained(folder)
        save_tokenizer(encoder, folder)

    # The older names and flags, which every version of sentence-transformers reads.
    flags = {flag: name in pooling for name, flag in POOLING_FLAGS.items()}
    if pooling != [name for name in POOLING_FLAGS if name in pooling]:  # flags give no order
        flags = {"pooling_mode": pooling}  # type: ignore[dict-item]
    if not encoder.prompts.pooled:
        flags["include_prompt"] = False
    pooler: Module = ("Pooling", {"word_embedding_dimension": model.config.hidden_size} | flags, {})
    modules = [pooler, *_as_modules(layers, model.config.hidden_size * len(pooling))]
    _write_modules(folder, "Transformer", modules)
    _write_json(folder / "sentence_bert_config.json", {"max_seq_length": encoder.max_length})
    _write_json(folder / MODEL_FILE, _model_settings(encoder) | _prompts(encoder))


def _model_settings(encoder: TextEncoder | StaticEncoder) -> dict[str, object]:
    return {"similarity_fn_name": "cosine"} | (
        {LENGTH_IS_SET: True} if encoder.is_length_set else {}
    )


def _write_modules(folder: Path, first: str, modules: Iterable[Module]) -> None:
    """`first` is the class of the module whose files are in `folder` itself."""
    listed = [{"idx": 0, "name": "0", "path": "", "type": f"sentence_transformers.models.{first}"}]
    for place, (kind, config, weights) in enumerate(modules, 1):
        subfolder = folder / f"{place}_{kind}"
        subfolder.mkdir()
        if config:
            _write_json(subfolder / "config.json", config)
        if weights:
            plain = {key: value.detach().cpu().contiguous() for key, value in weights.items()}
            save_file(plain, subfolder / "model.safetensors")
        module_type = f"sentence_transformers.models.{kind}"
        listed.append(
            {"idx": place, "name": str(place), "path": subfolder.name, "type": module_type}
        )
    _write_json(folder / "modules.json", listed)


def save_tokenizer(encoder: TextEncoder, folder: Path) -> None:
    tokenizer = copy.deepcopy(encoder.tokenizer)
    tokenizer.no_truncation()
    has_mask = not encoder.backbone.model.config.model_type.startswith("siglip")
    huggingface.library().PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        **_special_tokens(encoder),
        padding_side="right",
        truncation_side=encoder.tokenizer.truncation["direction"],
        model_max_length=encoder.max_length,
        model_input_names=["input_ids", "attention_mask"] if has_mask else ["input_ids"],
    ).save_pretrained(folder)
    # transformers 4, which many programs still serve with, knows the class only by this name.
    config = json.loads((file := folder / "tokenizer_config.json").read_bytes())
    _write_json(file, config | {"tokenizer_class": "PreTrainedTokenizerFast"})


def _special_tokens(encoder: TextEncoder) -> dict[str, str]:
    """The tokenizer's own, with one to pad with. An ordinary token would be split from words."""
    tokenizer, pad_id = encoder.tokenizer, encoder.backbone.pad_id
    if not (special := special_ids(tokenizer)):
        raise UserError(
            "sentence-transformers needs a special token to pad with, and this tokenizer has none. "
            "Export to a .safetensors file, which load_encoder reads."
        )
    pad_token = tokenizer.id_to_token(pad_id if pad_id in special else special[0])
    return {"pad_token": pad_token} | encoder.special_tokens


def _prompts(encoder: TextEncoder) -> dict[str, Any]:
    """Each side's under the name that its method looks for, and this tower's as the default."""
    named = encoder.prompts.with_sides().named
    default = next((name for name, text in named.items() if text == encoder.prompt), "default")
    if not encoder.prompt:
        return {"prompts": named}
    return {"prompts": named | {default: encoder.prompt}, "default_prompt_name": default}


def _as_modules(layers: list[nn.Module], width: int) -> Iterator[Module]:
    """Linear layers, with the BatchNorm and activation after each, become Dense modules."""
    layers = [layer for layer in layers if not isinstance(layer, nn.Dropout | nn.Identity)]
    while layers:
        layer = layers[0]
        if isinstance(layer, Normalize):
            while layers and isinstance(layers[0], Normalize):
                layers.pop(0)
            yield "Normalize", {}, {}
        elif isinstance(layer, nn.LayerNorm) and layer.eps == 1e-5:
            layers.pop(0)
            plain = nn.LayerNorm(width).state_dict() | layer.state_dict()
            yield "LayerNorm", {"dimension": width}, {f"norm.{k}": v for k, v in plain.items()}
        else:
            dense = _take_dense(layers, width)
            width = dense[1]["out_features"]
            yield dense


def _take_dense(layers: list[nn.Module], width: int) -> Module:
    """Remove [linear], [BatchNorm], [activation] from the front, and fold them into one module."""
    count, weight, bias = len(layers), torch.eye(width), torch.zeros(width)
    if isinstance(linear := layers[0], nn.Linear):
        layers.pop(0)
        weight = linear.weight.cpu()
        bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.cpu()
    elif isinstance(linear, Adapter):
        layers.pop(0)
        weight = linear.matrix().cpu()
    elif isinstance(linear, Truncate):
        layers.pop(0)
        weight, bias = weight[: linear.width], bias[: linear.width]
    norm: Any = layers[0]
    if isinstance(norm, nn.BatchNorm1d | nn.SyncBatchNorm) and norm.track_running_stats:
        norm = copy.deepcopy(layers.pop(0)).cpu()
        gain, shift = (norm.weight, norm.bias) if norm.affine else (1, 0)
        scale = gain / (norm.running_var + norm.eps).sqrt()
        weight, bias = scale[:, None] * weight, scale * (bias - norm.running_mean) + shift
    activation: type[nn.Module] = nn.Identity
    if type(layers[0]) in ACTIVATIONS and getattr(layers[0], "approximate", "none") == "none":
        activation = type(layers.pop(0))
    if len(layers) == count:
        raise UserError(
            f"sentence-transformers has no module for the projector's {layers[0]}. "
            "Export to a .safetensors file, which load_encoder reads."
        )
    config = {
        "in_features": width,
        "out_features": len(weight),
        "bias": True,
        "activation_function": f"{activation.__module__}.{activation.__name__}",
    }
    return "Dense", config, {"linear.weight": weight, "linear.bias": bias}


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2))
