"""Tables as they are published, through the one reader and on to their items."""

import gzip
import json
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from contrastive import PairDataModule
from contrastive.data import ImageTable, TableItems
from contrastive.data.embeddings import Embeddings, read_embeddings, write_embeddings
from contrastive.data.sources.items import CellTable
from contrastive.data.tables.reader import COLUMN_ROLES, TableReader
from contrastive.errors import UserError
from contrastive.modality import choose_modality
from contrastive.runtime.files import write_csv
from contrastive.search.matches import find_matches


@pytest.fixture
def load(tmp_path):
    def load(content, name="t.csv", query="q", key="k", **options):
        content = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
        whole = {"test_fraction": 0, "validation_fraction": 0}
        data = PairDataModule(tmp_path / name, query, key, **whole, **options)
        data.load()
        return data.data

    return load


def pairs_of(data):
    batch = data.train[torch.arange(len(data.train))]
    return list(zip(batch.items, batch.partners.items, strict=False))


def test_the_encoding_can_be_set_for_every_sort_of_table(load, tmp_path, make_images):
    text = "q,k\nτι είναι,καλημέρα σας\nπού είναι,καλή νύχτα\n"  # noqa: RUF001
    with pytest.raises(UserError, match=r"line 2.*data\.encoding"):
        load(text.encode("cp1253"))
    data = load(text.encode("cp1253"), encoding="cp1253")
    assert (pairs_of(data)[0], data.warnings) == (("τι είναι", "καλημέρα σας"), [])
    assert TableItems(tmp_path / "t.csv", "q", encoding="cp1253").name(1) == "πού είναι"
    root = make_images("1.png")
    (root / "t.csv").write_bytes("path,label\n1.png,γάτα\n".encode("cp1253"))
    assert ImageTable(root / "t.csv", encoding="cp1253").classes == ["γάτα"]


@pytest.mark.parametrize("cell", ["['a b' 'c d']", "['a b', 'c d']", '[""a b"", ""c d""]'])
def test_a_list_of_keys_is_several_pairs(load, cell):
    data = load(f"""q,k,g\nq 1,"{cell}",x\nq 2,['e f'],y\nq 3,[],y\n""", columns={"group": "g"})
    assert pairs_of(data) == [("q 1", "a b"), ("q 1", "c d"), ("q 2", "e f")]
    assert data.train[[0, 1, 2]].extras["group"].tolist() == [0, 0, 1]
    assert "line 4" in data.warnings[0]


def test_lists_of_json_and_of_numbers(load):
    rows = [{"q": "q 1", "k": ["a b", "c d"]}, {"q": "q 2", "k": "e f"}, {"q": "q 3", "k": "g h"}]
    assert len(load("\n".join(map(json.dumps, rows)), "t.jsonl.gz").train) == 4
    data = load("q,k\nu1,[2 3]\nu2,[3]\n", key_kind="id")
    assert pairs_of(data) == [("u1", "2"), ("u1", "3"), ("u2", "3")]
    data = load('q,k\nu1,"[np.float32(0.5), np.float32(1)]"\nu2,[2. 3.]\n')
    assert data.train[[0, 1]].partners.items.tolist() == [[0.5, 1], [2, 3]]


def test_lists_are_never_one_text(load):
    text = "q,k\n['a b' 'c d'],x y\n['e f'],y z\n"
    with pytest.raises(UserError, match=r"holds lists.*data\.query_kind=text"):
        load(text)
    assert pairs_of(load(text, query_kind="text"))[1] == ("c d", "x y")


@pytest.mark.parametrize(
    ("name", "line"),
    [("u.data", "{}\t{}\t3\t881250949\n"), ("ratings.dat", "{}::{}::5::978300760\n")],
)
def test_movielens_without_a_header(load, name, line):
    rows = [(str(user), str(10 + user * film)) for user in (1, 2, 3) for film in (1, 5)]
    assert pairs_of(load("".join(line.format(*row) for row in rows), name, 0, 1)) == rows


def test_words_for_nothing_are_kept_where_the_kind_is_set_to_text(load):
    words = ["null", "Na", "nan", "#yolo!", "a b", "c d"]
    text = "q,k\n" + "".join(f"say {n},{word}\n" for n, word in enumerate(words))
    for options in ({"key_kind": "text"}, {"na_filter": False}):
        assert [key for _, key in pairs_of(load(text, **options))] == words
    for options in ({}, {"key_kind": "text", "na_filter": True}):
        assert "Skipped 4 of 6 rows" in load(text, **options).warnings[0]


def test_our_own_csv_is_read_back(make_images):
    root = make_images("-1/a.png", "=b.png")
    write_csv(root / "t.csv", [("path", "label"), ("-1/a.png", "x"), ("=b.png", "y")])
    assert "'-1/a.png" in (root / "t.csv").read_text()
    assert ImageTable(root / "t.csv").paths == ["-1/a.png", "=b.png"]
    assert list(TableItems(root / "t.csv", "path").column.names) == ["-1/a.png", "=b.png"]


def test_one_long_text_does_not_swell_the_embeddings_file(tmp_path):
    names = np.array(["x" * 2000, *(f"text {n}" for n in range(3000))])
    vectors = np.ones((len(names), 32), np.float32)
    with (tmp_path / "e.npz").open("wb") as file:
        write_embeddings(file, {"embeddings": vectors, "paths": names})
    assert (tmp_path / "e.npz").stat().st_size < 1.2 * vectors.nbytes
    assert np.array_equal(np.load(tmp_path / "e.npz")["paths"], names)
    assert isinstance(read_embeddings(tmp_path / "e.npz").vectors, np.memmap)


def test_packed_bits_are_refused():
    bits = np.packbits(np.eye(16, dtype=bool), axis=1)
    with pytest.raises(UserError, match="unpackbits"):
        find_matches(Embeddings(bits, np.arange(16)), top=1)


@pytest.mark.parametrize("ending", [", None]", ", word]"])
def test_a_long_list_that_ends_badly_is_inferred_and_named(load, ending):
    cell = str([n / 2 for n in range(101, 5000)])[:-1]
    assert choose_modality([cell + ending] * 4).name in ("vector", "text")
    with pytest.raises(UserError, match="line 5"):
        load("q,k\n" + f'a b,"{cell}]"\n' * 3 + f'c d,"{cell}{ending}"\n')


cell = st.text("[](),.;'\" -+019eE/:#$Nanul", max_size=14)


@given(st.lists(cell, min_size=1, max_size=4), st.sampled_from(["input", *COLUMN_ROLES]))
def test_any_cells_give_a_result_or_a_message(cells, role):
    with suppress(UserError):
        table = TableReader("cells", {role: {"a": cells}})
        assert len(TableItems(table) if role == "input" else CellTable(table)) == len(cells)


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        (["2024-03-10", "2024-03-13T00:00+00:00"], [0, 3]),
        (["10.03.2024", "13.03.2024"], [0, 3]),
        (["3/10/2024 6:00 PM", "3/13/2024"], [0.75, 3]),
        (["Mar 10, 2024", "Mar 13, 2024"], [0, 3]),
    ],
)
def test_dates_in_any_spelling(cells, times):
    found = CellTable(TableReader("cells", {"time": {"a": cells}})).times
    assert ((found - 1710028800) / 86400).tolist() == times


def test_dates_that_could_be_read_two_ways_are_refused():
    with pytest.raises(UserError, match="the day or the month first"):
        CellTable(TableReader("cells", {"time": {"a": ["01/02/2024", "03/02/2024"]}}))
