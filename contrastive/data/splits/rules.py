"""The ways to hold rows out, so that a score on them is earned."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import overload

import numpy as np
import torch
from torch import Tensor

from contrastive.seeds import derive_generator, derive_seed

KEPT_PER_CLASS = 2
Keys = tuple[int, str]  # the seed and the split's name, from which a choice is derived


@dataclass(kw_only=True)
class Rule:
    """How to complete the splits of N rows. All tensors here have one value for each row."""

    units: Tensor | None = None  # rows with one number stay in one split
    # A row must not train if its `mirrors[0]` is the `mirrors[1]` of a held-out row.
    mirrors: tuple[Tensor, Tensor] | None = None
    how: str = ""  # the choice in words, with {seed}

    def can_score(self, rows: Tensor) -> bool:
        """Whether these rows of a given split are of any use."""
        return len(rows) > 0

    def hold_out(self, rows: Tensor, fraction: float, most: int, keys: Keys) -> Tensor:
        """A mask over about `fraction` of `rows`, and over about `most` at most."""
        raise NotImplementedError

    def without_leaks(self, train: Tensor, held: Tensor) -> Tensor:
        if self.mirrors is None:
            return train
        return train[~torch.isin(self.mirrors[0][train], self.mirrors[1][held])]


@dataclass(kw_only=True)
class Unscored(Rule):
    """Without labels or positives there is no test, and validation is only a sample."""

    def hold_out(self, rows: Tensor, fraction: float, most: int, keys: Keys) -> Tensor:
        size = 0 if keys[1] == "test" else min(max(round(fraction * len(rows)), 2), most)
        order = torch.randperm(len(rows), generator=derive_generator(*keys))
        return mask_of(len(rows), order[:size])


@dataclass(kw_only=True)
class ByClass(Rule):
    """A share of each class."""

    labels: Tensor
    trained: Tensor  # the classes of the training split

    def can_score(self, rows: Tensor) -> bool:
        classes = classes_in(self.labels, rows)
        # One new class, such as test/unknown/, can be neither classified nor retrieved.
        return len(classes) > 1 or bool(torch.isin(classes, self.trained).any())

    def hold_out(self, rows: Tensor, fraction: float, most: int, keys: Keys) -> Tensor:
        labels, generator = self.labels[rows], derive_generator(*keys)
        if self.units is None:
            return stratified(labels, fraction, most, generator)
        return whole_groups(labels, self.units[rows], fraction, most, generator)


@dataclass(kw_only=True)
class WholeUnits(Rule):
    """Random units, such as a query with all its pairs."""

    units: Tensor

    def hold_out(self, rows: Tensor, fraction: float, most: int, keys: Keys) -> Tensor:
        _, units, sizes = self.units[rows].unique(return_inverse=True, return_counts=True)
        order = self._order(
            rows, units, torch.randperm(len(sizes), generator=derive_generator(*keys))
        )
        taken = sizes[order].cumsum(0) - sizes[order] < min(fraction * len(rows), most)
        return mask_of(len(sizes), order[taken])[units]

    def _order(self, rows: Tensor, units: Tensor, shuffled: Tensor) -> Tensor:
        """The units that may leave, in the order in which they do."""
        return shuffled[:-2]  # training needs two


@dataclass(kw_only=True)
class SomeOfEach(WholeUnits):
    """Random units, but each owner, such as a user, keeps one to train on."""

    owners: Tensor

    def _order(self, rows: Tensor, units: Tensor, shuffled: Tensor) -> Tensor:
        owners, places = _least(units, self.owners[rows])[shuffled], torch.arange(len(shuffled))
        return shuffled[-places > _least(owners, -places)[owners]][: max(0, len(shuffled) - 2)]


@dataclass(kw_only=True)
class Latest(WholeUnits):
    """The units that begin last or, with `owners`, the same share of each owner's."""

    times: Tensor
    owners: Tensor | None = None

    def hold_out(self, rows: Tensor, fraction: float, most: int, keys: Keys) -> Tensor:
        if self.owners is None:
            return super().hold_out(rows, fraction, most, keys)
        units = self.units[rows].unique(return_inverse=True)[1]
        owners, order = _least(units, self.owners[rows]), self._latest_first(rows, units)
        ordered, by_owner = owners[order].sort(stable=True)
        order, rank = (
            order[by_owner],
            torch.arange(len(order)) - torch.searchsorted(ordered, ordered),
        )
        size = ordered.bincount()[ordered]
        # Units leave in the order of the share of their owner's that would then be gone.
        share = torch.where(rank < size - 1, (rank + 0.5).double() / size, torch.inf)
        count = min(round(fraction * len(order)), most, int(share.isfinite().sum()))
        return mask_of(len(order), order[share.argsort(stable=True)[:count]])[units]

    def _order(self, rows: Tensor, units: Tensor, shuffled: Tensor) -> Tensor:
        return self._latest_first(rows, units)[:-2]

    def _latest_first(self, rows: Tensor, units: Tensor) -> Tensor:
        """By the time of each unit's first row. Of equal times, the later row is the later."""
        ranks = self.times[rows].argsort(stable=True).argsort()
        return _least(units, ranks).argsort(descending=True)


@dataclass(kw_only=True)
class LowestHashes(Rule):
    """Whole units, whose numbers are hashes. It needs no sort, which would cost memory."""

    units: Tensor

    def hold_out(self, rows: Tensor, fraction: float, most: int, keys: Keys) -> Tensor:
        if (count := min(math.ceil(fraction * len(rows)), most, len(rows) - 2)) <= 0:
            return torch.zeros(len(rows), dtype=torch.bool)
        draws = self.units[rows].numpy().view(np.uint64)
        draws *= np.uint64(derive_seed(*keys) | 1)  # an odd factor permutes the 64-bit numbers
        return torch.from_numpy(draws < np.partition(draws, count)[count])


@overload
def joined(first: Tensor, /, *others: Tensor | None) -> Tensor: ...
@overload
def joined(*groupings: Tensor | None) -> Tensor | None: ...
def joined(*groupings: Tensor | None) -> Tensor | None:
    """(N,) numbers that rows share if any chain of these groupings, each (N,), links them."""
    given = [groups for groups in groupings if groups is not None]
    return reduce(_joined, given) if given else None


def first_copies(identities: Tensor) -> Tensor:
    """(M,) for each item, the lowest number of those with its identity."""
    distinct = identities.unique(return_inverse=True)[1]
    return _least(distinct, torch.arange(len(distinct)))[distinct]


def components(links: Tensor, count: int) -> Tensor:
    """(count,) numbers, equal for the nodes that a chain of `links` (2, L) connects."""
    if not links.numel():
        return torch.arange(count)
    from scipy.sparse import coo_array, csgraph  # slow to import, and seldom needed

    graph = coo_array((np.ones(links.shape[1]), tuple(links.numpy())), shape=(count, count))
    return torch.from_numpy(csgraph.connected_components(graph, directed=False)[1]).long()


def determines(one: Tensor, other: Tensor) -> bool:
    """Whether the rows that are equal in `one` (N,) are equal in `other` (N,) too."""
    return bool((other[first_copies(one)] == other).all())


def _joined(one: Tensor, other: Tensor) -> Tensor:
    left, right = (groups.unique(return_inverse=True)[1] for groups in (one, other))
    return components(torch.stack([left, right + len(left)]), 2 * len(left))[left]


def _least(groups: Tensor, values: Tensor) -> Tensor:
    """The least of the `values` (N,) in each of `groups` (N,), which count from 0."""
    least = values.new_zeros(int(groups.max()) + 1 if len(groups) else 0)
    return least.scatter_reduce(0, groups, values, "amin", include_self=False)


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
    """A mask (N,) over `fraction` of each class, and over `most` rows at most.

    Each class keeps at least `kept` training rows, and gives at least one if it has more.
    """
    # Narrow types and no more than the rows that may leave: N can be hundreds of millions.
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

    # Rows leave in the order of the share of their class that would then be gone.
    share = torch.where(rank == 0, 0, (rank + 0.5).double() / size)
    count = min(int((share < fraction).sum()), most)
    return mask_of(len(labels), order[share.argsort(stable=True)[:count]])
