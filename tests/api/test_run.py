"""`pigbridge.run` on rendered video, with the real model."""

import shutil

import av
import cv2
import numpy as np
import pandas as pd
import pytest
import supervision as sv

import pigbridge
from pigbridge.api.demo import compare_with_ground_truth
from pigbridge.observe.file_reader import FileReader
from pigbridge.store.repository import Store
from pigbridge.video.writer import write_video
from tests.helpers.output_files import REQUIRED_PIG_COLUMNS


def write_mot_file(path, frames, id_offset=100):
    rows = [
        (frame_number, track_id + id_offset, *box)
        for frame_number, (_, _, truth) in enumerate(frames, 1)
        for track_id, box in zip(truth.tracker_id, sv.xyxy_to_xywh(truth.xyxy), strict=True)
    ]
    pd.DataFrame(rows).to_csv(path, header=False, index=False)
    return path


def test_weights_and_distances_match_ground_truth(simulated_pen, run_results):
    table = compare_with_ground_truth(simulated_pen, run_results)
    assert len(run_results.pigs) == 4
    assert table["kg"].to_numpy() == pytest.approx(table["true kg"].to_numpy(), rel=0.08)
    assert table["walked m"].to_numpy() == pytest.approx(table["true m"].to_numpy(), rel=0.08, abs=0.2)
    assert table["walked m"].to_numpy() == pytest.approx(table["true m"].to_numpy(), abs=0.45)
    assert table["walked m"].sum() == pytest.approx(table["true m"].sum(), rel=0.05)
    assert table["true kg"].between(run_results.pigs["weight_low_kg"], run_results.pigs["weight_high_kg"]).all()
    assert run_results.pigs["weight_kg"].mean() == pytest.approx(60, abs=0.2)
    assert run_results.pigs["observed_s"].to_numpy() == pytest.approx(20, abs=0.5)


def test_output_files_have_documented_columns(run_results):
    for name in ("pigs.csv", "daily/2027-01-02.csv"):
        table = pd.read_csv(run_results.out / name)
        assert table[REQUIRED_PIG_COLUMNS].notna().all(axis=None)
        assert table["weight_kg"].tolist() == run_results.pigs["weight_kg"].tolist()
    assert cv2.imread(str(run_results.out / "preview.jpg")).shape == (320, 480, 3)


def test_scale_and_mean_weight_options_give_metres_and_kilograms(simulated_pen, video_path, tmp_path):
    px_per_m = np.ptp(simulated_pen.project_floor_points(np.array([(-0.1, 0), (0.1, 0)]), 0.4)[:, 0]) / 0.2
    table = compare_with_ground_truth(
        simulated_pen, pigbridge.run(video_path, tmp_path, px_per_m=px_per_m, mean_weight_kg=60)
    )
    assert table["walked m"].sum() == pytest.approx(table["true m"].sum(), rel=0.08)
    assert table["kg"].to_numpy() == pytest.approx(table["true kg"].to_numpy(), rel=0.1)


def test_duplicate_video_is_observed_and_counted_once(run_results, video_path, tmp_path, monkeypatch):
    output_directory = shutil.copytree(run_results.out, tmp_path / "out")
    duplicate_path = shutil.copy(video_path, tmp_path / "again_20270105_080000.mp4")
    monkeypatch.setattr(FileReader, "iter_frames", lambda *_: pytest.fail("observed again"))
    pd.testing.assert_frame_equal(pigbridge.run([video_path, duplicate_path], output_directory).pigs, run_results.pigs)


def test_changed_rate_replaces_old_observations(run_results, video_path, tmp_path):
    output_directory = shutil.copytree(run_results.out, tmp_path / "out")
    results = pigbridge.run(video_path, output_directory, rate_hz=2)
    assert [source.inference_config.rate_hz for source in Store(output_directory).load_sources()] == [2]
    assert results.pigs["observed_s"].to_numpy() == pytest.approx(20, abs=0.6)


def test_external_tracks_keep_their_ids_and_boxes(rendered_frames, video_path, tmp_path):
    tracks_path = write_mot_file(tmp_path / "tracks.txt", rendered_frames)
    results = pigbridge.run(video_path, tmp_path / "out", tracks=tracks_path)
    pigbridge.export(results.out, "mot", tmp_path / "exported.txt")
    assert results.pigs["pig_id"].tolist() == [101, 102, 103, 104]
    assert np.loadtxt(tmp_path / "exported.txt", delimiter=",")[:, :6] == pytest.approx(
        np.loadtxt(tracks_path, delimiter=",")
    )
    true_areas = np.median([truth.mask.area for _, _, truth in rendered_frames], axis=0)
    assert results.pigs["area_px"].to_numpy() == pytest.approx(true_areas, rel=0.08)


@pytest.mark.parametrize(("line", "cause"), [("900,1,10,10,50,50", "frame 900"), ("1,1,1000,900,50,50", "outside")])
def test_tracks_outside_video_are_rejected(video_path, tmp_path, line, cause):
    (tmp_path / "tracks.txt").write_text(line)
    with pytest.raises(pigbridge.InputError, match=f"does not fit.*{cause}"):
        pigbridge.run(video_path, tmp_path / "out", tracks=tmp_path / "tracks.txt")


def test_render_writes_h264_at_odd_frame_size(rendered_frames, tmp_path):
    with av.open(str(tmp_path / "odd.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 5, width=477, height=319)
        for _, image, _ in rendered_frames[:5]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image[:319, :477].copy(), "bgr24")))
        container.mux(stream.encode())
    results = pigbridge.run(tmp_path / "odd.mkv", tmp_path / "out", render=True)
    with av.open(str(results.rendered[0])) as container:
        frames = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
        assert container.streams.video[0].codec_context.name == "h264"
    is_changed = np.abs(frames[0][:319, :477].astype(int) - rendered_frames[0][1][:319, :477]).max(axis=2) > 20
    assert len(frames) == 5
    assert all(is_changed[mask[:319, :477]].mean() > 0.4 for mask in rendered_frames[0][2].mask)


@pytest.mark.parametrize("other_name", ["ch02_20270102_090000.mp4", "barn_20270102_080001.mp4"])
def test_cameras_over_similar_pens_are_distinguished_by_channel_or_time(
    rendered_frames, video_path, tmp_path, other_name
):
    shutil.copy(video_path, tmp_path / "ch01_20270102_080000.mp4")
    write_video(tmp_path / other_name, ((time_s, np.roll(image, 15, 1)) for time_s, image, _ in rendered_frames[:5]), 5)
    with pytest.raises(pigbridge.InputError, match=rf'different cameras.*{other_name[:4]}_\*\.mp4"'):
        pigbridge.run(tmp_path, tmp_path / "out")


def test_pig_ids_persist_from_colour_to_greyscale_video(rendered_frames, tmp_path):
    def convert_to_greyscale(image):
        return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)

    frames_by_name = {
        "20270102_120000.mp4": rendered_frames[:45],
        "20270102_230000.mp4": [
            (time_s, convert_to_greyscale(image), truth) for time_s, image, truth in rendered_frames[65:]
        ],
    }
    for name, frames in frames_by_name.items():
        write_video(tmp_path / name, ((index / 5, frame[1]) for index, frame in enumerate(frames)), 5)
    results, pig_ids_by_video = pigbridge.run(tmp_path, tmp_path / "out"), []
    for name, frames in frames_by_name.items():
        pigbridge.export(results.out, "mot", tmp_path / "exported.txt", video=name)
        rows = pd.read_csv(tmp_path / "exported.txt", header=None).groupby(0).get_group(1).to_numpy()
        pig_ids_by_video.append(
            rows[sv.box_iou_batch(frames[0][2].xyxy, sv.xywh_to_xyxy(rows[:, 2:6])).argmax(axis=1), 1].tolist()
        )
    assert pig_ids_by_video[0] == pig_ids_by_video[1]
