"""Workbooks and Parquet files."""

from datetime import UTC, datetime

import pandas as pd
import pytest
import xlsxwriter

from contrastive.data.tables.formats import read_sheet
from contrastive.data.tables.quantities import as_times
from contrastive.errors import UserError

ROWS = [["id", "text"], [7, "a\nb"], [], ["007", 1.234]]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows, 1):
                sheet.write_row(number, 2, row)
            if name == "hidden":
                sheet.hide()
            if name == "merged":
                sheet.merge_range(2, 2, 3, 2, "both")
    return path


@pytest.mark.parametrize("wanted", [["id", "text"], [0, 1], []])
def test_a_workbook_is_read_as_its_text_would_be(tmp_path, wanted):
    path = workbook(tmp_path / "t.XLSX", empty=[], data=[["A title"], *ROWS], hidden=ROWS)
    sheet = read_sheet(path, wanted)
    assert (sheet.cells("id"), sheet.cells("text")) == (["7", "007"], ["a\nb", "1.234"])
    assert (sheet.unit, sheet.places) == ("row", [4, 6])


def test_the_headings_choose_the_sheet(tmp_path):
    path = workbook(tmp_path / "t.xlsx", notes=[["Read me"]], data=ROWS)
    assert read_sheet(path, ["text"]).cells("id") == ["7", "007"]
    with pytest.raises(UserError, match="any of the sheets train, test"):
        read_sheet(workbook(path, train=ROWS, test=ROWS), ["text"])


def test_dates_merged_cells_and_long_numbers(tmp_path):
    rows = [["group", "day", "id"], [None, datetime(2024, 2, 1), 12e14], [None, None, 3]]
    sheet = read_sheet(workbook(tmp_path / "t.xlsx", merged=rows), ["group"])
    assert sheet.cells("group") == ["both", "both"]
    assert as_times(sheet.cells("day")[:1]) == [datetime(2024, 2, 1, tzinfo=UTC).timestamp()]
    assert sheet.cells("id") == ["1.20000000000000E+15", "3"]


def test_a_damaged_workbook(tmp_path):
    path = workbook(tmp_path / "t.xlsx", data=ROWS)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UserError, match="as a workbook"):
        read_sheet(path, [])


def test_parquet_from_pandas_has_no_row_index_and_has_durations(tmp_path):
    frame = pd.DataFrame({"x": [1, None, 3, 4], "after": pd.to_timedelta([0, 1, 1500, 2000], "ms")})
    frame.dropna().to_parquet(tmp_path / "t.parquet")
    sheet = read_sheet(tmp_path / "t.parquet", [])
    assert (sheet.headings, sheet.cells("after")) == (["x", "after"], [0, 1.5, 2])
