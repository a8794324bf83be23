"""Exact similarity search in a collection of embeddings."""

from contrastive.data.embeddings import Embeddings, read_embeddings
from contrastive.evaluation.nearest import closest_pairs, nearest

__all__ = ["Embeddings", "closest_pairs", "nearest", "read_embeddings"]
