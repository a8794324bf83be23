"""The defaults of a run that starts from pretrained weights."""

from omegaconf import DictConfig, OmegaConf

# Chosen on validation images of EuroSAT and CIFAR-10. The data's own recipe beats these.
RECIPE = {"batch_size": 64, "temperature": 0.5, "pretrained_epochs": 10}


def has_pretrained_weights(encoder: DictConfig) -> bool:
    return bool(encoder.get("pretrained") or encoder.get("weights"))


def add_pretrained_recipe(config: DictConfig) -> None:
    """Set defaults under `recipe`, if training starts from pretrained weights."""
    if {"recipe", "encoder", "init_from"} <= set(config) and (
        config.init_from or has_pretrained_weights(config.encoder)
    ):
        config.recipe = OmegaConf.merge(RECIPE, config.recipe)
