"""What the kinds make of a table's cells, and what the commands say about a table."""

import numpy as np
import pytest
import torch

from contrastive.cli.main import main
from contrastive.data import SeriesItems, TableItems, load_data
from contrastive.data.embeddings import Embeddings, name_arrays, read_embeddings, write_embeddings
from contrastive.data.options import checked_options
from contrastive.data.sources.pairs import read_pairs
from contrastive.encoders import IdEncoder, static_encoder, text_encoder
from contrastive.errors import UserError
from contrastive.evaluation.features import embed_table
from contrastive.search.matches import find_matches
from tests.kinds.tables import read_csv, train, write_csv, write_loans


@pytest.fixture
def items(tmp_path):
    def items(cells, kind="auto", **options):
        return TableItems(
            write_csv(tmp_path / "t.csv", [{"x": x} for x in cells]), "x", kind, **options
        )

    return items


@pytest.mark.parametrize(
    "cells",
    [
        ["('p10', 'p 4')", "['p 4']"],
        ["p10,p 4", "p 4"],
        ["p10 | p 4", "[p 4]"],
        ["{p10; p 4}", "('p 4',)"],
    ],
)
def test_lists_of_ids(items, cells):
    assert items(cells, "ids").column.names == ['["p10", "p 4"]', '["p 4"]']


def test_tuples_among_lists_of_keys(tmp_path):
    rows = [{"q": "q 1", "k": ("a b", "c d")}, {"q": "q 2", "k": ["e f"]}]
    keys = read_pairs(write_csv(tmp_path / "t.csv", rows), "q", "k").columns[1]
    assert keys.names == ["a b", "c d", "e f"]


@pytest.mark.parametrize("cell", ["[0,49; 0,58]", "0,49; 0,58", "(0.49, 0.58)", "0.49,0.58"])
def test_vectors(items, cell):
    assert items([cell]).column.values.tolist() == [pytest.approx([0.49, 0.58])]


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["7", "8", "7.0"], "auto", "line 4 .* the id 7 in another spelling"),
        (["7 8", "9 7.0"], "ids", "line 3 .* the id 7 in another spelling"),
        (["7", "1.2E+15"], "auto", "line 3 .* rounded"),
        (["7", "1,2E+15"], "id", "line 3 .* rounded"),
        (["1.5", "2.25"], "auto", r"decimal numbers.*data\.kind=vector"),
        (["p10,p4", "p4"], "auto", r"several ids.*data\.kind=ids"),
        (["[0,49, 0,58]"], "auto", "line 2 .* mark decimals"),
        (["0,49 0,58"], "auto", "line 2 .* commas and by spaces"),
    ],
)
def test_doubtful_cells_are_refused(items, cells, kind, message):
    with pytest.raises(UserError, match=message):
        items(cells, kind)


@pytest.mark.parametrize("role", ["score", "time"])
def test_a_row_without_its_score_or_time_is_skipped(tmp_path, role):
    (path := tmp_path / "t.csv").write_text("u,i,n\nu1,i1,\nu1,i2,4\nu2,i1,5\n")
    table = read_pairs(path, "u", "i", columns={role: "n"})
    assert table.splits.tolist() == [-1, 0, 0] and "line 2" in table.warnings[0]
    path.write_text("u,i,n\nu1,i1,\nu1,i2,\nu2,i1,5\n")
    with pytest.raises(UserError, match="line 2"):
        read_pairs(path, "u", "i", columns={role: "n"})


@pytest.mark.parametrize("names", ["a.data a.test", "a-train.csv a-test.csv"])
def test_a_folder_as_the_uci_archive_publishes_it(tmp_path, names):
    texts = (
        "39, State-gov, low\n50, ?, high\n",
        "|1x3 Cross validator\n25, Private, low.\n7, ?, high.\n",
    )
    for name, text in zip([*names.split(), "a.names"], [*texts, "Notes"], strict=True):
        (tmp_path / name).write_text(text)
    table = TableItems(tmp_path, [0, 1], columns={"label": 2})
    assert (table.classes, table.labels.tolist()) == (["high", "low"], [1, 0, 1, 0])
    assert table.splits.tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize("build", [text_encoder, static_encoder])
def test_texts_in_characters_that_the_model_lacks(items, table, build, capsys):
    encoder, foreign = build(table.parent / "bert"), ["แมวนอน.", "ድመት ተኛች", "🐈 💤"]
    with pytest.raises(UserError, match=r"does not know.*multilingual"):
        load_data(items([*foreign, "red cat"]), encoders=[encoder])
    with pytest.raises(UserError, match=r"does not know.*multilingual"):
        embed_table(encoder, items(foreign), checked_options({}))
    load_data(items([*foreign, "red cat"]), encoders=[encoder], max_unreadable=1)
    found = embed_table(encoder, items(["red cat 🐈", foreign[0], "a dog"]), checked_options({}))
    assert found.rows.tolist() == [0, 2] and foreign[0] in capsys.readouterr().out


def test_unseen_ids_are_left_out_and_listed(items, capsys):
    found = embed_table(IdEncoder(["u1"]), items(["u2", "u1", "u1"]), checked_options({}))
    assert found.rows.tolist() == [1, 2] and found.vectors.any(1).all()
    assert "1 of 2 ids, unknown to the encoder: u2" in capsys.readouterr().out


def test_duplicates_are_each_row_s_nearest_and_a_cut_is_told():
    twins = Embeddings(torch.randn(1500, 16).repeat(2, 1).numpy(), np.arange(3000))
    found = find_matches(twins)
    assert sorted(found.pairs.tolist()) == [[row, row + 1500] for row in range(1500)]
    assert not found.warnings and "Only the 1,000" in find_matches(twins, top=1000).warnings[0]


def test_one_long_text_takes_only_its_share(tmp_path):
    names = ["x" * 2000, *["short"] * 50_000]
    arrays = name_arrays(names, are_exact=False) | {"embeddings": np.ones((len(names), 1))}
    assert arrays["paths"].nbytes < np.dtype("U200").itemsize * len(names)
    with (tmp_path / "e.npz").open("wb") as file:
        write_embeddings(file, arrays)
    assert list(map(read_embeddings(tmp_path / "e.npz").name, (0, 1))) == names[:2]


@pytest.fixture(scope="module")
def loans(tmp_path_factory):
    """A run on rows, and its table."""
    table = write_loans(folder := tmp_path_factory.mktemp("loans"))
    words = "data.input=[age,income,region]", "data.columns.label=repaid", "encoder.hidden=[8]"
    assert train(folder / "run", "data=table", f"data.root={table}", *words) == 0
    assert main(["embed", f"checkpoint={folder / 'run'}", f"output={folder / 'all.npz'}"]) == 0
    return folder


def command(loans, name, table, *more):
    output = table.with_name(f"{name}.{'npz' if name == 'embed' else 'csv'}")
    words = [f"data.root={table}"]
    if name == "search":
        words = [f"input={loans / 'all.npz'}", f"query={table}", "top=1"]
    return main([name, f"checkpoint={loans / 'run'}", f"output={output}", *words, *more]), output


@pytest.mark.parametrize("name", ["embed", "predict", "search"])
def test_every_command_reads_and_reports_a_table_alike(loans, tmp_path, capsys, name):
    rows = "age,income,region,note\n30,100,north,\n,,,\n,,,später\n30,100,north,\n"
    (table := tmp_path / "new.csv").write_text(rows, "cp1252")
    status, output = command(loans, name, table, "data.encoding=cp1252")
    assert status == 0 and "Skipped 1 of 3 rows" in capsys.readouterr().out
    if name == "embed":
        assert np.load(output)["rows"].tolist() == [0, 3]
        found = read_embeddings(output)
        assert find_matches(found).pairs.tolist() == [[0, 1]]
        names = list(map(found.name, (0, 1)))
    else:
        names = [next(iter(row.values())) for row in read_csv(output)]
    assert names == ["row 1", "row 4"]


@pytest.mark.parametrize("name", ["embed", "predict", "search"])
@pytest.mark.parametrize(
    ("change", "message"), [({"region": "N"}, "new, such as 'n'"), ({"income": ""}, "are empty")]
)
def test_a_mostly_unknown_column_is_refused(loans, tmp_path, capsys, name, change, message):
    rows = [row | change for row in read_csv(loans / "loans.csv")]
    status, output = command(loans, name, write_csv(tmp_path / "new.csv", rows))
    assert status != 0 and not output.exists() and message in "".join(capsys.readouterr())


def test_recordings_and_a_corpus_are_read_in_the_encoding_that_is_set(tmp_path):
    (folder := tmp_path / "recordings").mkdir()
    for number in range(3):
        (folder / f"{number}.csv").write_text(f"°C\n1\n2\n{number}\n", "cp1252")
    data = load_data(SeriesItems(folder, encoding="cp1252"), test_fraction=0)
    assert not data.skipped and len(data.train) == 3
    (tmp_path / "t.csv").write_text("q,k\na b,café noir\n", "cp1252")
    (corpus := tmp_path / "corpus.csv").write_text("k\nthé vert\n", "cp1252")
    table = read_pairs(tmp_path / "t.csv", "q", "k", corpus=corpus, encoding="cp1252")
    assert table.columns[1].names == ["café noir", "thé vert"]
