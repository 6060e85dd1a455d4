"""Writes CSV sheets and checks the errors from reading them."""

import re

from pigbridge.diagnostics import DiagnosticCode
from tests.helpers.diagnostics import list_codes


def write_csv_sheet(directory, text):
    path = directory / "sheet.csv"
    path.write_text(text)
    return path


def assert_single_row_error(row_errors, row, cause_pattern):
    assert list_codes(row_errors) == [DiagnosticCode.SHEET_ROW_SKIPPED]
    assert row_errors[0].parameters["location"] == f"sheet.csv, row {row}"
    assert re.search(cause_pattern, row_errors[0].parameters["reason"])
