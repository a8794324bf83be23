"""What a user's own DataLoader gives, as a `Batch`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import Batch, Items
from contrastive.errors import UserError
from contrastive.modality import modality_of
from contrastive.models.base import BaseEncoder
from contrastive.seeds import derive_seed

HASH_BITS = 48  # which leaves room for a view's number in an int64
ID_KEYS = ("id", "index", "idx")
PAIR_KEYS = ("query", "key", "negatives")


def item_batch(
    given: Any, encoder: BaseEncoder, first_id: int, needs_ids: bool, needs_labels: bool
) -> Batch:
    """From `items`, `(items, labels)`, `(items, labels, ids)` or a dict. The rest are `extras`.

    Without ids, the rows are numbered from `first_id`.
    """
    modality, labels, ids = modality_of(encoder.kind), None, None
    extras: dict[str | int, object] = {}
    if isinstance(given, Mapping):
        if not (keys := given.keys() & {modality.name, "input"}):
            raise UserError(
                f"A dict batch needs the key {modality.name!r} or 'input', and has only "
                f"{list(given)}."
            )
        ids = next((given[name] for name in ID_KEYS if name in given), None)
        extras = {name: field for name, field in given.items() if name != min(keys)}
        given, labels = given[min(keys)], given.get("label")
    elif isinstance(given, Sequence) and not all(map(encoder.is_item, given)):
        extras = dict(enumerate(given[1:], 1))
        given, labels, ids, *_ = *given, None, None
    items, tags = _identified(given, encoder, first_id)
    counted = torch.arange(first_id, first_id + len(tags))
    has_ids = isinstance(ids, Tensor) and ids.shape == counted.shape and not ids.is_floating_point()
    if needs_ids and not has_ids:
        raise UserError(
            "The bank keeps a row for each item, so it needs stable ids, and this loader has "
            "none. Have the data set return (item, label, index), or use one of the data modules."
        )
    batch = Batch(items, torch.full_like(counted, -1), counted, extras)
    if (classes := _classes(labels, len(counted), needs_labels)) is not None:
        batch.labels = classes
    elif needs_labels:
        found = f"shape {tuple(labels.shape)}" if isinstance(labels, Tensor) else type(labels)
        raise UserError(
            "This method needs one class for each item: a whole number, a name or a one-hot row. "
            + (
                "The loader gives no labels. "
                if labels is None
                else f"Its labels ({found}) are not. "
            )
            + "Have the data set return (item, class), or choose a method without labels."
        )
    if ids is not None and has_ids:
        # Ids may repeat. The loss can look for that only on the CPU, where it costs no wait.
        batch.ids, batch.tags = ids.long(), None if ids.is_cpu else ids.long()
    return batch


def _classes(labels: object, count: int, are_needed: bool) -> Tensor | None:
    """(N,) class numbers, -1 where there is none; None if the labels are not of classes."""
    if isinstance(labels, list | tuple) and len(labels) == count:
        if not (are_needed and all(isinstance(name, str) for name in labels)):
            return None
        # The same number for a name in every batch and process, so that a queue can compare them.
        return torch.tensor([derive_seed(0, name) % 2**40 if name else -1 for name in labels])
    if not isinstance(labels, Tensor) or labels.shape[:1] != (count,):
        return None
    rows = labels.reshape(count, -1)
    if rows.shape[1] == 1 and not rows.is_floating_point():
        return rows[:, 0].long()
    if not are_needed:  # looking at the values would wait for the device
        return None
    if rows.shape[1] == 1:
        values = rows[:, 0].nan_to_num(-1)
        return values.long() if torch.equal(values, values.round()) else None
    is_one_hot = ((rows == 0) | (rows == 1)).all() and (rows.sum(1) <= 1).all()
    return torch.where(rows.any(1), rows.byte().argmax(1), -1) if is_one_hot else None


def pair_batch(
    given: Any, encoders: Sequence[BaseEncoder], first_id: int, needs_ids: bool, reads_extras: bool
) -> Batch:
    """From `(query, key)`, `(query, key, negatives)`, or a dict with those names.

    Equal texts and ids are one item. Images and vectors are numbered from `first_id`. A dict's
    other fields are `extras`, and so are a tuple's if the module `reads_extras`.
    """
    if needs_ids:
        raise UserError(
            "The bank keeps a row for each item, so it needs stable ids, and this loader has "
            "none. Use PairDataModule, or a Queue."
        )
    extras: dict[str | int, object] = {}
    if isinstance(given, Mapping) and {"query", "key"} <= given.keys():
        extras = {name: field for name, field in given.items() if name not in PAIR_KEYS}
        given = [given[name] for name in PAIR_KEYS if name in given]
    elif reads_extras and isinstance(given, list | tuple) and len(given) > 2:
        first = 3 if _are_negatives(given[1], given[2]) else 2
        given, extras = given[:first], dict(enumerate(given[first:], first))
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
        _identified(items, encoder, first)
        for items, encoder, first in zip((query, key), encoders, (first_id, first_key), strict=True)
    )
    count = len(query_ids)
    ids = torch.arange(first_id, first_id + count)
    labels, negatives = torch.full_like(ids, -1), key_ids[count:] if hard else None
    keys = Batch(key, labels, ids, tags=key_ids[:count], negatives=negatives)
    return Batch(query, labels, ids, extras, tags=query_ids, partners=keys)


def _are_negatives(keys: object, third: object) -> bool:
    """Whether a batch's third part is like its keys, with one or several for each pair."""
    if not (isinstance(keys, Tensor) and isinstance(third, Tensor)):
        return isinstance(keys, list | tuple) and isinstance(third, list | tuple)
    return third.ndim >= keys.ndim and keys.shape[1:] == third.shape[third.ndim - keys.ndim + 1 :]


def _identified(given: Any, encoder: Any, first_id: int) -> tuple[Items, Tensor]:
    """N items, and their tags (N,). Equal strings or integers share one."""
    if isinstance(given, Tensor) and modality_of(encoder.kind).reads_words:
        raise UserError(
            "A batch holds numbers where the texts of pairs belong. If they are labels, give the "
            "module views=ItemViews(), so that it trains on single texts. If they are texts, pass "
            "them as strings."
        )
    items = encoder.from_loader(given)
    if isinstance(items, Tensor) and items.ndim == 1 and not items.is_floating_point():
        names = list(map(str, items.tolist()))
    elif isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        names = items = list(items)
    else:
        return items, torch.arange(first_id, first_id + len(items))
    return items, torch.tensor([derive_seed(name) % 2**HASH_BITS for name in names])


def _joined(keys: Any, negatives: Any) -> Any:
    """The keys, then the hard negatives."""
    if not _are_negatives(keys, negatives):
        raise UserError(
            "A batch's third part is read as hard negatives, but is not of the keys' kind and "
            "shape. Return only (query, key), or a dict with 'query', 'key' and the other fields."
        )
    if isinstance(keys, Tensor):
        return torch.cat([keys, negatives.reshape(-1, *keys.shape[1:])])
    return [*keys, *(n for part in negatives for n in ([part] if isinstance(part, str) else part))]
