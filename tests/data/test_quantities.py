"""Numbers and times as people and spreadsheets write them."""

import math
from datetime import UTC, datetime

import pytest

from contrastive.data.tables.cells import BadCell
from contrastive.data.tables.formats import read_sheet
from contrastive.data.tables.quantities import as_numbers, as_times

FRIDAY = datetime(2023, 1, 13, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2"],
        ["1.234,5", "-2,0"],
        ["1 234,5", "\u22122"],
        ["1'234.50", "2-"],
        ["$1,234.50", "($2.00)"],
        ["1.234,50 €", "-2 €"],
        ["USD 1,234.5", "-$2"],
        ["1234.5 kg", "-2kg"],
        ["1.2345E+03", "-.2e1"],
        ["1234\uff0e\uff15", "-2\0"],
    ],
)
def test_spellings_of_numbers(cells):
    assert as_numbers(cells) == [1234.5, -2]


def test_groups_gaps_and_words():
    assert (
        as_numbers(["1.234.567", "1.200"]) == as_numbers(["12,34,567", "1,200"]) == [1234567, 1200]
    )
    assert all(map(math.isnan, as_numbers(["", "None", "n/a", "\\N", "#DIV/0!", "."])))
    assert as_numbers(["5", "10k", "1 2", "5+", "1.2.3", "inf", "1_0"]) == [5, *[None] * 6]
    assert as_numbers(["a", "b", "1,234"]) == [None] * 3


@pytest.mark.parametrize(
    ("text", "prices"),
    [
        ("a;b\n1.200;6,82\n45.000;4,60\n", [1200, 45000]),
        ("a\tb\n1.200\t6,82\n45.000\t4,60\n", [1200, 45000]),
        ("a;b\n1,200;6,82\n45,000;4,60\n", [1.2, 45]),
        ("a;b\n1.200;6.82\n45.000;4.60\n", [1.2, 45]),
        ('a,b\n"1,200",6.82\n"45,000",4.60\n', [1200, 45000]),
        ("a,b\n1.200,x\n45.000,y\n", [1.2, 45]),
        ("a;b\n1.200;x\n45.000;y\n", None),
        ("a,b\n1.200,x\n950,y\n", None),
        ('a,b\n"1,200",x\n2,y\n', None),
        ("a;b\n0.5;x\n0,5;y\n", None),
    ],
)
def test_the_whole_file_says_what_a_point_means(tmp_path, text, prices):
    (tmp_path / "t.csv").write_text(text)
    sheet = read_sheet(tmp_path / "t.csv", ["a"])
    if prices:
        assert as_numbers(sheet.cells("a"), sheet.decimal_mark) == prices
    else:
        with pytest.raises(BadCell, match="decimals or thousands"):
            as_numbers(sheet.cells("a"), sheet.decimal_mark)


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        ("2023-01-13 00:00:00 UTC", 0),
        ("2023.01.13", 0),
        ("2023.01.13 06:30", 6.5),
        ("2023/01/13 06:00:00 +0200", 4),
        ("2023-01-13 06:00:00.000000000 -01:30", 7.5),
        ("13/Jan/2023:06:00:00 +0000", 6),
        ("Jan 13, 2023, 12:30 AM", 0.5),
        ("Fri, 13 Jan 2023 06:00:00 GMT", 6),
        ("Fri Jan 13 06:00:00 PST 2023", 14),
    ],
)
def test_spellings_of_times(cell, hours):
    assert as_times([cell]) == [FRIDAY + 3600 * hours]


def test_durations_and_clocks():
    assert as_times(["0 days 00:00:01.500000", "1 day, 0:01:00"]) == [1.5, 86_460]
    with pytest.raises(BadCell, match="next day"):
        as_times(["23:59:59", "00:00:01"])
