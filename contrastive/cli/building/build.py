"""From a config node to an object."""

from importlib import import_module
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from contrastive.errors import UserError


def build(node: Any, /, **extra: Any) -> Any:
    """Instantiate a config node. A setting that its class refuses is the user's mistake."""
    try:
        return instantiate(node, _convert_="all", **extra)
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, UserError):
            raise cause from None
        reason = " ".join(str(error).split())
        raise UserError(f"{reason}. Check that setting's name, type and value.") from error


def import_plugins(config: Any) -> None:
    """Import the modules in `plugins`, which may define kinds of their own."""
    names = config.get("plugins") or []
    for name in [names] if isinstance(names, str) else names:
        try:
            import_module(str(name))
        except ImportError as error:
            raise UserError(
                f"Cannot import the plugin {name} ({error}). Name a module, without .py, that is "
                "installed or in the working folder."
            ) from error


def require_count(config: DictConfig, key: str, least: int, optional: bool = False) -> None:
    value: Any = OmegaConf.select(config, key)
    if not (value is None and optional) and (type(value) is not int or value < least):
        raise UserError(f"{key} must be a whole number, {least} or more, not {value!r}.")
