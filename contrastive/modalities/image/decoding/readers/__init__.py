"""One reader for each file format, chosen by a file's first bytes rather than by its name.

A reader is a module with `accepts(head)`, `is_8_bit(file)` and `read(file, form, draft)`.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

from contrastive.modalities.image.decoding.readers import dicom, heic, jpeg2000, npy, pillow, tiff

HEAD_BYTES = 132
# DICOM comes first, because its preamble may be a TIFF header. Pillow takes the rest.
READERS = (dicom, tiff, heic, jpeg2000, npy)
FORMAT_NAMES = "JPEG, PNG, TIFF, WebP, BMP, GIF, AVIF, PPM, HEIC, JPEG 2000, DICOM or .npy"
IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|btf|webp|bmp|gif|avif|p[bgnp]m|hei[cf]|hif|jp[2xf]|j2[kc]|"
    r"dcm|dicom|ima|npy)$",
    re.IGNORECASE,
)
SCANNER_NAME = re.compile(
    r"(^|/)[^./]+$|\.\d+$"
)  # DICOM files are often called IM0001 or 1.2.840.5


def reader_for(file: BinaryIO) -> ModuleType:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return next((reader for reader in READERS if reader.accepts(head)), pillow)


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
            return dicom.accepts(file.read(HEAD_BYTES))
    except OSError:
        return False
