"""The partial results of a derivation: what it commits after each day, and the days that it defers."""

import pandas as pd
import pytest

from pigbridge.api.settings import save_settings
from pigbridge.derive import pipeline
from pigbridge.pen.settings import Settings
from pigbridge.store.documents import Changeset
from pigbridge.store.repository import Store
from tests.helpers.pen_harness import get_mean_weights, get_sizes_by_pig_id


def interrupt_after_first_day(pen_harness, **options):
    def commit_and_interrupt(changeset):
        changeset.commit()
        raise KeyboardInterrupt

    store = Store(pen_harness.output_directory)
    with store.lock_for_writing():
        save_settings(store, pen_harness.pen_file, options)
        with pytest.raises(KeyboardInterrupt):
            pipeline.derive_results(store, commit_and_interrupt)


def record_without_reporting(pen_harness, days, monkeypatch):
    def interrupt_derivation(*_):
        raise KeyboardInterrupt

    pen_harness.add_daily_videos(days, duration_s=30)
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(pipeline._Derivation, "_measure_day", interrupt_derivation)
        pen_harness.run()


def test_interruption_keeps_first_mean_weight_with_first_batch(pen_harness, monkeypatch):
    pen_harness.write_sheet("events", "2027-01-03,new batch,,,")
    record_without_reporting(pen_harness, [0, 1], monkeypatch)
    interrupt_after_first_day(pen_harness, mean_weight_kg=60)
    assert get_mean_weights(pen_harness.report())[0] == 60
    assert [str(weight.day) for weight in Settings.load(Store(pen_harness.output_directory)).mean_weights] == [
        "2027-01-02"
    ]


def test_interruption_keeps_date_of_head_count(pen_harness, monkeypatch):
    record_without_reporting(pen_harness, [0, 1], monkeypatch)
    interrupt_after_first_day(pen_harness, pigs=5)
    assert pen_harness.report().pen["pigs_expected"].tolist() == [5, 5]


def test_correction_defers_later_days_until_next_derivation(pen_harness):
    pen_harness.add_daily_videos(range(3), duration_s=30)
    sizes = get_sizes_by_pig_id(pen_harness.run())
    store = Store(pen_harness.output_directory)
    before = pipeline.derive_results(store, defer_later_days=True)
    overlay = before.days[1].latest_overlay
    x_px, y_px = overlay.positions_px[1]
    pen_harness.write_sheet("events", f"{pd.Timestamp(overlay.time_s, unit='s')},is,pig 2,{x_px},{y_px}")
    with store.lock_for_writing():
        save_settings(store, pen_harness.pen_file, {})
        partial = pipeline.derive_results(store, Changeset.commit, defer_later_days=True)
        partial.changeset.commit()
    assert (before.has_deferred_days, partial.has_deferred_days) == (False, True)
    assert partial.days[1].latest_overlay.positions_px[2] == (x_px, y_px)
    assert partial.days[2].latest_overlay == before.days[2].latest_overlay
    results = pen_harness.report()
    assert get_sizes_by_pig_id(results, 1)[2] == get_sizes_by_pig_id(results, 2)[2] == sizes[1]
