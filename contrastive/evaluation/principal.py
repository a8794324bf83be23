"""The directions in which rows vary most, at a cost that is linear in their width."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from contrastive.errors import UserError
from contrastive.models.base import device_of
from contrastive.models.tower import Model, Tower, check_width, followed_by
from contrastive.runtime.products import product
from contrastive.seeds import derive_generator


@torch.no_grad()
def with_pca(model: Model, embeddings: Tensor, width: int) -> Tower:
    """The encoder or tower, followed by a projection onto the span of `width` principal axes.

    Args:
        embeddings: (N, D), what the model gives for a sample of the training items.

    The axes are the leading right singular vectors of the embeddings at length 1. No mean is
    subtracted, so that cosines are kept: exactly, if the axes span the embeddings. A fixed
    rotation then shares the variance among the columns. Without it, a classifier that standardises
    them would blow up the weakest components, and fail with few labels.
    """
    x = torch.as_tensor(embeddings).float()
    if x.ndim != 2 or not len(x) or not x.isfinite().all():
        raise UserError("PCA needs finite embeddings (N, D) of some training items.")
    check_width(width or 0, x.shape[1], "pca")
    if len(x) < width:
        raise UserError(
            f"pca={width} needs at least as many training items, and there are {len(x):,}. "
            "Give it more data, or lower pca."
        )
    # Only the leading ones of an iteration's axes are accurate.
    axes = leading_axes(normalize(x, dim=1), min(2 * width, *x.shape))[1].T[-width:]
    # A sign is arbitrary, and must not differ between two towers that are reduced apart.
    signs = axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
    rotation = _orthonormal(torch.randn(width, width, generator=derive_generator("rotation")))
    layer = nn.utils.skip_init(nn.Linear, x.shape[1], width, bias=False, device=device_of(model))
    layer.weight.copy_(rotation.to(axes) @ (axes * signs))
    return followed_by(model, layer)


def leading_axes(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Nearly the `count` largest eigenvalues (count,) of x'x / N, and orthonormal axes (D, count).

    One round of subspace iteration from a random start (Halko, Martinsson and Tropp 2011) takes
    O(N D count), where the whole decomposition would take O(N D^2 + D^3).
    """
    mixing = torch.randn(count, len(x), generator=derive_generator("axes")).to(x)
    sketch = product(x, _orthonormal(product(mixing, x).T))
    basis = _orthonormal(product(sketch.T, x).T)
    within = product(x, basis)
    values, vectors = torch.linalg.eigh((within.T @ within / len(x)).cpu().double())
    return values.clamp(min=0).float().to(x), basis @ vectors.float().to(x)


def _orthonormal(columns: Tensor) -> Tensor:
    return torch.linalg.qr(columns.cpu()).Q.to(columns)
