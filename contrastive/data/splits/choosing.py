"""Which images train, which validate and which test."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from contrastive.modalities.image.sources.source import Split
from contrastive.seeds import derive_generator

MAX_VALIDATION = 5_000
KEPT_PER_CLASS = 2


@dataclass(frozen=True)
class Splits:
    """Each split's positions in the source, ascending."""

    train: Tensor
    validation: Tensor  # part of `train`, unless the source has both other splits
    test: Tensor
    origins: dict[str, str]  # split -> where it came from, in words


def choose_splits(
    given: Tensor,
    labels: Tensor,
    test_fraction: float,
    validation_fraction: float,
    seed: int,
    groups: Tensor | None = None,
) -> Splits:
    """Complete the splits that a source gave. `given` (N,) holds a `Split`, or -1 to leave out.

    Images with the same number in `groups` (N,) are held out together.
    """
    train, validation, test = (torch.where(given == split)[0] for split in Split)
    trained = classes_in(labels, train)
    has_labels = len(trained) > 1
    if not has_labels:  # one class is nothing to score
        labels = torch.tensor(-1).expand_as(labels)
    origins = {"train": "the training split" if len(validation) + len(test) else "all images"}

    def can_score(rows: Tensor) -> bool:
        if not has_labels:
            return len(rows) > 0
        classes = classes_in(labels, rows)
        # One new class, such as test/unknown/, can be neither classified nor retrieved.
        return len(classes) > 1 or bool(torch.isin(classes, trained).any())

    def hold_out(rows: Tensor, fraction: float, most: int, generator: torch.Generator) -> Tensor:
        if groups is None or not has_labels:
            return stratified(labels[rows], fraction, most, generator)
        return whole_groups(labels[rows], groups[rows], fraction, most, generator)

    if can_score(test):
        origins["test"] = "the test split"
    elif can_score(validation):
        test, validation = validation, validation[:0]
        origins["test"] = "the validation split, in place of a test split"
    else:
        held = hold_out(train, test_fraction, len(train), derive_generator(seed, "test"))
        train, test = train[~held], train[held]
        origins["test"] = "none" if has_labels else "none, as there are no labels"
        if len(test):
            how = "from each class" if groups is None else "in whole groups"
            origins["test"] = f"held out {how}, with data.split_seed={seed}"
            origins["train"] = "all that is not held out"

    generator = derive_generator(seed, "validation")
    if can_score(validation):
        origins["validation"] = "the validation split"
    elif has_labels:
        held = hold_out(train, validation_fraction, MAX_VALIDATION, generator)
        validation = train[held]
        origins["validation"] = "part of train, whose labels training does not see"
    else:
        size = min(max(round(validation_fraction * len(train)), 2), MAX_VALIDATION)
        validation = train[torch.randperm(len(train), generator=generator)[:size].sort().values]
        origins["validation"] = "part of train, for label-free measures"
    return Splits(train, validation, test, origins)


def classes_in(labels: Tensor, rows: Tensor) -> Tensor:
    """The classes that these rows have, ascending."""
    return labels[rows].add_(1).bincount()[1:].nonzero()[:, 0]


def mask_of(count: int, *rows: Tensor) -> Tensor:
    """(count,) bool, true at these rows. It takes far less memory than `isin` or `unique`."""
    mask = torch.zeros(count, dtype=torch.bool)
    for some in rows:
        mask[some] = True
    return mask


def whole_groups(
    labels: Tensor, groups: Tensor, fraction: float, most: int, generator: torch.Generator
) -> Tensor:
    """A mask (N,) over `fraction` of the groups, stratified by the commonest label of each."""
    groups = groups.unique(return_inverse=True)[1]
    count, classes, known = int(groups.max()) + 1, int(labels.max()) + 1, labels >= 0
    pairs, votes = (groups * classes + labels)[known].unique(return_counts=True)
    commonest = {
        pair // classes: pair % classes for pair in pairs[votes.argsort(stable=True)].tolist()
    }
    strata = torch.tensor([commonest.get(group, -1) for group in range(count)])
    most = max(1, most * count // len(groups))
    held = stratified(strata, fraction, most, generator, kept=1)
    if not held.any():  # no class has two groups, as when the groups are the classes
        held = stratified(strata.clamp(max=0), fraction, most, generator, kept=1)
    return held[groups]


def stratified(
    labels: Tensor,
    fraction: float,
    most: int,
    generator: torch.Generator,
    kept: int = KEPT_PER_CLASS,
) -> Tensor:
    """A mask (N,) over `fraction` of each class, and over `most` images at most.

    Each class keeps at least `kept` training images, and gives at least one if it has more.
    """
    # Narrow types and no more than the images that may leave: N can be hundreds of millions.
    shuffled = torch.randperm(len(labels), generator=generator, dtype=torch.int32).numpy()
    keys = (labels.numpy() + 1).astype(np.min_scalar_type(labels.numpy().max(initial=0) + 1))
    by_class = torch.from_numpy(shuffled[keys[shuffled].argsort(kind="stable")])
    sizes = torch.from_numpy(np.bincount(keys, minlength=1))
    may_go = (
        (sizes.double() * fraction + 2).long().clamp(max=most).minimum(sizes - kept).clamp(min=0)
    )
    may_go[0] = 0  # those without a label
    size = sizes.repeat_interleave(may_go)
    rank = torch.arange(len(size)) - (may_go.cumsum(0) - may_go).repeat_interleave(may_go)
    order = by_class[rank + (sizes.cumsum(0) - sizes).repeat_interleave(may_go)]

    # Images leave in the order of the share of their class that would then be gone.
    share = torch.where(rank == 0, 0, (rank + 0.5).double() / size)
    count = min(int((share < fraction).sum()), most)
    return mask_of(len(labels), order[share.argsort(stable=True)[:count]])
