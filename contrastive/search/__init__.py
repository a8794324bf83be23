"""Exact similarity search in a collection of embeddings."""

from contrastive.search.embeddings import Embeddings, read_embeddings
from contrastive.search.exact import closest_pairs, nearest

__all__ = ["Embeddings", "closest_pairs", "nearest", "read_embeddings"]
