"""Placement of sources in absolute time, split into the pen's days.

Every second of stored video is either used or listed as excluded, with a reason.
"""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from enum import StrEnum
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pigbridge.store.duplicate_detection import SpanComparison, compare_spans
from pigbridge.store.intervals import Interval, shift_intervals, subtract_intervals, sum_durations_s
from pigbridge.store.repository import Store
from pigbridge.store.source import START_TIME_RESOLUTION_S, Source
from pigbridge.store.span import Span
from pigbridge.store.timestamp_validation import find_implausibly_dated_spans
from pigbridge.video.filename_parser import compute_sort_key, is_numbered_series
from pigbridge.video.start_time import (
    ORIGIN_FILENAME,
    ORIGIN_METADATA,
    StartTime,
    compute_day_bounds,
    has_unset_clock,
    resolve_start_time,
    to_local_date,
)

logger = logging.getLogger(__name__)

_UNDATED_GAP_S = 3600.0
"""The gap assumed between undated files, which is long enough that no position carries over to the next file."""


class ExclusionReason(StrEnum):
    """Why video is not used. The values appear in the output of `status`."""

    DUPLICATE = "repeat"
    IMPLAUSIBLE_DATE = "absurd date"
    LOST = "lost"
    """Its chunks are missing or corrupt."""
    ARCHIVED_DAY = "closed day"
    """The day's other observations have been deleted, so its metrics cannot be recomputed."""


class ExcludedSpan(NamedTuple):
    """Video that is in the store but is not used."""

    reason: ExclusionReason
    span: Span
    duration_s: float
    """The excluded time. For a duplicate, it may be less than the span's duration."""
    day: date | None


@dataclass
class Timeline:
    """The used spans of each day, and the excluded ones."""

    days: dict[date | None, list[Span]] = field(default_factory=dict)
    """In order of date. Undated video comes first, under None."""
    excluded: list[ExcludedSpan] = field(default_factory=list)
    first_start: StartTime | None = None
    """The start time of the earliest plausibly dated clip."""
    comparisons: dict[str, SpanComparison] = field(default_factory=dict)
    """The comparisons of overlapping spans, which the next `build_timeline` can reuse."""

    @property
    def spans(self) -> Iterator[Span]:
        """The used spans of all days, in order."""
        return (span for spans in self.days.values() for span in spans)


def build_timeline(
    store: Store,
    sources: list[Source],
    timezone: ZoneInfo,
    *,
    committed_days: Collection[date] = (),
    archived_days: Collection[date] = (),
    comparisons: dict[str, SpanComparison] | None = None,
) -> Timeline:
    """Date all clips, exclude those that cannot be used, and split the rest into days.

    Args:
        store: The store, from which the chunks of overlapping spans are read.
        sources: The store's sources.
        timezone: The pen's time zone, for naive start times and day boundaries.
        committed_days: Days that have been reported, which are never excluded as implausibly old.
        archived_days: Days that have only their metrics left, and accept no more video.
        comparisons: `Timeline.comparisons` of an earlier call, to reuse.

    Returns:
        The timeline. Within a day, `Span.delay_s` makes the spans sequential.

    Raises:
        CorruptFileError: A chunk of an overlapping span is missing or corrupt. It is then marked as lost.
    """
    return _TimelineBuilder(store, timezone, comparisons or {}).build_timeline(sources, committed_days, archived_days)


class _TimelineBuilder:
    def __init__(self, store: Store, timezone: ZoneInfo, comparisons: dict[str, SpanComparison]) -> None:
        self._store, self._timezone, self._cached_comparisons = store, timezone, comparisons
        self._timeline = Timeline()

    def build_timeline(
        self, sources: list[Source], committed_days: Collection[date], archived_days: Collection[date]
    ) -> Timeline:
        dated, undated = [], []
        for source in sources:
            for clip in source.clips:
                start = resolve_start_time(
                    clip.explicit_start, clip.name, clip.creation_time, self._timezone, hints=clip.filename_hints
                )
                zero_s = (start.unix_s if start else 0) - clip.start_s
                span = Span(
                    source,
                    clip,
                    zero_s,
                    zero_s + clip.retained_intervals[0][0],
                    zero_s + clip.retained_intervals[-1][1],
                )
                if source.has_clock_error:
                    self._exclude_span(ExclusionReason.IMPLAUSIBLE_DATE, span)
                elif start:
                    dated.append((span, start))
                else:
                    undated.append(span)
        implausible_ids = {
            id(span)
            for span in find_implausibly_dated_spans([span for span, _ in dated], self._timezone, committed_days)
        }
        for span in (span for span, _ in dated if id(span) in implausible_ids):
            self._exclude_span(ExclusionReason.IMPLAUSIBLE_DATE, span)
        dated = [(span, start) for span, start in dated if id(span) not in implausible_ids]
        dated.sort(key=lambda pair: (pair[0].from_s, compute_sort_key(pair[0].clip.name)))

        self._add_undated_spans(undated, has_dated_video=bool(dated))
        intact_spans = [
            intact for span in self._resolve_ambiguous_starts(dated) for intact in self._exclude_lost_chunks(span)
        ]
        spans_by_day: dict[date, list[Span]] = {}
        for unique_span in self._exclude_duplicates(intact_spans):
            for day, day_span in _split_by_day(unique_span, self._timezone):
                if day in archived_days:
                    self._exclude_span(ExclusionReason.ARCHIVED_DAY, day_span)
                elif day_span.chunk_indexes:
                    spans_by_day.setdefault(day, []).append(day_span)
        self._timeline.days |= {day: _make_sequential(spans_by_day[day]) for day in sorted(spans_by_day)}
        for span, start in dated[:1]:
            self._timeline.first_start = replace(start, origin="the live clock") if span.source.is_live else start
        return self._timeline

    def _add_undated_spans(self, spans: list[Span], *, has_dated_video: bool) -> None:
        """Place undated spans one after another, in order of name."""
        end_s, video_ids = 0.0, set()
        for span in sorted(spans, key=lambda span: (compute_sort_key(span.clip.name), span.source.created_ns)):
            if has_dated_video and has_unset_clock(span.clip.name):
                self._exclude_span(ExclusionReason.IMPLAUSIBLE_DATE, span, is_dated=False)
            elif span.clip.video_id in video_ids:
                self._exclude_span(ExclusionReason.DUPLICATE, span, is_dated=False)
            else:
                video_ids.add(span.clip.video_id)
                is_contiguous = span.source.is_live and span.source.preceding_video_s > 0
                shifted = span.shift_by(
                    end_s + (0 if is_contiguous or len(video_ids) == 1 else _UNDATED_GAP_S) - span.from_s
                )
                if intact_spans := [
                    intact for intact in self._exclude_lost_chunks(shifted, is_dated=False) if intact.chunk_indexes
                ]:
                    self._timeline.days.setdefault(None, []).extend(intact_spans)
                end_s = shifted.to_s

    def _resolve_ambiguous_starts(self, dated: list[tuple[Span, StartTime]]) -> Iterator[Span]:
        """Shift chapters that all carry the first one's start time, and files in the hour that repeats in autumn."""
        latest_span: Span | None = None
        chapters: dict[tuple[str, float], tuple[Span, float]] = {}
        for span, start in dated:
            first_chapter, end_s = chapters.setdefault((start.origin, start.unix_s), (span, span.to_s))
            if (
                first_chapter is not span
                and _may_be_later_chapter(first_chapter, span, start)
                and not self._is_certain_duplicate(first_chapter, span)
            ):
                logger.debug("Placing %s as a later chapter of %s", span.clip.file_name, first_chapter.clip.file_name)
                span = span.shift_by(end_s - span.from_s)
                chapters[start.origin, start.unix_s] = first_chapter, span.to_s
            elif (
                start.alternative_unix_s
                and latest_span
                and _has_overlap(latest_span, span)
                and not self._is_certain_duplicate(latest_span, span)
            ):
                logger.debug("Placing %s at the second occurrence of its local time", span.clip.file_name)
                yield span.shift_by(start.alternative_unix_s - start.unix_s)
                continue
            latest_span = span if latest_span is None or span.to_s > latest_span.to_s else latest_span
            yield span

    def _exclude_lost_chunks(self, span: Span, *, is_dated: bool = True) -> list[Span]:
        """Record the span's lost intervals as excluded, and return its intact parts."""
        intact = span.clip.retained_intervals
        if span.source.lost_chunks:
            intact = subtract_intervals(intact, span.source.lost_intervals)
            for lost in shift_intervals(subtract_intervals(span.clip.retained_intervals, intact), span.zero_s):
                self._exclude_span(ExclusionReason.LOST, span.clip_to(*lost), is_dated=is_dated)
        return [span.clip_to(*interval) for interval in shift_intervals(intact, span.zero_s)]

    def _exclude_duplicates(self, spans: list[Span]) -> Iterator[Span]:
        """Yield the parts that are not duplicates. The copy that arrived first is used, so committed results hold."""
        spans = sorted(spans, key=lambda span: span.from_s)
        duplicate_intervals: list[list[Interval]] = [[] for _ in spans]
        active_indexes: list[int] = []
        for index, span in enumerate(spans):
            active_indexes = [
                active for active in active_indexes if spans[active].to_s - span.from_s >= START_TIME_RESOLUTION_S
            ]
            for active in (active for active in active_indexes if _has_overlap(spans[active], span)):
                older, newer = sorted((active, index), key=lambda span_index: spans[span_index].source.created_ns)
                if (offset_s := self._find_duplicate_offset_s(spans[older], spans[newer])) is not None:
                    duplicate_intervals[newer] += shift_intervals([spans[older].interval], offset_s)
            active_indexes.append(index)
        for span, duplicates in zip(spans, duplicate_intervals, strict=True):
            remaining = subtract_intervals([span.interval], duplicates)
            if duplicates:
                day = to_local_date(span.from_s, self._timezone)
                duplicate_s = span.duration_s - sum_durations_s(remaining)
                logger.debug("Excluding %.1f s of %s: DUPLICATE", duplicate_s, span.clip.file_name)
                self._timeline.excluded.append(ExcludedSpan(ExclusionReason.DUPLICATE, span, duplicate_s, day))
            yield from (span.clip_to(*interval) for interval in remaining)

    def _find_duplicate_offset_s(self, first: Span, second: Span) -> float | None:
        """Return the delay with which `second` duplicates `first`, or None if it is distinct video."""
        if first.source.is_live and second.source.is_live:
            return None  # Two live spans overlap only if the clock was set back.
        offset_s = self._get_comparison(first, second).offset_s
        if offset_s is None and (first.source.is_live or second.source.is_live):
            return 0.0  # A file that overlaps a stream is a recording of that stream, whatever its clock offset.
        return offset_s

    def _is_certain_duplicate(self, first: Span, second: Span) -> bool:
        comparison = self._get_comparison(first, second)
        is_same_video = first.clip.video_id == second.clip.video_id
        return is_same_video or (comparison.offset_s is not None and comparison.has_movement)

    def _get_comparison(self, first: Span, second: Span) -> SpanComparison:
        key = repr([(span.source.id, span.zero_s, span.interval, len(span.chunk_indexes)) for span in (first, second)])
        comparison = self._cached_comparisons.get(key) or compare_spans(self._store, first, second)
        return self._timeline.comparisons.setdefault(key, comparison)

    def _exclude_span(self, reason: ExclusionReason, span: Span, *, is_dated: bool = True) -> None:
        day = to_local_date(span.from_s, self._timezone) if is_dated else None
        logger.debug("Excluding %.1f s of %s: %s", span.duration_s, span.clip.file_name, reason.name)
        self._timeline.excluded.append(ExcludedSpan(reason, span, span.duration_s, day))


def _may_be_later_chapter(first: Span, second: Span, start: StartTime) -> bool:
    """Return whether the spans' common `start` is from metadata, or from numbered file names in one directory."""
    (first_directory, _, first_name), (second_directory, _, second_name) = (
        span.clip.name.rpartition("/") for span in (first, second)
    )
    is_series = (
        first_directory == second_directory
        and first_name != second_name
        and is_numbered_series([first_name, second_name])
    )
    return start.origin == ORIGIN_METADATA or (start.origin == ORIGIN_FILENAME and is_series)


def _has_overlap(first: Span, second: Span) -> bool:
    return min(first.to_s, second.to_s) - max(first.from_s, second.from_s) >= START_TIME_RESOLUTION_S


def _split_by_day(span: Span, timezone: ZoneInfo) -> Iterator[tuple[date, Span]]:
    day, from_s = to_local_date(span.from_s, timezone), span.from_s
    while from_s < span.to_s:
        to_s = compute_day_bounds(day, timezone)[1]
        yield day, span.clip_to(from_s, to_s)
        day, from_s = day + timedelta(1), to_s


def _make_sequential(spans: list[Span]) -> list[Span]:
    """Order the spans and set `delay_s` so that none overlap. Within an overlap, contiguous files stay together."""
    ordered: list[Span] = []
    chains: list[list[Span]] = []
    for span in sorted(spans, key=lambda span: (span.from_s, span.source.created_ns)):
        ended_chains = [chain for chain in chains if chain[-1].to_s - span.from_s < START_TIME_RESOLUTION_S]
        if len(ended_chains) == len(chains) and not any(
            span.from_s - chain[-1].to_s < START_TIME_RESOLUTION_S for chain in chains
        ):
            ordered += [chained for chain in chains for chained in chain]
            chains = [[span]]
        elif ended_chains:
            max(ended_chains, key=lambda chain: chain[-1].to_s).append(span)
        else:
            chains.append([span])
    ordered += [span for chain in chains for span in chain]
    sequence: list[Span] = []
    for span in ordered:
        previous_end_s = sequence[-1].to_s + sequence[-1].delay_s if sequence else span.from_s
        delay_s = max(round(previous_end_s - span.from_s, 3), 0.0)
        sequence.append(Span(span.source, span.clip, span.zero_s, span.from_s, span.to_s, delay_s))
    return sequence
