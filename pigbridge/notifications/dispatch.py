"""Delivery of published days and alert episodes to the caller's callbacks and to the pen's notification services."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta

import pandas as pd

from pigbridge.derive.pen_history import PenHistory
from pigbridge.errors import StoreError
from pigbridge.health.episodes import Alert
from pigbridge.health.system_alerts import SystemAlerts
from pigbridge.notifications.delivery_log import CALLBACK_RECIPIENT, DeliveredAlert, DeliveryLog
from pigbridge.notifications.notifier import Notifier
from pigbridge.pen.settings import Settings
from pigbridge.reports.episode_log import PublishedEpisode, list_episodes, load_episode_log
from pigbridge.reports.pen_summary import PenSummary, build_pen_summary
from pigbridge.reports.results import Results, add_diagnostics
from pigbridge.store.repository import Store

logger = logging.getLogger(__name__)
DayCallback = Callable[[pd.DataFrame], object]
AlertCallback = Callable[[Alert], object]
_MAX_FUTURE_OFFSET = timedelta(180)
"""A `today` this far beyond both the video and the system date comes from a wrong clock, and finishes no day."""


def deliver_callbacks(
    store: Store,
    results: Results,
    on_day: DayCallback | None,
    on_alert: AlertCallback | None,
    today: date | None = None,
) -> None:
    """Pass each finished day and each new alert episode to its callback, once.

    If a callback raises, that day or episode is delivered again next time.

    Args:
        store: Contains the published episodes and the delivery log.
        results: The reports from which the rows are taken.
        on_day: Receives one day's rows of `results.daily`.
        on_alert: Receives the alert that opened the episode, or the latest one if it has reopened.
        today: Days before this date are finished. With None, a day is finished once a later day has video.
    """
    if on_day and (dates := results.pen["date"].tolist()):
        if today is None or today > max(dates[-1], date.today()) + _MAX_FUTURE_OFFSET:
            today = dates[-1]
        log = DeliveryLog.load(store, CALLBACK_RECIPIENT)
        for day in (day for day in dates if day < today and day not in log.days):
            logger.debug("Calling on_day for %s", day)
            on_day(results.daily[results.daily["date"] == day].reset_index(drop=True))
            log.days.append(day)
            log.save_or_retain(store)
    if on_alert:
        deliver_episodes(store, load_episode_log(store), on_alert)


def deliver_episodes(store: Store, episodes: list[PublishedEpisode], on_alert: AlertCallback) -> None:
    """Call `on_alert` for each of `episodes` that the store's delivery log does not have, and record it there."""
    log = DeliveryLog.load(store, CALLBACK_RECIPIENT)
    for episode in episodes:
        delivery = DeliveredAlert.model_validate(episode.state.model_dump())
        if not log.update_if_delivered(delivery) and delivery.opened_on > log.episodes_until:
            logger.debug("Calling on_alert for the %r episode opened on %s", delivery.rule, delivery.opened_on)
            on_alert(episode.latest_alert if log.find_delivery(delivery) else episode.first_alert)
            log.episodes.append(delivery)
            log.save_or_retain(store)
    log.save_or_retain(store)


def send_notifications(store: Store, settings: Settings, results: Results) -> None:
    """Send the pending notifications of a pen whose reports have just been written.

    Args:
        store: Contains the pen's summary and the delivery log.
        settings: Provides the pen file's `notify` table. Without one, nothing is sent.
        results: Receives a diagnostic for each delivery that fails or is deferred.
    """
    if settings.pen.notify and (summary := PenSummary.load(store)):
        now = datetime.now(settings.zone)
        add_diagnostics(results, Notifier(store).send_pending(settings.pen.notify, {"": summary}, now, live=False))


def notify_full_disk(
    store: Store, settings: Settings, error: StoreError, on_alert: AlertCallback | None = None
) -> None:
    """Deliver the disk alert without a report, which a full disk prevents. The heartbeat is not requested.

    Args:
        store: The pen's store, which need not be writable.
        settings: Provides the pen file's `notify` table.
        error: The failure of a command. Nothing is delivered unless its cause is a full disk.
        on_alert: Receives the alert too.
    """
    if not error.is_disk_full:
        return
    history = PenHistory(
        settings=settings, image_size=(0, 0), system_alerts=SystemAlerts.for_full_disk(settings.zone, time.time())
    )
    with suppress(StoreError):
        if config := settings.pen.notify:
            Notifier(store).send_pending(
                config.model_copy(update={"heartbeat": None}),
                {"": build_pen_summary(history)},
                datetime.now(settings.zone),
                live=False,
            )
        if on_alert:
            deliver_episodes(store, list_episodes(history), on_alert)
