"""Giving a source one choice of bands and one intensity range: as set, as saved, or as measured."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from contrastive.errors import UserError
from contrastive.modalities.image.decoding.measure import measure
from contrastive.modalities.image.pixel_format import PixelFormat, Range
from contrastive.modalities.image.sources.source import Source

S = TypeVar("S", bound=Source)


def with_pixel_format(
    source: S,
    channels: str | Sequence[int] = "auto",
    range: str | Sequence[float] = "auto",
    trained: PixelFormat | None = None,
) -> S:
    """`source`, decoding every image in one `PixelFormat`, and with a note of its range.

    What is "auto" comes from `trained`, the format of an encoder, or else is measured. A source
    that has its format already keeps it, unless something else is asked for.
    """
    asked = PixelFormat(channels, range)  # type: ignore[arg-type]
    form = trained or source.pixel_format
    if asked.channels not in ("auto", form.channels):
        form = replace(form, channels=asked.channels, bands=trained.bands if trained else None)
    if is_set := asked.range not in ("auto", form.range):
        form = replace(form, range=asked.range, use_window=isinstance(asked.range, str))
    if form.bands and form == source.pixel_format:
        return source
    needs_rasters = asked.keeps_alpha or not isinstance(asked.range, str)
    if needs_rasters and type(source).raster is Source.raster:
        raise UserError(
            f"{source.title} decodes its own images. Drop data.channels and data.range."
        )

    found, deep = measure(source.raster, len(source), form, not source.is_thread_safe)
    if form.bands not in (None, found.bands):
        raise UserError(
            f"The encoder takes {form.bands} bands, and the images in {source.title} have "
            f"{found.bands}. Choose bands with data.channels, or train on them with init_from."
        )
    if is_set:
        found = replace(found, scale_8_bit=not deep and not isinstance(found.range, str))
    source = source.with_format(found)
    if deep or found.scale_8_bit:
        origin = "as set" if is_set else "saved with the encoder"
        if form.range == "auto":
            origin = f"measured on {deep:,} images; data.range changes it"
        others = [note for note in source.notes if not note.startswith("Intensity range")]
        source.notes = [*others, f"Intensity range: {_in_words(found.range)} ({origin})."]
    return source


def _in_words(limits: Range | str) -> str:
    if isinstance(limits, str):
        return "the full range of each image's type"
    return f"{limits[0]:g} to {limits[1]:g}, from black to white"
