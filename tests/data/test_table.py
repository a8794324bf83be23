import pytest

from contrastive.data import ImageTable, load_data
from contrastive.errors import UserError

PLAIN = "path,label,split\nx/a.png,cat,train\nx/b.png,café,\nx/c.png,,train\nx/d.png,cat,Test\n"


@pytest.fixture
def table(make_images):
    root = make_images("x/a.png", "x/b.png", "x/c.png", "x/d.png")

    def read(text, encoding="utf-8", **options):
        (root / "list.csv").write_bytes(text.replace("ROOT", str(root)).encode(encoding))
        return ImageTable(root / "list.csv", **options)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[(PLAIN, name) for name in ("utf-8", "utf-8-sig", "utf-16")],
        *[(PLAIN.replace(",", mark), "utf-8") for mark in (";", "\t", " , ")],
        *[(PLAIN.replace("\n", end), "utf-8") for end in ("\r\n", "\r", ",,\n", "\n\n,,\n")],
        *[(PLAIN.replace("x/", start), "utf-8") for start in ("x\\", "./x/", "ROOT/x/")],
        *[(title + PLAIN, "utf-8") for title in ("My photos, 2024\n\n", "Images\n", "sep=,\n")],
        *[(PLAIN.replace(",,", f",{gap},"), "utf-8") for gap in ("N/A", "-1", "#DIV/0!")],
        (PLAIN.replace("path,label,split", '"File name",Class,SPLIT'), "utf-8"),
        (PLAIN.replace("cat,Test", "cat\0,\N{FULLWIDTH LATIN CAPITAL LETTER T}est."), "utf-8"),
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
    assert source.column.decoder.read(3).shape == (3, 8, 8)


def test_numbers_are_one_class_however_they_are_written(table):
    source = table("label;path\n10;x/a.png\n2.0;x/b.png\n2,0;x/c.png\n1.0E+01;x/d.png")
    assert (source.classes, source.labels.tolist()) == (["2", "10"], [1, 0, 0, 1])


def test_labels_are_optional(table):
    assert table("path\nx/a.png").labels.tolist() == [-1]
    assert table(PLAIN, labels="none").classes == []


def test_classes_that_differ_in_case_are_pointed_out(table):
    assert "A, a" in table(with_column("label", "aA")).notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x/a.png,cat\n", "no column 'path'"),
        ("path\n", "lists no images"),
        ("path\ny/a.png\n", "None of the files"),
        ("path,label\n,cat\n", "no path in line 2"),
        ("path,split\n\nx/a.png,later\n", "'later' in line 3"),
        ("path,label\nx/a,b.png,cat\n", "Line 2 .* more cells"),
        ('path,label\nx/a.png,"cat\nx/b.png,dog\n', "quote"),
        (PLAIN + "x/a.png,cat,test\n", "line 6 .*x/a.png is listed again"),
        ("PK\x03\x04", "archive"),
    ],
)
def test_mistakes(table, text, message):
    with pytest.raises(UserError, match=message):
        table(text)


@pytest.fixture
def competition(make_images):
    root = make_images("train_images/007.png", "train_images/ab.JPG", "train_images/x/1.2.3.png")

    def read(text="id,diagnosis\n007,0\nab,1\n1.2.3,1\n", **options):
        (root / "train.csv").write_text(text)
        usual = {"columns": {"path": "id", "label": "diagnosis"}, "image_dir": "train_images"}
        return ImageTable(root / "train.csv", **usual | options)

    return read


@pytest.mark.parametrize("ids", ["007 ab 1.2.3", "7 AB x/1.2.3", "7.0 ab.jpg 1.2.3.png"])
def test_bare_ids_in_another_folder(competition, ids):
    source = competition("ID;Diagnosis\n{};0\n{};1\n{};1\nTotal;2\n---\n".format(*ids.split()))
    assert source.paths == ["007.png", "ab.JPG", "x/1.2.3.png"]
    assert (source.classes, source.labels.tolist()) == (["0", "1"], [0, 1, 1])
    assert source.column.decoder.read(2).shape == (3, 8, 8)


def test_an_id_without_a_file_counts_as_unreadable(competition):
    data = load_data(competition("id,diagnosis\n007,0\nab,1\ngone,1\n"), image_size=8)
    assert list(data.skipped) == ["gone"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": None}, r"columns\.path.*id, diagnosis"),
        ({"image_dir": None}, r"None of the files.*data\.image_dir"),
        ({"image_dir": "nowhere"}, "no folder nowhere"),
        ({"columns": {"path": "id", "group": "patient"}}, "no column 'patient'.*id, diagnosis"),
        ({"columns": {"file": "id"}}, r"no data\.columns\.file"),
    ],
)
def test_errors_name_the_keys(competition, options, message):
    with pytest.raises(UserError, match=message):
        competition(**options)


def test_an_id_that_fits_two_files_is_refused(competition, make_images):
    make_images("train_images/masks/ab.png")
    with pytest.raises(UserError, match=r"ab could be ab\.JPG or masks/ab\.png"):
        competition()


def with_column(heading, cells):
    rows = zip("abcd", cells, strict=False)
    return f"path,{heading}\n" + "".join(f"x/{name}.png,{cell}\n" for name, cell in rows)


@pytest.mark.parametrize(
    ("heading", "cells", "key"),
    [
        ("species", ["oak", "elm"], "data.columns.label=species"),
        ("oak,elm", ["1,0", "0,1"], "data.columns.label=[oak,elm]"),
        ("caption", ["a tall old oak tree"], "data=pairs data.query=path data.key=caption"),
        ("Patient ID", "ppqq", 'data.columns.group="Patient ID"'),
        ("usage", ["train", "Test"], "data.columns.split=usage"),
    ],
)
def test_unused_columns_are_named_with_their_key(table, heading, cells, key):
    assert key in table(with_column(heading, cells)).warnings[0]


def test_a_column_whose_cells_all_differ_is_not_offered_as_labels(table, make_images):
    make_images(*(f"{number}.png" for number in range(10)))
    rows = "".join(f"{number}.png,masks/{number}.png\n" for number in range(10))
    assert "mask (data.columns.id=mask)" in table(f"path,mask\n{rows}").warnings[0]


def test_one_hot_labels(table):
    columns = {"label": ["oak", "elm"]}
    source = table(with_column("oak,elm", ["1,0", "0.0,1.0", "0,0", "TRUE,"]), columns=columns)
    assert (source.classes, source.labels.tolist()) == (["elm", "oak"], [1, 0, -1, 1])
    with pytest.raises(UserError, match=r"line 3 .* not flags"):
        table(with_column("oak,elm", ["1,0", "1,2"]), columns=columns)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("+ - + NA", "+ -"),
        ("Na K Cl NA", "Cl K Na"),
        ("-1 1", "1 -1"),
        ("-1 0 +1", "0 +1 -1"),
        ("-1 0 1 2", "0 1 2"),
        ("cat Cat cat dog", "cat dog"),
        ("AA Aa aa", "AA Aa aa"),
        ("<=50K >50K <=50K. >50K.", "<=50K >50K"),
        ("Inc. Ltd.", "Inc. Ltd."),
        ("cat - dog ?", "cat dog"),
        ("Nan Ann None NaN", "Ann Nan None"),
    ],
)
def test_labels_that_look_like_gaps(table, cells, classes):
    assert table(with_column("label", cells.split())).classes == classes.split()


def test_marks_for_no_label_are_counted_and_can_be_chosen(table):
    text = with_column("label", ["NA", "EU", "NA", "other"])
    assert "NA (2)" in table(text).notes[0]
    assert table(text, unknown_labels=["other"]).classes == ["EU", "NA"]


@pytest.mark.parametrize("cells", ["-1 0 1", "-1.0 0.0 1.0", "NA EU AS"])
def test_a_label_that_could_be_a_class_or_a_gap_is_refused(table, cells):
    text = with_column("label", cells.split())
    with pytest.raises(UserError, match=r"could be a class.*data\.unknown_labels=\[\]"):
        table(text)
    assert len(table(text, unknown_labels=[]).classes) == 3
    assert len(table(text, unknown_labels=[-1, "NA"]).classes) == 2
