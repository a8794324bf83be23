"""From numbered cells to columns that hand out batches."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from contrastive.data.items import CROP_ROOM, report_skipped
from contrastive.data.pairs.items import Numbering
from contrastive.data.pairs.pair_set import Column
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.intensity import with_pixel_format
from contrastive.modalities.image.sizes import as_size, height_width
from contrastive.modalities.image.sources.source import Source
from contrastive.modalities.image.storage.cache import cache_directory
from contrastive.modalities.image.storage.image_set import ImageSet
from contrastive.modalities.image.storage.store import CACHES, open_store


@dataclass(frozen=True)
class ImageOptions:
    """How a column of images is decoded and kept. See `load_data`."""

    image_size: Any = 224  # or a function from a role and its images to that
    channels: str | Sequence[int] = "auto"
    range: str | Sequence[float] = "auto"
    cache: str = "auto"
    cache_dir: str | os.PathLike[str] | None = None
    max_unreadable: float = 0.1
    workers: int | None = None


def make_column(numbering: Numbering, options: ImageOptions) -> Column:
    table, kind = numbering.table, numbering.kind
    heading, items = table.headings[numbering.role], list[Any](numbering.numbers)
    if kind == "image":
        return image_column(numbering.role, heading, table.images(numbering.role, items), options)
    if kind == "vector":
        matrix, names = numbering.matrix(), [f"row {row + 1}" for row in numbering.first_rows]
        return Column(heading, kind, names, _digest(matrix.numpy().tobytes()), matrix)
    return Column(heading, kind, items, _digest(ascii(items).encode()))


def image_column(role: str, heading: str, source: Source, options: ImageOptions) -> Column:
    """Decode and store a source's images. Those that cannot be read are named."""
    if options.cache not in CACHES:
        raise UserError(f"data.cache is {options.cache!r}. Use one of {', '.join(CACHES)}.")
    if callable(options.image_size):
        options = replace(options, image_size=options.image_size(role, source))
    side = as_size(
        [math.ceil(CROP_ROOM * side) for side in height_width(as_size(options.image_size))]
    )
    source = with_pixel_format(source, options.channels, options.range)
    store, survey = open_store(source, side, options.cache, cache_directory(options.cache_dir))
    skipped = {source.name(row): cause for row, cause in sorted(survey.unreadable.items())}
    report_skipped(skipped, len(source), options.max_unreadable)
    survey.notices.report(source.name)
    images = ImageSet(
        store,
        torch.arange(len(source)),
        torch.from_numpy(survey.aspects),
        source.labels,
        options.workers,
    )
    names = source.paths or [source.name(row) for row in range(len(source))]
    digest = _digest(survey.checksums.tobytes())
    return Column(heading, "image", names, digest, images, tuple(survey.unreadable), source)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
