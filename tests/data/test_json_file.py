import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrastive.data.tables.formats import read_sheet
from contrastive.errors import UserError

ROWS = [{"q": "a", "k": 1}, {"q": "b\u2028", "k": 2}]
COCO = {
    "info": {},
    "licenses": [{"id": 1}],
    "images": [{"id": 9, "file_name": "a.jpg"}, {"id": 4, "file_name": "b.jpg"}],
    "annotations": [
        {"id": 1, "image_id": 4, "caption": "a dog"},
        {"id": 2, "image_id": 9, "caption": "a cat"},
        {"id": 3, "image_id": 4, "caption": "a pup"},
    ],
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("json") / "table.json"

    def read(content):
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return read_sheet(path, ["q", "k"])

    return read


@pytest.mark.parametrize(
    "content",
    [
        "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps(ROWS, indent=2),
        {"version": 2, "data": ROWS},
        {"q": ["a", "b\u2028"], "k": [1, 2]},
        {"q": {"0": "a", "1": "b\u2028"}, "k": {"1": 2, "0": 1}},
        [["a", 1], ["b\u2028", 2]],
        '["a", 1]\n["b\u2028", 2]',
    ],
)
def test_layouts(read, content):
    sheet = read(content)
    assert [sheet.cells(sheet.find(at)) for at in (0, 1)] == [["a", "b\u2028"], [1, 2]]


def test_coco_captions(read):
    sheet = read(COCO)
    assert sheet.cells("image") == sheet.cells("file_name") == ["b.jpg", "a.jpg", "b.jpg"]
    assert sheet.cells("caption") == ["a dog", "a cat", "a pup"]


def test_karpathys_splits(read):
    image = {"filepath": "val", "filename": "a.jpg", "split": "restval"}
    sheet = read({"images": [image | {"sentences": [{"raw": "A dog."}, {"raw": "A pup."}]}]})
    assert [sheet.cells(name)[1] for name in sheet.headings] == ["val/a.jpg", "A pup.", "train"]


def test_squad(read):
    questions = [
        {"id": "1", "question": "Who?", "answers": [{"text": "She", "answer_start": 0}]},
        {"id": "2", "question": "Why?", "answers": [], "is_impossible": True},
        {"id": "3", "question": "How?", "answers": [{"text": "ran"}], "is_impossible": False},
    ]
    article = {"title": "T", "paragraphs": [{"context": "She ran.", "qas": questions}]}
    sheet = read(json.dumps({"version": "v2.0", "data": [article]}, indent=1))
    assert sheet.cells("question") == ["Who?", "How?"]
    assert (sheet.cells("context"), sheet.cells("answer")) == (["She ran."] * 2, ["She", "ran"])
    assert "Left out 1 questions" in sheet.warnings[0]


def test_half_an_emoji_is_named(read):
    sheet = read('{"q": "\\ud83d\\ude42"}\n\n{"q": ["cut \\ud83d"]}')
    assert sheet.cells("q") == ["🙂", ["cut \ufffd"]]
    assert "line 3 holds half a character" in sheet.warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (COCO | {"annotations": [{"image_id": 4, "bbox": []}]}, "COCO file without captions"),
        (COCO | {"images": [{"id": 4}]}, "COCO, but an entry lacks 'file_name'"),
        ({"data": [{"paragraphs": [3]}]}, "looks like a file of SQuAD"),
        ('{"q": 1}\n{"q": 2\n{"q": 3}', "Line 2 .* is not JSON"),
        ('[\n{"q": 1},\n{"q" 2}]', "line 3 column"),
        pytest.param('{"q": ' + "9" * 5000 + "}", "Line 1 .* is not JSON", id="long number"),
        pytest.param('{}\n{"q": ' + "[" * 100 + "]" * 100 + "}", "Line 2 .* 100 deep", id="deep"),
        pytest.param("[" * 100_000, "100 deep", id="endless"),
    ],
)
def test_mistakes(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


KEYS = st.sampled_from(["images", "annotations", "caption", "id", "data", "paragraphs", "qas"])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.none() | st.integers(), lambda x: st.lists(x) | st.dictionaries(KEYS, x), max_leaves=8
    )
)
def test_any_value_gives_a_table_or_a_message(read, value):
    try:
        sheet = read(value)
    except UserError as error:
        assert "table.json" in str(error)
    else:
        assert all(len(sheet.cells(name)) == len(sheet.places) for name in sheet.headings)
