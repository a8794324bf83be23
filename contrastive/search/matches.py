"""The result of a search as a table, with the match probabilities that its run fitted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from contrastive.data.embeddings import Embeddings
from contrastive.data.split import ROLES
from contrastive.errors import UserError
from contrastive.evaluation.matching import RIVALS, MatchModel, is_far_off
from contrastive.evaluation.nearest import (
    ROUNDING,
    check_top,
    closest_pairs,
    nearest,
    nearest_pairs,
)
from contrastive.reports.results import section
from contrastive.runs.checkpoints import run_of
from contrastive.runs.run_folder import RunFolder

HEADER = ("query", "match", "similarity")
WITH_PROBABILITY = (*HEADER, "probability")
TOP_MATCHES, MAX_PAIRS = 10, 1_000_000
FEW_QUERIES = 100


@dataclass(frozen=True)
class Matches:
    """P matches, by query and then best first. Without `queries`, pairs within the collection."""

    collection: Embeddings
    queries: Embeddings | None
    pairs: Tensor  # (P, 2), the row of a query and that of its match
    similarities: Tensor  # (P,) cosines
    warnings: tuple[str, ...] = ()
    probabilities: Tensor | None = None  # (P,) that each match is right

    @property
    def unanswered(self) -> int:
        """How many queries are left without a match."""
        return len(self.queries.names) - len(self.pairs[:, 0].unique()) if self.queries else 0

    def table(self) -> Iterator[tuple[object, ...]]:
        yield HEADER if self.probabilities is None else WITH_PROBABILITY
        queries = self.queries or self.collection
        numbers = [
            column.numpy()
            for column in (self.similarities, self.probabilities)
            if column is not None
        ]
        for (query, match), *values in zip(self.pairs.numpy(), *numbers, strict=True):
            yield (
                queries.name(query),
                self.collection.name(match),
                *(round(float(v), 6) for v in values),
            )


def find_matches(
    collection: Embeddings,
    queries: Embeddings | None = None,
    top: int | None = None,
    min_similarity: float | None = None,
    nearest_only: bool = False,
    device: torch.device | None = None,
    model: MatchModel | None = None,
    min_probability: float | None = None,
) -> Matches:
    """Each query's `top` nearest rows or, without queries, the collection's `top` closest pairs.

    By default that is 10 rows, or up to a million pairs: those above `min_similarity`, or else each
    row with its nearest neighbour, as `nearest_only` always has it. A `model` gives each query's
    matches their probabilities.
    """
    least = 0 if min_probability is None else min_probability
    if type(least) not in (int, float) or not 0 <= least <= 1:
        raise UserError(
            f"min_probability is {min_probability!r}. Use one from 0 to 1, such as 0.5."
        )
    if min_probability is not None and not (queries and model):
        raise UserError(
            "min_probability needs query= and checkpoint=RUN, where RUN is the folder of a run "
            "with validation pairs whose probabilities held on its test pairs, and its other tower "
            "encoded the collection. Or use min_similarity."
        )
    has_bar = min_similarity is not None
    if has_bar and not (isinstance(min_similarity, int | float) and -1 <= min_similarity <= 1):
        raise UserError(f"min_similarity is {min_similarity!r}. Use a cosine, such as 0.95.")
    bar = -1 if min_similarity is None else min_similarity - ROUNDING
    if top is None:
        top, nearest_only = TOP_MATCHES if queries else MAX_PAIRS, nearest_only or not has_bar
    check_top(top)
    if any(one.vectors.dtype == np.uint8 for one in (collection, queries) if one):
        raise UserError(
            "These vectors are bytes, whose cosines may mean nothing. If they are packed bits, "
            "search np.unpackbits(vectors, axis=1) * 2.0 - 1. If they are values, save them as "
            "float32."
        )
    if queries:
        wanted = max(top, RIVALS) if model else top
        cosines, rows = nearest(queries.vectors, collection.vectors, wanted, device)
        chances = model(cosines) if model else torch.ones_like(cosines)
        kept = (cosines >= bar) & (chances >= least) & (torch.arange(rows.shape[1]) < top)
        pairs = torch.stack([kept.nonzero()[:, 0], rows[kept]], dim=1)
        known = chances[kept] if model else None
        return Matches(collection, queries, pairs, cosines[kept], (), known)
    if nearest_only:
        cosines, pairs = nearest_pairs(collection.vectors, device)
        cosines, pairs = cosines[cosines >= bar][:top], pairs[cosines >= bar][:top]
    else:
        cosines, pairs = closest_pairs(collection.vectors, top, min_similarity, device)
    warnings = _crowding(pairs, len(collection.names))
    if len(pairs) == top < math.comb(len(collection.names), 2):
        warnings.append(
            f"Only the {top:,} closest pairs are listed, down to a similarity of "
            f"{cosines[-1]:.4f}. Raise top= for more."
        )
    return Matches(collection, None, pairs, cosines, tuple(warnings))


def _crowding(pairs: Tensor, size: int) -> list[str]:
    """A warning if a small part of the collection makes nearly all the pairs."""
    items = len(pairs.unique())
    if len(pairs) <= 3 * items or 2 * items > size:
        return []
    return [
        f"These {len(pairs):,} pairs are among only {items:,} items, which are very similar and "
        "may hide other duplicates. nearest_only=true lists only each item's nearest neighbour."
    ]


def saved_match_model(
    path: str, asker: str | None, searched: str | None
) -> tuple[MatchModel, list[str]] | None:
    """The model of the run whose chosen weights `path` names, and any doubts about it.

    Args:
        asker, searched: the towers of the queries and of the collection, where they are known.
    """
    run = run_of(Path(path))
    if run is None or (asker is not None and asker == searched):
        return None
    order = ROLES[::-1] if asker == "key" or searched == "query" else ROLES
    summary = RunFolder(run).read_summary()
    direction = "_to_".join(order)
    saved = section(section(summary, "match_probability"), direction)
    if not saved or is_far_off(summary, direction):
        return None
    try:
        bias, *weights = map(float, saved["weights"])
        model, count = (
            MatchModel([bias, *weights], float(saved["temperature"])),
            int(saved["queries"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{run}/summary.json is damaged. Restore it from a copy.") from error
    rough = (
        f"The probabilities are rough: they were fitted on only {count} validation queries. "
        "A larger data.validation_fraction in training would give more."
    )
    return model, [rough] if count < FEW_QUERIES else []
