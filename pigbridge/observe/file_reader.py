"""Decodes and analyses video files, with one prefetch thread for each of the two stages."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pigbridge.observe.frame_analyzer import AnalyzedFrame, FrameAnalyzer
from pigbridge.observe.pipeline import Pipeline
from pigbridge.store.source import Source
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video
from pigbridge.video.prefetch import prefetch_items
from pigbridge.video.timestamps import DecoderCheckpoint


class FileReader:
    """Reads the files of one source, in order.

    Attributes:
        end_checkpoint: The last frame of the last finished file, whether or not it was analysed.
        demuxed_duration_s: `Decoder.demuxed_duration_s` of that file.
    """

    def __init__(self, source: Source, pipeline: Pipeline) -> None:
        self._source, self._tracks = source, pipeline.tracks
        self._analyzer = FrameAnalyzer(pipeline.model, pipeline.detector)
        self.end_checkpoint = DecoderCheckpoint()
        self.demuxed_duration_s = 0.0

    def iter_frames(
        self, path: Path, start_s: float, resume_after: DecoderCheckpoint | None
    ) -> Generator[tuple[AnalyzedFrame, DecoderCheckpoint], None, None]:
        """Decode and analyse one file.

        Args:
            path: The file.
            start_s: Its start on the source's clock.
            resume_after: The last frame that was already processed, or None to start at the first frame.

        Yields:
            Each analysed frame, timed on the source's clock, and its checkpoint, timed from the start of the file.
        """
        with open_video(path) as container:
            decoder = Decoder(container, resume_after and replace(resume_after), fps=self._source.inference_config.fps)
            decoder.size = self._source.size
            decoded_frames = prefetch_items(
                (frame, replace(decoder.checkpoint))
                for frame in decoder.iter_frames(self._source.inference_config.rate_hz)
            )

            def analyze_frames() -> Iterator[tuple[AnalyzedFrame, DecoderCheckpoint]]:
                for frame, checkpoint in decoded_frames:
                    frame.time_s += start_s
                    external_detections = (
                        self._tracks.get_detections(frame.number, self._source.pixel_scale) if self._tracks else None
                    )
                    yield self._analyzer.analyze_frame(frame, external_detections), checkpoint

            with closing(decoded_frames), closing(prefetch_items(analyze_frames())) as analyzed_frames:
                yield from analyzed_frames
        self.end_checkpoint, self.demuxed_duration_s = decoder.checkpoint, decoder.demuxed_duration_s
