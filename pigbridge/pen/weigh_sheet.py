"""Reads the weigh sheet: scale weights of single pigs, pen means or both."""

import logging
import re
from datetime import date
from pathlib import Path
from typing import NamedTuple

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.pen.column_mapping import (
    DATE_HEADINGS,
    ID_SUFFIX_PATTERN,
    PEN_HEADINGS,
    PIG_HEADINGS,
    TAG_HEADINGS,
    ReadOptions,
    Sheet,
    SheetSchema,
    normalize_heading,
    parse_number,
    parse_pig_label,
    read_sheet,
)
from pigbridge.pen.events import PIG_ID_PREFIX, normalize_pig_title

logger = logging.getLogger(__name__)

MIN_WEIGHT_KG = 0.5
MAX_WEIGHT_KG = 450
_KG_PER_UNIT = {"kg": 1.0, "lb": 0.45359237, "g": 0.001}
_UNIT_PATTERNS = {"kg": "kgs?|kilos?|kilograms?", "lb": "lbs?|pounds?", "g": "g|grams?"}
_WEIGHT = "(pig |animal |scale |individual )?(live ?|body ?)?(weights?|wt|wgt|mass|bw|lw)"
_KIND_PATTERNS = {
    "weight": _WEIGHT,
    "mean": f"(pen )?(mean|average|avg|ave?)( ?(pen )?{_WEIGHT})?|{_WEIGHT} (mean|average|avg|per (pig|head))",
    "total": f"(total|sum)( ?(pen |group )?{_WEIGHT})?|{_WEIGHT} total",
}
_WEIGHT_ROLES = {
    f"{kind}_{unit}": (f"({kind_pattern}) ?(in )?({unit_pattern})" + (f"|{unit_pattern}" if kind == "weight" else ""),)
    for kind, kind_pattern in _KIND_PATTERNS.items()
    for unit, unit_pattern in _UNIT_PATTERNS.items()
} | {kind: (rf"(?=.*(weight|wt|wgt|mass|bw|lw))({kind_pattern})",) for kind, kind_pattern in _KIND_PATTERNS.items()}
"""Heading patterns for roles such as `weight_kg` and `mean`. Of two roles of one kind, the earlier takes precedence. A
role without a unit takes it from the rows."""
WEIGHTS_SCHEMA = SheetSchema(
    heading_patterns=_WEIGHT_ROLES
    | {
        "date": (*DATE_HEADINGS, "weighed( on| at)?|day|datetime|timestamp|time"),
        "pig": (PIG_HEADINGS[0], f"{PIG_HEADINGS[1]}|{TAG_HEADINGS[0]}", "id"),
        "count": ("(pig |head ?|animal )?count|heads?|n|(number|no|nr|num)( of)? (pigs|animals|head)|pigs weighed",),
        "unit": ("(weight )?units?|uom",),
        "pen": PEN_HEADINGS,
    },
    required_roles={"date": ("date",), "weight": tuple(_WEIGHT_ROLES)},
    alternative_example="weight_lb, mean_kg, or total_kg with count",
)
_NON_PIG_HEADING_PATTERN = re.compile(
    "(notes?|comments?|remarks?|time|week|age( days)?|operator|(weighed )?by|farm|barn|room|batch|pen)"
    + ID_SUFFIX_PATTERN
)
"""Headings of columns that cannot identify a pig."""
_PEN_MEAN_LABEL_PATTERN = re.compile(r"(whole )?pen|all( pigs)?|(pen )?(mean|average|avg)|")
_SUMMARY_LABEL_PATTERN = re.compile(r"((grand|sub|pen) ?)?(totals?|sum)|median|count|std ?dev")
_AMBIGUOUS_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
"""A number such as 1,200. Only one interpretation can be in range, since MAX_WEIGHT_KG < 1000 * MIN_WEIGHT_KG."""
_MISSING_VALUES = ("", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none")


class ScaleWeight(NamedTuple):
    """One pig's weight, or the pen's mean weight, on one day."""

    day: date | None
    pig_label: str | None
    """A name, a tag, a number, or a `pig_id` after `PIG_ID_PREFIX`. None for the pen's mean."""
    weight_kg: float
    location: str
    """The row's location, such as "weights.csv, row 3"."""


def read_weights(path: Path, options: ReadOptions | None = None) -> tuple[list[ScaleWeight], list[Diagnostic]]:
    """Return at most one weight per pig and day, and a diagnostic for each rejected row. Empty weights are skipped."""
    sheets = read_sheet(path, WEIGHTS_SCHEMA, options or ReadOptions())
    weights, conflicts = deduplicate_weights([weight for sheet in sheets for weight in _parse_weights(sheet)])
    return weights, sheets[0].row_errors + conflicts


def deduplicate_weights(
    weights: list[ScaleWeight], pig_ids: dict[ScaleWeight, int] | None = None
) -> tuple[list[ScaleWeight], list[Diagnostic]]:
    """Reduce the weights to one for each pig and day.

    Args:
        weights: Weights from one or more sheets. Pig labels are compared without regard to case.
        pig_ids: The pig that each weight refers to, where known. It replaces the label, since a pig can have several.

    Returns:
        The distinct weights, and a diagnostic for each rejected row. If the rows for a pig and day differ, all of
        them are rejected, since nothing shows which is correct.
    """
    groups: dict[tuple[date | None, int | str], list[ScaleWeight]] = {}
    for weight in weights:
        pig = (pig_ids or {}).get(weight, (weight.pig_label or "").casefold())
        groups.setdefault((weight.day, pig), []).append(weight)
    distinct_weights, conflicts = [], []
    for group in groups.values():
        if different := next((weight for weight in group if weight.weight_kg != group[0].weight_kg), None):
            conflicts += [
                _create_conflict(weight, different if weight.weight_kg == group[0].weight_kg else group[0])
                for weight in group
            ]
        else:
            distinct_weights.append(group[0])
    return distinct_weights, conflicts


def _create_conflict(weight: ScaleWeight, other: ScaleWeight) -> Diagnostic:
    return create_diagnostic(
        DiagnosticCode.SCALE_WEIGHT_CONFLICT,
        location=weight.location,
        pig=weight.pig_label.removeprefix(PIG_ID_PREFIX) if weight.pig_label else None,
        day=weight.day,
        other_location=other.location.removeprefix(weight.location.partition(", ")[0] + ", "),
    )


def _parse_weights(sheet: Sheet) -> list[ScaleWeight]:
    role = _select_weight_role(sheet)
    kind, _, heading_unit = role.partition("_")
    if kind != "weight":
        sheet.columns.pop("pig", None)
    for row in list(sheet.rows):
        if sheet.get_cell(row, role).lower() in _MISSING_VALUES or _is_summary_row(sheet, row):
            del sheet.rows[row]
    default_unit = _infer_default_unit(sheet, role, heading_unit)
    parse_date = sheet.create_datetime_parser("date", is_date=True)
    logger.debug("%s: reading %r as %s, default unit %s", sheet.name, sheet.get_heading(role), kind, default_unit)

    def parse_weight(row: int) -> ScaleWeight:
        day, pig_label = parse_date(row).day, normalize_pig_title(parse_pig_label(sheet.get_cell(row, "pig")))
        if not day:
            raise ValueError("it has no date.")
        amount, unit = _split_amount_and_unit(sheet, row, role)
        if not (unit := unit or default_unit):
            raise ValueError(f'"{amount}" has no unit, in a sheet that is not all in kilograms.')
        weight_kg = (
            parse_number(amount)
            * _KG_PER_UNIT[unit]
            / (_parse_pig_count(sheet.get_cell(row, "count")) if kind == "total" else 1)
        )
        if weight_kg < MIN_WEIGHT_KG and _AMBIGUOUS_THOUSANDS_PATTERN.fullmatch(amount):
            weight_kg *= 1000
        if not MIN_WEIGHT_KG <= weight_kg <= MAX_WEIGHT_KG:
            raise ValueError(f"{weight_kg:g} kg is not the weight of a pig. Give one pig's weight or the pen's mean.")
        is_pen_mean = _PEN_MEAN_LABEL_PATTERN.fullmatch(pig_label.lower())
        return ScaleWeight(day, None if is_pen_mean else pig_label, weight_kg, sheet.format_location(row))

    return list(sheet.parse_rows(parse_weight).values())


def _select_weight_role(sheet: Sheet) -> str:
    """Choose the weight column. Raise InputError unless it is clear whether it holds single pigs, means or totals."""
    explicit_headings = sheet.options.explicit_headings
    roles = [role for role in _WEIGHT_ROLES if role in sheet.columns]
    kind_priority = ("weight", "mean", "total") if "pig" in sheet.columns else ("mean", "total", "weight")
    role = min(roles, key=lambda role: (role not in explicit_headings, kind_priority.index(role.partition("_")[0])))
    (kind, _, unit), heading = role.partition("_"), sheet.get_heading(role)
    single_example, mean_example, total_example = (f'{kind}_{unit or "kg"} = "{heading}"' for kind in _KIND_PATTERNS)
    if kind == "total" and "count" not in sheet.columns:
        raise sheet.build_ambiguity_error(
            f'no recognised heading says how many pigs "{heading}" is of', 'count = "..."'
        )
    if kind != "weight" and "pig" in sheet.columns and role not in explicit_headings:
        raise sheet.build_ambiguity_error(f"\"{heading}\" could be one pig's or the pen's", single_example, 'pig = ""')
    if kind == "weight" and "pig" not in sheet.columns:
        if "count" in sheet.columns:
            raise sheet.build_ambiguity_error(f'"{heading}" could be a mean or a total', mean_example, total_example)
        for column in _find_unmapped_columns(sheet):
            if "pig" not in explicit_headings and not _NON_PIG_HEADING_PATTERN.fullmatch(
                normalize_heading(sheet.headings[column])
            ):
                problem = f'"{sheet.headings[column]}" may or may not say which pig was weighed'
                raise sheet.build_ambiguity_error(problem, f'pig = "{sheet.headings[column] or "..."}"', mean_example)
    return role


def _find_unmapped_columns(sheet: Sheet) -> list[int]:
    """Return the indices of the non-empty columns that have no role."""
    unmapped = [column for column in range(len(sheet.headings)) if column not in sheet.columns.values()]
    return [column for column in unmapped if any(cells[column] for cells in sheet.rows.values())]


def _is_summary_row(sheet: Sheet, row: int) -> bool:
    pig_label = sheet.get_cell(row, "pig")
    return any(
        _SUMMARY_LABEL_PATTERN.fullmatch(normalize_heading(cell))
        for cell in ([pig_label] if pig_label else sheet.rows[row])
    )


def _infer_default_unit(sheet: Sheet, role: str, heading_unit: str) -> str | None:
    """Determine the unit of the rows that state none, and remove a row of units under the header.

    Returns:
        The unit in or under the heading. Without one, "kg" if no row states another unit, and otherwise None.

    Raises:
        InputError: If the heading has no unit, and the preamble or an unmapped column mentions pounds.
    """
    first_row = next(iter(sheet.rows), None)
    if first_row and (subheading_unit := _parse_unit(sheet.get_cell(first_row, role))):
        del sheet.rows[first_row]
        return heading_unit or subheading_unit
    if heading_unit:
        return heading_unit
    unmapped_columns = _find_unmapped_columns(sheet)
    unmapped_cells = {cells[column] for cells in sheet.rows.values() for column in unmapped_columns}
    if "unit" not in sheet.columns and re.search(
        rf"\b({_UNIT_PATTERNS['lb']})\b", normalize_heading(" ".join([sheet.preamble, *unmapped_cells]))
    ):
        examples = (f'{role}_{unit} = "{sheet.get_heading(role)}"' for unit in ("lb", "kg"))
        raise sheet.build_ambiguity_error(
            f'it speaks of pounds, and "{sheet.get_heading(role)}" has no unit', *examples
        )
    units = {unit for _, unit in sheet.parse_rows(lambda row: _split_amount_and_unit(sheet, row, role)).values()}
    return "kg" if units <= {"kg", None} else None


def _split_amount_and_unit(sheet: Sheet, row: int, role: str) -> tuple[str, str | None]:
    """Return the text of a row's weight, and the unit from its suffix or else from the unit column."""
    text, unit_cell = sheet.get_cell(row, role), sheet.get_cell(row, "unit")
    if unit_cell and not _parse_unit(unit_cell):
        raise ValueError(f'"{unit_cell}" is not a unit of weight. Use kg, lb or g.')
    suffix = re.search(r"(?<=\d) ?([a-z]+)\.?$", text, re.IGNORECASE)
    if suffix and (unit := _parse_unit(suffix[1])):
        return text[: suffix.start()], unit
    if unit_cell and role.partition("_")[2] not in ("", _parse_unit(unit_cell)):
        raise ValueError(f'its unit is "{unit_cell}", but the heading says {role.partition("_")[2]}.')
    return text, _parse_unit(unit_cell)


def _parse_unit(text: str) -> str | None:
    return next(
        (unit for unit, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, normalize_heading(text))), None
    )


def _parse_pig_count(text: str) -> float:
    count = parse_number(text) if text else 0.0
    if count < 1 or not count.is_integer():
        raise ValueError(f'a total needs the number of pigs, not "{text}".')
    return count
