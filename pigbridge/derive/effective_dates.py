"""Effective dates for changed options, so that a new value does not alter earlier days.

A changed option is pending, in `Settings.pending_options`, until there is video from which to date it. The `apply_` and
`update_` functions modify `settings` in place, and do not save it.
"""

import logging
from collections.abc import Collection
from datetime import date

from pigbridge.errors import InputError
from pigbridge.identity.batches import MIN_EMPTIED_DURATION_S, Batch
from pigbridge.identity.gallery import Gallery
from pigbridge.measure.day_metrics import DayMetrics
from pigbridge.pen.settings import HeadCount, MeanWeight, Scale, Settings
from pigbridge.pen.sheet_loader import PenSheets
from pigbridge.pen.weigh_sheet import ScaleWeight
from pigbridge.store.span import Span
from pigbridge.store.timeline import ExclusionReason, Timeline

logger = logging.getLogger(__name__)

MEAN_WEIGHT_OPTION = "--mean-weight"
"""The origin reported for a scale weight that came from this option."""


def apply_pending_head_count(
    settings: Settings, committed_days: Collection[date], days_with_new_video: list[date]
) -> None:
    """Apply a pending head count from the first day with new video, but not before the last committed day."""
    if "pigs" not in settings.pending_options:
        return
    last_day = max(committed_days, default=None)
    since = min((day for day in days_with_new_video if day >= last_day), default=last_day) if last_day else None
    earlier_counts = [count for count in settings.head_counts if since and (count.effective_from or date.min) < since]
    logger.debug("Head count %s applies from %s", settings.pending_options["pigs"], since or "the start")
    settings.head_counts = [
        *earlier_counts,
        HeadCount(pig_count=settings.pending_options.pop("pigs"), effective_from=since),
    ]


def apply_pending_scale(settings: Settings, latest_s: float | None) -> None:
    """Attach a pending `px_per_m` to the camera pose at Unix time `latest_s`, or to the first pose if that is None."""
    if px_per_m := settings.pending_options.pop("px_per_m", None):
        settings.scales.append(Scale(px_per_m=px_per_m, time_s=latest_s))


def apply_pending_mean_weight(
    settings: Settings, days: list[DayMetrics], gallery: Gallery, *, is_new_store: bool
) -> None:
    """Attach a pending mean weight to the first day of the current batch or, if `is_new_store`, of the first batch.

    It stays pending for the next batch while the pen is empty, or if the current batch already has a mean weight.
    """
    weight_kg = settings.pending_options.get("mean_weight_kg")
    first_day = _find_first_day_of_batch(days, gallery, is_new_store=is_new_store) if weight_kg else None
    if weight_kg and first_day and not _list_batch_weights(settings, days, first_day):
        logger.debug("Mean weight of %s kg applies to batch %s", weight_kg, first_day.batch_number)
        del settings.pending_options["mean_weight_kg"]
        video_id, offset_s = first_day.first_video_offset
        settings.mean_weights.append(
            MeanWeight(weight_kg=weight_kg, video_id=video_id, offset_s=offset_s, day=first_day.date)
        )


def apply_mean_weight_correction(
    settings: Settings, days: list[DayMetrics], gallery: Gallery, batches: list[Batch], incoming_day: date | None
) -> None:
    """Replace the current batch's mean weight, if it has one, with the pending one.

    Raises:
        InputError: The batch has another day than that of its weight, counting `incoming_day`, the last date of the
            video that is about to be added. If a batch starts after `days`, the weight stays pending instead.
    """
    first_day = _find_first_day_of_batch(days, gallery, is_new_store=False)
    if not (first_day and (weights := _list_batch_weights(settings, days, first_day))):
        return
    weight, last_day = weights[-1], days[-1].date or date.min
    if (weight.day or date.min) == (first_day.date or date.min) == max(last_day, incoming_day or date.min):
        weight.weight_kg = settings.pending_options.pop("mean_weight_kg")  # type: ignore[assignment]
    elif not any(batch.day > last_day for batch in batches):
        correction = f"--weighed-on {weight.day}" if weight.day else "run `pigbridge forget --option mean-weight`"
        raise InputError(
            f"--mean-weight {settings.pending_options['mean_weight_kg']:g} has no date, and this batch already has a "
            f"mean of {weight.weight_kg:g} kg on {weight.day or 'the undated video'}. Add --weighed-on with the date "
            f"of the new weighing, or {correction} to correct that one."
        )


def _find_first_day_of_batch(days: list[DayMetrics], gallery: Gallery, *, is_new_store: bool) -> DayMetrics | None:
    """Return the first day with pigs of a new store's first batch, or else of the current batch if it is in the pen."""
    occupied_days = [day for day in days if day.pigs and day.date] or [day for day in days if day.pigs]
    if is_new_store or not occupied_days:
        return next(iter(occupied_days), None)
    empty_from_s, empty_to_s = gallery.occupancy.empty_interval_s or (0, 0)
    if empty_to_s - empty_from_s >= MIN_EMPTIED_DURATION_S:
        return None
    return next((day for day in occupied_days if day.batch_number == days[-1].batch_number), None)


def _list_batch_weights(settings: Settings, days: list[DayMetrics], first_day: DayMetrics) -> list[MeanWeight]:
    """List the mean weights of the batch of `first_day`. One between two batches counts for the later batch."""
    batch = first_day.batch_number
    after = max((day.date for day in days if day.date and day.batch_number < batch), default=date.min)
    before = min((day.date for day in days if day.date and day.batch_number > batch), default=date.max)
    has_undated_video = any(day.date is None and day.batch_number == batch for day in days)
    return [
        weight for weight in settings.mean_weights if (after < weight.day < before if weight.day else has_undated_video)
    ]


def update_mean_weight_dates(settings: Settings, timeline: Timeline) -> None:
    """Move each mean weight to the current date of the video that it is attached to."""
    for weight in (weight for weight in settings.mean_weights if not weight.is_dated):
        if not weight.video_id and weight.day in timeline.days:
            first_span = timeline.days[weight.day][0]
            weight.video_id = first_span.clip.video_id
            weight.offset_s = first_span.from_s - first_span.zero_s - first_span.clip.start_s
        misdated_spans = [
            excluded.span for excluded in timeline.excluded if excluded.reason == ExclusionReason.IMPLAUSIBLE_DATE
        ]
        for day, spans in timeline.days.items():
            for span in (span for span in spans if _contains_weight_time(span, weight)):
                weight.day = day
                if day is None and span.source.is_live:  # The camera's clock had not been set yet.
                    misdated_spans.append(span)
        for span in (span for span in misdated_spans if _contains_weight_time(span, weight)):
            weight.day = _find_first_day_after(span, timeline) or weight.day


def _contains_weight_time(span: Span, weight: MeanWeight) -> bool:
    time_s = span.zero_s + span.clip.start_s + weight.offset_s
    return span.clip.video_id == weight.video_id and span.from_s - 1e-3 <= time_s < span.to_s


def _find_first_day_after(span: Span, timeline: Timeline) -> date | None:
    """Return the first day whose video arrived after `span`, or if there is none, the first dated day."""
    dated_spans = {day: spans for day, spans in timeline.days.items() if day}
    later_days = [day for day, spans in dated_spans.items() if spans[-1].source.created_ns > span.source.created_ns]
    return min(later_days or dated_spans, default=None)


def collect_scale_weights(settings: Settings, sheets: PenSheets, days: list[DayMetrics]) -> list[ScaleWeight]:
    """Return the sheets' weights, and each mean weight on whose day they have neither a mean nor half of the pigs."""
    weights, pig_counts = list(sheets.weights), {day.date: len(day.pigs) for day in days}
    for mean_weight in settings.mean_weights:
        sheet_weights = [weight for weight in sheets.weights if weight.day == mean_weight.day]
        if not sheet_weights or (
            all(weight.pig_label for weight in sheet_weights)
            and 2 * len(sheet_weights) < pig_counts.get(mean_weight.day, 0)
        ):
            location = MEAN_WEIGHT_OPTION + (f" of {mean_weight.day}" if mean_weight.is_dated else "")
            weights.append(ScaleWeight(mean_weight.day, None, mean_weight.weight_kg, location))
    return weights
