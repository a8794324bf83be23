"""Hugging Face models: fetched by name or folder, and rebuilt from a config without a network."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.errors import UserError, import_extra
from contrastive.models.weights import HEADS, File, read_weights, refuse_misfits, without_prefix

# Settings that could name code or other files to fetch, or that say nothing of the architecture.
UNSAVED = ("auto_map", "implementation", "quantization", "name_or_path", "id2label", "label2id")
TASK_HEADS = HEADS | {"cls", "lm_head", "pooler", "pre_classifier", "score", "qa_outputs"}
INPUTS = {"image": "pixel_values", "text": "input_ids"}
SPEECH_MODELS = ("whisper", "wav2vec2", "hubert", "wavlm")  # by their model_type
# The parts of a model such as CLIP that serve only the other kind of input.
OTHER_HALF = {
    "text": ("vision_model", "visual_projection", "logit_scale", "logit_bias"),
    "image": ("text_model", "text_projection", "logit_scale", "logit_bias"),
}
LOADING = {
    "dtype": torch.float32,
    "output_loading_info": True,
    "ignore_mismatched_sizes": True,
    "use_kernels": False,  # or on a GPU, train() and eval() fetch code from the hub
}


def library() -> Any:
    return import_extra("transformers", "transformers")


def locate(name: File) -> str:
    """A folder's path with `~` expanded, or else a model's name as it is."""
    path = Path(str(name)).expanduser()
    return str(path if path.is_dir() else name)


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Silence the library's progress bars and load reports, and put its errors in a few words."""
    logging = library().logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the hub client and each model have errors of their own
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Could not load {name}: {reason} Give the name of a Hugging Face model, which is "
            "downloaded on first use, or a folder that save_pretrained wrote. Models that bring "
            "their own code are not run."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def read_json(name: str, file: str) -> Any:
    """The content of one of a model's files, or None if it has no such file."""
    path = find_file(name, file)
    return json.loads(path.read_bytes()) if path else None


def find_file(name: str, file: str, or_else: str | None = None) -> Path | None:
    """None only if the model is known to have no such file, since it may hold a setting."""
    files = [file] if or_else is None else [file, or_else]
    if Path(name).is_dir():
        return next((Path(name, each) for each in files if Path(name, each).is_file()), None)
    hub, unknown = import_extra("huggingface_hub", "transformers"), None
    config = hub.try_to_load_from_cache(name, "config.json")
    snapshot = Path(config).parent if isinstance(config, str) else None
    for each in files:
        try:
            return Path(hub.hf_hub_download(name, each))
        except hub.errors.LocalEntryNotFoundError as error:
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                _record_absence(snapshot, each)
            elif hub.try_to_load_from_cache(name, each) is None:  # else it is recorded as absent
                unknown = each
        except hub.errors.EntryNotFoundError:
            continue
    if unknown is None:
        return None
    remedy = "Run this once with a network connection"
    if snapshot:
        remedy += f", or name the folder {snapshot} to use only what is cached"
    raise UserError(
        f"The Hugging Face Hub cannot be reached, and the cache does not say whether {name} has "
        f"a {unknown}, which could change its vectors. {remedy}."
    )


def refuse_own_code(name: str, settings: dict[str, Any], file: str) -> None:
    """The library would put its own class of that type in the place of the model's."""
    if settings.get("auto_map"):
        raise UserError(
            f"{name} brings its own code (auto_map in {file}), which is never run. Name another "
            "model or, if the class in transformers is the same, a copy without auto_map."
        )


def load_model(name: str, kind: str, pretrained: bool, weights: File | None) -> Any:
    """The float32 base model, with the hub's weights, a file's, or new ones."""
    config = read_config(name)
    if not pretrained and weights is None:
        return _trimmed(_new_model(config, kind), kind, name)
    if weights is None:
        loader = _auto_class(config, kind)
        model, report = loader.from_pretrained(name, trust_remote_code=False, **LOADING)
    else:  # through the library, which knows the names that its keys had in older versions
        empty = _new_model(config, kind)
        given = without_prefix(read_weights(weights), empty.state_dict())
        model, report = type(empty).from_pretrained(
            None, config=config, state_dict=given, **LOADING
        )
    if getattr(model, "_hf_peft_config_loaded", False):
        raise UserError(
            f"{name} has an adapter_config.json, which is not supported. Merge the adapter with "
            "peft's merge_and_unload, and name the folder that you save the result in."
        )
    used = _trimmed(model, kind, name).state_dict().keys()
    unexpected = report["unexpected_keys"] if weights else []
    refuse_misfits(
        weights or name,
        missing=used & set(report["missing_keys"]),
        unexpected={key for key in unexpected if not TASK_HEADS & set(key.split(".")[:2])},
        misshapen={key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]},
    )
    return model


def describe_model(model: Any) -> dict[str, Any]:
    """The model's config, as plain values."""
    return _plain(json.loads(model.config.to_json_string(use_diff=False)))


def rebuild_model(config: dict[str, Any], kind: str) -> Any:
    """What `describe_model` described, with new weights. Only the library's own code runs."""
    name = config["model_type"]
    with fetching(name):
        return _trimmed(
            _new_model(library().AutoConfig.for_model(**_plain(config)), kind), kind, name
        )


def rename_old_keys(holder: nn.Module, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Before `holder.model` loads weights, give them the names of this version of transformers."""
    model, prefix = holder.get_submodule("model"), f"{prefix}model."
    given = {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}
    wanted = model.state_dict().keys()
    if not (wanted - given.keys() and given.keys() - wanted):
        return
    with fetching(type(model).__name__), torch.random.fork_rng(devices=[]):
        converted, report = type(model).from_pretrained(  # type: ignore[attr-defined]
            None, config=copy.deepcopy(model.config), state_dict=dict(given), **LOADING
        )
    if report["unexpected_keys"] or report["mismatched_keys"] or wanted & {*report["missing_keys"]}:
        return  # they are another model's, which the caller will report
    for key in given:
        del weights[prefix + key]
    weights.update({prefix + k: w for k, w in converted.state_dict().items() if k in wanted})


def is_static(name: str) -> bool:
    """Whether it is a table of token vectors, as sentence-transformers and model2vec save one."""
    if modules := read_json(name, "modules.json"):
        return bool(modules[0]["type"].endswith(".StaticEmbedding"))
    return (read_json(name, "config.json") or {}).get("model_type") == "model2vec"


def is_cross_encoder(name: str) -> bool:
    """Whether it was trained to score two texts that it reads together."""
    if modules := read_json(name, "modules.json"):
        settings = read_json(name, "config_sentence_transformers.json") or {}
        if settings.get("model_type") == "CrossEncoder":
            return True
        if any(module["type"].endswith(".Pooling") for module in modules):
            return False
    config = read_json(name, "config.json") or {}
    if not any(one.endswith("SequenceClassification") for one in config.get("architectures") or ()):
        return False
    labels = [str(label).lower() for label in config.get("id2label", {}).values()]
    is_marked = {"sentence_transformers", "sbert_ce_default_activation_function"} & config.keys()
    return bool(is_marked) or len(labels) == 1 or "entailment" in labels


def kinds_of(name: str) -> list[str]:
    """What a model reads, from its config alone."""
    if is_static(name):
        return ["text"]
    if (config := read_config(name)).model_type in SPEECH_MODELS:
        return ["audio"]
    model = library().MODEL_MAPPING[type(config)]
    model = model[0] if isinstance(model, tuple) else model
    if has_two_towers(model):
        return list(INPUTS)
    if kinds := [
        kind for kind, main_input in INPUTS.items() if main_input == model.main_input_name
    ]:
        return kinds
    raise UserError(
        f"{name} reads neither texts nor images, and is none of the speech models "
        f"{', '.join(SPEECH_MODELS)}. Name another."
    )


def last_linear(model: Any, kind: str) -> Any:
    """The projection that ends one half of CLIP or SigLIP. SigLIP's image half has none."""
    path = {"text": ("text_projection", "text_model.head"), "image": ("visual_projection",)}[kind]
    layers = dict(model.named_modules())
    return next((layers[name] for name in path if type(layers.get(name)) is torch.nn.Linear), None)


def has_two_towers(model: Any) -> bool:
    return hasattr(model, "get_text_features") and hasattr(model, "get_image_features")


def _record_absence(snapshot: Path | None, file: str) -> None:
    """As the hub's client does, except after a mirror's 404, which lacks the Hub's headers."""
    if snapshot:
        marker = snapshot.parents[1] / ".no_exist" / snapshot.name / file
        with suppress(OSError):  # the cache may be read-only
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def read_config(name: str) -> Any:
    transformers = library()
    settings = transformers.PretrainedConfig.get_config_dict(name)[0]
    refuse_own_code(name, settings, "config.json")
    if settings.get("quantization_config"):
        raise UserError(
            f"{name} has a quantization_config, which is not supported. Name the model that it "
            "was made from."
        )
    return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def _auto_class(config: Any, kind: str) -> Any:
    transformers = library()
    if kind == "text" and type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
        return transformers.AutoModelForTextEncoding  # of T5, the encoder alone
    return transformers.AutoModel


def _new_model(config: Any, kind: str) -> Any:
    loader = _auto_class(config, kind)
    return loader.from_config(config, dtype=torch.float32, trust_remote_code=False)


def _trimmed(model: Any, kind: str, name: str) -> Any:
    """Without the parameters that would get no gradient, which DDP refuses."""
    if kind == "audio":
        if model.config.model_type not in SPEECH_MODELS:
            raise UserError(
                f"{name} is not a model for sounds. Choose one of the types "
                f"{', '.join(SPEECH_MODELS)}."
            )
        for part in ("decoder", "adapter", "masked_spec_embed"):
            setattr(model, part, None)
        model.config.decoder_layers = 0  # so that `rebuild_model` does not make them
    elif has_two_towers(model):
        for part in OTHER_HALF[kind]:
            if hasattr(model, part):
                setattr(model, part, None)
    elif model.main_input_name != INPUTS[kind]:
        raise UserError(
            f"{name} is not a model for {kind}s. Choose one that is, or correct data.query_kind or "
            "data.key_kind."
        )
    elif hasattr(getattr(model, "pooler", None), "dense"):  # left from a pretraining task, or new
        model.pooler = None
    for key, parameter in model.named_parameters():
        if key.endswith("mask_token"):
            parameter.requires_grad_(False)
    return model.train()


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _plain(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not any(word in key for word in UNSAVED)
    }
