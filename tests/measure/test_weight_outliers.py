"""Rejecting mistyped scale weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.diagnostics import DiagnosticCode
from pigbridge.measure.weight_curve import Weighing
from pigbridge.measure.weight_outliers import WeightComparison, reject_outliers
from pigbridge.pen.weigh_sheet import ScaleWeight
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.pen_harness import format_floor_config, get_mean_weights


def find_inlier_weights(rows, area_m2=np.nan):
    """Return the recorded weights that are accepted. Each row is a day, a true weight and a recorded weight."""
    comparisons = [
        WeightComparison(
            ScaleWeight(day, None, recorded_kg, "row"), Weighing(np.log([[true_kg]]), recorded_kg), area_m2
        )
        for day, true_kg, recorded_kg in rows
    ]
    return [weighing.weight_kg for weighing in reject_outliers(comparisons, 1.0, None)[0]]


def test_outlier_in_weigh_sheet_is_excluded_and_reported(pen_harness):
    pen_harness.add_daily_videos([0, 7], duration_s=40)
    pen_harness.write_pen_file("", format_floor_config() + '[columns.weights]\nmean_kg = "weight_kg"')
    pen_harness.write_sheet("weights", "2027-01-02,,310", "2027-01-09,,31.0")
    results = pen_harness.run()
    assert get_mean_weights(results) == pytest.approx({0: 31, 7: 31}, rel=0.02)
    assert has_diagnostic(
        results, DiagnosticCode.SCALE_WEIGHT_IMPLAUSIBLE, location="weights.csv, row 2", weight_kg=310
    )


def test_two_inconsistent_weights_need_calibrated_area_or_third_weight():
    rows = [(1, 31, 31.0), (15, 38, 83.2)]
    assert find_inlier_weights(rows) == []
    assert find_inlier_weights(rows, area_m2=0.18) == [31.0]
    assert find_inlier_weights([*rows, (8, 34, 34.5)]) == [31.0, 34.5]


@given(seed=st.integers(0, 999), pig_count=st.integers(3, 30), error_factor=st.sampled_from([10, 0.1, 2.2, 0.45]))
def test_single_outlier_is_only_weight_rejected(seed, pig_count, error_factor):
    rng = np.random.default_rng(seed)
    true_kg = rng.uniform(25, 40, pig_count)
    recorded_kg = true_kg * rng.normal(1, 0.07, pig_count)
    rows = zip([1] * pig_count, true_kg, [recorded_kg[0] * error_factor, *recorded_kg[1:]], strict=True)
    assert find_inlier_weights(rows) == recorded_kg[1:].tolist()
