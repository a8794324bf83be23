"""A linear model of TF-IDF weights, the baseline for texts that needs no network."""

import re
from itertools import pairwise
from typing import TYPE_CHECKING

from contrastive.modality import Estimator, Problem

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han: a token a character
TOKEN = re.compile(rf"[^\W{UNSPACED}]+|\S")
MOST_CHARACTERS, MOST_TERMS = 5_000, 50_000
MOST_OUTPUTS = 500  # each is one more fit to all the texts


def tfidf() -> Estimator:
    """Of words and pairs of words, under a linear SVM or ridge regression."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    inputs = TfidfVectorizer(analyzer=_terms, max_features=MOST_TERMS, sublinear_tf=True)
    return Estimator(inputs, _linear)


def _terms(text: str) -> list[str]:
    tokens = TOKEN.findall(text[:MOST_CHARACTERS].casefold())
    return [*tokens, *map(" ".join, pairwise(tokens))]


def _linear(problem: Problem) -> "BaseEstimator | None":
    from sklearn.linear_model import Ridge
    from sklearn.svm import LinearSVC

    if problem.outputs > MOST_OUTPUTS:
        return None
    return Ridge() if problem.task == "regression" else LinearSVC(tol=0.01, random_state=0)
