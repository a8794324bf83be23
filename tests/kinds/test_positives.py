"""Which rows are positives, against plain loops."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from contrastive import ContrastiveModule, InfoNCE, TableDataModule
from contrastive.augment import ItemViews
from contrastive.data import TableItems
from contrastive.data.split import Positives
from contrastive.encoders import VectorEncoder

rows = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 12)), min_size=1, max_size=20)


@given(rows, st.sampled_from([None, 0, 1, 3]))
def test_positives_have_one_value_and_are_near(rows, within):
    values, times = torch.tensor(rows).T
    positives = Positives.of(values, times.double() / 10, within and within / 10)
    expected = {
        (i, j)
        for i, (value, time) in enumerate(rows)
        for j, (other, then) in enumerate(rows)
        if i != j and value == other and (within is None or abs(time - then) <= within)
    }
    everyone = torch.arange(len(rows))
    assert set(map(tuple, positives.pairs(everyone).tolist())) == expected
    for i, j in enumerate(positives.draw(everyone).tolist()):
        assert (i, j) in expected or (i == j and all(own != i for own, _ in expected))


@pytest.mark.parametrize("options", [{"positives": "patient"}, {"within": 4}])
def test_the_loss_is_supcon_s_over_the_rows_and_their_partners(table, options):
    data = TableDataModule(table, "vector", columns={"time": "day"}, **options)
    data.load()
    parts = {"head": InfoNCE(0.5), "views": ItemViews(), "projector": nn.Identity}
    module = ContrastiveModule(VectorEncoder(4, [5]), **parts)
    module.attach(data.data)
    batch = data.train_set[torch.arange(0, 30, 2)]
    generator = torch.Generator()
    loss = module.learner(batch, module.learner.plan(batch, generator), generator).loss

    days = data.train_set.rows[torch.cat([batch.ids, batch.partners.ids])].tolist()
    z = nn.functional.normalize(module(torch.cat([batch.items, batch.partners.items])))
    losses = []
    for i, day in enumerate(days):
        others = [j for j in range(len(days)) if j != i]
        is_near = [
            abs(days[j] - day) <= 4 if "within" in options else days[j] // 3 == day // 3
            for j in others
        ]
        losses.append(-(z[others] @ z[i] / 0.5).log_softmax(0)[is_near].mean())
    torch.testing.assert_close(loss, torch.stack(losses).mean())


def days_of(table, **options):
    data = TableDataModule(table, "vector", **options)
    data.load()
    return [
        set(part.rows.tolist()) for part in (data.train_set, data.data.validation, data.data.test)
    ]


def test_positives_stay_in_one_split_unless_they_are_the_label(table):
    parts = days_of(table, positives="patient", columns={"label": "colour"})
    assert all(parts) and sum(len({day // 3 for day in part}) for part in parts) == 20
    parts = days_of(table, positives="colour", columns={"label": "colour"})
    assert [len({day // 3 % 3 for day in part}) for part in parts] == [3, 3, 3]
    assert sum(map(len, parts)) == 60


def test_with_times_and_no_group_the_latest_rows_are_held_out(table):
    train, validation, test = days_of(table, within=2, columns={"time": "day"})
    assert max(train) < min(validation) and test == set(range(48, 60))


def test_the_column_of_positives_is_also_the_label_if_its_name_says_so(tmp_path):
    (tmp_path / "t.csv").write_text("text,category\na b,x\nc d,y\ne f,x\n")
    items = TableItems(tmp_path / "t.csv", "text", positives="category")
    assert items.classes == ["x", "y"] and items.positives is items.labels
