from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from contrastive.data.order import BatchOrder
from contrastive.errors import UserError

orders = st.builds(
    BatchOrder.fitted, st.integers(8, 60), st.integers(2, 70), st.integers(0, 99), st.integers(1, 4)
)


def steps(order, first, count):
    """(count, ranks * batch size) image numbers."""
    ranks = [torch.stack([*islice(order.batches(first, r), count)]) for r in range(order.ranks)]
    return torch.cat(ranks, dim=1)


@given(orders, st.integers(0, 3))
def test_an_epoch_sees_no_image_twice_and_misses_less_than_a_batch(order, epoch):
    seen = steps(order, epoch * order.per_epoch, order.per_epoch)
    assert len(seen.unique()) == seen.numel() > order.samples - seen.shape[1]
    assert seen.shape[1] == order.ranks * order.batch_size


@given(orders, st.integers(0, 40))
def test_starting_late_gives_the_same_batches(order, first):
    assert torch.equal(steps(order, first, 10), steps(order, 0, first + 10)[first:])


@given(orders)
def test_covering_reaches_every_image(order):
    batches = torch.cat(
        [torch.stack(order.covering(order.samples, r)) for r in range(order.ranks)], 1
    )
    assert len(batches.unique()) == order.samples
    assert all(len(batch.unique()) == len(batch) for batch in batches)


def test_epochs_and_seeds_shuffle_anew():
    first, second = steps(BatchOrder(50, 50, seed=0), 0, 2)
    assert not torch.equal(first, second)
    assert not torch.equal(first, steps(BatchOrder(50, 50, seed=1), 0, 1)[0])


def test_more_ranks_go_on_from_the_same_place_in_the_epoch():
    one, two = BatchOrder(40, 2, seed=0), BatchOrder(40, 2, seed=0, ranks=2)
    assert torch.equal(steps(two, 13, 7).flatten(), steps(one, 26, 14).flatten())


def test_too_few_images():
    with pytest.raises(UserError, match="two rows for each process"):
        BatchOrder.fitted(3, 4, 0, ranks=2)
