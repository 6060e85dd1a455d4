"""How many live 720p25 streams `pigbridge farm` sustains. The RTSP server and the publisher share the same cores.

python bench/streams.py COUNT... [--video asleep] [--keep DIRECTORY]

It needs mediamtx on the PATH. A stream that falls behind drops frames, so its analysed rate falls below 5 Hz.
The rate is reported for the first minute, in which sampling is dense, and for the sixth, which is the steady state.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import av
import numpy as np
import psutil
from common import print_table
from video_fixtures import loop_packets, make_benchmark_video

from pigbridge.store.repository import Store

MEASUREMENT_WINDOWS_S = {"first": (20, 60), "sixth": (300, 360)}
STARTUP_S = 10


def publish_stream(video, url, stop):
    with av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
        start_s = time.monotonic()
        for packet in loop_packets(video, container):
            if stop.wait(max(start_s + float(packet.dts * packet.time_base) - time.monotonic(), 0)):
                return
            container.mux(packet)


def compute_analyzed_rates_hz(output_directory):
    store = Store(output_directory)
    source = store.load_sources()[0]
    times_s = np.concatenate([store.load_chunk(source, index).frames["time_s"] for index in source.chunk_sizes])
    return {
        name: 1 / np.diff(times_s[(from_s < times_s) & (times_s < to_s)]).mean()
        for name, (from_s, to_s) in MEASUREMENT_WINDOWS_S.items()
    }


def measure_farm(stream_count, url, directory):
    directory.mkdir()
    (directory / "farm.toml").write_text(
        "".join(f"[pens.pen{index}]\nvideo = '{url}'\n" for index in range(stream_count))
    )
    farm = psutil.Popen(
        [sys.executable, "-m", "pigbridge_cli", "farm", directory / "farm.toml"], stdout=subprocess.DEVNULL
    )
    from_s, to_s = MEASUREMENT_WINDOWS_S["sixth"]
    time.sleep(STARTUP_S + from_s)
    cores, memory_mb = farm.cpu_percent(to_s - from_s) / 100, farm.memory_info().rss / 1e6
    farm.terminate()
    farm.wait()
    rates_by_pen = [compute_analyzed_rates_hz(directory / f"reports/pen{index}") for index in range(stream_count)]
    slowest_rates = {f"slowest_hz_{name}": min(rates[name] for rates in rates_by_pen) for name in MEASUREMENT_WINDOWS_S}
    return {"streams": stream_count, **slowest_rates, "cores": cores, "mb": memory_mb}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+", help="The numbers of streams to try.")
    parser.add_argument("--video", default="moving", help="moving, half, day or asleep.")
    parser.add_argument("--keep", type=Path, help="A directory in which generated videos are kept and reused.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address, scratch, stop = f"127.0.0.1:{probe.getsockname()[1]}", Path(temporary), threading.Event()
        probe.close()
        video = make_benchmark_video(arguments.keep or scratch, arguments.video, (1280, 720), 10).with_stem(
            f"{arguments.video}-720"
        )
        disabled_services = "".join(
            f"{name}: no\n" for name in ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "playback")
        )
        (scratch / "server.yml").write_text(
            f"rtspAddress: {address}\nrtspTransports: [tcp]\n{disabled_services}paths:\n  pen:\n"
        )
        server, url = (
            subprocess.Popen(["mediamtx", "server.yml"], cwd=scratch, stdout=subprocess.DEVNULL),
            f"rtsp://{address}/pen",
        )
        try:
            time.sleep(1)
            threading.Thread(target=publish_stream, args=(video, url, stop)).start()
            rows = [measure_farm(count, url, scratch / str(count)) for count in arguments.counts]
        finally:
            stop.set()
            server.kill()
    print_table(f"Live streams, pigs {arguments.video}", rows)
