"""An encoder for rows of numbers, times and categories, with gaps."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.data.columns import Column
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.quantities import GAP
from contrastive.errors import UserError
from contrastive.modalities.row.records import Records, as_records, category_of
from contrastive.models.base import ItemEncoder
from contrastive.models.freezing import Freeze
from contrastive.models.layers import MLP

MOST_CATEGORIES = 256  # of a column; rarer values count as one
QUANTILES = 17  # of a column's numbers, and as many of its distinct numbers
OTHER, MISSING = 0, 1  # the codes before those of a column's categories


class ColumnSummary(TypedDict, total=False):
    """What the training rows hold under one heading: `quantiles` or `categories`."""

    quantiles: list[float]  # ascending
    are_times: bool
    categories: list[str]
    known: float  # the share of rows that have a number, or one of the categories


class RowEncoder(ItemEncoder):
    """N rows -> (N, width), by an MLP. Build one from the training rows with `fitted`.

    Rows are dicts, lists in the order of `columns`, or a DataFrame. A number or a time becomes its
    rank among the training rows, so that no unit or outlier matters, and a flag if it is missing. A
    category becomes a one-hot vector, with one place for gaps and one for rare or new values.

    Args:
        columns: heading -> {"quantiles": ascending numbers} or {"categories": names}.
        hidden: the hidden layers' widths.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """

    kind = "row"

    def __init__(
        self,
        columns: Mapping[str, ColumnSummary],
        hidden: Sequence[int] = (256, 256),
        width: int = 256,
        dropout: float = 0.0,
        freeze: Freeze = "auto",
        lr_scale: float | str = "auto",
    ) -> None:
        super().__init__()
        self.hidden, self.width, self.dropout = list(hidden), width, dropout
        in_width = self._set_columns(columns)
        # Without BatchNorm, a row's features depend on no other row of its batch.
        layers = MLP(in_width, hidden, width, batch_norm=False, dropout=dropout)
        self.backbone = nn.Sequential(*layers, nn.ReLU())
        self.tune(freeze, lr_scale)

    @classmethod
    def fitted(cls, rows: Any, **options: Any) -> "RowEncoder":
        """An encoder with the quantiles and the categories of these training rows."""
        records = as_records(rows)
        summaries = {name: _summary(records, at) for at, name in enumerate(records.headings)}
        return cls(summaries, **options)

    def prepare(self, items: Any) -> Tensor:
        """N rows -> float32 (N, F): each number's rank or NaN, then the categories' codes."""
        records, prepared = as_records(items, list(self.columns)), []
        for at, (knots, ranks) in self._ranks.items():
            numbers = self._numbers(records, at)
            prepared.append(np.where(np.isnan(numbers), np.nan, np.interp(numbers, knots, ranks)))
        for at, codes in self._codes.items():
            cells = records.cells[:, at]
            known = {cell: codes.get(category_of(cell), OTHER) for cell in set(cells)}
            prepared.append(np.array([known[cell] for cell in cells]))
        return torch.from_numpy(np.stack(prepared, axis=1).astype(np.float32))

    def features(self, prepared: Tensor) -> Tensor:
        return self.backbone(self.inputs(prepared))

    def inputs(self, prepared: Tensor) -> Tensor:
        """(N, F) -> what the MLP takes. A uniform rank has mean 0 and variance 1 there."""
        numbers, codes = prepared.tensor_split([len(self._ranks)], dim=1)
        parts = [((numbers - 0.5) * math.sqrt(12)).nan_to_num(), numbers.isnan().to(prepared)]
        for column, width in zip(codes.T, self._one_hot_widths, strict=True):
            parts.append((column[:, None] == torch.arange(width, device=codes.device)).to(prepared))
        return torch.cat(parts, dim=1)

    def known_shares(self, items: Any) -> dict[str, float]:
        """For each column, the share of these rows that have a number or a known category."""
        numbers, codes = self.prepare(items).tensor_split([len(self._ranks)], dim=1)
        shares = torch.cat([~numbers.isnan(), codes > MISSING], dim=1).double().mean(0)
        by_position = sorted(zip([*self._ranks, *self._codes], shares.tolist(), strict=True))
        return {name: share for name, (_, share) in zip(self.columns, by_position, strict=True)}

    def adapt_to(self, column: Column) -> None:
        self.prepare(column[torch.arange(len(column))])

    def adapt_as(self, saved: Mapping[str, Any]) -> None:
        """Saved weights fit only the quantiles and categories that they were trained with."""
        if list(saved.get("columns", ())) != list(self.columns):
            return
        first = next(layer for layer in self.backbone.modules() if isinstance(layer, nn.Linear))
        if (in_width := self._set_columns(saved["columns"])) != first.in_features:
            first.in_features = in_width
            first.weight.data = first.weight.new_empty(first.out_features, in_width)
            first.reset_parameters()

    def description(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("columns", "hidden", "width", "dropout")}

    def _set_columns(self, columns: Mapping[str, ColumnSummary]) -> int:
        """Returns the width of `inputs`."""
        self.columns = dict(columns)
        self._ranks: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by the column's position
        self._codes: dict[int, dict[str, int]] = {}
        self._one_hot_widths: list[int] = []
        for at, column in enumerate(columns.values()):
            if "quantiles" in column:
                self._ranks[at] = _ranks(column["quantiles"])
            else:
                values = ["", *(category_of(name) or name for name in column["categories"])]
                self._codes[at] = {value: code for code, value in enumerate(values, MISSING)}
                self._one_hot_widths.append(len(values) + 1)
        return 2 * len(self._ranks) + sum(self._one_hot_widths)

    def _numbers(self, records: Records, at: int) -> np.ndarray:
        name, quantities = records.headings[at], records.quantities(at)
        are_times = self.columns[name].get("are_times", False)
        if quantities and (quantities.are_times == are_times or np.isnan(quantities.values).all()):
            return quantities.values
        texts = (text for text in map(as_text, records.cells[:, at]) if not GAP.fullmatch(text))
        held, odd = "times" if are_times else "numbers", max(texts)  # words come after numbers
        raise UserError(f"The column {name} held {held} in training, but has {odd!r}.")


def _summary(records: Records, at: int) -> ColumnSummary:
    quantities, count = records.quantities(at), len(records.cells)
    if quantities and len(numbers := quantities.values[np.isfinite(quantities.values)]):
        quantiles, known = _quantiles(numbers).tolist(), len(numbers) / count
        return {"quantiles": quantiles, "are_times": quantities.are_times, "known": known}
    counts = Counter(filter(None, map(category_of, records.cells[:, at])))
    common = {value: n for value, n in counts.most_common(MOST_CATEGORIES) if n > 1}
    return {"categories": sorted(common), "known": sum(common.values()) / count}


def _quantiles(numbers: np.ndarray) -> np.ndarray:
    """Those of the numbers, which follow their bulk, and those of their distinct values.

    A value that fills several levels, such as 0 in a column of amounts, gets a level close on each
    side, so that any other value ranks apart from it.
    """
    distinct, shares = np.unique(numbers), np.linspace(0, 1, QUANTILES)
    levels = np.quantile(numbers, shares, method="nearest")
    ties = np.searchsorted(distinct, np.unique(levels[1:][levels[1:] == levels[:-1]]))
    neighbours = distinct[np.clip([ties - 1, ties + 1], 0, len(distinct) - 1)]
    beside = distinct[ties] + 1e-3 * (neighbours - distinct[ties])
    return np.sort(np.concatenate([levels, np.quantile(distinct, shares), beside.ravel()]))


def _ranks(quantiles: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct quantiles, and their ranks from 0 to 1. Equal ones share their mean rank."""
    knots, inverse, counts = np.unique(quantiles, return_inverse=True, return_counts=True)
    return knots, np.bincount(inverse, np.linspace(0, 1, len(quantiles))) / counts
