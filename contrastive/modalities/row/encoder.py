"""An encoder for rows of numbers, times and categories, with gaps."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from contrastive.data.columns import Column
from contrastive.data.tables.cells import as_text
from contrastive.data.tables.quantities import GAP
from contrastive.errors import UserError
from contrastive.modalities.row.records import Records, as_records, category_of
from contrastive.modalities.row.summaries import ColumnSummary, Curve, curve_of, summarise
from contrastive.models.base import ItemEncoder, device_of
from contrastive.models.freezing import Freeze
from contrastive.models.layers import MLP, Truncate

# A probe standardises the features, so this matters to neighbours alone. More helps them where
# views are the positives, and drowns what given positives teach.
SKIP = 0.3
OTHER, MISSING = 0, 1  # the codes before those of a column's categories


class RowEncoder(ItemEncoder):
    """N rows -> an MLP's features, and beside them the row itself. Build one with `fitted`.

    Rows are dicts, lists in the order of `columns`, or a DataFrame. A number or a time is
    standardised or, if its column is skewed or has outliers, becomes its rank among the training
    rows. It has a flag if it is missing. A category becomes a one-hot vector, with one place for
    gaps and one for rare or new values.

    With `skip`, the features are the MLP's at length 1, then its inputs, and then each number's
    piecewise-linear bins, clamp((x - edge[i]) / (edge[i + 1] - edge[i]), 0, 1) (Gorishniy et al.
    2022). A linear probe of those can follow any curve of a column. The loss sees only the MLP's.

    Args:
        columns: heading -> {"quantiles": ascending numbers} or {"categories": names}.
        hidden, width: the widths of the MLP's hidden layers and of its output.
        freeze, lr_scale: see `BaseEncoder.tune`.
        skip: about the length of the inputs and the bins together. 0 leaves them out.
    """

    kind = "row"
    skipped: Tensor  # (S,) the inputs that are features too
    binned: Tensor  # (B,) the number that each bin is of
    bins: Tensor  # (3, B) each one's lower edge, width and weight

    def __init__(
        self,
        columns: Mapping[str, ColumnSummary],
        hidden: Sequence[int] = (256, 256),
        width: int = 256,
        dropout: float = 0.0,
        freeze: Freeze = "auto",
        lr_scale: float | str = "auto",
        skip: float = 0.0,
    ) -> None:
        super().__init__()
        if isinstance(skip, bool) or not isinstance(skip, int | float) or not 0 <= skip < math.inf:
            raise UserError(f"skip must be a number, 0 or more, not {skip!r}.")
        self.hidden, self.mlp_width, self.dropout = list(hidden), width, dropout
        in_width = self._set_columns(columns, skip)
        # Without BatchNorm, a row's features depend on no other row of its batch.
        layers = MLP(in_width, hidden, width, batch_norm=False, dropout=dropout)
        self.backbone = nn.Sequential(*layers, nn.ReLU())
        self.tune(freeze, lr_scale)

    @classmethod
    def fitted(
        cls, rows: Any, skip: float = SKIP, bins: int | str = "auto", **options: Any
    ) -> "RowEncoder":
        """An encoder with the quantiles and the categories of these training rows.

        Args:
            bins: the most for one number. "auto" follows the numbers of rows and of columns.
        """
        return cls(summarise(as_records(rows), bins if skip else 0), skip=skip, **options)

    def prepare(self, items: Any) -> Tensor:
        """N rows -> float32 (N, F): each number's level or NaN, then the categories' codes."""
        records, prepared = as_records(items, list(self.columns)), []
        for at, curve in self._curves.items():
            numbers = self._numbers(records, at)
            prepared.append(np.where(np.isnan(numbers), np.nan, np.interp(numbers, *curve)))
        for at, codes in self._codes.items():
            cells = records.cells[:, at]
            known = {cell: codes.get(category_of(cell), OTHER) for cell in set(cells)}
            prepared.append(np.array([known[cell] for cell in cells]))
        return torch.from_numpy(np.stack(prepared, axis=1).astype(np.float32))

    def features(self, prepared: Tensor) -> Tensor:
        learned = self.backbone(self.inputs(prepared))
        return normalize(learned.to(prepared), dim=1) if self.skip else learned

    def fixed_features(self, items: Any) -> Tensor:
        return self._fixed(self.inputs_of(items, device_of(self)))

    def encode_batch(self, items: Any, pipeline: Any = None) -> Tensor:
        learned = self.features(prepared := self.inputs_of(items, device_of(self)))
        return torch.cat([learned, self._fixed(prepared)], dim=1) if self.skip else learned

    def forward(self, items: Any) -> Tensor:
        return self.encode_batch(items)

    def projector_input(self) -> Truncate | None:
        """The MLP's features alone, which are all that training sees."""
        return Truncate(self.mlp_width) if self.skip else None

    def inputs(self, prepared: Tensor) -> Tensor:
        """(N, F) -> what the MLP takes. A number has mean 0 and variance 1 there."""
        numbers, codes = prepared.tensor_split([len(self._curves)], dim=1)
        parts = [((numbers - 0.5) * math.sqrt(12)).nan_to_num(), numbers.isnan().to(prepared)]
        for column, width in zip(codes.T, self.code_counts, strict=True):
            parts.append((column[:, None] == torch.arange(width, device=codes.device)).to(prepared))
        return torch.cat(parts, dim=1)

    def known_shares(self, items: Any) -> dict[str, float]:
        """For each column, the share of these rows that have a number or a known category."""
        numbers, codes = self.prepare(items).tensor_split([len(self._curves)], dim=1)
        shares = torch.cat([~numbers.isnan(), codes > MISSING], dim=1).double().mean(0)
        by_position = sorted(zip([*self._curves, *self._codes], shares.tolist(), strict=True))
        return {name: share for name, (_, share) in zip(self.columns, by_position, strict=True)}

    def adapt_to(self, column: Column) -> None:
        self.prepare(column[torch.arange(len(column))])

    def adapt_as(self, saved: Mapping[str, Any]) -> None:
        """Saved weights fit only the quantiles and categories that they were trained with."""
        if list(saved.get("columns", ())) != list(self.columns):
            return
        first = next(layer for layer in self.backbone.modules() if isinstance(layer, nn.Linear))
        in_width = self._set_columns(saved["columns"], saved.get("skip", 0.0))
        if in_width != first.in_features:
            first.in_features = in_width
            first.weight.data = first.weight.new_empty(first.out_features, in_width)
            first.reset_parameters()

    def keep_defaults(self, saved: Mapping[str, Any]) -> bool:
        """A run that began without fixed features goes on without them."""
        width = self.width
        self.adapt_as(saved)
        return self.width != width

    def description(self) -> dict[str, Any]:
        described = {key: getattr(self, key) for key in ("columns", "hidden", "dropout")}
        return described | {"width": self.mlp_width} | ({"skip": self.skip} if self.skip else {})

    def _fixed(self, prepared: Tensor) -> Tensor:
        lower, widths, weights = self.bins
        filled = ((prepared[:, self.binned] - lower) / widths).clamp(0, 1)
        parts = self.inputs(prepared)[:, self.skipped], (filled - 0.5).nan_to_num() * weights
        return torch.cat(parts, dim=1) * (self.skip / math.sqrt(2 * len(self.columns)))

    def _set_columns(self, columns: Mapping[str, ColumnSummary], skip: float) -> int:
        """Returns the width of `inputs`."""
        self.columns, self.skip = dict(columns), skip
        self._curves: dict[int, Curve] = {}  # by the column's position
        self._codes: dict[int, dict[str, int]] = {}
        self.code_counts: list[int] = []
        for at, column in enumerate(columns.values()):
            if "quantiles" in column:
                self._curves[at] = curve_of(column)
            else:
                values = ["", *(category_of(name) or name for name in column["categories"])]
                self._codes[at] = {value: code for code, value in enumerate(values, MISSING)}
                self.code_counts.append(len(values) + 1)
        in_width = 2 * len(self._curves) + sum(self.code_counts)
        self._set_fixed_features(in_width)
        return in_width

    def _set_fixed_features(self, in_width: int) -> None:
        numbers = [column for column in self.columns.values() if "quantiles" in column]
        is_skipped = torch.ones(in_width, dtype=torch.bool)
        binned, bins = [], []
        for at, column in enumerate(numbers):
            is_skipped[len(numbers) + at] = column.get("known", 0) < 1  # a flag that is ever set
            edges = column.get("edges", ())
            for low, high in pairwise(edges):
                binned.append(at)
                # A bin's variance is about 1/6, so together they weigh as much as the number.
                bins.append([low, high - low, math.sqrt(6 / (len(edges) - 1))])
        buffers = {
            "skipped": is_skipped.nonzero()[:, 0],
            "binned": torch.tensor(binned, dtype=torch.int64),
            "bins": torch.tensor(bins).view(-1, 3).T.contiguous(),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values.to(device_of(self)), persistent=False)
        self.fixed_width = len(self.skipped) + len(bins) if self.skip else 0
        self.width = self.mlp_width + self.fixed_width

    def _numbers(self, records: Records, at: int) -> np.ndarray:
        name, quantities = records.headings[at], records.quantities(at)
        are_times = self.columns[name].get("are_times", False)
        if quantities and (quantities.are_times == are_times or np.isnan(quantities.values).all()):
            return quantities.values
        texts = (text for text in map(as_text, records.cells[:, at]) if not GAP.fullmatch(text))
        held, odd = "times" if are_times else "numbers", max(texts)  # words come after numbers
        raise UserError(f"The column {name} held {held} in training, but has {odd!r}.")
