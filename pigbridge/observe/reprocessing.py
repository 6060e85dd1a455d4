"""Decides with which options each file is observed, and which observed files are observed again.

A changed option applies to new video. A file is observed again with `reprocess`, if the call gives other tracks for it,
or if the call names the file itself and gives another value of an option that is not a model.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.errors import InputError
from pigbridge.observe.job_planner import ObservationJob, StoredVideo
from pigbridge.observe.mot_discovery import find_mot_files
from pigbridge.observe.pipeline import PipelineProvider
from pigbridge.pen.settings import OPTION_FLAGS, InferenceOptions
from pigbridge.store.source import InferenceConfig

_MODEL_OPTIONS = {"model", "detector", "segmenter"}


class ReprocessingPolicy:
    """The policy of one call of `run`.

    Args:
        pipelines: Has the MOT files of given tracks. Those of saved tracks are added by `match_saved_tracks`.
        options: The saved options, updated with the given ones.
        explicit_names: The names of the options that the call gives.
        named_paths: The call's inputs. A file that is found in a directory or by a pattern is not among them.
        reprocess: Whether to observe every file again.
    """

    def __init__(
        self,
        pipelines: PipelineProvider,
        options: InferenceOptions,
        explicit_names: Collection[str],
        named_paths: Iterable[Path],
        reprocess: bool,
    ) -> None:
        self._pipelines, self._options, self._explicit_names = pipelines, options, set(explicit_names)
        self._named_paths, self._reprocess = set(named_paths), reprocess
        self._saved_tracks = None if "tracks" in explicit_names else options.tracks

    def should_reprocess(self, path: Path, stored: StoredVideo) -> bool:
        """Check whether the call asks for an observed file to be observed again.

        Args:
            path: The input file.
            stored: Its observation.

        Returns:
            True in the cases that the module's docstring lists.
        """
        names = self._find_changed_options(path, stored) & self._explicit_names - _MODEL_OPTIONS
        return self._reprocess or "tracks" in names or bool(names and path in self._named_paths)

    def match_saved_tracks(self, fingerprints: Mapping[Path, str]) -> None:
        """Assign the saved tracks to the input files that they belong to.

        Args:
            fingerprints: The fingerprint of each input file.

        Raises:
            InputError: A MOT file matches several videos, or a video several MOT files.
        """
        if self._saved_tracks and self._saved_tracks.is_dir():
            self._pipelines.mot_files = find_mot_files(self._saved_tracks, list(fingerprints), is_required=False)
        elif self._saved_tracks and self._saved_tracks.exists():
            paths = [path for path in fingerprints if fingerprints[path] == self._options.tracks_video_fingerprint]
            self._pipelines.mot_files = dict.fromkeys(paths, self._saved_tracks)

    def prepare_jobs(self, jobs: list[ObservationJob]) -> None:
        """Mark the videos to observe again. Without `reprocess`, each keeps the timing that the call does not give.

        Args:
            jobs: From `plan_jobs`.

        Raises:
            InputError: The saved tracks lack the MOT file of a video that is to be observed.
        """
        for job in jobs:
            path, tracks = job.file.path, self._saved_tracks
            if job.active and any(self.should_reprocess(file.path, job.active) for file in job.files):
                job.active.video.needs_reprocessing = True
            if not self._reprocess and (stored := job.interrupted or job.active):
                timing_names = {"fps", "rate_hz"} - self._explicit_names
                self._pipelines.overrides[path] = stored.source.inference_config.model_dump(include=timing_names)
            if tracks and job.needs_observation() and path not in self._pipelines.mot_files:
                had_tracks = job.active and job.active.source.inference_config.mot_fingerprint
                if had_tracks or not tracks.is_file():
                    raise InputError(
                        f"The saved --tracks {tracks} has no tracks for {path}. Give its tracks, or remove the option "
                        "with `pigbridge forget --option tracks`."
                    )

    def list_diagnostics(self, jobs: list[ObservationJob], skipped: Mapping[Path, StoredVideo]) -> list[Diagnostic]:
        """Report where a saved option was applied or not, and where a changed one was not.

        Args:
            jobs: After `prepare_jobs`, and before they are processed.
            skipped: The observed files for which there is no job.

        Returns:
            At most one diagnostic for each code.
        """
        diagnostics = []

        def add_diagnostic(code: DiagnosticCode, paths: list[Path], **parameters: object) -> None:
            if paths:
                diagnostics.append(
                    create_diagnostic(code, file_name=paths[0].name, other_count=len(paths) - 1, **parameters)
                )

        retained = dict(skipped) | {
            job.file.path: job.active for job in jobs if job.active and not job.needs_observation()
        }
        changes = {
            path: self._find_changed_options(path, retained[path])
            for path in retained
            if retained[path].video.retained_intervals
        }
        flags = sorted({OPTION_FLAGS[name] for names in changes.values() for name in names})
        add_diagnostic(DiagnosticCode.VIDEO_NOT_REPROCESSED, [path for path in changes if changes[path]], options=flags)
        paths = [
            job.file.path for job in jobs if job.needs_observation() and job.file.path not in self._pipelines.overrides
        ]
        if self._options.fps and "fps" not in self._explicit_names:
            add_diagnostic(DiagnosticCode.SAVED_FPS_APPLIED, paths, fps=self._options.fps)
        if self._saved_tracks:
            paths = [path for path in paths if path not in self._pipelines.mot_files]
            add_diagnostic(DiagnosticCode.SAVED_TRACKS_NOT_APPLIED, paths, path=self._saved_tracks)
        return diagnostics

    def _find_changed_options(self, path: Path, stored: StoredVideo) -> set[str]:
        """Return the given options, and any tracks, that differ from those with which a file was observed."""
        old_values = _get_option_values(stored.source.inference_config)
        new_values = _get_option_values(self._pipelines.get_inference_config(path))
        names = self._explicit_names | ({"tracks"} if path in self._pipelines.mot_files else set())
        return {name for name in names & old_values.keys() if old_values[name] != new_values[name]}


def _get_option_values(config: InferenceConfig) -> dict[str, Any]:
    return config.model_dump(include={"rate_hz", "fps", *_MODEL_OPTIONS}) | {
        "tracks": config.mot_fingerprint,
        "masks": config.has_all_masks,
        "painted_numbers": bool(config.ocr_model_id),
    }
