"""Reading JSON Lines, and JSON files that hold a table."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contrastive.data.tables import limits
from contrastive.data.tables.json_layouts import rows_within
from contrastive.data.tables.sheet import Sheet
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError

NEXT_VALUE = re.compile(r"[^\s\ufeff]")
ESCAPED_HALF, HALF = re.compile(r"\\u[dD][89a-fA-F]"), re.compile("[\ud800-\udfff]")


def read_json(path: Path, encoding: str | None = None) -> Sheet:
    """A row is an object, or a list whose columns are "0", "1", ..."""
    warnings: list[str] = []
    text = read_text(path, encoding, warnings.append)
    unit, (places, rows) = "line", _values(text, path)
    if len(rows) == 1 and (inner := rows_within(rows[0], path, warnings.append)):
        unit, rows = inner
        places = list(range(1, len(rows) + 1))
    limits.check_shape(path, rows=len(rows))
    if ESCAPED_HALF.search(text) and (broken := list(_mend_halves(rows))):
        warnings.append(
            f"In {path}, {unit} {places[broken[0]]} holds half a character, such as \\ud83d from "
            f"an emoji that was cut in two. It is read as \ufffd (rows like it: {len(broken):,})."
        )
    if rows and all(isinstance(row, list) for row in rows):
        rows = [{str(position): cell for position, cell in enumerate(row)} for row in rows]
    for place, row in zip(places, rows, strict=True):
        if not isinstance(row, dict):
            raise UserError(
                f"In {path}, {unit} {place} is not an object. Write each row like "
                '{"query": ..., "key": ...}.'
            )
    headings = list({heading: None for row in rows for heading in row})
    limits.check_shape(path, columns=len(headings))
    return Sheet(
        path, headings, unit, places, lambda i: [r.get(headings[i]) for r in rows], warnings
    )


def _values(text: str, path: Path) -> tuple[list[int], list[Any]]:
    """The lines on which the file's values start, and those values. One may span many lines."""
    decode = json.JSONDecoder().raw_decode
    lines, values = [], []
    line, start, end = 1, 0, 0
    while found := NEXT_VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decode(text, start)
            if limits.is_too_deep(value, text[start:end]):
                raise RecursionError
        except RecursionError:
            raise UserError(
                f"Line {line} of {path} nests lists and objects more than {limits.MAX_NESTING} "
                "deep, which is the limit. Give each row plain columns."
            ) from None
        except ValueError as error:  # such as a number of thousands of digits
            reason = str(error).partition(" (char")[0].partition(";")[0]
            raise UserError(
                f"Line {line} of {path} is not JSON ({reason}). Correct it, so that each row is a "
                "whole object."
            ) from error
        lines.append(line)
        values.append(value)
    return lines, values


def _mend_halves(rows: list[Any]) -> Iterator[int]:
    """Replace lone surrogates, which no tokenizer or file takes, and give those rows' positions."""
    for position, row in enumerate(rows):
        mended, count = HALF.subn("\ufffd", json.dumps(row, ensure_ascii=False))
        if count:
            rows[position] = json.loads(mended)
            yield position
