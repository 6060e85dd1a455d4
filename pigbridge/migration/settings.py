"""Completion of old settings, which have absolute paths and no inference options."""

from contextlib import suppress
from pathlib import Path

from pigbridge.errors import InputError
from pigbridge.observe.pipeline import DEFAULT_RATE_HZ
from pigbridge.pen.config import Pen
from pigbridge.pen.settings import InferenceOptions, Settings
from pigbridge.store.repository import Store
from pigbridge.store.source import Source

_MAX_FARM_DEPTH = 3
"""How many levels above the output directory a moved pen file is looked for. Raising it risks another farm's file."""
_MAX_COMPARED_SOURCES = 10


def import_settings(settings: Settings, store: Store) -> None:
    """Complete old settings in place, and save them to a store whose sources have been imported."""
    sources, directory = store.load_sources(), store.output_directory.resolve()
    if settings.pen_path and (roots := _find_farm_roots(settings.pen_path, settings.pen, directory, sources)):
        old_root, new_root = roots

        def relocate_path(path: Path) -> Path:
            return new_root / path.relative_to(old_root) if path.is_relative_to(old_root) else path

        settings.pen, settings.pen_path = settings.pen.map_paths(relocate_path), relocate_path(settings.pen_path)
        settings.output_directories = [str(old_root / directory.relative_to(new_root))]
    if file_sources := [source for source in sources if not source.is_live]:
        config = max(file_sources, key=lambda source: source.created_ns).inference_config
        settings.inference_options = InferenceOptions(
            rate_hz=None if config.rate_hz == DEFAULT_RATE_HZ else config.rate_hz,
            fps=config.fps,
            masks="all" if config.has_all_masks else None,
        )
    settings.save(store)


def _find_farm_roots(pen_path: Path, pen: Pen, directory: Path, sources: list[Source]) -> tuple[Path, Path] | None:
    """Return the old and new location of the directory that contains both the pen file and the output directory.

    A file near the output directory is the pen file if the end of its path matches, and either the old pen file has
    gone and had the same name and calibration, or the old location has an output directory with the same video.
    """
    for new_root in [directory, *directory.parents][: _MAX_FARM_DEPTH + 1]:
        for old_root in reversed(pen_path.parents):
            candidate = new_root / pen_path.relative_to(old_root)
            with suppress(InputError, OSError):  # This user may not be allowed to read either location.
                if not candidate.is_file():
                    continue
                if pen_path.exists():
                    old_store = old_root / directory.relative_to(new_root) / "store"
                    if any(any(old_store.glob(f"*/{source.id}*")) for source in sources[:_MAX_COMPARED_SOURCES]):
                        return old_root, new_root
                elif (candidate_pen := Pen.load(candidate)).name == pen.name and candidate_pen.position == pen.position:
                    return old_root, new_root
    return None
