"""Sends each new alert and each daily summary once to every URL. A failed or deferred message is retried next time."""

import datetime as dt
import hashlib
import logging
import tempfile
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from pydantic import SecretStr

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.health.motionless import MOTIONLESS
from pigbridge.notifications.delivery_log import DeliveredAlert, DeliveryLog
from pigbridge.pen.notification_config import NotificationConfig
from pigbridge.reports import annotators
from pigbridge.reports.pen_summary import AlertGroup, LocationImage, PenSummary, format_day
from pigbridge.store.repository import Store

logger = logging.getLogger(__name__)

_HEARTBEAT_TIMEOUT_S = 10.0
_MAX_LOGGED_EPISODES = 1000


class _Message(NamedTuple):
    title: str
    body: str
    location_image: LocationImage | None
    episodes: list[DeliveredAlert]
    summary_day: dt.date | None = None
    """The day that a daily summary covers. None for an alert."""
    is_urgent: bool = False
    """An urgent message is sent during quiet hours too."""


class Notifier:
    """Sends notifications, and records what each recipient has received.

    Args:
        store: Holds the delivery log. Its writer lock is held while sending, so that two commands send nothing twice.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def send_pending(
        self, config: NotificationConfig, summaries: dict[str, PenSummary], now: dt.datetime, *, live: bool
    ) -> list[Diagnostic]:
        """Ping the heartbeat URL, and send every message that a recipient has not yet received.

        Args:
            config: The recipients, the heartbeat URL and the schedule.
            summaries: The current summaries, by a key that is stable between runs.
            now: The current local time.
            live: Whether the run is live. The daily summary then waits until `config.summary_at` on a later day.

        Returns:
            A diagnostic for each distinct failure or deferral. None of them contains a URL.
        """
        diagnostics = []
        if config.heartbeat is not None and not _ping_heartbeat(config.heartbeat):
            diagnostics.append(create_diagnostic(DiagnosticCode.HEARTBEAT_FAILED))
        if config.urls:
            day = max(
                (summary.date for summary in summaries.values() if summary.date and summary.finished), default=None
            )
            is_summary_due = not live or (day is not None and day < now.date() and now.time() >= config.summary_at)
            with self._store.lock_for_writing():
                diagnostics += self._send_to_recipients(
                    config, summaries, is_quiet=config.is_quiet(now.time()), summary_day=day if is_summary_due else None
                )
        return list(dict.fromkeys(diagnostics))

    def _send_to_recipients(
        self,
        config: NotificationConfig,
        summaries: dict[str, PenSummary],
        *,
        is_quiet: bool,
        summary_day: dt.date | None,
    ) -> Iterator[Diagnostic]:
        for url_number, (key, url) in enumerate(_iter_keyed_urls(config.urls), 1):
            log = DeliveryLog.load(self._store, key)
            for message in [
                *_iter_alert_messages(summaries, log),
                *_iter_summary_messages(summaries, log, summary_day),
            ]:
                if is_quiet and not message.is_urgent:
                    logger.debug("Deferred %r for recipient %d: quiet hours", message.title, url_number)
                    yield create_diagnostic(DiagnosticCode.NOTIFICATION_DEFERRED)
                elif _deliver_message(url, message):
                    logger.debug("Sent %r to recipient %d", message.title, url_number)
                    log.episodes = [*log.episodes, *message.episodes][-_MAX_LOGGED_EPISODES:]
                    log.days = [message.summary_day] if message.summary_day else log.days
                    log.save_or_retain(self._store)
                else:
                    logger.debug("Failed to send %r to recipient %d", message.title, url_number)
                    yield create_diagnostic(DiagnosticCode.NOTIFICATION_FAILED, url_number=url_number)
                    break
            log.save_or_retain(self._store)


def _iter_keyed_urls(urls: list[SecretStr]) -> Iterator[tuple[str, SecretStr]]:
    """Yield each URL with a key that reveals no secret. URLs that differ only in secrets are keyed by their order."""
    from pigbridge.pen.apprise_client import create_service

    counts: Counter[str] = Counter()
    for url in urls:
        service = create_service(url)
        redacted_url = service.url(privacy=True).partition("?")[0] if service else ""
        counts[redacted_url] += 1
        yield hashlib.sha256(f"{redacted_url} {counts[redacted_url]}".encode()).hexdigest()[:6], url


def _iter_alert_messages(summaries: dict[str, PenSummary], log: DeliveryLog) -> Iterator[_Message]:
    """Yield one message for each alert group with an undelivered episode, most urgent first."""
    entries = [(pen_key, summary, group) for pen_key, summary in summaries.items() for group in summary.alert_groups]
    for pen_key, summary, group in sorted(entries, key=lambda entry: -entry[2].urgency):
        episodes = [DeliveredAlert.model_validate(reason.model_dump() | {"pen": pen_key}) for reason in group.reasons]
        undelivered = [
            (reason, episode)
            for reason, episode in zip(group.reasons, episodes, strict=True)
            if not log.update_if_delivered(episode)
        ]
        if undelivered:
            is_urgent = any(reason.rule == MOTIONLESS and not reason.is_resolved for reason, _ in undelivered)
            title = f"{_format_pen_name(summary)}: check {group.title[0].lower()}{group.title[1:]}"
            new_episodes = [episode for _, episode in undelivered]
            yield _Message(title, _format_alert_body(group), group.location_image, new_episodes, is_urgent=is_urgent)


def _format_alert_body(group: AlertGroup) -> str:
    image = group.location_image
    if image is None:
        return group.text
    column, row = (
        min(int(3 * coordinate / extent), 2) for coordinate, extent in zip(image.centre_px, image.size, strict=True)
    )
    region = f"{('top', 'middle', 'bottom')[row]} {('left', '', 'right')[column]}".strip()
    return f"{group.text} At {image.time_text} it was in the {region} of the picture. {group.advice}".strip()


def _iter_summary_messages(
    summaries: dict[str, PenSummary], log: DeliveryLog, day: dt.date | None
) -> Iterator[_Message]:
    """Yield the daily summary of all pens, unless `day` is None or was already delivered."""
    if day is None or day in log.days:
        return
    lines = []
    for summary in summaries.values():
        date_text = f" ({format_day(summary.date)})" if summary.date and summary.date != day else ""
        weight_kg = summary.pen_row.get("mean_weight_kg")
        weight_text = f"Mean weight {weight_kg:.0f} kg." if isinstance(weight_kg, float) else ""
        headline = f"{_format_pen_name(summary)}{date_text}: {summary.headline}."
        lines.append(" ".join(filter(None, [headline, summary.detail, weight_text])))
        lines += [f"- {group.text}" for group in summary.alert_groups]
    subject = _format_pen_name(next(iter(summaries.values()))) if len(summaries) == 1 else "The farm"
    yield _Message(f"{subject}: summary of {day}", "\n".join(lines), None, [], day)


def _format_pen_name(summary: PenSummary) -> str:
    return " ".join(summary.pen.split()) or "Pen"


def _deliver_message(url: SecretStr, message: _Message) -> bool:
    """Send one message, with its image if the service takes attachments, and return whether that succeeded."""
    import apprise

    from pigbridge.pen.apprise_client import create_service, suppress_url_logging

    service, sender = create_service(url), apprise.Apprise()
    with ExitStack() as stack, suppress_url_logging():
        image_path = None
        if message.location_image and service and service.attachment_support:
            image_path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pigbridge-")), "pig.jpg")
            image_path.write_bytes(annotators.draw_location_ring(message.location_image))
        notify_type = apprise.NotifyType.INFO if message.summary_day else apprise.NotifyType.WARNING
        return (
            service is not None
            and sender.add(service)
            and bool(
                sender.notify(
                    message.body,
                    message.title,
                    notify_type,
                    apprise.NotifyFormat.TEXT,
                    attach=image_path and str(image_path),
                )
            )
        )


def _ping_heartbeat(url: SecretStr) -> bool:
    try:
        with urllib.request.urlopen(url.get_secret_value(), timeout=_HEARTBEAT_TIMEOUT_S):
            return True
    except (OSError, ValueError, HTTPException):  # not logged, because the error's text may contain the URL
        return False
