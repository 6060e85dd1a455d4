"""The pipeline from the store to results. A day's observations are read only if one of its inputs has changed."""

import copy
import functools
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

from pigbridge.calibration.calibration_set import CalibrationSet
from pigbridge.calibration.camera_poses import CameraPoseInterval, CameraPoses, build_pose_intervals
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.derive import day_spans, effective_dates, metrics_cache
from pigbridge.derive.blas_threads import limit_blas_threads
from pigbridge.derive.cache_keys import compute_digest
from pigbridge.derive.identity_step import IdentityUpdater
from pigbridge.derive.pen_history import PenHistory
from pigbridge.derive.pending_changes import load_pending_changes, save_pending_changes
from pigbridge.derive.population import PenPopulation
from pigbridge.derive.prepared_observations import PreparedObservations
from pigbridge.derive.station_visits import StationVisits
from pigbridge.diagnostics import Diagnostic
from pigbridge.errors import CorruptChunkError, InputError
from pigbridge.health.episodes import assess_days
from pigbridge.health.peer_anomalies import detect_anomalies
from pigbridge.health.system_alerts import SystemAlerts
from pigbridge.identity.repository import Assignment, IdentityRepository
from pigbridge.measure.daily_accumulator import DailyAccumulator
from pigbridge.measure.day_metrics import DayEndState
from pigbridge.measure.forecast import forecast_ready_dates
from pigbridge.measure.weight_curve import WeightCurve
from pigbridge.measure.weights import estimate_weights
from pigbridge.pen.settings import Settings
from pigbridge.pen.sheet_loader import PenSheets, load_sheets
from pigbridge.store.documents import Changeset, Table
from pigbridge.store.repository import Store
from pigbridge.store.source import Source
from pigbridge.store.timeline import Timeline
from pigbridge.video.frame import Size
from pigbridge.video.start_time import compute_day_bounds

logger = logging.getLogger(__name__)

_NEW_STORE_KEY = "is_new_store"
"""Stored from the first day's commit until the end of that derivation, so that it survives an interruption."""
_DEFAULT_FRAME_SIZE = (640, 480)
"""Used only while the store has no video."""


@dataclass(frozen=True)
class DayState:
    """The state at the end of a day's video."""

    population: PenPopulation
    metrics_key: str
    """Changes whenever the day's cached metrics do. It is empty if the day is archived or lost."""


@dataclass(kw_only=True)
class DerivedResults(PenHistory):
    """A pen's history, with the inputs and intermediate results that produced it."""

    store: Store
    changeset: Changeset
    """The new facts and cached metrics, which only the writer commits."""
    sheets: PenSheets
    sources: list[Source]
    timeline: Timeline
    posed_spans: dict[date | None, day_spans.PosedSpans]
    identity_repository: IdentityRepository
    calibrations: CalibrationSet
    archived_days: set[date]
    """The days whose observations have been deleted, leaving only their metrics."""
    curve: WeightCurve | None
    """The saved weight curve that the pen file refers to."""
    day_states: dict[date | None, DayState] = field(default_factory=dict)
    changes: list[Diagnostic] = field(default_factory=list)
    """The changes to committed identities that no report has shown yet."""
    unused_events: list[Diagnostic] = field(default_factory=list)
    """A diagnostic for each event that could not be applied."""
    station_clocks: list[Diagnostic] = field(default_factory=list)
    """How the clock of each station compares with the camera's."""
    has_deferred_days: bool = False
    """Whether `defer_later_days` left some days out of date, so that another derivation must follow."""


def validate_inputs(settings: Settings, frame_size: Size | None = None, *, strict: bool = True) -> None:
    """Check the calibration and the sheets early, so that a typing error is not found after an hour of inference.

    Args:
        settings: The settings to check.
        frame_size: The video's width and height. By default, the size in each camera pose's calibration is used.
        strict: Whether to check the sheets and the weight curve too. Pass False for a store that is already in use,
            whose reports must continue although a sheet is unreadable.

    Raises:
        InputError: A calibration is invalid or, with `strict`, a sheet or the weight curve cannot be used.
    """
    pen = settings.pen
    for pose_config in pen.all_positions:
        if pose_frame_size := frame_size or pose_config.camera.size_px:
            GroundPlaneTransform(
                settings.apply_option_defaults(pose_config, settings.options.get("px_per_m")), pose_frame_size
            )
    if strict:
        if read_errors := load_sheets(pen, settings.zone).read_errors:
            raise InputError(read_errors[0])
        if pen.curve and ((curve := WeightCurve.load(pen.curve)).unit == "m") != any(
            pose_config.floor for pose_config in pen.all_positions
        ):
            raise InputError(f"{pen.curve.name} cannot be used: {curve.unit_mismatch_message}")


@limit_blas_threads()
def derive_results(
    store: Store, on_day: Callable[[Changeset], object] = lambda _: None, *, defer_later_days: bool = False
) -> DerivedResults:
    """Compute every day's identities, metrics, weights and alerts, without writing anything.

    Args:
        store: A store whose derived facts do not change during the call: either the caller holds its writer lock, or
            it comes from `open_store_for_query`.
        on_day: Called after each day whose metrics had to be computed. A writer can commit the changeset so far, so
            that an interruption does not discard that work.
        defer_later_days: Whether the days after a newly corrected one keep their previous identities and metrics, so
            that the correction can be shown at once. It has no effect if their video or calibration has changed too.

    Returns:
        The results for all days. Corrupt chunks are excluded.

    Raises:
        StoreError: The store cannot be read.
    """
    changeset, changes = Changeset(store.database), load_pending_changes(store.documents)
    while True:
        with suppress(CorruptChunkError):  # The store now lists the file as lost, so each retry makes progress.
            derivation = _Derivation(store, changeset, changes, on_day)
            return replace(derivation.compute_results(defer_later_days), store=store)


def create_accumulator(
    day: date | None, settings: Settings, frame_size: Size, previous_state: DayEndState
) -> DailyAccumulator:
    """Create an empty accumulator for one day.

    Args:
        day: The date, or None for undated video.
        settings: Gives the time zone of the day's boundaries.
        frame_size: The video's width and height.
        previous_state: The state at the end of the previous day.

    Returns:
        The accumulator.
    """
    start_s, end_s = compute_day_bounds(day, settings.zone) if day else (0, 0)
    return DailyAccumulator(day, start_s, end_s - start_s or None, frame_size, previous_state)


class _Derivation:
    """One attempt to derive the results of a store."""

    def __init__(
        self, store: Store, changeset: Changeset, changes: list[Diagnostic], on_day: Callable[[Changeset], object]
    ) -> None:
        store, self._changeset, self._on_day = store.with_documents(changeset), changeset, on_day
        self._store, self._settings = store, Settings.load(store)
        self._repository = IdentityRepository(changeset)
        self._sources = store.load_sources()
        self._archived_days, archived_poses = metrics_cache.load_archived_days(store)
        self._sheets = load_sheets(self._settings.pen, self._settings.zone, store)
        self._station_visits = StationVisits(self._sheets.visits, self._repository, self._settings.zone)
        self._identity_updater = IdentityUpdater(self._repository, self._sheets, self._station_visits, changes)
        self._committed_days = [day for day in self._repository.days if day]
        if not self._repository.days:
            changeset.write(Table.STATE, _NEW_STORE_KEY, b"true")
        self._timeline = day_spans.build_cached_timeline(
            store, self._sources, self._settings.zone, self._committed_days, set(self._archived_days)
        )
        self._camera_poses = CameraPoses.load(store)
        self._posed_spans = day_spans.assign_camera_poses(
            store, self._timeline, self._camera_poses, archived_poses[-1].pose_index if archived_poses else 0
        )
        self._video_hashes = {day: day_spans.compute_video_hash(spans) for day, spans in self._posed_spans.items()}
        self._apply_pending_settings()
        self._calibrations = self._build_calibrations(archived_poses)

    def compute_results(self, defer_later_days: bool) -> DerivedResults:
        settings, repository, metadata = self._settings, self._repository, self._repository.metadata
        calibrations = self._calibrations
        settings.save(self._store)  # The effective dates are committed together with the first day that uses them.
        metadata.next_pig_id = max([metadata.next_pig_id, *(source.last_pig_id + 1 for source in self._sources)])
        metadata.update_batches(self._sheets.events, settings.zone)
        results = DerivedResults(
            store=self._store,
            changeset=self._changeset,
            settings=settings,
            image_size=calibrations.size,
            events=self._sheets.events,
            sheets=self._sheets,
            sources=self._sources,
            timeline=self._timeline,
            posed_spans=self._posed_spans,
            identity_repository=repository,
            calibrations=calibrations,
            archived_days=set(self._archived_days),
            curve=self._load_saved_curve(),
            changes=self._identity_updater.changes,
        )
        population = self._create_population()
        lost_days = day_spans.find_lost_days(repository.days, self._sources, self._timeline)
        dates = sorted({*self._archived_days, *lost_days, *(day for day in self._posed_spans if day)})
        self._process_days(dates, population, results, defer_later_days)
        if None in self._posed_spans:  # Undated video takes its pig IDs from the dated days, and does not affect them.
            undated = self._create_population()
            undated.head_counts = [
                count.model_copy(update={"effective_from": None}) for count in population.head_counts
            ]
            undated.head_counts = undated.head_counts[:1] if results.days else undated.head_counts
            self._process_days([None], undated, results, defer_later_days=False)
            results.days.sort(key=lambda day: day.date or date.min)
            population.tags = undated.tags | population.tags

        self._withdraw_redated_days()
        effective_dates.update_mean_weight_dates(settings, self._timeline)
        is_new_store = bool(self._changeset.read(Table.STATE, _NEW_STORE_KEY))
        effective_dates.apply_pending_mean_weight(settings, results.days, population.gallery, is_new_store=is_new_store)
        self._changeset.write(Table.STATE, _NEW_STORE_KEY, None)
        settings.save(self._store)
        save_pending_changes(self._changeset, results.changes)
        repository.save_metadata()
        metrics_cache.prune_cache(self._store, set(self._posed_spans))

        results.painted_labels = {
            day: state.population.gallery.painted_number_labels for day, state in results.day_states.items()
        }
        painted_labels = results.names  # These are only the painted numbers, until `assigned_names` is set.
        results.assigned_names, results.unused_events = population.tags | self._sheets.names, population.diagnostics
        results.reference_sizes = {
            day.pose_index: calibrations[day.pose_index].config.camera.size_px or results.image_size
            for day in results.days
        }
        results.station_clocks = self._station_visits.check_clocks()
        scale_weights = effective_dates.collect_scale_weights(settings, self._sheets, results.days)
        results.weights = estimate_weights(
            results.days, scale_weights, (self._sheets.names, population.tags, painted_labels), results.curve
        )
        if target_kg := settings.pen.target_weight_kg:
            results.forecast = forecast_ready_dates(results.days, results.weights, target_kg)
        results.assessments = assess_days(results.days, results.weights.by_day)
        results.system_alerts = SystemAlerts.load(self._store, results.days)
        return results

    def _apply_pending_settings(self) -> None:
        """Give a changed head count and scale their effective dates, if there is video to date them by."""
        if not (self._posed_spans or self._archived_days):
            return
        entries = self._repository.days
        dated_spans = {day: posed_spans for day, posed_spans in self._posed_spans.items() if day}
        days_with_new_video = [
            day for day in dated_spans if day not in entries or entries[day].video_hash != self._video_hashes[day]
        ]
        committed_days = [day for day in self._committed_days if day in dated_spans or day in self._archived_days]
        effective_dates.apply_pending_head_count(self._settings, committed_days, days_with_new_video)
        latest_s = dated_spans[max(dated_spans)][-1][0].from_s if dated_spans and self._committed_days else None
        effective_dates.apply_pending_scale(self._settings, latest_s)

    def _build_calibrations(self, archived_poses: list[CameraPoseInterval]) -> CalibrationSet:
        """Build the calibrations of all camera poses. The first video fixes `settings.reference_size`."""
        settings = self._settings
        settings.reference_size = settings.reference_size or next((source.size for source in self._sources), None)
        pose_intervals = archived_poses + build_pose_intervals(
            [posed_span for day, posed_spans in self._posed_spans.items() if day for posed_span in posed_spans]
        )
        return CalibrationSet(
            settings, sorted(pose_intervals), settings.reference_size or _DEFAULT_FRAME_SIZE, self._camera_poses
        )

    def _load_saved_curve(self) -> WeightCurve | None:
        try:
            return WeightCurve.load(self._settings.pen.curve) if self._settings.pen.curve else None
        except InputError as error:
            self._sheets.read_errors.append(str(error))
            return None

    def _create_population(self) -> PenPopulation:
        settings = self._settings
        population = PenPopulation(
            self._sheets.events, self._repository.metadata.batches, settings.head_counts, self._sheets.names
        )
        for day, entry in self._repository.days.items():
            # A pig keeps its name after the video in which it was named has gone.
            if day not in self._posed_spans and day not in self._archived_days:
                population.tags = population.tags | entry.tags | entry.assigned_names
        return population

    def _process_days(
        self, days: list[date] | list[None], population: PenPopulation, results: DerivedResults, defer_later_days: bool
    ) -> None:
        """Advance `population` through the days in order, and add their states and metrics to `results`."""
        end_state, metrics_by_day = DayEndState(), {}
        deferred: dict[date | None, metrics_cache.LazyDayMetrics] = {}
        for index, day in enumerate(days):
            population.begin_day(day)
            previous_entry = self._repository.days.get(day)
            lazy_metrics = (day and self._archived_days.get(day)) or deferred.get(day)
            if day in self._posed_spans and not lazy_metrics:
                lazy_metrics = self._measure_day(day, population, end_state)
            if entry := self._repository.days.get(day):
                population.gallery, population.tags = entry.gallery, population.tags | entry.tags | entry.assigned_names
                if defer_later_days and previous_entry and previous_entry.evidence_hash != entry.evidence_hash:
                    deferred = self._load_previous_metrics(days[index + 1 :])
            if lazy_metrics:
                metrics_by_day[day], end_state = lazy_metrics, lazy_metrics.end_state
            if lazy_metrics or day not in self._posed_spans:
                results.day_states[day] = DayState(copy.copy(population), lazy_metrics.key if lazy_metrics else "")
        results.has_deferred_days |= bool(deferred)
        for day, lazy_metrics in metrics_by_day.items():
            day_population, entry = results.day_states[day].population, self._repository.days.get(day)
            metrics = day_population.attach_population(lazy_metrics.load(), results.days)
            metrics.station_feeding_s = results.compute_feeding_durations_s(
                entry.station_feeding_s if entry else {}, day_population
            )
            metrics.is_batch_uncertain = bool(entry and entry.is_batch_uncertain)
            results.days.append(metrics)

    def _load_previous_metrics(self, days: Sequence[date | None]) -> dict[date | None, metrics_cache.LazyDayMetrics]:
        """Return the cached metrics of `days`, whatever their assignment, or nothing if a day has other changes."""
        cached = {
            day: metrics_cache.load_cached_metrics(self._store, day, self._compute_observation_key(day))
            for day in days
            if day in self._posed_spans
        }
        return {day: metrics for day, metrics in cached.items() if metrics and all(cached.values())}

    def _compute_geometry_key(self, day: date | None) -> str:
        pose_indexes = dict.fromkeys(pose_index for _, pose_index in self._posed_spans[day])
        return compute_digest([(pose_index, self._calibrations[pose_index].cache_key) for pose_index in pose_indexes])

    def _compute_observation_key(self, day: date | None) -> str:
        """Hash the inputs of a day's metrics, except for its assignment and the previous day's end state."""
        pose_indexes = [pose_index for _, pose_index in self._posed_spans[day]]
        geometry = self._compute_geometry_key(day), pose_indexes, self._calibrations.size, self._settings.zone.key
        return compute_digest(metrics_cache.compute_code_key(), self._video_hashes[day], geometry)

    def _measure_day(
        self, day: date | None, population: PenPopulation, previous_state: DayEndState
    ) -> metrics_cache.LazyDayMetrics | None:
        """Update the day's identities, and return its metrics, or None if it has no frames."""
        accumulator = create_accumulator(day, self._settings, self._calibrations.size, previous_state)

        @functools.cache
        def load_prepared() -> PreparedObservations:
            metrics_cache.parse_metrics.cache_clear()  # A day's observations need the memory.
            return PreparedObservations.load(
                self._store, self._posed_spans[day], self._calibrations, self._settings.zone
            )

        entry = self._identity_updater.update_day(
            population, self._video_hashes[day], self._compute_geometry_key(day), load_prepared, accumulator
        )
        if entry is None:
            return None
        observation_key, departed_ids = self._compute_observation_key(day), entry.gallery.departed_ids
        key = compute_digest(observation_key, entry.assignment_hash, departed_ids, previous_state.model_dump_json())
        lazy_metrics = metrics_cache.load_cached_metrics(self._store, day, observation_key)
        if not (lazy_metrics and lazy_metrics.key == key):
            logger.debug("Day %s: computing metrics (key %s)", day, key)
            tables = self._repository.load_tables(day)
            accumulator = load_prepared().accumulate_metrics(
                accumulator, tables.assignment if tables else Assignment.merge_parts([])
            )
            load_prepared.cache_clear()
            metrics = accumulator.to_metrics(set(departed_ids), detect_anomalies(accumulator))
            lazy_metrics = metrics_cache.save_cached_metrics(self._store, metrics, observation_key, key)
            save_pending_changes(self._changeset, self._identity_updater.changes)
            self._on_day(self._changeset)
        return lazy_metrics

    def _withdraw_redated_days(self) -> None:
        """Withdraw each day whose video is now all committed under other dates. Lost video may return, so it stays."""
        entries = self._repository.days
        used_namespaces = {
            namespace for day in self._posed_spans if day in entries for namespace in entries[day].id_namespaces
        }
        for day, entry in list(entries.items()):
            if (
                day not in self._posed_spans
                and day not in self._archived_days
                and used_namespaces.issuperset(entry.id_namespaces)
            ):
                logger.debug("Day %s: withdrawn, because its video now has other dates", day)
                self._repository.withdraw_day(day)
