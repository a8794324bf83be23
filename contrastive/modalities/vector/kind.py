"""Vectors: lists of numbers, all of one length."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.data.batch import Items
from contrastive.data.columns import Column, checksums_of, digest_of
from contrastive.data.embeddings import read_embeddings
from contrastive.data.sources.items import TableItems
from contrastive.data.splits.copies import copies_in, projected
from contrastive.data.table import Table
from contrastive.data.tables.cells import BadCell
from contrastive.data.tables.lists import parse_list
from contrastive.data.views import ItemViews
from contrastive.errors import UserError
from contrastive.modalities.vector.boosting import boosting
from contrastive.modalities.vector.corruption import Corruption
from contrastive.modalities.vector.encoder import VectorEncoder
from contrastive.modality import Baseline, Modality, Sampler, row_names
from contrastive.recipe import Facts, Layers, Recipe

SEPARATORS = re.compile(r"[\s;]+")
DECIMAL_COMMAS = re.compile(r"[\[(]?+-?+\d++,\d++[,;]?+[; ]-?+\d++,\d[-+\d\s,;eE]*+[\])]?+")
FEWEST_COMPARED, TOLERANCE = 6, 0.02  # numbers; standard deviations between near-copies
ROWS_SEEN = 150_000


class Vectors(Modality):
    name = "vector"
    encoder_class = VectorEncoder
    priority = 20
    has_names = False
    argument = "vectors"
    encoder_options = "mlp"
    defaults = Recipe(encoder="mlp", augment="corruption")

    def recognise(self, cell: Any) -> bool:
        """With brackets any list of numbers; without them not "1,5", which is a single number."""
        if not isinstance(cell, str):
            return isinstance(cell, list)
        if DECIMAL_COMMAS.fullmatch(cell):
            return True
        with suppress(ValueError):
            count = len(_values(cell.replace("...", "0")))
            return cell.endswith(tuple("])}")) or ("." in cell and count > 1)
        return False

    def item(self, cell: Any) -> bytes:
        try:
            vector = _values(cell)
        except BadCell:
            raise
        except ValueError:
            raise BadCell("is not a list of numbers, such as [0.5, 1.25]") from None
        if vector.ndim != 1 or not np.isfinite(vector).all():
            raise BadCell("is not a flat list of finite numbers")
        return bytes((vector + 0.0).tobytes())  # -0.0 and 0.0 are one number

    def several(self, cell: Any) -> list[Any]:
        found = super().several(cell)
        return found if all(isinstance(one, list) for one in found) else [cell]

    def column(self, cells: Any) -> Column:
        vectors = cells.items
        usual = Counter(map(len, vectors)).most_common(1)[0][0]
        for vector, row in zip(vectors, cells.first_rows, strict=True):
            if len(vector) != usual:
                raise UserError(
                    f"In {cells.table.place(row)}, a vector has {len(vector) // 4} numbers, but "
                    f"most in the column {cells.heading} have {usual // 4}. All vectors in a "
                    "column must have the same length."
                )
        joined = bytearray().join(vectors)
        matrix = torch.frombuffer(joined, dtype=torch.float32).view(len(vectors), -1)
        digest = digest_of(matrix.numpy().tobytes())
        return Column(cells.heading, self, row_names(cells), matrix, digest, checksums_of(vectors))

    def copies(self, column: Column) -> Tensor:
        """Vectors are near-copies if they differ as by rounding. Short ones do so by chance."""
        if column.values.shape[1] < FEWEST_COMPARED or len(column) < 2:
            return super().copies(column)
        std, mean = torch.std_mean(column.values, 0)
        scale = TOLERANCE * std.clamp(min=torch.finfo(std.dtype).tiny / TOLERANCE)
        return copies_in(column, lambda vectors: projected((vectors - mean) / scale))

    def claims_query(self, query: str) -> int:
        return 4 * query.lower().endswith(".npy")  # which could also hold an image

    def queries(self, query: str, encoder: Any, encoding: str | None) -> Table | None:
        if Path(query).suffix.lower() != ".npy":
            return None
        matrix = read_embeddings(query)
        listing = TableItems.of(matrix.vectors.tolist(), self.name)
        listing.ids = list(map(matrix.name, range(len(listing))))
        return listing

    def encoder(self, items: Items = None, **settings: Any) -> VectorEncoder:
        return VectorEncoder.standardizing(items, **settings)

    def layers(self, facts: Facts) -> Layers:
        layers = dict(super().layers(facts))
        if facts.positives:
            layers["vectors with positives"] = with_positives(facts.items)
        return layers

    def views(self, encoder: Any, recipe: Recipe) -> ItemViews:
        return ItemViews({"corrupt": Corruption(recipe.corruption)}, recipe.views, [self.name])

    def raw_features(self, encoder: Any, count: int) -> Callable[[Items], Tensor]:
        """Standardised, as kNN needs them."""
        mean, std = (
            torch.as_tensor(getattr(encoder, name, default)).cpu()
            for name, default in (("mean", 0), ("std", 1))
        )
        return lambda vectors: (vectors - mean) / std

    def baselines(self, encoder: Any, sample: Sampler, count: int) -> dict[str, Baseline]:
        return super().baselines(encoder, sample, count) | {"boosting": boosting(torch.as_tensor)}


def with_positives(rows: int | None) -> Recipe:
    """For vectors and rows. Chosen on held-out rows of six tables, and on made-up sensors."""
    return Recipe(batch_size=128, adamw_lr=4e-3, epochs=epochs_for(rows, 10, 60))


def epochs_for(rows: int | None, fewest: int, most: int) -> Any:
    """So many that a run sees about `ROWS_SEEN` rows; "auto" until their number is known.

    >>> [epochs_for(rows, 5, 30) for rows in (None, 100, 10_000, 10**6)]
    ['auto', 30, 15, 5]
    """
    return min(most, max(fewest, round(ROWS_SEEN / rows))) if rows else "auto"


def _values(cell: Any) -> np.ndarray:
    """float32. A `ValueError` if the cell holds anything but numbers."""
    if isinstance(cell, str):
        bare = cell.strip().strip("[](){}").strip()
        try:
            listed = parse_list(cell)
            listed = parse_list(f"[{bare}]") if listed is None and "," in bare else listed
        except ValueError as error:
            raise BadCell(str(error)) from None
        cell = SEPARATORS.split(bare) if listed is None else listed
    try:
        with np.errstate(over="ignore"):
            return np.atleast_1d(np.array(cell, dtype=np.float32))
    except (TypeError, OverflowError) as error:
        raise ValueError(error) from None
