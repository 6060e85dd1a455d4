"""Parsing quantities from form fields."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge import InputError
from pigbridge.web.form_fields import LENGTH_UNITS, parse_quantity


def parse_height(text):
    return parse_quantity("height", text, LENGTH_UNITS, 1, 20)


@pytest.mark.parametrize(
    ("text", "expected_m"), [("3 m", 3), ("3,2", 3.2), (" 3.2m ", 3.2), ("350 cm", 3.5), ("10 ft", 3.048), ("", None)]
)
def test_length_accepts_units_and_decimal_comma(text, expected_m):
    assert parse_height(text) == expected_m


@st.composite
def draw_valid_height(draw):
    """Draw a height from 1 to 20 m, as text in one of several notations and as metres."""
    height_cm = draw(st.integers(100, 2000))
    amount, unit = draw(
        st.sampled_from([(height_cm / 100, ""), (height_cm / 100, "m"), (height_cm, "cm"), (height_cm * 10, "mm")])
    )
    decimal_separator, space = draw(st.sampled_from(".,")), draw(st.sampled_from(["", " "]))
    return f"{amount:g}{space}{unit}".replace(".", decimal_separator), height_cm / 100


@given(st.one_of(draw_valid_height(), st.tuples(st.text(max_size=12), st.none())))
def test_valid_length_is_parsed_and_other_text_is_in_range_or_rejected(case):
    text, expected_m = case
    try:
        height_m = parse_height(text)
    except InputError as error:
        assert expected_m is None
        assert error.field == "height"
    else:
        assert 1 <= height_m <= 20 if text.strip() else height_m is None
        assert expected_m in (None, height_m)
