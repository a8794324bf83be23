"""BM25 (Robertson and Zaragoza 2009), the baseline for texts against texts."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

# A word has two letters or more. In scripts without spaces, each character counts as one.
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
WORD = rf"[{UNSPACED}]|[^\W{UNSPACED}]{{2,}}"


def bm25(documents: Iterable[str]) -> Callable[[Sequence[str]], Tensor]:
    """A function from Q queries to their scores (Q, C) for these C documents.

    It is `bm25s` with its defaults: Lucene's formula, k1 = 1.5, b = 0.75, English stop words and no
    stemming.
    """
    import bm25s  # here, as both are slow to import
    from scipy import sparse

    def tokenized(texts: Iterable[str], as_ids: bool) -> bm25s.tokenization.Tokenized:
        return bm25s.tokenize([*texts], token_pattern=WORD, return_ids=as_ids, show_progress=False)

    tokens = tokenized(documents, as_ids=True)
    vocabulary, count = dict(tokens.vocab), len(tokens.ids)
    if not any(tokens.ids):
        return lambda queries: torch.zeros(len(queries), count)
    (index := bm25s.BM25()).index(tokens, show_progress=False, create_empty_token=False)
    parts = tuple(index.scores[name] for name in ("data", "indices", "indptr"))
    weights = sparse.csr_array(parts, shape=(len(vocabulary), count))

    def scores(queries: Sequence[str]) -> Tensor:
        """One sparse product, where the library would loop over each query's words."""
        words = tokenized(queries, as_ids=False)
        known = [[vocabulary[word] for word in query if word in vocabulary] for query in words]
        columns = np.array([word for query in known for word in query], np.int64)
        ends = np.cumsum([0, *map(len, known)])
        shape = len(queries), len(vocabulary)
        counts = sparse.csr_array((np.ones(len(columns)), columns, ends), shape=shape)
        return torch.from_numpy((counts @ weights).toarray())

    return scores
