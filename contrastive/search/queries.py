"""From what the user gives as a query to its embeddings."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from contrastive.data.columns import Options
from contrastive.data.embeddings import Embeddings
from contrastive.data.notices import some
from contrastive.data.sources.folder import Folder
from contrastive.data.sources.items import TableItems
from contrastive.data.table import Table
from contrastive.data.tables import beir
from contrastive.data.tables.formats import DELIMITED, is_table, read_sheet
from contrastive.data.tables.reader import COLUMN_ROLES, ID_HEADINGS, USUAL_HEADINGS, TableReader
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_table
from contrastive.modality import Modality, modality_of
from contrastive.models.tower import Model, encoder_of

LONGEST_CHECKED = 1000  # characters; the file may hold only the start of a longer text
ITEMS_CHECKED = 3
QUERY_HEADINGS = ("query", "question", "text")
LONGEST_SHOWN = 300  # characters of a query that has an id
# Distances between unit vectors: of one item on any two devices, and of equal sums in any order.
SAME_ENCODER, SAME_WEIGHTS = 0.1, 1e-4
REMEDY = (
    "Use the same checkpoint and settings as for `embed`, or embed again. If both models were "
    "trained to share a space, set check_encoder=false."
)


def choose_tower(query: str, kinds: Mapping[Any, str], searched: str | None) -> Any:
    """The tower that can read `query`. If both can, the one that did not encode the collection.

    `kinds` maps "query" and "key" to what each reads, and `searched` is the collection's tower.
    """
    claims = {tower: _claim(query, modality_of(kind)) for tower, kind in kinds.items()}
    return min(kinds, key=lambda tower: (-claims[tower], tower == searched, tower != "query"))


def list_queries(
    query: str,
    modality: Modality,
    encoder: Any,
    encoding: str | None = None,
    headings: Sequence[str] = (),
) -> Table:
    """What the kind makes of `query`, or else the rows or lines of the file it names, or itself.

    `headings` are those under which the encoder's own table had such items.
    """
    if not modality.file_name and (table := modality.queries(query, encoder, encoding)) is not None:
        return table
    if _names_a_table(query):
        return _rows(Path(query).expanduser(), modality, encoding, headings)
    if modality.file_name:
        return _files(query, modality)
    texts = [query]
    if query.lower().endswith(".txt"):
        if not (file := Path(query).expanduser()).is_file():
            raise UserError(f"There is no file {query}. Correct query=.")
        texts = re.split(r"[\r\n]+", read_text(file, encoding))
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
    table, vectors, rows, places = embed_table(model, table, options)
    column, names = table.column, np.array(list(map(table.key, rows.tolist())))
    found = Embeddings(vectors[places].numpy(), names, column.root, kind=column.kind)
    if table.ids is None or not column.modality.has_names:
        return found
    items = [column.names[number] for number in table.item_numbers(rows).tolist()]
    shown = items if column.root else [item[:LONGEST_SHOWN] for item in items]
    return replace(found, names=np.array(shown), ids=names)


def check_encoder(
    collection: Embeddings, digests: Collection[str], model: Model, options: Options
) -> None:
    """Refuse weights other than the collection's, unless `model` gives its very vectors.

    The same weights have another digest once they are converted, as to a model's folder.
    """
    if collection.is_of_other_weights(digests):
        distance = _distance_again(collection, model, options)
        if distance is None or distance > SAME_WEIGHTS:
            raise UserError(f"The collection was encoded with other weights. {REMEDY}")


def check_reading(collection: Embeddings, model: Model, options: Options) -> None:
    """Refuse a model that does not give the collection's first items their saved vectors."""
    distance = _distance_again(collection, model, options)
    if distance is not None and distance > SAME_ENCODER:
        raise UserError(
            "The collection comes from another encoder, or from other settings such as "
            f"data.range or prompts: encoded again, its first items have a cosine of at most "
            f"{1 - distance**2 / 2:.3f} with their saved vectors. {REMEDY}"
        )


def _distance_again(collection: Embeddings, model: Model, options: Options) -> float | None:
    """Between a first item's saved and new unit vectors: the least, since a file may be edited.

    None if that cannot tell, as when the items are gone or are not of the model's kind.
    """
    modality, distances = modality_of(model.kind), []
    has_items = collection.root or (modality.has_names and not modality.file_name)
    if model.kind != collection.kind or not has_items:
        return None
    for row in range(min(ITEMS_CHECKED, len(collection.vectors))):
        name = str((file := collection.file(row)) or collection.text(row) or "")
        saved = torch.from_numpy(np.array(collection.vectors[row : row + 1], dtype=np.float32))
        is_whole = len(name) < LONGEST_CHECKED or collection.spans is not None
        if not (name and is_whole and saved.any()):
            continue
        with suppress(UserError):
            table = list_queries(name, modality, encoder_of(model)) if file else None
            uncut = {**options, "passage": "none"}
            again = encode_queries(table or TableItems.of([name], model.kind), model, uncut)
            if again.vectors.shape == saved.shape:
                gap = normalize(torch.from_numpy(again.vectors)) - normalize(saved)
                distances.append(gap.norm().item())
        if distances and distances[-1] <= SAME_WEIGHTS:
            break
    return min(distances, default=None)


def _claim(query: str, modality: Modality) -> int:
    """A name such as cat.jpg counts even if it is missing, or a typo would become a text."""
    if not modality.file_name:
        return modality.claims_query(query)
    path = os.path.expanduser(query)  # noqa: PTH111 (pathlib raises on long or odd texts)
    exists = os.path.exists(path) and not is_table(Path(path))  # noqa: PTH110
    return 3 if modality.file_name.search(query) else 2 if exists else 0


def _names_a_table(query: str) -> bool:
    """A name such as queries.csv counts even if it is missing, or a typo would become a text."""
    if query.lower().endswith(".txt") or not is_table(Path(query)):
        return False
    if not (exists := os.path.isfile(os.path.expanduser(query))) and " " not in query:  # noqa: PTH111, PTH113
        raise UserError(f"There is no file {query}. Correct query=.")
    return exists


def _rows(file: Path, modality: Modality, encoding: str | None, headings: Sequence[str]) -> Table:
    """The queries in a table, by their ids if it has any."""
    usual = [*headings, *(USUAL_HEADINGS["path"] if modality.file_name else QUERY_HEADINGS)]
    sheet = read_sheet(file, (), encoding, usual=[*usual, *ID_HEADINGS])
    if modality.reads_words and {"_id", "text"} <= set(sheet.headings):
        texts = beir.read_texts(file, warnings := list[str](), encoding)
        cells = {"input": {"text": [*texts.values()]}, "id": {"_id": [*texts]}}
        (reader := TableReader(str(file), cells)).warnings = warnings
        return TableItems(reader, kind=modality.name)
    heading = next(filter(None, map(sheet.find, usual)), None)
    id = next((name for name in map(sheet.find, ID_HEADINGS) if name and name != heading), None)
    others = [name for name in sheet.headings if name != id]
    if sheet.headings == ["0", "1"]:  # as in MS MARCO's queries.tsv
        id, heading = sheet.headings
    elif heading is None and len(others) == 1 and (id or file.suffix not in DELIMITED):
        heading = others[0]  # a lone first line of delimited text could be a query
    if heading is None:
        raise UserError(
            f"{file} has no column {usual[0]!r}. Give that heading to the column of the queries. "
            f"Its columns are {some([name[:80] for name in sheet.headings])}."
        )
    columns = dict.fromkeys(COLUMN_ROLES, "none") | {"id": id or "none"}
    table = TableItems(
        file, heading, modality.name, columns=columns, labels="none", encoding=encoding
    )
    return table.changed(notes=())


def _files(query: str, modality: Modality) -> Table:
    """A file, or a folder of files."""
    if os.path.isdir(path := os.path.expanduser(query)):  # noqa: PTH111, PTH112
        return Folder(path, "none", modality.name)
    if not os.path.exists(path):  # noqa: PTH110
        raise UserError(
            f"There is no {modality.name} file or folder {query}. Correct query=. A search by text "
            "needs a run on pairs that has a text tower."
        )
    return TableItems.of_files([path], modality.name)
