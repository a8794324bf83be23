"""Lists of ids: baskets, tags, or what a user chose before."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.columns import Column
from contrastive.data.history import Lists
from contrastive.data.tables.cells import BadCell, as_text, is_empty
from contrastive.data.tables.lists import list_in, parse_list
from contrastive.data.tables.numbering import Numbering
from contrastive.data.views import Steps
from contrastive.modalities.id.kind import SEPARATOR, TOKEN, check_spelling
from contrastive.modalities.ids.encoder import IdListEncoder
from contrastive.modality import Modality, share_of
from contrastive.models.embedding_table import with_dropout
from contrastive.recipe import Recipe

DISTINCT_IN_IDS = 0.75  # the share of a list's numbers; counts, pixels and flags repeat more


class IdLists(Modality):
    name = "ids"
    encoder_class = IdListEncoder
    priority = 30
    has_vocabulary = True
    argument = "lists"
    encoder_options = "id_lists"
    defaults = Recipe(encoder="id_lists", optimizer="row_adagrad", projector_hidden=None)

    @property
    def plural(self) -> str:
        return "lists of ids"

    def recognise(self, cell: Any) -> bool:
        return isinstance(cell, list)

    def matches(self, sample: Sequence[Any], cells: Sequence[Any]) -> bool:
        """Lists of words, or of whole numbers that seldom repeat within a list."""
        lists = []
        for cell in sample:
            with suppress(ValueError):
                lists += [found] if (found := parse_list(cell)) is not None else []
        ids = [one for found in lists for one in found]
        if 2 * len(lists) <= len(sample) or not ids or not all(map(_may_be_id, ids)):
            return False
        if any(isinstance(one, str) and not _is_number(one) for one in ids):
            return True
        if sum(len(set(found)) for found in lists) <= DISTINCT_IN_IDS * len(ids):
            return False
        lengths = [len(found) for found in lists]
        usual = max(set(lengths), key=lengths.count)
        if share_of(lengths, lambda length: length == usual) < 0.9:
            return True
        if usual > 2:
            raise BadCell(
                "holds lists of whole numbers, all of one length. If they are measurements, set "
                "{setting}=vector. If they are ids, set {setting}=ids"
            )
        return False

    def emptiness(self, cells: Sequence[Any]) -> Callable[[Any], bool]:
        return lambda cell: is_empty(cell) or cell in ([], "[]", "()", "set()")

    def parser(self, cells: Sequence[Any]) -> Callable[[Any], tuple[str, ...]]:
        """Where commas part the ids of some cells, a space is part of an id in all of them."""
        bare = (cell for cell in cells if isinstance(cell, str) and SEPARATOR.search(cell))
        return partial(self.item, at_spaces=all(list_in(cell) is not None for cell in bare))

    def item(self, cell: Any, at_spaces: bool = True) -> tuple[str, ...]:
        """A cell that is no list is parted at commas, semicolons and bars, or else at spaces."""
        try:
            found = parse_list(cell)
        except ValueError as error:
            raise BadCell(str(error)) from None
        if found is None:
            text = str(super().item(cell))
            text = text[1:-1] if text[:1] + text[-1:] in ("[]", "()", "{}") else text
            if text.startswith(("[", "'", '"')):
                raise BadCell('is not a list of ids, such as ["a", "b"] or a b')
            has_spaces = at_spaces and not SEPARATOR.search(text)
            found = list(filter(str.strip, text.split() if has_spaces else SEPARATOR.split(text)))
        if any(isinstance(one, list | dict | bytes | None) for one in found):
            raise BadCell("is not a flat list of ids")
        return tuple(map(as_text, found))

    def several(self, cell: Any) -> list[Any]:
        found = super().several(cell)
        return found if all(isinstance(one, list) for one in found) else [cell]

    def column(self, cells: Numbering) -> Column:
        lists = list(zip(cells.items, cells.first_rows, strict=False))
        first_rows = {name: row for ids, row in reversed(lists) for name in ids}
        check_spelling(cells, list(first_rows), list(first_rows.values()))
        names = [json.dumps(item, ensure_ascii=False) for item in cells.items]
        return replace(super().column(cells), names=names, values=Lists.of(cells.items))

    def claims_query(self, query: str) -> int:
        return 3 * query.startswith("[")

    def encoder(self, items: Items = None, **settings: Any) -> IdListEncoder:
        return IdListEncoder(items, **settings)

    def steps(self) -> Steps:
        return {"drop": _drop_ids}


def _drop_ids(rows: Tensor, generator: torch.Generator) -> Tensor:
    return with_dropout(rows, torch.rand(rows.shape, generator=generator).to(rows.device) < 0.3)


def _may_be_id(one: Any) -> bool:
    if isinstance(one, str):
        return bool(TOKEN.fullmatch(one)) and (one.isdecimal() or not _is_number(one))
    return type(one) is int and one >= 0


def _is_number(text: str) -> bool:
    with suppress(ValueError):
        float(text)
        return True
    return False
