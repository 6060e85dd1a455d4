"""A page object for the calibration page, and ground truth for calibrating the simulated pen."""

from datetime import UTC, datetime

import numpy as np
from playwright.sync_api import expect

from pigbridge import Pen
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from tests.helpers.web_server import PHONE

FEEDER_PX = [(200, 60), (260, 60), (260, 100), (200, 100)]
DRINKER_PX = [(330, 180), (370, 180), (370, 220), (330, 220)]
EARLIER_CALIBRATION_TIME = datetime(2026, 12, 1, 8, tzinfo=UTC)


def project_corners_and_walls(simulated_pen):
    """Return the image coordinates of the floor's corners, and of four points along each of two opposite walls."""
    corners_m = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * np.divide(simulated_pen.floor_m, 2)
    walls_px = [
        simulated_pen.project_floor_points(np.linspace(corners_m[index], corners_m[index + 1], 4)) for index in (0, 2)
    ]
    return simulated_pen.project_floor_points(corners_m), walls_px


def measure_true_metre(simulated_pen, pen_path):
    """Return the length that a pen file's calibration gives to one metre at the centre of the floor."""
    endpoints_m = GroundPlaneTransform(Pen.load(pen_path), simulated_pen.camera.size_px).project_points(
        simulated_pen.project_floor_points(np.array([(0, 0), (1, 0)]))
    )
    return np.linalg.norm(endpoints_m[1] - endpoints_m[0])


class CalibrationPage:
    """Drives the calibration page by mouse, or by touch if the viewport is a phone's."""

    def __init__(self, page, url):
        self.page, self.has_touch = page, page.viewport_size == PHONE["viewport"]
        page.goto(url)
        self.cdp_session = page.context.new_cdp_session(page)

    def to_screen(self, x, y):
        """Convert image pixels to screen pixels."""
        script = (
            "(svg, [x, y]) => { const p = new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()); return [p.x, p.y] }"
        )
        self.page.locator("#stage").scroll_into_view_if_needed()
        return np.array(self.page.locator("#stage").evaluate(script, [float(x), float(y)]))

    def tap_points(self, tool, *points_px):
        """Select a tool, and tap each point, which is in image pixels."""
        self.page.click(f"[value={tool}]")
        for point in points_px:
            (self.page.touchscreen.tap if self.has_touch else self.page.mouse.click)(*self.to_screen(*point))

    def drag_pointers(self, *strokes):
        """Drag from the start to the end of each stroke, in screen pixels. Two strokes make a pinch."""
        paths = [np.linspace(*stroke, 4).tolist() for stroke in strokes]
        if self.has_touch:
            for step, positions in enumerate([*zip(*paths, strict=True), []]):
                event_type = "touchStart" if step == 0 else "touchMove" if positions else "touchEnd"
                touch_points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(positions)]
                self.cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
        else:
            self.page.mouse.move(*paths[0][0])
            self.page.mouse.down()
            self.page.mouse.move(*paths[0][-1], steps=3)
            self.page.mouse.up()

    def get_shapes(self):
        """Return the rendered points of each shape, by label."""
        script = """groups => groups.map(group => [
            group.dataset.label,
            [...group.querySelectorAll('circle')].map(dot => [+dot.getAttribute('cx'), +dot.getAttribute('cy')]),
        ])"""
        return {
            label: [tuple(point) for point in points]
            for label, points in self.page.locator("#marks g").evaluate_all(script)
        }

    def click_save(self, expected_message="Saved pen.toml"):
        self.page.click("#save")
        expect(self.page.locator("#message")).to_contain_text(expected_message)

    def assert_matches_pen_file(self, pen_path):
        pen = Pen.load(pen_path)
        length_texts = {
            field.get_attribute("id"): field.input_value() for field in self.page.locator("#lengths input").all()
        }
        shapes = {"Floor corners": pen.floor and pen.floor.points_px, "Outline": pen.outline_px} | pen.zones_px
        shapes |= {f"Wall {wall_number}": wall for wall_number, wall in enumerate(pen.camera.walls_px or [], 1)}
        assert self.get_shapes() == {label: points for label, points in shapes.items() if points}
        lengths_m = {
            f"length-{start}-{end}": length_m for start, end, length_m in (pen.floor.distances_m if pen.floor else [])
        }
        assert {field_id: float(text) for field_id, text in length_texts.items() if text} == lengths_m
        assert float(self.page.input_value("#height").replace(",", ".") or 0) == (pen.camera.height_m or 0)
        assert self.page.is_checked("#whole-pen") == bool(pen.floor and pen.floor.whole_pen)
