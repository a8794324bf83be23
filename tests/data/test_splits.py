import pytest
import torch

from contrastive.data.splits.splitter import Splitter, split_rule
from contrastive.data.table import Table


def split(labels, given=None, seed=0, test_fraction=0.2, groups=None):
    rows = Table()
    rows.columns = [None]
    rows.labels, rows.groups = torch.as_tensor(labels), groups
    rows.splits = torch.tensor(given or [0] * len(labels))
    return Splitter(test_fraction, 0.1, seed).split(rows.splits, split_rule(rows, None))


def test_a_share_of_each_class_is_held_out():
    labels = [0] * 100 + [1] * 50 + [2] * 3 + [3] * 2 + [4] + [-1] * 30
    splits, label = split(labels), torch.tensor(labels)
    assert label[splits.test].bincount(minlength=5).tolist() == [20, 10, 1, 0, 0]
    assert label[splits.validation].bincount(minlength=5).tolist() == [8, 4, 0, 0, 0]
    assert sorted([*splits.train.tolist(), *splits.test.tolist()]) == list(range(len(labels)))
    assert torch.isin(splits.validation, splits.train).all()


def test_the_seed_alone_decides():
    first, again, other = (split([0, 1] * 50, seed=seed).test.tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_nothing_need_be_held_out():
    assert len(split([0, 1] * 50, test_fraction=0).test) == 0


@pytest.mark.parametrize("labels", [[0, 1], [-1, -1]])
def test_validation_is_capped(labels):
    assert len(split(labels * 40_000).validation) == 5_000


@pytest.mark.parametrize(("count", "validating"), [(1, 1), (5, 2), (100, 10)])
def test_without_labels_everything_trains(count, validating):
    splits = split([-1] * count)
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (count, validating, 0)


def test_one_class_is_nothing_to_test_on():
    assert len(split([0] * 20).test) == 0


def test_given_splits_are_kept():
    splits = split([0] * 5, given=[0, 1, 2, -1, 0])
    assert splits.train.tolist() == [0, 4]
    assert (splits.validation.tolist(), splits.test.tolist()) == ([1], [2])


@pytest.mark.parametrize("unlabelled_tests", [0, 2])
def test_the_validation_split_stands_in_for_a_test_split(unlabelled_tests):
    splits = split(
        [0] * 10 + [1] + [-1] * unlabelled_tests, [1] + [0] * 10 + [2] * unlabelled_tests
    )
    assert splits.test.tolist() == [0]
    assert torch.isin(splits.validation, splits.train).tolist() == [True]
