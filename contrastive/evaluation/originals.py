"""Encoding images as decoded, not as stored, so that the result is exactly `load_encoder`'s."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from contrastive.data.items import report_skipped
from contrastive.data.loading import fetch, usual_workers
from contrastive.errors import UserError
from contrastive.evaluation.features import batch_size_for
from contrastive.modalities.image.decoding.intensity import with_pixel_format
from contrastive.modalities.image.decoding.notices import Notices
from contrastive.modalities.image.decoding.raster import UnreadableImage
from contrastive.modalities.image.encoders.encoder import Encoder
from contrastive.modalities.image.encoders.resizing import centre_crop
from contrastive.modalities.image.sizes import Size, height_width
from contrastive.modalities.image.sources.source import Source
from contrastive.runtime.terminal import track

FILES_WORTH_WORKERS = 256


@torch.no_grad()
def encode_originals(
    encoder: Encoder, source: Source, max_unreadable: float, workers: int | None
) -> tuple[Tensor, list[int]]:
    """The features (N, D) of the readable images, and their N positions in the source.

    A source that has no pixel format yet is read in the encoder's.
    """
    if source.pixel_format.bands is None:
        source = with_pixel_format(
            source, trained=replace(encoder.pixel_format, bands=encoder.bands)
        )
    size = batch_size_for(encoder)
    batches = [
        range(start, min(start + size, len(source))) for start in range(0, len(source), size)
    ]
    if workers is None:
        workers = usual_workers() if source.paths and len(source) > FILES_WORTH_WORKERS else 0
    features = torch.empty(0)
    rows: list[int] = []
    skipped: dict[str, str] = {}
    notices = Notices()
    fetched = fetch(_Crops(source, encoder.bands, encoder.image_size), batches, workers)
    for pixels, read, unreadable in track(fetched, "Encoding", len(batches)):
        skipped |= unreadable
        for row, notice in read.items():
            notices.add(notice, row)
        if read:
            part = encoder.encode_pixels(pixels)
            if not rows:
                features = torch.empty(len(source), part.shape[1], dtype=torch.float32)
            features[len(rows) : len(rows) + len(read)] = part
            rows += read
    notices.report(source.name)
    report_skipped(skipped, len(source), max_unreadable)
    if not rows:
        raise UserError(f"{source.title} has no readable images. Check data.root.")
    return features[: len(rows)], rows


@dataclass
class _Crops:
    source: Source
    bands: int
    size: Size

    def __getitem__(self, rows: range) -> tuple[Tensor, dict[int, str], dict[str, str]]:
        """The pixels, each readable row with its notice, and the unreadable with the cause."""
        pixels = torch.empty(len(rows), self.bands, *height_width(self.size), dtype=torch.uint8)
        read: dict[int, str] = {}
        unreadable = {}
        for row in rows:
            try:
                picture = self.source.decode(row)
            except UnreadableImage as error:
                unreadable[self.source.name(row)] = str(error)
            else:
                pixels[len(read)] = centre_crop(picture.pixels[None], self.size)[0]
                read[row] = picture.notice
        return pixels[: len(read)], read, unreadable
