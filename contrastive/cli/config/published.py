"""The settings that a published model implies."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contrastive.cli.config.overrides import fits_pca, key_of
from contrastive.devices import choose_device
from contrastive.errors import UserError
from contrastive.modalities.published import published_kinds, published_scale

ON_PAIRS = ("train", "evaluate", "mine")  # the commands that build both towers
FROM_ANOTHER_START = ("pooling", "projector_width", "projector_standardize")  # under `recipe`


def model_overrides(
    command: str, name: str, config: DictConfig, given: Sequence[str]
) -> Iterator[str]:
    """Those that make `model` the encoder, or both towers. `config` is composed of its groups."""
    keys, choices = set(map(key_of, given)), config.hydra.runtime.choices
    name = name if Path(name).exists() else name.partition(",")[0]  # a sweep's first
    has_towers = (command in ON_PAIRS or fits_pca(given)) and "query" in config.data
    groups = ["query_encoder" if has_towers else "encoder"]
    if groups[0] not in choices:  # a run's own config.yaml, in which all is settled
        return
    if has_towers and len(published_kinds(name)) == 2:
        groups.append("key_encoder")
        if command == "train" and "head" not in keys:
            has_bias = getattr(published_scale(name), "bias", None) is not None
            yield f"head={'sigmoid' if has_bias else 'infonce'}"
            yield from ["head.learn_temperature=true"] * ("head.learn_temperature" not in keys)
    for group in groups:
        if (named := f"{group}.name=${{model}}") in given:  # as in the command that repeats a run
            continue
        if f"{group}.name" in keys:
            raise UserError(f"model= and {group}.name= both name a model. Drop one.")
        takes_one = "name" in config[group].keys() and config[group].get("pretrained", True)  # noqa: SIM118
        if group not in keys and not takes_one:
            yield f"{group}=transformers"
        yield named


def add_published_recipe(config: DictConfig) -> None:
    """Set defaults under `recipe`, so that training starts as the published model itself."""
    if "recipe" not in config or not OmegaConf.is_interpolation(config.projector, "hidden"):
        return
    scale, name = None, config.get("model") or _name_of_both(config)
    if name and "query" in config.data:
        with suppress(UserError):  # it is told when the model is loaded
            scale = published_scale(name)
    recipe = config.recipe
    if config.get("model") or scale:
        recipe.projector_hidden = None
        for key in FROM_ANOTHER_START:
            recipe.pop(key, None)
    if scale:
        recipe.temperature = recipe.sigmoid_temperature = scale.temperature
        if scale.bias is not None:
            recipe.sigmoid_bias = scale.bias
    if "cpu_freeze" in recipe and choose_device(config.trainer.accelerator).type == "cpu":
        has_lora = config.query_encoder.get("lora") or config.key_encoder.get("lora")
        recipe.freeze = "auto" if has_lora else recipe.cpu_freeze


def _name_of_both(config: Any) -> str | None:
    """The Hugging Face model that both towers name, where one may name it through `encoder`."""
    if "key_encoder" not in config or config.get("init_from"):
        return None
    groups = [config[f"{role}_encoder"] for role in ("query", "key")]
    groups = [group if "_target_" in group else config.encoder for group in groups]
    names = {
        OmegaConf.select(group, "name") if group.get("pretrained") else None for group in groups
    }
    is_hub = all("transformers" in group.get("_target_", "") for group in groups)
    return names.pop() if is_hub and len(names) == 1 else None
