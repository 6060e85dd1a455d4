"""Reading the events file."""

from datetime import UTC, date, datetime, time

import openpyxl
import pytest

from pigbridge.pen.column_mapping import ReadOptions
from pigbridge.pen.events import Event, IdentityCorrection, read_events
from tests.helpers.sheet_files import assert_single_row_error, write_csv_sheet

EVENT_TIME_S = datetime(2027, 1, 2, 8, 0, 3, tzinfo=UTC).timestamp()


def test_workbook_date_and_time_cells_are_combined(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Date", "Time (local)", "Event", "Pig"])
    workbook.active.append([date(2027, 1, 2), time(8, 0, 3), "left", 2])
    workbook.save(tmp_path / "events.xlsx")
    expected = Event(EVENT_TIME_S, date(2027, 1, 2), "left", "2", None, "events.xlsx, row 2")
    assert read_events(tmp_path / "events.xlsx", ReadOptions()) == ([], [expected], [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2027-01-02,sold,2,,,", "not an event"),
        ("2027-01-02,left,,,,", "which pig"),
        ("2027-01-02 08:00:00,is,2,100,,", "needs x_px and y_px"),
        ("2027-01-02 08:00:00,is,2,left,top,", "not a number"),
        ("2027-01-02 08:00:00,is,2,1e999,5,", "too large"),
        ("2027-01-02,is,2,100,50,", "no time of day"),
        *[(f"2027-01-02,joined,,,,{count}", "whole number from 0 to 300") for count in (-1, 2.5, 301)],
    ],
)
def test_invalid_event_is_rejected_and_other_rows_are_kept(tmp_path, row, cause):
    valid_rows = "2027-01-09,new batch,,,,12\n2027-01-05,same batch,,,,\n2027-01-02 08:00:03,is,2,100,50,\n"
    path = write_csv_sheet(tmp_path, f"time,event,pig,x_px,y_px,count\n{row}\n{valid_rows}")
    corrections, events, row_errors = read_events(path, ReadOptions())
    assert corrections == [IdentityCorrection(EVENT_TIME_S, "2", (100, 50), "sheet.csv, row 5")]
    assert [(event.kind, event.head_count) for event in events] == [("new batch", 12), ("same batch", None)]
    assert_single_row_error(row_errors, 2, cause)
