"""From an image file, or its bytes, to 8-bit pixels."""

import io
import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from contrastive.data.files import Unreadable
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.dicom import DICOM
from contrastive.modalities.image.decoding.formats import HEIC, JPEG2000, NPY, PILLOW
from contrastive.modalities.image.decoding.raster import (
    MAX_PIXELS,
    TOO_LARGE,
    Format,
    Raster,
    measure,
)
from contrastive.modalities.image.decoding.tiff import TIFF
from contrastive.modalities.image.pixel_format import AUTO, PixelFormat
from contrastive.runtime.terminal import warn

LOST = "when scaled to the intensity range; check data.range"
NEARLY_BLACK = 32
FEWEST_LEVELS = 4  # between the darkest and the lightest pixel

# Pillow's own limit would refuse a phone's 200-megapixel photo, and cannot be set for one call.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
HEAD_BYTES = 132
# DICOM comes first, because its preamble may be a TIFF header. Pillow takes the rest.
FORMATS = (DICOM, TIFF, HEIC, JPEG2000, NPY, PILLOW)
FORMAT_NAMES = "JPEG, PNG, TIFF, WebP, BMP, GIF, AVIF, PPM, HEIC, JPEG 2000, DICOM or .npy"
IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|btf|webp|bmp|gif|avif|p[bgnp]m|hei[cf]|hif|jp[2xf]|j2[kc]|"
    r"dcm|dicom|ima|npy)$",
    re.IGNORECASE,
)
# DICOM files are often called IM0001 or 1.2.840.5.
SCANNER_NAME = re.compile(r"(^|/)[^./]+$|\.\d+$")


@dataclass(frozen=True)
class Picture:
    """One decoded image. It unpacks as (pixels, aspect, checksum)."""

    pixels: Tensor  # (C, H, W) uint8, perhaps at reduced size; C is 1 for grey
    aspect: float  # the true width / height
    checksum: int  # of the image as it is kept, so the same on every machine
    notice: str = ""  # what the user should know about it

    @classmethod
    def of(cls, pixels: Tensor, notice: str = "") -> "Picture":
        """The picture that has just these pixels."""
        _, height, width = pixels.shape
        checksum = zlib.crc32(np.ascontiguousarray(pixels.numpy()).data)
        return cls(pixels, width / height, checksum, notice)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.pixels, self.aspect, self.checksum))


def read_image(
    path: str | os.PathLike[str],
    *,
    draft: int | None = None,
    channels: str | Sequence[int] = "auto",
    range: str | Sequence[float] | Sequence[Sequence[float]] = "auto",
    raw: bool = False,
    page: int | None = None,
) -> Tensor:
    """Decode a file of up to `MAX_PIXELS` pixels to uint8 (C, H, W), upright. Grey gives C = 3.

    Args:
        draft: a JPEG may come at 1/2, 1/4 or 1/8 size, with no side shorter than this.
        channels: as `data.channels`.
        range: [black, white], or such a pair for each band. By default the type's range.
        raw: give the values of an image of more than 8 bits unscaled, as float32. A trained
            encoder takes these, and applies its own range. With a `range`, a DICOM file's window
            is left off, as in training.
        page: as `data.page`.
    """
    is_given = not isinstance(range, str)
    form = PixelFormat(channels, range, None, is_given, not is_given, page)  # type: ignore[arg-type]
    try:
        with open_file(os.path.expanduser(path)) as file:  # noqa: PTH111
            raster = read_raster(file, form, draft)
        pixels, notice = (_raw(raster, form), raster.notice) if raw else convert(raster, form)
    except Unreadable as error:
        raise Unreadable(f"Cannot read {path}: {error}.") from error
    for line in notice.splitlines():
        warn(f"{path}: {line}.")
    return (pixels.expand(3, -1, -1) if len(pixels) == 1 else pixels).contiguous()


def read_preview(path: str | os.PathLike[str], draft: int | None) -> Picture:
    """One file to be shown, in an intensity range that is measured on it alone."""
    with open_file(os.fspath(path)) as file:
        raster = read_raster(file, PixelFormat(page=0), draft)
    return Picture.of(raster.pixels(measure(lambda *_: raster, 1, AUTO)[0]))


def read_picture(path: str, draft: int | None = None, form: PixelFormat = AUTO) -> Picture:
    """Decode a file. An `Unreadable` gives the cause alone, for the caller to word."""
    with open_file(path) as file:
        return decode_picture(file, draft, form)


def decode_picture(
    data: bytes | BinaryIO, draft: int | None = None, form: PixelFormat = AUTO
) -> Picture:
    """Decode the bytes of a file, or a file that is open at its start."""
    file = io.BytesIO(data) if isinstance(data, bytes) else data
    raster = read_raster(file, form, draft)
    pixels, notice = convert(raster, form)
    with _causes():
        file.seek(0)
        checksum = 0
        while block := file.read(1 << 16):
            checksum = zlib.crc32(block, checksum)
    return Picture(pixels, raster.aspect or pixels.shape[2] / pixels.shape[1], checksum, notice)


def read_raster(file: BinaryIO, form: PixelFormat, draft: int | None = None) -> Raster:
    with _causes():
        return format_of(file).read(file, form, draft)


def is_8_bit(file: BinaryIO) -> bool:
    """Whether the header alone shows an ordinary picture: grey or colour, and 8 bits deep."""
    with _causes():
        answer = format_of(file).is_8_bit(file)
        file.seek(0)
    return answer


def convert(raster: Raster, form: PixelFormat) -> tuple[Tensor, str]:
    """The pixels, and the notices about them, one to a line."""
    pixels = raster.pixels(form)
    is_scaled = raster.values.dtype != np.uint8 or form.scale_8_bit
    lost = _how_lost(pixels, form) if is_scaled else ""
    if lost and np.ptp(np.nan_to_num(raster.values)) == 0:  # there was no picture to lose
        lost = ""
    return pixels, "\n".join(filter(None, (raster.notice, lost)))


def _how_lost(pixels: Tensor, form: PixelFormat) -> str:
    low, high = int(pixels.min()), int(pixels.max())
    if isinstance(form.range, str):
        notice = "nearly black when scaled to its data type's range; set data.range=[black,white]"
        return notice if high < NEARLY_BLACK else ""
    if high < NEARLY_BLACK:
        look = "nearly black"
    elif low > 255 - NEARLY_BLACK:
        look = "nearly white"
    elif high - low < FEWEST_LEVELS:
        look = "a uniform grey"
    else:
        return ""
    return f"{look} {LOST}"


def open_file(path: str) -> BinaryIO:
    """Open a regular file. A pipe or a device, which could wait for ever, is unreadable."""
    with _causes():
        if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):  # noqa: PTH116
            raise Unreadable("it is a pipe or a device, not a file")
        return open(path, "rb")  # noqa: PTH123


def _raw(raster: Raster, form: PixelFormat) -> Tensor:
    colour, alpha = raster.bands(form)
    if alpha is None:
        return colour
    if colour.dtype == torch.uint8:
        return raster.pixels(PixelFormat(form.channels))
    return torch.cat([colour, alpha / (raster.full_range or (0, 1))[1]], dim=0)


@contextmanager
def _causes() -> Iterator[None]:
    """Turn whatever a decoder raises into an `Unreadable`. A missing extra is not one."""
    try:
        yield
    except (MemoryError, UserError):
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise Unreadable(f"it is empty, or not a {FORMAT_NAMES} image") from error
    except Exception as error:
        if cause := getattr(error, "strerror", None):
            raise Unreadable(cause.lower()) from error
        # A codec also refuses valid files that use a part of their format which it lacks.
        reason = " ".join(str(error).split()) or type(error).__name__
        verdict = "it is damaged" if "truncated" in reason.lower() else "its codec cannot decode it"
        raise Unreadable(f"{verdict} ({reason})") from error


def format_of(file: BinaryIO) -> Format:
    """By its first bytes rather than by its name."""
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return next(candidate for candidate in FORMATS if candidate.accepts(head))


def choose_images(root: Path, paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """The images among the files of a folder, and the rest.

    .npy files count only if they outnumber the other images, for they may be masks or labels.
    """
    images: list[str] = []
    rest: list[str] = []
    for path in paths:
        is_image = IMAGE_NAME.search(path) or (SCANNER_NAME.search(path) and _is_dicom(root / path))
        (images if is_image else rest).append(path)
    arrays = {path for path in images if path.lower().endswith(".npy")}
    if 2 * len(arrays) > len(images):
        return images, rest
    return [path for path in images if path not in arrays], [*rest, *arrays]


def _is_dicom(path: Path) -> bool:
    if path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return DICOM.accepts(file.read(HEAD_BYTES))
    except OSError:
        return False
