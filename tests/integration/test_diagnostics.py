"""Diagnostics in the public outputs."""

import json

import pytest
from markupsafe import escape

import pigbridge
from pigbridge.diagnostics import BATCH_QUESTION_CODES, DiagnosticCode, Severity, format_batch_question
from tests.helpers.diagnostics import list_codes
from tests.helpers.identity_scenarios import WEANERS
from tests.helpers.web_server import WebClient

QUESTION_DAY = "2027-01-04"
UNMATCHED_CORRECTION = f"{QUESTION_DAY} 11:00:00,is,1,10,10"


@pytest.fixture
def results(pen_harness):
    """Results whose last day has a batch question and an unused correction, which are both stored."""
    pen_harness.add_daily_videos([0, 1], duration_s=30)
    pen_harness.add_daily_videos([2], WEANERS, duration_s=30)
    pen_harness.write_sheet("events", UNMATCHED_CORRECTION)
    return pen_harness.run()


def test_records_and_text_agree_in_results_status_and_json(results, run_cli):
    status = pigbridge.status(results.out)
    assert all(isinstance(diagnostic, pigbridge.Diagnostic) for diagnostic in results.diagnostics)
    assert results.notes == [diagnostic.message for diagnostic in results.diagnostics]
    assert status.problems == [diagnostic.message for diagnostic in status.diagnostics]
    assert list_codes(status) == [DiagnosticCode.CORRECTION_WITHOUT_DETECTION, DiagnosticCode.POSSIBLE_NEW_BATCH]
    assert {diagnostic.severity for diagnostic in status.diagnostics} == {Severity.WARNING}
    for command, text_key, expected in (("report", "notes", results), ("status", "problems", status)):
        output = json.loads(run_cli(command, results.out, "--json").stdout.splitlines()[-1])
        assert output["diagnostics"] == [diagnostic.to_dict() for diagnostic in expected.diagnostics]
        assert output[text_key] == [diagnostic.message for diagnostic in expected.diagnostics]


def test_run_prepends_its_diagnostics_to_records_and_text(results, pen_harness):
    rerun = pen_harness.run(pen_harness.add_video(day=3, duration_s=10))
    assert list_codes(rerun)[0] == DiagnosticCode.EARLIER_VIDEOS_INCLUDED
    assert rerun.diagnostics[0].parameters["video_count"] == 3
    assert rerun.notes == [diagnostic.message for diagnostic in rerun.diagnostics]


def test_batch_question_is_shown_until_it_is_answered(results, pen_harness):
    question = pigbridge.status(results.out).diagnostics[-1]
    assert f"{escape(format_batch_question(question))}</p>" in WebClient(results.out).get_page("batch").text
    pen_harness.write_sheet("events", UNMATCHED_CORRECTION, f"{QUESTION_DAY},same batch,,,")
    assert not set(list_codes(pen_harness.report())) & BATCH_QUESTION_CODES
