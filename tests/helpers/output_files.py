"""Inspection of the files in an output directory."""

REQUIRED_PIG_COLUMNS = [
    "pig_id",
    "observed_s",
    "identity_confidence",
    "distance_px",
    "distance_m",
    "area_px",
    "area_m2",
    "weight_vs_pen_pct",
    "weight_kg",
    "weight_low_kg",
    "weight_high_kg",
    "weight_samples",
]
"""Documented columns of `pigs.csv` and the daily files."""


def read_directory(directory):
    """Return the content and modification time of every file under `directory`, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}
