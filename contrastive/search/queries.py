"""From what the user gives as a query to its embeddings."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.functional import cosine_similarity

from contrastive.data.tables.csv_file import read_text
from contrastive.errors import UserError
from contrastive.evaluation.originals import encode_originals
from contrastive.modalities.id.encoder import IdEncoder
from contrastive.modalities.image.decoding.readers import IMAGE_NAME
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.sources.folder import Folder
from contrastive.modalities.image.sources.source import FileSource, some
from contrastive.models.tower import Tower
from contrastive.runs.checkpoints import find_checkpoint, read_checkpoint
from contrastive.search.embeddings import Embeddings, read_embeddings

Model = Encoder | Tower

ITEMS_AT_ONCE = 256
LONGEST_CHECKED = 1000  # characters; the file may hold only the start of a longer text
SAME_ENCODER = 0.995  # the cosine that an item reaches with itself, whatever device encoded it


def tower_kinds(checkpoint: str) -> dict[str, str]:
    """What the query tower and the key tower read. Empty for an encoder of single images."""
    file = find_checkpoint(Path(checkpoint))
    if file.suffix == ".safetensors":  # an export has at most one tower, which goes by either name
        with suppress(SafetensorError), safe_open(file, "pt") as export:
            if kind := (export.metadata() or {}).get("kind"):
                return {"query": json.loads(kind)}
        return {}
    return {name: tower["kind"] for name, tower in read_checkpoint(file).get("towers", {}).items()}


def choose_tower(query: str, kinds: Mapping[str, str], searched: str | None) -> str:
    """The tower that can read `query`. If both can, the one that did not encode the collection.

    `kinds` maps "query" and "key" to what each reads, and `searched` is the collection's tower.
    """
    if query.lower().endswith(".npy") and "vector" in kinds.values():
        wanted = {"vector"}
    elif "image" in kinds.values() and _is_image(query):
        wanted = {"image"}
    else:
        wanted = {"text", "id"}
    towers = sorted(
        kinds, key=lambda tower: (kinds[tower] not in wanted, tower == searched, tower != "query")
    )
    return towers[0]


@torch.no_grad()
def encode_query(query: str, model: Model, max_unreadable: float = 0.1) -> Embeddings:
    """The embeddings of `query`, which is what `model` reads.

    That is an image file or a folder of them; a text or an id, or a .txt file with one on each
    line; or a .npy matrix of vectors.
    """
    if model.kind == "image":
        source = image_source(query)
        vectors, rows = _encode_images(model, source, max_unreadable)
        return Embeddings(vectors.numpy(), np.array(source.paths)[rows], source.root)
    if model.kind == "vector":
        matrix = read_embeddings(query)
        vectors = model(torch.from_numpy(np.array(matrix.vectors, dtype=np.float32)))
        return Embeddings(vectors.cpu().numpy(), matrix.names)
    texts = _texts(query, model)
    parts = [model(texts[i : i + ITEMS_AT_ONCE]).cpu() for i in range(0, len(texts), ITEMS_AT_ONCE)]
    return Embeddings(torch.cat(parts).numpy(), np.array(texts))


@torch.no_grad()
def encoder_warnings(collection: Embeddings, model: Model) -> list[str]:
    """Encode the collection's first item again, to see whether `model` made the collection."""
    again, name = None, collection.name(0)
    if model.kind == "image" and collection.root:
        with suppress(UserError):  # the images need not be there any more
            again = _encode_images(model, _OneFile(collection.root, name), 0)[0]
    elif model.kind in ("text", "id") and collection.tower and len(name) < LONGEST_CHECKED:
        again = model([name]).cpu()
    saved = torch.from_numpy(np.array(collection.vectors[:1], dtype=np.float32))
    if again is None or again.shape != saved.shape or not saved.any():
        return []
    if (cosine := cosine_similarity(again, saved).item()) >= SAME_ENCODER:
        return []
    return [
        "The collection seems to come from another encoder, or its first item has changed: encoded "
        f"again, it has a cosine of {cosine:.3f} with its saved vector. Use the same checkpoint "
        "and settings as for `embed`, or embed again."
    ]


class _OneFile(FileSource):
    def __init__(self, root: Path, path: str) -> None:
        self.root, self.paths, self.title = root, [path], path
        self.labels, self.classes, self.splits = torch.tensor([-1]), [], torch.tensor([0])


def _is_image(query: str) -> bool:
    """A name such as cat.jpg counts even if it is missing, or a typo would become a text query."""
    path = os.path.expanduser(query)  # noqa: PTH111 (pathlib raises on long or odd texts)
    exists = os.path.exists(path) and not path.lower().endswith(".txt")  # noqa: PTH110
    return exists or bool(IMAGE_NAME.search(query))


def image_source(query: str) -> FileSource:
    """The image, or the folder of images, that `query` names."""
    path = os.path.expanduser(query)  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        return Folder(path, labels="none")
    if not os.path.exists(path):  # noqa: PTH110
        raise UserError(
            f"There is no image or folder {query}. Correct query=. A search by text needs a run "
            "on pairs that has a text tower."
        )
    return _OneFile(Path(), path)


def _encode_images(
    model: Model, source: FileSource, max_unreadable: float
) -> tuple[Tensor, list[int]]:
    encoder = model.encoder if isinstance(model, Tower) else model
    assert isinstance(encoder, Encoder)
    if len(source) == 1:
        source.with_format(encoder.pixel_format).require(0)  # for its message, if it is unreadable
    features, rows = encode_originals(encoder, source, max_unreadable, None)
    if isinstance(model, Tower):
        features = model.projector(features.to(encoder.mean)).float().cpu()
    return features, rows


def _texts(query: str, model: Model) -> list[str]:
    texts = [query]
    if query.lower().endswith(".txt"):
        if not (file := Path(query).expanduser()).is_file():
            raise UserError(f"There is no file {query}. Correct query=.")
        texts = re.split(r"[\r\n]+", read_text(file))
    elif model.kind == "text" and IMAGE_NAME.search(query) and " " not in query:
        raise UserError(f"{query} is an image, and this tower reads texts. Give a text in query=.")
    texts = [text.strip() for text in texts if text.strip()]
    if not texts:
        raise UserError(f"query={query} holds no text. Give one, or leave it out to find pairs.")
    ids = model.encoder if isinstance(model, Tower) else None
    if isinstance(ids, IdEncoder) and (unseen := [name for name in texts if name not in ids.rows]):
        raise UserError(
            f"Training did not see these ids in this tower: {some(unseen)}. Spell them as the "
            "table does, or choose the other side with tower=query or tower=key."
        )
    return texts
