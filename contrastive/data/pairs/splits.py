"""Which pairs train, which validate and which test. No pair is in two splits."""

import torch
from torch import Tensor

from contrastive.data.pairs.pair_set import ROLES, PairSet
from contrastive.modalities.image.sources.source import Split
from contrastive.seeds import derive_generator

MAX_HELD_OUT = {"validation": 5_000, "test": 50_000}


def split_pairs(
    pairs: PairSet, given: Tensor, as_query: Tensor, fractions: dict[str, float], seed: int
) -> tuple[dict[str, PairSet], dict[str, str]]:
    """Complete the splits that a table gave. Returns them, and where each came from in words.

    Args:
        given: (N,) each pair's `Split`.
        as_query: (M,) each key's number among the queries, or -1 if it is not also a query.
    """
    train, validation, test = (pairs.subset(given == split) for split in Split)
    held = {"test": test, "validation": validation}
    origins = {"test": "the test split", "validation": "the validation split"}
    origins["train"] = "the training split" if len(validation) + len(test) else "all pairs"
    if len(validation) and not len(test):
        held = {"test": validation, "validation": test}
        origins["test"] = "the validation split, in place of a test split"
    for name in [name for name, split in held.items() if not len(split)]:
        count = min(fractions[name] * len(train), MAX_HELD_OUT[name])
        by_user = pairs.query.kind == "id"
        hold_out = _some_of_each_user if by_user else _whole_queries
        mask = hold_out(train, count, derive_generator(seed, name))
        held[name], train = train.subset(mask), train.subset(~mask)
        # Where the columns hold the same items, a held-out query must not train as a key either.
        train = train.subset(~torch.isin(as_query[train.key_ids], held[name].query_ids))
        origins[name] = "none"
        if mask.any():
            unit = f"some pairs of each {pairs.query.heading}" if by_user else "whole queries"
            origins[name] = f"{unit}, held out with data.split_seed={seed}"
            origins["train"] = "all that is not held out"
    return {"train": train, "validation": held["validation"], "test": held["test"]}, origins


def _whole_queries(pairs: PairSet, count: float, generator: torch.Generator) -> Tensor:
    """A mask over about `count` pairs, with all the pairs of each query that it takes."""
    _, units, sizes = pairs.query_ids.unique(return_inverse=True, return_counts=True)
    order = torch.randperm(len(sizes), generator=generator)
    return _first(order[:-2], sizes, count)[units]  # training needs two queries


def _some_of_each_user(pairs: PairSet, count: float, generator: torch.Generator) -> Tensor:
    """A mask over about `count` pairs that leaves each query one. Repeats of a pair go together."""
    codes = pairs.query_ids * len(pairs.key) + pairs.key_ids
    distinct, units, sizes = codes.unique(return_inverse=True, return_counts=True)
    order = torch.randperm(len(sizes), generator=generator)
    users, places = distinct[order] // len(pairs.key), torch.arange(len(order))
    last = torch.zeros(len(pairs.query), dtype=torch.int64).scatter_reduce(0, users, places, "amax")
    return _first(order[places < last[users]], sizes, count)[units]


def _first(order: Tensor, sizes: Tensor, count: float) -> Tensor:
    """A mask over the fewest units from the front of `order` whose sizes reach `count`."""
    mask = torch.zeros(len(sizes), dtype=torch.bool)
    mask[order[sizes[order].cumsum(0) - sizes[order] < count]] = True
    return mask


def training_items_first(splits: dict[str, PairSet]) -> dict[str, PairSet]:
    """Number each column's items again, so that those of training are 0, 1, 2 and so on.

    A bank then has a row for each of them, and for no other.
    """
    train = splits["train"]
    orders = [(train.counts(role) == 0).byte().argsort(stable=True) for role in ROLES]
    query, key = train.query.reordered(orders[0]), train.key.reordered(orders[1])
    new_query, new_key = (order.argsort() for order in orders)
    hard = train.negatives
    hard = None if hard is None else torch.stack([hard[0], new_key[hard[1]]])
    return {
        name: PairSet(query, key, new_query[old.query_ids], new_key[old.key_ids], old.rows, hard)
        for name, old in splits.items()
    }
