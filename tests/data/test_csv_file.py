import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrastive.data.tables.csv_file import CsvFile
from contrastive.errors import UserError


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "table.csv"

    def read(text, expected=("id", "text"), encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return CsvFile(path, expected)

    return read


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('ab07 ,;\t|"\né', max_size=8), min_size=1), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_exactly(read, texts, delimiter):
    rows, text = [[f"00{i}", cell] for i, cell in enumerate(texts)], io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["id", "text"], *rows])
    assert [row.cells for row in read(text.getvalue())] == rows


@pytest.mark.parametrize("expected", [(), ("id", "text")])
def test_rows_know_their_first_line(read, expected):
    table = read('Notes, 2024, May\n\nID;Text\n1;"a\r\nb"\n;\nID;Text\n2;NA\n3\n', expected)
    assert table.headings == ["ID", "Text"]
    assert list(table) == [(4, ["1", "a\nb"]), (8, ["2", "NA"]), (9, ["3", ""])]
    assert (table.column("text"), table.column("other")) == (1, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("word", ["plain", "café", "Größe", "€5 ±1", "ñ"])
def test_encodings(read, encoding, word):
    assert list(read(f"id,text\n1,{word}\n", encoding=encoding)) == [(2, ["1", word])]


@pytest.mark.parametrize("word", ["猫", "кошка", "🙂🙂🙂", "+-+?!#$%", "charset=cp1252 é"])
def test_one_odd_cell_in_a_long_utf8_file(read, word):
    rows = list(read("id,text\n" + "0,a\n" * 3001 + f"1,{word}\n" + "0,a\n" * 999))
    assert rows[3001].cells == ["1", word]


def test_padding_a_long_cell_and_bare_quotes_in_tsv(read):
    assert list(read('id , text\n"1" , "a, b" \n')) == [(2, ["1", "a, b"])]
    assert len(next(iter(read("id,text\n1," + "word " * 40_000))).cells[1]) == 200_000
    assert list(read('id\ttext\n1\t"Hi" he said\n')) == [(2, ["1", '"Hi" he said'])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,text\n1,a,b\n", "Line 2 .* more cells"),
        ('id,text\n1,a\n2,"b\n3,c\n', "line 3.* quote"),
        ("id,text,text\n1,a,b\n", "2 columns 'text'"),
        ("PK\x03\x04", "Save the table as CSV"),
    ],
)
def test_mistakes(read, text, message):
    with pytest.raises(UserError, match=message):
        table = read(text)
        table.column("text"), list(table)
