"""A pen's daily metrics, weights and alerts, which are the input of all tables and pages."""

from dataclasses import dataclass, field, replace
from datetime import date

from pigbridge.derive.population import PenPopulation
from pigbridge.health.alert import Alert
from pigbridge.health.episodes import Assessment, Episode
from pigbridge.health.system_alerts import SystemAlerts
from pigbridge.measure.day_metrics import DayMetrics
from pigbridge.measure.forecast import Forecast
from pigbridge.measure.weights import WeightEstimates
from pigbridge.pen.events import Event
from pigbridge.pen.settings import Settings
from pigbridge.video.frame import Size


@dataclass(kw_only=True)
class PenHistory:
    """The results of all days. `days`, `assessments`, `weights.by_day` and `weights.pen` are parallel lists."""

    settings: Settings
    image_size: Size
    """The width and height to which pixel metrics refer."""
    days: list[DayMetrics] = field(default_factory=list)
    """In order of date. Undated video comes first."""
    weights: WeightEstimates = field(default_factory=WeightEstimates)
    assessments: list[Assessment] = field(default_factory=list)
    system_alerts: SystemAlerts = field(default_factory=SystemAlerts)
    forecast: Forecast | None = None
    events: list[Event] = field(default_factory=list)
    assigned_names: dict[int, str] = field(default_factory=dict)
    """Names by pig ID, from the pen file, or otherwise from corrections and RFID."""
    painted_labels: dict[date | None, dict[int, str]] = field(default_factory=dict)
    """Each pig's painted number at the end of each day."""
    reference_sizes: dict[int, Size] = field(default_factory=dict)
    """For each camera pose index, the image size to which the pen file's pixel coordinates refer."""

    @property
    def names(self) -> dict[int, str]:
        """Each pig's assigned name, or otherwise its latest painted number."""
        painted = {pig_id: label for labels in self.painted_labels.values() for pig_id, label in labels.items()}
        return painted | self.assigned_names

    def get_reference_size(self, day: DayMetrics) -> Size:
        """Look up the image size to which the pen file's pixel coordinates refer.

        Args:
            day: The day whose camera pose applies.

        Returns:
            The width and height. They are the video's if that pose has no size of its own.
        """
        return self.reference_sizes.get(day.pose_index, self.image_size)

    def compute_feeding_durations_s(
        self, durations_by_tag_s: dict[str, float], population: PenPopulation
    ) -> dict[int, float]:
        """Return each pig's time at the stations on the day after `days`. It is 0 if it has only earlier visits."""
        if not durations_by_tag_s:
            return {}
        present_ids, labels = population.gallery.pig_ids, population.tags | population.names
        previous_ids = next((day.station_feeding_s for day in reversed(self.days) if day.station_feeding_s), {})
        pig_ids_by_label = {label.casefold(): pig_id for pig_id, label in labels.items() if pig_id in present_ids}
        return {pig_id: 0.0 for pig_id in previous_ids if pig_id in present_ids} | {
            pig_ids_by_label[tag.casefold()]: duration_s
            for tag, duration_s in durations_by_tag_s.items()
            if tag.casefold() in pig_ids_by_label
        }

    def get_names_on(self, day: date | None) -> dict[int, str]:
        """Look up the names that are valid on a day.

        A painted number is valid only from the day on which it was read, because the ID may have belonged to another
        animal before then.

        Args:
            day: The date, or None for undated video.

        Returns:
            Each pig's assigned name, or otherwise its painted number at the end of that day or the previous one.
        """
        previous_day = max(
            (labelled_day for labelled_day in self.painted_labels if labelled_day and day and labelled_day < day),
            default=day,
        )
        return self.painted_labels.get(previous_day, {}) | self.painted_labels.get(day, {}) | self.assigned_names

    @property
    def report_day_index(self) -> int:
        """The index of the day to report: the last finished day, or the only dated one. `days` must not be empty."""
        last = len(self.days) - 1
        return last - (last > 0 and not self.assessments[last].is_finished and self.days[last - 1].date is not None)

    @property
    def current_episodes(self) -> list[Episode]:
        """The latest state of each episode from the report day onwards, followed by the open system alerts."""
        assessments = self.assessments[self.report_day_index :] if self.days else []
        episodes = {episode.key: episode for episode in assessments[0].episodes} if assessments else {}
        for assessment in assessments[1:]:
            updates = {
                episode.key: episodes.get(episode.key, episode) if episode.unevaluated_days else episode
                for episode in assessment.episodes
            }
            episodes = {key: replace(episode, is_resolved=True) for key, episode in episodes.items()} | updates
        return [*episodes.values(), *self.system_alerts.to_episodes(self.settings.zone)]

    @property
    def episodes(self) -> list[list[Episode]]:
        """All episodes and open system alerts, each as the list of its daily states."""
        states_by_key: dict[object, list[Episode]] = {}
        for episode in [
            *(episode for assessment in self.assessments for episode in assessment.episodes),
            *self.system_alerts.to_episodes(self.settings.zone),
        ]:
            states_by_key.setdefault(episode.key, []).append(episode)
        return list(states_by_key.values())

    @property
    def alerts(self) -> list[Alert]:
        """One alert for each day of each episode, in order of date."""
        return sorted((episode.alert for states in self.episodes for episode in states), key=lambda alert: alert.date)
