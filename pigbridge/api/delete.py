"""`forget`: deletion of a video, a day, old observations or a saved option, after confirmation."""

import os
from collections.abc import Callable
from datetime import date
from pathlib import Path

from pigbridge.api.report import write_reports
from pigbridge.api.settings import save_settings
from pigbridge.derive import retention
from pigbridge.derive.pipeline import DerivedResults, derive_results
from pigbridge.derive.retention import DeletionPlan, suppress_full_disk
from pigbridge.diagnostics.messages import format_duration
from pigbridge.errors import InputError
from pigbridge.migration.store_access import open_store
from pigbridge.pen.settings import OPTION_FLAGS
from pigbridge.reports.results import Results
from pigbridge.store.repository import Store

ConfirmCallback = Callable[[list[str]], bool]
_DELETION_MARKS_OPTION = "forgotten"
_MAX_LISTED_NAMES = 20


def forget(
    out: str | os.PathLike[str],
    *,
    video: str | os.PathLike[str] | None = None,
    day: date | str | None = None,
    option: str | None = None,
    before: date | str | None = None,
    confirm: ConfirmCallback = lambda _: True,
) -> Results | None:
    """Delete data or a saved option from an output directory, and regenerate its reports.

    Give exactly one of `video`, `day`, `option` and `before`. Video files are never touched, and later runs skip the
    video whose observations were deleted.

    Args:
        out: An output directory that `run` or a `Bridge` has written.
        video: The file name of a video whose observations are deleted. Add its directory if the name is ambiguous.
        day: A day whose observations and metrics are deleted, as a date or as `"2027-01-02"`.
        option: A saved option to remove, such as `"mean-weight"`. The special value `"forgotten"` lets later runs
            process deleted videos and days again.
        before: The observations of all earlier days are deleted. Their daily metrics are kept.
        confirm: Called with lines that describe what will be deleted. Returning false cancels the deletion. The default
            always confirms.

    Returns:
        The regenerated results, or None if `confirm` cancelled the deletion.

    Raises:
        InputError: Not exactly one selector is given, or it is invalid or matches nothing.
        StoreError: `out` contains no store, is being written by another command, or cannot be written.
    """
    if sum(selector is not None for selector in (video, day, option, before)) != 1:
        raise InputError("Give one of --video, --day, --option and --before.")
    store = open_store(Path(out)).require_exists()
    if option is not None and option != _DELETION_MARKS_OPTION:
        return _delete_option(store, option, confirm)

    def plan_deletion(derived: DerivedResults) -> DeletionPlan:
        if video is not None:
            return _plan_video_deletion(derived, Path(video))
        if day is not None:
            return retention.plan_day_deletion(derived, _parse_date(day))
        return retention.plan_deletion_before(derived, _parse_date(before or ""))

    with store.lock_for_recording():
        with store.lock_for_writing():
            with suppress_full_disk():
                save_settings(store)
            derived = derive_results(store)
            with suppress_full_disk():
                derived.changeset.commit()
        if option:
            return _clear_deletion_marks(derived, confirm)
        if not (plan := plan_deletion(derived)):
            write_reports(store)  # An interrupted call may have deleted the observations and left their daily files.
            selection = f"of {Path(video).name}" if video else f"of {day}" if day else f"from before {before}"
            raise InputError(
                f"{store.output_directory} holds no observations {selection}. `pigbridge status` lists its contents."
            )
        if not confirm(_describe_plan(plan)):
            return None
        with store.lock_for_writing():
            derived = derive_results(store)  # Another process may have committed while `confirm` waited.
            retention.execute_deletion(derived, plan_deletion(derived))
            save_settings(store)
            return write_reports(store)[1]


def _plan_video_deletion(derived: DerivedResults, path: Path) -> DeletionPlan:
    plan = retention.plan_video_deletion(derived, (path.resolve() if ".." in path.parts else path).as_posix())
    names = sorted({deletion.video.name for deletion in plan.deletions})
    if len(names) > 1:
        raise InputError(
            f"{len(names)} videos are named {path}, such as {names[0]} and {names[1]}. Give its directory too."
        )
    return plan


def _delete_option(store: Store, option: str, confirm: ConfirmCallback) -> Results | None:
    name_by_spelling = {flag.removeprefix("--"): name for name, flag in OPTION_FLAGS.items()} | {
        name: name for name in OPTION_FLAGS
    }
    name = name_by_spelling.get(option.removeprefix("--"))
    if name is None:
        raise InputError(
            f"{option} is not an option that an output directory saves. Use one of: "
            f"{_format_option_names(OPTION_FLAGS)}, {_DELETION_MARKS_OPTION}."
        )
    saved_options = save_settings(store, reload_pen_file=False).saved_options
    if name not in saved_options:
        raise InputError(
            f"{store.output_directory} has no saved {OPTION_FLAGS[name]}. "
            f"Saved options: {_format_option_names(saved_options) or 'none'}."
        )
    if not confirm([f"The saved option {OPTION_FLAGS[name]} {saved_options[name]}."]):
        return None
    with store.lock_for_writing():
        save_settings(store, reload_pen_file=False).without_option(name).save(store)
        return write_reports(store)[1]


def _clear_deletion_marks(derived: DerivedResults, confirm: ConfirmCallback) -> Results | None:
    names = retention.clear_deletion_marks(derived, dry_run=True)
    if not names:
        raise InputError(f"No video or day has been forgotten in {derived.store.output_directory}.")
    if not confirm(
        [f"The record that {name} was forgotten. A run will observe it again." for name in _truncate_names(names)]
    ):
        return None
    retention.clear_deletion_marks(derived, dry_run=False)
    return write_reports(derived.store)[1]


def _describe_plan(plan: DeletionPlan) -> list[str]:
    names = list(dict.fromkeys(deletion.video.file_name for deletion in plan.deletions))
    lines = (
        [f"{format_duration(plan.duration_s)} of observations, from {', '.join(_truncate_names(names))}."]
        if names
        else []
    )
    lines += [f"The daily metrics of {day}." for day in plan.archived_days_to_delete]
    if plan.days_to_archive:
        first_day, last_day = plan.days_to_archive[0], plan.days_to_archive[-1]
        lines.append(
            f"The ability to correct, calibrate or export {first_day} to {last_day}. Their daily metrics are kept."
        )
    return lines


def _truncate_names(names: list[str]) -> list[str]:
    return names[:_MAX_LISTED_NAMES] + (
        [f"{len(names) - _MAX_LISTED_NAMES} more"] if len(names) > _MAX_LISTED_NAMES else []
    )


def _format_option_names(names: dict[str, str]) -> str:
    return ", ".join(OPTION_FLAGS[name].removeprefix("--") for name in names)


def _parse_date(day: date | str) -> date:
    try:
        return date.fromisoformat(str(day)[:10] if isinstance(day, date) else day)
    except ValueError as error:
        raise InputError(f"Cannot read the date {day!r}. Write it as 2027-01-02.") from error
