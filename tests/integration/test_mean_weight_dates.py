"""The day to which `mean_weight_kg` applies, with and without `weighed_on`."""

from datetime import date

import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.pen_harness import create_marked_pigs
from tests.helpers.synthetic_detections import SyntheticPen


def get_saved_weights(results):
    return {weight["day"]: weight["kg"] for weight in results.provenance["mean_weights"]}


def test_undated_weight_never_replaces_older_day(pen_harness):
    pen_harness.add_video(duration_s=20)
    pen_harness.run(mean_weight_kg=3)
    assert get_saved_weights(pen_harness.report(mean_weight_kg=30)) == {"2027-01-02": 30}
    pen_harness.add_video(SyntheticPen(create_marked_pigs()), 20, day=40)
    database_path = pen_harness.output_directory / "store/pigbridge.sqlite"
    content = database_path.read_bytes()
    with pytest.raises(pigbridge.InputError, match=r"30 kg on 2027-01-02\. Add --weighed-on"):
        pen_harness.run(mean_weight_kg=60)
    assert (len(pen_harness.decoded_files), database_path.read_bytes()) == (1, content)
    pen_harness.run(mean_weight_kg=30)
    for command in (pen_harness.run, pen_harness.report, pen_harness.create_bridge):
        with pytest.raises(pigbridge.InputError, match="--weighed-on"):
            command(mean_weight_kg=60)

    pen_harness.report(mean_weight_kg=60, weighed_on="2027-02-11")
    pen_harness.report(mean_weight_kg=31, weighed_on=date(2027, 1, 2))
    assert get_saved_weights(pen_harness.run(mean_weight_kg=30)) == {"2027-01-02": 31, "2027-02-11": 60}
    assert get_saved_weights(pigbridge.forget(pen_harness.output_directory, option="weighed-on")) == {"2027-02-11": 60}


def test_dated_weight_applies_to_its_day(pen_harness, run_cli):
    pen_harness.add_daily_videos([0, 9], duration_s=20)
    arguments = ("videos", "-o", "out", "--timezone", "UTC", "--mean-weight", 50, "--weighed-on", "2027-01-11")
    assert run_cli("run", *arguments).exit_code == 0
    results = pen_harness.report()
    assert results.pen["mean_weight_kg"].iloc[-1] == pytest.approx(50, rel=0.01)
    assert get_saved_weights(results) == {"2027-01-11": 50}
    assert "--weighed-on" in run_cli("report", "out", "--mean-weight", 51).output


def test_undated_weight_waits_for_declared_batch(pen_harness):
    pen_harness.add_daily_videos([0, 1], duration_s=20)
    pen_harness.run(mean_weight_kg=100)
    pen_harness.write_sheet("events", "2027-01-07,new batch,,,")
    assert has_diagnostic(pen_harness.report(mean_weight_kg=25), DiagnosticCode.MEAN_WEIGHT_PENDING)
    pen_harness.add_video(SyntheticPen(create_marked_pigs(first_mark=11)), 20, day=5)
    assert get_saved_weights(pen_harness.run(mean_weight_kg=100)) == {"2027-01-02": 100, "2027-01-07": 25}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighed_on": "2027-01-02"}, "Give --mean-weight too"),
        ({"weighed_on": "03/04/2027", "mean_weight_kg": 30}, "Write it as 2027-01-02"),
    ],
)
def test_invalid_weighing_date_is_rejected(tmp_path, options, message):
    with pytest.raises(pigbridge.InputError, match=message):
        pigbridge.run("video.mp4", tmp_path, **options)


def test_weight_of_undated_video_is_not_replaced_by_later_video(pen_harness):
    pen_harness.add_video(duration_s=20, name="clip.mp4")
    pen_harness.run(mean_weight_kg=3)
    assert get_saved_weights(pen_harness.report(mean_weight_kg=30)) == {None: 30}
    pen_harness.add_video(duration_s=20, day=40)
    with pytest.raises(pigbridge.InputError, match=r"30 kg on the undated video\. Add --weighed-on"):
        pen_harness.run(mean_weight_kg=60)


def test_undated_weight_applies_again_after_its_dated_replacement_is_forgotten(pen_harness):
    pen_harness.add_video(duration_s=20)
    pen_harness.run(mean_weight_kg=30)
    pen_harness.report(mean_weight_kg=35, weighed_on="2027-01-02")
    pigbridge.forget(pen_harness.output_directory, option="weighed-on")
    assert get_saved_weights(pen_harness.report(mean_weight_kg=30)) == {"2027-01-02": 30}
