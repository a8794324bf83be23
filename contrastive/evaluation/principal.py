"""The directions in which rows vary most, at a cost that is linear in their width."""

import torch
from torch import Tensor

from contrastive.runtime.products import product
from contrastive.seeds import derive_generator


def leading_axes(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Nearly the `count` largest eigenvalues (count,) of x'x / N, and orthonormal axes (D, count).

    One round of subspace iteration from a random start (Halko, Martinsson and Tropp 2011) takes
    O(N D count), where the whole decomposition would take O(N D^2 + D^3).
    """
    mixing = torch.randn(count, len(x), generator=derive_generator("axes")).to(x)
    sketch = product(x, _orthonormal(product(mixing, x).T))
    basis = _orthonormal(product(sketch.T, x).T)
    within = product(x, basis)
    values, vectors = torch.linalg.eigh((within.T @ within / len(x)).cpu())
    return values.clamp(min=0).to(x), basis @ vectors.to(x)


def _orthonormal(columns: Tensor) -> Tensor:
    return torch.linalg.qr(columns.cpu()).Q.to(columns)
