"""The disk cache, in which anything that is slow to work out is kept for the next run.

An `Entry` is a file of arrays, and perhaps a second one of raw records. It is written whole under
a lock and checked before use, so deleting or damaging it only costs time. Since it holds the
user's data, only its owner can read it.
"""

import hashlib
import os
import weakref
import zipfile
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock
from numpy.typing import ArrayLike

from contrastive.errors import UserError
from contrastive.runtime.files import atomic_write
from contrastive.runtime.terminal import track

FORMAT_VERSION = 4  # raise it when decoding, or the meaning of any array, changes
DAMAGE = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)
VERIFIED_BYTES = 512 << 20  # of larger records that look untouched, only this much is checked

Arrays = Mapping[str, np.ndarray]


def cache_directory(given: str | os.PathLike[str] | None) -> Path:
    """`given`, else $CONTRASTIVE_CACHE, else ~/.cache/contrastive."""
    directory = given or os.environ.get("CONTRASTIVE_CACHE") or "~/.cache/contrastive"
    return Path(directory).expanduser().resolve()


class Records:
    """N strings of bytes in one file, which stop at `ends` (N,).

    It is read, not mapped: mapped pages would count towards the process's memory.
    """

    def __init__(self, path: Path, ends: np.ndarray) -> None:
        self.path, self.ends = path, ends
        try:  # held open, so that it outlives its deletion by a later run
            self._file = path.open("rb", buffering=0)
        except FileNotFoundError as error:
            raise UserError(
                f"The cache {path} is gone: it was deleted, or the files changed. Run again."
            ) from error
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[type, tuple[Path, np.ndarray]]:
        return Records, (self.path, self.ends)

    def __getitem__(self, number: int) -> bytes:
        start, end = self.ends.item(number - 1) if number else 0, self.ends.item(number)
        if hasattr(os, "pread"):  # forked workers share the file's position
            return os.pread(self._file.fileno(), end - start, start)
        self._file.seek(start)
        return self._file.read(end - start)


class Entry:
    """One thing in the cache.

    Args:
        folder: the cache's folder for such things.
        key: what it is, in plain values.
        version: the state of what it was made from. A new version replaces the old one.
        origin: the folder that it was made from. When that is gone, its records are deleted.
    """

    def __init__(
        self, folder: Path, key: object, version: object = None, origin: Path | None = None
    ) -> None:
        self.path, self.origin = folder / f"{_digest(key)}.npz", origin
        self._version = _digest((FORMAT_VERSION, version))
        self._records = self.path.with_suffix(f".{self._version}.records")

    def load(self, *names: str) -> Arrays | None:
        """These arrays or else all, if the whole entry is intact and of this version."""
        with suppress(*DAMAGE), np.load(self.path, allow_pickle=False) as saved:
            if saved["_version"].item() == self._version and not (names and saved.zip.testzip()):
                return {name: saved[name] for name in names or saved.files}
        return None

    def read(self, name: str) -> np.ndarray:
        """One array of an entry that was loaded before."""
        try:
            with np.load(self.path, allow_pickle=False) as saved:
                return saved[name]
        except DAMAGE as error:
            with suppress(OSError):
                self.path.unlink()
            raise UserError(
                f"The cache {self.path} is gone or damaged. Run the same command again to "
                "rebuild it."
            ) from error

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        """For one process to make the entry. Raises OSError, or without `wait` `Timeout`."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.parent.chmod(0o700)
        with FileLock(self.path.with_suffix(".lock"), timeout=-1 if wait else 0):
            yield

    def save(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Under the lock."""
        with _private(self.path) as file:
            np.savez(file, _version=self._version, _origin=os.fsencode(self.origin or ""), **arrays)  # type: ignore[arg-type]

    def write_records(self, records: Iterable[bytes | memoryview]) -> tuple[Records, Arrays]:
        """Under the lock. They last only if the arrays that come back are then saved."""
        ends, checksums, end = array("q"), array("I"), 0
        with _private(self._records) as file:
            for record in records:
                ends.append(end := end + file.write(record))
                checksums.append(zlib.crc32(record))
        index = {"_ends": ends, "_checksums": checksums, "_time": self._records.stat().st_ctime_ns}
        arrays = {name: np.asarray(values) for name, values in index.items()}
        return Records(self._records, arrays["_ends"]), arrays

    def records(self, arrays: Arrays) -> Records | None:
        """Those that were saved with these `arrays`, if they are intact."""
        with suppress(*DAMAGE):
            ends, checksums, status = arrays["_ends"], arrays["_checksums"], self._records.stat()
            if status.st_size != ends[-1]:
                return None
            is_untouched = status.st_ctime_ns == arrays["_time"]
            step = max(1, -(-status.st_size // VERIFIED_BYTES)) if is_untouched else 1
            records, rows = Records(self._records, ends), range(len(ends))[::-step][::-1]
            checked = track(rows, "Checking the cache", len(rows))
            if all(zlib.crc32(records[row]) == checksums[row] for row in checked):
                return records
        return None

    def make_room(self) -> None:
        """Under the lock: delete this entry's records, and the entries of folders that are gone."""
        stale = [self.path.stem]
        for path in self.path.parent.glob("[0-9a-f]" * len(self.path.stem) + ".npz"):
            with suppress(*DAMAGE), np.load(path, allow_pickle=False) as saved:
                if not Path(os.fsdecode(saved["_origin"].item())).exists():
                    stale.append(path.stem)
        for stem in stale:
            for pattern in (f"{stem}.npz", f"{stem}.*.records", f".{stem}.*.partial"):
                for path in self.path.parent.glob(pattern):
                    with suppress(OSError):
                        path.unlink()


@contextmanager
def _private(path: Path) -> Iterator[BinaryIO]:
    with atomic_write(path) as file:
        Path(file.name).chmod(0o600)
        yield file


def _digest(values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]
