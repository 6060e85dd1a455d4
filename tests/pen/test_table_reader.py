"""Reading workbooks, and the limits on file size."""

import os
import tracemalloc
import zipfile
from datetime import date
from zoneinfo import ZoneInfo

import openpyxl
import pytest
from openpyxl.styles import Font

from pigbridge import InputError, Pen
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.pen.sheet_loader import load_sheets
from pigbridge.pen.weigh_sheet import read_weights
from tests.helpers.diagnostics import list_codes


def write_workbook(path, *worksheet_rows):
    """Write one worksheet for each list of rows. The last worksheet has a formatted cell in Excel's last row."""
    workbook = openpyxl.Workbook()
    for rows in worksheet_rows:
        worksheet = workbook.create_sheet()
        for row in rows:
            worksheet.append(row)
    worksheet["Z1048576"].font = Font(bold=True)
    workbook.save(path)
    return path


def test_all_worksheets_are_read_despite_formatting_in_last_row(tmp_path):
    valid_sheets = [
        [("date", "pig", "kg"), (date(2027, 1, day), None, weight_kg)] for day, weight_kg in ((2, 60), (16, 80))
    ]
    unrecognized_sheet = [("date", "poids"), (date(2027, 1, 30), 95)]
    path = write_workbook(tmp_path / "w.xlsx", [("Notes",)], unrecognized_sheet, *valid_sheets)
    weights, row_errors = read_weights(path)
    assert [(weight.day.day, weight.weight_kg) for weight in weights] == [(2, 60), (16, 80)]
    assert list_codes(row_errors) == [DiagnosticCode.WORKSHEET_SKIPPED]
    assert "poids" in row_errors[0].parameters["error"]


@pytest.mark.parametrize(
    ("repeated_bytes", "megabytes", "cause"),
    [(b" ", 201, "bytes when unpacked"), (b"<row/>", 9, "rows"), (b"<c/>", 9, "in one row")],
)
def test_oversized_workbook_is_rejected_with_bounded_memory(tmp_path, repeated_bytes, megabytes, cause):
    archive = zipfile.ZipFile(tmp_path / "w.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("xl/worksheets/sheet1.xml", "w") as part:
        for _ in range(megabytes):
            part.write(repeated_bytes * (10**6 // len(repeated_bytes)))
    tracemalloc.start()
    with pytest.raises(InputError, match=f"too large.*{cause}"):
        read_weights(tmp_path / "w.xlsx")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6


def test_oversized_file_and_invalid_workbook_are_reported(tmp_path):
    (tmp_path / "w.csv").touch()
    os.truncate(tmp_path / "w.csv", 201_000_000)
    with zipfile.ZipFile(tmp_path / "w.xlsx", "w") as archive:
        archive.writestr("content.xml", "<a/>")
    zone = ZoneInfo("Europe/Paris")
    assert "too large" in load_sheets(Pen(weights=tmp_path / "w.csv"), zone).read_errors[0]
    assert "not an xlsx workbook" in load_sheets(Pen(rfid=tmp_path / "w.xlsx"), zone).read_errors[0]
