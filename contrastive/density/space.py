"""The user's rows: checked, and taken to the coordinates that the energy and the noise see."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from contrastive.errors import UserError

MIN_ROWS = 20
VALUES_AT_ONCE = 2**21
# Rows of these types are kept as they are, and widened a block at a time.
KEPT_TYPES = (np.float16, np.float32, np.uint8, np.int8, np.int16)
MAX_COLUMNS = 10_000
MAX_ROWS = 100_000  # more would hardly change the covariance
MAX_ROWS_FOR_LENGTH = 10_000  # for the mean and spread of log r
ROWS_PER_DIMENSION = 4
TRIMMED = 0.02  # the share of wide rows, the most outlying, that the axes are not fitted to
FLAT = 1e-9  # a direction with less than this share of the largest variance has none
FLAT_SPREAD = 1e-3  # how far, in columns' standard deviations, a row may stray along one
TINY, HUGE = 1e-12, 1e9  # keep logs finite, and squares within float32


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


@dataclass(frozen=True)
class Space:
    """Takes rows x (N, D) to z (N, d) and an offset, so that log p(x) = log p(z) + offset.

    z holds the leading principal components, whitened. The other m directions are either
    - flat in the data, and then a row pays a Gaussian penalty for straying along them, or
    - too many to model, and then the log of their whitened length r is one more column of z.
      Their direction counts as uniform, so p(x) is spread over a sphere of area A(m) r^(m-1).
    """

    mean: Tensor  # (D,)
    leading: Tensor  # (D, d), or (D, d - 1) if reduced
    rest: Tensor  # (D, m)
    log_length: Tensor  # the mean and standard deviation of log r if reduced, or else empty
    log_jacobian: Tensor  # the part of the offset that all rows share
    polar: Tensor  # whether rows first become (x / |x|, log |x|), which adds 1 to D

    @property
    def reduced(self) -> bool:
        return len(self.log_length) > 0

    @property
    def columns(self) -> int:
        """The width of x."""
        return len(self.mean) - int(self.polar)

    @property
    def width(self) -> int:
        """The width of z."""
        return self.leading.shape[1] + self.reduced

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """z in float32, and the offset (N,) in float64."""
        inner = torch.empty(len(rows), self.width, dtype=torch.float32)
        offset = torch.empty(len(rows), dtype=torch.float64)
        size = rows_at_once(self.columns)
        for start in range(0, len(rows), size):
            block = slice(start, start + size)
            inner[block], offset[block] = self._transform(rows[block])
        return inner, offset

    def _transform(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        centred = _widened(rows, bool(self.polar)) - self.mean
        inner, rest = centred @ self.leading, centred @ self.rest
        if self.reduced:
            log_r, (centre, spread) = _log_length(rest), self.log_length
            inner = torch.cat([inner, (log_r - centre) / spread], 1)
            offset = -rest.shape[1] * log_r[:, 0]
        else:
            offset = -rest.square().sum(1) / 2
        return inner.clamp(-HUGE, HUGE).float(), offset + self.log_jacobian


def check_width(columns: int) -> None:
    """Refuse rows that are too wide: a space holds a matrix of D x D."""
    if columns > MAX_COLUMNS:
        raise UserError(
            f"The rows have {columns:,} columns, and a density takes at most {MAX_COLUMNS:,}. "
            "Embed or reduce them first."
        )


def unchanged_space(columns: int) -> Space:
    """z = x."""
    check_width(columns)
    eye = torch.eye(columns, dtype=torch.float64)
    zeros = eye.new_zeros
    return Space(zeros(columns), eye, zeros(columns, 0), zeros(0), zeros(()), torch.tensor(False))


def whitened_space(rows: Tensor, dimensions: int, polar: bool | None) -> Space:
    """Fit to `rows` (N, D). `polar=None` means polar if they span more than `dimensions`."""
    check_width(rows.shape[1])
    rows = rows[:: math.ceil(len(rows) / MAX_ROWS)]
    space = _fit(rows, dimensions, bool(polar))
    if not space.reduced:
        return space
    if polar is None:
        polar = space.columns > dimensions
    # An outlier can claim a principal component, and would then look more usual than any other row.
    trimmed = _fit(rows, dimensions, polar, _without_outliers(rows, dimensions, polar))
    return trimmed if trimmed.reduced else space


def _without_outliers(rows: Tensor, dimensions: int, polar: bool) -> Tensor:
    """The rows' numbers, less those of each half that are least likely in the other's space."""
    kept = []
    for half in (0, 1):
        inner, offset = _fit(rows[1 - half :: 2], dimensions, polar)(rows[half::2])
        order = (offset - inner.square().sum(1) / 2).argsort()
        kept.append(half + 2 * order[math.ceil(TRIMMED * len(order)) :])
    return torch.cat(kept).sort().values


def _fit(rows: Tensor, dimensions: int, polar: bool, chosen: Tensor | None = None) -> Space:
    """Fit to the rows with the `chosen` numbers, or to all."""
    chosen = torch.arange(len(rows)) if chosen is None else chosen
    mean, covariance = _moments(rows, chosen, polar)
    # A direction's columns share a unit. Other columns may not, and small ones must not vanish.
    scales = torch.where((covariance.diagonal() == 0) | polar, 1.0, covariance.diagonal().sqrt())
    variances, axes = torch.linalg.eigh(covariance / scales / scales[:, None])
    variances, axes = variances.flip(0), axes.flip(1)

    rank = int((variances > FLAT * variances[0]).sum())
    most = min(dimensions, len(chosen) // ROWS_PER_DIMENSION)
    reduced = rank > most + 1
    kept = most if reduced else rank
    others = variances[kept:]
    if reduced:
        # Few rows cannot tell many small variances apart, so those move towards their mean.
        others = others.lerp(others.mean(), min(1.0, len(others) / len(chosen)))
    else:
        others = torch.full_like(others, FLAT_SPREAD**2)
    spreads = torch.cat([variances[:kept], others]).sqrt()
    whitening = axes / spreads / scales[:, None]
    leading, rest = whitening[:, :kept].contiguous(), whitening[:, kept:].contiguous()

    inverse = axes * spreads * scales[:, None]
    log_jacobian = -_log_volume(inverse if reduced else inverse[:, :kept])
    log_length = mean.new_zeros(0)
    if reduced:
        some, m = chosen[:: math.ceil(len(chosen) / MAX_ROWS_FOR_LENGTH)], len(others)
        log_r = torch.cat([_log_length((x - mean) @ rest) for x in _blocks(rows, some, polar)])
        log_length = torch.stack([log_r.mean(), log_r.std().clamp(min=FLAT_SPREAD)])
        log_area = math.log(2) + m / 2 * math.log(math.pi) - math.lgamma(m / 2)
        log_jacobian -= log_length[1].log() + log_area
    return Space(mean, leading, rest, log_length, log_jacobian, torch.tensor(polar))


def _moments(rows: Tensor, chosen: Tensor, polar: bool) -> tuple[Tensor, Tensor]:
    """The mean and covariance. Sums start from the first row, so a constant column's are exact."""
    first = _widened(rows[chosen[:1]], polar)[0]
    total, products = torch.zeros_like(first), first.new_zeros(len(first), len(first))
    for x in _blocks(rows, chosen, polar):
        total += (x - first).sum(0)
    mean = first + total / len(chosen)
    for x in _blocks(rows, chosen, polar):
        centred = x - mean
        products.addmm_(centred.T, centred)
    return mean, products / (len(chosen) - 1)


def _blocks(rows: Tensor, chosen: Tensor, polar: bool) -> Iterator[Tensor]:
    return (_widened(rows[part], polar) for part in chosen.split(rows_at_once(rows.shape[1])))


def _widened(rows: Tensor, polar: bool) -> Tensor:
    """In float64, and if `polar` as (x / |x|, log |x|)."""
    rows = rows.to(torch.float64, memory_format=torch.contiguous_format)
    if not polar:
        return rows
    log_length = _log_length(rows)
    return torch.cat([rows / log_length.exp(), log_length], 1)


def _log_length(rows: Tensor) -> Tensor:
    return rows.norm(dim=1, keepdim=True).clamp(min=TINY).log()


def _log_volume(edges: Tensor) -> Tensor:
    """Of the box that the columns of `edges` span, which may have fewer dimensions than they."""
    edges = edges[edges.norm(dim=1).argsort(descending=True)]  # keeps QR exact across scales
    return torch.linalg.qr(edges, mode="r").R.diag().abs().log().sum()
