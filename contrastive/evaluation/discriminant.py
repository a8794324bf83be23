"""Linear discriminant analysis (LDA): a linear classifier in closed form, for very many classes."""

import torch
from torch import Tensor

ROWS_AT_ONCE = 4096


def fit_discriminant(
    x: Tensor, y: Tensor, classes: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The weight (D, C) and bias (C,) for rows x (N, D) of the classes y (N,).

    The logit of class c is m_c' S^-1 x - m_c' S^-1 m_c / 2 + log n_c, where m_c is its mean and S
    the covariance within classes. With f = N - C degrees of freedom, S is moved a share
    D / (D + f) towards a multiple of the identity. It takes O(N D^2), whatever C is.
    """
    width, centre = x.shape[1], x.mean(0).to(device)
    counts = y.bincount(minlength=classes).to(device)
    batches = list(zip(x.split(ROWS_AT_ONCE), y.to(device).split(ROWS_AT_ONCE), strict=True))
    means, scatter = centre.new_zeros(classes, width), centre.new_zeros(width, width)
    for rows, labels in batches:
        means.index_add_(0, labels, rows.to(device) - centre)
    means /= counts.clamp(min=1)[:, None]
    for rows, labels in batches:
        within = rows.to(device) - centre - means[labels]
        scatter.addmm_(within.T, within)

    freedom = len(y) - int((counts > 0).sum())
    covariance, share = scatter.cpu().double() / max(freedom, 1), width / (width + freedom)
    # The floor serves classes of one row each, and sharpens nothing otherwise.
    level = covariance.diagonal().mean().clamp(min=1e-4 * means.square().mean().item() + 1e-30)
    covariance = covariance.lerp(level * torch.eye(width, dtype=torch.float64), share)
    weight = torch.linalg.inv(covariance).to(means) @ means.T
    bias = counts.log() - torch.einsum("cd,dc->c", means, weight) / 2 - centre @ weight
    return weight, bias
