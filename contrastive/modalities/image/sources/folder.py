"""Images in a folder."""

import os
from collections.abc import Iterable

from contrastive.data.folder_listing import FolderListing
from contrastive.modalities.image.decoding.readers import choose_images
from contrastive.modalities.image.sources.source import FileSource
from contrastive.modalities.modality import modality_of


class Folder(FileSource, FolderListing):
    """All the images under `root`, optionally in split and class folders: `[SPLIT/][CLASS/]...`.

    With `labels="auto"`, subfolders are classes if there are two or more. "folders" requires class
    folders, and "none" ignores them.
    """

    def __init__(self, root: str | os.PathLike[str] | None, labels: str = "auto") -> None:
        super().__init__(root, labels, modality_of("image"))

    def choose(self, paths: Iterable[str]) -> tuple[list[str], list[str]]:
        return choose_images(self.root, paths)
