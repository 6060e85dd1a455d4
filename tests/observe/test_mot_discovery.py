"""How `run` matches MOT files to videos, and selects the pig class in them."""

import numpy as np
import pytest

import pigbridge
from tests.helpers.video_encoding import encode_images, get_images


def write_mot_file(path, rendered_frames, first_id):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        [frame_number, first_id + pig_index, *box[:2], *(box[2:] - box[:2])]
        for frame_number, (_, _, truth) in enumerate(rendered_frames, 1)
        for pig_index, box in enumerate(truth.xyxy)
    ]
    np.savetxt(path, rows, "%g", ",")


def test_tracks_directory_matches_each_video_and_only_new_video_is_observed(rendered_frames, tmp_path, caplog):
    caplog.set_level("INFO")
    mot_suffixes = {"20270102_080000": ".txt", "20270102_080001": ".gt.txt", "20270103_080000": "/gt/gt.txt"}
    for index, (name, suffix) in enumerate(mot_suffixes.items()):
        frames = rendered_frames[5 * index : 5 * index + 5]
        encode_images(tmp_path / f"{name}.mp4", get_images(frames))
        write_mot_file(tmp_path / "tracks" / f"{name}{suffix}", frames, 100 * (index + 1))
        caplog.clear()
        results = pigbridge.run(tmp_path / "*.mp4", tmp_path / "out", tracks=tmp_path / "tracks")
        assert caplog.text.count("Observing") == 1
    expected_ids = [first_id + pig_index for first_id in (100, 200, 300) for pig_index in range(4)]
    assert results.pigs["pig_id"].tolist() == expected_ids
    single_run = pigbridge.run(tmp_path / "*.mp4", tmp_path / "single run", tracks=tmp_path / "tracks")
    assert single_run.pigs["pig_id"].tolist() == results.pigs["pig_id"].tolist()


def test_pig_class_selects_tracks_from_multi_class_file(rendered_frames, tmp_path, run_cli):
    encode_images(tmp_path / "a.mp4", get_images(rendered_frames)[:5])
    lines = [
        f"{frame_number},{class_id},{50 * class_id},20,90,60,1,{class_id},1\n"
        for frame_number in range(1, 6)
        for class_id in (1, 2)
    ]
    (tmp_path / "tracks.txt").write_text("".join(lines))
    (tmp_path / "labels.txt").write_text("feeder\npig\n")
    assert "--pig-class" in run_cli("run", "a.mp4", "-o", "out", "--tracks", "tracks.txt").output
    assert run_cli("run", "a.mp4", "-o", "out", "--tracks", "tracks.txt", "--pig-class", "pig").exit_code == 0
    assert pigbridge.report("out").pigs["pig_id"].tolist() == [2]
    assert run_cli("export", "out", "--format", "coco", "-o", "coco/pigs.json", "--no-images").exit_code == 0
    assert [path.name for path in (tmp_path / "coco").iterdir()] == ["pigs.json"]


@pytest.mark.parametrize(
    ("video_names", "mot_names", "message"),
    [
        (["a.mp4", "b.mp4"], ["a.txt", "b2.txt"], r"no tracks for .*b\.mp4"),
        (["a.mp4"], ["a.txt", "a.gt.txt"], r"could be .*a\.gt\.txt or .*a\.txt"),
        (["1/a.mp4", "2/a.mp4"], ["a.txt"], r"could belong to .*a\.mp4 or to"),
    ],
)
def test_missing_or_ambiguous_mot_file_is_rejected_before_any_output(tmp_path, video_names, mot_names, message):
    video_paths = [tmp_path / "videos" / name for name in video_names]
    for path in video_paths + [tmp_path / "tracks" / name for name in mot_names]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with pytest.raises(pigbridge.InputError, match=message):
        pigbridge.run(tmp_path / "videos", tmp_path / "out", tracks=tmp_path / "tracks")
    assert not (tmp_path / "out").exists()
