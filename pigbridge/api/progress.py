"""The progress updates of `run`."""

from collections.abc import Callable
from typing import NamedTuple

from pigbridge.video.files import VideoFile


class Progress(NamedTuple):
    """A progress update, as passed to `on_progress`.

    Attributes:
        stage: `"Observing"`, `"Reporting"` or `"Rendering"` for files, and `"Watching"` for a stream.
        done_s: Seconds of video processed in this stage. For a stream, the latest frame's Unix time.
        total_s: The stage's total seconds of video. None for a stream, if the files state no duration, or if `fps`
            overrides their timing.
    """

    stage: str
    done_s: float
    total_s: float | None


class StageProgress:
    """Converts the seconds processed in each file into progress over all files of a stage."""

    def __init__(
        self, stage: str, files: list[VideoFile], fps: float | None, on_progress: Callable[[Progress], object]
    ) -> None:
        self._stage, self._on_progress, self._next_offset_s = stage, on_progress, 0.0
        self._durations_s = {} if fps else {file.path: file.header_duration_s or 0 for file in files}
        self._total_s = sum(self._durations_s.values()) or None

    def start_file(self, file: VideoFile) -> Callable[[float], object]:
        """Return the callback that takes the seconds processed in `file`."""
        offset_s = self._next_offset_s
        self._next_offset_s += self._durations_s.get(file.path, 0)
        return lambda done_s: self._on_progress(Progress(self._stage, offset_s + done_s, self._total_s))
