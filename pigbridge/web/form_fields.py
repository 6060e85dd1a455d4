"""Parsers for form fields. Each raises a `FieldError` whose message is worded to appear beside the field."""

import datetime as dt
import re
import unicodedata

from pigbridge.errors import FieldError
from pigbridge.pen.column_mapping import parse_number

LENGTH_UNITS = {"m|met(er|re)s?": 1.0, "cm": 0.01, "mm": 0.001, "ft|feet|foot|'": 0.3048, 'in|inch(es)?|"': 0.0254}
WEIGHT_UNITS = {"kgs?|kilos?": 1.0, "lbs?|pounds?": 0.45359237}
_MAX_TEXT_LENGTH = 100
_VALID_YEARS = range(2000, 2100)
_CONVERSION_DECIMALS = 3


def parse_text(field: str, text: str) -> str:
    """Return a short printable text in NFC form, with its whitespace collapsed."""
    normalized = " ".join(unicodedata.normalize("NFC", text).split())
    if len(normalized) > _MAX_TEXT_LENGTH or not normalized.replace("\N{ZERO WIDTH JOINER}", "").isprintable():
        raise FieldError(field, f"use at most {_MAX_TEXT_LENGTH} ordinary characters.")
    return normalized


def parse_quantity(field: str, text: str, units: dict[str, float], minimum: float, maximum: float) -> float | None:
    """Parse a number with an optional unit.

    Args:
        field: Field name, for errors.
        text: The field's text, such as "3,2" or "350 cm".
        units: For each unit's regular expression, the factor to the base unit. The base unit comes first, and is
            assumed if `text` has no unit. Empty for a dimensionless number.
        minimum: Inclusive lower bound, in the base unit.
        maximum: Inclusive upper bound, in the base unit.

    Returns:
        The value in the base unit, or None if the field is empty.

    Raises:
        FieldError: If the number or the unit is invalid, or the value is out of range.
    """
    text, base_unit = parse_text(field, text), next(iter(units), "").partition("|")[0].removesuffix("s?")
    if not text:
        return None
    digits = re.sub(r"\D*$", "", text)
    unit = text[len(digits) :].strip(" .,")
    factors = (
        [factor for pattern, factor in units.items() if re.fullmatch(pattern, unit, re.IGNORECASE)] if unit else [1]
    )
    try:
        value = (
            parse_number(digits) if factors[0] == 1 else round(parse_number(digits) * factors[0], _CONVERSION_DECIMALS)
        )
    except (ValueError, IndexError):
        raise FieldError(field, f'"{text}" is not a number{f" of {base_unit}" * bool(base_unit)}.') from None
    if not minimum <= value <= maximum:
        hint = f" If it is centimetres, type {digits} cm." * (
            units is LENGTH_UNITS and minimum <= value / 100 <= maximum
        )
        raise FieldError(
            field, f"it must be from {minimum:g} to {f'{maximum:g} {base_unit}'.strip()}, not {value:g}.{hint}"
        )
    return value


def parse_count(field: str, text: str, maximum: int) -> int | None:
    """Parse an integer from 1 to `maximum`. Return None if the field is empty."""
    value = parse_quantity(field, text, {}, 1, maximum)
    if value and not value.is_integer():
        raise FieldError(field, "it must be a whole number.")
    return int(value) if value else None


def parse_date(field: str, text: str, max_date: dt.date = dt.date.max) -> dt.date:
    """Parse an ISO date that is no later than `max_date`."""
    try:
        value = dt.date.fromisoformat(text)
    except ValueError:
        raise FieldError(field, "give a date, such as 2027-01-30.") from None
    if value.year not in _VALID_YEARS or value > max_date:
        raise FieldError(field, "that day has not come yet." if value > max_date else "that year cannot be right.")
    return value


def parse_time(field: str, text: str) -> dt.time:
    """Parse an ISO time of day, dropping any offset and fraction of a second. An empty field is midnight."""
    try:
        return dt.time.fromisoformat(text or "00:00").replace(tzinfo=None, microsecond=0)
    except ValueError:
        raise FieldError(field, "give a time of day, such as 14:30.") from None
