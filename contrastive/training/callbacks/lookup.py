"""How one callback finds another."""

from typing import Any, TypeVar

T = TypeVar("T")


def find_callback(trainer: Any, kind: type[T]) -> T | None:
    return next((callback for callback in trainer.callbacks if isinstance(callback, kind)), None)
