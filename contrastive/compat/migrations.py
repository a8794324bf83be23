"""Names of runs/migrate.py, for the modules that have yet to import them from there."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    return getattr(import_module("contrastive.runs.migrate"), name)
