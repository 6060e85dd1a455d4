"""Builds a `Status` from derived results."""

from datetime import datetime
from itertools import chain

from pigbridge.derive.pipeline import DerivedResults
from pigbridge.derive.retention import clear_deletion_marks
from pigbridge.diagnostics import format_messages
from pigbridge.health.system_alerts import get_video_end_s
from pigbridge.reports import diagnostic_checks
from pigbridge.reports.provenance import build_provenance
from pigbridge.reports.status import Status, is_video_stale
from pigbridge.store.intervals import sum_durations_s
from pigbridge.store.timeline import ExclusionReason


def build_status(derived: DerivedResults) -> Status:
    """Build the status of an output directory.

    Args:
        derived: The pen's results.

    Returns:
        The status, with `stale` evaluated at the current time.
    """
    dated_days, timeline = [day for day in derived.days if day.date], derived.timeline
    video_end_s = get_video_end_s(derived.days)
    last_video_at = datetime.fromtimestamp(round(video_end_s), derived.settings.zone) if video_end_s else None
    gallery = derived.day_states[derived.days[-1].date].population.gallery if derived.days else None
    videos = [video for video in chain(*derived.store.load_all_videos().values()) if not video.replaced_source_id]
    deleted_s = sum(sum_durations_s(video.deleted_intervals) for video in videos)
    durations_s = {
        "used": sum(day.video_s for day in derived.days if day.date not in derived.archived_days),
        "dark or frozen": sum(day.blank_s for day in derived.days if day.date not in derived.archived_days),
        **{
            reason.value: sum(excluded.duration_s for excluded in timeline.excluded if excluded.reason == reason)
            for reason in ExclusionReason
        },
        "forgotten": deleted_s,
    }
    present_ids = _list_present_ids(derived, gallery.pig_ids if gallery else [])
    diagnostics = [
        *diagnostic_checks.check_farm_records(derived),
        *diagnostic_checks.check_batch_questions(derived),
        *diagnostic_checks.check_camera_moves(derived),
    ]
    return Status(
        out=derived.store.output_directory,
        first_day=dated_days[0].date if dated_days else None,
        last_day=dated_days[-1].date if dated_days else None,
        days=len(dated_days),
        days_with_only_figures=len(derived.archived_days),
        last_video_at=last_video_at,
        stale=is_video_stale(last_video_at),
        files=len(videos),
        seconds={category: round(float(duration_s), 1) for category, duration_s in durations_s.items()},
        observations_mb=round(sum(sum(source.chunk_sizes.values()) for source in derived.sources) / 1e6, 1),
        batch=derived.days[-1].batch_number if derived.days else None,
        pigs={pig_id: derived.names.get(pig_id) for pig_id in present_ids},
        pigs_away={entry.id: derived.names.get(entry.id) for entry in (gallery.inactive_pigs if gallery else [])},
        set_aside=[
            {
                "name": excluded.span.clip.title,
                "why": excluded.reason.value,
                "date": excluded.day,
                "seconds": round(excluded.duration_s, 1),
            }
            for excluded in timeline.excluded
            if excluded.reason != ExclusionReason.DUPLICATE
        ],
        forgotten=clear_deletion_marks(derived, dry_run=True) if deleted_s else [],
        made_with=build_provenance(derived),
        alerts=[episode.alert for episode in derived.current_episodes],
        problems=format_messages(diagnostics),
        changes=[*derived.identity_repository.metadata.changes, *format_messages(derived.changes)],
        diagnostics=diagnostics,
    )


def _list_present_ids(derived: DerivedResults, gallery_ids: list[int]) -> list[int]:
    """Return `gallery_ids`, or else the last day's pigs, since externally supplied IDs are not in the gallery."""
    return gallery_ids or [pig.pig_id for day in derived.days[-1:] for pig in day.pigs]
