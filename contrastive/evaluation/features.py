"""Running a function over every image once, with the work shared between processes."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from contrastive.data.loading import load_batches
from contrastive.modalities.image.batch import Batch
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.encoders.resizing import centre_crop
from contrastive.modalities.image.sizes import Size, as_size, height_width
from contrastive.modalities.image.storage.image_set import ImageSet
from contrastive.models.statistics import evaluating
from contrastive.runtime import distributed
from contrastive.runtime.terminal import track

PIXELS_IN_A_BATCH = {"cpu": 2**18, "accelerator": 2**23}
PIXEL_BASELINE_SIDE = 32


def batch_size_for(encoder: Encoder) -> int:
    budget = PIXELS_IN_A_BATCH["cpu" if encoder.mean.is_cpu else "accelerator"]
    return max(4, min(1024, budget // math.prod(height_width(encoder.image_size))))


def centre_crops(batch: Batch, size: Size) -> Tensor:
    """The middle of each picture in its true proportions, uint8 (N, C, H, W) of `size`."""
    aspects = batch.aspect.tolist()
    if len(set(aspects)) == 1:
        return centre_crop(batch.pixels, size, aspects[0])
    pairs = zip(batch.pixels, aspects, strict=True)
    return torch.cat([centre_crop(image[None], size, aspect) for image, aspect in pairs])


squares = centre_crops


@torch.no_grad()
def map_images(
    function: Callable[[Batch], Tensor], splits: Sequence[ImageSet], size: int, description: str
) -> Tensor:
    """`function`'s rows for all images of all `splits`, as one float32 tensor on the CPU.

    Every process must call this. Only the first receives the rows; the others get none.
    """
    ranks, rank = distributed.world_size(), distributed.rank()
    rows, done = torch.empty(0), 0
    for images in filter(len, splits):
        rounds = torch.arange(len(images)).split(size * ranks)
        # The last round is padded so that ranks agree in shape. The padding is dropped below.
        padded = (torch.cat([ids, ids[-1:].repeat(-len(ids) % ranks)]) for ids in rounds)
        batches = load_batches(images, [ids.chunk(ranks)[rank] for ids in padded])
        for ids, batch in zip(rounds, track(batches, description, len(rounds)), strict=True):
            part = distributed.gather(function(batch))[: len(ids)]
            if rank == 0:
                if done == 0:
                    rows = torch.empty(sum(map(len, splits)), *part.shape[1:], dtype=torch.float32)
                rows[done : done + len(ids)] = part
                done += len(ids)
    return rows


def encode(encoder: Encoder, splits: Sequence[ImageSet], size: Size | None = None) -> Tensor:
    """(N, D) frozen features, at the encoder's own image size by default. See `map_images`."""

    def features(batch: Batch) -> Tensor:
        return encoder.encode_pixels(centre_crops(batch, size or encoder.image_size))

    with evaluating(encoder):
        return map_images(features, splits, batch_size_for(encoder), "Encoding")


def raw_pixels(splits: Sequence[ImageSet], size: Size = 1) -> Tensor:
    """(N, C * H * W) pixels: what a probe makes of no encoder at all.

    They have the proportions of `size`, and at most the area of a square of 32 pixels.
    """
    height, width = height_width(size)
    stretch = math.sqrt(width / height)

    def pixels(batch: Batch) -> Tensor:
        side = min(PIXEL_BASELINE_SIDE, *batch.pixels.shape[2:])
        shape = as_size([math.ceil(side / stretch), math.ceil(side * stretch)])
        return centre_crops(batch, shape).flatten(1) / 255

    return map_images(pixels, splits, 256, "Reading pixels")
