"""The text of a file, which may be gzipped."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

from contrastive.errors import UserError

MAX_BYTES = 16 << 30  # once unpacked
# Text compresses about five to one. A compressed file may unpack to the larger of these.
MAX_PACKING, ALWAYS_UNPACKED = 200, 256 << 20
BYTE_ORDER_MARKS = {  # UTF-32's first, since it begins like UTF-16's
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}
# Zip (as in .xlsx), .xls, bzip2, xz, Zstandard, Parquet, Arrow and tar.
NOT_TEXT = re.compile(
    rb"PK\x03\x04|\xd0\xcf\x11\xe0|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PAR1\x15|ARROW1\0"
    rb"|.{257}ustar[\0 ][0 ]",
    re.DOTALL,
)
SET_ENCODING = "Save it as UTF-8, or name its encoding, as in data.encoding=cp1252"


def read_text(path: Path, encoding: str | None = None) -> str:
    """The text, with "\\n" for line ends. A byte-order mark decides, then `encoding`, or UTF-8."""
    data = _read_bytes(path)
    if NOT_TEXT.match(data):
        raise UserError(
            f"{path} is an archive or a binary table, not text. Unpack it, or end its name in "
            "its format, such as .xlsx or .parquet."
        )
    marked = (name for mark, name in BYTE_ORDER_MARKS.items() if data.startswith(mark))
    encoding = next(marked, str(encoding or "UTF-8"))
    try:
        text = _with_newlines(data.decode(encoding).removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        place = _line_at(data, error.start, encoding)
        raise UserError(f"{path} is not {encoding} text. See {place}. {SET_ENCODING}.") from None
    except (LookupError, ValueError):
        raise UserError(
            f"There is no text encoding {encoding!r}. Set data.encoding to a name that Python "
            "knows, such as cp1252, cp1251 or shift_jis."
        ) from None
    if "\0" in text[:2]:  # the ASCII letters of UTF-16 are valid UTF-8
        likely = "utf-16-le" if data[0] else "utf-16-be"
        raise UserError(
            f"{path} is not {encoding} text. Line 1 looks like {likely}. {SET_ENCODING}."
        )
    return text


def check_unpacked_size(path: Path, size: int) -> None:
    most = min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_PACKING * path.stat().st_size))
    if size > most:
        raise UserError(
            f"{path} holds more than {most >> 20:,} MB of text, which is the limit for a file like "
            "it. Save it as Parquet, or cut it into shards."
        )


def _read_bytes(path: Path) -> bytes:
    try:
        check_unpacked_size(path, path.stat().st_size)
        data = path.read_bytes()
        if not data.startswith(b"\x1f\x8b"):
            return data
        unpacked = io.BytesIO()
        with gzip.open(io.BytesIO(data)) as file:
            while block := file.read(1 << 24):
                check_unpacked_size(path, unpacked.tell() + len(block))
                unpacked.write(block)
        return unpacked.getvalue()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Name a file.") from error


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _line_at(data: bytes, offset: int, encoding: str) -> str:
    """The number of a byte's line, and the words around it."""
    parts = data[:offset], data[offset : offset + 30]
    before, after = (_with_newlines(part.decode(encoding, "replace")) for part in parts)
    line = before.count("\n") + 1
    words = before[-30:].rpartition("\n")[2] + after.partition("\n")[0]
    return f"line {line}: {words!r}"
