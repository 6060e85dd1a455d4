"""Builds the result tables. Their columns are public (see docs/outputs.md): add new ones, but never change any."""

import numpy as np
import pandas as pd

from pigbridge.array_utils import Array
from pigbridge.derive.pen_history import PenHistory
from pigbridge.health.baselines import suppress_nan_warnings
from pigbridge.health.episodes import CHECK, NOT_ENOUGH_DATA, Assessment
from pigbridge.health.rule_context import MIN_VIDEO_S
from pigbridge.measure.day_metrics import DayMetrics, PigDayMetrics
from pigbridge.measure.weights import PigWeight

_METRIC_DECIMALS = {
    "observed_s": 1,
    "identity_confidence": 2,
    "distance_px": 1,
    "distance_m": 2,
    "area_px": 0,
    "area_m2": 3,
    "weight_vs_pen_pct": 1,
    "weight_kg": 1,
    "weight_low_kg": 1,
    "weight_high_kg": 1,
    "weight_samples": 0,
    "length_m": 2,
    "width_m": 2,
    "gain_kg_day": 2,
    "active_s": 1,
    "resting_s": 1,
    "feeder_s": 1,
    "drinker_s": 1,
    "weight_measured_kg": 1,
}
"""Each metric column of the pig and daily tables, in order, with its number of decimals."""
_PIG_DAY_FIELDS = [name for name in _METRIC_DECIMALS if name in PigDayMetrics.model_fields]
_BEHAVIOUR_DECIMALS = {"lying_s": 1, "standing_s": 1, "feeder_visits": 0, "drinker_visits": 0}
_SUMMED_COLUMNS = [
    "observed_s",
    "distance_px",
    "distance_m",
    "active_s",
    "resting_s",
    "feeder_s",
    "drinker_s",
    *_BEHAVIOUR_DECIMALS,
]
_LAST_WEIGHT_COLUMNS = [name for name in _METRIC_DECIMALS if name.startswith(("weight", "length", "width", "gain"))]
PIG_COLUMNS = [
    "pig_id",
    "name",
    *list(_METRIC_DECIMALS)[:-1],
    "weight_date",
    "weight_measured_kg",
    "weight_identity_confidence",
    *_BEHAVIOUR_DECIMALS,
]
DAILY_COLUMNS = [
    "date",
    "pig_id",
    "name",
    "status",
    "reason",
    "coverage_pct",
    "video_coverage_pct",
    *_METRIC_DECIMALS,
    *_BEHAVIOUR_DECIMALS,
]
_PEN_METRIC_DECIMALS = {
    "video_coverage_pct": 1,
    "pigs_weighed": 0,
    "mean_weight_kg": 1,
    "weight_sd_kg": 1,
    "gain_kg_day": 2,
    "pigs_over_target": 0,
    "mean_distance_px": 1,
    "mean_distance_m": 2,
    "active_pct": 1,
}
_PEN_TRAILING_DECIMALS = {"mean_weight_low_kg": 1, "mean_weight_high_kg": 1, "lying_pct": 1, "huddling_pct": 1}
_POSTURE_PCT_COLUMNS = ("lying_pct", "huddling_pct")
PEN_COLUMNS = [
    "date",
    "pen",
    "batch",
    "status",
    "reason",
    "pigs_expected",
    "pigs_seen",
    "pigs_to_check",
    *_PEN_METRIC_DECIMALS,
    "model",
    "pigbridge_version",
    *_PEN_TRAILING_DECIMALS,
]
ALERT_COLUMNS = ["opened_date", "last_date", "open", "rule", "pig_id", "name", "reason"]
FORECAST_COLUMNS = [
    "date",
    "target_weight_kg",
    "pig_id",
    "name",
    "pigs",
    "share_pct",
    "ready_date",
    "ready_earliest_date",
    "ready_latest_date",
]


def build_pig_day_rows(history: PenHistory) -> pd.DataFrame:
    """Build one unrounded row per pig and day. Undated video counts as a day whose date is None."""
    rows = []
    for day, weights, assessment in zip(history.days, history.weights.by_day, history.assessments, strict=True):
        metrics_by_pig = {pig.pig_id: _collect_metrics(pig, weights.get(pig.pig_id, PigWeight())) for pig in day.pigs}
        names = history.get_names_on(day.date)
        unobserved_metrics = {"observed_s": 0.0, "weight_samples": 0}
        for pig_id in sorted(metrics_by_pig.keys() | {pig.pig_id for pig in day.present_pigs}):
            status, reason = assessment.statuses.get(pig_id, (NOT_ENOUGH_DATA, "not seen"))
            metrics = metrics_by_pig.get(pig_id, unobserved_metrics)
            coverage = {
                "coverage_pct": 100 * metrics["observed_s"] / day.duration_s,
                "video_coverage_pct": 100 * day.video_s / day.duration_s,
            }
            name = names.get(pig_id)
            rows.append(
                {"date": day.date, "pig_id": pig_id, "name": name, "status": status, "reason": reason}
                | coverage
                | metrics
            )
    dtypes = dict.fromkeys(DAILY_COLUMNS[5:], float) | {"pig_id": int, "weight_samples": int, "name": "str"}
    zone_columns = list_zone_columns(history)
    return pd.DataFrame(rows, columns=DAILY_COLUMNS + zone_columns).astype(dtypes | dict.fromkeys(zone_columns, float))


def list_zone_columns(history: PenHistory) -> list[str]:
    """List the columns that follow the fixed ones: one for each zone that any day has."""
    columns = dict.fromkeys(column for day in history.days for pig in day.pigs for column in pig.zones_s)
    return [column for column in columns if column not in _METRIC_DECIMALS]


def build_daily_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Round the dated rows of `build_pig_day_rows`."""
    decimals = (
        _METRIC_DECIMALS | _BEHAVIOUR_DECIMALS | {"coverage_pct": 2, "video_coverage_pct": 2} | _get_zone_decimals(rows)
    )
    return rows[rows["date"].notna()].round(decimals).reset_index(drop=True)


def build_pig_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Aggregate each pig over all days.

    Args:
        rows: The result of `build_pig_day_rows`.

    Returns:
        One row per observed pig. Durations and distances are totals, and are NaN if any day's value is. The weight is
        that of the last day that has one.
    """
    rows = rows[rows["observed_s"] > 0]
    by_pig = rows.groupby("pig_id")
    zone_decimals = _get_zone_decimals(rows)
    table = by_pig[[*_SUMMED_COLUMNS, *zone_decimals]].sum(skipna=False)
    table["name"] = by_pig["name"].last()
    table[["area_px", "area_m2"]] = by_pig[["area_px", "area_m2"]].last(skipna=False)
    table["identity_confidence"] = (rows["identity_confidence"] * rows["observed_s"]).groupby(
        rows["pig_id"]
    ).sum() / table["observed_s"]
    weighed = rows[rows["weight_samples"] > 0]
    latest = weighed.sort_values("weight_kg", key=pd.Series.notna, kind="stable").groupby("pig_id").last(skipna=False)
    table[[*_LAST_WEIGHT_COLUMNS, "weight_date"]] = latest[[*_LAST_WEIGHT_COLUMNS, "date"]].reindex(table.index)
    table["weight_identity_confidence"] = latest["identity_confidence"].round(2)
    table["weight_samples"] = table["weight_samples"].fillna(0).astype(int)
    return table.reset_index()[[*PIG_COLUMNS, *zone_decimals]].round(
        _METRIC_DECIMALS | _BEHAVIOUR_DECIMALS | zone_decimals
    )


def build_pen_table(history: PenHistory, rows: pd.DataFrame) -> pd.DataFrame:
    """Build one row per dated day, from the result of `build_pig_day_rows`."""
    records = []
    values = rows[["status", "observed_s", "weight_kg", "distance_px", "distance_m", "active_s"]].to_records()
    indexes_by_date = rows.groupby("date").indices
    for day, weight, assessment in zip(history.days, history.weights.pen, history.assessments, strict=True):
        if day.date is None:
            continue
        day_rows = values[indexes_by_date.get(day.date, [])]
        ranked_kg = np.round(weight.ranked_kg, _METRIC_DECIMALS["weight_kg"])
        observed_rows, target_kg = day_rows[day_rows["observed_s"] > 0], history.settings.pen.target_weight_kg
        records.append(
            {
                "date": day.date,
                "pen": history.settings.pen.name,
                "batch": day.batch_number,
                "status": assessment.pen_status,
                "reason": _format_pen_reason(day, assessment),
                "pigs_expected": day.expected_head_count,
                "pigs_seen": len(observed_rows),
                "pigs_to_check": (day_rows["status"] == CHECK).sum(),
                "video_coverage_pct": 100 * day.video_s / day.duration_s,
                "pigs_weighed": (~np.isnan(day_rows["weight_kg"])).sum(),
                "mean_weight_kg": weight.mean_kg,
                "mean_weight_low_kg": weight.low_kg,
                "mean_weight_high_kg": weight.high_kg,
                "weight_sd_kg": weight.sd_kg,
                "gain_kg_day": weight.gain_kg_day,
                "pigs_over_target": (ranked_kg >= target_kg).sum() if target_kg and len(ranked_kg) else None,
                "mean_distance_px": _compute_mean(observed_rows["distance_px"]),
                "mean_distance_m": _compute_mean(observed_rows["distance_m"]),
                "active_pct": 100
                * _compute_mean(observed_rows["active_s"])
                / _compute_mean(observed_rows["observed_s"]),
                **{name: values[0] for name, values in _compute_posture_percentages(day, by_hour=False).items()},
                "model": day.model_label,
                "pigbridge_version": day.version,
            }
        )
    return (
        pd.DataFrame(records, columns=PEN_COLUMNS)
        .astype({"pigs_expected": "Int64", "pigs_over_target": "Int64"})
        .round(_PEN_METRIC_DECIMALS | _PEN_TRAILING_DECIMALS)
    )


def build_alert_table(history: PenHistory) -> pd.DataFrame:
    """Build one row per alert episode, as it stood on its last day."""
    last_day_episodes = history.assessments[-1].episodes if history.days else ()
    open_keys = {
        episode.key
        for episode in (*last_day_episodes, *history.system_alerts.to_episodes(history.settings.zone))
        if not episode.is_resolved
    }
    names, rows = history.names, []
    for episode in (daily_states[-1] for daily_states in history.episodes):
        name = None if episode.pig_id is None else names.get(episode.pig_id)
        is_open = int(episode.key in open_keys)
        rows.append((episode.opened, episode.date, is_open, episode.rule, episode.pig_id, name, episode.reason))
    return pd.DataFrame(rows, columns=ALERT_COLUMNS).astype({"open": int, "pig_id": "Int64", "name": "str"})


def build_forecast_table(history: PenHistory) -> pd.DataFrame:
    """Build one row of ready dates for each number of pigs, regardless of identity, and then one for each pig."""
    rows: list[tuple[object, ...]] = []
    if forecast := history.forecast:
        prefix, pig_count = (forecast.made_on, history.settings.pen.target_weight_kg), len(forecast.by_pig_count)
        rows += [
            (*prefix, None, None, count, 100 * count / pig_count, *ready)
            for count, ready in enumerate(forecast.by_pig_count, 1)
        ]
        rows += [
            (*prefix, pig_id, history.names.get(pig_id), None, None, *ready)
            for pig_id, ready in forecast.by_pig_id.items()
        ]
    dtypes = {"target_weight_kg": float, "pig_id": "Int64", "name": "str", "pigs": "Int64", "share_pct": float}
    return pd.DataFrame(rows, columns=FORECAST_COLUMNS).astype(dtypes).round({"share_pct": 0})


def build_hourly_table(history: PenHistory) -> pd.DataFrame:
    """Build, for each hour with video, a row with the mean of the observed pigs and then a row per pig."""
    zone_columns = list_zone_columns(history)
    metric_columns = [name for name in _SUMMED_COLUMNS if name != "resting_s"] + zone_columns
    column_parts: dict[str, list[Array]] = {
        name: []
        for name in ("date", "hour", "pig_id", "name", "video_s", "pigs_seen", *metric_columns, *_POSTURE_PCT_COLUMNS)
    }
    for day in (day for day in history.days if day.date):
        hours = np.flatnonzero(day.hourly_video_s)
        is_observed, rows_per_hour = day.get_pig_hourly("observed_s")[:, hours] > 0, len(day.pigs) + 1
        pig_counts = is_observed.sum(axis=0)
        for name in metric_columns:
            pig_values = day.get_pig_hourly(name)[:, hours]
            mean = np.where(is_observed, pig_values, 0).sum(axis=0) / np.where(pig_counts, pig_counts, np.nan)
            column_parts[name].append(np.vstack([mean, pig_values]).T.ravel())
        for name, percentages in _compute_posture_percentages(day, by_hour=True).items():
            column_parts[name].append(np.vstack([percentages[hours], np.full(is_observed.shape, np.nan)]).T.ravel())
        column_parts["date"].append(np.full(len(hours) * rows_per_hour, day.date))
        column_parts["hour"].append(np.repeat(hours, rows_per_hour))
        column_parts["pig_id"].append(np.tile([np.nan, *(pig.pig_id for pig in day.pigs)], len(hours)))
        names = history.get_names_on(day.date)
        column_parts["name"].append(np.tile(np.array([None, *(names.get(pig.pig_id) for pig in day.pigs)]), len(hours)))
        column_parts["video_s"].append(np.repeat(np.take(day.hourly_video_s, hours), rows_per_hour))
        column_parts["pigs_seen"].append(np.vstack([pig_counts, is_observed]).T.ravel())
    table = pd.DataFrame({name: np.concatenate(parts or [np.zeros(0)]) for name, parts in column_parts.items()})
    table = table.astype({"hour": int, "pig_id": "Int64", "name": "str", "pigs_seen": int})
    table["active_s"] = np.minimum(table["active_s"], table["observed_s"])
    table.insert(table.columns.get_loc("active_s") + 1, "resting_s", table["observed_s"] - table["active_s"])
    columns = [*(name for name in table if name not in zone_columns), *zone_columns]
    return table[columns].round(
        {name: _METRIC_DECIMALS.get(name, 1) for name in (*metric_columns, *_POSTURE_PCT_COLUMNS, "resting_s")}
    )


def _compute_mean(values: Array) -> float:
    return values.mean() if len(values) else np.nan


def _get_zone_decimals(rows: pd.DataFrame) -> dict[str, int]:
    return dict.fromkeys(rows.columns[len(DAILY_COLUMNS) :], 1)


def _format_pen_reason(day: DayMetrics, assessment: Assessment) -> str:
    if assessment.pen_status == NOT_ENOUGH_DATA:
        is_short = not day.pigs or day.video_s < MIN_VIDEO_S
        return "under 2 hours of video with pigs" if is_short else "too little yet to compare the pigs with"
    reasons = [episode.reason for episode in assessment.episodes if episode.pig_id is None]
    pig_ids = sorted({episode.pig_id for episode in assessment.episodes if episode.pig_id is not None})
    return "; ".join(reasons + [f"check pig {pig_id}" for pig_id in pig_ids])


def _compute_posture_percentages(day: DayMetrics, *, by_hour: bool) -> dict[str, Array]:
    """Compute lying and huddling as percentages of the time with a known posture: per hour, or one for the day."""
    lying_s, standing_s = (np.nansum(day.get_pig_hourly(name), axis=0) for name in ("lying_s", "standing_s"))
    durations_s = np.array(
        [lying_s, lying_s + standing_s, day.get_pen_hourly("huddling_s"), day.get_pen_hourly("huddling_known_s")]
    )
    lying_s, posture_known_s, huddling_s, huddling_known_s = (
        durations_s if by_hour else durations_s.sum(axis=1, keepdims=True)
    )
    with suppress_nan_warnings():
        lying_fraction = lying_s / posture_known_s
        return {
            "lying_pct": 100 * lying_fraction,
            "huddling_pct": 100 * np.minimum(huddling_s / huddling_known_s, lying_fraction),
        }


def _collect_metrics(pig: PigDayMetrics, weight: PigWeight) -> dict[str, float]:
    return {name: getattr(pig, name) for name in _PIG_DAY_FIELDS} | {
        **pig.zones_s,
        **pig.behaviour,
        "weight_vs_pen_pct": weight.vs_pen_pct,
        "weight_kg": weight.kg,
        "weight_low_kg": weight.low_kg,
        "weight_high_kg": weight.high_kg,
        "weight_samples": pig.size.view_count if pig.size else 0,
        "weight_measured_kg": weight.measured_kg,
        "length_m": weight.length_m,
        "width_m": weight.width_m,
        "gain_kg_day": weight.gain_kg_day,
        "resting_s": pig.observed_s - pig.active_s,
    }
