"""Rows of numbers and categories, and their corruption."""

import math

import pytest
import torch

from contrastive.augment import Corruption
from contrastive.data import TableItems
from contrastive.encoders import RowEncoder
from contrastive.errors import UserError

ROWS = [{"size": n, "town": ["Oslo", "Rome", None][n % 3]} for n in range(101)]


def test_numbers_become_quantiles_and_gaps_and_new_values_have_their_own_places():
    encoder = RowEncoder.fitted(ROWS)
    rows = [[25, "oslo"], [1e9, "Lima"], [None, "NA"], ["50", "ROME"]]
    half = math.sqrt(12) / 2  # a uniform quantile then has variance 1
    expected = [  # the number, its gap; other, gap, Oslo, Rome
        [-half / 2, 0, 0, 0, 1, 0],
        [half, 0, 1, 0, 0, 0],
        [0, 1, 0, 1, 0, 0],
        [0, 0, 0, 0, 0, 1],
    ]
    torch.testing.assert_close(encoder.inputs(encoder.prepare(rows)), torch.tensor(expected))


def test_columns_are_matched_by_name():
    encoder = RowEncoder.fitted(ROWS)
    assert torch.equal(encoder([{"Town": "Oslo", "x": 1, "SIZE": 3}]), encoder([[3, "Oslo"]]))
    with pytest.raises(UserError, match="have no town"):
        encoder([{"size": 3}])
    with pytest.raises(UserError, match="held numbers in training, but has 'big'"):
        encoder([["big", "Oslo"]])


def cells_of(tmp_path, numbers):
    (tmp_path / "t.csv").write_text("a;b\n" + "".join(f"{n};x\n" for n in numbers))
    column = TableItems(tmp_path / "t.csv", ["a", "b"]).column
    return column[torch.arange(len(column))].cells[:, 0].tolist()


@pytest.mark.parametrize(
    "spelled",
    [["1234.5", "2"], ["1.234,5", "2"], ["$1,234.50", "2.0"], ["1234\uff0e\uff15", "2\0"]],
)
def test_numbers_as_spreadsheets_write_them(tmp_path, spelled):
    assert cells_of(tmp_path, spelled) == [1234.5, 2]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2", "about 3"], "line 4 .* not a number"),
        (["1,234", "2"], "line 2 .* decimals or thousands"),
        ([*range(30), "3O"], "line 32 .* not a number"),
    ],
)
def test_a_doubtful_number_is_named(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        cells_of(tmp_path, cells)


def test_corruption_draws_its_share_from_each_value_s_own_column():
    rows = torch.arange(4000.0).view(1000, 4)
    view = Corruption(0.3)(rows, torch.Generator().manual_seed(0))
    assert torch.equal(view % 4, rows % 4)
    assert (view != rows).float().mean() == pytest.approx(0.3, abs=0.02)
