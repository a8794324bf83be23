"""Contrastive representation learning with interchangeable NCE and InfoNCE heads."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from contrastive.data.images.module import ImageDataModule
    from contrastive.data.pairs.module import PairDataModule
    from contrastive.encoders import load_encoder
    from contrastive.heads import NCE, Head, InfoNCE
    from contrastive.training.module import ContrastiveModule

__all__ = [
    "NCE",
    "ContrastiveModule",
    "Head",
    "ImageDataModule",
    "InfoNCE",
    "PairDataModule",
    "load_encoder",
]
_HOMES = {
    "ContrastiveModule": "training.module",
    "ImageDataModule": "data.images.module",
    "PairDataModule": "data.pairs.module",
    "load_encoder": "encoders",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `contrastive --help` does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'contrastive' has no attribute {name!r}")
    return getattr(import_module(f"contrastive.{_HOMES.get(name, 'heads')}"), name)
