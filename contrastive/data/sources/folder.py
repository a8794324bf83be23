"""The files of one kind in a folder, however it is laid out."""

import os
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path

import torch

from contrastive.data.files import walk
from contrastive.data.notices import some
from contrastive.data.table import (
    SPLIT_NAMES,
    SplitName,
    Table,
    locate,
    number_classes,
    wants_labels,
)
from contrastive.data.tables.numbering import Numbering
from contrastive.data.tables.reader import TableReader
from contrastive.errors import UserError
from contrastive.modality import Modality, choose_modality, modalities

Root = str | os.PathLike[str] | None
FILES_SAMPLED = 20_000
FEW = 0.1  # of the commonest kind's files, as with an album's cover
OTHER_DATA = re.compile(r"\.(csv|tsv|jsonl|parquet|xlsx|tar|np[yz]|ts)(\.gz)?$", re.IGNORECASE)


def kind_of_folder(root: Root) -> Modality:
    """Of the kinds with more than a few of the files, that of the highest priority.

    Documents must outnumber other data. A caption or label that is named as its image is none.
    """
    names = list(islice(walk(locate(root, "the folder that holds your files"), []), FILES_SAMPLED))
    patterns = {kind: kind.file_name for kind in modalities() if kind.file_name}
    counts = {kind: sum(map(bool, map(name.search, names))) for kind, name in patterns.items()}
    data = [n for n in names if any(p.search(n) for p in (*patterns.values(), OTHER_DATA))]
    stems = {Path(name).stem for name in data}
    for kind in filter(lambda kind: kind.document_name, modalities()):
        documents = kind.files_among(Path(), names)[0]
        if sum(Path(name).stem not in stems for name in documents) > len(data):
            return kind
    return next(kind for kind, count in counts.items() if count >= FEW * max(counts.values()))


class Folder(Table):
    """The files of one kind under `root`, optionally in the folders `[SPLIT/][CLASS/]`.

    Args:
        labels: with "auto", subfolders are classes if there are two or more. "folders" requires
            class folders, and "none" ignores them.
        kind: such as "image", "audio" or "text". By default, what the folder holds.
        encoding: of text files, if that is not UTF-8.
    """

    root: Path
    paths: list[str]
    notes: list[str]

    label_heading = "class"

    def __init__(
        self,
        root: Root,
        labels: str = "auto",
        kind: str | Modality = "auto",
        encoding: str | None = None,
    ) -> None:
        modality = kind_of_folder(root) if kind == "auto" else kind
        modality = choose_modality([], modality) if isinstance(modality, str) else modality
        if not (modality.file_name or modality.document_name):
            raise UserError(f"data=folder does not read {modality.plural}. Use data=table.")
        self.root = locate(root, f"the folder that holds your {(noun := modality.plural)}")
        self.title, self.notes = str(self.root), []
        use_labels = wants_labels(labels)
        paths = self._list_files(modality)
        places = _unwrap([path.split("/")[:-1] for path in paths])
        split_folders = _split_folders(places)
        has_train = any(name.lower().startswith("train") for name in split_folders)

        self.paths, splits, names, outside = [], [], [], []
        for path, place in zip(paths, places, strict=True):
            split = SplitName.TRAIN
            if place and place[0] in split_folders:
                split = SPLIT_NAMES[place[0].lower()]
                place = [] if place[0].lower().startswith("unlabel") else place[1:]
            elif has_train:  # they could be copies of test items
                outside.append(path)
                continue
            self.paths.append(path)
            splits.append(split)
            names.append(unicodedata.normalize("NFC", place[0]) if place else None)
        if outside:
            self.notes.append(
                f"Left out, as they are outside the train, val and test folders: {some(outside, 3)}"
            )

        found = {
            name for name, split in zip(names, splits, strict=True) if split == SplitName.TRAIN
        }
        has_classes = len(found - {None}) > 1
        if labels == "folders" and not has_classes:
            raise UserError(
                f"{self.root} has fewer than two class folders to train on. "
                f"Put each class's {noun} in a folder of its own, or set data.labels=none."
            )
        if use_labels and has_classes:
            self.notes.append("Subfolders count as classes. If they are not, set data.labels=none.")
        else:
            names = [None] * len(names)
        self.labels, self.classes = number_classes(names, splits)
        self.splits = torch.tensor(splits)
        reader = TableReader(self.title, {"input": {"": self.paths}})
        reader.root, reader.is_literal, reader.encoding = self.root, True, encoding
        self.columns = [Numbering(reader, "input", modality.name).column]

    def _list_files(self, modality: Modality) -> list[str]:
        noun = modality.plural
        if not self.root.is_dir():
            raise UserError(
                f"There is no folder {self.root}. Set data.root to the folder that holds your "
                f"{noun}. For a file, use data=csv or data=npz."
            )
        found, rest = modality.files_among(self.root, walk(self.root, self.notes))
        others = Counter(Path(path).suffix.lower() or "without a suffix" for path in rest)
        if others:
            kinds = [f"{count:,} {suffix}" for suffix, count in others.most_common()]
            self.notes.append(f"Ignored files of other types: {some(kinds, 5)}.")
        if not found:
            advice = f"Set data.root to a folder of {modality.file_formats} files."
            if {".tar", ".parquet"} & set(others):
                advice = "For WebDataset or Parquet files, use data=shards."
            elif {".txt", ".md"} & set(others):
                advice += " For the documents in it, set data.kind=text."
            raise UserError(" ".join([f"There are no {noun} in {self.root}.", *self.notes, advice]))
        return found


def _unwrap(places: list[list[str]]) -> list[list[str]]:
    """Drop outer folders that hold everything, such as the one an archive unpacks to."""
    while all(place and place[0] == places[0][0] for place in places):
        places = [place[1:] for place in places]
    return places


def _split_folders(places: list[list[str]]) -> set[str]:
    """The top folders that are splits."""
    named = {place[0] for place in places if place and place[0].lower() in SPLIT_NAMES}
    if len(named) == 1 and not any(name.lower().startswith("unlabel") for name in named):
        has_siblings = any(place and place[0] not in named for place in places)
        has_subfolders = any(len(place) > 1 and place[0] in named for place in places)
        if has_siblings and not has_subfolders:  # train/ beside bus/ and car/ is a class
            return set()
    return named
