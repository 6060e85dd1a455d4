"""What a report publishes for a `Bridge`, which extends it over the chunks that are recorded until the next report."""

from datetime import date

import numpy as np

from pigbridge.calibration.camera_poses import CameraPoseInterval
from pigbridge.derive import effective_dates
from pigbridge.derive.pipeline import DerivedResults
from pigbridge.derive.population import PenPopulation
from pigbridge.diagnostics import format_messages
from pigbridge.measure.day_metrics import DayEndState, DayMetrics, SerializableModel
from pigbridge.measure.weight_curve import WeightCurve
from pigbridge.measure.weights import PigWeight
from pigbridge.pen.weigh_sheet import ScaleWeight
from pigbridge.store.documents import Table

RESUME_STATE_KEY = "resume_state"
"""The document's key in `Table.CACHE`."""
_METRIC_NAMES = ("observed_s", "distance_px", "distance_m", "identity_confidence", "area_m2")
PIG_VALUE_NAMES = (*_METRIC_NAMES, "weight_vs_pen_pct", "weight_kg", "weight_low_kg", "weight_high_kg")
"""The numeric keys of the `Detections.data` that a `Bridge` returns."""


class ResumeState(SerializableModel):
    """The pen at the end of one day's video: the day that a live camera is recording, or else the last day."""

    population: PenPopulation
    next_pig_id: int
    next_batch_id: int
    pose_intervals: list[CameraPoseInterval]
    """Those of all dated days, by which calibrations are assigned to poses."""
    last_chunk: tuple[str, int] | None = None
    """The source ID and index of the live chunk with which the day's video ends, if it ends with one."""
    day: date | None = None
    pose_index: int = 0
    end_state: DayEndState = DayEndState()
    pig_values: dict[int, list[float]] = {}
    """The day's values of `PIG_VALUE_NAMES`, by pig ID."""
    curve: WeightCurve | None
    curve_setup: tuple[int, str] | None = None
    """The pose index and model label for whose sizes `curve` was fitted. None if it is the pen file's curve."""
    scale_weights: list[ScaleWeight] = []
    """Empty once a pig has been measured, since `curve` then includes them. A `day` of None means the first day."""
    input_errors: list[str]
    """Messages about invalid sheets and rows."""

    @classmethod
    def from_derived(cls, derived: DerivedResults) -> "ResumeState":
        """Extract the state from a pen's results, which may have no days."""
        settings, sheets, metadata = derived.settings, derived.sheets, derived.identity_repository.metadata
        state = cls(
            population=PenPopulation(sheets.events, metadata.batches, settings.head_counts, sheets.names),
            next_pig_id=metadata.next_pig_id,
            next_batch_id=metadata.next_batch_id,
            pose_intervals=sorted(interval for day in derived.days if day.date for interval in day.pose_intervals),
            curve=derived.curve,
            input_errors=format_messages(sheets.row_errors) + sheets.read_errors,
        )
        state.day = max(derived.day_states, key=lambda day: day or date.min, default=None)
        newest_source = max(derived.sources, key=lambda source: source.created_ns, default=None)
        for day, posed_spans in derived.posed_spans.items():
            source = posed_spans[-1][0].source
            if source is newest_source and source.is_live and day in derived.day_states and (day or not state.day):
                state.day, state.last_chunk = day, (source.id, max(source.chunk_sizes))
        if derived.day_states:
            state.population = derived.day_states[state.day].population
        for metrics, weights, pen in zip(derived.days, derived.weights.by_day, derived.weights.pen, strict=True):
            if metrics.date == state.day:
                state.pose_index, state.end_state = metrics.pose_intervals[-1].pose_index, metrics.end_state
                state.pig_values = collect_pig_values(metrics, weights)
            if weights:
                state.curve = derived.weights.curve if np.isfinite(pen.mean_kg) else None
                state.curve_setup = metrics.pose_index, metrics.model_label
        if not state.curve_setup:
            state.scale_weights = effective_dates.collect_scale_weights(settings, sheets, derived.days)
            if (weight_kg := settings.pending_options.get("mean_weight_kg")) and not state.scale_weights:
                state.scale_weights = [ScaleWeight(None, None, weight_kg, effective_dates.MEAN_WEIGHT_OPTION)]
        return state


def save_resume_state(derived: DerivedResults) -> None:
    """Store the state from which a `Bridge` continues.

    Args:
        derived: The results that the caller is publishing, in the same transaction.
    """
    derived.store.documents.write_model(Table.CACHE, RESUME_STATE_KEY, ResumeState.from_derived(derived))


def collect_pig_values(metrics: DayMetrics, weights: dict[int, PigWeight]) -> dict[int, list[float]]:
    """Return the values of `PIG_VALUE_NAMES` for each pig of a day, by pig ID."""
    values = {}
    for pig in metrics.pigs:
        weight = weights.get(pig.pig_id, PigWeight())
        values[pig.pig_id] = [getattr(pig, name) for name in _METRIC_NAMES]
        values[pig.pig_id] += [weight.vs_pen_pct, weight.kg, weight.low_kg, weight.high_kg]
    return values
