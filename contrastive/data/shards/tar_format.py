"""The members of a tar archive, as POSIX and GNU tar write them.

`tarfile` needs longer to parse one sample's headers than Pillow needs to decode a small JPEG.
"""

import os
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

RECORD = 512  # the size of a header, and what contents are padded to
MOST_PADDING = 64 << 10  # more zeros than a writer adds are a download that never finished
PAX_RECORD = re.compile(rb"(\d{1,12}) ([^=]*+)=")  # its length, and its key
LARGE = 1 << 20


class BadTar(Exception):
    """The message completes "Cannot read the shard: ..."."""


def read_members(file: BinaryIO, length: int | None = None) -> Iterator[tuple[str, bytes, int]]:
    """Each regular file's name, content and end, up to `length` or the archive's end mark."""
    position, long_name = 0, b""
    while position != length:
        header = file.read(RECORD)
        if len(header) == RECORD and not header[0] and not any(header):
            rest = file.read(MOST_PADDING)
            if len(rest) == MOST_PADDING or rest.strip(b"\0"):
                raise BadTar(f"it is damaged, with zeros at byte {position:,} before its end")
            return
        size = _size(header, position)
        if size > LARGE:  # `read` would take that much memory before it found the file shorter
            here = file.tell()
            if (left := file.seek(0, os.SEEK_END) - here) < size:
                raise BadTar(f"it is truncated at byte {position + RECORD + left:,}")
            file.seek(here)
        content, padding = file.read(size), file.read(-size % RECORD)
        position += RECORD + len(content) + len(padding)
        if len(content) + len(padding) < size + -size % RECORD:
            raise BadTar(f"it is truncated at byte {position:,}")
        kind = header[156:157]
        extended = _pax_records(content, position) if kind == b"x" else {}
        if kind == b"S" or (extended and any(key.startswith(b"GNU.sparse") for key in extended)):
            raise BadTar("it holds a sparse file; write it without tar --sparse")
        if b"path" in extended:
            long_name = extended[b"path"]
        elif kind == b"L":  # GNU tar's way
            long_name = content.rstrip(b"\0")
        elif kind not in b"xgK":
            name, long_name = long_name or _short_name(header), b""
            if kind in b"07\0":
                yield os.fsdecode(name).removeprefix("./"), content, position
            elif kind in b"12":
                raise BadTar(
                    f"{os.fsdecode(name)} is a link; use tar --dereference --hard-dereference"
                )


def _pax_records(content: bytes, position: int) -> dict[bytes, bytes]:
    """Each is "LENGTH KEY=VALUE\\n". Only the length says where a value ends: it may hold lines."""
    records, start = {}, 0
    while found := PAX_RECORD.match(content, start):
        if not found.end() < (start := start + int(found[1])) <= len(content):
            raise BadTar(f"it is damaged before byte {position:,}")
        records[found[2]] = content[found.end() : start - 1]
    return records


def _size(header: bytes, position: int) -> int:
    if len(header) < RECORD and (position or not header):
        raise BadTar(f"it is truncated at byte {position + len(header):,}")
    try:
        # The checksum is the sum of the bytes, its own taken as spaces. Adler-32 sums them in C.
        total = zlib.adler32(header[156:], zlib.adler32(header[:148], 8 * ord(" "))) & 0xFFFF
        if total == int(header[148:156].strip(b" \0"), 8) % 65521:
            return abs(int(header[124:136].strip(b" \0") or b"0", 8))
    except ValueError:
        pass
    raise BadTar(f"it is damaged at byte {position:,}" if position else "it is not a tar file")


def _short_name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return header[345:500].partition(b"\0")[0] + b"/" + name if has_prefix else name
