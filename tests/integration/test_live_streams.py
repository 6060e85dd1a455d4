"""`run` on RTSP and HTTP URLs, served by test servers on the loopback interface."""

import functools
import http.server
import itertools
import logging
import shutil
import subprocess
import threading
import time
from fractions import Fraction

import av
import pandas as pd
import pytest

import pigbridge
from pigbridge.video.stream import stream_frames
from tests.helpers.network import find_free_port, is_listening, wait_until
from tests.helpers.requirements import skip_or_fail

pytestmark = pytest.mark.realtime

PASSWORD = "s3cretPw"


class RtspCamera:
    """A real RTSP server on the loopback interface, and a thread that publishes rendered frames to it in a loop."""

    def __init__(self, directory, frames):
        self.port, self._frames, self._config_path = find_free_port(), frames, directory / "mediamtx.yml"
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self.port}/pen"
        disabled_services = "".join(
            f"{name}: no\n" for name in ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "playback")
        )
        user = (
            f"authInternalUsers:\n- user: admin\n  pass: {PASSWORD}\n  permissions: [{{action: publish}}, "
            f"{{action: read}}]\n"
        )
        self._config_path.write_text(
            f"rtspAddress: 127.0.0.1:{self.port}\nrtspTransports: [tcp]\n{disabled_services}{user}paths:\n  pen:\n"
        )

    def start(self):
        self._server = subprocess.Popen(
            ["mediamtx", self._config_path], stdout=subprocess.DEVNULL, cwd=self._config_path.parent
        )
        wait_until(lambda: is_listening(self.port))
        self._is_stopping, self._is_publishing = threading.Event(), threading.Event()
        self._publisher = threading.Thread(target=self._publish_frames)
        self._publisher.start()
        wait_until(self._is_publishing.is_set)

    def stop(self):
        self._is_stopping.set()
        self._publisher.join()
        self._server.kill()
        self._server.wait()

    def _publish_frames(self):
        with av.open(self.url, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
            stream = container.add_stream(
                "libx264", 5, {"g": "3", "tune": "zerolatency", "preset": "ultrafast"}, width=480, height=320
            )
            for index, (_, image, _) in enumerate(itertools.cycle(self._frames)):
                frame = av.VideoFrame.from_ndarray(image, "bgr24")
                frame.pts, frame.time_base = index, Fraction(1, 5)
                container.mux(stream.encode(frame))
                self._is_publishing.set()
                if self._is_stopping.wait(0.195):
                    break


def test_rtsp_server_restart_loses_only_outage_frames(rendered_frames, tmp_path, caplog):
    if not shutil.which("mediamtx"):
        skip_or_fail("needs the RTSP server mediamtx on the PATH")
    caplog.set_level(logging.DEBUG)
    camera, stop, progress_updates, results = RtspCamera(tmp_path, rendered_frames), threading.Event(), [], []
    options = {"stop": stop, "on_progress": progress_updates.append, "pigs": 4}
    run_thread = threading.Thread(target=lambda: results.append(pigbridge.run(camera.url, tmp_path / "out", **options)))
    try:
        for frame_count in (15, 40):
            camera.start()
            if frame_count == 15:
                run_thread.start()
            wait_until(lambda frame_count=frame_count: len(progress_updates) >= frame_count)
            camera.stop()
            time.sleep(3 * (frame_count == 15))
    finally:
        stop.set()
        camera.stop()
        run_thread.join()
    assert len(results[0].pigs) == 4
    pigbridge.export(tmp_path / "out", "csv", tmp_path / "frames.csv")
    times_s = pd.read_csv(tmp_path / "frames.csv")["time_s"].sort_values()
    outage_s, observed_s = times_s.diff().max(), results[0].pigs["observed_s"].max()
    assert outage_s >= 3
    assert 0.65 * len(progress_updates) / 5 <= observed_s <= times_s.max() - times_s.min() - outage_s + 1
    assert "Reconnecting" in caplog.text
    assert PASSWORD not in caplog.text
    assert not [
        path for path in (tmp_path / "out").rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()
    ]


def test_unauthorized_stream_error_omits_password(run_cli, tmp_path):
    class RejectingHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), RejectingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = run_cli(
            "run", f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/video?pwd={PASSWORD}", "-o", "out"
        )
        server.shutdown()
    assert result.exit_code == 1
    assert "401" in result.output
    assert PASSWORD not in result.output
    assert not (tmp_path / "out").exists()


def test_unexpected_error_in_stream_thread_reaches_caller(monkeypatch):
    monkeypatch.setattr(av, "open", lambda *_, **__: 1 / 0)
    with pytest.raises(pigbridge.VideoError, match="ZeroDivisionError"):
        next(filter(None, stream_frames("rtsp://127.0.0.1/pen", 5, threading.Event())))


def test_url_with_unknown_scheme_is_not_echoed(run_cli):
    result = run_cli("run", f"rtps://admin:{PASSWORD}@127.0.0.1/pen", "-o", "out")
    assert (result.exit_code, PASSWORD in result.output, "rtsp://" in result.output) == (1, False, True)


def test_video_file_served_over_http_is_rejected(run_cli, video_path):
    file_handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=video_path.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), file_handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = run_cli("run", f"http://127.0.0.1:{server.server_port}/{video_path.name}", "-o", "out")
        server.shutdown()
    assert (result.exit_code, "not a live stream" in result.output) == (1, True)
