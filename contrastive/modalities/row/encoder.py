"""An encoder for rows of numbers and categories, with gaps."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from contrastive.data.notices import some
from contrastive.data.tables.cells import NO_VALUE, as_text
from contrastive.data.tables.sheet import heading_key
from contrastive.errors import UserError
from contrastive.models.base import ItemEncoder
from contrastive.models.freezing import Freeze
from contrastive.models.layers import MLP

MOST_CATEGORIES = 256  # of a column; rarer values count as one
QUANTILES = 17  # of a column of numbers


class Records(NamedTuple):
    """N rows of a table."""

    headings: list[str]
    cells: np.ndarray  # (N, F) objects: floats, strings, and NaN for a gap


class RowEncoder(ItemEncoder):
    """N rows -> (N, width), by an MLP. Build one from the training rows with `fitted`.

    Rows are dicts, lists in the order of `columns`, or a DataFrame. A number becomes its quantile
    among the training rows, so that no unit or outlier matters, and a flag if it is missing. A
    category becomes a one-hot vector, with one place for gaps and one for rare or new values.

    Args:
        columns: heading -> {"quantiles": ascending numbers} or {"categories": names}.
        hidden: the hidden layers' widths.
        freeze, lr_scale: see `BaseEncoder.tune`.
    """

    kind = "row"

    def __init__(
        self,
        columns: Mapping[str, Mapping[str, Sequence[Any]]],
        hidden: Sequence[int] = (256, 256),
        width: int = 256,
        dropout: float = 0.0,
        freeze: Freeze = "auto",
        lr_scale: float | str = "auto",
    ) -> None:
        super().__init__()
        self.columns = {name: {k: list(v) for k, v in own.items()} for name, own in columns.items()}
        self.hidden, self.width, self.dropout = list(hidden), width, dropout
        self._numeric = [name for name, own in columns.items() if "quantiles" in own]
        self._codes = {
            name: {category: code for code, category in enumerate(["", *own["categories"]], 1)}
            for name, own in columns.items()
            if "categories" in own
        }
        quantiles = [columns[name]["quantiles"] for name in self._numeric]
        self._quantiles = np.array(quantiles, np.float64).reshape(len(quantiles), QUANTILES)
        in_width = 2 * len(quantiles) + sum(len(codes) + 1 for codes in self._codes.values())
        # Without BatchNorm, a row's features depend on no other row of its batch.
        layers = MLP(in_width, hidden, width, batch_norm=False, dropout=dropout)
        self.backbone = nn.Sequential(*layers, nn.ReLU())
        self.tune(freeze, lr_scale)

    @classmethod
    def fitted(cls, rows: Any, **options: Any) -> "RowEncoder":
        """An encoder with the quantiles and the categories of these training rows."""
        columns: dict[str, dict[str, list[Any]]] = {}
        headings, cells = as_records(rows)
        for heading, column in zip(headings, cells.T, strict=True):
            if (numbers := _as_floats(column)) is not None:
                known = numbers[np.isfinite(numbers)]
                levels = np.quantile(known if len(known) else [0], np.linspace(0, 1, QUANTILES))
                columns[heading] = {"quantiles": levels.tolist()}
            else:
                counts = Counter(filter(None, map(_category, column))).most_common(MOST_CATEGORIES)
                columns[heading] = {"categories": sorted(name for name, n in counts if n > 1)}
        return cls(columns, **options)

    def prepare(self, items: Any) -> Tensor:
        """N rows -> float32 (N, F): each number's quantile or NaN, then the categories' codes."""
        cells = dict(zip(self.columns, as_records(items, list(self.columns)).cells.T, strict=True))
        prepared = []
        for name, levels in zip(self._numeric, self._quantiles, strict=True):
            if (numbers := _as_floats(cells[name])) is None:
                word = next(cell for cell in cells[name] if _as_floats([cell]) is None)
                raise UserError(f"The column {name} held numbers in training, but has {word!r}.")
            prepared.append(_quantile(numbers, levels))
        for name, codes in self._codes.items():
            known = {cell: codes.get(_category(cell), 0) for cell in set(cells[name])}
            prepared.append(np.array([known[cell] for cell in cells[name]]))
        return torch.from_numpy(np.stack(prepared, axis=1).astype(np.float32))

    def features(self, prepared: Tensor) -> Tensor:
        return self.backbone(self.inputs(prepared))

    def inputs(self, prepared: Tensor) -> Tensor:
        """(N, F) -> what the MLP takes. A uniform quantile has mean 0 and variance 1 there."""
        numbers, codes = prepared.tensor_split([len(self._numeric)], dim=1)
        parts = [((numbers - 0.5) * math.sqrt(12)).nan_to_num(), numbers.isnan().to(prepared)]
        for column, known in zip(codes.T, self._codes.values(), strict=True):
            parts.append(
                (column[:, None] == torch.arange(len(known) + 1, device=codes.device)).to(prepared)
            )
        return torch.cat(parts, dim=1)

    def adapt_to(self, column: Any) -> None:
        self.prepare(column[torch.arange(len(column))])

    def description(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("columns", "hidden", "width", "dropout")}


def as_records(rows: Any, headings: list[str] | None = None) -> Records:
    """`rows` with just the columns `headings`, in that order."""
    if hasattr(rows, "columns") and hasattr(rows, "to_numpy"):  # a DataFrame
        rows = Records(list(map(str, rows.columns)), rows.to_numpy(object, na_value=math.nan))
    if not isinstance(rows, Records):
        rows = list(rows.tolist() if hasattr(rows, "tolist") else rows)
        if not rows or not all(isinstance(row, Mapping | list | tuple) for row in rows):
            raise UserError("Pass a list of one or more rows, each a dict or a list of cells.")
        if isinstance(rows[0], Mapping):
            own = list({name: None for row in rows for name in row})
            rows = [[row.get(name) for name in own] for row in rows]
        else:
            own = headings or list(map(str, range(len(rows[0]))))
        if odd := [len(row) for row in rows if len(row) != len(own)]:
            raise UserError(f"A row has {odd[0]} cells, for the columns {some(own)}.")
        rows = Records(own, np.array(rows, dtype=object))
    if headings is None or headings == rows.headings:
        return rows
    places = {heading_key(name): place for place, name in enumerate(rows.headings)}
    if missing := [name for name in headings if heading_key(name) not in places]:
        raise UserError(f"The encoder reads {some(headings)}, and the rows have no {missing[0]}.")
    return Records(headings, rows.cells[:, [places[heading_key(name)] for name in headings]])


def _as_floats(cells: Any) -> np.ndarray | None:
    """float64, with NaN for gaps; None if any cell is a word."""
    with suppress(ValueError, TypeError):
        return np.array(cells, dtype=np.float64)
    with suppress(ValueError):
        return np.array([float(_category(cell) or "nan") for cell in cells])
    return None


def _category(cell: Any) -> str:
    """One spelling for each value, which is empty for a gap."""
    text = as_text(cell)
    with suppress(ValueError):
        text = as_text(float(text))
    return "" if NO_VALUE.fullmatch(text) else text.casefold()


def _quantile(numbers: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """From 0 to 1, interpolated. A value that fills several levels takes their middle."""
    distinct, inverse, counts = np.unique(levels, return_inverse=True, return_counts=True)
    shares = np.bincount(inverse, np.linspace(0, 1, len(levels))) / counts
    return np.where(np.isnan(numbers), np.nan, np.interp(numbers, distinct, shares))
