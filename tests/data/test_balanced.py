"""Class-balanced batches."""

from collections import Counter
from itertools import islice

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from contrastive.data.order import (
    BalancedOrder,
    BatchOrder,
    auto_samples_per_class,
    share_with_positives,
)
from contrastive.errors import UserError


def order_of(labels, batch_size, samples, ranks=1, seed=0):
    labels = torch.as_tensor(labels)
    options = {"labels": labels, "samples_per_class": samples}
    return BalancedOrder.fitted(len(labels), batch_size, seed, ranks, **options)


def whole_batches(order, count, first=0):
    """Each step's images, over all ranks."""
    ranks = zip(*(order.batches(first, rank) for rank in range(order.ranks)), strict=True)
    return [torch.cat(parts).tolist() for parts in islice(ranks, count)]


def with_sizes(sizes):
    return [label for label, size in enumerate(sizes) for _ in range(size)]


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_class_in_a_batch_has_exactly_its_samples(ranks):
    labels = with_sizes([4, 5, 6, 7, 9, 30, 60, 4, 5, 11, 8])
    order = order_of(labels, 24 // ranks, 4, ranks)
    for rank in range(ranks):
        for batch in islice(order.batches(0, rank), 40):
            assert set(Counter(labels[i] for i in batch).values()) == {4}
    for batch in whole_batches(order, 40):
        assert len(set(batch)) == 24
        assert len({labels[i] for i in batch}) == 6


def test_classes_take_equal_turns_and_go_through_their_images():
    labels = with_sizes([8] * 12)
    order = order_of(labels, 16, 4)
    epochs = [whole_batches(order, 6, first) for first in (0, 6)]
    assert epochs[0] != epochs[1] != whole_batches(order_of(labels, 16, 4, seed=1), 6, 6)
    for batches in epochs:
        assert sorted(i for batch in batches for i in batch) == list(range(96))


def test_few_classes_share_a_batch_equally_however_uneven_they_are():
    labels = with_sizes([180, 20])
    for batch in whole_batches(order_of(labels, 32, 4), 12):
        assert Counter(labels[i] for i in batch) == {0: 16, 1: 16}


def test_images_without_a_positive_keep_their_share():
    labels = [*with_sizes([6] * 10), *range(10, 15), *[-1] * 15]
    batches = whole_batches(order_of(labels, 16, 2), 5)
    assert [sum(i >= 60 for i in batch) for batch in batches] == [4] * 5
    assert len({i for batch in batches for i in batch if i >= 60}) == 20


@given(
    labels=st.lists(st.integers(-1, 7), min_size=4, max_size=60),
    batch_size=st.integers(2, 40),
    samples=st.integers(1, 5),
    ranks=st.integers(1, 3),
    first=st.integers(0, 9),
)
def test_any_labels_give_whole_batches_without_repeats_that_resume(
    labels, batch_size, samples, ranks, first
):
    whole = ranks * min(batch_size, len(labels) // ranks)
    has_class = any(count > 1 and label >= 0 for label, count in Counter(labels).items())
    assume(has_class and whole >= 2 * max(ranks, samples))
    batches = whole_batches(order_of(labels, batch_size, samples, ranks), 12)
    assert all(len(set(batch)) == len(batch) == whole for batch in batches)
    again = order_of(labels, batch_size, samples, ranks)
    assert whole_batches(again, 12 - first, first) == batches[first:]
    assert whole_batches(order_of(labels, whole, samples), 12) == batches


def test_a_bank_is_filled_with_every_image():
    order = order_of(with_sizes([2, 2, 28]), 8, 2)
    assert sorted(torch.cat(order.covering(32, 0)).tolist()) == list(range(32))


def test_the_share_with_positives_is_what_random_batches_give():
    labels = [*with_sizes([2, 3, 5, 10] * 8), 40, *[-1] * 31]
    found = []
    for batch in whole_batches(BatchOrder(len(labels), 16, 0), 1500):
        counts = Counter(labels[i] for i in batch)
        found += [counts[labels[i]] > 1 for i in batch if i < 160]
    expected = share_with_positives(torch.tensor(labels), 16)
    assert sum(found) / len(found) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(
    ("classes", "each", "batch_size", "samples"),
    [
        (10, 500, 256, None),
        (100, 500, 256, None),
        (1000, 50, 256, 4),
        (50, 4, 8, 2),
        (9, 1, 8, None),
    ],
)
def test_auto_balances_only_where_classes_are_many(classes, each, batch_size, samples):
    assert auto_samples_per_class(torch.arange(classes).repeat(each), batch_size) == samples


@pytest.mark.parametrize(
    ("labels", "samples", "message"),
    [
        ([0, 1] * 4, 0, "whole number"),
        ([0, 1] * 4, 2.5, "whole number"),
        ([0, 1] * 4, 5, "Use 4 or less"),
        ([-1] * 8, 2, "needs labels"),
        (range(8), 2, "no class has two"),
    ],
)
def test_what_cannot_be_balanced_is_refused(labels, samples, message):
    with pytest.raises(UserError, match=message):
        order_of(labels, 8, samples)
