"""The pairing of two towers."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from contrastive.errors import UserError
from contrastive.heads.rows import NO_PAIR, STORED, Problem, Rows, paired_problem
from contrastive.methods.embeddings import Embeddings
from contrastive.methods.pairings import Pairing
from contrastive.noise import Bank, Noise
from contrastive.recipe import Recipe
from contrastive.runtime import distributed

QUERY, KEY, NEGATIVES = range(3)  # the views of a batch of pairs
ONE_WAY, BOTH_WAYS = [(QUERY, KEY)], [(QUERY, KEY), (KEY, QUERY)]


class Paired(Pairing):
    """The pairing for two towers: a query's positive is its key.

    If `symmetric`, the key-to-query loss is averaged with the query-to-key loss, as in CLIP.

    Pairs that share a query or a key are not each other's negatives. Hard negatives join the noise
    of every query that the batch does not pair with them.

    Where one tower encodes both columns, an item is never its own negative. Set `shared_ids` if
    the columns' ids number the same items, and call `share_items` if each column has its own.
    """

    key_view = KEY
    shared_ids: bool = False
    query_contents: Tensor | None
    key_contents: Tensor | None
    key_log_q: Tensor | None
    query_log_q: Tensor | None

    def __init__(self, symmetric: bool = Recipe.symmetric) -> None:
        super().__init__()
        self.symmetric = symmetric
        self.correct_for(None, None)
        self.share_items(None, None)

    def correct_for(self, query_log_q: Tensor | None, key_log_q: Tensor | None) -> None:
        """Set the logQ correction of each side: one value for each item, or None to skip it."""
        self.register_buffer("query_log_q", query_log_q, persistent=False)
        self.register_buffer("key_log_q", key_log_q, persistent=False)

    def share_items(self, query_contents: Tensor | None, key_contents: Tensor | None) -> None:
        """Set each column's table from its own item numbers to joint ones, or None for neither."""
        if (query_contents is None) != (key_contents is None):
            raise UserError("share_items needs a table for both columns, or for neither.")
        self.register_buffer("query_contents", query_contents, persistent=False)
        self.register_buffer("key_contents", key_contents, persistent=False)

    def forward(self, embeddings: Embeddings, noise: Noise) -> list[Problem]:
        directions = BOTH_WAYS if self.symmetric else ONE_WAY
        return [
            paired_problem(embeddings.queries([anchor]), embeddings.keys([target]), gather=True)
            for anchor, target in directions
        ]

    def view_pairs(self, embeddings: Embeddings) -> list[tuple[int, int]] | None:
        # The loss has its own directions, unless the keys are encoded in another way.
        both_ways = self.symmetric and not embeddings.keys_are_queries
        return BOTH_WAYS if both_ways else ONE_WAY

    def supply(
        self,
        problems: list[Problem],
        embeddings: Embeddings,
        noises: Sequence[Noise],
        generator: torch.Generator,
    ) -> list[Problem]:
        tables = self.key_log_q, self.query_log_q
        problems = [
            _corrected(noise.supply(problem, generator), noise, log_q)
            for problem, noise, log_q in zip(problems, noises, tables, strict=False)
        ]
        hard = _gathered(embeddings.keys([NEGATIVES])) if NEGATIVES in embeddings.views else None
        if self.query_contents is not None and self.key_contents is not None:
            # Last, because the bank and log q go by the columns' own numbers.
            joint = _JointNumbers(self.query_contents, self.key_contents)
            problems = [joint.problem(problem, side) for side, problem in enumerate(problems)]
            hard = None if hard is None else joint.rows(hard, KEY)
        elif self.shared_ids:
            problems = [replace(problem, shared_ids=True) for problem in problems]
        if hard is not None:
            problems[0] = problems[0].with_hard_negatives(hard)
        return problems


class _JointNumbers:
    """Retags one step's rows. Rows that shared their tags still do, as the fast engine needs."""

    def __init__(self, *tables: Tensor) -> None:
        self.tables = tables
        self._tags: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def problem(self, problem: Problem, side: int) -> Problem:
        """The problem whose anchors are of this side."""
        anchors, targets = self.rows(problem.anchors, side), self.rows(problem.targets, 1 - side)
        noise = targets if problem.noise is problem.targets else self.rows(problem.noise, 1 - side)
        return replace(problem, anchors=anchors, targets=targets, noise=noise, shared_ids=True)

    def rows(self, rows: Rows, side: int) -> Rows:
        if rows.source not in self._tags:
            item, partner = self.tables[side][rows.item], self.tables[1 - side][rows.group]
            self._tags[rows.source] = (
                torch.where(rows.group == NO_PAIR, NO_PAIR, partner.long()),
                item.long() * (STORED + 1) + rows.source % (STORED + 1),
            )
        group, source = self._tags[rows.source]
        return replace(rows, group=group, source=source)


def _corrected(problem: Problem, source: Noise, table: Tensor | None) -> Problem:
    """The problem with the log q of its noise distribution, on the positives too.

    The batch and the queue draw items by popularity, as `table` says. The bank draws them evenly,
    so with the batch beside it q is the mixture of the two, and alone it needs no correction.
    """
    targets, noise = problem.targets, problem.noise
    share = 1 - source.size / len(noise) if isinstance(source, Bank) else 1
    if table is None or share == 0:
        return problem

    def tagged(rows: Rows) -> Rows:
        log_q = table[rows.item].to(rows.z.dtype)
        return replace(rows, log_q=log_q if share == 1 else (share * log_q.expm1()).log1p())

    corrected = tagged(targets)
    return replace(
        problem, targets=corrected, noise=corrected if noise is targets else tagged(noise)
    )


def _gathered(rows: Rows) -> Rows:
    """The rows of all processes, which may each have another number of them."""
    if distributed.world_size() == 1:
        return rows
    counts = distributed.gather(rows.group.new_tensor([len(rows)])).tolist()
    most = max(counts)
    spare = rows.group.new_zeros(most - len(rows))
    padding = Rows(rows.z.new_zeros(len(spare), rows.z.shape[1]), spare, spare)
    padded = Rows.cat([rows, padding]).gathered() if most else rows
    return Rows.cat([padded[rank * most : rank * most + n] for rank, n in enumerate(counts)])
