import pytest

from contrastive.data import Table
from contrastive.errors import UserError

PLAIN = "path,label,split\nx/a.png,cat,train\nx/b.png,café,\nx/c.png,,train\nx/d.png,cat,Test\n"


@pytest.fixture
def table(make_images):
    root = make_images("x/a.png", "x/b.png", "x/c.png", "x/d.png")

    def read(text, encoding="utf-8", **options):
        (root / "list.csv").write_bytes(text.replace("ROOT", str(root)).encode(encoding))
        return Table(root / "list.csv", **options)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[(PLAIN, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252")],
        *[(PLAIN.replace(",", mark), "utf-8") for mark in (";", "\t", " , ")],
        *[(PLAIN.replace("\n", end), "utf-8") for end in ("\r\n", "\r", ",,\n", "\n\n,,\n")],
        *[(PLAIN.replace("x/", start), "utf-8") for start in ("x\\", "./x/", "ROOT/x/")],
        *[(title + PLAIN, "utf-8") for title in ("My photos, 2024\n\n", "Images\n", "sep=,\n")],
        *[(PLAIN.replace(",,", f",{gap},"), "utf-8") for gap in ("N/A", "-1", "#DIV/0!")],
        (PLAIN.replace("path,label,split", '"File name",Class,SPLIT'), "utf-8"),
        (PLAIN + PLAIN, "utf-8"),
        (PLAIN + "Total,4,\n", "utf-8"),
    ],
)
def test_tables_as_people_save_them(table, text, encoding):
    source = table(text, encoding)
    assert source.paths == ["x/a.png", "x/b.png", "x/c.png", "x/d.png"]
    assert source.classes == ["café", "cat"]
    assert source.labels.tolist() == [1, 0, -1, 1]
    assert source.splits.tolist() == [0, 0, 0, 2]
    assert source.read(3).shape == (3, 8, 8)


def test_numbers_are_one_class_however_they_are_written(table):
    source = table("label;path\n10;x/a.png\n2.0;x/b.png\n2,0;x/c.png\n1.0E+01;x/d.png")
    assert (source.classes, source.labels.tolist()) == (["2", "10"], [1, 0, 0, 1])


def test_labels_are_optional(table):
    assert table("path\nx/a.png").labels.tolist() == [-1]
    assert table(PLAIN, labels="none").classes == []


def test_classes_that_differ_in_case_are_pointed_out(table):
    assert "Cat, cat" in table(PLAIN.replace("café", "Cat")).notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named path"),
        ("x/a.png,cat\n", "no column named path"),
        ("path\n", "lists no images"),
        ("path\ny/a.png\n", "None of the files"),
        ("path,label\n,cat\n", "Line 2 .* no path"),
        ("path,split\n\nx/a.png,later\n", "Line 3 .*'later'"),
        ("path,label\nx/a,b.png,cat\n", "Line 2 .* more cells"),
        ('path,label\nx/a.png,"cat\nx/b.png,dog\n', "quote"),
        (PLAIN + "x/a.png,cat,test\n", "Line 6 .*x/a.png again"),
        ("PK\x03\x04", "Save the table as CSV"),
    ],
)
def test_mistakes(table, text, message):
    with pytest.raises(UserError, match=message):
        table(text)
