import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrastive.data.tables.formats import is_table, read_sheet, table_stem
from contrastive.errors import UserError

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("csv")

    def read(content, wanted=("id", "text"), name="table.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sheet(folder / name, wanted, **options)

    return read


def rows_of(sheet):
    return [list(row) for row in zip(*map(sheet.cells, sheet.headings), strict=True)]


@seeded
@given(st.lists(st.text('ab07 ,;\t|"\né', max_size=8), min_size=1), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_exactly(read, texts, delimiter):
    rows, text = [[f"00{i}", cell] for i, cell in enumerate(texts)], io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["id", "text"], *rows])
    sheet = read(text.getvalue())
    could_be_rows = delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in texts)
    assert rows_of(sheet) == rows or (could_be_rows and sheet.warnings)


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 3), st.text("ab 1", max_size=5)), min_size=2, max_size=60),
    st.sampled_from([",", ";", "\t", "|", "::"]),
)
def test_no_row_is_lost_without_a_header(read, pairs, delimiter):
    rows = [[str(number), f"x{text}"] for number, text in pairs]
    assert rows_of(read("\n".join(map(delimiter.join, rows)), [0, 1])) == rows


@seeded
@given(
    st.text('01a ,;:\t|"\n\r#\0é', max_size=40),
    st.lists(st.sampled_from(["a", "0", "1"]), max_size=2),
    st.booleans(),
)
def test_any_text_gives_a_table_or_a_message(read, text, wanted, strip):
    try:
        sheet = read(text, wanted, strip=strip)
    except UserError as error:
        assert "table.csv" in str(error)
    else:
        assert all(len(sheet.cells(name)) == len(sheet.places) for name in sheet.headings)


@pytest.mark.parametrize("wanted", [(), ("id", "text")])
def test_rows_know_their_first_line(read, wanted):
    sheet = read('Notes, 2024, May\n\nID;Text\n1;"a\r\nb"\n;\nID;Text\n2;NA\n3\n', wanted)
    assert (sheet.headings, sheet.places) == (["ID", "Text"], [4, 8, 9])
    assert rows_of(sheet) == [["1", "a\nb"], ["2", "NA"], ["3", ""]]
    assert [sheet.find(name) for name in ("text", 0, "2", "other")] == ["Text", "ID", None, None]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("u.data", "196\t242\t3\n186\t302\t3\n"),
        ("ratings.dat", "1::1193::5\n1::661::3\n"),
        ("movies.dat", "1::Heat, The (1995)::Action|Crime\n2::Up, Up::Comedy|Drama\n"),
        ("Flickr8k.token.txt", 'a.jpg#0\tA dog , wet .\na.jpg#1\t" Stop " , a sign .\n'),
        ("dirty.csv", "about 7,2\n8,3\n"),
        ("gap.csv", "#N/A,a\n8,b\n"),
        ("edges.csv", "0,1\n0,2\n"),
        ("words.tsv", "a cat\tits fur\nsplit\tlabel\n"),
    ],
)
def test_columns_by_position(read, name, text):
    sheet = read(text, [0, 1], name, usual=["split", "label"])
    delimiter = next(mark for mark in ("\t", "::", ",") if mark in text)
    assert rows_of(sheet) == [line.split(delimiter) for line in text.splitlines()]
    assert "without a header. Columns count from 0: in line 1" in sheet.warnings[0]


def test_a_first_row_of_numbers_is_not_offered_as_headings(read):
    text = "196\t242\n186\t302\n"
    assert read(text, ["user", "item"]).headings == ["0", "1"]
    assert "Line 1 of" in read(text, ["196", "242"]).warnings[0]


def test_comments_above_rows_and_one_text_to_a_line(read):
    assert rows_of(read("# A graph\n# From\tTo\n5\t1\n5\t2\n", [0, 1])) == [["5", "1"], ["5", "2"]]
    texts = ["Well, no", '"Yes" he said', "Why", "Not, ever, again"]
    assert read("\n".join(texts), [0], "texts.txt").cells("0") == texts


@pytest.mark.parametrize("header", ["user,item", "0,1", "1,0"])
def test_a_header_is_no_row_when_columns_go_by_position(read, header):
    below = "7,a\n8,b\n" if header != "1,0" else "a,b\nc,d\n"
    sheet = read(f"{header}\n{below}", [0, 1])
    assert (sheet.headings, sheet.places) == (header.split(","), [2, 3])
    assert "taken for its header" in sheet.warnings[0]


def test_rows_above_a_supposed_header_are_not_dropped(read):
    with pytest.raises(UserError, match=r"in line 3 .* below lines that look like rows"):
        read("q,kind\na,b\nc,text\nd,e\n", ["text"])
    assert len(read("q,kind\na,b\nc,class\nd,e\n", [], usual=["class"]).places) == 3


CLEAN = "id,size,text\n1,2.5,a\n2,4,b\n3,1,c\n"


@pytest.mark.parametrize("wanted", [(), ("id", "text"), (0, 2)])
@pytest.mark.parametrize(
    "text",
    [
        "Report,,\nMade by,me,\n,,\n" + CLEAN,
        "Made by,me,today\nFor,you,all\n\n" + CLEAN,
        "Names,Values,\n" + CLEAN,
        CLEAN.replace("text\n", "text\n,kg,\n"),
        CLEAN.replace("text\n", "text\n,-,\n"),
        CLEAN + "Total,7.5,\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN + "(3 rows)\n",
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " ").replace("\n", " \n "),
    ],
)
def test_what_surrounds_a_table_is_passed_over(read, text, wanted):
    sheet = read(text, wanted)
    assert [sheet.headings, *rows_of(sheet)] == [line.split(",") for line in CLEAN.split()]


def test_a_last_row_is_kept_unless_it_is_a_total(read):
    assert len(read("text,id\nall,1\nsome,4\ntotal,2\n").places) == 3
    assert len(read("text,id\nall,1\nsome,4\ntotal,5\n").places) == 2


@pytest.mark.parametrize("comment", ["|1x3 Cross validator", "#made today", "Census,,"])
def test_a_comment_above_rows_without_a_header(read, comment):
    sheet = read(f"{comment}\n25, Private, a.\n38, ?, b.\n", [0, 2], "adult.test", strip=True)
    assert (rows_of(sheet), sheet.places) == ([["25", "Private", "a."], ["38", "?", "b."]], [2, 3])


@pytest.mark.parametrize(
    ("text", "wanted", "rows"),
    [
        ("  1.0e+00  -2.5\n  3.0e+00   4.5\n", [], [["1.0e+00", "-2.5"], ["3.0e+00", "4.5"]]),
        ("1,5 2,5\n3,5 4,5\n", [], [["1,5", "2,5"], ["3,5", "4,5"]]),
        ("1\t\t2\t3\n4\t5\t6\n7\t8\t9\n", [], [[*"123"], [*"456"], [*"789"]]),
        ('1  2\t"a b"\n3  4\t"c"\n', [0, 2], [["1", "2", "a b"], ["3", "4", "c"]]),
        ("u1 p1\nu2 p2\n", [0, 1], [["u1", "p1"], ["u2", "p2"]]),
        ("# x y\n1 2\n3 4\n", ["x", "y"], [["1", "2"], ["3", "4"]]),
        ("0.5 1.5\n2.5 3.5\n", [0], [["0.5 1.5"], ["2.5 3.5"]]),
        ("text\nsome text\nmore text\n", ["text"], [["some text"], ["more text"]]),
        ("value\n1,5\n2,5\n", [], [["1,5"], ["2,5"]]),
    ],
)
def test_spaces_part_columns_but_not_texts_or_vectors(read, text, wanted, rows):
    assert rows_of(read(text, wanted, "table.txt")) == rows


def with_stray_quotes(delimiter):
    texts = ['"I am here.', *(f"line {i}" for i in range(49)), 'So are you."', "end"]
    lines = [f"{i}{delimiter}{text}" for i, text in enumerate(texts)]
    return texts, "\n".join([f"id{delimiter}text", *lines])


def test_two_stray_quotes_swallow_no_rows_of_a_tsv(read):
    texts, content = with_stray_quotes("\t")
    assert read(content).cells("text") == texts
    quoted = read('id\ttext\n1\t"a\nb"\n2\t"c ""d"""\n')
    assert (quoted.cells("text"), quoted.warnings) == (["a\nb", 'c "d"'], [])


@pytest.mark.parametrize(
    ("content", "last"),
    [
        (with_stray_quotes(",")[1], 52),
        ('id,text\n1,"a\n2,b"\n3,c\n4,"d\ne"\n5,"f\ng"\n', 3),
        ('id,text\nab,"a\ncd,b\nef,c\ngh,d"\nij,e\nkl,f\n', 5),
    ],
    ids=["far apart", "among true cells", "only words"],
)
def test_two_stray_quotes_in_a_csv_are_refused(read, content, last):
    with pytest.raises(UserError, match=f"opens on line 2 .* closes on line {last},"):
        read(content)


@pytest.mark.parametrize("ids", ["123", "abc"])
def test_a_true_cell_of_two_lines_loads(read, ids):
    sheet = read('id,text\n{},"Dear Ann\nwell, yes"\n{},b\n{},c\n'.format(*ids))
    assert (sheet.cells("text"), sheet.warnings) == (["Dear Ann\nwell, yes", "b", "c"], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("named", [None, "cp1251"])
def test_a_byte_order_mark_says_the_encoding(read, encoding, named):
    sheet = read("\ufeffid,text\n1,Größe 猫\n".encode(encoding), encoding=named)
    assert (rows_of(sheet), sheet.warnings) == ([["1", "Größe 猫"]], [])


@pytest.mark.parametrize(
    ("word", "encoding", "line"),
    [("кошка", "cp1251", 3), ("café", "cp1252", 3), ("猫", "shift_jis", 3), ("a", "utf-16-le", 1)],
)
def test_no_encoding_is_guessed(read, word, encoding, line):
    content = f"id,text\n0,a\n1,{word}\n".encode(encoding)
    with pytest.raises(UserError, match=rf"not UTF-8 .*[Ll]ine {line}\b.*data\.encoding"):
        read(content)
    assert read(content, encoding=encoding).cells("text") == ["a", word]
    with pytest.raises(UserError, match="no text encoding 'greeek'"):
        read(content, encoding="greeek")


@pytest.mark.parametrize(
    "last", ["2,café\n".encode("cp1252"), "2,ça 猫".encode()[:-1], b"2,\x81\n"]
)
def test_one_bad_byte_garbles_nothing(read, last):
    with pytest.raises(UserError, match=r"not UTF-8 text. See line 3: '2,.*encoding"):
        read("id,text\r\n1,Größe\r\n".encode() + last)


def test_padding_a_long_cell_and_bare_quotes_in_tsv(read):
    assert rows_of(read('id , text\n"1" , "a, b" \n')) == [["1", "a, b"]]
    assert read('id,text\n1,"""a"" , b"\n', strip=True).cells("text") == ['"a" , b']
    assert len(read("id,text\n1," + "word " * 40_000).cells("text")[0]) == 200_000
    assert rows_of(read('id\ttext\n1\t"Hi" he said\n')) == [["1", '"Hi" he said']]


@pytest.mark.parametrize(
    ("name", "text"), [("train.csv.gz", "id\n1\n"), ("train.JSONL.gz", '{"id": "1"}')]
)
def test_gzip(read, name, text):
    sheet = read(gzip.compress(text.encode()), name=name)
    assert sheet.cells("id") == ["1"]
    assert is_table(sheet.path) and table_stem(sheet.path) == "train"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a,b\n", "Line 2 .* more cells"),
        ('id,text\n1,a\n2,"b\n3,c\n', "line 3, in a row that runs to line 4.* quote"),
        ("id,text,text\n1,a,b\n", "2 columns 'text'"),
        ("id,Text,TEXT\n1,a,b\n", "Text and TEXT"),
        ("PK\x03\x04", "archive"),
        ("id text\n1 a\n2\n", "Line 3 .* 1 of 2 cells"),
        ('id\ttext\n1\t"a" b\n2\t"c\nd"\n', "Line 4 .* pair up"),
        (gzip.compress(b"id,text\n1,a\n", mtime=0)[:-6], "damaged gzip"),
    ],
)
def test_mistakes(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content).find("text")


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("sheet.MAX_ROWS", "id\n" + "1\n" * 11, "11 rows, and a table may have 10"),
        ("sheet.MAX_COLUMNS", "id" + ",a" * 10, "11 columns, and a table may have 10"),
        (
            "csv_file.MAX_CELL_LENGTH",
            "id,text\n1," + "a" * 11,
            "line 2 .* characters, which is the limit",
        ),
        (
            "csv_file.MAX_CELL_LENGTH",
            "id\ttext\n1\t" + "a" * 11,
            "line 2 .* characters, which is the limit",
        ),
        ("text_file.MAX_BYTES", "id,text\n1,abc", "limit"),
        ("text_file.ALWAYS_UNPACKED", gzip.compress(b"1\n" * 500_000, mtime=0), "limit"),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_limits(read, monkeypatch, limit, content, message):
    monkeypatch.setattr(f"contrastive.data.tables.{limit}", 10)
    before = csv.field_size_limit()
    with pytest.raises(UserError, match=message):
        read(content)
    csv.field_size_limit(before)
