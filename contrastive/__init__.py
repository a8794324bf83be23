"""Contrastive representation learning with interchangeable NCE and InfoNCE heads."""

from typing import TYPE_CHECKING

from contrastive.lazy import on_first_use

if TYPE_CHECKING:
    from contrastive.data.module import PairDataModule, TableDataModule
    from contrastive.heads import NCE, Head, InfoNCE
    from contrastive.modalities.image.module import ImageDataModule
    from contrastive.modality import Modality
    from contrastive.models.loading import load_encoder
    from contrastive.training.module import ContrastiveModule
    from contrastive.training.teacher import Teacher

__all__ = [
    "NCE",
    "ContrastiveModule",
    "Head",
    "ImageDataModule",
    "InfoNCE",
    "Modality",
    "PairDataModule",
    "TableDataModule",
    "Teacher",
    "load_encoder",
]

# Imported on first use, so that `contrastive --help` does not wait for torch.
__getattr__ = on_first_use(
    __name__,
    {
        **dict.fromkeys(("NCE", "Head", "InfoNCE"), "heads"),
        "ContrastiveModule": "training.module",
        "ImageDataModule": "modalities.image.module",
        "PairDataModule": "data.module",
        "Modality": "modality",
        "TableDataModule": "data.module",
        "Teacher": "training.teacher",
        "load_encoder": "models.loading",
    },
)
