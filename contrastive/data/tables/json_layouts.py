"""The rows inside a file that is one JSON value: a list, COCO captions, SQuAD and the like."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from contrastive.errors import UserError

Record = dict[str, Any]


def rows_within(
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
