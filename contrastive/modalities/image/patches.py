"""Random patches as filters (Coates et al. 2011): the best features of images without training."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import conv2d, normalize, unfold

from contrastive.modalities.image.encoders.encoder import centre_crops
from contrastive.modalities.image.encoders.small_cnn import pool_cells
from contrastive.modalities.image.pixel_format import Size, height_width, scale_size
from contrastive.modalities.image.pixels import Pixels
from contrastive.seeds import derive_generator

IMAGES_FITTED, PATCHES_FITTED = 256, 8_192
PATCH, GRID, LARGEST_SIDE, POSITIONS = 5, 2, 64, 32
MOST_FILTERS, FEWEST_FILTERS, FILTER_BUDGET = 256, 32, 2_560_000  # the last is filters x images
SMOOTHING = 1e-3  # added to each variance before whitening, as a share of their mean
THRESHOLD = 0.5  # of a filter's output, in standard deviations
IMAGES_AT_ONCE = 16  # whose maps stay in the cache


def random_patches(sample: Pixels, size: Size, count: int) -> Callable[[Pixels], Tensor]:
    """images -> (N, filters * GRID^2), where the filters are whitened patches of the `sample`.

    A feature is the root of the mean of max(0, output - THRESHOLD) over a quarter of the image.

    Args:
        size: the encoder's. Images are read in its proportions, and at most at their own size.
        count: how many images will be encoded. With many, there are fewer filters.
    """
    shortest = min(height_width(size))
    side = max(PATCH, min(shortest, LARGEST_SIDE, *sample.pixels.shape[2:]))
    size, stride = scale_size(size, side / shortest), max(1, round(side / POSITIONS))
    patches = unfold(centre_crops(sample, size) / 255, PATCH, stride=PATCH).mT.flatten(0, 1)
    order = torch.randperm(len(patches), generator=derive_generator("patches"))
    patches = patches[order[:PATCHES_FITTED]]
    mean = patches.mean(0)
    filters = min(MOST_FILTERS, max(FEWEST_FILTERS, FILTER_BUDGET // max(1, count)), count)
    weight = _whitened(patches - mean, filters)
    bias = -weight @ mean - THRESHOLD * (patches @ weight.T).std(0, correction=0)
    weight = weight.unflatten(1, (-1, PATCH, PATCH))

    def pooled(images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return pool_cells(conv2d(images, weight, bias, stride).relu_(), GRID).flatten(1)

    def features(batch: Pixels) -> Tensor:
        images = centre_crops(batch, size) / 255
        return torch.cat([pooled(part) for part in images.split(IMAGES_AT_ONCE)]).sqrt()

    return features


def _whitened(patches: Tensor, count: int) -> Tensor:
    """The first of the centred patches (N, D) as filters that match them after whitening."""
    _, spread, axes = torch.linalg.svd(patches.double(), full_matrices=False)
    variance = spread**2 / len(patches)
    scale = (variance + SMOOTHING * variance.mean() + 1e-12).rsqrt()
    whitening = (scale[:, None] * axes).float()  # (at most D, D)
    return normalize(patches[:count] @ whitening.T, dim=1) @ whitening
