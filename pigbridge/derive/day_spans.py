"""Each day's video: its spans, the camera pose of each, and the hash that identifies them."""

from datetime import date
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from pigbridge.calibration.camera_poses import CameraPoses
from pigbridge.derive.cache_keys import compute_digest
from pigbridge.derive.metrics_cache import compute_code_key
from pigbridge.identity.repository import CommittedDay
from pigbridge.store.documents import Table
from pigbridge.store.duplicate_detection import SpanComparison
from pigbridge.store.repository import Store
from pigbridge.store.source import Source
from pigbridge.store.span import Span
from pigbridge.store.timeline import ExclusionReason, Timeline, build_timeline

PosedSpans = list[tuple[Span, int]]
"""A day's spans, split where the camera moved, with the camera pose index of each."""
_CACHE_KEY = "overlaps"


class _ComparisonCache(BaseModel):
    code_key: str = ""
    comparisons: dict[str, SpanComparison] = {}


def build_cached_timeline(
    store: Store, sources: list[Source], timezone: ZoneInfo, committed_days: list[date], archived_days: set[date]
) -> Timeline:
    """Call `build_timeline`, and keep its comparisons of overlapping spans in the store's cache."""
    cache = store.documents.read_model(Table.CACHE, _CACHE_KEY, _ComparisonCache) or _ComparisonCache()
    comparisons = cache.comparisons if cache.code_key == compute_code_key() else None
    timeline = build_timeline(
        store, sources, timezone, committed_days=committed_days, archived_days=archived_days, comparisons=comparisons
    )
    if timeline.comparisons or cache.comparisons:
        cache = _ComparisonCache(code_key=compute_code_key(), comparisons=timeline.comparisons)
        store.documents.write_model(Table.CACHE, _CACHE_KEY, cache)
    return timeline


def assign_camera_poses(
    store: Store, timeline: Timeline, camera_poses: CameraPoses, initial_pose_index: int
) -> dict[date | None, PosedSpans]:
    """Add the new snapshots to `camera_poses` and save it. Return each day's posed spans, with undated video last."""
    spans_by_day = timeline.days
    dated_spans = [span for day, spans in spans_by_day.items() if day for span in spans]
    for span in [*dated_spans, *spans_by_day.get(None, [])]:
        camera_poses.process_snapshots(store, span)
    camera_poses.save(store)
    day_by_span_start = {(span.source.id, span.from_s): day for day, spans in spans_by_day.items() for span in spans}
    posed_spans: dict[date | None, PosedSpans] = {}
    day = None
    for span, pose_index in camera_poses.split_spans_by_pose(dated_spans, initial_pose_index):
        day = day_by_span_start.get((span.source.id, span.from_s), day)
        posed_spans.setdefault(day, []).append((span, pose_index))
    if None in spans_by_day:
        posed_spans[None] = camera_poses.split_spans_by_pose(spans_by_day[None])
    return posed_spans


def find_lost_days(entries: dict[date | None, CommittedDay], sources: list[Source], timeline: Timeline) -> set[date]:
    """Return the committed days whose observations are all lost. They have no metrics, but still give a gallery."""
    days_with_lost_chunks = {excluded.day for excluded in timeline.excluded if excluded.reason == ExclusionReason.LOST}
    namespaces = {source.id_namespace for source in sources if source.clips}
    return {
        day
        for day, entry in entries.items()
        if day and day not in timeline.days and entry.initial_entries
        if day in days_with_lost_chunks or namespaces.isdisjoint(entry.id_namespaces)
    }


def compute_video_hash(posed_spans: PosedSpans) -> str:
    """Return a hash of the spans' sources, times and chunks. It is stored, as `CommittedDay.video_hash`."""
    return compute_digest(
        [
            (
                span.source.id,
                span.zero_s,
                span.interval,
                span.delay_s,
                [span.source.chunk_sizes[index] for index in span.chunk_indexes],
            )
            for span, _ in posed_spans
        ]
    )
