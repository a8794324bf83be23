"""Warnings about splits whose scores would mislead."""

import zlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from contrastive.data.splits.choosing import Splits, classes_in, mask_of
from contrastive.modalities.image.sources.source import Source, some
from contrastive.modalities.image.storage.store import Store

PAIRS_COMPARED = 256


def split_warnings(
    source: Source, splits: Splits, store: Store, checksums: np.ndarray
) -> Iterator[str]:
    """`checksums` (N,) are those of the source's files."""
    held_out = {"test": splits.test}
    if not mask_of(len(source), splits.train)[splits.validation].any():
        held_out["validation"] = splits.validation
    if isinstance(store, Tensor) and len(splits.test):  # this finds copies in other formats too
        checksums = np.array([zlib.crc32(image.ravel("K")) for image in store.numpy()])
    for name, rows in held_out.items():
        if len(rows):
            share = f"of the {len(rows):,} {name} images"
            yield from _copies(source, store, checksums, splits.train, rows, share)
            yield from _shared_groups(source, splits.train, rows, share)
            yield from _unseen_classes(source, splits.train, rows, share)


def _copies(
    source: Source, store: Store, checksums: np.ndarray, train: Tensor, rows: Tensor, share: str
) -> Iterator[str]:
    trained, held = checksums[train.numpy()], checksums[rows.numpy()]
    order = trained.argsort(kind="stable")
    nearest = order[np.searchsorted(trained, held, "right", order) - 1]
    pairs = torch.stack([rows, train[nearest]], dim=1)[trained[nearest] == held]
    # Among millions of images a few 32-bit checksums agree by chance, so the pixels decide.
    compared = pairs[:PAIRS_COMPARED].tolist()
    equal = [pair for pair in compared if torch.equal(*store[torch.tensor(pair)])]
    if equal:
        count, (copy, original) = len(pairs) - len(compared) + len(equal), equal[0]
        yield (
            f"{count:,} {share} have the same content as a training image, such as "
            f"{source.name(copy)} and {source.name(original)}, so scores on them are too high. "
            "Remove the copies."
        )


def _shared_groups(source: Source, train: Tensor, rows: Tensor, share: str) -> Iterator[str]:
    def shared(groups: Tensor) -> int:
        return int(torch.isin(groups[rows], groups[train]).sum())

    if source.groups is not None and (count := shared(source.groups)):
        yield (
            f"{count:,} {share} share their group with a training image, so scores on them may be "
            "too high. Keep each group in one split, or set data.columns.split=none."
        )
    for heading, groups in source.likely_groups.items():
        if count := shared(groups):
            yield (
                f"{count:,} {share} share their {heading} with a training image. If such images "
                f"are alike, scores on them are too high: set data.columns.group={heading}."
            )


def _unseen_classes(source: Source, train: Tensor, rows: Tensor, share: str) -> Iterator[str]:
    labels = source.labels[rows]
    unseen = labels[(labels >= 0) & ~torch.isin(labels, classes_in(source.labels, train))]
    if len(unseen):
        names = [source.classes[label] for label in unseen.unique().tolist()]
        yield (
            f"{len(unseen):,} {share} have classes that no training image has: {some(names, 5)}. "
            "They are evaluated by retrieval, and left out of the accuracies."
        )
