"""The batches that users' own DataLoaders give, as a `PairBatch`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import PairBatch
from contrastive.errors import UserError
from contrastive.modalities.modality import modality_of


def as_pair_batch(given: Any, encoders: Sequence[Any], first_id: int) -> PairBatch:
    """From `(query, key)`, `(query, key, negatives)`, or a dict with those names.

    Equal texts and ids are one item. Images and vectors are numbered from `first_id`.
    """
    if isinstance(given, Mapping) and {"query", "key"} <= given.keys():
        given = [given[name] for name in ("query", "key", "negatives") if name in given]
    is_pair = isinstance(given, Sequence) and len(given) in (2, 3)
    if not is_pair or not all(isinstance(side, Tensor | list | tuple) for side in given):
        raise UserError(
            "A batch of pairs must be (query, key), (query, key, negatives) or a dict with those "
            f"names, each a tensor or a list of strings. Got a {type(given).__name__}. "
            "To train on single items instead, give the module views=ItemViews()."
        )
    query, key, *hard = given
    if len(query) != len(key):
        raise UserError(f"A batch has {len(query)} queries and {len(key)} keys. Give one of each.")
    if hard:
        key = _joined(key, hard[0])
    first_key = first_id + len(query) * (encoders[0] is encoders[1])  # one tower, one numbering
    (query, query_ids), (key, key_ids) = (
        modality_of(encoder.kind).identified(items, encoder, first)
        for items, encoder, first in zip((query, key), encoders, (first_id, first_key), strict=True)
    )
    count = len(query_ids)
    ids = torch.arange(first_id, first_id + count)
    return PairBatch(query, key, query_ids, key_ids[:count], ids, key_ids[count:] if hard else None)


def _joined(keys: Any, negatives: Any) -> Any:
    """The keys, then the hard negatives, of which each pair may have one or several."""
    if isinstance(negatives, Tensor) != isinstance(keys, Tensor):
        raise UserError(
            "A batch's third part is read as hard negatives, but is not of the keys' kind. "
            "Return only (query, key)."
        )
    if not isinstance(keys, Tensor):
        return [
            *keys,
            *(n for part in negatives for n in ([part] if isinstance(part, str) else part)),
        ]
    if (
        keys.shape[1:] != negatives.shape[negatives.ndim - keys.ndim + 1 :]
        or negatives.ndim < keys.ndim
    ):
        raise UserError(
            f"A batch's third part is read as hard negatives, but has shape "
            f"{tuple(negatives.shape)}, and the keys {tuple(keys.shape)}. Return only (query, key)."
        )
    return torch.cat([keys, negatives.reshape(-1, *keys.shape[1:])])
