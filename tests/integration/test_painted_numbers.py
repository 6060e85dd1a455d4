"""Identifying pigs by the numbers painted on their backs."""

from dataclasses import replace

import numpy as np
import pytest

import pigbridge
from pigbridge import Pen
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.simulation.rendered_pen import SimulatedPen
from tests.helpers import synthetic_detections
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.identity_scenarios import create_lane_change_path
from tests.helpers.pen_harness import PIG_SIZES
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_scene import BODY_AREA_PX
from tests.helpers.synthetic_store import create_pacing_path, record_source, to_unix_s

NUMBERS = (2, 3, 6, 9, 14)


def create_numbered_pigs(numbers=NUMBERS, lanes=None, **pig_fields):
    """Create unmarked pigs whose volumes differ by 2%, just enough for a test to identify them."""
    lanes = range(len(numbers)) if lanes is None else lanes
    return [
        SyntheticPig(
            size=1 + index / 50,
            path=create_pacing_path(2 * lane, phase_s=7 * index),
            painted_number=number,
            **pig_fields,
        )
        for index, (number, lane) in enumerate(zip(numbers, lanes, strict=True))
    ]


def record_pigs(output_directory, pigs, day=0, duration_s=20, **options):
    pen = SyntheticPen(pigs, miss_probability=0)
    record_source(output_directory, pen, duration_s, day=day, **{"ocr_model_id": "bundled"} | options)


def run_report(output_directory, **pen_fields):
    return pigbridge.report(output_directory, pen=Pen(timezone="UTC", painted_numbers=True, **pen_fields))


def get_names(results, day=-1):
    """Return the pigs' names on one day, in the order of `create_numbered_pigs`."""
    rows = results.daily[results.daily["date"] == results.pen["date"].iloc[day]].dropna(subset="area_px")
    pig_indexes = np.rint(50 * (rows["area_px"] / BODY_AREA_PX) ** 1.5 - 50).astype(int)
    assert pig_indexes.is_unique
    return rows["name"].fillna("")[pig_indexes.sort_values().index].tolist()


@pytest.fixture
def create_backing_pigs(monkeypatch):
    """A factory of pigs that always face right, and so walk backwards when they move left."""
    sample_path = synthetic_detections.sample_path

    def sample_path_facing_right(path, unix_s):
        centers_px, headings, is_walking = sample_path(path, unix_s)
        return centers_px, 0 * headings, is_walking

    monkeypatch.setattr(synthetic_detections, "sample_path", sample_path_facing_right)

    def create_pigs(numbers, phase_s):
        return [
            replace(pig, path=create_pacing_path(2 * lane, phase_s=phase_s))
            for lane, pig in enumerate(create_numbered_pigs(numbers))
        ]

    return create_pigs


def test_numbers_name_pigs_and_survive_overnight_shuffle(tmp_path):
    record_pigs(tmp_path, create_numbered_pigs())
    first_results = run_report(tmp_path)
    assert get_names(first_results) == list(map(str, NUMBERS))
    record_pigs(tmp_path, create_numbered_pigs(lanes=(3, 4, 0, 2, 1)), day=2)
    results = run_report(tmp_path, names={int(first_results.pigs.set_index("name").loc["9", "pig_id"]): "Bella"})
    assert get_names(results, 0) == get_names(results) == ["2", "3", "6", "Bella", "14"]
    assert len(results.pigs) == 5
    assert results.daily["identity_confidence"].min() > 0.9


def test_pig_that_is_gone_and_back_on_one_day_keeps_its_number(tmp_path):
    for day in range(3):
        record_pigs(tmp_path, create_numbered_pigs(), day=day)
    (tmp_path / "events.csv").write_text("time,event,pig\n2027-01-03,left,9\n2027-01-03,joined,9\n")
    results = run_report(tmp_path, events=tmp_path / "events.csv")
    assert results.daily.query("name == '9'")["pig_id"].value_counts().tolist() == [3]
    assert len(results.pigs) == 5


def test_numbers_keep_their_pig_ids_while_video_of_one_day_arrives(tmp_path):
    pig_ids_by_name = []
    for hour, lanes in ((8, None), (10, (3, 4, 0, 2, 1))):
        record_pigs(tmp_path, create_numbered_pigs(lanes=lanes), hour=hour)
        results = run_report(tmp_path)
        assert get_names(results) == list(map(str, NUMBERS))
        pig_ids_by_name.append(results.pigs.set_index("name")["pig_id"].to_dict())
    assert pig_ids_by_name[0] == pig_ids_by_name[1]


def test_unpainted_pigs_get_no_number(tmp_path):
    record_pigs(tmp_path, create_numbered_pigs((0,) * 5), duration_s=60)
    results = run_report(tmp_path)
    assert get_names(results) == [""] * 5
    assert has_diagnostic(results, DiagnosticCode.PAINTED_NUMBERS_ALL_UNREAD)


@pytest.mark.parametrize(
    ("fifth_number", "code"),
    [(-3, DiagnosticCode.PAINTED_NUMBER_MIRRORED), (0, DiagnosticCode.PAINTED_NUMBER_ILLEGIBLE)],
)
def test_mirrored_or_illegible_number_is_assigned_and_flagged_for_repainting(tmp_path, fifth_number, code):
    record_pigs(tmp_path, create_numbered_pigs((4, 2, 6, 5, fifth_number, 7)))
    results = run_report(tmp_path)
    assert get_names(results) == ["4", "2", "6", "5", "3", "7"]
    assert has_diagnostic(results, code, numbers=[3])


@pytest.mark.parametrize("head_count", [None, 6])
def test_number_is_not_assigned_to_pig_that_never_showed_it(tmp_path, head_count):
    """Number 8 appears exactly where 7 disappeared. The unpainted pig is visible throughout."""
    pigs = create_numbered_pigs((2, 3, 4, 0, 7, 8), lanes=(0, 1, 2, 3, 4, 4))
    pigs[4] = replace(pigs[4], to_s=to_unix_s() + 60)
    pigs[5] = replace(pigs[5], path=pigs[4].path, size=pigs[4].size, from_s=to_unix_s() + 63)
    record_pigs(tmp_path, pigs, duration_s=90)
    names = run_report(tmp_path, pigs=head_count).pigs.sort_values("area_px")["name"].fillna("").tolist()
    assert names[:4] == ["2", "3", "4", ""]
    assert sorted(names[4:]) == (["7", "8"] if head_count else ["7"])


def test_unpainted_pigs_keep_ids_when_others_are_painted(tmp_path):
    pig_ids = []
    for index, opacity in enumerate([0, 0.5, 0.5]):
        record_pigs(
            tmp_path, create_numbered_pigs((0, 4, 0, 7, 0, 0), paint_opacity=opacity), hour=8 + index * 20 / 3600
        )
        pigs = run_report(tmp_path).pigs.sort_values("area_px")
        pig_ids.append(pigs["pig_id"].tolist())
    assert pig_ids == pig_ids[:1] * 3
    assert pigs["name"].fillna("").tolist() == ["", "4", "", "7", "", ""]
    assert pigs["identity_confidence"].min() > 0.9


def test_backing_pigs_do_not_swap_6_and_9(tmp_path, create_backing_pigs):
    record_pigs(tmp_path, create_backing_pigs(range(4, 10), phase_s=0), duration_s=55)
    assert get_names(run_report(tmp_path)) == list("456789")


def test_missing_number_is_not_inferred_for_pig_showing_another(tmp_path, create_backing_pigs):
    record_pigs(tmp_path, create_backing_pigs((2, 3, 4, 6, 7, 9), phase_s=45), duration_s=55)
    assert get_names(run_report(tmp_path)) in (list("234679"), [*"23467", ""])


def test_duplicate_number_verifies_neither_pig(tmp_path):
    record_pigs(tmp_path, create_numbered_pigs((1, 2, 3, 3, 5)), duration_s=30)
    record_pigs(tmp_path, create_numbered_pigs((1, 2, 3, 3, 5), lanes=(3, 4, 0, 2, 1)), day=1, duration_s=30)
    results = run_report(tmp_path)
    assert get_names(results) in (["1", "2", "3", "", "5"], ["1", "2", "", "3", "5"])
    assert sorted(results.daily.tail(5).query("identity_confidence >= 0.7")["name"]) == ["1", "2", "5"]
    assert has_diagnostic(results, DiagnosticCode.PAINTED_NUMBER_DUPLICATED, numbers=[3])


def test_new_paint_does_not_verify_link_to_earlier_days(tmp_path):
    for day, lanes in enumerate([range(5), (3, 4, 0, 2, 1), (1, 0, 3, 4, 2)]):
        record_pigs(tmp_path, create_numbered_pigs(lanes=lanes, paint_opacity=0.5 * bool(day)), day)
    results = run_report(tmp_path)
    trusted_counts = (results.daily["identity_confidence"] >= 0.7).groupby(results.daily["date"]).sum()
    assert trusted_counts.tolist() == [5, 0, 5]
    assert get_names(results, 1) == get_names(results, 2) == list(map(str, NUMBERS))


def test_late_read_corrects_earlier_tracklets(tmp_path):
    """Two pigs exchange lanes during an occlusion, while their paint is not visible."""
    occlusion_s = to_unix_s() + 10, to_unix_s() + 14
    pigs = create_numbered_pigs((4, 7, 8))
    pigs[:2] = (
        replace(pig, path=create_lane_change_path(occlusion_s, *lanes), hidden_intervals=[occlusion_s])
        for pig, lanes in zip(pigs, [(7, 8), (8, 7)], strict=False)
    )
    record_pigs(tmp_path, pigs, duration_s=6)
    record_pigs(tmp_path, [replace(pig, paint_opacity=0) for pig in pigs], duration_s=24, hour=8 + 6 / 3600)
    run_report(tmp_path)
    record_pigs(tmp_path, pigs, duration_s=10, hour=8 + 30 / 3600)
    pig_id = run_report(tmp_path).pigs.set_index("name").loc["4", "pig_id"]
    pigbridge.export(tmp_path, "csv", tmp_path / "frames.csv")
    rows = np.genfromtxt(tmp_path / "frames.csv", delimiter=",", names=True, usecols=("pig_id", "y_px"))
    assert np.rint(rows["y_px"][rows["pig_id"] == pig_id] / 60).tolist() == [8] * 10 + [9] * 26


def test_new_batch_reuses_numbers_and_weigh_sheet_refers_to_them(tmp_path):
    for day in (0, 1):
        record_pigs(tmp_path, create_numbered_pigs(), day)
    (tmp_path / "events.csv").write_text("time,event\n2027-01-03,new batch\n")
    (tmp_path / "weights.csv").write_text("date,pig,weight_kg\n2027-01-03,14,50\n")
    results = run_report(tmp_path, events=tmp_path / "events.csv", weights=tmp_path / "weights.csv")
    assert get_names(results, 0) == get_names(results, 1) == list(map(str, NUMBERS))
    assert results.pigs.query("name == '14'")["weight_kg"].iloc[-1] == pytest.approx(50, abs=0.3)
    assert len(results.pigs) == 10


def test_late_and_misdated_videos_keep_names_on_same_pigs(tmp_path):
    record_pigs(tmp_path, create_numbered_pigs(), day=2)
    expected_ids = run_report(tmp_path).pigs.set_index("name")["pig_id"].to_dict()
    record_pigs(tmp_path, create_numbered_pigs(lanes=(3, 4, 0, 2, 1)))
    record_pigs(tmp_path, create_numbered_pigs(lanes=(1, 2, 3, 4, 0)), day=-9863)
    results = run_report(tmp_path)
    assert get_names(results, 0) == get_names(results, 1) == list(map(str, NUMBERS))
    assert results.pigs.set_index("name")["pig_id"].to_dict() == expected_ids


def test_bridge_reidentifies_pigs_by_number_after_overnight_restart(pen_harness):
    pen_harness.write_pen_file("painted_numbers = true")
    sizes_by_day = []
    for day, lanes in enumerate([range(5), (3, 4, 0, 2, 1)]):
        pigs = [replace(pig, size=size) for pig, size in zip(create_numbered_pigs(lanes=lanes), PIG_SIZES, strict=True)]
        with pen_harness.create_bridge() as bridge:
            sizes_by_day.append(pen_harness.feed_bridge(bridge, SyntheticPen(pigs, miss_probability=0), 20, day=day))
    assert sizes_by_day[0] == sizes_by_day[1]
    names = bridge.results.pigs.set_index("pig_id")["name"]
    expected_names = dict(zip(PIG_SIZES, map(str, NUMBERS), strict=True))
    assert {size: names[pig_id] for pig_id, size in sizes_by_day[1].items()} == expected_names


def test_numbers_are_read_from_rendered_video_and_option_is_saved(simulated_pen, tmp_path):
    numbered_pen = SimulatedPen(
        4, 6, 60, simulated_pen.camera, simulated_pen.floor_m, resting_probability=0, numbered=True, seed=2
    )
    video_path = numbered_pen.write_video(tmp_path / "pen_20270102_080000.mp4", 5)
    pigbridge.run(video_path, tmp_path / "out", painted_numbers=True, timezone="UTC")
    assert sorted(pigbridge.run(video_path, tmp_path / "out").pigs["name"]) == ["1", "2", "3", "4"]
