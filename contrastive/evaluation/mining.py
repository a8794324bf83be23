"""Mining hard negatives: the keys that a model ranks highest, among those that are surely wrong."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from contrastive.data.prepare import Data
from contrastive.data.splits.rules import first_copies
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_items
from contrastive.models.base import device_of
from contrastive.models.tower import Tower
from contrastive.precision import without_autocast
from contrastive.runtime.terminal import track

SCORES_AT_ONCE = 2**23


def check_mining(count: int, margin: float | None) -> None:
    if type(count) is not int or count < 1:
        raise UserError(f"negatives must be a whole number, 1 or more, not {count!r}.")
    if margin is not None and (type(margin) not in (int, float) or not 0 <= margin < 2):
        raise UserError(f"margin must be null, or a cosine from 0 to below 2, not {margin!r}.")


@torch.no_grad()
@without_autocast()
def mine_negatives(
    queries: Tensor,
    keys: Tensor,
    pairs: Tensor,
    count: int = 5,
    margin: float | None = 0.05,
    known: Tensor | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """For each pair, the rows of its `count` hardest negatives: (P, count), the hardest first.

    A key is a negative for the pair (q, p) if no pair links it to q, and
    cosine(q, key) < cosine(q, p) - margin. One that scores higher is likely a right answer that
    nobody has marked. Where fewer keys qualify, the rest is -1.

    Args:
        queries, keys: vectors (Q, D) and (K, D).
        pairs: (P, 2), the row of a query and that of its positive.
        margin: None keeps every key that is not a known positive.
        known: (E, 2), further pairs that are never negatives.

    >>> keys = torch.tensor([[1.0, 0.2], [1.0, 0.1], [1.0, 1.0], [0.0, 1.0]])
    >>> mine_negatives(torch.tensor([[1.0, 0.0]]), keys, torch.tensor([[0, 0]]), count=3).tolist()
    [[2, 3, -1]]
    """
    check_mining(count, margin)
    if not (queries.isfinite().all() and keys.sum().isfinite()):
        raise UserError("The embeddings are not finite. Train with a lower optimizer.lr.")
    keys, found = normalize(keys.to(device).float()), torch.full((len(pairs), count), -1)
    links = pairs if known is None else torch.cat([pairs, known])
    links = links[links[:, 0].argsort()]
    owners = links[:, 0].contiguous()
    blocks = pairs[:, 0].argsort().split(max(1, SCORES_AT_ONCE // max(1, len(keys))))
    for rows in track(blocks if len(pairs) else (), "Mining", len(blocks)):
        query_ids, places = pairs[rows, 0].unique(return_inverse=True)
        cosines = normalize(queries[query_ids].to(keys)) @ keys.T
        ceiling = cosines[places, pairs[rows, 1]] - (-math.inf if margin is None else margin)
        near = links[
            slice(*torch.searchsorted(owners, torch.stack([query_ids[0], query_ids[-1] + 1])))
        ]
        near = near[torch.isin(near[:, 0], query_ids)]
        cosines[torch.searchsorted(query_ids, near[:, 0].contiguous()), near[:, 1]] = -torch.inf
        cosines = cosines[places]
        best = cosines.masked_fill_(cosines >= ceiling[:, None], -torch.inf)
        values, columns = best.topk(min(count, len(keys)))
        found[rows, : values.shape[1]] = columns.where(values > -torch.inf, -1).cpu()
    return found


def mine_pairs(towers: Sequence[Tower], data: Data, count: int, margin: float | None) -> Tensor:
    """`mine_negatives` for the training pairs: (N, count) numbers in the key column, or -1.

    The candidates are the keys of the training rows and the corpus, with copies as one. Known
    positives are those of every split, and the key with the query's id. Where both columns hold the
    same things, so are a query itself and the items whose key it is.
    """
    train, as_query, as_key = data.train, *data.train.joint_numbers()
    given = train.negatives_of(torch.arange(len(train)))
    more = [train.corpus, None if train.qrels is None else train.qrels.key.numbers]
    listed = torch.cat([train.key.numbers, given, *(keys for keys in more if keys is not None)])
    queries, query_places = _distinct(train.query.numbers, as_query, len(as_query) + len(as_key))
    keys, key_places = _distinct(listed, as_key, len(query_places))

    splits = data.splits.values()
    links = torch.cat(
        [torch.stack([as_query[p.query.numbers], as_key[p.key.numbers]], 1) for p in splits]
    )
    is_alike = (
        train.query.column.kind == train.key.column.kind
        and not train.key.column.modality.is_identifier
    )
    if is_alike or towers[0] is towers[1]:
        links = torch.cat([links, links.flip(1), links[:, [0, 0]]])
    if (same := train.same_ids) is not None:
        links = torch.cat([links, torch.stack([as_query[same[0]], as_key[same[1]]], 1)])
    known = torch.stack([query_places[links[:, 0]], key_places[links[:, 1]]], 1)
    asked = embed_items(towers[0].for_side("query"), train.query.column, queries)
    offered = embed_items(towers[1].for_side("key"), train.key.column, keys)
    pairs = known[: len(train)]
    if (sources := data.table.source_rows) is not None:  # the best passage stands for its document
        order = cosine_similarity(asked[pairs[:, 0]], offered[pairs[:, 1]]).argsort(descending=True)
        pairs = pairs[order[first_copies(sources[train.rows[order]])][order.argsort()]]
    found = mine_negatives(
        asked,
        offered,
        pairs,
        count,
        margin,
        known[(known >= 0).all(1)],
        device_of(towers[1]),
    )
    return keys[found].where(found >= 0, -1)


def _distinct(numbers: Tensor, contents: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """One of `numbers` for each content, and each of `count` contents' place among them, or -1."""
    distinct, which = contents[numbers].unique(return_inverse=True)
    first = torch.zeros_like(distinct).scatter_reduce(0, which, numbers, "amin", include_self=False)
    return first, torch.full((count,), -1).index_put((distinct,), torch.arange(len(distinct)))
