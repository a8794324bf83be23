"""Choosing what the pictures of a run show. `reports.figures` draws them."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from contrastive.evaluation.features import centre_crops
from contrastive.evaluation.geometry import singular_values
from contrastive.evaluation.neighbours import nearest
from contrastive.evaluation.sample import Sample, some_of
from contrastive.modalities.image.augment.views import Views
from contrastive.modalities.image.pixel_format import as_rgb
from contrastive.modalities.image.sizes import Size, height_width, scale_size
from contrastive.modalities.image.storage.image_set import ImageSet
from contrastive.reports import figures
from contrastive.seeds import derive_generator

ROWS, COLUMNS, LARGEST_SIDE = 6, 8, 128


def views_picture(views: Views, images: ImageSet, seed: int) -> bytes:
    """A few images, each followed by its views."""
    chosen = some_of(images, ROWS)
    batch, generator = chosen[torch.arange(len(chosen))], derive_generator(seed, "picture")
    size = views.pipelines[0].size
    columns = [centre_crops(batch, size)]
    while len(columns) <= COLUMNS:
        for view in views(batch, generator):
            columns.append((interpolate(view, size) * 255).round().clamp(0, 255).to(torch.uint8))
    return figures.views(_as_grid(columns))


def sample_pictures(
    sample: Sample, classes: list[str], size: Size
) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Each picture's name, and a function that draws it."""
    features, labels = sample.features, sample.images.labels

    def neighbours() -> bytes:
        _, rows = nearest(features[:ROWS], features, COLUMNS + 1, features.device)
        small = scale_size(size, min(1, LARGEST_SIDE / max(height_width(size))))
        columns = [centre_crops(sample.images[column], small) for column in rows.T]
        return figures.neighbours(_as_grid(columns))

    def similarities() -> bytes:
        cosines = normalize(sample.first, dim=1) @ normalize(sample.second, dim=1).T
        same = torch.eye(len(cosines), dtype=torch.bool)
        return figures.similarities(cosines[same].numpy(), cosines[~same].numpy())

    yield "neighbours", neighbours
    yield "similarities", similarities
    yield "embedding_map", lambda: figures.embedding_map(features.numpy(), labels.numpy(), classes)
    yield "singular_values", lambda: figures.singular_values(singular_values(features).numpy())


def _as_grid(columns: list[Tensor]) -> np.ndarray:
    """Columns of uint8 (rows, C, H, W) -> (rows, columns, H, W, 3)."""
    coloured = list(map(as_rgb, columns))
    return torch.stack(coloured, dim=1).permute(0, 1, 3, 4, 2).numpy()
