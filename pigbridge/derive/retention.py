"""Deletion of observations, on request or by age.

Each video's record remains and lists its deleted intervals, so that a later run does not process them again. The caller
must hold both of the store's locks.
"""

import logging
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date

from pigbridge.derive import metrics_cache
from pigbridge.derive.pipeline import DerivedResults
from pigbridge.errors import StoreError
from pigbridge.store.intervals import Interval, merge_intervals, shift_intervals, subtract_intervals, sum_durations_s
from pigbridge.store.source import Source, Video
from pigbridge.store.timeline import ExclusionReason
from pigbridge.video.filename_parser import get_path_tail
from pigbridge.video.start_time import compute_day_bounds, to_unix_seconds

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VideoDeletion:
    """The intervals to delete from one video."""

    source: Source
    videos: list[Video]
    """All of the source's videos, including `video`."""
    video: Video
    intervals: list[Interval]
    """Relative to the video's start."""


@dataclass
class DeletionPlan:
    """What `execute_deletion` will do. A plan is false if it is empty."""

    deletions: list[VideoDeletion] = field(default_factory=list)
    days_to_archive: list[date] = field(default_factory=list)
    """Days that lose their observations and keep their metrics."""
    archived_days_to_delete: list[date] = field(default_factory=list)
    """Archived days that lose their metrics."""

    @property
    def duration_s(self) -> float:
        """The total duration of the observations to delete."""
        return sum(sum_durations_s(deletion.intervals) for deletion in self.deletions)

    def __bool__(self) -> bool:
        return bool(self.deletions or self.days_to_archive or self.archived_days_to_delete)


def plan_video_deletion(derived: DerivedResults, name: str) -> DeletionPlan:
    """Plan to delete all observations of a video file.

    Args:
        derived: The store's current results.
        name: The file's name, with as many parent directories as are needed to distinguish it from other files.

    Returns:
        A plan for every video whose path ends with `name`, which is empty if there is none.
    """
    plan, path_suffix = DeletionPlan(), "/" + get_path_tail(name)
    for source in derived.sources:
        videos = derived.store.load_videos(source)
        for video in videos:
            remaining = subtract_intervals([(0, video.duration_s)], video.deleted_intervals)
            if f"/{video.name}".endswith(path_suffix) and remaining:
                plan.deletions.append(VideoDeletion(source, videos, video, remaining))
    return plan


def plan_day_deletion(derived: DerivedResults, day: date) -> DeletionPlan:
    """Plan to delete a day entirely.

    Args:
        derived: The store's current results.
        day: The date, in the pen's time zone.

    Returns:
        A plan that deletes the day's observations, and its metrics if it is archived.
    """
    return DeletionPlan(
        _plan_interval_deletions(derived, *compute_day_bounds(day, derived.settings.zone)),
        archived_days_to_delete=[day] if day in derived.archived_days else [],
    )


def plan_deletion_before(derived: DerivedResults, day: date) -> DeletionPlan:
    """Plan to delete old observations, keeping their metrics.

    Args:
        derived: The store's current results.
        day: The first date whose observations are kept.

    Returns:
        A plan that archives all earlier days. Undated and implausibly dated video is not deleted.
    """
    days_to_archive = [
        metrics.date
        for metrics in derived.days
        if metrics.date and metrics.date < day and metrics.date not in derived.archived_days
    ]
    cutoff_s = compute_day_bounds(day, derived.settings.zone)[0]
    return DeletionPlan(
        _plan_interval_deletions(derived, -math.inf, cutoff_s, include_implausible=False), days_to_archive
    )


def apply_retention(derived: DerivedResults) -> bool:
    """Archive all but the last `keep_days` days, if the pen file sets that key.

    Days with video are counted, and not calendar days, so that a wrong clock cannot empty the store.

    Args:
        derived: The store's current results, which are out of date afterwards if anything was deleted.

    Returns:
        Whether anything was deleted.
    """
    keep_days, dates = derived.settings.pen.keep_days, [day.date for day in derived.days if day.date]
    plan = plan_deletion_before(derived, dates[-keep_days]) if keep_days and len(dates) > keep_days else DeletionPlan()
    latest_source = max(derived.sources, key=lambda source: source.created_ns, default=None)
    # A `Bridge` may still be adding to its source. A later call deletes that source's part of an archived day.
    plan.deletions = [
        deletion
        for deletion in plan.deletions
        if deletion.video.is_complete or not (deletion.source is latest_source and deletion.source.is_live)
    ]
    if plan:
        execute_deletion(derived, plan)
    return bool(plan)


def execute_deletion(derived: DerivedResults, plan: DeletionPlan) -> None:
    """Commit a plan and the changeset of `derived` in one transaction, and then delete the files.

    On a full disk, space for the transaction is freed by deleting the snapshot and, if necessary, some files first.

    Args:
        derived: The results from which the plan was made, which are out of date afterwards.
        plan: What to delete.

    Raises:
        StoreError: The database cannot be written.
    """
    logger.debug("Deleting %.0f s of observations, and archiving %d days", plan.duration_s, len(plan.days_to_archive))
    pending_store = derived.store.with_documents(derived.changeset)
    for deletion in plan.deletions:
        deletion.video.deleted_intervals = merge_intervals(deletion.video.deleted_intervals + deletion.intervals)
    for day in [*_find_emptied_days(derived, plan), *plan.archived_days_to_delete]:
        derived.identity_repository.detach_day(day)
    for metrics in (metrics for metrics in derived.days if metrics.date in plan.days_to_archive):
        metrics_cache.archive_day(pending_store, metrics)
    metrics_cache.prune_cache(pending_store, derived.timeline.days.keys() - plan.days_to_archive)
    for deletion in {deletion.source.id: deletion for deletion in plan.deletions}.values():
        deletion.source.trim_chunks(deletion.videos)
        pending_store.save_source(deletion.source, deletion.videos)
    for day in plan.archived_days_to_delete:
        metrics_cache.delete_archived_day(pending_store, day)
    for free_space in (derived.store.database.delete_snapshot, lambda: _delete_files_before_commit(derived, plan)):
        with suppress_full_disk():
            derived.changeset.commit()
            break
        free_space()
    else:
        derived.changeset.commit()
    derived.store.compact_observations()


@contextmanager
def suppress_full_disk() -> Iterator[None]:
    """Suppress a `StoreError` whose cause is a full disk."""
    try:
        yield
    except StoreError as error:
        if not error.is_disk_full:
            raise


def _delete_files_before_commit(derived: DerivedResults, plan: DeletionPlan) -> None:
    """Delete just enough of the plan's files for the changeset and its journal, or none if all would not suffice."""
    store = derived.store
    missing_bytes = derived.changeset.estimate_commit_bytes() - shutil.disk_usage(store.path).free
    paths = store.chunk_files.list_unused_paths(deletion.source for deletion in plan.deletions)
    if sum(path.stat().st_size for path in paths) >= missing_bytes:
        while missing_bytes > 0:
            missing_bytes -= paths[-1].stat().st_size
            paths.pop().unlink()


def clear_deletion_marks(derived: DerivedResults, *, dry_run: bool) -> list[str]:
    """Allow deleted video files to be processed again, except those that end by the last archived day.

    Args:
        derived: The store's current results.
        dry_run: Whether only to list the files, without changing the store.

    Returns:
        The names of the affected files.
    """
    file_names = []
    archive_end_s = (
        compute_day_bounds(max(derived.archived_days), derived.settings.zone)[1] if derived.archived_days else -math.inf
    )
    for source in (source for source in derived.sources if not source.is_live):
        videos = derived.store.load_videos(source)
        marked_videos = [
            video
            for video in videos
            if video.deleted_intervals and _compute_video_end_s(derived, video) > archive_end_s
        ]
        file_names += [video.file_name for video in marked_videos]
        if marked_videos and not dry_run:
            for video in marked_videos:
                video.gaps, video.deleted_intervals = merge_intervals(video.gaps + video.deleted_intervals), []
                video.needs_reprocessing = True
            derived.store.save_source(source, videos)
    return file_names


def _find_emptied_days(derived: DerivedResults, plan: DeletionPlan) -> list[date | None]:
    """Return the days that lose all of their video and are not archived."""
    deleted: dict[str, list[Interval]] = {}
    for deletion in plan.deletions:
        deleted.setdefault(deletion.source.id, []).extend(shift_intervals(deletion.intervals, deletion.video.start_s))
    return [
        day
        for day, spans in derived.timeline.days.items()
        if day not in plan.days_to_archive
        and not any(
            subtract_intervals(shift_intervals([span.interval], -span.zero_s), deleted.get(span.source.id, []))
            for span in spans
        )
    ]


def _compute_video_end_s(derived: DerivedResults, video: Video) -> float:
    start = video.stated_start
    return to_unix_seconds(start, derived.settings.zone) + video.duration_s if start else math.inf


def _plan_interval_deletions(
    derived: DerivedResults, from_s: float, to_s: float, *, include_implausible: bool = True
) -> list[VideoDeletion]:
    """List the dated video in an interval, including duplicates, which would otherwise replace the deleted video."""
    spans = [span for day, day_spans in derived.timeline.days.items() if day for span in day_spans]
    spans += [
        excluded.span
        for excluded in derived.timeline.excluded
        if excluded.day and (include_implausible or excluded.reason != ExclusionReason.IMPLAUSIBLE_DATE)
    ]
    intervals_by_source: dict[str, tuple[Source, list[Interval]]] = {}
    for span in spans:
        if (clipped := span.clip_to(from_s, to_s)).duration_s > 0:
            intervals_by_source.setdefault(span.source.id, (span.source, []))[1].extend(
                shift_intervals([clipped.interval], -span.zero_s)
            )
    deletions = []
    for source, intervals in intervals_by_source.values():
        videos = derived.store.load_videos(source)
        for video in videos:
            if intersection := subtract_intervals(
                video.retained_intervals, subtract_intervals(video.retained_intervals, intervals)
            ):
                deletions.append(VideoDeletion(source, videos, video, shift_intervals(intersection, -video.start_s)))
    return deletions
