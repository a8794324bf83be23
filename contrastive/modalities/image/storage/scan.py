"""One pass over a decoder: decode every image, bring it to one shape, and note what was found."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate

from contrastive.data.files import Unreadable
from contrastive.data.notices import Notices
from contrastive.modalities.image.decoding.decoders import Decoder
from contrastive.modalities.image.sizes import Size, height_width
from contrastive.modalities.image.storage.layout import Shape, as_images
from contrastive.runtime.terminal import Bar

T = TypeVar("T")

IMAGES_PER_TASK = 16
MAX_THREADS = 8
SMALL_SIDE = 64  # up to here Python's share of the work is such that threads only queue


@dataclass
class Survey:
    """What a pass over N images found."""

    shape: Shape  # the one in which they should be stored
    aspects: np.ndarray  # (N,) float32
    checksums: np.ndarray  # (N,) uint32
    unreadable: dict[int, str]  # position -> cause
    notices: Notices = field(default_factory=Notices)


def stretch(pixels: Tensor, shape: Shape) -> Tensor:
    """uint8 (C, H, W) pixels in `shape`, antialiased."""
    if pixels.shape[1:] != shape[1:]:
        # Added this way, the batch axis lets torch see channels-last pixels, which resize faster.
        batch = pixels.permute(1, 2, 0)[None].permute(0, 3, 1, 2)
        pixels = interpolate(batch, shape[1:], mode="bilinear", antialias=True)[0]
    return pixels if len(pixels) == shape[0] else pixels[:1].expand(shape)


def common_shape(shapes: set[Shape], side: Size) -> Shape:
    """The shape that holds images of all these shapes, and is no larger than `side`."""
    height, width = height_width(side)
    channels = max((shape[0] for shape in shapes), default=3)
    sizes = {shape[1:] for shape in shapes} or {(height, width)}
    tallest, widest = map(max, zip(*sizes, strict=True))
    if height == width and (len(sizes) > 1 or max(tallest, widest) > height):
        tallest = widest = max(tallest, widest)
    return channels, min(tallest, height), min(widest, width)


def draft_for(side: Size) -> int:
    """The shortest side at which a JPEG may be decoded."""
    return max(height_width(side))


def guess_shape(decoder: Decoder, side: Size) -> Shape:
    """The common shape of a few images, which is nearly always that of all."""
    shapes = set()
    for index in range(0, len(decoder), max(1, len(decoder) // 8)):
        try:
            channels, height, width = decoder.decode(index, draft_for(side)).pixels.shape
        except Unreadable:
            continue
        shapes.add((channels, height, width))
    return common_shape(shapes, side)


def scan(
    decoder: Decoder,
    side: Size,
    shape: Shape,
    keep: Callable[[np.ndarray], object] | None,
    rows: range | None = None,
) -> Survey:
    """Decode all images, and hand them to `keep` in order, a few records (n, C * H * W) at a time.

    Unreadable ones are black. If the survey's shape is not `shape`, what was kept is of no use.
    With `rows`, only those are decoded, and the survey's arrays cover only them.
    """
    rows = range(len(decoder)) if rows is None else rows
    count, first = len(rows), rows.start
    survey = Survey(shape, np.ones(count, np.float32), np.zeros(count, np.uint32), {})
    shapes: set[Shape] = set()

    def decode(indices: Sequence[int]) -> np.ndarray:
        block = np.zeros((len(indices), math.prod(shape)), np.uint8)
        images = as_images(block, shape).numpy()
        for row, index in enumerate(indices):
            try:
                picture = decoder.decode(index, draft_for(side))
            except Unreadable as error:
                survey.unreadable[index] = str(error)
                continue
            pixels, survey.aspects[index - first], survey.checksums[index - first] = picture
            survey.notices.add(picture.notice, index)
            channels, height, width = pixels.shape
            shapes.add((channels, height, width))
            if keep:
                images[row] = stretch(pixels, shape).numpy()
        return block

    tasks = (rows[i : i + IMAGES_PER_TASK] for i in range(0, count, IMAGES_PER_TASK))
    is_small = max(shape) <= SMALL_SIDE and max(shape) < draft_for(side)
    in_turn = is_small or not decoder.is_thread_safe
    bar, done = Bar("Reading images", count), 0
    try:
        for block in map(decode, tasks) if in_turn else _in_threads(decode, tasks):
            if keep:
                keep(block)
            done += len(block)
            bar.update(done)
    finally:
        bar.close()
    survey.shape = common_shape(shapes, side)
    return survey


def _in_threads(work: Callable[[T], np.ndarray], tasks: Iterable[T]) -> Iterator[np.ndarray]:
    """`map`, only a few tasks ahead, so that results cannot pile up before a slow disk."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, MAX_THREADS)
    pending: deque[Future[np.ndarray]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
