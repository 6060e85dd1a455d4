"""The alert episodes as last published, from which the `on_alert` callback is called."""

from pydantic import BaseModel, RootModel

from pigbridge.derive.pen_history import PenHistory
from pigbridge.health.episodes import Alert
from pigbridge.reports.pen_summary import AlertReason, build_alert_reason
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store

_CACHE_KEY = "episodes"


class PublishedEpisode(BaseModel):
    """An episode's latest state, and the alerts of its first and latest day."""

    state: AlertReason
    first_alert: Alert
    latest_alert: Alert


_EpisodeLog = RootModel[list[PublishedEpisode]]


def list_episodes(history: PenHistory) -> list[PublishedEpisode]:
    """Summarise the episodes of all days.

    Args:
        history: The pen's assessed days and system alerts.

    Returns:
        The episodes in order of opening, followed by the open system alerts.
    """
    return [
        PublishedEpisode(
            state=build_alert_reason(states[-1]), first_alert=states[0].alert, latest_alert=states[-1].alert
        )
        for states in history.episodes
    ]


def save_episode_log(store: Store, history: PenHistory) -> None:
    """Publish all episodes.

    Args:
        store: The pen's store, whose writer lock the caller holds.
        history: Provides the episodes.
    """
    store.documents.write_model(Table.CACHE, _CACHE_KEY, _EpisodeLog(list_episodes(history)))


def load_episode_log(store: Store) -> list[PublishedEpisode]:
    """Load the published episodes.

    Args:
        store: The pen's store.

    Returns:
        The last result of `list_episodes` that was published.
    """
    log = store.documents.read_model(Table.CACHE, _CACHE_KEY, _EpisodeLog)
    return log.root if log else []
