"""From what the user gives as a query to its embeddings."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from contrastive.data.columns import Options
from contrastive.data.embeddings import Embeddings
from contrastive.data.notices import some
from contrastive.data.sources.items import TableItems
from contrastive.data.table import Table
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_table
from contrastive.modality import Modality, modality_of
from contrastive.models.tower import Model, encoder_of

LONGEST_CHECKED = 1000  # characters; the file may hold only the start of a longer text
SAME_ENCODER = 0.995  # the cosine that an item reaches with itself, whatever device encoded it
REMEDY = "Use the same checkpoint and settings as for `embed`, or embed again."


def choose_tower(query: str, kinds: Mapping[Any, str], searched: str | None) -> Any:
    """The tower that can read `query`. If both can, the one that did not encode the collection.

    `kinds` maps "query" and "key" to what each reads, and `searched` is the collection's tower.
    """
    claims = {tower: modality_of(kind).claims_query(query) for tower, kind in kinds.items()}
    return min(kinds, key=lambda tower: (-claims[tower], tower == searched, tower != "query"))


def list_queries(query: str, modality: Modality, encoder: Any) -> Table:
    """What the kind makes of `query`, or else itself, or the lines of the .txt file it names."""
    if (table := modality.queries(query, encoder)) is not None:
        return table
    texts = [query]
    if query.lower().endswith(".txt"):
        if not (file := Path(query).expanduser()).is_file():
            raise UserError(f"There is no file {query}. Correct query=.")
        texts = re.split(r"[\r\n]+", read_text(file, remedy="save it as UTF-8"))
    if not (texts := [text for text in texts if text.strip()]):
        raise UserError(f"query={query} holds no text. Give one, or leave it out to find pairs.")
    return TableItems.of(texts, modality.name)


def encode_queries(table: Table, model: Model, options: Options) -> Embeddings:
    column = table.column
    if column.modality.is_identifier:
        is_known = encoder_of(model).knows(column[torch.arange(len(column))])
        if unseen := [column.names[number] for number in torch.where(~is_known)[0].tolist()]:
            raise UserError(
                f"Training did not see these ids in this tower: {some(unseen)}. Spell them as the "
                "table does, or choose the other side with tower=query or tower=key."
            )
    vectors, rows, places = embed_table(model, table, options)
    names = np.array(list(map(table.key, rows.tolist())))
    return Embeddings(vectors[places].numpy(), names, column.root, kind=column.kind)


def encoder_warnings(collection: Embeddings, model: Model, options: Options) -> list[str] | None:
    """Encode the collection's first item again, to see whether `model` made the collection.

    None if that cannot tell, as when the item is gone or is not of the model's kind.
    """
    modality, name = modality_of(model.kind), str(collection.file(0) or collection.item(0))
    has_item = collection.root or (modality.has_names and not modality.file_name)
    if model.kind != collection.kind or not has_item or len(name) >= LONGEST_CHECKED:
        return None
    again = None
    with suppress(UserError):
        table = modality.queries(name, encoder_of(model)) if collection.root else None
        again = encode_queries(table or TableItems.of([name], model.kind), model, options).vectors
    saved = torch.from_numpy(np.array(collection.vectors[:1], dtype=np.float32))
    if again is None or again.shape != saved.shape or not saved.any():
        return None
    if (cosine := cosine_similarity(torch.from_numpy(again), saved).item()) >= SAME_ENCODER:
        return []
    return [
        "The collection seems to come from another encoder, or its first item has changed: encoded "
        f"again, it has a cosine of {cosine:.3f} with its saved vector. {REMEDY}"
    ]
