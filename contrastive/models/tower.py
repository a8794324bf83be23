"""One side of a pairs model, and how a file describes it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from contrastive.modalities.id.encoder import IdEncoder
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.text.encoder import TextEncoder
from contrastive.modalities.vector.encoder import VectorEncoder
from contrastive.models.base import BaseEncoder
from contrastive.models.layers import describe_layers

TOWERS = ("query", "key")
ITEM_ENCODERS: dict[str, Any] = {"text": TextEncoder, "vector": VectorEncoder, "id": IdEncoder}


class Tower(nn.Module):
    """An encoder and its projector: N items -> unit vectors (N, d) in the towers' shared space.

    Items are a list of uint8 images, a list of texts or of ids, or a float matrix, as `kind` says.
    An id that training did not see gets zeros.
    """

    def __init__(self, encoder: BaseEncoder, projector: nn.Module) -> None:
        super().__init__()
        self.encoder, self.projector, self.kind = encoder, projector, encoder.kind

    def forward(self, items: Any) -> Tensor:
        vectors = normalize(self.projector(self.encoder(items)).float(), dim=1)
        if isinstance(self.encoder, IdEncoder):  # the projector's bias must not invent a vector
            seen = torch.tensor([name in self.encoder.rows for name in items])
            vectors = vectors * seen[:, None].to(vectors)
        return vectors


def describe_tower(network: Any, prefix: str) -> dict[str, Any]:
    """Describe a module with an `encoder` and a `projector` in plain values, without weights.

    `prefix` is what the module's state keys start with in the file. A part of the user's own
    design is described as None.
    """
    encoder = network.encoder
    built_in = isinstance(encoder, Encoder) or type(encoder) in ITEM_ENCODERS.values()
    return {
        "kind": encoder.kind,
        "prefix": prefix,
        "encoder": encoder.description() if built_in else None,
        "projector": describe_layers(network.projector),
    }
