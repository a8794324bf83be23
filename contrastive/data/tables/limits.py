"""How large a table may be. It is read into memory, so past these a refusal is the kinder end."""

from pathlib import Path
from typing import Any

from contrastive.errors import UserError

MAX_BYTES = 16 << 30  # of a text file, once unpacked
MAX_ROWS = 500_000_000
MAX_COLUMNS = 100_000
MAX_CELL_LENGTH = 100_000_000  # characters of delimited text
MAX_NESTING = 100  # of lists and objects
# Text packs about five to one. A gzip file may unpack to the larger of these.
MAX_PACKING, ALWAYS_UNPACKED = 200, 256 << 20


def check_shape(path: Path, rows: int = 0, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        raise UserError(
            f"{path} has {rows:,} rows, and a table may have {MAX_ROWS:,}. Use a part of it, or "
            "cut it into shards."
        )
    if columns > MAX_COLUMNS:
        raise UserError(
            f"{path} has {columns:,} columns, and a table may have {MAX_COLUMNS:,}. Give each "
            "row a line of its own, and put a long vector in one cell."
        )


def is_too_deep(value: Any, spelling: str) -> bool:
    """Whether a value, parsed from `spelling`, nests more than `MAX_NESTING` levels."""
    if spelling.count("[") + spelling.count("{") <= MAX_NESTING:
        return False
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(MAX_NESTING):
        inner = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [item for items in inner for item in items if isinstance(item, (list, dict))]
    return bool(level)
