"""Reading weigh sheets in the formats that farms and spreadsheet programs produce."""

from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge import InputError
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.pen.column_mapping import ReadOptions
from pigbridge.pen.weigh_sheet import read_weights
from tests.helpers.diagnostics import list_codes
from tests.helpers.sheet_files import assert_single_row_error, write_csv_sheet

STANDARD_CSV = "date,pig,weight_kg\n2027-01-14,,61.5\n2027-01-03,4,58.2\n"
EXPECTED_ROWS = [(date(2027, 1, 14), None, 61.5), (date(2027, 1, 3), "4", 58.2)]


def read_rows(path):
    """Return the weights as (day, pig, weight_kg), and the row errors."""
    weights, row_errors = read_weights(path)
    return [(weight.day, weight.pig_label, round(weight.weight_kg, 1)) for weight in weights], row_errors


@pytest.fixture
def parse_sheet(tmp_path):
    """A function that parses CSV text, in which @ stands for a date, to the weights by pig and the row errors."""

    def parse_text(text, encoding="utf-8", **options):
        (tmp_path / "w.csv").write_bytes(text.replace("@", "2027-01-02").encode(encoding))
        weights, row_errors = read_weights(tmp_path / "w.csv", ReadOptions(**options))
        return {weight.pig_label: round(weight.weight_kg, 1) for weight in weights}, row_errors

    return parse_text


@pytest.mark.parametrize(
    "text",
    [
        STANDARD_CSV,
        (
            "\ufeffPen 3, weighed by the gate\r\n\r\nDATE;Pig ID;Weight (kg)\r\n14.01.2027;mean;61,5\r\n;;\r\n"
            "03.01.2027;4;58,2\r\n"
        ),
        "Weight [lb]\tPig\tDate\n135.6\t\t01/14/2027\n128.3\t4\t01/03/2027\n",
        'date,pig,weight,note\n14/01/2027,,"61,5 kg",dry\n03/01/2027, 4 ,58.2,\n03/01/2027,5,,missed\n',
        "date,pig,weight_kg\n14 Jan 2027,,61.5\n2027/01/03 09:30,4,58.2\n",
    ],
)
def test_csv_dialects_give_same_weights(tmp_path, text):
    (tmp_path / "weights.csv").write_bytes(text.encode())
    assert read_rows(tmp_path / "weights.csv") == (EXPECTED_ROWS, [])


def test_workbook_gives_same_weights_as_csv(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (
        ["Pen 3"],
        [],
        ["Date", "Pig", "Weight kg"],
        [datetime(2027, 1, 14), None, 61.5],
        [datetime(2027, 1, 3), 4, 58.2],
    ):
        workbook.active.append(row)
    workbook.save(tmp_path / "weights.xlsx")
    assert read_rows(tmp_path / "weights.xlsx") == (EXPECTED_ROWS, [])


@pytest.mark.parametrize(
    ("text", "expected_weights"),
    [
        *[
            (f"Date,{heading},Weight (kg)\n@,Bella,48", {"Bella": 48})
            for heading in ("Name", "RFID", "EID", "Ear no.", "EarTag")
        ],
        ("Date,Pen ID,Mean weight (kg)\n@,1,60", {None: 60}),
        ("Date,Pig count,Average weight (kg)\n@,5,60", {None: 60}),
        ("Date,Head,Total weight (kg)\n@,5,300", {None: 60}),
        ('Date,No. of pigs,Total lbs\n@,10,"1,322.8"', {None: 60}),
        ('Date,Head,Total weight (kg)\n@,20,"1,200"', {None: 60}),
        ("Date;Pig;Weight (g)\n@;1;60.500", {"1": 60.5}),
        ("Date;Pig;Weight (kg)\n@;1;60.500\n@;2;1,200", {"1": 60.5, "2": 1.2}),
        ("WeighDate,AnimalId,WeightLbs\n@,1,105.8", {"1": 48}),
        ("Date,Head,Total weight,Avg weight\n@,5,300,60", {None: 60}),
        ("Date,Pen ID,Pig ID,Weight\n@,5,1,48", {"1": 48}),
        ("Date,Pig,Weight,Unit\n@,1,105.8,lb\n@,2,54,KG", {"1": 48, "2": 54}),
        ("Date,Pig,Weight\n,,(lbs)\n@,1,105.8", {"1": 48}),
        ("Date,Birth date,Pig,Birth weight,Live weight (g)\n@,2026-12-01,1,1.4,8200", {"1": 8.2}),
        ("Pig,Date,Weight\n#22,@,54\n# 23,@,55", {"#22": 54}),
        ("sep=;\ndate;pig;weight_kg\n@;1.0;48,0", {"1": 48}),
        ("date,pig,weight_kg\n@,1,48\n@,5,72\nAverage,,60\n@,Total,120\n,Sum:,120", {"1": 48, "5": 72}),
    ],
)
def test_standard_headings_are_recognized(parse_sheet, text, expected_weights):
    assert parse_sheet(text) == (expected_weights, [])


@pytest.mark.parametrize(
    ("text", "explicit_headings", "expected_weights"),
    [
        ("Date,Number,Weight\n@,5,48", {"pig": "Number"}, {"5": 48}),
        ("Date,Pigs,Weight\n@,5,300", {"count": "pigs", "total_kg": "weight"}, {None: 60}),
        ("Date,Pig count,Weight\n@,5,60", {"mean_kg": "Weight"}, {None: 60}),
        ("Date,Total weight\n@,300", {"mean_lb": "Total weight"}, {None: 136.1}),
        ("Date,Animal,Average weight\n@,5,60", {"weight_kg": "Average weight"}, {"5": 60}),
        ("Date,Name,RFID,kg\n@,Jo,77,60", {"pig": "RFID"}, {"77": 60}),
        ("Weights in lbs\nDate,Pig,Weight\n@,1,105.8", {"weight_lb": "Weight"}, {"1": 48}),
        ("Dato;Nr;Vægt\n@;1;48", {"date": "Dato", "pig": "Nr", "weight_kg": "Vægt"}, {"1": 48}),
    ],
)
def test_ambiguous_headings_need_explicit_mapping(parse_sheet, text, explicit_headings, expected_weights):
    with pytest.raises(InputError, match=r'Its columns are: "Dat.*in the pen file'):
        parse_sheet(text)
    assert parse_sheet(text, explicit_headings=explicit_headings) == (expected_weights, [])


@pytest.mark.parametrize(
    ("text", "cause"), [("pig,kg\n4,60\n", "no header row"), ("date,kg,weight kg\n", "could be the weight")]
)
def test_sheet_without_usable_header_is_rejected(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_weights(write_csv_sheet(tmp_path, text))


def test_sheet_with_several_pens_needs_pen_name(parse_sheet):
    text = "Date,Pen,Pig,kg\n@,3,1,48\n@,4,1,90"
    with pytest.raises(InputError, match="several pens: 3, 4"):
        parse_sheet(text)
    assert parse_sheet(text, pen_name="Pen 3") == ({"1": 48}, [])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding_is_detected(parse_sheet, encoding):
    assert parse_sheet("date\tpig\tkg\r\n@\tSøren\t48,0\r\n", encoding) == ({"Søren": 48}, [])


@pytest.mark.parametrize("name", ["Dot \U0001f469\u200d\U0001f52c \u2705", "厉净激焙", "Свинка"])
def test_utf8_is_not_mistaken_for_another_encoding(parse_sheet, name):
    assert parse_sheet(f"date,pig,kg\n@,{name},48") == ({name: 48}, [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("03/04/2027,5,60", "could be 3 April or 4 March"),
        ("March,5,60", "not a complete date"),
        ("2027-01-04,5,6100", "not the weight of a pig"),
        ("2027-01-04,5,sixty", "not a number"),
        ("2027-01-04,5,60,5", "more cells"),
        ('2027-01-04,5,"60 or so', "not a number"),
        ("0001-01-01,5,60", "year"),
    ],
)
def test_invalid_row_is_rejected_and_other_rows_are_kept(tmp_path, row, cause):
    rows, row_errors = read_rows(write_csv_sheet(tmp_path, STANDARD_CSV.replace("61.5\n", f"61.5\n{row}\n")))
    assert rows == EXPECTED_ROWS
    assert_single_row_error(row_errors, 3, cause)


def test_impossible_date_does_not_affect_day_month_order(tmp_path):
    path = write_csv_sheet(tmp_path, "date,pig,kg\n14/01/2027,,61.5\n03/01/2027,4,58.2\n03/41/2027,5,60\n")
    rows, row_errors = read_rows(path)
    assert rows == EXPECTED_ROWS
    assert_single_row_error(row_errors, 4, "not a complete date")


def test_duplicate_weights_are_merged_and_conflicting_weights_are_rejected(tmp_path):
    assert read_rows(write_csv_sheet(tmp_path, STANDARD_CSV + "2027-01-03,4,58.2")) == (EXPECTED_ROWS, [])
    rows, row_errors = read_rows(write_csv_sheet(tmp_path, STANDARD_CSV + "2027-01-03,4,70"))
    assert rows == EXPECTED_ROWS[:1]
    assert list_codes(row_errors) == [DiagnosticCode.SCALE_WEIGHT_CONFLICT] * 2
    assert [error.parameters for error in row_errors] == [
        {"location": "sheet.csv, row 3", "pig": "4", "day": "2027-01-03", "other_location": "row 4"},
        {"location": "sheet.csv, row 4", "pig": "4", "day": "2027-01-03", "other_location": "row 3"},
    ]


@given(
    noise=st.text('0123456789,;./-" \nkg', max_size=40),
    day=st.dates(date(2000, 1, 1), date(2060, 1, 1)),
    weight_kg=st.integers(5, 4500).map(lambda tenths: tenths / 10),
)
def test_random_rows_are_parsed_or_reported_and_valid_row_after_them_is_kept(tmp_path, noise, day, weight_kg):
    rows, row_errors = read_rows(write_csv_sheet(tmp_path, f"{STANDARD_CSV}{noise}\n{day},Bella,{weight_kg}"))
    assert rows[-1] == (day, "Bella", weight_kg)
    assert all(0.5 <= row_weight_kg <= 450 for _, _, row_weight_kg in rows)
    assert all(error.parameters["location"].startswith("sheet.csv, row ") for error in row_errors)
    assert len(rows) + len(row_errors) >= len(EXPECTED_ROWS) + 1
