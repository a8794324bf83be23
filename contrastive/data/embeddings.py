"""The file of embeddings: writing it, and opening it without reading it into memory."""

import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from contrastive.data.columns import checksums_of
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError
from contrastive.runs.migrate import FIRST_KIND

EXPECTED = "Give the .npz that `contrastive embed` writes, or a .npy matrix of numbers."
ARRAYS = ("embeddings", "paths", "root", "tower", "kind", "ids", "digests", "width", "cut_names")
OF_PASSAGES = ("spans", "checksums", "encoding")
PLACE = re.compile(r"(:\d+){1,2}$")  # in a passage's name, after its file's
MOST_PADDING = 4  # times the size of the names themselves
ALWAYS_PADDED = 1 << 23  # characters in all


@dataclass(frozen=True)
class Embeddings:
    """N embeddings, with the name (path, id or text) of the item that each belongs to."""

    vectors: np.ndarray  # (N, D)
    names: np.ndarray  # (N,) paths, texts or ids, or else row numbers
    root: Path | None = None  # where the names start, if they are paths of files
    tower: str | None = None  # of the pairs run that encoded them
    kind: str = FIRST_KIND  # of the items
    ids: np.ndarray | None = None  # (N,) the user's own name for each row, from `data.columns.id`
    digests: tuple[str, ...] = ()  # of the weights that encoded them, and of any other tower's
    width: int | None = None  # to which `embed` cut them
    cut_names: Mapping[str, str] = field(default_factory=dict)  # by row, those that `names` cuts
    spans: np.ndarray | None = None  # (N, 2) of passages: where in its file each starts and ends
    checksums: np.ndarray | None = None  # (N,) of those passages
    encoding: str | None = None  # of their files

    def item(self, row: int) -> str:
        """The name of the row's item."""
        return self.cut_names.get(str(row)) or str(self.names[row].astype(str))

    def text(self, row: int) -> str | None:
        """The row's passage, unless its file has changed since. Of any other item, its name."""
        if self.spans is None or self.checksums is None:
            return self.item(row)
        with suppress(UserError):
            file = Path(self.root or "", PLACE.sub("", self.item(row)))
            passage = read_text(file, self.encoding)[slice(*self.spans[row])]
            return passage if checksums_of([passage])[0] == self.checksums[row] else None
        return None

    def is_of_other_weights(self, digests: Collection[str]) -> bool:
        """False too where either does not record its weights."""
        return bool(self.digests and digests) and set(self.digests).isdisjoint(digests)

    def name(self, row: int) -> str:
        """The row's id, if it has one, or else its item's name."""
        return self.item(row) if self.ids is None else str(self.ids[row].astype(str))

    def file(self, row: int) -> Path | None:
        """The row's file, if it is a whole one."""
        is_file = self.root and self.spans is None
        return Path(self.root or "", str(self.names[row].astype(str))) if is_file else None


def name_arrays(names: Sequence[str], are_exact: bool) -> dict[str, np.ndarray]:
    """`paths`, in which NumPy pads all names to the longest. So a few long ones are kept apart."""
    most = max(ALWAYS_PADDED, MOST_PADDING * sum(map(len, names))) // len(names)
    cut = {} if are_exact else {row: name for row, name in enumerate(names) if len(name) > most}
    if not cut:
        return {"paths": np.array(names)}
    whole = np.frombuffer(json.dumps(cut).encode(), np.uint8)
    return {"paths": np.array(names, f"U{most}"), "cut_names": whole}


def write_embeddings(file: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    """As `np.savez`, but names are compressed if a long one has made NumPy pad all the others."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            content = 4 * np.char.str_len(array).sum() if array.dtype.kind == "U" else array.nbytes
            if array.nbytes > MOST_PADDING * content:
                member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)


def read_embeddings(path: str | os.PathLike[str]) -> Embeddings:
    """Open the .npz that `contrastive embed` writes, or a .npy matrix.

    The arrays are memory-mapped, unless the file is compressed.
    """
    file = Path(path).expanduser()
    with explained_errors(file):
        arrays = _open_arrays(file)
        cut = json.loads(arrays["cut_names"].tobytes()) if "cut_names" in arrays else {}
    vectors = arrays.get("embeddings")
    if vectors is None:
        raise UserError(f"{file} holds no array named embeddings. {EXPECTED}")
    if vectors.ndim != 2 or vectors.size == 0 or vectors.dtype.kind not in "fiub":
        raise UserError(f"{file} holds {vectors.dtype} of shape {vectors.shape}. {EXPECTED}")
    names = arrays.get("paths", np.arange(len(vectors)))
    if names.shape != vectors.shape[:1]:
        raise UserError(f"{file} has {len(vectors):,} rows but {names.size:,} paths. Embed again.")
    root = str(arrays.get("root", "")) if "paths" in arrays else ""
    tower = str(arrays.get("tower", ""))
    facts = str(arrays.get("kind", FIRST_KIND)), arrays.get("ids"), tuple(arrays.get("digests", ()))
    width = vectors.shape[1] if "width" in arrays else None
    passages = arrays.get("spans"), arrays.get("checksums"), str(arrays.get("encoding", "")) or None
    return Embeddings(
        vectors, names, Path(root) if root else None, tower or None, *facts, width, cut, *passages
    )


@contextmanager
def explained_errors(file: Path) -> Iterator[None]:
    """Turn what NumPy raises while it reads a file of embeddings into a `UserError`."""
    try:
        yield
    except MemoryError as error:
        raise UserError(f"{file} does not fit in memory ({error}). Give fewer rows.") from None
    except OSError as error:
        raise UserError(f"Cannot read {file} ({error.strerror or error}). {EXPECTED}") from error
    except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{file} is damaged, holds Python objects or is not a NumPy file. {EXPECTED}"
        ) from error


def _open_arrays(file: Path) -> dict[str, np.ndarray]:
    loaded = np.load(file, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"embeddings": loaded}
    with loaded:  # NumPy ignores mmap_mode for an .npz
        return {
            name: _map_member(file, loaded, name)
            for name in (*ARRAYS, *OF_PASSAGES)
            if name in loaded
        }


def _map_member(file: Path, archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    assert archive.zip is not None
    member = archive.zip.getinfo(f"{name}.npy")
    with archive.zip.open(member) as stream:
        if member.compress_type != zipfile.ZIP_STORED or npy.read_magic(stream) != (1, 0):
            return archive[name]
        shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
        header_size = stream.tell()
    if dtype.hasobject or not shape or member.file_size == header_size:
        return archive[name]
    with file.open("rb") as stream:
        # A member's data follows 30 bytes that end with the lengths of two more fields.
        stream.seek(member.header_offset + 26)
        start = member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
    return np.memmap(file, dtype, "r", start + header_size, shape, "F" if is_fortran else "C")
