"""Updating an existing pen file from a calibration draft."""

import tomllib

import pytest

from pigbridge.video.writer import write_video
from pigbridge.web.calibration_draft import CalibrationDraft
from tests.helpers.calibration_page import FEEDER_PX


def flatten_keys(values, prefix=""):
    flattened = {}
    for key, value in values.items():
        flattened |= flatten_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flattened


@pytest.mark.parametrize(
    ("edit_survey", "expected_keys"),
    [
        (lambda survey: survey.zones_px.update(feeder=FEEDER_PX[:3]), {"zones_px.feeder"}),
        (lambda survey: survey.distances_m.__setitem__(0, (1, 2, 4.65)), {"floor.distances_m"}),
        (lambda survey: survey.walls_px.pop(), {"camera.walls_px", "camera.distortion"}),
        (lambda survey: None, set()),
    ],
)
def test_saving_rewrites_only_edited_keys(video_path, calibrated_pen_file, edit_survey, expected_keys):
    old_text = calibrated_pen_file.read_text()
    draft = CalibrationDraft.from_video(video_path, calibrated_pen_file, {}, {})
    survey = draft.build_survey()
    edit_survey(survey)
    draft.write_changes(draft.build_proposal(survey).changes)
    new_text = calibrated_pen_file.read_text()
    before, after = flatten_keys(tomllib.loads(old_text)), flatten_keys(tomllib.loads(new_text))
    assert {key for key in before | after if before.get(key) != after.get(key)} == expected_keys
    assert len(set(old_text.splitlines()) - set(new_text.splitlines())) == len(expected_keys)


def test_video_of_different_resolution_keeps_pen_file_coordinates(rendered_frames, calibrated_pen_file, tmp_path):
    write_video(tmp_path / "large.mp4", [(0, rendered_frames[0][1].repeat(2, 0).repeat(2, 1))], 5)
    draft = CalibrationDraft.from_video(tmp_path / "large.mp4", calibrated_pen_file, {}, {})
    proposal = draft.build_proposal(draft.build_survey())
    assert draft.build_survey().zones_px["feeder"] == FEEDER_PX
    assert proposal.changes == []
    assert proposal.plausibility.pig_length_m == pytest.approx(1.15, abs=0.15)
