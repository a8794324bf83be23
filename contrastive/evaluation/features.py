"""Running a function over every image once, with the work shared between processes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from contrastive import distributed
from contrastive.batch import Batch
from contrastive.data import ImageSet
from contrastive.data.loading import load_batches
from contrastive.encoders import Encoder
from contrastive.encoders.encoder import centre_square
from contrastive.encoders.statistics import evaluating
from contrastive.terminal import track

PIXELS_IN_A_BATCH = {"cpu": 2**18, "accelerator": 2**23}
PIXEL_BASELINE_SIDE = 32


def batch_size_for(encoder: Encoder) -> int:
    budget = PIXELS_IN_A_BATCH["cpu" if encoder.mean.is_cpu else "accelerator"]
    return max(4, min(1024, budget // encoder.image_size**2))


def squares(batch: Batch, size: int) -> Tensor:
    """The middle of each picture in its true proportions, uint8 (N, C, size, size)."""
    aspects = batch.aspect.tolist()
    if len(set(aspects)) == 1:
        return centre_square(batch.pixels, size, aspects[0])
    pairs = zip(batch.pixels, aspects, strict=True)
    return torch.cat([centre_square(image[None], size, aspect) for image, aspect in pairs])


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


def encode(encoder: Encoder, splits: Sequence[ImageSet], size: int | None = None) -> Tensor:
    """(N, D) frozen features, at the encoder's own image size by default. See `map_images`."""

    def features(batch: Batch) -> Tensor:
        return encoder.features(squares(batch, size or encoder.image_size).to(encoder.mean) / 255)

    with evaluating(encoder):
        return map_images(features, splits, batch_size_for(encoder), "Encoding")


def raw_pixels(splits: Sequence[ImageSet]) -> Tensor:
    """(N, C * side^2) pixels, at most 32 on a side: what a probe makes of no encoder at all."""

    def pixels(batch: Batch) -> Tensor:
        return squares(batch, min(PIXEL_BASELINE_SIDE, *batch.pixels.shape[2:])).flatten(1) / 255

    return map_images(pixels, splits, 256, "Reading pixels")
