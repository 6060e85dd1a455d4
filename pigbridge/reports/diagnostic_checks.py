"""Checks a pen's results for missing or uncertain values, and collects the diagnostics of earlier stages."""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

import pandas as pd

from pigbridge.derive.pipeline import DerivedResults
from pigbridge.diagnostics import BATCH_QUESTION_CODES, Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.identity.batches import is_batch_start_denied
from pigbridge.identity.gallery import PaintedNumber
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE
from pigbridge.measure.forecast import MIN_FORECAST_DAYS
from pigbridge.pen.settings import OPTION_FLAGS
from pigbridge.store.database import DATABASE_FILE
from pigbridge.store.timeline import ExclusionReason

_BATCH_QUESTION_DAYS = 7
"""An unanswered batch question is reported for this many days with video."""
_MAX_REPORTED_CAMERA_MOVES = 3
_MIN_CLOCK_SETBACK_S = 2.0
_MIN_DETECTION_CONFIDENCE = 0.72
"""On real images where the detector's typical confidence is lower, it finds about half of the pigs."""
_MAX_UNASSIGNED_FRACTION = 0.3
"""Total duration of unassigned tracklets, as a fraction of the day's video."""
_EXCLUSION_CODES = {
    ExclusionReason.IMPLAUSIBLE_DATE: DiagnosticCode.VIDEO_DATE_IMPLAUSIBLE,
    ExclusionReason.LOST: DiagnosticCode.OBSERVATIONS_LOST,
    ExclusionReason.ARCHIVED_DAY: DiagnosticCode.VIDEO_IN_ARCHIVED_DAY,
    ExclusionReason.DUPLICATE: DiagnosticCode.VIDEO_DUPLICATED,
}
_PAINT_DEFECT_CODES = {
    "illegible": DiagnosticCode.PAINTED_NUMBER_ILLEGIBLE,
    "mirrored": DiagnosticCode.PAINTED_NUMBER_MIRRORED,
    "duplicated": DiagnosticCode.PAINTED_NUMBER_DUPLICATED,
}
"""By the value of `PaintedNumber.defect`."""


def format_local_time(unix_s: float, derived: DerivedResults) -> str:
    """Format a Unix time as "YYYY-MM-DD HH:MM:SS" in the pen's time zone."""
    return f"{datetime.fromtimestamp(unix_s, derived.settings.zone):%Y-%m-%d %H:%M:%S}"


def describe_start_time(derived: DerivedResults) -> str:
    """Return the sentence for `Results.start`: when the video begins, and the origin of that time and its zone."""
    first_start, settings = derived.timeline.first_start, derived.settings
    if derived.archived_days:
        first_day, last_day = min(derived.archived_days), max(derived.archived_days)
        return f"Starts on {first_day} ({settings.zone.key}). Up to {last_day}, only the daily metrics are kept."
    if first_start is None:
        return (
            "No start time was found in the name or the metadata, so there are no daily files. Give one with --start."
        )
    timezone_origin = (
        "the pen file" if settings.pen.timezone else "--timezone" if "timezone" in settings.options else "this computer"
    )
    return (
        f"Starts at {format_local_time(first_start.unix_s, derived)} {settings.zone.key} "
        f"(time from {first_start.origin}, zone from {timezone_origin})."
    )


def collect_diagnostics(derived: DerivedResults, pig_table: pd.DataFrame) -> list[Diagnostic]:
    """Run every check, and return the diagnostics in the order in which they are shown."""
    diagnostics = [
        *derived.changes,
        *check_batch_questions(derived),
        *_check_excluded_video(derived),
        *_check_video_files(derived),
        *check_camera_moves(derived),
        *_check_model_changes(derived),
        *check_farm_records(derived),
    ]
    if pig_table.empty:
        return [*diagnostics, create_diagnostic(DiagnosticCode.NO_PIGS_DETECTED)]
    return [
        *diagnostics,
        *_check_identities(derived),
        *_check_painted_numbers(derived),
        *_check_empty_columns(derived, pig_table),
    ]


def check_batch_questions(derived: DerivedResults) -> Iterator[Diagnostic]:
    """Yield the last unanswered batch question of each recent day."""
    committed_days = derived.identity_repository.days
    for day in (metrics.date for metrics in derived.days[-_BATCH_QUESTION_DAYS:]):
        if day and day in committed_days and not is_batch_start_denied(day, derived.sheets.events):
            diagnostics = committed_days[day].diagnostics
            yield from [diagnostic for diagnostic in diagnostics if diagnostic.code in BATCH_QUESTION_CODES][-1:]


def check_farm_records(derived: DerivedResults) -> Iterator[Diagnostic]:
    """Yield the diagnostics on files, scale weights and options that were not used as given."""
    if derived.store.database.was_restored:
        yield create_diagnostic(DiagnosticCode.DATABASE_RESTORED, path=derived.store.path / DATABASE_FILE)
    if derived.settings.missing_pen_path:
        yield create_diagnostic(DiagnosticCode.PEN_FILE_MISSING, path=derived.settings.missing_pen_path)
    if weight_kg := derived.settings.pending_options.get("mean_weight_kg"):
        yield create_diagnostic(DiagnosticCode.MEAN_WEIGHT_PENDING, mean_weight_kg=weight_kg)
    for error in derived.sheets.read_errors:
        yield create_diagnostic(DiagnosticCode.INPUT_FILE_UNREADABLE, error=error)
    yield from derived.sheets.row_errors
    yield from derived.station_clocks
    yield from derived.unused_events
    committed_days = derived.identity_repository.days
    for day in derived.days:
        if day.date in committed_days:
            diagnostics = committed_days[day.date].diagnostics
            yield from (diagnostic for diagnostic in diagnostics if diagnostic.code not in BATCH_QUESTION_CODES)
    yield from derived.weights.diagnostics
    yield from _check_batch_weighed(derived)
    settings, camera = derived.settings, derived.settings.pen.camera
    pen_file_values = {"px_per_m": camera.px_per_m or settings.pen.floor, "pixel_aspect": camera.pixel_aspect}
    for name, value in pen_file_values.items():
        if value and settings.options.get(name, value) != value and derived.days and not _has_camera_moved(derived):
            yield create_diagnostic(
                DiagnosticCode.OPTION_OVERRIDDEN, option=OPTION_FLAGS[name], value=settings.options.get(name)
            )


def check_camera_moves(derived: DerivedResults) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each of the latest camera moves, whose code says whether the new pose is calibrated."""
    intervals = [(day, interval) for day in derived.days if day.date for interval in day.pose_intervals]
    intervals = intervals or [(day, interval) for day in derived.days for interval in day.pose_intervals]
    moves, known_poses = [], {interval.pose_index for _, interval in intervals[:1]}
    for (_, previous), (day, interval) in pairwise(intervals):
        if interval.pose_index != previous.pose_index:
            local_time = format_local_time(interval.start_s, derived) if day.date else None
            moves.append((interval.pose_index, local_time, interval.pose_index in known_poses))
            known_poses.add(interval.pose_index)
    for pose_index, local_time, is_return in moves[-_MAX_REPORTED_CAMERA_MOVES:]:
        if derived.calibrations[pose_index].config.has_metres:
            code = DiagnosticCode.CAMERA_MOVED
        elif pose_index != intervals[-1][1].pose_index:
            code = DiagnosticCode.CAMERA_MOVED_UNMEASURED
        elif derived.calibrations.has_metres:
            code = DiagnosticCode.CAMERA_MOVED_NEEDS_CALIBRATION
        else:
            code = DiagnosticCode.CAMERA_MOVED_NEEDS_WEIGHING
        yield create_diagnostic(code, local_time=local_time, is_return=is_return)


def _check_batch_weighed(derived: DerivedResults) -> Iterator[Diagnostic]:
    """Report a --mean-weight that belongs to an earlier batch, if the current batch has no weight."""
    settings, last_day = derived.settings, derived.days[-1] if derived.days else None
    if not (last_day and last_day.date and last_day.pigs):
        return
    batch_start = min(day.date for day in derived.days if day.date and day.batch_number == last_day.batch_number)
    option_weights = [
        weight for weight in settings.mean_weights if weight.weight_kg == settings.options.get("mean_weight_kg")
    ]
    weighing_dates = [weight.day for weight in settings.mean_weights] + [
        weight.day for weight in derived.sheets.weights
    ]
    if option_weights and last_day.batch_number > 1 and not any(day and day >= batch_start for day in weighing_dates):
        yield create_diagnostic(
            DiagnosticCode.BATCH_NOT_WEIGHED,
            mean_weight_kg=option_weights[0].weight_kg,
            weight_day=option_weights[0].day,
            batch_start_day=batch_start,
        )


def _has_camera_moved(derived: DerivedResults) -> bool:
    return len({interval.pose_index for day in derived.days for interval in day.pose_intervals}) > 1


def _check_excluded_video(derived: DerivedResults) -> Iterator[Diagnostic]:
    for reason, code in _EXCLUSION_CODES.items():
        parts = [part for part in derived.timeline.excluded if part.reason == reason]
        live_parts = [part for part in parts if part.span.source.is_live]
        if reason == ExclusionReason.IMPLAUSIBLE_DATE and live_parts:
            parts = [part for part in parts if not part.span.source.is_live]
            yield create_diagnostic(
                DiagnosticCode.LIVE_CLOCK_IMPLAUSIBLE,
                duration_s=sum(part.duration_s for part in live_parts),
                local_time=format_local_time(live_parts[-1].span.from_s, derived),
            )
        if parts:
            names = list(dict.fromkeys(part.span.clip.title for part in parts))
            duration_s = sum(part.duration_s for part in parts)
            yield create_diagnostic(code, duration_s=duration_s, name=names[-1], other_count=len(names) - 1)


def _check_video_files(derived: DerivedResults) -> Iterator[Diagnostic]:
    undated_spans = derived.timeline.days.get(None, [])
    if undated_spans and len(derived.timeline.days) > 1:
        yield create_diagnostic(DiagnosticCode.VIDEO_UNDATED, file_name=undated_spans[0].clip.file_name)
    ambiguous_clips = list({span.clip.name: span.clip for span in undated_spans if span.clip.possible_starts}.values())
    if ambiguous_clips:
        yield create_diagnostic(
            DiagnosticCode.VIDEO_DATE_AMBIGUOUS,
            file_name=ambiguous_clips[0].file_name,
            possible_starts=ambiguous_clips[0].possible_starts,
            other_count=len(ambiguous_clips) - 1,
        )
    corrupt_names = list(
        dict.fromkeys(name for span in derived.timeline.spans for name in span.clip.corrupt_file_names)
    )
    if corrupt_names:
        yield create_diagnostic(
            DiagnosticCode.VIDEO_CORRUPT, file_name=corrupt_names[-1], other_count=len(corrupt_names) - 1
        )
    for name in dict.fromkeys(name for span in derived.timeline.spans for name in span.clip.mismatched_file_names):
        yield create_diagnostic(DiagnosticCode.VIDEO_VIEW_CHANGED, file_name=name)
    overlapping_spans = [span for span in derived.timeline.spans if span.delay_s >= _MIN_CLOCK_SETBACK_S]
    if overlapping_spans:
        yield create_diagnostic(DiagnosticCode.VIDEO_TIMES_OVERLAP, file_name=overlapping_spans[-1].clip.file_name)
    if derived.days and not sum(day.video_s for day in derived.days):
        yield create_diagnostic(DiagnosticCode.VIDEO_BLANK)


def _check_model_changes(derived: DerivedResults) -> Iterator[Diagnostic]:
    for previous_day, day in pairwise(derived.days):
        if previous_day.model_label != day.model_label:
            yield create_diagnostic(DiagnosticCode.MODEL_CHANGED, day=day.date)


def _check_identities(derived: DerivedResults) -> Iterator[Diagnostic]:
    """Check the detection and identity quality of the last day with pigs."""
    day = next(day for day in reversed(derived.days) if day.pigs)
    pig_count = len(day.pigs)
    if day.confidence < _MIN_DETECTION_CONFIDENCE and pig_count != day.expected_head_count:
        yield create_diagnostic(
            DiagnosticCode.LOW_DETECTION_CONFIDENCE, confidence=day.confidence, min_confidence=_MIN_DETECTION_CONFIDENCE
        )
    if day.expected_head_count and day.head_count > day.expected_head_count:
        yield create_diagnostic(
            DiagnosticCode.HEAD_COUNT_EXCEEDED,
            visible_count=day.head_count,
            expected_count=day.expected_head_count,
            pig_count=pig_count,
        )
    elif day.unassigned_s > _MAX_UNASSIGNED_FRACTION * day.video_s:
        yield create_diagnostic(DiagnosticCode.TRACKS_UNASSIGNED, duration_s=day.unassigned_s, pig_count=pig_count)
    if day.expected_head_count and pig_count < day.expected_head_count:
        yield create_diagnostic(
            DiagnosticCode.PIGS_MISSING, pig_count=pig_count, expected_count=day.expected_head_count
        )
    elif pig_count > day.max_visible_count:
        yield create_diagnostic(
            DiagnosticCode.IDENTITIES_FRAGMENTED, max_visible_count=day.max_visible_count, pig_count=pig_count
        )
    uncertain_count = sum(pig.identity_confidence < MIN_IDENTITY_CONFIDENCE for pig in day.pigs)
    if uncertain_count:
        yield create_diagnostic(
            DiagnosticCode.LOW_IDENTITY_CONFIDENCE,
            uncertain_count=uncertain_count,
            pig_count=pig_count,
            has_painted_numbers=bool(_list_painted_numbers(derived)),
            has_head_count=bool(day.expected_head_count),
        )


def _list_painted_numbers(derived: DerivedResults) -> list[PaintedNumber]:
    gallery = derived.day_states[derived.days[-1].date].population.gallery
    return sorted(
        (entry.painted_number for entry in gallery.pigs if entry.painted_number), key=lambda painted: painted.number
    )


def _check_painted_numbers(derived: DerivedResults) -> Iterator[Diagnostic]:
    if not derived.settings.painted_numbers:
        return
    painted_numbers, day = _list_painted_numbers(derived), derived.days[-1]
    if not any(span.source.inference_config.ocr_model_id for span in derived.timeline.spans):
        yield create_diagnostic(DiagnosticCode.PAINTED_NUMBERS_NOT_PROCESSED)
    elif not painted_numbers and day.pigs:
        yield create_diagnostic(DiagnosticCode.PAINTED_NUMBERS_ALL_UNREAD)
    elif len(painted_numbers) < len(day.present_pigs):
        yield create_diagnostic(
            DiagnosticCode.PAINTED_NUMBERS_PARTLY_UNREAD,
            unread_count=len(day.present_pigs) - len(painted_numbers),
            pig_count=len(day.present_pigs),
        )
    for defect, code in _PAINT_DEFECT_CODES.items():
        if numbers := [painted.number for painted in painted_numbers if painted.defect == defect]:
            yield create_diagnostic(code, numbers=numbers)


def _check_empty_columns(derived: DerivedResults, pig_table: pd.DataFrame) -> Iterator[Diagnostic]:
    last_day = derived.days[-1]
    ground_plane = derived.calibrations[last_day.pose_index].ground_plane
    is_frame_rate_too_low = any(day.is_frame_rate_too_low for day in derived.days)
    if is_frame_rate_too_low:
        yield create_diagnostic(DiagnosticCode.DISTANCE_FRAME_RATE_TOO_LOW)
    if last_day.pigs and not any("lying_s" in pig.behaviour for pig in last_day.pigs):
        yield create_diagnostic(DiagnosticCode.POSTURE_UNAVAILABLE)
    if not derived.calibrations.has_metres:
        yield create_diagnostic(DiagnosticCode.METRES_NOT_CALIBRATED)
    elif pig_table["distance_m"].isna().any() and not (is_frame_rate_too_low or _has_camera_moved(derived)):
        yield create_diagnostic(DiagnosticCode.METRES_INCOMPLETE, is_oblique=last_day.is_too_oblique)
    unweighed_count = int((pig_table["weight_samples"] == 0).sum())
    if unweighed_count == len(pig_table) and last_day.is_too_oblique:
        yield create_diagnostic(DiagnosticCode.WEIGHT_CAMERA_OBLIQUE)
    elif not ground_plane.is_pixel_aspect_known:
        yield create_diagnostic(DiagnosticCode.WEIGHT_PIXELS_NOT_SQUARE)
    else:
        if unweighed_count:
            yield create_diagnostic(
                DiagnosticCode.WEIGHT_SAMPLES_MISSING,
                missing_count=unweighed_count,
                pig_count=len(pig_table),
                has_kilograms=pig_table["weight_kg"].notna().any(),
            )
        has_sheet = derived.settings.pen.weights or derived.sheets.weights
        if not (derived.weights.curve or has_sheet or "mean_weight_kg" in derived.settings.saved_options):
            yield create_diagnostic(DiagnosticCode.SCALE_WEIGHT_MISSING)
    if derived.forecast and not derived.forecast.has_growth_rate:
        yield create_diagnostic(DiagnosticCode.FORECAST_UNAVAILABLE, min_day_count=MIN_FORECAST_DAYS + 1)
