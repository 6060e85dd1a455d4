"""Selection of each day's RFID station visits, and estimation of the stations' clock offsets from the camera."""

from datetime import date
from zoneinfo import ZoneInfo

from pigbridge.derive.cache_keys import compute_digest
from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.identity.clock_offset import MAX_CLOCK_SHIFT_S, ClockOffset, estimate_clock_offset
from pigbridge.identity.repository import CommittedDay, IdentityRepository
from pigbridge.identity.zone_intervals import ZoneIntervals
from pigbridge.pen.station_logs import Visit, VisitIndex
from pigbridge.store.observations import MAX_FRAME_GAP_S, Observations
from pigbridge.video.start_time import compute_day_bounds

_MIDNIGHT_MARGIN_S = 600
"""Once its offset is found, a day depends on visits from this long before it. Raising it invalidates more days."""
_OFFSET_TOLERANCE_S = 5.0
"""A day keeps its tag assignments while its offsets change by less. Raising it keeps tags from a wrong offset."""


class StationVisits:
    """Per-day access to the station logs. Visits are on their station's clock, and stations are keyed by zone name."""

    def __init__(self, visit_index: VisitIndex, repository: IdentityRepository, timezone: ZoneInfo) -> None:
        self._visit_index, self._repository, self._timezone = visit_index, repository, timezone

    def collect_visits(self, day: date | None) -> list[Visit]:
        """Return the visits that any allowed offset could put on `day`, including stored ones that the logs dropped."""
        if day is None:
            return []
        tables, visit_index = self._repository.load_tables(day), self._visit_index
        stored_visits = [
            visit
            for visit in (tables.visits if tables else [])
            if visit_index.is_before_log_start(visit.zone, visit.entry_s)
        ]
        logged_visits = [
            visit
            for zone in visit_index.log_start_s
            for visit in visit_index.get_visits_between(zone, *self._compute_window_s(day, zone))
        ]
        return sorted({*stored_visits, *logged_visits})

    def estimate_clock_offsets(
        self,
        day: date | None,
        visits: list[Visit],
        zone_intervals: dict[str, ZoneIntervals],
        observations: Observations,
    ) -> dict[str, ClockOffset]:
        """Estimate the day's clock offset for each zone of `zone_intervals`, by aligning its visits with the video."""
        return {
            zone: estimate_clock_offset(
                [visit for visit in visits if visit.zone == zone],
                intervals,
                observations,
                *self._get_prior_offsets_s(day, zone),
            )
            for zone, intervals in zone_intervals.items()
        }

    def compute_feeding_durations_s(
        self, day: date | None, visits: list[Visit], offsets: dict[str, ClockOffset]
    ) -> dict[str, float]:
        """Sum each tag's feeder visits that start on `day`. Logs of single reads have no durations, and add no tags."""
        day_start_s, day_end_s = compute_day_bounds(day, self._timezone) if day else (0, 0)
        durations_s: dict[str, float] = {}
        for entry_s, exit_s, tag, zone in visits:
            if (
                zone.lower().startswith("feeder")
                and exit_s > entry_s
                and day_start_s <= entry_s - offsets[zone].offset_s < day_end_s
            ):
                durations_s[tag] = durations_s.get(tag, 0) + exit_s - entry_s
        return durations_s

    def compute_visit_digests(self, day: date | None, entry: CommittedDay | None) -> dict[str, str]:
        """Hash each zone's logged visits for `day`. Once the log has dropped them all, the hash in `entry` is kept."""
        if day is None:
            return {}
        digests = {}
        for zone in sorted(self._visit_index.log_start_s):
            from_s, to_s = self._compute_window_s(day, zone, entry.clock_offsets.get(zone) if entry else None)
            if visits := self._visit_index.get_visits_between(zone, from_s, to_s):
                digests[zone] = compute_digest([visit[:3] for visit in visits])
            elif entry and zone in entry.visit_hashes and self._visit_index.is_before_log_start(zone, from_s):
                digests[zone] = entry.visit_hashes[zone]
        return digests

    def get_offset_priors(self, day: date | None, entry: CommittedDay | None) -> list[tuple[float, ...]]:
        """Return the priors on which each offset of `entry` depends. One that was found ignores earlier days."""
        offsets = entry.clock_offsets.items() if entry else []
        return [
            self._get_prior_offsets_s(day, zone)[: 1 if offset.status == "estimated" else 2] for zone, offset in offsets
        ]

    def check_clocks(self) -> list[Diagnostic]:
        """Report each station's latest clock offset, and the days on which no offset fitted the video."""
        diagnostics = []
        for zone in sorted(self._visit_index.log_start_s):
            offsets = {day: offset for day, offset in self._get_offset_history(zone) if offset.visit_count}
            rejected_days = [day for day, offset in offsets.items() if offset.status == "rejected"]
            estimated_days = [day for day, offset in offsets.items() if offset.status == "estimated"]
            if estimated_days:
                offset = offsets[estimated_days[-1]]
                diagnostics.append(
                    create_diagnostic(
                        DiagnosticCode.STATION_CLOCK_ESTIMATED,
                        zone=zone,
                        offset_s=offset.offset_s,
                        day=estimated_days[-1],
                        visit_count=offset.visit_count,
                    )
                )
            elif assumed_offsets := [offset for offset in offsets.values() if offset.status == "assumed"]:
                diagnostics.append(
                    create_diagnostic(
                        DiagnosticCode.STATION_CLOCK_ASSUMED, zone=zone, offset_s=assumed_offsets[-1].offset_s
                    )
                )
            elif not offsets and self._visit_index.visits_by_zone.get(zone):
                diagnostics.append(create_diagnostic(DiagnosticCode.STATION_VISITS_OUTSIDE_VIDEO, zone=zone))
            if rejected_days:
                diagnostics.append(
                    create_diagnostic(
                        DiagnosticCode.STATION_CLOCK_INCONSISTENT,
                        zone=zone,
                        day=rejected_days[-1],
                        other_count=len(rejected_days) - 1,
                        max_offset_s=MAX_CLOCK_SHIFT_S,
                    )
                )
        return diagnostics

    def _get_offset_history(self, zone: str) -> list[tuple[date, ClockOffset]]:
        entries = self._repository.days
        return [
            (day, entries[day].clock_offsets[zone])
            for day in sorted(filter(None, entries))
            if zone in entries[day].clock_offsets
        ]

    def _get_prior_offsets_s(self, day: date | None, zone: str) -> tuple[float, float]:
        """Return the configured offset, and the last one found before `day`, which defaults to the configured one."""
        configured_s = self._visit_index.configured_offsets_s.get(zone, 0.0)
        earlier_s = [
            offset.offset_s
            for offset_day, offset in self._get_offset_history(zone)
            if offset.status == "estimated" and day and offset_day < day
        ]
        is_usable = earlier_s and abs(earlier_s[-1] - configured_s) <= MAX_CLOCK_SHIFT_S
        return configured_s, earlier_s[-1] if is_usable else configured_s

    def _compute_window_s(self, day: date, zone: str, offset: ClockOffset | None = None) -> tuple[float, float]:
        """Return the interval on the station's clock whose visits can affect `day`."""
        day_start_s, day_end_s = compute_day_bounds(day, self._timezone)
        if offset and offset.status == "estimated":
            return day_start_s + offset.offset_s - _MIDNIGHT_MARGIN_S, day_end_s + offset.offset_s
        configured_s = self._visit_index.configured_offsets_s.get(zone, 0.0)
        return day_start_s + configured_s - MAX_CLOCK_SHIFT_S, day_end_s + configured_s + MAX_CLOCK_SHIFT_S


def convert_to_camera_clock(
    visits: list[Visit], offsets: dict[str, ClockOffset], observations: Observations
) -> list[Visit]:
    """Shift visits to the camera's clock, dropping those outside the video and those of zones with no usable offset."""
    video_start_s = observations.wall_times_s.min() - MAX_FRAME_GAP_S
    video_end_s = observations.wall_times_s.max() + MAX_FRAME_GAP_S
    offsets_s = {zone: offset.offset_s for zone, offset in offsets.items() if offset.status != "rejected"}
    shifted_visits = (
        visit._replace(entry_s=visit.entry_s - offsets_s[visit.zone], exit_s=visit.exit_s - offsets_s[visit.zone])
        for visit in visits
        if visit.zone in offsets_s
    )
    return [visit for visit in shifted_visits if visit.exit_s >= video_start_s and visit.entry_s <= video_end_s]


def are_offsets_equal(first: dict[str, ClockOffset], second: dict[str, ClockOffset]) -> bool:
    """Return whether the offsets of all zones that both have agree within the tolerance."""
    return all(
        abs(first[zone].offset_s - second[zone].offset_s) < _OFFSET_TOLERANCE_S for zone in first.keys() & second.keys()
    )
