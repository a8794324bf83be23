"""Cards of pictures or texts, for the pages of `search` and `predict`."""

import base64
import io
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor

from contrastive.errors import UserError
from contrastive.modality import modality_of

THUMBNAIL = 160


class Card(NamedTuple):
    name: str  # a path, a text or an id
    picture: str | None = None  # from `thumbnail`
    heading: str = ""


def thumbnail(pixels: Tensor) -> str:
    """uint8 (C, H, W) as the `src` of a small <img>. Of many bands, the first three show."""
    shown = pixels[:3] if len(pixels) >= 3 else pixels[:1].expand(3, -1, -1)
    image = Image.fromarray(shown.permute(1, 2, 0).contiguous().numpy())
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def file_thumbnail(file: Path, kind: str, encoder: Any = None) -> str | None:
    """None if the file cannot be read, and empty for a kind without pictures."""
    try:
        pixels = modality_of(kind).thumbnail(file, THUMBNAIL, encoder)
    except UserError:
        return None
    return "" if pixels is None else thumbnail(pixels)
