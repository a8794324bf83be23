"""An encoder for lists of ids, such as a basket, some tags or a user's earlier items."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from contrastive.data.history import Lists
from contrastive.errors import UserError
from contrastive.modalities.id.encoder import IdEncoder
from contrastive.models.base import as_strings
from contrastive.models.embedding_table import ABSENT
from contrastive.models.freezing import Freeze
from contrastive.recipe import Recipe


class IdListEncoder(IdEncoder):
    """N lists of ids -> (N, width), the weighted mean of each list's rows in a table.

    The k-th id from a list's end has the weight k ** -recency. Ids outside the table are skipped,
    and a list that has no others gets zeros.

    Args:
        lists: those seen in training, whose ids make the table.
        recency: 0 where order means nothing.
        max_length: only so many ids at the end of a list count.
        width, init_std, freeze, lr_scale: as in `IdEncoder`.
    """

    kind = "ids"
    trains_by_rows = True

    def __init__(
        self,
        lists: Iterable[Sequence[str]],
        width: int = Recipe.id_width,
        recency: float = Recipe.recency,
        max_length: int = 500,
        init_std: float = 0.01,
        freeze: Freeze = "auto",
        lr_scale: float | str = "auto",
    ) -> None:
        if type(max_length) is not int or max_length < 1:
            raise UserError(f"max_length must be a whole number above 0, not {max_length!r}.")
        if type(recency) not in (int, float) or not 0 <= recency < math.inf:
            raise UserError(f"recency must be a number, 0 or more, not {recency!r}.")
        super().__init__(as_lists(lists).distinct(), width, init_std, freeze, lr_scale)
        self.recency, self.max_length = recency, max_length
        self._translated: tuple[Any, Any, Tensor] | None = None

    def from_loader(self, items: Any) -> Any:
        return as_lists(items)

    def prepare(self, items: Any) -> Tensor:
        """N lists -> rows of the table, int64 (N, L): the latest first, and -1 for none."""
        lists = as_lists(items)
        return self._rows_of(lists.names).take(lists.latest(self.max_length))

    def notices(self, items: Any) -> list[str]:
        lists = as_lists(items)
        found = super().notices(lists.distinct())
        return [notice.replace("Their vectors are zero", "They are skipped") for notice in found]

    def features(self, rows: Tensor) -> Tensor:
        places = torch.arange(1, rows.shape[1] + 1, device=rows.device)
        return self.backbone.means(rows, places ** -float(self.recency))

    def knows(self, items: Any) -> Tensor:
        return (self.prepare(items) != ABSENT).any(1)

    def description(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in ("width", "recency", "max_length")}
        return {"lists": [list(self.rows)], **settings}

    def extended(self, items: Any) -> "IdListEncoder":
        known = [[*self.rows, *as_lists(items).distinct()]]
        grown = IdListEncoder(known, self.width, self.recency, self.max_length)
        grown.backbone.weight.data[: len(self.rows)] = self.backbone.weight
        return grown

    def _rows_of(self, names: Sequence[str]) -> Tensor:
        """Each name's row, and a last -1. All batches of a column share their `names`."""
        last = self._translated
        if last is None or last[0] is not names or last[1] is not self.rows:
            rows = torch.tensor([*(self.rows.get(name, ABSENT) for name in names), ABSENT])
            last = self._translated = names, self.rows, rows
        return last[2]


def as_lists(items: Any) -> Lists:
    if isinstance(items, Lists):
        return items
    lists = list(items) if isinstance(items, Iterable) else []
    if not lists or any(isinstance(one, str) or not isinstance(one, Iterable) for one in lists):
        raise UserError('This encoder takes a list of lists of ids, such as [["a", "b"], ["c"]].')
    return Lists.of(as_strings(one, "ids") if one else [] for one in map(list, lists))
