"""Synchronisation of each day's committed identities with its video and the farm's records.

The input hashes computed here are stored in `CommittedDay`. Changing what they cover, or its `repr`, makes every
existing store solve all of its days again.
"""

import logging
from collections import Counter
from collections.abc import Callable
from datetime import date

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.derive.cache_keys import compute_digest
from pigbridge.derive.identification import identify_pigs
from pigbridge.derive.population import PenPopulation
from pigbridge.derive.prepared_observations import PreparedObservations
from pigbridge.derive.station_visits import StationVisits, are_offsets_equal, convert_to_camera_clock
from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.identity import constrained_assignment
from pigbridge.identity.batches import is_batch_start_denied
from pigbridge.identity.evidence import IdentityEvidence
from pigbridge.identity.gallery import find_pig_by_label
from pigbridge.identity.repository import Assignment, CommittedDay, DayTables, IdentityRepository
from pigbridge.identity.solver import IdentityConstraints
from pigbridge.identity.tracklet_matching import load_committed_assignment, reindex_assignment, sample_reference_boxes
from pigbridge.identity.tracklet_set import TrackletSet
from pigbridge.measure.daily_accumulator import DailyAccumulator
from pigbridge.pen.events import PIG_ID_PREFIX
from pigbridge.pen.sheet_loader import PenSheets
from pigbridge.pen.station_logs import Visit

logger = logging.getLogger(__name__)

_MAX_LISTED_REASSIGNMENTS = 4


class IdentityUpdater:
    """The pipeline step that solves and commits a day's identities whenever its inputs have changed.

    Attributes:
        changes: The list to which diagnostics on changes to committed identities are appended.
    """

    def __init__(
        self,
        repository: IdentityRepository,
        sheets: PenSheets,
        station_visits: StationVisits,
        changes: list[Diagnostic],
    ) -> None:
        self._repository, self._sheets, self._station_visits = repository, sheets, station_visits
        self.changes = changes

    def update_day(
        self,
        population: PenPopulation,
        video_key: str,
        geometry_key: str,
        load_prepared: Callable[[], PreparedObservations],
        accumulator: DailyAccumulator,
    ) -> CommittedDay | None:
        """Solve and commit `population.day`, unless its input hash is unchanged.

        Args:
            population: The state of the pen at the start of the day. A newly detected batch is added to it.
            video_key: A hash of the day's spans.
            geometry_key: A hash of the calibrations of the day's camera poses.
            load_prepared: Returns the day's observations, and should cache them. It is called only if the input hash
                has changed.
            accumulator: The day's empty accumulator, which supplies the size model.

        Returns:
            The day's committed entry, or None if the day has no frames.
        """
        day, gallery = population.day, population.gallery
        previous_entry = self._repository.days.get(day)
        known_batch = population.starting_batch
        fixed_inputs = (
            video_key,
            geometry_key,
            [(pig.id, pig.tracklet_id) for pig in gallery.pigs],
            *sorted(gallery.painted_numbers.items()),
            (
                gallery.batch_id,
                gallery.batch_pig_ids,
                gallery.departed_ids,
                gallery.occupancy.empty_interval_s,
                population.returned_ids,
            ),
            day and is_batch_start_denied(day, population.events),
        )

        def compute_input_hash(entry: CommittedDay | None) -> str:
            batch = population.starting_batch
            counts = [
                population.get_expected_count(batch_id)
                for batch_id in (gallery.batch_id, *([batch.id] if batch else []))
            ]
            records = self._compute_evidence_key(population, entry), self._station_visits.get_offset_priors(day, entry)
            return compute_digest(fixed_inputs, batch and (batch.id, batch.start_s), counts, records)

        if previous_entry and previous_entry.input_hash == compute_input_hash(previous_entry):
            logger.debug("Day %s: reusing committed identities (input hash %s)", day, previous_entry.input_hash)
            return previous_entry
        if not len(load_prepared().observations.frames):
            logger.debug("Day %s: skipped, because it has no frames", day)
            return None
        logger.debug("Day %s: solving identities (%s)", day, "changed inputs" if previous_entry else "new day")
        entry, tables = self._solve_day(population, load_prepared(), accumulator, video_key, geometry_key)
        entry.video_hash, entry.input_hash = video_key, compute_input_hash(entry)
        if population.starting_batch and not known_batch:
            self.changes.append(create_diagnostic(DiagnosticCode.NEW_BATCH_DETECTED, day=day))
        self._repository.commit_day(entry, tables)
        return entry

    def _solve_day(
        self,
        population: PenPopulation,
        prepared: PreparedObservations,
        accumulator: DailyAccumulator,
        video_key: str,
        geometry_key: str,
    ) -> tuple[CommittedDay, DayTables]:
        """Return the day's new entry and tables, solved afresh if the day is provisional and its video changed."""
        repository, day, gallery = self._repository, population.day, population.gallery
        previous = repository.days.get(day) or CommittedDay(day=day)
        has_video_changed = day not in repository.days or previous.video_hash not in ("", video_key)
        solve_afresh = has_video_changed and repository.is_provisional(day)
        tracklet_set = TrackletSet.from_observations(
            prepared.observations, prepared.tracklets, prepared.compute_appearance_features(accumulator), gallery
        ).with_offline_settings()
        continued_ids = [pig.tracklet_id for pig in gallery.pigs]
        committed, batch_by_pig = load_committed_assignment(
            prepared.observations, tracklet_set.tracklets, repository, day, continued_ids
        )
        committed_pig_ids = committed.corrected["pig_id"].copy()
        # A `Bridge` starts a day from the gallery that it had before the previous day's last solution.
        is_online = np.isin(committed.tracklet_ids, continued_ids) & (committed_pig_ids > 0)
        online_ids = zip(committed_pig_ids[is_online].tolist(), committed.tracklet_ids[is_online].tolist(), strict=True)
        permutation = constrained_assignment.compute_id_permutation(
            previous.previous_tracklet_ids if day in repository.days else dict(online_ids), gallery.pigs
        )
        if permutation and constrained_assignment.is_permutation_refuted(
            tracklet_set, committed.corrected["pig_id"], gallery.pigs, permutation
        ):
            logger.debug("Day %s: rejected the ID permutation %s from earlier days", day, permutation)
            permutation = {}
        committed.permute_pig_ids(permutation)
        anchors = self._find_anchored_tracklets(prepared, tracklet_set) if solve_afresh else {}
        for pig_id, tracklet_id in (previous.dropped_tracklet_ids | anchors).items() if solve_afresh else []:
            committed.relabel_tracklet(tracklet_id, pig_id)

        visits, corrections = self._station_visits.collect_visits(day), self._sheets.corrections.get(day, [])
        zone_intervals = {
            zone: prepared.compute_zone_intervals(zone, tracklet_set.tracklets)
            for zone in sorted({visit.zone for visit in visits})
        }
        entry = CommittedDay(
            day=day,
            previous_tracklet_ids={pig.id: pig.tracklet_id for pig in gallery.pigs},
            visit_hashes=previous.visit_hashes,
        )
        entry.clock_offsets = self._station_visits.estimate_clock_offsets(
            day, visits, zone_intervals, prepared.observations
        )
        entry.visit_hashes = self._station_visits.compute_visit_digests(day, entry)
        entry.visit_labels = list(dict.fromkeys((visit.tag, visit.zone) for visit in visits))
        entry.evidence_hash = compute_digest(
            self._compute_evidence_key(population, entry), geometry_key if visits or corrections else None
        )
        entry.station_feeding_s = self._station_visits.compute_feeding_durations_s(day, visits, entry.clock_offsets)
        usable_visits = convert_to_camera_clock(visits, entry.clock_offsets, prepared.observations)
        read_tags = {visit.tag for visit in usable_visits}
        retained_tags = {
            permutation.get(pig_id, pig_id): tag
            for pig_id, tag in previous.tags.items()
            if population.find_pig(tag) is None
        }
        if visits or previous.visit_labels:  # A day migrated from store format 1 has tags, but not their reads.
            retained_tags = {
                pig_id: tag
                for pig_id, tag in retained_tags.items()
                if tag in read_tags and are_offsets_equal(previous.clock_offsets, entry.clock_offsets)
            }
        entry.head_count = population.get_expected_count(
            population.starting_batch.id if population.starting_batch else gallery.batch_id
        )
        constraints = IdentityConstraints(
            has_count_changed=entry.head_count != previous.head_count
            or set(previous.previous_tracklet_ids) != set(gallery.pig_ids),
            is_full_day=True,
            solve_afresh=solve_afresh,
            withdrawn_ids=population.find_substitute_pigs(previous.gallery, committed),
            anchored_tracklet_ids=list(anchors.values()),
            names=population.names,
            tags=population.tags | retained_tags,
            evidence=prepared.build_evidence(corrections, usable_visits, zone_intervals, tracklet_set.tracklets),
            has_evidence_changed=bool(permutation) or previous.evidence_hash not in (None, entry.evidence_hash),
            returned_ids=population.returned_ids,
            painted_numbers=previous.gallery.painted_numbers or self._find_later_painted_numbers(population),
        )
        result = identify_pigs(
            prepared,
            tracklet_set,
            committed,
            population,
            constraints,
            repository,
            batch_by_pig=batch_by_pig,
            committed_days=repository.days.values(),
            next_batch_id=repository.metadata.next_batch_id,
        )
        if result.detected_batch:
            other_batches = [batch for batch in population.batches if batch.id != result.detected_batch.id]
            population.batches = repository.metadata.batches = sorted(
                [*other_batches, result.detected_batch], key=lambda batch: batch.day
            )
            repository.metadata.next_batch_id += 1
            entry.head_count = population.get_expected_count(result.detected_batch.id)

        corrected = reindex_assignment(result.assignment, tracklet_set.tracklets["tracklet_id"]).corrected
        entry.gallery, entry.batch_id_by_pig = result.gallery, result.batch_by_pig
        entry.diagnostics = result.questions
        entry.is_batch_uncertain = result.is_batch_uncertain
        entry.initial_entries = result.opening_entries
        last_tracklet_ids = previous.dropped_tracklet_ids | {pig.id: pig.tracklet_id for pig in previous.gallery.pigs}
        dropped_ids = last_tracklet_ids.keys() - result.batch_by_pig.keys()
        entry.dropped_tracklet_ids = {pig_id: last_tracklet_ids[pig_id] for pig_id in sorted(dropped_ids)}
        entry.tags = {pig_id: tag for pig_id, tag in retained_tags.items() if tag not in result.new_tags.values()}
        entry.tags |= {pig_id: tag for pig_id, tag in result.new_tags.items() if tag in read_tags}
        entry.assigned_names = {pig_id: name for pig_id, name in result.new_tags.items() if name not in read_tags}
        if constraints.evidence:
            entry.diagnostics += constraints.evidence.diagnostics
            self._report_corrections(
                entry, previous, constraints.evidence, corrected["pig_id"], population.names | population.tags
            )
        if not solve_afresh or entry.confirmed_correction_hashes != previous.confirmed_correction_hashes:
            self._report_reassignments(day, committed_pig_ids, corrected["pig_id"], tracklet_set)
        return entry, self._build_day_tables(day, result.assignment, prepared, tracklet_set, visits, permutation)

    def _find_anchored_tracklets(self, prepared: PreparedObservations, tracklet_set: TrackletSet) -> dict[int, int]:
        """Return, by pig ID, the tracklet on which that pig's ear tag was last entered."""
        evidence = prepared.build_evidence(self._sheets.name_anchors, [], {}, tracklet_set.tracklets)
        return {
            int(anchor.pig_label.removeprefix(PIG_ID_PREFIX)): int(tracklet_set.tracklets["tracklet_id"][row])
            for anchor, row in (evidence.correction_rows.items() if evidence else [])
        }

    def _build_day_tables(
        self,
        day: date | None,
        assignment: Assignment,
        prepared: PreparedObservations,
        tracklet_set: TrackletSet,
        visits: list[Visit],
        permutation: dict[int, int],
    ) -> DayTables:
        """Build the tables to commit.

        Returns:
            The new rows, and the earlier rows of tracklets that are now absent. Those may return with a restored
            backup, reprocessed video or a corrected pen outline.
        """
        tables = DayTables(assignment, sample_reference_boxes(prepared.observations, tracklet_set.tracklets), visits)
        if previous := self._repository.load_tables(day):
            is_absent = ~np.isin(previous.assignment.tracklet_ids, assignment.tracklet_ids)
            frame_indexes = prepared.observations.find_nearest_frames(previous.reference_boxes["time_s"])
            is_outside_video = (
                np.abs(prepared.observations.wall_times_s[frame_indexes] - previous.reference_boxes["time_s"]) > 1
            )
            absent_assignment = previous.assignment[is_absent]
            absent_assignment.permute_pig_ids(permutation)
            tables.assignment = Assignment.merge_parts([absent_assignment, assignment])
            tables.reference_boxes = np.concatenate(
                [previous.reference_boxes[is_outside_video], tables.reference_boxes]
            )
        return tables

    def _find_later_painted_numbers(self, population: PenPopulation) -> dict[int, int]:
        """Return the painted numbers on the batch's last committed day, if that is later than this day."""
        batch_id = population.starting_batch.id if population.starting_batch else population.gallery.batch_id
        later_days = sorted(
            day
            for day, entry in self._repository.days.items()
            if day and day > (population.day or date.min) and entry.gallery.batch_id == batch_id
        )
        return self._repository.days[later_days[-1]].gallery.painted_numbers if later_days else {}

    def _compute_evidence_key(self, population: PenPopulation, entry: CommittedDay | None) -> str:
        """Hash the day's corrections and RFID reads. Naming a pig changes the hash only if they use that name."""
        corrections = self._sheets.corrections.get(population.day, [])
        used_labels = {correction.pig_label for correction in corrections} | {
            tag for tag, _ in (entry.visit_labels if entry else [])
        }
        # An ear tag can be reused in another batch, so the current batch's pigs come last and take precedence.
        current_ids = [] if population.starting_batch else population.gallery.batch_pig_ids
        labels = sorted([*population.tags.items(), *population.names.items()], key=lambda item: item[0] in current_ids)
        pig_ids_by_label = {label.casefold(): pig_id for pig_id, label in labels}
        resolved_labels = [(label, pig_ids_by_label.get(label.casefold())) for label in sorted(used_labels)]
        offsets = [
            (zone, offset.offset_s, offset.status == "rejected")
            for zone, offset in (entry.clock_offsets.items() if entry else [])
        ]
        return compute_digest(
            [correction[:3] for correction in corrections],
            self._station_visits.compute_visit_digests(population.day, entry),
            offsets,
            resolved_labels,
        )

    def _report_corrections(
        self,
        entry: CommittedDay,
        previous: CommittedDay,
        evidence: IdentityEvidence,
        pig_ids: Array,
        names: dict[int, str],
    ) -> None:
        """Report each applied correction once, as a change, and each ineffective one permanently, as a note."""
        for correction, row in evidence.correction_rows.items():
            pig_id, gallery = int(pig_ids[row]), entry.gallery
            expected_id = find_pig_by_label(
                correction.pig_label,
                gallery.batch_pig_ids,
                names,
                entry.tags,
                entry.assigned_names,
                gallery.painted_number_labels,
            )
            if expected_id != pig_id:
                diagnostic = create_diagnostic(
                    DiagnosticCode.CORRECTION_PIG_UNAVAILABLE, location=correction.location, pig=correction.pig_label
                )
                entry.diagnostics.append(diagnostic)
                continue
            entry.confirmed_correction_hashes.append(compute_digest(correction[:3]))
            if entry.confirmed_correction_hashes[-1] not in previous.confirmed_correction_hashes:
                new_name = correction.pig_label if entry.assigned_names.get(pig_id) == correction.pig_label else None
                self.changes.append(
                    create_diagnostic(
                        DiagnosticCode.CORRECTION_APPLIED,
                        location=correction.location,
                        pig_id=pig_id,
                        new_name=new_name,
                    )
                )

    def _report_reassignments(
        self, day: date | None, old_pig_ids: Array, new_pig_ids: Array, tracklet_set: TrackletSet
    ) -> None:
        """Report how much committed time moved from one pig to another, largest first."""
        durations_s = tracklet_set.tracklets["visible_duration_s"]
        reassigned_s: Counter[tuple[int, int]] = Counter()
        for row in np.flatnonzero((old_pig_ids > 0) & (old_pig_ids != new_pig_ids)):
            reassigned_s[int(old_pig_ids[row]), int(new_pig_ids[row])] += durations_s[row]
        if reassigned_s:
            reassignments = [
                {"duration_s": duration_s, "from_pig_id": old_id, "to_pig_id": new_id if new_id > 0 else None}
                for (old_id, new_id), duration_s in reassigned_s.most_common(_MAX_LISTED_REASSIGNMENTS)
            ]
            self.changes.append(
                create_diagnostic(
                    DiagnosticCode.IDENTITIES_REASSIGNED,
                    day=day,
                    reassignments=reassignments,
                    other_count=len(reassigned_s) - len(reassignments),
                    uses_painted_numbers=bool(tracklet_set.number_scores),
                )
            )
