"""The calibration page in a real browser. Each test compares the saved pen file with what the page shows."""

import numpy as np
import pytest
from playwright.sync_api import expect

from pigbridge import Pen
from tests.helpers.calibration_page import (
    DRINKER_PX,
    EARLIER_CALIBRATION_TIME,
    FEEDER_PX,
    CalibrationPage,
    measure_true_metre,
    project_corners_and_walls,
)
from tests.helpers.web_server import DESKTOP, PHONE, run_calibration_server


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_taps_create_pen_file_with_field_errors_and_reload(open_page, simulated_pen, video_path, tmp_path, device):
    pen_path, (corners_px, walls_px) = tmp_path / "pen.toml", project_corners_and_walls(simulated_pen)
    with run_calibration_server(video_path, pen_path) as url:
        editor = CalibrationPage(page := open_page(**device), url)
        editor.click_save("nothing to save")
        for wall_px in walls_px:
            editor.tap_points("wall", *wall_px)
        editor.tap_points("corners", *corners_px[:3])
        side_points_m = np.array([(-2.3, -0.9), (-2.3, 0.6), (1.2, 1.5), (-1.2, 1.5)])
        editor.tap_points("hidden-corner", *simulated_pen.project_floor_points(side_points_m))
        for text, expected_error in (("abc", '"abc" is not a number of m.'), ("350", "type 350 cm")):
            page.fill("#height", text)
            expect(page.locator("#height + .error")).to_contain_text(expected_error)
        page.fill("#height", "3,2")
        page.fill("#length-1-2", "4.6")
        expect(page.locator("#lengths + .error")).to_contain_text("too few lengths")
        shapes_before_reload = editor.get_shapes()
        assert shapes_before_reload["Floor corners"][3] == pytest.approx(corners_px[3], abs=4)
        page.reload()
        assert editor.get_shapes() == shapes_before_reload
        assert page.input_value("#length-1-2") == "4.6"

        editor.tap_points("feeder", FEEDER_PX[0], FEEDER_PX[2], DRINKER_PX[0], DRINKER_PX[2])
        editor.tap_points("drinker", (120, 200))
        page.fill("#length-2-3", "3")
        editor.click_save("Not saved. It needs more points")
        expect(page.locator(".error:not(:empty)")).to_be_in_viewport()
        page.click("[aria-label='Delete drinker']")
        page.fill("#height", "10")
        editor.click_save("unusual height")
        assert not pen_path.exists()
        page.fill("#height", "3,2")
        expect(page.locator("#fit-summary")).to_contain_text("A pig here is 1.")
        assert page.locator(".grid-line").count() == 9
        editor.click_save()
        editor.assert_matches_pen_file(pen_path)
    assert measure_true_metre(simulated_pen, pen_path) == pytest.approx(1, rel=0.03)
    zones_px = np.array([*Pen.load(pen_path).zones_px.values()])
    assert zones_px == pytest.approx(np.array([FEEDER_PX, DRINKER_PX]), abs=2)


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_saved_marks_can_be_dragged_zoomed_and_deleted(open_page, video_path, calibrated_pen_file, device):
    old_pen = Pen.load(calibrated_pen_file)
    with run_calibration_server(video_path, calibrated_pen_file) as url:
        editor = CalibrationPage(page := open_page(**device), url)
        editor.assert_matches_pen_file(calibrated_pen_file)
        editor.click_save("nothing to save")
        start = editor.to_screen(*FEEDER_PX[1])
        editor.drag_pointers((start + (6, 0), editor.to_screen(280, 60) + (6, 0)))
        editor.drag_pointers((editor.to_screen(*FEEDER_PX[0]), editor.to_screen(200, 0) - (0, 60)))
        page.mouse.move(*editor.to_screen(100, 100))
        dragged_shapes = editor.get_shapes()
        assert dragged_shapes["feeder"][1:] == [pytest.approx((280, 60), abs=2), *FEEDER_PX[2:]]
        assert dragged_shapes["feeder"][0][1] < 0
        assert dragged_shapes["Floor corners"] == old_pen.floor.points_px

        centre, offset = editor.to_screen(160, 140), np.array([20, 0])
        if editor.has_touch:
            editor.drag_pointers((centre - offset, centre - 2 * offset), (centre + offset, centre + 2 * offset))
        else:
            page.mouse.move(*centre)
            page.mouse.wheel(0, -277)
        expect(page.locator("#stage")).not_to_have_attribute("viewBox", "-24 -16 528 352")
        view_width = float(page.get_attribute("#stage", "viewBox").split()[2])
        assert view_width == pytest.approx(264, rel=0.03)
        assert editor.get_shapes() == dragged_shapes
        page.click("#zoom-reset")

        editor.tap_points("move", old_pen.camera.walls_px[0][2])
        page.click("#delete-point")
        for label in ("Outline", "drinker"):
            page.click(f"[aria-label='Delete {label}']")
        editor.click_save()
        editor.assert_matches_pen_file(calibrated_pen_file)
    new_pen = Pen.load(calibrated_pen_file)
    assert list(new_pen.zones_px) == ["feeder", "straw <b>"]
    assert new_pen.outline_px is None
    assert [len(wall) for wall in new_pen.camera.walls_px] == [4, 5, 5, 5]
    assert new_pen.camera.calibrated_at == EARLIER_CALIBRATION_TIME
    assert new_pen.positions == []
    assert new_pen.floor == old_pen.floor
    assert calibrated_pen_file.read_text().startswith('# by the door\nname = "Pen 3"  # as on the gate\n')


def test_keyboard_edits_two_pens_in_one_browser(open_page, video_path, calibrated_pen_file, tmp_path):
    other_pen_file = tmp_path / "other" / "pen.toml"
    with (
        run_calibration_server(video_path, calibrated_pen_file) as url,
        run_calibration_server(video_path, other_pen_file) as other_url,
    ):
        editor = CalibrationPage(page := open_page(**DESKTOP), url)
        other_editor = CalibrationPage(page.context.new_page(), other_url)
        assert open_page().goto(url).status == 403
        other_editor.page.check("[value=drinker]")
        other_editor.page.focus("#stage")
        for key in ("Enter", "Shift+ArrowRight", "Shift+ArrowDown", "Enter"):
            other_editor.page.keyboard.press(key)
        other_editor.click_save()
        other_editor.assert_matches_pen_file(other_pen_file)
        assert Pen.load(other_pen_file).zones_px["drinker"][0] == (240, 160)

        page.focus("[aria-label='feeder, point 1']")
        for key in ("Shift+ArrowLeft", "ArrowUp", "Tab", "Delete"):
            page.keyboard.press(key)
        assert editor.get_shapes()["feeder"] == [(190, 59), *FEEDER_PX[2:]]
        page.fill("#height", "")
        editor.click_save("Not saved. Give the camera's height")
        page.press("[aria-label='Delete Floor corners']", "Enter")
        edited_text = calibrated_pen_file.read_text().replace("height_m = 3.2", "height_m = 3.25") + "# by hand\n"
        calibrated_pen_file.write_text(edited_text)
        editor.click_save("changed since you began")
        editor.click_save()
        editor.assert_matches_pen_file(calibrated_pen_file)
    assert Pen.load(calibrated_pen_file).floor is None
    assert "# by hand" in calibrated_pen_file.read_text()
