"""A stateful test: under any sequence of operations, each animal keeps its ID and name, no video or entry is
lost or counted twice, and no query changes a file.
"""

import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import pigbridge
from pigbridge.pen.edit_log import load_edits
from pigbridge.pen.entries import load_entries
from pigbridge.store.database import DATABASE_FILE
from pigbridge.store.repository import Store
from tests.helpers.fault_injection import SimulatedKill, fill_disk_at_write, intercept_writes, kill_at_write
from tests.helpers.output_files import read_directory
from tests.helpers.pen_harness import (
    PIG_SIZES,
    PenHarness,
    create_marked_pigs,
    format_floor_config,
    get_sizes_by_pig_id,
)
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import to_unix_s
from tests.helpers.web_server import WebClient, extract_text

VIDEO_DURATION_S = 72
START_HOURS = (8.0, 8.02, 15.0)
"""A video at the second hour is contiguous with one at the first."""
PEN = SyntheticPen(create_marked_pigs())
start_times = st.tuples(st.integers(0, 3), st.sampled_from(START_HOURS))
"""A day index and an hour."""
write_indexes = st.integers(0, 24)
pig_indexes = st.integers(0, len(PIG_SIZES) - 1)
faults = st.sampled_from([kill_at_write, fill_disk_at_write])


class StoreStateMachine(RuleBasedStateMachine):
    """Operations on one output directory. `run_and_check_invariants` is a rule, and also ends every sequence."""

    @initialize(start=start_times)
    def create_store(self, start):
        self.harness = PenHarness(Path(tempfile.mkdtemp(), "farm")).__enter__()
        self.edits = []
        """The kind, pig ID and text of each browser edit that has not been undone."""
        self.file_starts, self.stream_starts = set(), set()
        self.unique_numbers, self.corrections, self.backup = count(), [], None
        self.add_video(start)
        self.expected_sizes = get_sizes_by_pig_id(self.harness.run(mean_weight_kg=60))
        self.committed_ids = self.harness.export_pig_ids_by_box()
        self.names_table = "[names]\n" + "".join(
            f'{pig_id} = "size {size}"\n' for pig_id, size in self.expected_sizes.items()
        )
        self.harness.write_pen_file("", self.names_table)
        assert sorted(self.expected_sizes.values()) == list(PIG_SIZES)

    def teardown(self):
        if hasattr(self, "harness"):
            try:
                self.run_and_check_invariants()
            finally:
                self.harness.__exit__()
                shutil.rmtree(self.harness.directory.parent)

    @rule(start=start_times)
    def add_video(self, start):
        self.harness.add_video(PEN, VIDEO_DURATION_S, day=start[0], hour=start[1])
        self.file_starts.add(start)

    @rule(data=st.data())
    def copy_video(self, data):
        original = data.draw(st.sampled_from(sorted(self.harness.video_directory.glob("2*"))))
        shutil.copy2(original, self.harness.video_directory / f"copy {next(self.unique_numbers)} of {original.name}")

    @rule(start=start_times)
    def stream_through_bridge(self, start):
        if start not in self.stream_starts:
            with self.harness.create_bridge() as bridge:
                sizes = self.harness.feed_bridge(bridge, PEN, VIDEO_DURATION_S, day=start[0], hour=start[1])
                assert sizes == self.expected_sizes
            self.stream_starts.add(start)

    @rule()
    def run_and_check_invariants(self):
        results = self.harness.run(mean_weight_kg=60)
        for day in range(len(results.pen)):
            assert get_sizes_by_pig_id(results, day) == self.expected_sizes
        assert dict(zip(results.pigs["pig_id"], results.pigs["name"], strict=True)) == {
            pig_id: f"size {size}" for pig_id, size in self.expected_sizes.items()
        } | {pig_id: tag for kind, pig_id, tag in self.edits if kind == "tag"}
        assert self.list_treatments() == [(pig_id, note) for kind, pig_id, note in self.edits if kind == "treated"]
        durations_s = pigbridge.status(self.harness.output_directory).seconds
        expected_s = VIDEO_DURATION_S * len(self.file_starts | self.stream_starts)
        assert durations_s["used"] == pytest.approx(expected_s, abs=0.1)
        assert durations_s["lost"] == 0
        pig_ids = self.harness.export_pig_ids_by_box()
        assert {box: pig_ids.get(box, pig_id) for box, pig_id in self.committed_ids.items()} == self.committed_ids
        self.committed_ids = pig_ids

    @rule(start=start_times, inject_fault=faults, write_index=write_indexes, reprocess=st.booleans())
    def interrupt_run(self, start, inject_fault, write_index, reprocess):
        self.add_video(start)
        with suppress(SimulatedKill, pigbridge.StoreError), inject_fault(write_index):
            self.harness.run(mean_weight_kg=60, reprocess=reprocess)

    @rule(kind=st.sampled_from(["tag", "treated"]), pig_index=pig_indexes, post_count=st.integers(1, 2))
    def enter_in_browser(self, kind, pig_index, post_count):
        client, pig_id, text = (
            self.open_client(),
            sorted(self.expected_sizes)[pig_index],
            f"T{next(self.unique_numbers)}",
        )
        fields = client.open_form(f"pigs/{pig_id}") | {"pig": pig_id}
        for _ in range(post_count):
            if kind == "tag":
                response = client.submit_form("name", **fields, tag=text)
            else:
                response = client.submit_form("care", **fields, kind=kind, date="2027-01-02", note=text)
            assert "Saved" in extract_text(response)
        self.edits.append((kind, pig_id, text))

    @rule(pig_index=pig_indexes, write_index=st.integers(0, 3))
    def enter_treatment_on_full_disk(self, pig_index, write_index):
        """The entry is the first write. Later ones are the reports'."""
        client, pig_id, note = (
            self.open_client(),
            sorted(self.expected_sizes)[pig_index],
            f"T{next(self.unique_numbers)}",
        )
        with fill_disk_at_write(write_index):
            response = client.submit_form("care", pig=pig_id, kind="treated", date="2027-01-02", note=note)
            client.registry.editors["pen"].wait_for_reports()
        assert ("Not saved" in extract_text(response)) == (write_index == 0)
        self.edits += [("treated", pig_id, note)] if write_index else []
        self.harness.report()

    @precondition(lambda self: self.edits)
    @rule()
    def undo_last_edit(self):
        client = self.open_client()
        edit_ids = [edit.id for edit in load_edits(Store(self.harness.output_directory)) if edit.state == "saved"]
        assert "Undone" in extract_text(client.submit_form("undo", change=edit_ids[-1]))
        self.edits.pop()

    @rule(pig_index=pig_indexes, day=st.integers(1, 5), is_batch=st.booleans())
    def enter_mistake_and_undo(self, pig_index, day, is_batch):
        client, date = self.open_client(), f"2027-01-{day:02}"
        if is_batch:
            response = client.submit_form("batch", kind="new batch", start_date=date)
        else:
            response = client.submit_form("care", pig=sorted(self.expected_sizes)[pig_index], kind="left", date=date)
        assert "Saved" in extract_text(response)
        assert "Undone" in extract_text(client.undo_change())

    @rule(start=start_times, write_index=write_indexes)
    def query_during_and_after_run(self, start, write_index):
        def query_if_due(index):
            if index == write_index:
                self.query_without_writing()

        self.query_without_writing()
        self.add_video(start)
        with intercept_writes(query_if_due):
            self.harness.run(mean_weight_kg=60)

    @rule()
    def move_directory(self):
        self.harness.move_to(self.harness.directory.with_name(f"farm {next(self.unique_numbers)}"))

    @rule(width_m=st.sampled_from([6.4, 12.8]), head_count_line=st.sampled_from(["", "pigs = 5"]))
    def calibrate_camera(self, width_m, head_count_line):
        self.harness.write_pen_file(head_count_line, format_floor_config(width_m) + self.names_table)
        self.harness.report()

    @rule(data=st.data(), is_wrong_at_first=st.booleans(), new_video_start=start_times)
    def correct_identity(self, data, is_wrong_at_first, new_video_start):
        """Add a correction, optionally after a wrong one that is in effect for one run with new video."""
        day, hour = data.draw(st.sampled_from(sorted(self.file_starts)))
        pig_index = data.draw(pig_indexes)
        x, y = PEN.get_ground_truth(to_unix_s(day, hour) + 5).centres_px[pig_index]
        timestamp = f"2027-01-{2 + day:02} {int(hour):02}:{'01:17' if hour % 1 else '00:05'}"
        row_template = f"{timestamp},is,pig {{}},{x:.0f},{y:.0f}"
        ids_by_size = {size: pig_id for pig_id, size in self.expected_sizes.items()}
        if is_wrong_at_first:
            wrong_row = row_template.format(ids_by_size[PIG_SIZES[pig_index - 1]])
            self.harness.write_sheet("events", *self.corrections, wrong_row)
            self.add_video(new_video_start)
            self.harness.run()
        self.corrections.append(row_template.format(ids_by_size[PIG_SIZES[pig_index]]))
        self.harness.write_sheet("events", *self.corrections)
        self.committed_ids = {}
        self.run_and_check_invariants()

    @rule()
    def delete_cache(self):
        self.harness.clear_cache()

    @rule(
        start=start_times,
        first_write_index=write_indexes,
        writes_between=write_indexes,
        rng=st.randoms(use_true_random=False),
    )
    def back_up_during_run(self, start, first_write_index, writes_between, rng):
        """Take an inconsistent backup: half of the files before one write, and the others before a later one.

        If the database is among the first, its second half is copied with the others.
        """
        output_directory, backup_directory = self.harness.output_directory, self.harness.directory.with_name("backup")
        pending_paths = []
        shutil.rmtree(backup_directory, ignore_errors=True)

        def copy_files(paths):
            for path in (path for path in paths if path.is_file()):
                target = backup_directory / path.relative_to(output_directory)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, target)

        def advance_backup(write_index):
            if write_index >= first_write_index and not backup_directory.exists():
                pending_paths.extend(sorted(output_directory.glob("store/**/*")))
                rng.shuffle(pending_paths)
                backup_directory.mkdir()
                copy_files(pending_paths[::2])
            if write_index >= first_write_index + writes_between and pending_paths:
                copy_files(pending_paths[1::2])
                pending_paths.clear()
                if (database_copy := backup_directory / "store" / DATABASE_FILE).exists():
                    content = database_copy.read_bytes()[: database_copy.stat().st_size // 8192 * 4096]
                    current_content = (output_directory / "store" / DATABASE_FILE).read_bytes()
                    database_copy.write_bytes(content + current_content[len(content) :])

        self.add_video(start)
        with intercept_writes(advance_backup):
            self.harness.run()
        advance_backup(first_write_index + writes_between)
        self.backup = backup_directory, set(self.stream_starts), self.committed_ids, list(self.edits)

    @precondition(lambda self: self.backup)
    @rule()
    def restore_backup(self):
        backup_directory, stream_starts, self.committed_ids, edits = self.backup
        self.stream_starts, self.edits = set(stream_starts), list(edits)
        shutil.rmtree(self.harness.output_directory)
        shutil.copytree(backup_directory, self.harness.output_directory)

    def open_client(self):
        """Start `serve`, and wait until it has refreshed the reports."""
        client = WebClient(self.harness.output_directory)
        client.get_page()
        client.registry.editors["pen"].wait_for_reports()
        return client

    def list_treatments(self):
        entries = load_entries(Store(self.harness.output_directory))
        return [(entry.pig_id, entry.note) for entry in entries if entry.kind == "treated"]

    def query_without_writing(self):
        output_directory = self.harness.output_directory
        files = read_directory(output_directory)
        pigbridge.status(output_directory)
        pigbridge.export(output_directory, "icar", self.harness.directory / "icar.json")
        assert read_directory(output_directory) == files


def test_store_invariants_hold_under_random_operations():
    run_state_machine_as_test(StoreStateMachine, settings=settings(max_examples=12, stateful_step_count=10))
