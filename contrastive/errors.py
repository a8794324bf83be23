"""The error that the command line shows without a traceback."""

from importlib import import_module
from types import ModuleType


class UserError(ValueError):
    """Something the user can mend. The message names the cause and the remedy."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs {module}, which did not import ({error}). "
            f'Install it with: pip install "contrastive-nce[{extra}]"'
        ) from error
