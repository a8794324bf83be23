"""Ids: users, products and other things that are known only by a name."""

import re
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.columns import Column
from contrastive.data.sources.pairs import DescribedIds
from contrastive.data.tables.cells import is_empty
from contrastive.modalities.id.encoder import IdEncoder
from contrastive.modalities.id.hybrid import HybridEncoder, hybrid_encoder
from contrastive.modality import CELLS_SAMPLED, Modality, share_of
from contrastive.models.base import as_names

TOKEN = re.compile(r"[!-~]{1,80}")  # printable ASCII without spaces
DECIMAL = re.compile(r"-?\d++\.0*+[1-9]\d*+")
ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d", re.IGNORECASE)  # a long number in a spreadsheet


class Ids(Modality):
    name = "id"
    encoder_class = IdEncoder
    other_encoders = (HybridEncoder,)
    priority = 10
    is_identifier = has_vocabulary = True
    list_kind = "ids"
    argument = "ids"
    encoder_options = "ids"

    def matches(self, sample: Sequence[Any], cells: Sequence[Any]) -> bool:
        """Plain words that seldom repeat are texts: as ids, there would be nothing to learn."""
        return share_of(sample, lambda cell: TOKEN.fullmatch(str(cell))) > 0.8 and (
            share_of(sample, _has_digit) > 0.5 or len(set(map(str, cells))) <= len(cells) / 2
        )

    def emptiness(self, cells: Sequence[Any]) -> Callable[[Any], bool]:
        """Among ids such as DE and FR, NA is an id."""
        are_numbered = all(is_empty(cell) or _has_digit(cell) for cell in cells[:CELLS_SAMPLED])
        return partial(is_empty, markers=are_numbered)

    def warnings(self, column: Column, counts: Tensor, setting: str) -> Iterator[str]:
        names, heading = set(column.names), column.heading
        if counts.max() == 1:
            yield (
                f"No id under {heading} occurs twice in training, so the id table can learn "
                f"nothing that generalises. If these are words, set {setting}=text."
            )
        if share_of(list(names), DECIMAL.fullmatch) > 0.5:
            yield (
                f"The numbers under {heading} are read as ids, so their size means nothing. If "
                f"they are measurements, set {setting}=vector."
            )
        if rounded := min(filter(ROUNDED.fullmatch, names), default=""):
            yield (
                f"Ids under {heading} such as {rounded} were rounded by a spreadsheet, so "
                "different ids may have become one. Export the column as text."
            )
        if twice := min({name[:-2] for name in names if name.endswith(".0")} & names, default=""):
            yield (
                f"Under {heading}, {twice} and {twice}.0 count as two ids. If they are one, write "
                "all whole numbers without a decimal point."
            )

    def identified(self, items: Any, encoder: Any, first_id: int) -> tuple[Items, Tensor]:
        return super().identified(as_names(items, self.name), encoder, first_id)

    def encoder(self, items: Items = None, **settings: Any) -> IdEncoder:
        factory: Any = hybrid_encoder if isinstance(items, DescribedIds) else IdEncoder
        return factory(items, **settings)

    def configure(
        self, config: MutableMapping[str, Any], group: str, column: Column, saved: Any, build: Any
    ) -> dict[str, Any]:
        """With features, the plain table gives way to the default encoder, which adds them."""
        settings = super().configure(config, group, column, saved, build)
        if column.catalogue and settings.get("_target_") == "contrastive.encoders.IdEncoder":
            del settings["_target_"]
        return settings


def _has_digit(cell: Any) -> bool:
    return bool(re.search(r"\d", str(cell)))
