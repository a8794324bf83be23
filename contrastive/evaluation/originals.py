"""Encoding images as decoded, not as stored, so that the result is exactly `load_encoder`'s."""

from dataclasses import dataclass

import torch
from torch import Tensor

from contrastive.data import Source
from contrastive.data.images.decode import UnreadableImage
from contrastive.data.images.prepare import report_skipped
from contrastive.data.loading import fetch, usual_workers
from contrastive.encoders import Encoder
from contrastive.encoders.encoder import centre_square
from contrastive.errors import UserError
from contrastive.evaluation.features import batch_size_for
from contrastive.terminal import track

FILES_WORTH_WORKERS = 256


@torch.no_grad()
def encode_originals(
    encoder: Encoder, source: Source, max_unreadable: float, workers: int | None
) -> tuple[Tensor, list[int]]:
    """The features (N, D) of the readable images, and their N positions in the source."""
    size = batch_size_for(encoder)
    batches = [
        range(start, min(start + size, len(source))) for start in range(0, len(source), size)
    ]
    if workers is None:
        workers = usual_workers() if source.paths and len(source) > FILES_WORTH_WORKERS else 0
    features = torch.empty(0)
    rows: list[int] = []
    skipped: dict[str, str] = {}
    fetched = fetch(_Squares(source, encoder.image_size), batches, workers)
    for pixels, read, unreadable in track(fetched, "Encoding", len(batches)):
        skipped |= unreadable
        if read:
            part = encoder(pixels)
            if not rows:
                features = torch.empty(len(source), part.shape[1], dtype=torch.float32)
            features[len(rows) : len(rows) + len(read)] = part
            rows += read
    report_skipped(skipped, len(source), max_unreadable)
    if not rows:
        raise UserError(f"{source.title} has no readable images. Check data.root.")
    return features[: len(rows)], rows


@dataclass
class _Squares:
    source: Source
    size: int

    def __getitem__(self, rows: range) -> tuple[Tensor, list[int], dict[str, str]]:
        pixels = torch.empty(len(rows), 3, self.size, self.size, dtype=torch.uint8)
        read: list[int] = []
        unreadable = {}
        for row in rows:
            try:
                image = self.source.decode(row).pixels
            except UnreadableImage as error:
                unreadable[self.source.name(row)] = str(error)
            else:
                pixels[len(read)] = centre_square(image[None], self.size)[0]
                read.append(row)
        return pixels[: len(read)], read, unreadable
