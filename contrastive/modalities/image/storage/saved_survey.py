"""What a pass over the images found, kept on disk so that no later start has to repeat it."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from contrastive.data.files import Unreadable
from contrastive.data.notices import Notices
from contrastive.modalities.image.decoding.decoders import Decoder
from contrastive.modalities.image.sizes import Size
from contrastive.modalities.image.storage.layout import Shape
from contrastive.modalities.image.storage.scan import Survey, common_shape, draft_for, scan
from contrastive.runtime.files import atomic_write

NOTICES_VERSION = 2  # a survey keeps the notices about images that an intensity range loses
FORMAT_VERSION = 3  # of all cached files; raise it when decoding or their layout changes
IMAGES_PER_PART = 1 << 16
DAMAGE = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)


def shared_survey(
    decoder: Decoder, side: Size, shape: Shape, stamp: str, directory: Path
) -> Survey:
    """Scan the images, unless an earlier start or another process has. May raise OSError.

    Shards are scanned and saved in parts, so processes share the work and a stop loses little.
    """
    count = len(decoder)
    size = IMAGES_PER_PART if decoder.is_large else count
    parts = [range(count)[start : start + size] for start in range(0, count, size)]
    key, version = (
        cache_key(decoder, side),
        f"v{FORMAT_VERSION}-{stamp_with_format(decoder, stamp)}",
    )
    (directory / "surveys").mkdir(parents=True, exist_ok=True)
    whole = Survey(shape, np.ones(count, np.float32), np.zeros(count, np.uint32), {})
    shapes: dict[range, Shape] = {}
    for timeout in (0, -1):  # first the parts that no other process is at, then the rest
        for rows in (rows for rows in parts if rows not in shapes):
            path = directory / "surveys" / f"{key}-{rows.start}.npz"
            with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout):
                part = _part(decoder, side, shape, rows, path, version)
                shapes[rows] = part.shape
                whole.aspects[rows.start : rows.stop] = part.aspects
                whole.checksums[rows.start : rows.stop] = part.checksums
                whole.unreadable |= part.unreadable
                for text, (times, first) in part.notices.counts.items():
                    whole.notices.add(text, first, times)
    whole.shape = common_shape(set(shapes.values()), side)
    return whole


def _part(
    decoder: Decoder, side: Size, shape: Shape, rows: range, path: Path, version: str
) -> Survey:
    with suppress(*DAMAGE), np.load(path, allow_pickle=False) as saved:
        if saved["version"].item() == version and (survey := from_arrays(saved, decoder, side)):
            return survey
    with atomic_write(path) as file:  # opened first, to fail before the work and not after
        survey = scan(decoder, side, shape, keep=None, rows=rows)
        np.savez(file, version=version, **to_arrays(survey))
    return survey


def cache_key(decoder: Decoder, side: Size) -> str:
    return hashlib.sha256(ascii((decoder.title, side)).encode()).hexdigest()[:16]


def stamp_with_format(decoder: Decoder, stamp: str) -> str:
    """A digest that also changes with the bands and range in which the images are decoded."""
    if (form := decoder.pixel_format).is_ordinary and isinstance(form.range, str):
        return stamp
    return hashlib.sha256(ascii((stamp, form, NOTICES_VERSION)).encode()).hexdigest()


def to_arrays(survey: Survey) -> dict[str, Any]:
    return {
        "shape": survey.shape,
        "aspects": survey.aspects,
        "checksums": survey.checksums,
        "unreadable": list(survey.unreadable),
        "causes": list(survey.unreadable.values()),
        "notices": json.dumps(survey.notices.counts),
    }


def from_arrays(saved: Mapping[str, np.ndarray], decoder: Decoder, side: Size) -> Survey | None:
    """None if a skipped file has recovered, as one on a network drive may."""
    unreadable = dict(zip(saved["unreadable"].tolist(), saved["causes"].tolist(), strict=True))
    for index in () if decoder.is_large else unreadable:  # the stamp of shards follows their bytes
        with suppress(Unreadable):
            decoder.decode(index, draft_for(side))
            return None
    shape, notices = tuple(saved["shape"].tolist()), Notices(json.loads(saved["notices"].item()))
    return Survey(shape, saved["aspects"], saved["checksums"], unreadable, notices)
