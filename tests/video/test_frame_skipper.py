from dataclasses import replace

import numpy as np
import pytest

from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video
from pigbridge.video.frame_skipper import FrameSkipper
from tests.helpers.video_encoding import RAMP_FRAME_COUNT, encode_ramp


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
@pytest.mark.parametrize("variable_rate", [False, True])
def test_skipping_non_reference_frames_does_not_change_output(tmp_path, monkeypatch, name, variable_rate):
    steps_s = np.random.default_rng(0).choice([0.04, 0.1, 0.3] if variable_rate else [0.04], RAMP_FRAME_COUNT)
    path = encode_ramp(tmp_path / name, times_s=np.cumsum(steps_s), x264_params="bframes=3:b-adapt=0")
    all_skipped, pop_skipped_before = [], FrameSkipper.pop_skipped_before

    def record_skipped(*arguments):
        skipped = pop_skipped_before(*arguments)
        all_skipped.extend(skipped)
        return skipped

    def decode_at_2_hz(checkpoint=None):
        with open_video(path) as container:
            decoder = Decoder(container, checkpoint)
            frames = [(replace(decoder.checkpoint), frame.get_image().tobytes()) for frame in decoder.iter_frames(2)]
        return frames, decoder.checkpoint

    monkeypatch.setattr(FrameSkipper, "pop_skipped_before", record_skipped)
    frames, end_checkpoint = decode_at_2_hz()
    assert len(all_skipped) > 4
    assert decode_at_2_hz(replace(frames[1][0])) == (frames[2:], end_checkpoint)
    monkeypatch.setattr(FrameSkipper, "prepare_packet", lambda *_: None)
    assert decode_at_2_hz() == (frames, end_checkpoint)
