"""Pairings: which rows are anchors and which their targets. A method is a YAML file over these."""

from contrastive.methods.embeddings import Embeddings
from contrastive.methods.outputs import Outputs
from contrastive.methods.paired import Paired
from contrastive.methods.pairings import AllViews, NearestNeighbour, OwnBankRow, Pairing, QueryKey

__all__ = [
    "AllViews",
    "Embeddings",
    "NearestNeighbour",
    "Outputs",
    "OwnBankRow",
    "Paired",
    "Pairing",
    "QueryKey",
]
