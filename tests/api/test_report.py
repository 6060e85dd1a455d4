"""`pigbridge.report` and `pigbridge.export` on the store of a rendered video."""

import json
import shutil

import av
import numpy as np
import pandas as pd
import pytest
import supervision as sv

import pigbridge


def test_report_recomputes_weights_without_opening_video(run_results, tmp_path, monkeypatch):
    output_directory = shutil.copytree(run_results.out, tmp_path / "out")
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("opened a video"))
    results = pigbridge.report(output_directory, mean_weight_kg=90)
    assert results.pigs["weight_kg"].to_numpy() == pytest.approx(
        1.5 * run_results.pigs["weight_kg"].to_numpy(), abs=0.2
    )


def test_mot_export_has_every_source_frame_and_one_box_per_pig(video_path, rendered_frames, tmp_path):
    results = pigbridge.run(video_path, tmp_path, rate_hz=2)
    pigbridge.export(results.out, "mot", tmp_path / "exported.txt")
    exported = pd.read_csv(tmp_path / "exported.txt", header=None)
    assert sorted(set(exported[0])) == list(range(1, 101))
    assert not exported.duplicated([0, 1]).any()
    ious = [
        sv.box_iou_batch(sv.xywh_to_xyxy(rows[[2, 3, 4, 5]].to_numpy()), rendered_frames[frame_number - 1][2].xyxy).max(
            axis=1
        )
        for frame_number, rows in exported.groupby(0)
    ]
    assert np.concatenate(ious).mean() > 0.8


def test_csv_and_coco_exports_match_ground_truth(simulated_pen, run_results, rendered_frames, tmp_path):
    pigbridge.export(run_results.out, "csv", tmp_path / "tracks.csv")
    pigbridge.export(run_results.out, "coco", tmp_path / "masks.json")
    first_frame_rows = pd.read_csv(tmp_path / "tracks.csv").query("frame == 1")
    pairwise_distances_m = [
        np.sort(np.linalg.norm(positions_m[:, None] - positions_m, axis=2).ravel())
        for positions_m in (first_frame_rows[["x_m", "y_m"]].to_numpy(), simulated_pen.trajectories.positions_m[0])
    ]
    assert pairwise_distances_m[0] == pytest.approx(pairwise_distances_m[1], abs=0.2)
    ious = []
    for annotation in json.loads((tmp_path / "masks.json").read_text())["annotations"]:
        polygons = (np.reshape(coordinates, (-1, 2)) - 0.5 for coordinates in annotation["segmentation"])
        mask = np.any([sv.polygon_to_mask(polygon, (480, 320)) for polygon in polygons], axis=0)
        ious.append(sv.mask_iou_batch(mask[None], rendered_frames[annotation["image_id"] - 1][2].mask.to_dense()).max())
    assert len(ious) > 80
    assert np.mean(ious) > 0.82
