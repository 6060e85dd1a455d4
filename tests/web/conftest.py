import pytest

from pigbridge.pen.config_editor import write_pen
from pigbridge.simulation.calibration import calibrate_simulated_pen
from tests.helpers.calibration_page import DRINKER_PX, EARLIER_CALIBRATION_TIME, FEEDER_PX
from tests.helpers.web_server import create_reported_pen


@pytest.fixture(scope="module")
def reported_pen(tmp_path_factory):
    return create_reported_pen(tmp_path_factory.mktemp("served"))


@pytest.fixture
def calibrated_pen_file(simulated_pen, tmp_path):
    """A pen file with comments and every kind of mark, calibrated before `video_path` was recorded."""
    path = tmp_path / "pen.toml"
    path.write_text('# by the door\nname = "Pen 3"  # as on the gate\n')
    pen = calibrate_simulated_pen(simulated_pen, name="Pen 3")
    pen.camera.calibrated_at, pen.outline_px = EARLIER_CALIBRATION_TIME, [(60, 40), (420, 40), (420, 280), (60, 280)]
    pen.zones_px = {"feeder": FEEDER_PX, "drinker": DRINKER_PX, "straw <b>": [(90, 190), (150, 190), (120, 240)]}
    write_pen(pen, path)
    return path
