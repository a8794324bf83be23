"""What `mine` writes: a table of pairs that also holds the rest of its source, and how to read it.

Beside a single file of training rows, such as mined.jsonl, that rest is in mined.collection.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from contrastive.data.table import SplitName, locate
from contrastive.data.tables.reader import Heading, TableFiles
from contrastive.errors import UserError

SETTINGS, CORPUS, COMPANION = "collection.json", "corpus.jsonl", ".collection"
LEFT_OUT = -1  # the rows that no split has, whose items `embed` still lists
FILES: dict[int, str] = {
    SplitName.TRAIN: "train.jsonl",
    SplitName.VALIDATION: "val.jsonl",
    SplitName.TEST: "test.jsonl",
    LEFT_OUT: "left_out.jsonl",
}
PATHS = ("image_dir", "catalogue")  # which are recorded relative to the folder
FORMAT_VERSION = 1

Root = str | os.PathLike[str] | None


def collection_folder(path: Path) -> Path:
    return path.with_suffix(COMPANION) if path.suffix == ".jsonl" else path


def is_mined(root: Root) -> bool:
    return bool(root) and os.path.isfile(collection_folder(locate(root, "")) / SETTINGS)  # noqa: PTH113


def read_record(root: Root) -> dict[str, Any]:
    """The content of collection.json. Under `data` are the settings that read the source."""
    folder = collection_folder(locate(root, ""))
    try:
        record: dict[str, Any] = json.loads((folder / SETTINGS).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise ValueError("a later version wrote it")
        for key in PATHS:
            if record["data"].get(key):
                record["data"][key] = os.path.normpath(folder / record["data"][key])
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"Cannot read {folder / SETTINGS} ({error}). Run `mine` again.") from error
    return record


class MinedTable(TableFiles):
    """A role that `columns` leaves at None has the column that it had in the source."""

    def __init__(
        self,
        root: Root,
        columns: Mapping[str, Heading],
        usual: Mapping[str, Sequence[str]],
        file_dir: Root = None,
    ) -> None:
        record = read_record(root)
        data = record["data"]
        recorded = {role: data[role] for role in ("query", "key")} | data["columns"]
        if has_its_keys := columns.get("key") in (None, data["key"]):
            recorded["negatives"] = data["negatives"]
        roles = {role: recorded.get(role) if one is None else one for role, one in columns.items()}
        roles["query_id"] = record["query_id"]
        super().__init__(root, roles, usual, file_dir or data.get("image_dir"))
        self.decimal_mark = record["decimal_mark"]
        self.min_score = data["min_score"] if self.has("score") else None
        corpus = collection_folder(locate(root, "")) / CORPUS
        if has_its_keys and record["has_corpus"]:
            self.add_corpus(corpus, data["key"])

    def files(self, path: Path) -> dict[int, Path]:
        files = {split: collection_folder(path) / name for split, name in FILES.items()}
        train = files.pop(SplitName.TRAIN) if path.is_dir() else path
        return {SplitName.TRAIN: train} | {at: file for at, file in files.items() if file.exists()}
