"""A whole log, without splits, as a row for each user."""

from dataclasses import replace

import torch

from contrastive.data.columns import Column
from contrastive.data.listing import Listing
from contrastive.data.pairs.history import Log, in_time, list_modality, times_of
from contrastive.data.tables.listing import TableListing
from contrastive.data.tables.numbering import Numbering, empty_rows, spread_lists
from contrastive.data.tables.table import TableReader
from contrastive.modalities.modality import modalities


class Users(Listing):
    """The users of a log, and their `items`. A row without an item only names its user.

    Args:
        item_kind: that of the column `key`; by default ids.
        history: whether `column` has the list of each user's items, and not the user's id.
        min_score: a row with a lower score is in `pairs`, as seen, but in no history.
    """

    def __init__(
        self,
        table: TableReader,
        item_kind: str | None,
        history: bool,
        na_filter: bool | str = "auto",
        min_score: float | None = None,
    ) -> None:
        ids = next(kind.name for kind in modalities() if kind.is_identifier)
        spread_lists(table, "query", ids)
        spread_lists(table, "key", item_kind or ids)
        rows, users = TableListing(table), Numbering(table, "query", ids, na_filter)
        self.title, self.items = table.title, Numbering(table, "key", item_kind or ids, na_filter)
        self.warnings = rows.warnings + empty_rows(table, users.ids < 0, "query")
        self._column, is_pair = users.column(), (users.ids >= 0) & (self.items.ids >= 0)
        self.numbers = torch.arange(len(self._column))
        self.splits, self.labels, self.classes = self.numbers * 0, self.numbers * 0 - 1, []
        self.pairs = torch.stack([users.ids, self.items.ids], 1)[is_pair]  # (P, 2)
        if min_score is not None and rows.scores is not None:
            is_pair &= rows.scores >= min_score
        self.chosen = self.items.ids[is_pair]
        if history:
            moments = in_time(times_of(rows))[is_pair]
            log = Log(users.ids[is_pair], self.items.ids[is_pair], moments, self.items.items)
            lists = log.before(self.numbers)
            self._column = replace(self._column, modality=list_modality(self._column), values=lists)

    def column(self) -> Column:
        return self._column

    def name(self, index: int) -> str:
        return self._column.names[index]
