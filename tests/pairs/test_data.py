"""Reading, numbering and splitting tables of pairs."""

import csv
import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from contrastive.data import load_data, read_pairs
from contrastive.data.sources.pairs import PairTable
from contrastive.data.tables.reader import TableReader
from contrastive.errors import UserError
from contrastive.modality import choose_modality

ROWS = [(f"what is {n}?", f'it is "{n % 7}",\nor só') for n in range(40)]
WHOLE = {"test_fraction": 0, "validation_fraction": 0}


def write(path, rows, headings=("q", "k")):
    records = [dict(zip(headings, row, strict=True)) for row in rows]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix in (".jsonl", ".json"):
        lines = "\n".join(map(json.dumps, records))
        path.write_text(lines if path.suffix == ".jsonl" else json.dumps(records, indent=1))
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(
                [headings, *rows]
            )
    return path


def load(path, negatives=None, key_kind="auto", **options):
    return load_data(read_pairs(path, "q", "k", negatives, key_kind=key_kind), **options)


def load_pairs(reader, **options):
    return load_data(PairTable(reader, {"query": "auto", "key": "auto"}), **options)


def spelled(pairs):
    batch = pairs[torch.arange(len(pairs))]
    return list(zip(batch.items, batch.partners.items, strict=False))


def cells(rows):
    queries, keys = map(list, zip(*rows, strict=True))
    return TableReader("cells", {"query": {"q": queries}, "key": {"k": keys}})


@pytest.mark.parametrize("ending", ["tsv", "jsonl", "json", "parquet"])
def test_every_format_gives_the_same_data(tmp_path, ending):
    assert spelled(load(write(tmp_path / f"a.{ending}", ROWS), **WHOLE).train) == ROWS
    clean, other = (load(write(tmp_path / f"a.{e}", ROWS, ("Q ", "K"))) for e in ("csv", ending))
    assert other.fingerprint == clean.fingerprint
    assert load(write(tmp_path / "b.csv", ROWS[1:])).fingerprint != clean.fingerprint


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("image", ["a/b c.JPG", "d.png", ""]),
        ("image", [{"bytes": b"x", "path": None}]),
        ("vector", ["[1, 2]", "[0.5 -1e-3]", "oops"]),
        ("vector", ["0.5 1.5", "0.1 2"]),
        ("vector", [[1, 2], [3, 4]]),
        ("id", ["007", "7", "B00-X1"]),
        ("id", [1, 2, 3]),
        ("id", ["1,000", "2,000"]),
        ("id", ["ann", "bo", "ann", "bo"]),
        ("text", ["cat", "dog", "bird"]),
        ("text", ["Toy Story (1995)", "Heat (1995)"] * 2),
        ("text", ["这是什么", "那是什么"] * 2),
    ],
)
def test_kinds_are_inferred(kind, cells):
    assert choose_modality(cells).name == kind


def test_the_kinds_are_printed_and_can_be_set(tmp_path, capsys):
    data = load(write(tmp_path / "a.csv", ROWS), key_kind="id")
    assert (data.train.query.column.kind, data.train.key.column.kind) == ("text", "id")
    assert "q (text)" in capsys.readouterr().out


def test_007_and_7_are_two_ids_and_an_unseen_id_is_counted(tmp_path, capsys):
    write(tmp_path / "train.csv", [("u1", "007"), ("u1", "7"), ("u2", "7"), ("u2", "NA")])
    write(tmp_path / "Test.jsonl", [("u2", "007"), ("u1", 8), ("u2", 7.0)])
    data = load(tmp_path, validation_fraction=0)
    assert list(data.train.key.column.names) == ["007", "7", "8"]
    assert data.train.key.counts().tolist() == [1, 2, 0]
    said = capsys.readouterr().out
    assert "1 test pairs have an id under k that is unseen" in said
    assert "1 test pairs are in training too, and are not scored" in said


def test_log_q_is_estimated_from_training_and_used_for_ids():
    data = load_pairs(cells([(f"a b{n}", "1") for n in range(9)] + [("c d", "2")]), **WHOLE)
    assert data.correction("key").tolist() == pytest.approx([math.log(1.8), math.log(0.2)])
    assert data.correction("query") is None
    assert load_pairs(cells([("1", "1"), ("2", "3")]), log_q=False).correction("key") is None


tables = st.lists(st.tuples(st.integers(0, 14), st.integers(0, 9)), min_size=2, max_size=60)
HELD = {"validation_fraction": 0.3, "trains": False}  # or tables with one query would be refused


@given(tables, st.integers(0, 3))
def test_no_held_out_query_is_in_another_split(rows, seed):
    rows = [(f"q {query}", f"k {key}") for query, key in rows]
    data = load_pairs(cells(rows), test_fraction=0.3, split_seed=seed, **HELD)
    splits = [spelled(pairs) for pairs in data.splits.values()]
    assert sorted(pair for split in splits for pair in split) == sorted(rows)
    queries = [{query for query, _ in split} for split in splits]
    assert sum(map(len, queries)) == len(set.union(*queries))
    assert len(data.test) > 0 or len(queries[0]) <= 2
    assert set(data.train.key.numbers.tolist()) == set(range(len({key for _, key in splits[0]})))


@given(tables, st.integers(0, 3))
def test_each_user_keeps_training_rows_and_no_pair_is_in_two_splits(rows, seed):
    data = load_pairs(cells(rows), test_fraction=0.6, split_seed=seed, **HELD)
    splits = [set(spelled(pairs)) for pairs in data.splits.values()]
    assert sum(map(len, data.splits.values())) == len(rows)
    assert sum(map(len, splits)) == len(set(rows))
    assert {user for user, _ in splits[0]} == {str(user) for user, _ in rows}


def test_pairs_that_all_have_one_key_are_refused():
    with pytest.raises(UserError, match=r"All training pairs have the same k.*data.key"):
        load_pairs(cells([(f"a b{n}", "c d") for n in range(9)]))


def test_a_held_out_query_does_not_train_as_a_key():
    rows = [(f"text {n}", f"text {n ^ 1}") for n in range(40)]
    data = load_pairs(cells(rows))
    held = {query for query, _ in spelled(data.test) + spelled(data.validation)}
    assert len(held) == 6 and not held & {text for pair in spelled(data.train) for text in pair}


def test_a_split_column_is_obeyed_and_a_leak_in_it_is_mended(tmp_path):
    splits = ["Train"] * 3 + ["dev", "TEST", "test"]
    rows = [(*ROWS[n], split) for n, split in zip([0, 1, 2, 3, 4, 0], splits, strict=True)]
    data = load(write(tmp_path / "a.csv", rows, ("q", "k", "Split")))
    assert [pairs.rows.tolist() for pairs in data.splits.values()] == [[1, 2], [3], [4, 5]]
    assert data.notes == ["Left out of train: 1 pairs that share their q with the test split."]


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_hard_negatives_may_be_none_one_or_several(tmp_path, ending):
    rows = [("a a", "x x", ["y y", "z z"]), ("b b", "y y", []), ("c c", "w w", ["x x"])]
    rows += [("d d", "v v", "[sic] u")]
    data = load(write(tmp_path / f"a.{ending}", rows, ("q", "k", "hard")), "hard", **WHOLE)
    batch = data.train[[2, 1, 3, 0]]
    assert batch.partners.items == ["w w", "y y", "v v", "x x", "x x", "[sic] u", "y y", "z z"]
    assert batch.partners.negatives[[0, 2]].tolist() == batch.partners.tags[[3, 1]].tolist()
    assert data.train[[1]].partners.negatives.tolist() == []


def test_vectors_are_items_however_they_are_spelled(tmp_path):
    rows = [("[1, 2.5]", "a b"), ("1.0 2.5", "c d"), ("[ 3.  -4e0]", "e f")]
    batch = load(write(tmp_path / "a.csv", rows), **WHOLE).train[[0, 1, 2]]
    assert batch.items.tolist() == [[1, 2.5], [1, 2.5], [3, -4]]
    assert batch.tags.tolist() == [0, 0, 1]


def test_an_image_is_one_item_and_a_broken_one_is_skipped(tmp_path, capsys):
    (tmp_path / "im").mkdir()
    for shade in range(3):
        Image.fromarray(np.full((6, 6, 3), 50 * shade, np.uint8)).save(tmp_path / f"im/{shade}.png")
    (tmp_path / "im/1.png").write_text("no picture")
    paths = ["im/0.png", "im/1.png", "im\\2.png", "./im/0.png"]
    table = write(tmp_path / "a.csv", [(path, f"shade {n}") for n, path in enumerate(paths)])
    batch = load(table, image_size=4, **WHOLE).train[[0, 1, 2]]
    assert batch.items.pixels[:, 0, 0, 0].tolist() == [0, 100, 0]
    assert batch.tags.tolist() == [0, 1, 0]
    assert "im/1.png" in capsys.readouterr().out

    held = [({"bytes": (tmp_path / f"im/{n}.png").read_bytes()}, f"a {n}") for n in (2, 0)]
    data = load(write(tmp_path / "a.parquet", held), image_size=4, **WHOLE)
    assert data.train[[0, 1]].items.pixels[:, 0, 0, 0].tolist() == [100, 0]


def test_an_empty_cell_is_a_named_skipped_row(tmp_path):
    rows = [("a a", "b b"), ("c c", "  "), ("d d", "e e"), ("#N/A", "f f")]
    data = load(write(tmp_path / "a.csv", rows), **WHOLE)
    assert spelled(data.train) == [rows[0], rows[2]]
    assert f"line 3 of {tmp_path / 'a.csv'}, line 5 of" in data.warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "q,answer\na,b\n", "no column 'k'. Set data.key to one of .*: q, answer"),
        ("a.csv", "q,k\na b,c d\n", "1 usable training pairs"),
        (
            "a.csv",
            "q,k\n[1.5 2],a\n[3.5 4],b\n[5.5],c\n",
            "line 4 .* has 1 numbers, but most .* have 2",
        ),
        ("a.csv", "q,k\n[1 2],a\n[3 4],b\n[5 x],c\n", "line 4 .* under q is not a list of numbers"),
        ("a.csv", "q,k\n[1 2],a\n[3 nan],b\n", "line 3 .* finite"),
        ("a.csv", "q,k\n[1 ... 2],a\n[3 ... 4],b\n", "line 2 .* shortened"),
        ("a.csv", "q,k,split\na,b,train\nc,d,holdout\n", "'holdout' in line 3"),
        ("a.csv", "q,k\nx.jpg,a\ny.jpg,b\n", "None of the images .* data.image_dir"),
        ("a.jsonl", '{"q": "a", "k": "b"}\n\n{"q": "a"', "Line 3 .* is not JSON"),
        ("a.jsonl", '{"q": "a b", "k": "b c"}\n3', "line 2 is not an object"),
        ("a.parquet", "q,k", "as Parquet"),
        ("a.xlsx", "PK\x03\x04", "Save the table as CSV"),
    ],
)
def test_bad_input_is_named_with_its_remedy(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        load(tmp_path / name)


def test_a_folder_needs_one_training_file(tmp_path):
    write(tmp_path / "ratings.csv", ROWS)
    with pytest.raises(UserError, match=r"no train\.csv.*such as ratings\.csv"):
        load(tmp_path)
    write(tmp_path / "train.csv", ROWS), write(tmp_path / "train.jsonl", ROWS)
    with pytest.raises(UserError, match="Keep one"):
        load(tmp_path)


def test_texts_that_look_the_same_are_one_item():
    rows = [("a caf\u00e9", "7"), ("a\u00a0cafe\u0301", "8"), ("a bar", "9"), ("a b", "7")]
    data = load_pairs(cells(rows), **WHOLE)
    assert data.train.query.numbers.tolist() == [0, 0, 1, 2]


def test_ids_cannot_all_be_tested(tmp_path):
    (tmp_path / "log.csv").write_text(
        "user,item\n" + "".join(f"u{n % 3},i{n % 4}\n" for n in range(12))
    )
    table = read_pairs(tmp_path / "log.csv", "user", "item", query_kind="id", key_kind="id")
    with pytest.raises(UserError, match="all_rows=true leaves no such rows"):
        load_data(table, trains=False, all_test=True)
