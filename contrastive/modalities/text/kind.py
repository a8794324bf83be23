"""Texts: any string, read by a Hugging Face model."""

import hashlib
import re
import unicodedata
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from contrastive.data.batch import Items
from contrastive.data.columns import Collated, Column, Lazy, checksums_of
from contrastive.data.listing import Listing
from contrastive.data.tables.cells import BadCell
from contrastive.data.tables.lists import list_in
from contrastive.errors import UserError
from contrastive.modalities.modality import Modality, names_a_file, share_of
from contrastive.modalities.text.encoder import TextEncoder, text_encoder
from contrastive.modalities.text.model import END
from contrastive.modalities.text.sentence_export import export_sentence_model
from contrastive.modalities.text.static import StaticEncoder, static_encoder
from contrastive.models.base import as_names
from contrastive.models.tower import Tower, encoder_of

TEXTS_AT_ONCE = 4096


class Texts(Modality):
    name = "text"
    encoder_class = TextEncoder
    other_encoders = (StaticEncoder,)
    priority = 0  # what no other kind recognises is a text
    needs_items = False
    takes_any_word = True
    encoder_options = "transformers or static"
    is_costly = True
    formats = ", or name a folder"

    def matches(self, sample: Sequence[Any], cells: Sequence[Any]) -> bool:
        if share_of(sample, list_in) > 0.5:
            raise BadCell("holds lists. If each is several texts, set {setting}=text")
        return True

    def item(self, cell: Any) -> str:
        """Texts that look the same are one item."""
        text = str(super().item(cell))
        return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")

    def in_shards(self, samples: Any, role: str, heading: str) -> Column:
        texts, hashes = Lazy(partial(_text, samples, role), len(samples)), samples.hashes(role)
        digest = hashlib.sha256(hashes.data).hexdigest()
        return Column(
            heading, self, texts, Collated(texts), digest, hashes.view(np.int64), is_large=True
        )

    def contents(self, column: Column, encoder: Any) -> np.ndarray | None:
        """Texts with the same tokens are one. Without a tokenizer, the same words suffice."""
        if column.is_large:
            return None
        if not isinstance(encoder, TextEncoder | StaticEncoder):
            return checksums_of(map(_words, column.names))
        parts = (column.names[i : i + TEXTS_AT_ONCE] for i in range(0, len(column), TEXTS_AT_ONCE))
        rows = (row for part in parts for row in encoder.prepare(part).numpy())
        return checksums_of(row[row != END].tobytes() for row in rows)

    def identified(self, items: Any, encoder: Any, first_id: int) -> tuple[Items, Tensor]:
        if isinstance(items, Tensor):
            warnings.warn(
                "A batch holds numbers, which are read as the texts of pairs. If they are labels, "
                "give the module views=ItemViews(), so that it trains on single texts.",
                stacklevel=1,
            )
        return super().identified(as_names(items, self.name), encoder, first_id)

    def queries(self, query: str, encoder: Any) -> Listing | None:
        if names_a_file(query) and " " not in query:
            raise UserError(
                f"{query} names a file, and this tower reads texts. Give a text in query=."
            )
        return None

    def encoder(self, items: Items = None, **settings: Any) -> TextEncoder:
        return text_encoder(**settings)

    def light_encoder(self, items: Items, **settings: Any) -> StaticEncoder:
        settings.setdefault("max_length", 128)  # the tokens of every item are kept
        return static_encoder(**settings)

    def from_transformers(self, image_size: Any = None, **settings: Any) -> TextEncoder:
        return text_encoder(**settings)

    def export(self, model: Any, path: Path) -> bool:
        if path.suffix == ".onnx" or not isinstance(
            encoder := encoder_of(model), TextEncoder | StaticEncoder
        ):
            return False
        export_sentence_model(
            encoder, model.projector if isinstance(model, Tower) else nn.Identity(), path
        )
        return True


def _words(text: str) -> str:
    """Without letter case, accents and spacing, as an uncased tokenizer would have it."""
    plain = unicodedata.normalize("NFKD", text.casefold())
    return " ".join(re.findall(r"\w+|\S", re.sub("[\u0300-\u036f]", "", plain)))


def _text(samples: Any, role: str, row: int) -> str:
    cell = samples.cell(row, role)
    if isinstance(cell, list | dict | bytes):
        raise UserError(
            f"In {samples.name(row)}, data.{role} holds a {type(cell).__name__} where one text "
            "belongs. Write one sample for each text."
        )
    return str(cell).strip()
