"""Reading JSON Lines, and JSON files that hold a table: a list of rows, COCO captions or SQuAD."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from contrastive.data.tables.sheet import (
    MAX_CELL_LENGTH,
    MAX_NESTING,
    Sheet,
    cell_too_long,
    check_shape,
    is_too_deep,
)
from contrastive.data.tables.text_file import read_text
from contrastive.errors import UserError
from contrastive.runtime.terminal import track

Record = dict[str, Any]

NEXT_VALUE = re.compile(r"[^\s\ufeff]")
ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
SURROGATE = re.compile("[\ud800-\udfff]")


def read_json(path: Path, encoding: str | None = None) -> Sheet:
    """A row is an object, or a list whose columns are "0", "1", ..."""
    warnings: list[str] = []
    text = read_text(path, encoding)
    unit, (places, rows) = "line", _values(text, path)
    if len(rows) == 1 and (inner := _rows_within(rows[0], path, warnings.append)):
        unit, rows = inner
        places = list(range(1, len(rows) + 1))
    check_shape(path, rows=len(rows))
    if ESCAPED_SURROGATE.search(text) and (broken := list(_replace_surrogates(rows))):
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
    check_shape(path, columns=len(headings))
    return Sheet(
        path, headings, unit, places, lambda i: [r.get(headings[i]) for r in rows], warnings
    )


def _values(text: str, path: Path) -> tuple[list[int], list[Any]]:
    """The lines on which the file's values start, and those values. One may span many lines."""
    decode = json.JSONDecoder().raw_decode
    lines, values = [], []
    line, start, end = 1, 0, 0
    starts = iter(lambda: NEXT_VALUE.search(text, end), None)
    for found in track(starts, f"Reading {path.name}", text.count("\n") + 1):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decode(text, start)
            if is_too_deep(value, text[start:end]):
                raise RecursionError
        except RecursionError:
            raise UserError(
                f"Line {line} of {path} nests lists and objects more than {MAX_NESTING} "
                "deep, which is the limit. Give each row plain columns."
            ) from None
        except ValueError as error:  # such as a number of thousands of digits
            reason = str(error).partition(" (char")[0].partition(";")[0]
            raise UserError(
                f"Line {line} of {path} is not JSON ({reason}). Correct it, so that each row is a "
                "whole object."
            ) from error
        if end - start > MAX_CELL_LENGTH and _longest_string(value) > MAX_CELL_LENGTH:
            raise cell_too_long(path, line)
        lines.append(line)
        values.append(value)
    return lines, values


def _longest_string(value: object) -> int:
    if isinstance(value, list | dict):
        inner = value.values() if isinstance(value, dict) else value
        return max(map(_longest_string, inner), default=0)
    return len(value) if isinstance(value, str) else 0


def _replace_surrogates(rows: list[Any]) -> Iterator[int]:
    """Replace lone surrogates, which no tokenizer or file takes, and give those rows' positions."""
    for position, row in enumerate(rows):
        mended, count = SURROGATE.subn("\ufffd", json.dumps(row, ensure_ascii=False))
        if count:
            rows[position] = json.loads(mended)
            yield position


def _rows_within(
    value: Any, path: Path, warn: Callable[[str], object]
) -> tuple[str, list[Any]] | None:
    """What a row is called there, and the rows. None if the value is itself the only row."""
    if isinstance(value, list):
        return ("row", value) if all(isinstance(r, dict | list) for r in value[:1]) else None
    if not isinstance(value, dict):
        return None
    lists = {key: rows for key, rows in value.items() if _are_records(rows)}
    try:
        if {"images", "annotations"} <= lists.keys():
            name = "COCO"
            return "annotation", _coco(value, path)
        if "paragraphs" in lists.get("data", [{}])[0]:
            name = "SQuAD"
            return "question", _squad(value, path, warn)
        if "sentences" in lists.get("images", [{}])[0]:
            name = "Karpathy's splits"
            return "sentence", list(_karpathy(value))
    except (KeyError, TypeError, AttributeError) as error:
        reason = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} looks like a file of {name}, but {reason}. Correct it, or write its pairs as "
            "JSON Lines."
        ) from error
    if len(lists) == 1:  # as in {"version": 2, "data": [...]}
        return "row", next(iter(lists.values()))
    return _from_columns(value)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _coco(file: Record, path: Path) -> list[Record]:
    if not any("caption" in note for note in file["annotations"]):
        raise UserError(f"{path} is a COCO file without captions. Name one like captions_val.json.")
    names = {image["id"]: image["file_name"] for image in file["images"]}
    return [
        {"image": name, "caption": note.get("caption"), "file_name": name} | note
        for note in file["annotations"]
        for name in [names.get(note["image_id"])]
    ]


def _squad(file: Record, path: Path, warn: Callable[[str], object]) -> list[Record]:
    rows, unanswered = [], 0
    for article in file["data"]:
        for paragraph in article["paragraphs"]:
            for entry in paragraph["qas"]:
                if entry.get("is_impossible"):
                    unanswered += 1
                    continue
                row = {"question": entry["question"], "context": paragraph["context"]}
                row["answer"] = next((answer["text"] for answer in entry.get("answers", [])), None)
                rows.append(row | {"title": article.get("title"), "id": entry.get("id")})
    if unanswered:
        warn(f"Left out {unanswered:,} questions of {path} that their context does not answer.")
    return rows


def _karpathy(file: Record) -> Iterator[Record]:
    for image in file["images"]:
        name = "/".join(filter(None, (image.get("filepath"), image["filename"])))
        split = "train" if image.get("split") == "restval" else image.get("split")
        for sentence in image["sentences"]:
            yield {"image": name, "caption": sentence["raw"], "split": split}


def _from_columns(value: Record) -> tuple[str, list[Record]] | None:
    """An object of equally long lists, or of objects with the same keys as pandas writes it."""
    columns = list(value.values())
    if columns and all(isinstance(c, dict) and c.keys() == columns[0].keys() for c in columns):
        columns = [[column[key] for key in columns[0]] for column in columns]
    if columns and all(isinstance(c, list) and len(c) == len(columns[0]) > 1 for c in columns):
        return "row", [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return None
