import http.server
import itertools
import threading

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.video import decoder
from pigbridge.video.decoder import Decoder
from pigbridge.video.frame import encode_jpeg
from pigbridge.video.stream import redact_url, stream_frames
from tests.helpers.video_encoding import create_thumbnails


@given(st.text("abc:/@?#[]%", max_size=12))
def test_redacted_url_never_contains_password(extra):
    for url in (
        f"rtsp://admin:SECRET{extra}@10.0.0.5:554/live",
        f"http://cam/video?pwd=SECRET{extra}",
        f"rtsp://cam/pw={extra}SECRET",
    ):
        assert "secret" not in redact_url(url).lower()
    expected_host = "(camera)" if "@" in extra else "cam"
    assert redact_url(f"http://cam/video?pwd=SECRET{extra}") == f"http://{expected_host}"


def test_redacted_url_keeps_scheme_host_and_port():
    assert redact_url("rtsp://admin:SECRET@cam:554/live") == "rtsp://cam:554"


def test_mjpeg_over_http_is_timed_by_arrival(rendered_frames, monkeypatch):
    images = create_thumbnails(rendered_frames)

    class MjpegHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            for jpeg in map(encode_jpeg, images):
                header = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(header.encode() + jpeg + b"\r\n")

        def log_message(self, *_):
            pass

    arrival_times_s = itertools.count(1000, 0.2)
    monkeypatch.setattr(decoder, "monotonic", lambda: next(arrival_times_s))
    with http.server.HTTPServer(("127.0.0.1", 0), MjpegHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/video"
        with av.open(url) as container:
            times_s = [frame.time_s for frame in Decoder(container, live=True).iter_frames(5)]
        first_frame = next(filter(None, stream_frames(url, 5, threading.Event())))
        server.shutdown()
    assert times_s == pytest.approx(np.arange(50) / 5)
    assert first_frame.size == (96, 64)
