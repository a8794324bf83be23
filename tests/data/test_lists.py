import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrastive.data.tables.lists import parse_list

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ('["a b", "c d"]', ["a b", "c d"]),
        ("['a b' 'c d']", ["a b", "c d"]),
        ("['a', \"it's\"\n, u'b',]", ["a", "it's", "b"]),
        (" [ 2 -3] ", [2, -3]),
        ("[1.e-01 2.\n .5]", [0.1, 2.0, 0.5]),
        ("[0.5; 1]", [0.5, 1]),
        ("[0,49; -0,58;1]", [0.49, -0.58, 1]),
        ("[0,49]", [0, 49]),
        ("('a', 'b')", ["a", "b"]),
        ("('a',)", ["a"]),
        ("{3, 4}", [3, 4]),
        ("[007, 8]", ["007", 8]),
        ("[np.float32(0.5), np.int64(2), np.str_('a'), np.True_]", [0.5, 2, "a", True]),
        ("[101, 102, None]", [101, 102, None]),
        ("[[1 2]\n [3 4]]", [[1, 2], [3, 4]]),
        ("[array([1., 2.], dtype=float32)\n array([3., 4.], dtype=float32)]", [[1, 2], [3, 4]]),
        ("tensor([1., 2.], device='cuda:0')", [1, 2]),
        ("['wait...', 'no']", ["wait...", "no"]),
        ("[]", []),
        ([1, "a"], [1, "a"]),
    ],
)
def test_spellings(cell, items):
    assert parse_list(cell) == items


@pytest.mark.parametrize(
    "cell",
    [
        *("[deleted]", "[...]", "[1] and [2]", "[1] [2]", "[2020-01-02]", "[1-2]", "(1)", "["),
        *("[1, 2)", "[1,,2]", "[1.2.3]", "(a, b)", '{"a": 1}', "", None, 3),
        pytest.param("[" + "101, " * 50_000 + "word]", id="numbers, then a word"),
    ],
)
def test_what_is_no_list(cell):
    assert parse_list(cell) is None


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (str(np.arange(2000)), "shortened"),
        ("[101, 102, ..., 124, None]", "shortened"),
        ("[0.5, 0.25, 0.1", "shortened"),
        ("[0,49, 0,58]", "mark decimals"),
        ("[1.234,5; 6]", "mark decimals"),
        ("[1,5 2,5]", "commas and by spaces"),
        ("['a' 'b', 'c']", "commas and by spaces"),
        ("[{'text': 'a'}]", "dicts"),
        (r"['C:\Users']", "backslash"),
        pytest.param("[" * 101 + "]" * 101, "nested", id="deep"),
        pytest.param("[" * 100_000, "nested", id="endless"),
    ],
)
def test_lists_that_cannot_be_trusted(cell, message):
    with pytest.raises(ValueError, match=message):
        parse_list(cell)


@seeded
@given(
    st.lists(st.text("ab ,.'\"\\[]\né🙂", max_size=9), max_size=20)
    | st.lists(st.integers(-999, 999))
)
def test_every_writer_is_read_back(items):
    array = np.array(items)
    for cell in (
        json.dumps(items),
        str(items),
        str(array),
        repr(array),
        str(list(array)),
        str(tuple(items)),
    ):
        assert parse_list(cell) == items
