"""Texts: any string, read by a Hugging Face model."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.data.batch import Items
from contrastive.data.columns import Collated, Column, Lazy, Options, checksums_of
from contrastive.data.sources.folder import Folder
from contrastive.data.sources.items import TableItems
from contrastive.data.splits.rules import first_copies, joined
from contrastive.data.table import Table
from contrastive.data.tables.cells import BadCell
from contrastive.data.tables.lists import list_in
from contrastive.errors import UserError
from contrastive.modalities import huggingface
from contrastive.modalities.text.encoder import TextEncoder, text_encoder
from contrastive.modalities.text.model import END
from contrastive.modalities.text.onnx_export import export_text_onnx
from contrastive.modalities.text.passages import DocumentColumn, with_passages
from contrastive.modalities.text.sentence_export import export_sentence_model, save_tokenizer
from contrastive.modalities.text.static import StaticEncoder, static_encoder
from contrastive.modalities.text.tfidf import tfidf
from contrastive.modalities.text.tokenizer import are_readable
from contrastive.modality import CELLS_SAMPLED, Baseline, Modality, Sampler, names_a_file, share_of
from contrastive.models.tower import Tower, encoder_of
from contrastive.recipe import TEACHER_LAYER, Facts, Layers, Recipe

PUNCTUATION = re.compile(r"[-.,;:!?¿¡'\"()\u2018-\u201f…。、]")
TEXTS_AT_ONCE = 4096
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# These were chosen on validation queries of Banking77.
WITH_POSITIVES = Recipe(epochs=2, adamw_lr=4e-3)  # a pretrained model trains at a twentieth of it
WITH_NEIGHBOURS = Recipe(neighbours=20, temperature=0.2)
WITH_A_TEACHER = Recipe(temperature=0.2, teacher_temperature=0.05, projector_hidden=None)
ADAPTER = Recipe(freeze="adapter", epochs=10, batch_size=128, adamw_lr=3e-3)
STATIC = Recipe(
    optimizer="row_adagrad",
    epochs=10,
    batch_size=512,
    temperature=0.1,
    row_lr=0.1,
    precision="32-true",
)


class Texts(Modality):
    name = "text"
    encoder_class = TextEncoder
    other_encoders = (StaticEncoder,)
    priority = 0  # what no other kind recognises is a text
    reads_words = True
    document_name = re.compile(r"\.(txt|md|markdown)$", re.IGNORECASE)
    file_formats = "text or Markdown"
    options: ClassVar[dict[str, Any]] = {"passage": None}
    needs_items = False
    encoder_options = "transformers or static"
    defaults = Recipe(
        encoder="text",
        augment="dropout",
        epochs=1,
        batch_size=64,
        temperature=0.05,
        nce_temperature=0.07,
        projector_hidden=None,
    )
    is_costly = True

    def matches(self, sample: Sequence[Any], cells: Sequence[Any]) -> bool:
        if share_of(sample, list_in) > 0.5:
            raise BadCell("holds lists. If each is several texts, set {setting}=text")
        return True

    def item(self, cell: Any) -> str:
        """Texts that look the same are one item."""
        text = str(super().item(cell))
        return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")

    def column(self, cells: Any) -> Column:
        if not (table := cells.table).is_literal:
            return super().column(cells)
        return DocumentColumn("", self, cells.items, root=table.root, encoding=table.encoding)

    def divided(self, table: Table, side: int, encoder: Any, options: Options) -> Table:
        return with_passages(table, side, encoder, options)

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

    def knows(self, column: Column, encoder: Any) -> Tensor | None:
        if not isinstance(encoder, TextEncoder | StaticEncoder):
            return None
        return torch.from_numpy(are_readable(encoder.tokenizer, column.names))

    def mostly_unknown(self, column: Column, encoder: Any) -> str | None:
        if not isinstance(encoder, TextEncoder | StaticEncoder):
            return None
        sample = column.names[:: len(column) // CELLS_SAMPLED + 1]
        if (readable := are_readable(encoder.tokenizer, sample)).mean() >= 0.5:
            return None
        example = sample[int(readable.argmin())][:40]
        return (
            f"Most texts under {column.heading}, such as {example!r}, are in characters that "
            f"{encoder.name} does not know, so they would get the same vector. "
            f"Use a multilingual model, such as model={MULTILINGUAL}."
        )

    def copies(self, column: Column) -> Tensor:
        """Texts are near-copies if they differ only in case, accents, spacing and punctuation."""
        if column.is_large:
            return super().copies(column)
        words = (PUNCTUATION.sub("", _words(text)).split() or text for text in column.names)
        return first_copies(
            joined(column.identities, torch.tensor(checksums_of(map(tuple, words))))
        )

    def queries(self, query: str, encoder: Any, encoding: str | None) -> Table | None:
        """A Markdown file, or a folder of documents. A bare word is a text, whatever it names."""
        path = os.path.expanduser(query)  # noqa: PTH111 (pathlib raises on long or odd texts)
        if os.sep in query and os.path.isdir(path):  # noqa: PTH112
            return Folder(path, "none", self, encoding)
        if path.lower().endswith((".md", ".markdown")) and os.path.isfile(path):  # noqa: PTH113
            return TableItems.of_files([path], self.name)
        if names_a_file(query) and " " not in query:
            raise UserError(
                f"{query} names a file, and this tower reads texts. Give a text in query=."
            )
        return None

    def layers(self, facts: Facts) -> Layers:
        layers = dict(super().layers(facts))
        if facts.positives:
            layers["texts with positives"] = WITH_POSITIVES
        has_neighbours = (facts.neighbours or facts.open_positives) and not facts.fine_tuning
        if has_neighbours:
            layers["texts with neighbours"] = WITH_NEIGHBOURS
        if facts.teacher:
            layers[TEACHER_LAYER] = WITH_A_TEACHER
        # On frozen vectors, ten epochs cost less than a few steps of the whole model.
        adapts = has_neighbours and facts.pretrained and facts.freeze == "auto" and not facts.lora
        if (adapts or facts.freeze == "adapter") and facts.encoder != "static":
            layers["an adapter"] = ADAPTER
        if facts.encoder == "static":
            layers["a static encoder"] = STATIC
            if has_neighbours:
                layers["a static encoder on neighbours"] = Recipe(temperature=0.2)
            elif not facts.positives:
                layers["a static encoder on views"] = Recipe(adamw_lr=1e-2)
        return layers

    def encoder(self, items: Items = None, **settings: Any) -> TextEncoder:
        return text_encoder(**settings)

    def light_encoder(self, items: Items, **settings: Any) -> StaticEncoder:
        settings.setdefault("max_length", 128)  # the tokens of every item are kept
        return static_encoder(**settings)

    def from_transformers(
        self, image_size: Any = None, resize: str = "auto", **settings: Any
    ) -> TextEncoder | StaticEncoder:
        with huggingface.fetching(name := huggingface.locate(settings["name"])):
            is_static = huggingface.is_static(name)
        if not is_static:
            return text_encoder(**settings)
        if settings.pop("pooling", "auto") not in ("auto", "mean"):
            raise UserError(f"{name} is a static model, which takes the mean. Drop pooling.")
        given = {key: value for key, value in settings.items() if value is not None}
        if unused := given.keys() & {"weights", "lora"}:
            raise UserError(f"{name} is a static model. Drop {min(unused)}.")
        return static_encoder(**given)

    def baselines(self, encoder: Any, sample: Sampler, count: int) -> dict[str, Baseline]:
        return {"tfidf": tfidf()}

    def export(self, model: Any, path: Path, int8: bool) -> None:
        encoder, is_onnx = encoder_of(model), path.suffix == ".onnx"
        projector = model.projector if isinstance(model, Tower) else nn.Identity()
        if isinstance(encoder, TextEncoder):
            projector = nn.Sequential(encoder.adapter, projector)
        if not isinstance(encoder, TextEncoder | StaticEncoder):
            super().export(model, path, int8)
        elif is_onnx and isinstance(encoder, TextEncoder):
            export_text_onnx(encoder, projector, path, int8=int8)
        elif is_onnx:
            raise UserError(
                "A static tower has no ONNX export. End the name in .safetensors, or name a folder."
            )
        else:
            export_sentence_model(encoder, projector, path)

    def save_preprocessing(self, encoder: Any, folder: Path) -> None:
        if encoder.prompt:
            raise UserError(
                f"A folder for transformers has no place for the prompt {encoder.prompt!r}. Set "
                "prompts.query=null prompts.key=null and put it before each text yourself, or "
                "export each tower to a .safetensors file."
            )
        save_tokenizer(encoder, folder)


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
