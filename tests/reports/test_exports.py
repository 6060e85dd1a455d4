"""The export formats and the hourly table: their consistency, and their compatibility with other tools."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import supervision as sv

import pigbridge
from pigbridge.diagnostics import DiagnosticCode, create_diagnostic
from pigbridge.video.writer import write_video
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.pen_harness import PenHarness, create_marked_pigs, format_floor_config
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import create_pacing_path

ZONES_CONFIG = """
[zones_px]
feeder = [[0, 0], [500, 0], [500, 400], [0, 400]]
"Feeder 2" = [[900, 0], [1280, 0], [1280, 720], [900, 720]]
"=liggeplads, øst" = [[300, 200], [1280, 200], [1280, 720], [300, 720]]
"""
START_UNIX_S = 1798876800.0
"""2027-01-02 08:00 UTC."""
OUTPUTS_PAGE = Path(__file__).parents[2] / "docs/outputs.md"


@pytest.fixture(scope="module")
def two_day_results(tmp_path_factory):
    """Results that cross an hour and a day boundary, with missed detections and rest, and a `frames.csv` export."""
    with PenHarness(tmp_path_factory.mktemp("exports")) as harness:
        pen = SyntheticPen(create_marked_pigs(resting_fraction=0.5))
        harness.add_video(pen, 150, hour=8.98, fps=3)
        harness.add_video(pen, 100, hour=23.99, fps=3)
        harness.write_pen_file("", format_floor_config() + ZONES_CONFIG + '[names]\n1 = "=Søren"')
        results = harness.run(mean_weight_kg=60)
    pigbridge.export(results.out, "csv", results.out / "frames.csv")
    return results


def compute_time_weighted_median(values, rows):
    return np.quantile(values, 0.5, weights=rows["duration_s"], method="inverted_cdf")


def recompute_daily_metrics(rows):
    """Aggregate the frame rows of one pig and day."""
    zones, durations_s = rows["zone"].fillna("").str.split("|"), rows["duration_s"]

    def sum_time_in_zones(*names):
        return durations_s[zones.map(lambda row_zones: any(name in row_zones for name in names))].sum()

    return pd.Series(
        {
            "observed_s": durations_s.sum(),
            "identity_confidence": np.average(rows["identity_confidence"], weights=durations_s),
            "distance_px": rows["step_px"].sum(),
            "distance_m": rows["step_m"].sum(),
            "area_px": compute_time_weighted_median(rows["area_px"], rows),
            "area_m2": compute_time_weighted_median(rows["area_m2"], rows),
            "active_s": min(rows["active_s"].sum(), durations_s.sum()),
            "feeder_s": sum_time_in_zones("feeder", "Feeder 2"),
            "zone_Feeder 2_s": sum_time_in_zones("Feeder 2"),
            "zone_=liggeplads, øst_s": sum_time_in_zones("=liggeplads, øst", "'=liggeplads, øst"),
            "weight_samples": rows["weighed"].sum(),
            **rows[["weight_kg", "weight_vs_pen_pct", "length_m", "width_m"]].median(),
        }
    )


def iter_coco_masks(path):
    """Yield each annotation of a COCO file with its rasterised mask."""
    coco = json.loads(path.read_text())
    for annotation in coco["annotations"]:
        polygons = [np.rint(np.reshape(part, (-1, 2)) * 16 - 8).astype(np.int32) for part in annotation["segmentation"]]
        yield annotation, cv2.fillPoly(np.zeros((320, 480), np.uint8), polygons, 1, shift=4) > 0


def test_frame_export_reproduces_daily_metrics(two_day_results):
    frames = pd.read_csv(two_day_results.out / "frames.csv")
    recomputed = frames.groupby([frames["time"].str[:10], "pig_id"]).apply(recompute_daily_metrics)
    assert recomputed.notna().any().all()
    assert (recomputed.max() > 0).all()
    for column in recomputed:
        expected = two_day_results.daily[column].to_numpy()
        resolution = 10.0 ** -max(len(f"{value:g}".partition(".")[2]) for value in expected)
        assert recomputed[column].to_numpy() == pytest.approx(expected, abs=0.6 * resolution, rel=2e-4, nan_ok=True), (
            column
        )


def test_frame_export_has_heading_speed_and_moving_flag(pen_harness):
    pigs = [SyntheticPig(path=create_pacing_path(0, 20)), SyntheticPig(path=create_pacing_path(4, 0))]
    pen_harness.add_video(SyntheticPen(pigs, miss_probability=0), 30, fps=5)
    pen_harness.write_pen_file("", format_floor_config())
    path = pen_harness.directory / "frames.csv"
    pigbridge.export(pen_harness.run().out, "csv", path)
    walking, stationary = (rows[5:-5] for _, rows in pd.read_csv(path).groupby("pig_id"))
    assert (walking["heading_deg"].median(), walking["moving"].min()) == (pytest.approx(180, abs=3), 1)
    assert (walking["speed_px_s"].median(), walking["speed_m_s"].median()) == pytest.approx((20, 0.2), rel=0.03)
    assert (stationary["moving"].max(), stationary["speed_px_s"].max()) == (0, 0)


def test_single_video_export_matches_full_export(two_day_results, tmp_path):
    all_rows = pd.read_csv(two_day_results.out / "frames.csv")
    video_name = all_rows["video"].iloc[-1]
    pigbridge.export(two_day_results.out, "csv", tmp_path / "single.csv", video=video_name)
    video_rows = pd.read_csv(tmp_path / "single.csv")
    pd.testing.assert_frame_equal(video_rows, all_rows[all_rows["video"] == video_name].reset_index(drop=True))
    assert video_rows["time"][0] == "2027-01-02 23:59:24.000+00:00"
    assert (video_rows["frame"].max(), video_rows["time_s"].max()) == pytest.approx((300, 299 / 3), abs=1e-3)


def test_hourly_rows_sum_to_daily_totals(two_day_results):
    hourly = pd.read_csv(two_day_results.out / "hourly.csv")
    pen_rows, pig_rows = hourly[hourly["pig_id"].isna()], hourly.dropna(subset="pig_id")
    assert pen_rows[["hour", "video_s", "pigs_seen"]].to_numpy().tolist() == [
        [8, 72, 5],
        [9, 78, 5],
        [23, 36, 5],
        [0, 64, 5],
    ]
    assert (pig_rows["observed_s"] <= pig_rows["video_s"]).all()
    assert pig_rows["name"].iloc[0] == "'=Søren"
    for column in ("observed_s", "distance_px", "distance_m", "feeder_s", "zone_=liggeplads, øst_s"):
        totals = pig_rows.groupby(["date", "pig_id"])[column].sum()
        means = pig_rows.groupby(["date", "hour"])[column].mean()
        assert totals.to_numpy() == pytest.approx(two_day_results.daily[column].to_numpy(), abs=0.21)
        assert means.to_numpy() == pytest.approx(pen_rows[column].to_numpy(), abs=0.11)


def test_large_tables_support_decimal_comma(two_day_results, tmp_path):
    output_directory = shutil.copytree(two_day_results.out, tmp_path / "out")
    pigbridge.report(output_directory, decimal_comma=True)
    pigbridge.export(output_directory, "csv", output_directory / "frames.csv")
    for name in ("hourly.csv", "frames.csv"):
        actual = pd.read_csv(output_directory / name, sep=";", decimal=",")
        pd.testing.assert_frame_equal(actual, pd.read_csv(two_day_results.out / name))


def test_icar_modified_time_advances_only_on_change(two_day_results, tmp_path):
    output_directory = shutil.copytree(two_day_results.out, tmp_path / "out")

    def export_events():
        pigbridge.export(output_directory, "icar", tmp_path / "icar.json")
        return json.loads((tmp_path / "icar.json").read_text())

    original = export_events()
    assert export_events() == original
    pen = pigbridge.Pen.load(two_day_results.out.parent / "pen.toml")
    pen = pen.model_copy(update={"names": {1: "208000123456789"}})
    pigbridge.report(output_directory, mean_weight_kg=70, weighed_on="2027-01-02", pen=pen)
    updated = export_events()
    assert [event["id"] for event in updated] == [event["id"] for event in original]
    assert all(new["meta"]["modified"] > old["meta"]["modified"] for new, old in zip(updated, original, strict=True))
    assert (updated[0]["meta"]["source"], updated[0]["animal"]["scheme"]) == ("local.pigbridge", "std.iso.11785")


@pytest.mark.parametrize(("speed_px_s", "has_distance"), [(30, True), (70, False)])
def test_distance_is_empty_when_frame_rate_is_too_low_for_speed(pen_harness, speed_px_s, has_distance):
    pen = SyntheticPen([SyntheticPig(path=create_pacing_path(0, speed_px_s))], miss_probability=0)
    pen_harness.add_video(pen, 10, fps=1)
    results = pen_harness.run()
    expected_px = 9 * speed_px_s if has_distance else np.nan
    assert results.pigs["distance_px"][0] == pytest.approx(expected_px, rel=0.05, nan_ok=True)
    assert results.pen["active_pct"].notna()[0] == has_distance
    assert has_diagnostic(results, DiagnosticCode.DISTANCE_FRAME_RATE_TOO_LOW) != has_distance


def test_distance_is_empty_for_real_video_at_2_hz(data_directory, tmp_path):
    results = pigbridge.run(data_directory / "clips/overhead_15_pigs.mp4", tmp_path, rate_hz=2)
    assert results.pigs[["distance_px", "active_s"]].isna().all(axis=None)


@pytest.mark.parametrize("masks", ["sampled", "all"])
def test_supplied_masks_and_id_0_are_kept_and_every_polygon_is_exported(rendered_frames, tmp_path, masks):
    with pigbridge.Bridge(out=tmp_path, masks=masks) as bridge:
        for time_s, image, truth in rendered_frames[:10]:
            supplied_masks = np.asarray(truth.mask).copy()
            left, _, right, _ = truth.xyxy[0].astype(int)
            supplied_masks[0, :, (left + right) // 2 - 3 : (left + right) // 2 + 3] = False  # split it in two
            supplied = sv.Detections(truth.xyxy, supplied_masks, tracker_id=np.arange(4))
            detections = bridge.update(image, START_UNIX_S + time_s, supplied)
            assert np.array_equal(detections.mask, supplied_masks)
    areas_px = supplied_masks.sum(axis=(1, 2))
    assert detections.data["pig_id"].tolist() == bridge.results.pigs["pig_id"].tolist() == [0, 1, 2, 3]
    assert detections.data["observed_s"].min() > 1
    assert detections.data["area_px"].tolist() == areas_px.tolist()
    assert bridge.results.pigs["area_px"][1:].to_numpy() == pytest.approx(areas_px[1:], rel=0.03)
    notes = pigbridge.export(tmp_path, "coco", tmp_path / "masks.json")
    video_name = json.loads((tmp_path / "masks.json").read_text())["images"][0]["video"]
    expected = create_diagnostic(DiagnosticCode.EXPORT_IMAGES_MISSING, file_name=video_name, other_count=0)
    assert notes == [expected.message]
    split_masks = [
        (annotation, mask)
        for annotation, mask in iter_coco_masks(tmp_path / "masks.json")
        if annotation["track_id"] == 0
    ]
    assert {len(annotation["segmentation"]) for annotation, _ in split_masks} == {2}
    if masks == "all":
        assert len(split_masks) == 10
        annotation, mask = split_masks[-1]
        assert (mask & supplied_masks[0]).sum() > 0.97 * areas_px[0]
        assert annotation["area"] == pytest.approx(areas_px[0], rel=0.04)


def test_datumaro_and_movement_read_exports(rendered_frames, run_peer_code, tmp_path):
    write_video(tmp_path / "pen.mp4", (frame[:2] for frame in rendered_frames[:12]), 5, crf=20)
    results = pigbridge.run(tmp_path / "pen.mp4", tmp_path / "out", masks="all")
    for export_format, name in (
        ("mot", "mot.zip"),
        ("coco", "coco.zip"),
        ("coco", "masks.json"),
        ("csv", "tracks.csv"),
    ):
        assert pigbridge.export(results.out, export_format, tmp_path / name) == []
    for name in ("mot", "coco"):
        shutil.unpack_archive(tmp_path / f"{name}.zip", tmp_path / name)
    documented_code = re.search(r"```python\n(.*?)```", OUTPUTS_PAGE.read_text(), re.S)[1]
    mot_boxes, coco_items, position_shape, last_time_s = run_peer_code(
        documented_code
        + """
import json, datumaro
mot, coco = datumaro.Dataset.import_from("mot", "mot_seq"), datumaro.Dataset.import_from("coco", "coco_instances")
labels = mot.categories()[datumaro.AnnotationType.label]
boxes = [box for item in mot for box in item.annotations]
boxes = [[labels[box.label].name, box.attributes["occluded"], box.attributes["ignored"]] for box in boxes]
shapes = [[item.media.data.shape, sum(shape.type.name == "polygon" for shape in item.annotations)] for item in coco]
print(json.dumps([boxes, shapes, pigs.position.shape, float(pigs.time[-1])]))
""",
        cwd=tmp_path,
    )
    assert mot_boxes == [["pig", False, False]] * 48
    assert coco_items == [[[320, 480, 3], 4]] * 12
    assert (position_shape, last_time_s) == ([12, 2, 1, 4], 2.2)
    images = json.loads((tmp_path / "masks.json").read_text())["images"]
    for image, (_, expected_pixels, _) in zip(images, rendered_frames, strict=False):
        assert cv2.absdiff(cv2.imread(str(tmp_path / image["file_name"])), expected_pixels).mean() < 4
    ious = [
        sv.mask_iou_batch(mask[None], np.asarray(rendered_frames[annotation["image_id"] - 1][2].mask)).max()
        for annotation, mask in iter_coco_masks(tmp_path / "masks.json")
    ]
    assert min(ious) > 0.75
