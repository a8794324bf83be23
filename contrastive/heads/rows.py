"""Tagged rows, and the problem that a head solves. Tags stand in for diagonals and offsets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import torch
from torch import Tensor

from contrastive.heads.matches import Links, Matches
from contrastive.heads.soft_targets import SoftTargets
from contrastive.runtime import distributed

STORED = 1023  # the view number of rows from a queue or bank; real views count from 0
NO_PAIR = -1  # the group of a hard negative
NO_ITEM = 2**62  # above every id that fits in a `source`


@dataclass(frozen=True, eq=False)
class Rows:
    """N unit embeddings, with the ids (tags) that decide which are positives and negatives.

    For a view of an item, `group` is the item's id or its class. For one side of a pair, `item`
    is the id of its own item, and `group` is the id of the other side's item.
    """

    z: Tensor  # (N, D)
    group: Tensor  # (N,) rows of one group attract: an item, or a class
    source: Tensor  # (N,) which view of which item
    log_q: Tensor | None = None  # (N,) log noise probability relative to uniform
    partner: Tensor | None = None  # (N,) for anchors of pairs: which target is the positive

    @classmethod
    def tag(
        cls,
        z: Tensor,
        group: Tensor,
        image: Tensor,
        view: Tensor | int,
        log_q: Tensor | None = None,
    ) -> Self:
        """Normalise and tag rows, in at least float32. `image` is the `item` of any kind."""
        z = unit_rows(z)
        log_q = None if log_q is None else log_q.detach().to(z)
        return cls(z, group, image * (STORED + 1) + view, log_q)

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        log_q = None
        if any(part.log_q is not None for part in parts):
            log_q = torch.cat(
                [p.z.new_zeros(len(p)) if p.log_q is None else p.log_q for p in parts]
            )
        return cls(
            torch.cat([part.z for part in parts]),
            torch.cat([part.group for part in parts]),
            torch.cat([part.source for part in parts]),
            log_q,
        )

    @property
    def item(self) -> Tensor:
        return self.source // (STORED + 1)

    @property
    def unpaired(self) -> Tensor:
        """The items of the hard negatives, and an id that no item has for all other rows."""
        return torch.where(self.group == NO_PAIR, self.item, NO_ITEM)

    def __len__(self) -> int:
        return self.z.shape[0]

    def __getitem__(self, index: slice | Tensor) -> Self:
        return self._map(lambda field: field[index])

    def split(self, size: int) -> list[Self]:
        """Consecutive chunks. Unlike slices, they do not each allocate a full-size gradient."""
        tags = self.detach()
        return [
            replace(tags[part * size : (part + 1) * size], z=z)
            for part, z in enumerate(self.z.split(size))
        ]

    def detach(self) -> Self:
        return replace(self, z=self.z.detach())

    def gathered(self) -> Self:
        """The rows of all processes, with gradient."""
        return self._map(distributed.gather) if distributed.world_size() > 1 else self

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        log_q, partner = (None if x is None else change(x) for x in (self.log_q, self.partner))
        return type(self)(change(self.z), change(self.group), change(self.source), log_q, partner)


def unit_rows(z: Tensor) -> Tensor:
    """Unit rows. A row too short to have a direction stays as it is, so its gradient is finite."""
    shortest = torch.finfo(z.dtype).tiny if z.dtype == torch.float16 else 1e-12
    z = z.to(torch.promote_types(z.dtype, torch.float32))
    if z.is_cpu and z.numel():  # one kernel each way, but it needs a look at the lengths
        unit, length = torch._weight_norm_interface(z.contiguous(), z.new_ones(len(z), 1))
        if length.min().item() >= shortest:
            return unit
    length = torch.linalg.vector_norm(z, dim=1, keepdim=True)
    return z * torch.where(length < shortest, 1, length).reciprocal()


@dataclass(frozen=True, eq=False)
class Problem:
    """The input to a loss: anchors, and the rows that are their positives and negatives.

    For views:
        positive = a target of the same group and another source
        negative = a noise row of another group

    With `spans`, a table (G, 2), the groups from spans[g, 0] to spans[g, 1] all count as the same
    group for an anchor of group g, such as the frames near it in time.

    For pairs (see `paired_problem`):
        positive = the other side of the anchor's own pair
        negative = a noise row whose pair has another query and another key

    With `shared_ids`, one tower encodes both sides, and the anchor's own item is no negative.
    """

    anchors: Rows
    targets: Rows
    noise: Rows
    positives: int | None  # how many each anchor has; None where that varies, as with labels
    shared: bool = False  # the other processes of the run hold more anchors
    spans: Tensor | None = None
    shared_ids: bool = False
    links: Links | None = None  # (anchor's item, hard negative's item) that are no negatives
    gold_scores: Tensor | None = None  # (N,) the score of each anchor's pair, where pairs have any
    in_order: Rows | None = None  # rows known to be the views of several items, view after view
    soft_targets: SoftTargets | None = None  # a teacher's, in place of the positives

    @property
    def is_in_order(self) -> bool:
        """Whether the rows of `in_order` are the anchors, their targets and all their noise."""
        return self.anchors is self.targets is self.noise is self.in_order

    def with_negatives(self, rows: Rows) -> Self:
        """The problem with more noise rows."""
        return replace(self, noise=Rows.cat([self.noise, rows]))

    def with_hard_negatives(self, rows: Rows) -> Self:
        """The problem of pairs with more keys, of the group -1, as noise.

        None of them counts against a query that the batch pairs with it: with `shared_ids`, in
        either order.
        """
        queries, keys = self.targets.group, self.targets.item
        if self.shared_ids:
            queries, keys = torch.cat([queries, keys, queries]), torch.cat([keys, queries, queries])
        plain = self.with_negatives(rows)
        linked = replace(plain, links=Links(queries, keys))
        # Most batches need only the tags. On an accelerator, finding that out would wait for it.
        return plain if rows.z.is_cpu and not linked.count_linked().any() else linked

    def count_linked(self) -> Tensor:
        """(N,) how many noise rows `links` takes from each anchor, beyond those that `tags` do."""
        assert self.links is not None
        item, key, hard = self.anchors.item, self.anchors.group, self.noise.unpaired
        count = self.links.count(item, hard) - Matches(key, hard).count
        return count - Matches(item, hard).count * (item != key) if self.shared_ids else count

    def tags(self, anchors: Rows, others: Rows) -> list[tuple[Tensor, Tensor]]:
        """Tags of (anchors, others) that must all differ for a row to be a negative."""
        if anchors.partner is None:
            return [(anchors.group, others.group)]
        item, other_item = anchors.item, others.item
        tags = [(anchors.group, other_item), (item, others.group)]
        return [*tags, (item, other_item)] if self.shared_ids else tags

    def candidates(self) -> Rows:
        """The targets, then the noise; once only where they are the same rows."""
        return self.targets if self.noise is self.targets else Rows.cat([self.targets, self.noise])

    def masks(self, anchors: Rows, candidates: Rows) -> tuple[Tensor, Tensor]:
        """The positives and the negatives of some anchors among `candidates()`, each (B, M)."""
        if self.spans is None:
            differ = [tag[:, None] != other for tag, other in self.tags(anchors, candidates)]
            negative = reduce(torch.logical_and, differ)
        else:
            first, last = self.spans[anchors.group].split(1, dim=1)
            negative = (candidates.group < first) | (candidates.group > last)
        if self.links is not None:
            negative &= ~self.links.mask(anchors.item, candidates.unpaired)
        if anchors.partner is None:
            positive = ~negative & (anchors.source[:, None] != candidates.source)
        else:
            positive = torch.zeros_like(negative).scatter_(1, anchors.partner[:, None], True)
        positive[:, len(self.targets) :] = False
        negative[:, : len(candidates) - len(self.noise)] = False
        return positive, negative

    def taught(self, soft_targets: SoftTargets) -> Self:
        """The problem with a teacher's targets, and perhaps with its vectors as the candidates."""
        problem = replace(self, soft_targets=soft_targets, positives=None)
        if not soft_targets.lends_vectors:
            return problem

        def lent(rows: Rows) -> Rows:
            z = soft_targets.vectors_of(rows.item).to(rows.z)
            return Rows.tag(z, rows.group, rows.item, STORED, rows.log_q)

        targets = lent(self.targets)
        noise = targets if self.noise is self.targets else lent(self.noise)
        return replace(problem, targets=targets, noise=noise)

    def weights(self, anchors: Rows, candidates: Rows) -> tuple[Tensor, Tensor]:
        """What a loss is given: `masks`, or with a teacher its weights (B, M) from 0 to 1."""
        positive, negative = self.masks(anchors, candidates)
        if self.soft_targets is None:
            return positive, negative
        if anchors.partner is None and not self.soft_targets.lends_vectors:
            positive = torch.zeros_like(positive)  # an item's own views would take all the weight
        items = anchors.item, candidates.item
        return self.soft_targets.weights(*items, positive, negative, candidates.log_q)

    def total(self, value: Tensor) -> Tensor:
        """Sum a value over the processes that share the problem."""
        return distributed.total(value) if self.shared else value

    def mean(self, values: Tensor, counted: Tensor) -> Tensor:
        """The mean of (..., N) values over the `counted` anchors, or 0 if there are none.

        If several processes share the problem, the global mean is the average of their results.
        """
        ranks = distributed.world_size() if self.shared else 1
        return torch.where(counted, values, 0).sum(-1) * ranks / self.total(counted.sum()).clamp(1)


def paired_problem(
    anchors: Rows, targets: Rows, gather: bool = False, shared_ids: bool = False
) -> Problem:
    """One direction of N pairs: anchor i picks out target i, and the other targets are its noise.

    Args:
        anchors, targets: the two sides, each tagged with its own ids as `item` and the other
            side's as `group`. A noise row that belongs to no pair has the group -1.
        gather: use the targets of all processes.
        shared_ids: equal ids on the two sides are one item, which is never its own negative.
    """
    first = distributed.rank() * len(anchors) if gather else 0
    partner = torch.arange(first, first + len(anchors), device=anchors.z.device)
    targets = targets.gathered() if gather else targets
    anchors = replace(anchors, partner=partner)
    return Problem(anchors, targets, targets, 1, shared=gather, shared_ids=shared_ids)
