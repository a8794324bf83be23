"""Randomness that is derived, not carried: no generator's state ever needs saving."""

import hashlib

import torch


def derive_seed(*keys: int | str) -> int:
    """A 63-bit seed that depends on all of `keys`, such as (seed, "views", step, rank)."""
    digest = hashlib.blake2b(repr(keys).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def derive_generator(*keys: int | str) -> torch.Generator:
    """A CPU generator seeded with `derive_seed(*keys)`."""
    return torch.Generator().manual_seed(derive_seed(*keys))
