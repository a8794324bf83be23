"""Defaults that YAML alone cannot give: those of towers, of a kind, and of pretrained weights."""

from functools import cache
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from contrastive.cli.building.build import build, import_plugins
from contrastive.cli.help import CONF, options_of

# Chosen on validation images of EuroSAT and CIFAR-10. The data's own recipe beats these.
PRETRAINED = {"batch_size": 64, "temperature": 0.5, "pretrained_epochs": 10}
OWN_TO_A_TOWER = ("image_size", "pooling")  # the recipe's are for `encoder`


@cache
def register_towers() -> None:
    """Every option of `encoder` is also one of `query_encoder` and of `key_encoder`."""
    for option in options_of("encoder"):
        settings = _encoder_settings(option)
        settings |= {key: "auto" for key in OWN_TO_A_TOWER if key in settings}
        for group in ("query_encoder", "key_encoder"):
            ConfigStore.instance().store(option, settings, group)


def modality_options(config: DictConfig) -> list[str]:
    """The options of `modality` that would suit the data, best first. They need not exist."""
    if (kind := config.data.kind) == "auto":
        from contrastive.data.sources.folder import kind_of_folder  # it loads torch

        import_plugins(config)
        if "input" in config.data:
            kind = build(config.data.source).column.kind
        else:  # some of the names are enough
            kind = kind_of_folder(config.data.root).name
    return [f"{kind}_with_positives"] * bool(config.data.get("positives")) + [kind]


def add_pretrained_recipe(config: DictConfig) -> None:
    """Set defaults under `recipe`, if training starts from pretrained weights."""
    if {"recipe", "encoder", "init_from"} <= set(config) and (
        config.init_from or config.encoder.get("pretrained") or config.encoder.get("weights")
    ):
        config.recipe = OmegaConf.merge(PRETRAINED, config.recipe)


def _encoder_settings(option: str) -> dict[str, Any]:
    file: Any = OmegaConf.to_container(OmegaConf.load(CONF / "encoder" / f"{option}.yaml"))
    listed = (name for name in file.get("defaults", []) if isinstance(name, str))
    parents = [name.partition("@")[0] for name in listed if name != "_self_"]
    parts = [*map(_encoder_settings, parents), file.get("encoder", file)]
    return {key: value for part in parts for key, value in part.items()}
