"""What a user's own DataLoader gives, as a `Batch`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import Batch
from contrastive.errors import UserError
from contrastive.modality import modality_of

ID_KEYS = ("id", "index", "idx")


def item_batch(given: Any, encoder: Any, first_id: int, needs_ids: bool) -> Batch:
    """From `items`, `(items, labels)`, `(items, labels, ids)` or a dict.

    Without ids, the rows are numbered from `first_id`.
    """
    modality, labels, ids = modality_of(encoder.kind), None, None
    if isinstance(given, Mapping):
        if not (keys := given.keys() & {modality.name, "input"}):
            raise UserError(
                f"A dict batch needs the key {modality.name!r} or 'input', and has only "
                f"{list(given)}."
            )
        ids = next((given[name] for name in ID_KEYS if name in given), None)
        given, labels = given[min(keys)], given.get("label")
    elif isinstance(given, Sequence) and not all(map(modality.is_item, given)):
        given, labels, ids, *_ = *given, None, None
    items, tags = modality.identified(given, encoder, first_id)
    counted = torch.arange(first_id, first_id + len(tags))

    def is_numbers(value: Any) -> bool:
        is_column = isinstance(value, Tensor) and value.shape == counted.shape
        return is_column and not value.is_floating_point()

    if needs_ids and not is_numbers(ids):
        raise UserError(
            "The bank keeps a row for each item, so it needs stable ids, and this loader has "
            "none. Have the data set return (item, label, index), or use one of the data modules."
        )
    # Other labels, such as names or boxes, are read by nothing here.
    batch = Batch(items, torch.full_like(counted, -1), counted)
    if labels is not None and is_numbers(labels):
        batch.labels = labels.long()
    if ids is not None and is_numbers(ids):
        # Ids may repeat. The loss can look for that only on the CPU, where it costs no wait.
        batch.ids, batch.tags = ids.long(), None if ids.is_cpu else ids.long()
    return batch


def pair_batch(given: Any, encoders: Sequence[Any], first_id: int, needs_ids: bool) -> Batch:
    """From `(query, key)`, `(query, key, negatives)`, or a dict with those names.

    Equal texts and ids are one item. Images and vectors are numbered from `first_id`.
    """
    if needs_ids:
        raise UserError(
            "The bank keeps a row for each item, so it needs stable ids, and this loader has "
            "none. Use PairDataModule, or a Queue."
        )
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
    labels, negatives = torch.full_like(ids, -1), key_ids[count:] if hard else None
    keys = Batch(key, labels, ids, tags=key_ids[:count], negatives=negatives)
    return Batch(query, labels, ids, tags=query_ids, partners=keys)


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
