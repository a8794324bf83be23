"""The change of coordinates from the user's rows to those that the energy and noise see."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from contrastive.errors import UserError

MAX_COLUMNS = 10_000
MAX_ROWS = 100_000  # more would hardly change the covariance
ROWS_AT_ONCE = 8192
ROWS_PER_DIMENSION = 4
TRIMMED = 0.02  # the share of wide rows, the oddest, that the axes are not fitted to
FLAT = 1e-9  # a direction with less than this share of the largest variance has none
FLAT_SPREAD = 1e-3  # how far, in columns' standard deviations, a row may stray along one
TINY, HUGE = 1e-12, 1e9  # keep logs finite, and squares within float32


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
        inner, offsets = zip(*map(self._transform, rows.split(ROWS_AT_ONCE)), strict=True)
        return torch.cat(inner), torch.cat(offsets)

    def _transform(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        centred = (_polar(rows) if self.polar else rows.double()) - self.mean
        inner, rest = centred @ self.leading, centred @ self.rest
        if self.reduced:
            log_r, (centre, spread) = _log_length(rest), self.log_length
            inner = torch.cat([inner, (log_r - centre) / spread], 1)
            offset = -rest.shape[1] * log_r[:, 0]
        else:
            offset = -rest.square().sum(1) / 2
        return inner.clamp(-HUGE, HUGE).float(), offset + self.log_jacobian


def unchanged_space(columns: int) -> Space:
    """z = x."""
    eye = torch.eye(columns, dtype=torch.float64)
    zeros = eye.new_zeros
    return Space(zeros(columns), eye, zeros(columns, 0), zeros(0), zeros(()), torch.tensor(False))


def whitened_space(rows: Tensor, dimensions: int, polar: bool | None) -> Space:
    """Fit to `rows` (N, D). `polar=None` means polar if they span more than `dimensions`."""
    if rows.shape[1] > MAX_COLUMNS:
        raise UserError(
            f"The rows have {rows.shape[1]:,} columns, and whitening takes at most "
            f"{MAX_COLUMNS:,}. Embed or reduce them first."
        )
    rows = rows[:: math.ceil(len(rows) / MAX_ROWS)]
    space = _fit(rows, dimensions, bool(polar))
    if not space.reduced:
        return space
    if polar is None:
        polar = space.columns > dimensions
    # An odd row can claim a principal component, and would then look more usual than any other.
    trimmed = _fit(_without_oddest(rows, dimensions, polar), dimensions, polar)
    return trimmed if trimmed.reduced else space


def _without_oddest(rows: Tensor, dimensions: int, polar: bool) -> Tensor:
    """Drop from each half the rows that are least likely in the other half's space."""
    halves = rows[::2], rows[1::2]
    kept = []
    for half, other in (halves, halves[::-1]):
        inner, offset = _fit(other, dimensions, polar)(half)
        order = (offset - inner.square().sum(1) / 2).argsort()
        kept.append(half[order[math.ceil(TRIMMED * len(half)) :]])
    return torch.cat(kept)


def _fit(rows: Tensor, dimensions: int, polar: bool) -> Space:
    x = _polar(rows) if polar else rows.double()
    # A direction's columns share a unit. Other columns may not, and small ones must not vanish.
    is_constant = x.amax(0) == x.amin(0)
    scales = torch.where(is_constant | polar, 1.0, x.std(0))
    mean = torch.where(is_constant, x[0], x.mean(0))
    variances, axes = torch.linalg.eigh(torch.atleast_2d(((x - mean) / scales).T.cov()))
    variances, axes = variances.flip(0), axes.flip(1)

    rank = int((variances > FLAT * variances[0]).sum())
    most = min(dimensions, len(x) // ROWS_PER_DIMENSION)
    reduced = rank > most + 1
    kept = most if reduced else rank
    others = variances[kept:]
    if reduced:
        # Few rows cannot tell many small variances apart, so those move towards their mean.
        others = others.lerp(others.mean(), min(1.0, len(others) / len(x)))
    else:
        others = torch.full_like(others, FLAT_SPREAD**2)
    spreads = torch.cat([variances[:kept], others]).sqrt()
    whitening = axes / spreads / scales[:, None]
    leading, rest = whitening[:, :kept].contiguous(), whitening[:, kept:].contiguous()

    inverse = axes * spreads * scales[:, None]
    log_jacobian = -_log_volume(inverse if reduced else inverse[:, :kept])
    log_length = x.new_zeros(0)
    if reduced:
        log_r, m = _log_length((x - mean) @ rest), len(others)
        log_length = torch.stack([log_r.mean(), log_r.std().clamp(min=FLAT_SPREAD)])
        log_area = math.log(2) + m / 2 * math.log(math.pi) - math.lgamma(m / 2)
        log_jacobian -= log_length[1].log() + log_area
    return Space(mean, leading, rest, log_length, log_jacobian, torch.tensor(polar))


def _polar(rows: Tensor) -> Tensor:
    log_length = _log_length(rows.double())
    return torch.cat([rows / log_length.exp(), log_length], 1)


def _log_length(rows: Tensor) -> Tensor:
    return rows.norm(dim=1, keepdim=True).clamp(min=TINY).log()


def _log_volume(edges: Tensor) -> Tensor:
    """Of the box that the columns of `edges` span, which may have fewer dimensions than they."""
    edges = edges[edges.norm(dim=1).argsort(descending=True)]  # keeps QR exact across scales
    return torch.linalg.qr(edges, mode="r").R.diag().abs().log().sum()
