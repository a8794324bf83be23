"""Decoded images on disk, as records of one size."""

import math
import os
import shutil
import weakref
import zlib
from array import array
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from torch import Tensor

from contrastive.errors import UserError
from contrastive.modalities.image.decoding.decoders import Decoder
from contrastive.modalities.image.sizes import Size
from contrastive.modalities.image.storage.layout import Shape, as_images
from contrastive.modalities.image.storage.saved_survey import (
    DAMAGE,
    FORMAT_VERSION,
    cache_key,
    from_arrays,
    stamp_with_format,
    to_arrays,
)
from contrastive.modalities.image.storage.scan import Survey, scan
from contrastive.runs.outputs import remove_own
from contrastive.runtime.files import atomic_write

SPARE_BYTES = 1 << 30  # left free for checkpoints and everything else
VERIFIED_BYTES = 512 << 20  # of a larger file that looks untouched, only this much is checked


class Records:
    """A file of uint8 images in one shape, indexed like a tensor.

    It is read, not mapped: mapped pages would count towards the process's memory.
    """

    def __init__(self, path: Path, shape: Shape) -> None:
        self.path, self.shape = path, shape
        try:  # held open, so that it outlives its deletion by a later run
            self._file = path.open("rb", buffering=0)
        except FileNotFoundError as error:
            raise UserError(
                f"The cache {path} is gone: it was deleted, or the images changed. Run again."
            ) from error
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[type, tuple[Path, Shape]]:
        return Records, (self.path, self.shape)

    def __getitem__(self, rows: Tensor) -> Tensor:
        pixels = np.empty((len(rows), math.prod(self.shape)), np.uint8)
        for record, row in zip(pixels, rows.tolist(), strict=True):
            record[:] = np.frombuffer(self._read(record.size, row * record.size), np.uint8)
        return as_images(pixels, self.shape)

    def _read(self, size: int, offset: int) -> bytes:
        if hasattr(os, "pread"):  # forked workers share the file's position
            return os.pread(self._file.fileno(), size, offset)
        self._file.seek(offset)
        return self._file.read(size)


class DiskCache:
    """The one stored copy of a decoder's images at one size."""

    def __init__(self, decoder: Decoder, side: Size, stamp: str, directory: Path) -> None:
        self.decoder, self.side = decoder, side
        self.folder = directory / "images" / cache_key(decoder, side)
        stamp = stamp_with_format(decoder, stamp)
        self._pixels = self.folder / f"v{FORMAT_VERSION}-{stamp[:24]}.pixels"
        self._index = self._pixels.with_suffix(".npz")

    def load(self) -> tuple[Records, Survey] | None:
        """The stored copy, if it is whole and up to date."""
        try:
            with np.load(self._index, allow_pickle=False) as index:
                if (survey := from_arrays(index, self.decoder, self.side)) is None:
                    return None
                sums, modified = index["record_checksums"], index["modified"].item()
            size = math.prod(survey.shape)
            is_whole = self._pixels.stat().st_size == len(self.decoder) * size
            if not (is_whole and self._is_intact(size, sums, modified)):
                return None
        except DAMAGE:
            return None
        return Records(self._pixels, survey.shape), survey

    def build(self, shape: Shape) -> tuple[Records, Survey]:
        """Store the images, unless another process has. `shape` is a guess. May raise OSError."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_suffix(".lock")):
            if stored := self.load():
                return stored
            self._clear()
            survey, sums = self._write(shape)
            if survey.shape != shape:
                self._pixels.unlink()
                shape = survey.shape
                survey, sums = self._write(shape)
            with atomic_write(self._index) as file:
                modified = self._pixels.stat().st_ctime_ns
                np.savez(file, record_checksums=sums, modified=modified, **to_arrays(survey))
            return Records(self._pixels, shape), survey

    def _write(self, shape: Shape) -> tuple[Survey, np.ndarray]:
        """The survey, and the checksum of each record."""
        needed = len(self.decoder) * math.prod(shape)
        free = shutil.disk_usage(self.folder).free
        if needed + min(needed, SPARE_BYTES) > free:
            raise OSError(
                f"it needs {needed / 1e9:.1f} GB plus a margin, and {free / 1e9:.1f} GB are free"
            )
        sums = array("I")

        def keep(block: np.ndarray) -> None:
            file.write(block.data)
            sums.extend(map(zlib.crc32, block))

        with atomic_write(self._pixels) as file:
            return scan(self.decoder, self.side, shape, keep), np.asarray(sums)

    def _is_intact(self, size: int, sums: np.ndarray, modified: int) -> bool:
        """Whether records of `size` bytes still have their checksums."""
        is_untouched = self._pixels.stat().st_ctime_ns == modified
        step = -(-len(sums) * size // VERIFIED_BYTES) if is_untouched else 1
        with self._pixels.open("rb") as file:
            for row in range((len(sums) - 1) % step, len(sums), step):
                file.seek(row * size)
                if zlib.crc32(file.read(size)) != sums[row]:
                    return False
        return True

    def _clear(self) -> None:
        """Delete this decoder's older copies, and the copies of folders that are gone."""
        for origin in self.folder.parent.glob("[0-9a-f]" * len(self.folder.name) + "/origin"):
            with suppress(OSError):
                if not Path(os.fsdecode(origin.read_bytes())).exists():
                    remove_own(origin.parent.iterdir())
                    origin.parent.rmdir()
        remove_own(self.folder.glob("*"))
        with atomic_write(self.folder / "origin") as file:
            file.write(os.fsencode(self.decoder.root or self.folder))
