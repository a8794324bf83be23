"""How large a table may be. It is read into memory, so past these a refusal is the kinder end."""

from typing import Any

MAX_BYTES = 8 << 30  # of a text file, once unpacked
MAX_ROWS = 200_000_000
MAX_COLUMNS = 100_000
MAX_CELL_LENGTH = 64 << 20  # characters
MAX_NESTING = 100  # of lists and objects


def is_too_deep(value: Any, spelling: str) -> bool:
    """Whether a value, parsed from `spelling`, nests more than `MAX_NESTING` levels."""
    if spelling.count("[") + spelling.count("{") <= MAX_NESTING:
        return False
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(MAX_NESTING):
        inner = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [item for items in inner for item in items if isinstance(item, (list, dict))]
    return bool(level)
