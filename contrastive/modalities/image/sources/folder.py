"""Images in a folder, however it is laid out."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

import torch

from contrastive.data.folders import walk
from contrastive.data.listing import SPLIT_NAMES, Split, locate, number_classes, wants_labels
from contrastive.data.notices import some
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.readers import FORMAT_NAMES, choose_images
from contrastive.modalities.image.sources.source import FileSource


class Folder(FileSource):
    """All the images under `root`, optionally in split and class folders: `[SPLIT/][CLASS/]...`.

    With `labels="auto"`, subfolders are classes if there are two or more. "folders" requires class
    folders, and "none" ignores them.
    """

    def __init__(self, root: str | os.PathLike[str] | None, labels: str = "auto") -> None:
        self.root = locate(root, "the folder that holds your images")
        self.title = str(self.root)
        self.notes: list[str] = []
        use_labels = wants_labels(labels)
        paths = self._list_images()
        places = _unwrap([path.split("/")[:-1] for path in paths])
        split_folders = _split_folders(places)
        has_train = any(name.lower().startswith("train") for name in split_folders)

        self.paths, splits, names, outside = [], [], [], []
        for path, place in zip(paths, places, strict=True):
            split = Split.TRAIN
            if place and place[0] in split_folders:
                split = SPLIT_NAMES[place[0].lower()]
                place = [] if place[0].lower().startswith("unlabel") else place[1:]
            elif has_train:  # they could be copies of test images
                outside.append(path)
                continue
            self.paths.append(path)
            splits.append(split)
            names.append(unicodedata.normalize("NFC", place[0]) if place else None)
        if outside:
            self.notes.append(
                f"Left out, as they are outside the train, val and test folders: {some(outside, 3)}"
            )

        found = {name for name, split in zip(names, splits, strict=True) if split == Split.TRAIN}
        has_classes = len(found - {None}) > 1
        if labels == "folders" and not has_classes:
            raise UserError(
                f"{self.root} has fewer than two class folders to train on. "
                "Put each class's images in a folder of its own, or set data.labels=none."
            )
        if use_labels and has_classes:
            self.notes.append("If these folders are not classes, set data.labels=none.")
        else:
            names = [None] * len(names)
        self.labels, self.classes = number_classes(names, splits)
        self.splits = torch.tensor(splits)

    def _list_images(self) -> list[str]:
        if not self.root.is_dir():
            raise UserError(
                f"There is no folder {self.root}. Set data.root to the folder that holds your "
                "images. For a file, use data=csv or data=npz."
            )
        images, rest = choose_images(self.root, walk(self.root, self.notes))
        others = Counter(Path(path).suffix.lower() or "without a suffix" for path in rest)
        if others:
            kinds = [f"{count:,} {suffix}" for suffix, count in others.most_common()]
            self.notes.append(f"Ignored files of other types: {some(kinds, 5)}.")
        if not images:
            advice = f"Set data.root to a folder of {FORMAT_NAMES} files."
            if {".tar", ".parquet"} & set(others):
                advice = "For WebDataset or Parquet files, use data=shards."
            raise UserError(" ".join([f"There are no images in {self.root}.", *self.notes, advice]))
        return images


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
