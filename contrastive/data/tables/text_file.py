"""The text of a file, which may be gzipped."""

import gzip
import io
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from charset_normalizer import from_bytes

from contrastive.errors import UserError
from contrastive.runtime import terminal

MAX_BYTES = 16 << 30  # once unpacked
# Text compresses about five to one. A gzip file may unpack to the larger of these.
MAX_PACKING, ALWAYS_UNPACKED = 200, 256 << 20
# Each encoding's rank: in a short table, UTF-8 can also pass for Windows-1252, and that for UTF-16.
ENCODINGS = {"utf_8": 0, "cp1252": 1, "utf_16": 2, "utf_16_le": 2, "utf_16_be": 2, "utf_32": 2}
# Zip (as in .xlsx), .xls, bzip2, xz, Zstandard, Parquet, Arrow and tar.
NOT_TEXT = re.compile(
    rb"PK\x03\x04|\xd0\xcf\x11\xe0|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PAR1\x15|ARROW1\0"
    rb"|.{257}ustar[\0 ][0 ]",
    re.DOTALL,
)
SET_ENCODING = "save it as UTF-8, or name its encoding as in data.encoding=cp1253"


def read_text(
    path: Path,
    encoding: str | None = None,
    warn: Callable[[str], object] = terminal.warn,
    remedy: str = SET_ENCODING,
) -> str:
    """The text, with "\\n" for line ends. `warn` is told of an encoding that was guessed."""
    data = _read_bytes(path)
    if NOT_TEXT.match(data):
        raise UserError(f"{path} is a workbook or an archive. Save the table as CSV.")
    chosen = str(encoding or _likely_encoding(data))
    try:
        text = data.decode(chosen).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        parts = data[: error.start], data[error.start : error.start + 60]
        before, after = (_with_newlines(part.decode(chosen, "replace")) for part in parts)
        sample = _sample(before + after, len(before))
        raise UserError(
            f"{path} is not {chosen} text throughout. See {sample}. Correct that line, or {remedy}."
        ) from error
    except (LookupError, ValueError):
        raise UserError(
            f"There is no text encoding {chosen!r}. Set data.encoding to a name that Python "
            "knows, such as cp1253, latin1 or shift_jis."
        ) from None
    text = _with_newlines(text)
    if not encoding and chosen != "utf-8":
        odd = re.search(r"[^\0-\x7f]", text)
        warn(
            f"{path} is not UTF-8, and is read as {chosen}. See "
            f"{_sample(text, odd.start() if odd else 0)}. If that looks wrong, {remedy}."
        )
    return text


def _read_bytes(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise _too_large(path, MAX_BYTES)
        data = path.read_bytes()
        if not data.startswith(b"\x1f\x8b"):
            return data
        most = min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_PACKING * size))
        unpacked = io.BytesIO()
        with gzip.open(io.BytesIO(data)) as file:
            while block := file.read(1 << 24):
                if unpacked.tell() + len(block) > most:
                    raise _too_large(path, most)
                unpacked.write(block)
        return unpacked.getvalue()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Name a file.") from error


def _too_large(path: Path, most: int) -> UserError:
    return UserError(
        f"{path} holds more than {most >> 20:,} MB of text, which is the limit for a file like it. "
        "Save it as Parquet, or cut it into shards."
    )


def _likely_encoding(data: bytes) -> str:
    # The library's default threshold is for prose, and a table is full of digits and symbols.
    readings = from_bytes(data, cp_isolation=[*ENCODINGS], threshold=2, preemptive_behaviour=False)
    best = min((reading.encoding for reading in readings), key=ENCODINGS.__getitem__, default="")
    # Almost any bytes pass for these, so one bad byte in UTF-8 would garble all the rest.
    if best == "cp1252":
        return best if data.decode("utf-8", "ignore").isascii() else "utf-8"
    is_wide = b"\0" in data or data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return best.replace("_", "-") if best and is_wide else "utf-8"


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _sample(text: str, at: int) -> str:
    """The number of a character's line, and the words around it."""
    before, after = text[max(0, at - 30) : at].rpartition("\n")[2], text[at : at + 30]
    line, words = text.count("\n", 0, at) + 1, before + after.partition("\n")[0]
    return f"line {line}: {words!r}"
