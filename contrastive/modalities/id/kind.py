"""Ids: users, products and other things that are known only by a name."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.columns import Column
from contrastive.data.sources.pairs import DescribedIds
from contrastive.data.tables.cells import BadCell, as_text, check_ids, is_empty
from contrastive.data.tables.numbering import Numbering
from contrastive.modalities.id.encoder import IdEncoder
from contrastive.modalities.id.hybrid import HybridEncoder, hybrid_encoder
from contrastive.modality import CELLS_SAMPLED, Modality, share_of
from contrastive.recipe import Recipe

# Printable ASCII without spaces, or a number whose thousands a spreadsheet has set apart.
TOKEN = re.compile(r"[!-~]{1,80}|\d{1,3}(?:[\xa0\u202f]\d{3}){1,5}")
DECIMAL = re.compile(r"-?\d++[.,]0*+[1-9]\d*+")
SEPARATOR = re.compile("[,;|]")  # of ids in one cell
LARGEST_EXACT = 2**53  # of the whole numbers in a float


class Ids(Modality):
    name = "id"
    encoder_class = IdEncoder
    other_encoders = (HybridEncoder,)
    priority = 10
    is_identifier = has_vocabulary = True
    list_kind = "ids"
    argument = "ids"
    encoder_options = "ids"
    defaults = Recipe(
        encoder="ids",
        augment="dropout",
        optimizer="row_adagrad",
        projector_hidden=None,
        adamw_lr=1e-2,
    )

    def matches(self, sample: Sequence[Any], cells: Sequence[Any]) -> bool:
        """Plain words that seldom repeat are texts: as ids, there would be nothing to learn."""
        texts = list(map(as_text, sample))
        if share_of(texts, TOKEN.fullmatch) <= 0.8:
            return False
        if share_of(texts, _has_digit) <= 0.5 and len(set(map(str, cells))) > len(cells) / 2:
            return False
        lengths = [len(SEPARATOR.split(text)) for text in texts if not DECIMAL.fullmatch(text)]
        if share_of(texts, DECIMAL.fullmatch) > 0.5 and set(lengths) <= {1}:
            raise BadCell(
                "holds decimal numbers, whose size would mean nothing as ids. If they are "
                "measurements, set {setting}=vector. If they are ids, set {setting}=id"
            )
        if len(set(lengths)) > 1 and share_of(lengths, lambda length: length > 1) > 0.3:
            raise BadCell(
                "holds cells that may each be several ids. If so, set {setting}=ids. If each is "
                "one, set {setting}=id"
            )
        return True

    def item(self, cell: Any) -> Hashable:
        if isinstance(cell, float) and abs(cell) >= LARGEST_EXACT:
            raise BadCell("was rounded, so that several ids may be one (export ids as text)")
        return super().item(cell)

    def column(self, cells: Numbering) -> Column:
        rows = cells.first_rows
        check_spelling(cells, cells.items[: len(rows)], rows)
        return super().column(cells)

    def emptiness(self, cells: Sequence[Any]) -> Callable[[Any], bool]:
        """Among ids such as DE and FR, NA is an id."""
        are_numbered = all(is_empty(cell) or _has_digit(cell) for cell in cells[:CELLS_SAMPLED])
        return partial(is_empty, markers=are_numbered)

    def warnings(self, column: Column, counts: Tensor, setting: str) -> Iterator[str]:
        if counts.max() == 1:
            yield (
                f"No id under {column.heading} occurs twice in training, so the id table can learn "
                f"nothing that generalises. If these are words, set {setting}=text."
            )

    def encoder(self, items: Items = None, **settings: Any) -> IdEncoder:
        factory: Any = hybrid_encoder if isinstance(items, DescribedIds) else IdEncoder
        return factory(items, **settings)

    def configure(
        self, config: Mapping[str, Any], group: str, column: Column, saved: Any
    ) -> dict[str, Any]:
        """With features, the plain table gives way to the default encoder, which adds them."""
        settings = super().configure(config, group, column, saved)
        if column.catalogue and settings.get("_target_") == "contrastive.encoders.IdEncoder":
            del settings["_target_"]
        return settings


def check_spelling(cells: Numbering, ids: Sequence[str], rows: Sequence[int]) -> None:
    """Refuse ids that a program has changed. Each first stands in that one of `rows`."""
    try:
        check_ids(ids)
    except BadCell as error:
        row = rows[error.row]
        place = cells.table.place(row) if row < len(cells.table) else "data.corpus"
        raise error.explained(place, cells.heading, ids[error.row], "Fix it.") from None


def _has_digit(cell: Any) -> bool:
    return bool(re.search(r"\d", str(cell)))
