"""Rows are worked on in blocks, and never copied whole."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from contrastive.density import space as checks
from contrastive.density.space import as_rows, as_training_rows, unchanged_space, whitened_space
from contrastive.errors import UserError

X = np.random.default_rng(0).integers(0, 100, (4000, 40))


class LargestNewTensor(TorchFunctionMode):
    def __init__(self, rows):
        self.address, self.bytes = rows.untyped_storage().data_ptr(), 0

    def __torch_function__(self, function, _, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr() != self.address:
            self.bytes = max(self.bytes, result.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f2", "C"), ("u1", "C"), ("f4", "F")])
def test_blocks_give_the_same_space_without_a_copy(monkeypatch, dtype, order):
    whole = as_rows(X)
    expected = whitened_space(whole, 4, None)(whole)
    monkeypatch.setattr(checks, "VALUES_AT_ONCE", 1)
    array = X.astype(dtype, order=order)
    rows = as_training_rows(array)
    assert np.shares_memory(rows.numpy(), array)
    with LargestNewTensor(rows) as largest:
        inner, offset = whitened_space(rows, 4, None)(rows)
    assert 0 < largest.bytes < X.size
    torch.testing.assert_close((inner.abs(), offset), (expected[0].abs(), expected[1]))


def test_a_bad_row_is_found_in_any_block(monkeypatch):
    monkeypatch.setattr(checks, "VALUES_AT_ONCE", 1)
    with pytest.raises(UserError, match="first in row 3999"):
        as_rows(np.vstack([X[1:], np.full(40, np.inf)]))


def test_the_limit_on_columns_holds_without_whitening_too():
    with pytest.raises(UserError, match="at most 10,000"):
        unchanged_space(10_001)
