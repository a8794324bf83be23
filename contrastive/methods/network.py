"""One tower as it trains: an encoder and its projector."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from contrastive.data.batch import Features
from contrastive.errors import UserError
from contrastive.modalities.image.encoders.small_cnn import SmallCNN
from contrastive.modalities.image.encoders.stem import patch_size
from contrastive.modalities.image.sizes import scale_size
from contrastive.models.statistics import evaluating


class Network(nn.Module):
    """Views -> the backbone's features (N, D), detached, and their projection (N, d)."""

    def __init__(self, encoder: Any, projector: nn.Module) -> None:
        super().__init__()
        self.encoder, self.projector = encoder, projector

    def forward(self, views: Tensor | Features) -> tuple[Tensor, Tensor]:
        features = views.values if isinstance(views, Features) else self.encoder.features(views)
        return features.detach(), self.projector(features)


def make_network(
    encoder: Any, projector: Callable[[int], nn.Module], sizes: Iterable[Any]
) -> tuple[Network, int, int]:
    """The network, D and d. `sizes` are those of the views, where the encoder reads images."""
    is_image = getattr(encoder, "kind", "image") == "image"
    feature_width = _feature_width(encoder, sizes) if is_image else encoder.width
    backbone = getattr(encoder, "backbone", None)
    if isinstance(backbone, SmallCNN) and (pool := backbone.projector_input()):
        network = Network(encoder, nn.Sequential(pool, projector(pool.channels)))
    else:
        network = Network(encoder, projector(feature_width))
    with torch.no_grad(), evaluating(network):
        width = network.projector(torch.zeros(2, feature_width)).shape[1]
    return network, feature_width, width


def fit_views(views: Any, encoder: Any) -> None:
    """Round the sizes that `Views` worked out to whole patches, where a ViT would refuse them."""
    for pipeline in getattr(views, "derived", ()):
        whole = scale_size(pipeline.size, 1, patch_size(encoder.backbone))
        if whole != pipeline.size:
            try:
                _feature_width(encoder, [pipeline.size])
            except UserError:
                pipeline.size = whole


def _feature_width(encoder: Any, sizes: Iterable[Any]) -> int:
    """Measure the features, which also shows whether the backbone takes the views' sizes."""
    widths = set()
    for size in sizes:
        try:
            with torch.no_grad(), evaluating(encoder):
                widths.add(encoder.features(encoder.blank(2, size)).shape[1:])
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"The encoder fails on {size} px views ({str(error).partition(chr(10))[0]}). "
                "Change data.image_size or augment.small_size, or choose another encoder."
            ) from error
    if len(widths) > 1 or len(shape := widths.pop()) != 1:
        raise UserError(
            "A backbone must map (N, 3, H, W) to (N, D), with the same D at every image size. Pool "
            "and flatten its output."
        )
    return shape[0]
