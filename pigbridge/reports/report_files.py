"""Brings the CSV files, pages and images of an output directory up to date with the results."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pigbridge.derive.pipeline import DerivedResults
from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.errors import StoreError
from pigbridge.file_io import write_atomic
from pigbridge.reports import annotators, csv_writer
from pigbridge.reports.html_report import HtmlReport
from pigbridge.reports.pen_summary import PenSummary
from pigbridge.reports.results import Results
from pigbridge.store.timeline import ExclusionReason
from pigbridge.video.frame import encode_jpeg

logger = logging.getLogger(__name__)

_OWN_CONTENT_PATTERN = re.compile(rb"coverage_pct[,;]video_coverage_pct|Made by pigbridge")
"""Matches every daily CSV file and page that any version has written."""


def write_report_files(derived: DerivedResults, results: Results, summary: PenSummary) -> list[Diagnostic]:
    """Write each report file that is missing or differs, and delete those of days that no longer exist.

    The files are compared with the results, not with a record of earlier writes, so a call repairs an interrupted one.

    Args:
        derived: The pen's derived data. The caller must hold the store's writer lock.
        results: The results of `derived`.
        summary: The summary of their report day.

    Returns:
        A diagnostic for each file that was skipped because another program has locked it.

    Raises:
        StoreError: A file cannot be written for another reason, such as a full disk.
    """
    _remove_obsolete_daily_files(derived)
    return [
        create_diagnostic(DiagnosticCode.OUTPUT_FILE_LOCKED, file_name=name)
        for name, content in _iter_files(derived, results, summary)
        if not _write_unless_locked(results.out / name, content)
    ]


def _iter_files(derived: DerivedResults, results: Results, summary: PenSummary) -> Iterator[tuple[Path, bytes]]:
    """Yield each file's path, relative to the output directory, and its content."""
    decimal_comma, curve = derived.settings.decimal_comma, derived.weights.curve
    tables = {"pigs": results.pigs, "pen": results.pen, "forecast": results.forecast, "alerts": results.episodes}
    for name, table in tables.items():
        yield Path(f"{name}.csv"), csv_writer.encode_csv(table, decimal_comma)
    rows_by_date = dict(list(csv_writer.escape_formulas(results.daily).groupby("date")))
    for day in results.pen["date"]:
        rows = rows_by_date.get(day, results.daily.iloc[:0])
        yield Path("daily", f"{day}.csv"), csv_writer.encode_escaped_csv(rows, decimal_comma)
    header = csv_writer.encode_large_csv_header(list(results.hourly), decimal_comma, list(derived.names.values()))
    yield Path("hourly.csv"), header + csv_writer.encode_large_csv_rows(results.hourly, decimal_comma)
    yield Path("provenance.json"), json.dumps(results.provenance, indent=1).encode()
    previews = (annotators.draw_preview(day, derived.image_size) for day in reversed(derived.days))
    if (preview := next((image for image in previews if image is not None), None)) is not None:
        yield Path("preview.jpg"), encode_jpeg(preview, 90)
    saved_curve_path = derived.settings.pen.curve
    if curve and not (saved_curve_path and saved_curve_path.resolve() == (results.out / "curve.json").resolve()):
        yield Path("curve.json"), curve.model_dump_json(indent=1).encode()
    yield from HtmlReport(derived, results).render_pages(summary)


def _write_unless_locked(path: Path, content: bytes) -> bool:
    """Write the file if it differs. Return False if another program has locked it, as Excel does on Windows."""
    try:
        if not path.is_file() or path.read_bytes() != content:
            write_atomic(path, content)
    except (StoreError, PermissionError) as error:
        if not (isinstance(error.__cause__ or error, PermissionError) and path.exists()):
            raise
        logger.debug("Skipped %s: another program has locked it", path)
        return False
    return True


def _remove_obsolete_daily_files(derived: DerivedResults) -> None:
    """Delete the files of days that were forgotten or redated.

    Those of a day whose observations are lost, or of which the store knows nothing, may be all that remains of it.
    """
    repository, excluded = derived.identity_repository, derived.timeline.excluded
    namespaces = {source.id_namespace for source in derived.sources}
    known_dates = {
        *(day for day, header in repository.days.items() if namespaces.issuperset(header.id_namespaces)),
        *repository.metadata.withdrawn_days,
        *(part.day for part in excluded if part.reason == ExclusionReason.IMPLAUSIBLE_DATE),
    }
    lost_dates = {part.day for part in excluded if part.reason == ExclusionReason.LOST}
    for obsolete_date in known_dates - lost_dates - {day.date for day in derived.days}:
        for suffix in ("csv", "html"):
            path = derived.store.output_directory / "daily" / f"{obsolete_date}.{suffix}"
            with suppress(OSError):  # It is usually missing. A locked one is deleted by a later call.
                if _OWN_CONTENT_PATTERN.search(path.read_bytes()):
                    path.unlink()
                    logger.debug("Deleted %s, since its day no longer exists", path)
