"""Contrastive representation learning with interchangeable NCE and InfoNCE heads."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from contrastive.encoders import load_encoder
    from contrastive.heads import NCE, Head, InfoNCE

__all__ = ["NCE", "Head", "InfoNCE", "load_encoder"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `contrastive --help` does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'contrastive' has no attribute {name!r}")
    part = "encoders" if name == "load_encoder" else "heads"
    return getattr(import_module(f"contrastive.{part}"), name)
