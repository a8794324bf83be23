"""From a source to the splits that a run trains and tests on."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from contrastive.data.splits.choosing import Splits, choose_splits, mask_of
from contrastive.data.splits.leaks import split_warnings
from contrastive.data.splits.recorded import Record, recorded_splits
from contrastive.errors import UserError
from contrastive.modalities.image.decoding.intensity import with_pixel_format
from contrastive.modalities.image.sizes import as_size, height_width
from contrastive.modalities.image.sources.datasets import as_source
from contrastive.modalities.image.sources.source import Source, Split, some
from contrastive.modalities.image.storage.cache import Records, cache_directory
from contrastive.modalities.image.storage.image_set import ImageSet
from contrastive.modalities.image.storage.scan import Survey
from contrastive.modalities.image.storage.store import CACHES, Store, open_store
from contrastive.runtime.terminal import say, warn

CROP_ROOM = 1.5  # stored side / image size, so that a crop still has detail
ALWAYS_SKIPPED = 3  # so many bad files never stop a run, however small the folder
SKIPPED_SHOWN = 20
MOST_RECORDED = 50_000  # members of a split of shards


@dataclass(frozen=True)
class Data:
    """A source's readable images, divided into train, validation and test splits."""

    train: ImageSet  # all images to pretrain on, with all their labels
    validation: ImageSet
    fit: ImageSet  # train without validation
    test: ImageSet  # may be empty
    validation_ids: Tensor  # where in `train` the validation images are: hide these labels
    classes: list[str]
    fingerprint: str  # follows the images, labels and splits, not their place or dates
    source: Source
    origins: dict[str, str]  # split -> where it came from
    split_seed: int
    skipped: dict[str, str]  # image -> why it could not be read
    warnings: list[str] = field(default_factory=list)  # what could make the scores mislead
    checksums: np.ndarray | None = None  # of each image in the source

    @property
    def root(self) -> Path | None:
        return self.source.root

    def record(self) -> dict[str, Any]:
        """The splits as plain values for JSON. Images are listed by path, or else by position."""
        splits: dict[str, dict[str, Any]] = {}
        for name in ("train", "validation", "test"):
            images = getattr(self, name)
            splits[name] = {"origin": self.origins[name], "images": len(images)}
            if name != "train" and not (self.source.is_large and len(images) > MOST_RECORDED):
                rows, paths = images.rows.tolist(), self.source.paths
                splits[name]["members"] = [paths[row] for row in rows] if paths else rows
                if self.checksums is not None:
                    splits[name]["checksums"] = self.checksums[rows].tolist()
        return {
            "source": self.source.title,
            "root": self.root and str(self.root),
            "fingerprint": self.fingerprint,
            "split_seed": self.split_seed,
            "classes": self.classes,
            "skipped": self.skipped,
            "splits": splits,
        }


def load_data(
    source: Source | Dataset,
    *,
    image_size: int | Sequence[int],
    test_fraction: float = 0.2,
    validation_fraction: float = 0.1,
    split_seed: int = 0,
    cache: str = "auto",
    cache_dir: str | os.PathLike[str] | None = None,
    max_unreadable: float = 0.1,
    recorded: Record | None = None,
    channels: str | Sequence[int] = "auto",
    range: str | Sequence[float] = "auto",
    workers: int | None = None,
) -> Data:
    """Decode, cache and split a source's images, and print what was found.

    `recorded` is an earlier run's `Data.record()`. If it describes these images, its test and
    validation splits are kept, even if images were added since. `channels` and `range` are as in
    `PixelFormat`, and their resolved values are in `data.source.pixel_format`. `workers` is the
    number of DataLoader workers, for both training and evaluation.
    """
    side = as_size([math.ceil(CROP_ROOM * side) for side in height_width(as_size(image_size))])
    _check_options(test_fraction, validation_fraction, cache, max_unreadable)
    source = as_source(source)
    if not (source.splits == Split.TRAIN).any():
        raise UserError(f"{source.title} has no training images. Add some, or a train split.")
    source = with_pixel_format(source, channels, range)
    store, survey = open_store(source, side, cache, cache_directory(cache_dir))

    skipped = {source.name(row): cause for row, cause in sorted(survey.unreadable.items())}
    given = source.splits.clone()
    given[list(survey.unreadable)] = -1
    report_skipped(skipped, len(source), max_unreadable)
    if not (given == Split.TRAIN).any():
        raise UserError(
            "No training image can be read, which leaves nothing to train on. Fix or replace the "
            "files."
        )
    splits = choose_splits(
        given, source.labels, test_fraction, validation_fraction, split_seed, source.groups
    )
    warnings = list(source.warnings)
    if recorded and recorded["fingerprint"] != _fingerprint(source, splits, survey):
        splits, changes = recorded_splits(recorded, source, given, survey.checksums, splits)
        warnings += changes
    warnings += split_warnings(source, splits, store, survey.checksums)
    _describe(source, splits, store, survey)
    survey.notices.report(source.name)
    for warning in (warnings := list(map(_printable, warnings))):
        warn(warning)

    def images(rows: Tensor) -> ImageSet:
        aspects = torch.from_numpy(survey.aspects)[rows]
        return ImageSet(store, rows, aspects, source.labels[rows], workers)

    fingerprint = _fingerprint(source, splits, survey)
    validates = mask_of(len(source), splits.validation)[splits.train]
    return Data(
        train=images(splits.train),
        validation=images(splits.validation),
        fit=images(splits.train[~validates]),
        test=images(splits.test),
        validation_ids=torch.where(validates)[0],
        classes=source.classes,
        fingerprint=fingerprint,
        source=source,
        origins=splits.origins,
        split_seed=split_seed,
        skipped=skipped,
        warnings=warnings,
        checksums=survey.checksums,
    )


def _check_options(
    test_fraction: float,
    validation_fraction: float,
    cache: str,
    max_unreadable: float,
) -> None:
    for name, share in (("test", test_fraction), ("validation", validation_fraction)):
        if not isinstance(share, int | float) or not 0 <= share < 1:
            raise UserError(f"data.{name}_fraction is {share!r}. Use 0 or more, and less than 1.")
    if not isinstance(max_unreadable, int | float) or not 0 <= max_unreadable <= 1:
        raise UserError(f"data.max_unreadable is {max_unreadable!r}. Use a fraction from 0 to 1.")
    if cache not in CACHES:
        raise UserError(f"data.cache is {cache!r}. Use one of {', '.join(CACHES)}.")


def report_skipped(skipped: dict[str, str], images: int, max_unreadable: float) -> None:
    """Name the unreadable images, and stop if they are too many."""
    if not skipped:
        return
    lines = [f"{len(skipped):,} of {images:,} images cannot be read:"]
    lines += [f"  {name}: {cause}" for name, cause in list(skipped.items())[:SKIPPED_SHOWN]]
    if len(skipped) > SKIPPED_SHOWN:
        lines.append(f"  and {len(skipped) - SKIPPED_SHOWN:,} more")
    listing = _printable("\n".join(lines))
    if len(skipped) > max(max_unreadable * images, ALWAYS_SKIPPED if max_unreadable else 0):
        raise UserError(
            f"{listing}\nFix or remove them, or raise data.max_unreadable from {max_unreadable}."
        )
    warn(f"{listing}\nThey are skipped.")


def _describe(source: Source, splits: Splits, store: Store, survey: Survey) -> None:
    lines = [f"Data: {source.title}"]
    for name in ("train", "validation", "test"):
        lines.append(f"  {name:<10} {len(getattr(splits, name)):>9,}  {splits.origins[name]}")
    labels = source.labels[splits.train]
    if source.classes:
        counts = (labels + 1).bincount(minlength=len(source.classes) + 1)[1:].tolist()
        sizes = zip(source.classes, counts, strict=True)
        named = [f"{name} ({count:,})" for name, count in sizes if count]
        lines.append(f"  {len(named):,} classes in train: {some(named)}")
    if unlabelled := int((labels < 0).count_nonzero()):
        lines.append(f"  {unlabelled:,} training images have no label.")
    used = mask_of(len(source), splits.train, splits.validation, splits.test)
    if unused := len(source) - len(survey.unreadable) - int(used.count_nonzero()):
        lines.append(f"  Left out: {unused:,} test or validation images that cannot be scored.")
    lines += [f"  {note}" for note in source.notes]
    place = "decoded at each use"
    if isinstance(store, Tensor | Records):
        place = "in memory" if isinstance(store, Tensor) else f"cached in {store.path.parent}"
    shape = " x ".join(map(str, survey.shape))
    lines.append(f"  Images are held at {shape} before cropping, and are {place}.")
    say(_printable("\n".join(lines)))


def _printable(text: str) -> str:
    """A file's name need not be valid Unicode."""
    return text.encode(errors="backslashreplace").decode()


def _fingerprint(source: Source, splits: Splits, survey: Survey) -> str:
    digest = hashlib.sha256(ascii(source.classes).encode())
    for rows in (splits.train, splits.validation, splits.test):
        digest.update(len(rows).to_bytes(8))
        digest.update(survey.checksums[rows.numpy()].data)
        digest.update(source.labels[rows].numpy().data)
    return digest.hexdigest()[:32]
