"""Rows of numbers and categories, and their corruption."""

import math
from datetime import date
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from scipy import stats

from contrastive import ContrastiveModule, TableDataModule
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
    torch.testing.assert_close(
        encoder.inputs(encoder.prepare(rows)), torch.tensor(expected), atol=0.1, rtol=0
    )


def test_a_dataframe_of_floats_is_read():
    frame = pd.DataFrame({"a": [0.5, math.nan, 2.0], "b": [1.0, 2.0, 3.0]})
    assert RowEncoder.fitted(frame).prepare(frame).isnan().sum() == 1


def test_a_bell_shaped_column_stays_linear_and_a_skewed_one_is_ranked():
    bell = np.random.default_rng(0).normal(size=500)
    encoder = RowEncoder.fitted(rows := np.c_[7 + 3 * bell, np.exp(3 * bell)])
    linear, ranked = encoder.inputs(encoder.prepare(rows))[:, :2].T
    np.testing.assert_allclose(linear, stats.zscore(bell), atol=1e-5)
    assert np.corrcoef(ranked, stats.rankdata(bell))[0, 1] > 0.99


def test_a_linear_model_of_the_bins_follows_any_broken_line_through_the_edges():
    amounts = np.r_[np.zeros(500), np.arange(1.0, 9) ** 2]  # the edges are 0, 4, 16, 36 and 64
    encoder = RowEncoder.fitted(amounts[:, None], bins=4, width=8)
    features = encoder(np.array([[0], [4], [16], [36], [64], [1e9]])).detach()
    assert features.shape == (6, encoder.width) == (6, 8 + 1 + 4)
    torch.testing.assert_close(features[:, :8].norm(dim=1), torch.ones(6))
    assert torch.equal(features[:, 9:].sign(), torch.ones(6, 4).tril(-1) * 2 - 1)
    assert len(features[:, 9:].abs().round(decimals=5).unique()) == 1  # each is empty or full


def test_the_bins_follow_the_size_of_the_table():
    def bins(rows, columns):
        encoder = RowEncoder.fitted(torch.rand(rows, columns), hidden=[], width=1)
        return encoder.width - 1 - columns

    assert (bins(3, 2), bins(100, 2), bins(1600, 2), bins(400, 256)) == (0, 10, 40, 1024)
    assert RowEncoder.fitted(torch.arange(100)[:, None] % 9, width=1).width == 1 + 1 + 8
    assert RowEncoder.fitted(ROWS, skip=0)(ROWS).shape == (101, 256)
    for wrong in {"bins": -1}, {"bins": "many"}, {"skip": -1}:
        with pytest.raises(UserError, match="0 or more"):
            RowEncoder.fitted(ROWS, **wrong)


def test_python_resumes_a_run_whose_encoder_had_no_bins(tmp_path):
    lines = "".join(f"{n},{n % 7},{n % 2}\n" for n in range(60))
    (tmp_path / "t.csv").write_text(f"a,b,label\n{lines}")

    def fit(epochs, saved=None, **options):
        data = TableDataModule(tmp_path / "t.csv", ["a", "b"])
        module = ContrastiveModule(RowEncoder.fitted(data.training_items(), **options))
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        trainer = Trainer(max_epochs=epochs, accelerator="cpu", **quiet)
        trainer.fit(module, data, ckpt_path=saved)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return module.encoder([[1, 2]])

    fit(1, skip=0)
    assert torch.equal(fit(2, tmp_path / "1.ckpt"), fit(2, tmp_path / "1.ckpt", skip=0))


def test_columns_are_matched_by_name():
    encoder = RowEncoder.fitted(ROWS)
    assert torch.equal(encoder([{"Town": "Oslo", "x": 1, "SIZE": 3}]), encoder([[3, "Oslo"]]))
    with pytest.raises(UserError, match="have no town"):
        encoder([{"size": 3}])
    with pytest.raises(UserError, match="held numbers in training, but has 'big'"):
        encoder([["big", "Oslo"]])


def records_of(tmp_path, cells, others="x"):
    lines = (f"{cell};{other}\n" for cell, other in zip(cells, cycle(others.split())))
    (tmp_path / "t.csv").write_text("a;b\n" + "".join(lines))
    column = TableItems(tmp_path / "t.csv", ["a", "b"]).column
    return column[torch.arange(len(column))]


def cells_of(tmp_path, cells, others="x"):
    """As numbers, or None for categories."""
    quantities = records_of(tmp_path, cells, others).quantities(0)
    return quantities and quantities.values.tolist()


def test_another_column_says_that_points_part_thousands(tmp_path):
    assert cells_of(tmp_path, ["1.200", "45.000"], "6,82 4,60") == [1200, 45_000]


def test_numbers_with_mostly_gaps_are_numbers(tmp_path):
    found = cells_of(tmp_path, ["None", 1.5, "None", 7, "None"], "a b c d e")
    assert found == pytest.approx([math.nan, 1.5, math.nan, 7, math.nan], nan_ok=True)


@pytest.mark.parametrize(
    "cells",
    [
        [*range(113_800, 113_830), "A/5 21171", "PC 17599", "STON/O2. 3101282", "LINE"],
        [1, 2, 3, 4, "5+"],
        ["None", "mild", "None", "severe"],
    ],
)
def test_codes_are_categories(tmp_path, cells):
    assert cells_of(tmp_path, cells) is None


def test_dates_are_times(tmp_path):
    encoder = RowEncoder.fitted(records_of(tmp_path, [f"{day}.01.2024" for day in range(1, 32)]))
    days = [["2024-01-01", "x"], [date(2024, 1, 16), "x"], ["2025-01-01", "x"]]
    assert encoder.prepare(days)[:, 0].tolist() == pytest.approx([0, 0.5, 1], abs=0.03)
    with pytest.raises(UserError, match="held times in training, but has '45300'"):
        encoder([[45_300, "x"]])


def test_a_column_that_is_empty_in_training_takes_any_value():
    encoder = RowEncoder.fitted([row | {"note": None} for row in ROWS])
    assert encoder.prepare([[1, "Oslo", "late"], [1, "Oslo", ""]])[:, 2].tolist() == [0, 1]


@pytest.mark.parametrize("sign", [1, -1])
def test_any_amount_ranks_apart_from_the_usual_zero(sign):
    amounts = [0] * 950 + [sign * amount for amount in (*range(1, 50), 1e9)]
    encoder = RowEncoder.fitted([[amount] for amount in amounts])
    zero, small, large = encoder.prepare([[0], [sign * 0.1], [sign * 45]])[:, 0].tolist()
    assert sign * (small - zero) > 0.2 and sign * (large - small) > 0.3


def test_saved_weights_keep_the_columns_that_they_were_trained_with():
    saved = RowEncoder({"size": {"categories": ["3", "4"]}, "town": {"categories": ["oslo"]}})
    encoder = RowEncoder.fitted(ROWS)
    encoder.adapt_as(saved.description())
    encoder.load_state_dict(saved.state_dict())
    assert torch.equal(encoder(ROWS), saved(ROWS))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2", "about 3"], "line 4 .* not a number"),
        (["1,234", "2"], "line 2 .* decimals or thousands"),
        ([*range(30), "3O"], "line 32 .* not a number"),
        (["2024-01-02", "2024-01-03", "soon"], "line 4 .* not a date"),
        (["01/02/2024", "03/02/2024"], "day or the month"),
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
