"""Cards of pictures or texts, for the pages of `search` and `predict`."""

import base64
import io
from typing import NamedTuple

from PIL import Image
from torch import Tensor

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
