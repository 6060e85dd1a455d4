"""Formatting of the phrases that messages share, and of the messages that need more than one expression."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

BATCH_QUESTION_FIX_PREFIX = " If they are new"
"""Separates a batch question from its fix. Store format 2 holds questions as text, so this wording is fixed."""


def format_count(count: int, noun: str) -> str:
    """Return text such as "2 files"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_with_others(item: str, other_count: int, noun: str) -> str:
    """Return text such as "a.mp4 and 2 more files"."""
    return f"{item} and {format_count(other_count, f'more {noun}')}" if other_count else item


def format_other_cases(other_count: int, noun: str) -> str:
    """Return a sentence with a leading space, or an empty string if `other_count` is 0."""
    return f" The same applies to {format_count(other_count, f'more {noun}')}." if other_count else ""


def format_duration(duration_s: float) -> str:
    """Format a duration for display.

    Args:
        duration_s: A non-negative duration.

    Returns:
        Text such as "90 s" (under two minutes), "45 min" (under two hours) or "2.5 h".
    """
    if duration_s < 120:
        return f"{duration_s:.0f} s"
    return f"{duration_s / 60:.0f} min" if duration_s < 7200 else f"{duration_s / 3600:.1f} h"


def format_excluded_video(duration_s: float, name: str, other_count: int) -> str:
    """Return text such as "90 s of a.mp4"."""
    hint = " (see `pigbridge status`)" if other_count else ""
    return f"{format_duration(duration_s)} of {format_with_others(name, other_count, 'video')}{hint}"


def format_clock_offset(offset_s: float) -> str:
    """Return text such as "5 min ahead of"."""
    minutes, seconds = divmod(round(abs(offset_s)), 60)
    hours, minutes = divmod(minutes, 60)
    amount = " ".join(f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min"), (seconds, "s")) if count)
    return f"{amount} {'ahead of' if offset_s > 0 else 'behind'}" if amount else "the same as"


def format_camera_move(local_time: str | None, is_return: bool) -> str:
    """Return the first sentence of the `CAMERA_MOVED` messages."""
    action = "was returned to an earlier position" if is_return else "was moved"
    return f"The camera {action} {f'by {local_time}' if local_time else 'during the video'}."


def format_repaint_advice(numbers: Sequence[int], problem: str) -> str:
    """Return a sentence that asks to repaint `numbers` because of `problem`."""
    return f"Repaint {'numbers' if len(numbers) > 1 else 'number'} {', '.join(map(str, numbers))}: {problem}."


def render_ambiguous_date(file_name: str, possible_starts: Sequence[str], other_count: int) -> str:
    """Render `VIDEO_DATE_AMBIGUOUS`."""
    days = " or ".join(f"{start.day} {start:%B}" for start in map(datetime.fromisoformat, possible_starts))
    options = " or ".join(f"--start {start}" for start in possible_starts)
    return (
        f"The date in {file_name} is ambiguous ({days}), so the video is undated."
        f"{format_other_cases(other_count, 'file')} Run again with {options}."
    )


def render_weight_conflict(location: str, pig: str | None, day: str | None, other_location: str) -> str:
    """Render `SCALE_WEIGHT_CONFLICT`."""
    subject = f"pig {pig}" if pig else "the pen's mean (no pig is named)"
    return f"{location} was skipped: {subject} has a different weight on {day} in {other_location}. Keep only one."


def render_possible_new_batch(local_time: str, empty_s: float | None, weight_change: float | None) -> str:
    """Render `POSSIBLE_NEW_BATCH`."""
    evidence = [] if empty_s is None else [f"the pen had been empty for {empty_s / 3600:.0f} hours"]
    if weight_change is not None:
        direction = "heavier" if weight_change > 0 else "lighter"
        evidence.append(f"the pigs look {abs(weight_change):.0%} {direction} than before")
    time = datetime.fromisoformat(local_time)
    return (
        f"Is this a new batch? At {time:%Y-%m-%d %H:%M} {' and '.join(evidence)}. The pigs have kept their IDs."
        f'{BATCH_QUESTION_FIX_PREFIX}, add "{time.date()},new batch" to the events file; if not, '
        f'"{time.date()},same batch".'
    )


def render_reassignments(
    day: str | None, reassignments: Sequence[Mapping[str, Any]], other_count: int, uses_painted_numbers: bool
) -> str:
    """Render `IDENTITIES_REASSIGNED`."""
    descriptions = [
        f"{format_duration(change['duration_s'])} from pig {change['from_pig_id']} to "
        + ("no pig" if change["to_pig_id"] is None else f"pig {change['to_pig_id']}")
        for change in reassignments
    ]
    cause = "the painted numbers or the farm's records" if uses_painted_numbers else "the farm's records"
    return (
        f"Tracks {f'on {day}' if day else 'in the undated video'} were reassigned to match {cause}: "
        f"{', '.join(descriptions)}{f', and {other_count} more' if other_count else ''}."
    )


def render_low_identity_confidence(
    uncertain_count: int, pig_count: int, has_painted_numbers: bool, has_head_count: bool
) -> str:
    """Render `LOW_IDENTITY_CONFIDENCE`."""
    marks = (
        "Fresh paint" if has_painted_numbers else "Numbers painted on the backs (--painted-numbers), bold spray marks"
    )
    return (
        f"{uncertain_count} of {pig_count} rows may mix several pigs, so their trends are withheld. Results for the "
        f"whole pen are still valid. {marks} or RFID reads at the feeder would help to identify the pigs."
        + ("" if has_head_count else " So would --pigs, the pen's head count.")
    )
