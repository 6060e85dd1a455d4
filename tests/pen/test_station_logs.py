"""Reading the logs of RFID readers and of feeder and drinker stations."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge import InputError, Pen
from pigbridge.pen.column_mapping import ReadOptions
from pigbridge.pen.sheet_loader import load_sheets
from pigbridge.pen.station_logs import Visit, read_station_log
from tests.helpers.sheet_files import assert_single_row_error, write_csv_sheet

PARIS = ZoneInfo("Europe/Paris")
READ_TIME_S = datetime(2027, 1, 2, 8, 0, 3, tzinfo=UTC).timestamp()
ORIGIN_S = datetime(2027, 1, 2, 8, 30, tzinfo=PARIS).timestamp()


def parse_rfid_log(directory, text):
    """Parse CSV text in UTC with "feeder" as the default zone. Return the visits and the row errors."""
    log = read_station_log(write_csv_sheet(directory, text), ReadOptions(), ["feeder"], default_zone="feeder")
    return log.visits, log.row_errors


def parse_feeder_log(directory, text):
    """Parse CSV text in Paris time. Return each (entry_s, exit_s, tag) relative to `ORIGIN_S`, and the row errors."""
    log = read_station_log(write_csv_sheet(directory, text), ReadOptions(PARIS), ["feeder"], "feeder")
    return [(visit.entry_s - ORIGIN_S, visit.exit_s - ORIGIN_S, visit.tag) for visit in log.visits], log.row_errors


@pytest.mark.parametrize(
    "text",
    [
        "time,tag\n2027-01-02 08:00:03,A7\n",
        "Date,Time,Tag\n2027-01-02,08:00:03,A7\n",
        "Tag;Read time;Read date\nA7;8:00:03;02.01.2027\n",
        "Date,Time,Tag\n2027-01-02,2027-01-02 08:00:03,A7\n",
    ],
)
def test_date_and_time_may_be_one_column_or_two(tmp_path, text):
    assert parse_rfid_log(tmp_path, text) == ([Visit(READ_TIME_S, READ_TIME_S, "A7", "feeder")], [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2027-01-02 08:00:00,,", "tag is missing"),
        ("2027-01-02 08:00:00,2.08E+14,", "rounded the tag"),
        ("2027-01-02 08:00:00,A7,gate", 'no zone "gate"'),
        ("2027-01-02,A7,", "no time of day"),
        ("08:00:00,A7,", "not a complete date"),
    ],
)
def test_invalid_rfid_read_is_rejected_and_other_rows_are_kept(tmp_path, row, cause):
    visits, row_errors = parse_rfid_log(tmp_path, f"time,tag,zone\n{row}\n2027-01-02 08:00:03,A7,\n")
    assert visits == [Visit(READ_TIME_S, READ_TIME_S, "A7", "feeder")]
    assert_single_row_error(row_errors, 2, cause)


@pytest.mark.parametrize(
    ("text", "expected_times_s"),
    [
        ("Date,Start time,End time,RFID\n2027-01-02,08:30:00,08:30:41,7", (0, 41)),
        ("Date,Time in,Time out,Animal\n2027-01-01,23:59:50,00:00:10,7", (-30610, -30590)),
        ("End date,Entry,Exit,Tag\n2027-01-02,23:59:50,00:00:10,7", (-30610, -30590)),
        ("Start,Duration (s),Responder\n2027-01-02 08:30:00,41,7", (0, 41)),
        ("Time (UTC),Tag\n2027-01-02 07:30:00,7\n2027-01-02 07:30:09,0\n2027-01-02 07:31:00,FILLING", (0, 0)),
    ],
)
def test_common_export_formats_give_visits(tmp_path, text, expected_times_s):
    assert parse_feeder_log(tmp_path, text) == ([(*expected_times_s, "7")], [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        *((f"2027-01-02 08:30:00,,{tag}", "rounded the tag") for tag in ("2.08E+14", '"2,08E+14"', "208000000000000")),
        ("2027-01-02 08:30,,A", "no seconds"),
        ("2027-01-02 08:30:00,,#REF!", "names no pig"),
        ("46389.3542,,A", "Format that column as dates"),
        ("2027-01-02 08:30:00 CST,,A", "not a time zone of Europe/Paris"),
        ("2027-01-02 08:30:09,08:30:00,A", "exit is before its entry"),
    ],
)
def test_invalid_visit_is_reported(tmp_path, row, cause):
    visits, row_errors = parse_feeder_log(tmp_path, f"entry,exit,tag\n{row}")
    assert visits == []
    assert_single_row_error(row_errors, 2, cause)


@given(noise=st.text("0123456789,:./-+ \nTGMap", max_size=60), duration_s=st.integers(0, 1799))
def test_random_rows_are_parsed_or_reported_and_valid_visits_are_kept(tmp_path, noise, duration_s):
    last_row = f"2027-01-02 08:30:00,08:{30 + duration_s // 60}:{duration_s % 60:02},B"
    text = f"entry,exit,tag\n2027-01-02 08:30:00,08:30:09,A\n2027-01-02 {noise}\n{last_row}"
    visits, row_errors = parse_feeder_log(tmp_path, text)
    assert (0, 9, "A") in visits
    assert (0, duration_s, "B") in visits
    assert all(error.parameters["location"].startswith("sheet.csv, row ") for error in row_errors)


def test_unknown_headings_error_suggests_column_keys(tmp_path):
    with pytest.raises(InputError, match=r'"debut", "fin", "rfid".*entry = "\.\.\.", exit = '):
        parse_feeder_log(tmp_path, "debut,fin,rfid\n2027-01-02 08:30:00,2027-01-02 08:30:09,7")


def test_log_truncated_to_minutes_is_rejected(tmp_path):
    rows = "".join(f"2027-01-02 08:{minute:02}:00,A\n" for minute in range(30))
    with pytest.raises(InputError, match="lost its seconds"):
        parse_feeder_log(tmp_path, f"time,tag\n{rows}")


def test_real_feeder_and_drinker_logs_load_together(data_directory, tmp_path):
    (tmp_path / "pen.toml").write_text(f"""
        timezone = "UTC"
        [[stations]]
        file = '{data_directory.absolute() / "unmarked-pen/feeder_visits.xlsx"}'
        zone = "trough"
        columns = {{ exit_date = "Date_fin", entry = "Tdebut", exit = "Tfin" }}
        [[stations]]
        file = '{data_directory.absolute() / "unmarked-pen/drinker_visits.csv"}'
        zone = "drinker"
        columns = {{ entry = "debut", exit = "fin" }}
        [camera]
        size_px = [1280, 720]
        [zones_px]
        trough = [[590, 20], [690, 20], [690, 110], [590, 110]]
        drinker = [[0, 0], [40, 0], [40, 40]]""")
    sheets = load_sheets(Pen.load(tmp_path / "pen.toml"), ZoneInfo("UTC"))
    feeder_visits, drinker_visits = (sheets.visits.visits_by_zone[zone] for zone in ("trough", "drinker"))
    first_entry_s = datetime(2020, 5, 12, 10, 28, 15, tzinfo=UTC).timestamp()
    assert sheets.read_errors + sheets.row_errors == []
    assert feeder_visits[0] == (first_entry_s, first_entry_s + 41, "7406487", "trough")
    assert (len(feeder_visits), len(drinker_visits)) == (26813, 33162)
    assert {visit.tag for visit in drinker_visits} < {visit.tag for visit in feeder_visits}
