"""Checking the matrices that users hand in."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.errors import UserError

MIN_ROWS = 20
VALUES_AT_ONCE = 2**21
# Rows of these types are kept as they are, and widened a block at a time.
KEPT_TYPES = (np.float16, np.float32, np.uint8, np.int8, np.int16)


def rows_at_once(width: int) -> int:
    """The size of a block. Work on rows goes block by block, so that they are never copied."""
    return max(256, VALUES_AT_ONCE // width)


def as_rows(x: Any, width: int | None = None) -> Tensor:
    """An array, tensor or nested list as a finite matrix (N, D) on the CPU."""
    if isinstance(x, Tensor):
        x = (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise UserError("The rows differ in length. Give a matrix of shape (N, D).") from error
    if array.dtype.kind not in "biuf":
        raise UserError(f"The rows hold {array.dtype} values. Give real numbers.")
    if array.ndim != 2 or array.shape[1] == 0:
        raise UserError(
            f"Expected a matrix of shape (N, D), one row to a sample, but got {array.shape}. "
            "Use reshape(N, -1)."
        )
    if width is not None and array.shape[1] != width:
        raise UserError(
            f"The model was fitted to rows of {width} columns, but these have {array.shape[1]}. "
            "Embed them with the same encoder, or fit a new model."
        )
    size = rows_at_once(array.shape[1])
    blocks = np.split(array, range(size, len(array), size))
    if len(bad := np.flatnonzero(np.concatenate([~np.isfinite(part).all(1) for part in blocks]))):
        raise UserError(
            f"There are NaN or infinite values in {len(bad):,} of {len(array):,} rows, first in "
            f"row {bad[0]}. Remove those rows or fill them in."
        )
    dtype = array.dtype if array.dtype in KEPT_TYPES else np.float64
    if array.flags.f_contiguous:  # as pandas gives it
        return torch.from_numpy(np.require(array, dtype, ["F", "W"]))
    return torch.from_numpy(np.require(array, dtype, ["C", "W"]))


def as_training_rows(x: Any) -> Tensor:
    """`as_rows`, with enough in them to fit a density."""
    rows = as_rows(x)
    if len(rows) < MIN_ROWS:
        raise UserError(f"A fit needs at least {MIN_ROWS} rows, but got {len(rows)}. Give more.")
    if all((part == rows[0]).all() for part in rows.split(rows_at_once(rows.shape[1]))):
        raise UserError(
            "All rows are the same, so they have no density. Check where they came from."
        )
    return rows
