"""What a column holds (images, texts, vectors or ids), and each cell as an item of that kind."""

import ast
import json
import math
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

KINDS = ("image", "text", "vector", "id")
CELLS_SAMPLED = 1_000

IMAGE_PATH = re.compile(
    r".+\.(jpe?g|jfif|png|tiff?|webp|bmp|gif|p[bgp]m|avif|hei[cf]|jp2|jxl|dcm|npy)", re.IGNORECASE
)
NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|-?inf)"
# With brackets any list of numbers; without them not "1,5" or "1,000", which are single numbers.
VECTOR = re.compile(
    rf"[\[({{]\s*{NUMBER}([\s,;]+({NUMBER}|\.\.\.))*[\s,]*[\])}}]"
    rf"|(?=.*\.){NUMBER}([\s,;]+{NUMBER})+",
    re.IGNORECASE,
)
TOKEN = re.compile(r"[!-~]{1,80}")  # printable ASCII without spaces
NO_VALUE = re.compile(r"#?n/?a|nan|null|<na>|\\n|#[a-z/0]+[!?]", re.IGNORECASE)


class BadCell(ValueError):
    """A cell that is not of its column's kind. The message completes "The cell ..."."""


def infer_kind(cells: Sequence[Any]) -> str:
    """The kind of most cells, so that one bad cell is reported and does not change the kind."""
    sample = [cell for cell in cells[:: len(cells) // CELLS_SAMPLED + 1] if not is_empty(cell)]
    sample = [cell.strip() if isinstance(cell, str) else cell for cell in sample]

    def most(test: Callable[[Any], Any], share: float = 0.5) -> bool:
        return sum(bool(test(cell)) for cell in sample) > share * len(sample)

    if most(lambda cell: isinstance(cell, bytes | dict) or IMAGE_PATH.fullmatch(str(cell))):
        return "image"
    if most(lambda cell: isinstance(cell, list) or VECTOR.fullmatch(str(cell))):
        return "vector"
    # Plain words that seldom repeat are texts: as ids, there would be nothing to learn of them.
    if most(lambda cell: TOKEN.fullmatch(str(cell)), 0.8) and (
        most(lambda cell: re.search(r"\d", str(cell)))
        or len(set(map(str, cells))) <= len(cells) / 2
    ):
        return "id"
    return "text"


def is_empty(cell: Any, markers: bool = True) -> bool:
    """With `markers`, what programs write for a missing value (NA, NULL, #N/A) is empty too."""
    if isinstance(cell, str):
        return not cell.strip() or (markers and bool(NO_VALUE.fullmatch(cell.strip())))
    return cell is None or cell in ([], b"") or (isinstance(cell, float) and math.isnan(cell))


def has_markers(cells: Sequence[Any], kind: str) -> bool:
    """Whether "NA" means no value in this column. Among ids such as DE and FR it is an id."""
    return kind != "id" or all(
        is_empty(c) or re.search(r"\d", str(c)) for c in cells[:CELLS_SAMPLED]
    )


def as_item(cell: Any, kind: str) -> Hashable:
    """A value that equal items share: a string, or the bytes of a vector or an embedded image."""
    if kind == "vector":
        return _vector(cell).tobytes()
    if kind == "image":
        return _image(cell)
    if isinstance(cell, list | dict | bytes):
        raise BadCell(f"holds a {type(cell).__name__} where one {kind} belongs")
    if isinstance(cell, float) and cell.is_integer():  # as pandas stores integers beside a gap
        cell = int(cell)
    item = str(cell).strip()
    if kind == "text" and not item.isascii():  # texts that look the same are one item
        return unicodedata.normalize("NFC", item).replace("\xa0", " ")
    return item


def several(cell: Any, kind: str) -> list[Any]:
    """The items in a cell of hard negatives: one, or a list, which CSV spells as JSON."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            cell = json.loads(cell)
        except json.JSONDecodeError:
            cell = _python_list(cell)
    if not isinstance(cell, list) or (kind == "vector" and cell and not isinstance(cell[0], list)):
        return [cell]
    return cell


def _python_list(cell: str) -> Any:
    """A list as pandas writes one to CSV, or else the cell."""
    try:
        return ast.literal_eval(cell.strip())
    except (ValueError, SyntaxError):
        return cell


def _vector(cell: Any) -> np.ndarray:
    if isinstance(cell, str):
        if "..." in cell:
            raise BadCell('holds a vector that was shortened with "..." when it was written')
        cell = re.split(r"[\s,;]+", cell.strip().strip("[](){}").strip().rstrip(","))
    try:
        with np.errstate(over="ignore"):
            vector = np.atleast_1d(np.array(cell, dtype=np.float32))
    except (ValueError, TypeError):
        raise BadCell("is not a list of numbers, such as [0.5, 1.25]") from None
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise BadCell("is not a flat list of finite numbers")
    return vector + 0.0  # -0.0 and 0.0 are one number


def _image(cell: Any) -> str | bytes:
    if isinstance(cell, dict):  # as Hugging Face's datasets store images
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return cell
    if not isinstance(cell, str):
        raise BadCell("is neither an image's path nor its bytes")
    return posixpath.normpath(os.path.expanduser(cell.strip().replace("\\", "/")))  # noqa: PTH111
