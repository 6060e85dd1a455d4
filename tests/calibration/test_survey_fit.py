"""Fitting a calibration to a survey, and assessing its plausibility."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from pigbridge import InputError, Pen
from pigbridge.calibration.fit import Survey, compute_hidden_corner, fit_pen_config
from pigbridge.calibration.lens import Lens
from pigbridge.calibration.validation import assess_calibration
from pigbridge.simulation.calibration import calibrate_simulated_pen
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen


@settings(max_examples=12, phases=[Phase.generate])
@given(
    tilt_deg=st.floats(0, 50), fisheye=st.floats(0, 0.5), side_ratio=st.floats(1.15, 1.8), height_m=st.floats(2.4, 4)
)
def test_true_side_lengths_pass_and_swapped_lengths_fail(tilt_deg, fisheye, side_ratio, height_m):
    camera = Camera((1280, 720), (0, height_m * np.tan(np.radians(tilt_deg)), height_m), 600, tilt_deg, fisheye)
    pen = calibrate_simulated_pen(SimulatedPen(1, 1, camera=camera, floor_m=(4, 4 / side_ratio)))
    assessment = assess_calibration(pen, [])
    assert assessment.warnings == []
    assert assessment.tilt_deg == pytest.approx(tilt_deg, abs=4)
    swapped_survey = Survey.from_config(pen, camera.size_px).model_copy(
        update={"distances_m": [(1, 2, 4 / side_ratio), (2, 3, 4)]}
    )
    # Either the fit raises, or the assessment has a warning.
    with pytest.raises(InputError, match=r"swapped|do not fit|from the side|zoom lens"):
        raise assess_calibration(fit_pen_config(swapped_survey, pen), []).warnings[0]


@given(distortion=st.floats(-0.4, 0), x=st.floats(0.3, 0.8), y=st.floats(0.2, 0.5))
def test_hidden_corner_accounts_for_lens_distortion(distortion, x, y):
    lens = Lens((1280, 720), distortion)
    side_points_px = lens.distort_points(np.array([(-0.2, y + 0.05), (x / 2 - 0.1, y + 0.025), (x, -0.3), (x, 0.1)]))
    assert compute_hidden_corner(side_points_px, lens) == pytest.approx(lens.distort_points(np.array([x, y])), abs=0.1)


def test_fitted_pixel_aspect_is_refitted_for_each_survey():
    def create_anamorphic_survey(true_width):
        camera = Camera((true_width, 576), (0, 0.4, 3), 400, 8, 0.4)
        pen = calibrate_simulated_pen(SimulatedPen(1, 1, camera=camera, floor_m=(4, 3)), 0)
        return Survey.from_config(pen, (704, 576)).model_copy(update={"pixel_aspect": None})

    widescreen_pen = fit_pen_config(create_anamorphic_survey(1024), Pen())
    assert Survey.from_config(widescreen_pen, (704, 576)).pixel_aspect is None
    assert widescreen_pen.camera.pixel_aspect == 1.4545
    assert fit_pen_config(create_anamorphic_survey(768), widescreen_pen).camera.pixel_aspect == 1.0909
    assert fit_pen_config(Survey(size_px=(704, 576)), widescreen_pen).camera.pixel_aspect is None
