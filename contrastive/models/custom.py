"""A module of the user's own as a tower's encoder."""

from typing import Any

from torch import Tensor, nn

from contrastive.models.base import ItemEncoder


class CustomEncoder(ItemEncoder):
    """`backbone(items)` -> (N, width), for items just as the loader gives them.

    Args:
        width: by default the backbone's own `width`, or else that of its last layer.
    """

    kind = "custom"

    def __init__(self, backbone: nn.Module, width: int | None = None) -> None:
        super().__init__()
        names = ("out_features", "embedding_dim", "out_channels")
        found = [getattr(m, name) for m in backbone.modules() for name in names if hasattr(m, name)]
        self.backbone = backbone
        self.width = width or getattr(backbone, "width", found[-1] if found else 1)

    def prepare(self, items: Any) -> Any:
        return items

    def forward(self, items: Any) -> Tensor:
        return self.backbone(items)
