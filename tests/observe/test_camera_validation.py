import pytest

import pigbridge


@pytest.mark.parametrize(
    ("names", "expected_glob"),
    [
        (["2027-01-02/08/east/00.00.mp4", "2027-01-02/09/west/00.00.mp4"], "videos/*/*/west/*.mp4"),
        (["East - 1-2-2027, 8.00.00am.mp4", "West - 1-2-2027, 9.00.00am.mp4"], "videos/West - *.mp4"),
        (["cam1/20270102_080000.mp4", "cam2/20270102_090000.mp4"], "videos/cam2/*.mp4"),
    ],
)
def test_two_cameras_of_one_recorder_are_rejected(pen_harness, names, expected_glob):
    for hour, name in enumerate(names, 8):
        (pen_harness.video_directory / name).parent.mkdir(parents=True, exist_ok=True)
        pen_harness.add_video(duration_s=5, hour=hour, name=name)
    with pytest.raises(pigbridge.InputError, match="different cameras") as error:
        pen_harness.run()
    assert expected_glob in str(error.value)
