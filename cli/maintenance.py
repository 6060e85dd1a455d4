"""The commands that maintain an output directory: `status` and `forget`."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import pigbridge

from .options import PATH
from .output import format_alert_lines, strip_unprintable

EXIT_NEEDS_ATTENTION = 4
_MAX_SECTION_LINES = 10


@click.command()
@click.argument("out", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the status as one JSON object, with untruncated lists.")
def status(out: Path, as_json: bool) -> None:
    """Summarise the output directory OUT.

    Lists its days, pigs, saved settings, excluded video, problems and alerts. It writes no report, and may be run while
    another command is using OUT. The exit code is 4 if there are alerts, or if the newest video is over 36 hours old.
    """  # noqa: DOC501
    summary = pigbridge.status(out)
    if as_json:
        diagnostics = [diagnostic.to_dict() for diagnostic in summary.diagnostics]
        click.echo(json.dumps(dataclasses.asdict(summary) | {"diagnostics": diagnostics}, default=str))
    else:
        for title, lines in _iter_status_sections(summary):
            if lines:
                truncation_note = (
                    [f"... and {len(lines) - _MAX_SECTION_LINES} more (--json lists all)"]
                    if len(lines) > _MAX_SECTION_LINES
                    else []
                )
                click.echo("\n  ".join([title, *map(strip_unprintable, lines[:_MAX_SECTION_LINES] + truncation_note)]))
    if summary.needs_attention:
        raise SystemExit(EXIT_NEEDS_ATTENTION)


@click.command()
@click.argument("out", type=PATH)
@click.option("--video", metavar="NAME", help="Delete the observations of the video with this file name.")
@click.option("--day", metavar="DATE", help="Delete the observations and metrics of one day, such as 2027-01-02.")
@click.option(
    "--before", metavar="DATE", help="Delete the observations of all earlier days. Their daily metrics are kept."
)
@click.option(
    "--option",
    metavar="NAME",
    help="Remove a saved option, such as mean-weight. The name 'forgotten' lets runs process forgotten video again.",
)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def forget(out: Path, yes: bool, **selectors: Any) -> None:
    """Delete data or a saved option from OUT.

    Give exactly one of --video, --day, --before and --option. The command lists what will be deleted, asks for
    confirmation, and regenerates the reports. Video files are never touched, and later runs skip the forgotten video.
    """  # noqa: DOC501

    def confirm_deletion(lines: list[str]) -> bool:
        click.echo("\n  ".join([f"To be removed from {out}:", *map(strip_unprintable, lines)]))
        return yes or click.confirm("Remove it?", abort=True)

    if sum(value is not None for value in selectors.values()) != 1:
        raise click.UsageError("Give one of --video, --day, --before and --option.")
    pigbridge.forget(out, confirm=confirm_deletion, **selectors)
    click.echo("Removed. The reports have been written again.")


def _iter_status_sections(summary: "pigbridge.Status") -> Iterator[tuple[str, list[str]]]:
    """Yield the title and the lines of each section."""
    from pigbridge.diagnostics.messages import format_duration

    provenance = summary.made_with
    content_lines = (
        [f"Days: {summary.days}, from {summary.first_day} to {summary.last_day}"]
        if summary.days
        else ["No dated video"]
    )
    if summary.days_with_only_figures:
        content_lines[0] += f" ({summary.days_with_only_figures} with only their daily metrics)"
    if summary.last_video_at:
        content_lines.append(
            f"Last video: {summary.last_video_at:%Y-%m-%d %H:%M %Z}" + (", which is STALE" if summary.stale else "")
        )
    durations = ", ".join(
        f"{format_duration(duration_s)} {category}" for category, duration_s in summary.seconds.items() if duration_s
    )
    content_lines.append(
        f"Recordings: {summary.files}, as {summary.observations_mb:g} MB of observations ({durations or 'empty'})"
    )
    for title, pigs in ((f"Pigs in batch {summary.batch}", summary.pigs), ("Pigs that are away", summary.pigs_away)):
        if pigs:
            content_lines.append(
                f"{title}: " + ", ".join(f"{pig_id} ({name})" if name else str(pig_id) for pig_id, name in pigs.items())
            )
    yield f"Contents of {summary.out}", content_lines

    setting_lines = (
        [" ".join(f"{flag} {value}" for flag, value in provenance["options"].items())] if provenance["options"] else []
    )
    setting_lines += [
        f"{count['pigs']} pigs from {count['since'] or 'the start'}" for count in provenance["head_counts"][::-1]
    ]
    setting_lines += [
        f"A mean of {weight['kg']:g} kg on {weight['day'] or 'the undated video'}"
        for weight in provenance["mean_weights"][::-1]
    ]
    setting_lines += [f"A new batch on {batch['day']}, by {batch['by']}" for batch in provenance["batches"][::-1]]
    yield "Saved settings", setting_lines
    yield (
        "Observed with",
        [
            f"pigbridge {entry['version']}, model {entry['model']}, from {entry['first_day']} to {entry['last_day']}"
            if entry["last_day"]
            else f"pigbridge {entry['version']}, model {entry['model']}"
            for entry in provenance["observed_with"]
        ],
    )
    yield (
        "Excluded video",
        [
            f"{excluded['name']}: {format_duration(excluded['seconds'])}, {excluded['why']}"
            for excluded in summary.set_aside
        ],
    )
    yield "Forgotten", summary.forgotten
    yield "Changes to reported pig IDs, the latest first", summary.changes[::-1]
    yield "Problems", summary.problems
    yield "Alerts", format_alert_lines(summary.alerts)
