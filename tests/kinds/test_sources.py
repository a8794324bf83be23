"""The ways in which single items reach a module."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from contrastive import ContrastiveModule
from contrastive.augment import ItemViews
from contrastive.data import TableItems
from contrastive.encoders import text_encoder
from contrastive.errors import UserError
from tests.kinds.tables import read_csv
from tests.shards.writing import sample, write_tar


def cells_of(items):
    return str(items.column[items.numbers[0]].cells.tolist()), items.labels.tolist()


def test_rows_from_shards_are_those_from_one_file(table, tmp_path):
    rows = [row | {"b": row["b"] or None} for row in read_csv(table)]
    for part in range(2):
        pq.write_table(pa.Table.from_pylist(rows[30 * part :][:30]), tmp_path / f"{part}.parquet")
    one, other = (
        TableItems(root, ["b", "c"], columns={"label": "colour"}) for root in (table, tmp_path)
    )
    assert cells_of(one) == cells_of(other)


def test_texts_in_tar_files_have_their_usual_label(tmp_path):
    write_tar(tmp_path / "0.tar", map(sample, range(9)))
    items = TableItems(tmp_path, "txt", "text")
    assert len(items.classes) > 1 and items.labels.min() == 0


def test_one_column_of_measurements(table):
    assert TableItems(table, ["a"]).column.kind == "row"
    with pytest.raises(UserError, match="decimal numbers"):
        TableItems(table, "a")
    with pytest.raises(UserError, match="needs one column"):
        TableItems(table, ["a", "b"], "text")


def test_a_loader_of_labelled_texts_is_not_taken_for_pairs_in_silence(table):
    encoder, given = (
        text_encoder(table.parent / "bert"),
        [("red cat", "a dog"), torch.tensor([3, 1])],
    )
    with pytest.raises(UserError, match="If they are labels"):
        ContrastiveModule(encoder).task.as_batch(given, 0, training=True)
    batch = ContrastiveModule(encoder, views=ItemViews()).task.as_batch(given, 0, training=True)
    assert (batch.items, batch.labels.tolist()) == (["red cat", "a dog"], [3, 1])
