"""Set-up and inspection of a `PenHarness` store, for tests of the timeline, deletion and corruption."""

import pigbridge
from pigbridge.store.repository import Store
from tests.helpers.pen_harness import format_floor_config


def run_three_days(pen_harness):
    """Process three calibrated days of three chunks each, with pig 1 named Bella, and return the results."""
    pen_harness.add_daily_videos(range(3), duration_s=130)
    pen_harness.write_pen_file("", format_floor_config() + '[names]\n1 = "Bella"')
    return pen_harness.run(mean_weight_kg=60, pigs=5)


def list_chunk_files(pen_harness):
    """Return the sorted paths of the files with observations, each repeated for every chunk in it."""
    listing = Store(pen_harness.output_directory).chunk_files.scan_directory()
    return sorted(file.path for files in listing.values() for file in files for _ in file.indexes)


def get_video_durations_s(pen_harness):
    """Return the non-zero entries of `Status.seconds`: the used video, and the excluded video by reason."""
    durations_s = pigbridge.status(pen_harness.output_directory).seconds
    return {category: duration_s for category, duration_s in durations_s.items() if duration_s}
