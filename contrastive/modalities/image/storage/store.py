"""Where the decoded images live: in memory, on disk, or nowhere."""

import math
import operator
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decoders import ArrayDecoder, Decoder
from contrastive.modalities.image.sizes import Size, height_width
from contrastive.modalities.image.storage.cache import DiskCache, Records
from contrastive.modalities.image.storage.layout import Shape, as_images
from contrastive.modalities.image.storage.saved_survey import shared_survey
from contrastive.modalities.image.storage.scan import Survey, draft_for, guess_shape, scan, stretch
from contrastive.runtime.terminal import say, warn

MEMORY_BYTES = 512 << 20
DISK_BYTES = 20 * 10**9  # the largest copy that is written without being asked for
MANY_IMAGES = 1_000  # from here on a copy on disk is worth having, even if they fit in memory


class Stream:
    """A decoder that is decoded at each access, indexed like a tensor."""

    def __init__(self, decoder: Decoder, side: Size, shape: Shape) -> None:
        self.decoder, self.side, self.shape = decoder, side, shape

    def __getitem__(self, rows: Tensor) -> Tensor:
        pixels = as_images(np.empty((len(rows), math.prod(self.shape)), np.uint8), self.shape)
        for position, row in enumerate(rows.tolist()):
            image = self.decoder.read(row, draft=draft_for(self.side))
            pixels.numpy()[position] = stretch(image, self.shape).numpy()
        return pixels


Store = Tensor | Records | Stream  # store[rows] is uint8 (len(rows), C, H, W)


def open_store(decoder: Decoder, side: Size, cache: str, directory: Path) -> tuple[Store, Survey]:
    """Check every image of `decoder`, and keep them, no larger than `side`."""
    if isinstance(decoder, ArrayDecoder) and cache in ("auto", "memory"):
        cache = "memory"  # they are there already
        if all(map(operator.le, decoder.pixels.shape[2:], height_width(side))):
            return decoder.pixels, _survey_of(decoder.pixels)

    shape = guess_shape(decoder, side)
    is_large = len(decoder) >= MANY_IMAGES or not _fits(decoder, shape)
    wants_disk = cache == "disk" or (cache == "auto" and is_large)
    stamp = decoder.stamp() if wants_disk or (is_large and cache == "none") else None
    if wants_disk and (stored := _from_disk(decoder, side, shape, stamp, cache, directory)):
        records, survey = stored
        if cache == "auto" and _fits(decoder, survey.shape):
            return records[torch.arange(len(decoder))], survey
        return stored

    for _ in range(2):  # the second time with the true shape, if the guess was wrong
        if cache == "memory" or (cache == "auto" and _fits(decoder, shape)):
            pixels, survey = _into_memory(decoder, side, shape)
            if survey.shape == shape:
                return pixels, survey
            shape = survey.shape
            del pixels

    survey = _survey(decoder, side, shape, stamp, directory)
    return Stream(decoder, side, survey.shape), survey


def _survey(
    decoder: Decoder, side: Size, shape: Shape, stamp: str | None, directory: Path
) -> Survey:
    if stamp is not None:
        with suppress(OSError):  # it only saves time
            return shared_survey(decoder, side, shape, stamp, directory)
    return scan(decoder, side, shape, keep=None)


def _fits(decoder: Decoder, shape: Shape) -> bool:
    return not decoder.is_large and len(decoder) * math.prod(shape) <= MEMORY_BYTES


def _from_disk(
    decoder: Decoder, side: Size, shape: Shape, stamp: str | None, cache: str, directory: Path
) -> tuple[Records, Survey] | None:
    if stamp is None:
        if cache == "disk":
            warn(f"{decoder.title} is not cached on disk, where changes to it would go unnoticed.")
        return None
    disk = DiskCache(decoder, side, stamp, directory)
    needed = len(decoder) * math.prod(shape)
    try:
        if (stored := disk.load()) or cache == "disk" or needed <= DISK_BYTES:
            return stored or disk.build(shape)
        say(
            f"Notice: a cache of these images would take {needed / 1e9:,.0f} GB, so they are "
            f"decoded at each use. To write one to {directory}, set data.cache=disk."
        )
        return None
    except OSError as error:
        problem = f"Cannot cache the images in {directory}: {error}. Set data.cache_dir"
        if cache == "disk":
            raise UserError(f"{problem}, or data.cache=none.") from error
        warn(f"{problem} to avoid decoding them again.")
        return None


def _into_memory(decoder: Decoder, side: Size, shape: Shape) -> tuple[Tensor, Survey]:
    try:
        pixels = np.empty((len(decoder), math.prod(shape)), np.uint8)
    except MemoryError as error:
        raise UserError(f"The images do not fit in memory. {error}. Set data.cache=disk.") from None
    filled = 0

    def keep(block: np.ndarray) -> None:
        nonlocal filled
        pixels[filled : filled + len(block)] = block
        filled += len(block)

    return as_images(pixels, shape), scan(decoder, side, shape, keep)


def _survey_of(pixels: Tensor) -> Survey:
    count, channels, height, width = pixels.shape
    checksums = np.array([zlib.crc32(image) for image in pixels.numpy()], np.uint32)
    aspects = np.full(count, width / height, np.float32)
    return Survey((channels, height, width), aspects, checksums, {})
