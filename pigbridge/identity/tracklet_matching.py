"""Looks up the committed pig IDs of a day's tracklets, even if their video has since been processed again."""

import logging
from datetime import date

import numpy as np
import pandas as pd

from pigbridge.array_utils import Array
from pigbridge.identity.assignment import ASSIGNMENT_DTYPE, create_unassigned
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.gallery import FIRST_BATCH_ID
from pigbridge.identity.repository import REFERENCE_BOX_DTYPE, Assignment, IdentityRepository
from pigbridge.identity.tracklets import FIRST, LAST
from pigbridge.store.observations import ID_NAMESPACE_SIZE, MAX_FRAME_GAP_S, Observations

logger = logging.getLogger(__name__)

_INITIAL_SAMPLE_OFFSETS_S = (0.5, 2, 8, 20)
"""The times of the first reference boxes, from the start of a tracklet."""
_SAMPLE_INTERVAL_S = 60.0
"""Between later reference boxes. Raising it stores less, and leaves more reprocessed tracklets to the beam search."""
_MIN_MATCH_IOU = 0.5
_MIN_VOTE_FRACTION = 0.5
"""A tracklet inherits a pig ID that has more than this fraction of its matches, weighted by IoU."""


def sample_reference_boxes(observations: Observations, tracklets: Array) -> Array:
    """Sample a few boxes early in each tracklet, and then one per minute.

    Args:
        observations: The frames and detections that `tracklets` come from.
        tracklets: Rows of `TRACKLET_DTYPE`.

    Returns:
        Rows of `REFERENCE_BOX_DTYPE`, with times on the camera's clock and boxes rounded to whole pixels.
    """
    start_s, duration_s = tracklets["time_s"][:, FIRST], tracklets["time_s"][:, LAST] - tracklets["time_s"][:, FIRST]
    counts = (
        np.searchsorted(_INITIAL_SAMPLE_OFFSETS_S[1:], duration_s) + 1 + (duration_s // _SAMPLE_INTERVAL_S).astype(int)
    )
    rows = np.repeat(np.arange(len(tracklets)), counts)
    sample_indexes = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    initial_count = len(_INITIAL_SAMPLE_OFFSETS_S)
    offsets_s = np.where(
        sample_indexes < initial_count,
        np.take(_INITIAL_SAMPLE_OFFSETS_S, sample_indexes, mode="clip"),
        (sample_indexes - initial_count + 1) * _SAMPLE_INTERVAL_S,
    )
    frames = np.searchsorted(observations.times_s, start_s[rows] + np.minimum(offsets_s, duration_s[rows]) - 1e-4)
    detections = observations.detections[observations.find_last_detections(tracklets["tracklet_id"][rows], frames)]
    references = np.zeros(len(rows), REFERENCE_BOX_DTYPE)
    references["tracklet_id"], references["box"] = detections["tracklet_id"], detections["box"].round()
    references["time_s"] = observations.wall_times_s[
        np.minimum(frames, detections["frame"] + detections["frame_count"] - 1)
    ]
    return references


def load_committed_assignment(
    observations: Observations,
    tracklets: Array,
    repository: IdentityRepository,
    day: date | None,
    continued_tracklet_ids: list[int],
) -> tuple[Assignment, dict[int, int]]:
    """Load what has been committed about a day's tracklets.

    A tracklet may have been committed under another date, if a start time or the time zone has since been corrected.

    Args:
        observations: The day's frames and detections.
        tracklets: Rows of `TRACKLET_DTYPE`, in order of start time.
        repository: The committed days.
        day: The date, or None for undated video.
        continued_tracklet_ids: Tracklets that continue from the previous day. Other days' rows for them are ignored,
            since the beam search knows their pigs from the gallery.

    Returns:
        A row for each of `tracklets`, unassigned if it is new, and the batch in which each pig got its ID.
    """
    tracklet_ids = tracklets["tracklet_id"]
    namespaces = set((tracklet_ids // ID_NAMESPACE_SIZE).tolist())
    new_tracklet_ids = tracklet_ids[~np.isin(tracklet_ids, continued_tracklet_ids)]
    parts, batch_ids = [_get_online_assignment(observations)], dict[int, int]()
    for header in sorted(repository.days.values(), key=lambda header: (header.day == day, header.revision)):
        if header.day != day and namespaces.isdisjoint(header.id_namespaces):
            continue
        batch_ids |= header.batch_id_by_pig
        if header.gallery.is_first_batch:  # These pigs replaced no others, so they outlast their batch's event.
            batch_ids |= dict.fromkeys(header.gallery.batch_pig_ids, FIRST_BATCH_ID)
        first_id, last_id = header.tracklet_id_range
        may_overlap = ((new_tracklet_ids >= first_id) & (new_tracklet_ids <= last_id)).any()
        if header.day == day and (tables := repository.load_tables(day)):
            matched = _match_reprocessed_tracklets(observations, tracklets, tables.assignment, tables.reference_boxes)
            parts = [matched, *parts, tables.assignment]
        elif may_overlap and (tables := repository.load_tables(header.day)):
            parts.append(tables.assignment[np.isin(tables.assignment.tracklet_ids, new_tracklet_ids)])
    return reindex_assignment(Assignment.merge_parts(parts), tracklet_ids), batch_ids


def _get_online_assignment(observations: Observations) -> Assignment:
    """Return the pig IDs that a `Bridge` assigned. Tracklets that it labelled as clutter are left out."""
    online_rows = observations.online_assignments[observations.online_assignments["pig_id"] != CLUTTER_ID]
    layer = create_unassigned(len(online_rows))
    for name in ASSIGNMENT_DTYPE.names or ():
        layer[name] = online_rows[name]
    return Assignment.from_single_layer(online_rows["tracklet_id"], layer)


def reindex_assignment(assignment: Assignment, tracklet_ids: Array) -> Assignment:
    """Look up tracklets in an assignment.

    Args:
        assignment: Must be sorted by tracklet ID.
        tracklet_ids: The IDs to look up, in any order.

    Returns:
        A row for each of `tracklet_ids`, unassigned where `assignment` has none.
    """
    reindexed = Assignment.from_single_layer(tracklet_ids, create_unassigned(len(tracklet_ids)))
    if len(assignment.tracklet_ids):
        rows = np.minimum(np.searchsorted(assignment.tracklet_ids, tracklet_ids), len(assignment.tracklet_ids) - 1)
        is_present = assignment.tracklet_ids[rows] == tracklet_ids
        for target_layer, source_layer in zip(reindexed.layers, assignment.layers, strict=True):
            target_layer[is_present] = source_layer[rows[is_present]]
    return reindexed


def _match_reprocessed_tracklets(
    observations: Observations, tracklets: Array, committed: Assignment, references: Array
) -> Assignment:
    """Give each tracklet the majority pig of the reference boxes that it overlaps, from tracklets since deleted."""
    references = references[~np.isin(references["tracklet_id"], observations.tracklet_ids)]
    frames = observations.find_nearest_frames(references["time_s"])
    has_video = np.abs(observations.wall_times_s[frames] - references["time_s"]) <= MAX_FRAME_GAP_S / 2
    references, frames = references[has_video], frames[has_video]
    order = np.argsort(frames, kind="stable")
    references, frames = references[order], frames[order]

    first_references = np.searchsorted(observations.times_s[frames], tracklets["time_s"][:, FIRST])
    counts = np.searchsorted(observations.times_s[frames], tracklets["time_s"][:, LAST], "right") - first_references
    rows = np.repeat(np.arange(len(tracklets)), counts)
    reference_rows = np.arange(len(rows)) + (first_references - (counts.cumsum() - counts))[rows]
    boxes = observations.detections["box"][
        observations.find_last_detections(tracklets["tracklet_id"][rows], frames[reference_rows])
    ]
    pairs = pd.DataFrame(
        {"tracklet": rows, "reference": reference_rows, "iou": _compute_iou(boxes, references["box"][reference_rows])}
    )
    pairs = pairs[pairs["iou"] >= _MIN_MATCH_IOU].sort_values("iou", ascending=False, kind="stable")
    pairs = pairs.drop_duplicates("reference")
    pairs["row"] = np.searchsorted(committed.tracklet_ids, references["tracklet_id"][pairs["reference"]])
    pairs["pig_id"] = committed.corrected["pig_id"][pairs["row"]]
    pairs["votes"] = pairs.groupby(["tracklet", "pig_id"])["iou"].transform("sum")
    pairs = pairs[
        (pairs["votes"] > _MIN_VOTE_FRACTION * pairs.groupby("tracklet")["iou"].transform("sum"))
        & (pairs["pig_id"] > 0)
    ]
    pairs = _drop_conflicting_matches(pairs.drop_duplicates("tracklet"), tracklets)
    matched = committed[pairs["row"].to_numpy()]
    matched.tracklet_ids = tracklets["tracklet_id"][pairs["tracklet"].to_numpy()]
    logger.debug("%d reprocessed tracklets inherit a pig ID from %d reference boxes", len(pairs), len(references))
    return matched


def _drop_conflicting_matches(pairs: pd.DataFrame, tracklets: Array) -> pd.DataFrame:
    """Keep the match with more votes where two simultaneous tracklets would get the same pig."""
    kept: list[tuple[int, int, float, float]] = []  # index in `pairs`, pig ID, end time, votes
    for index, row, pig_id, votes in pairs.sort_values(["pig_id", "tracklet"])[
        ["tracklet", "pig_id", "votes"]
    ].itertuples():
        start_s, end_s = tracklets["time_s"][row]
        if kept and kept[-1][1] == pig_id and kept[-1][2] - start_s > MAX_FRAME_GAP_S:
            if votes <= kept[-1][3]:
                continue
            kept.pop()
        kept.append((index, pig_id, end_s, votes))
    return pairs.loc[[index for index, *_ in kept]]


def _compute_iou(boxes: Array, other_boxes: Array) -> Array:
    """Compute the IoU of corresponding rows."""
    intersections = (
        (np.minimum(boxes[:, 2:], other_boxes[:, 2:]) - np.maximum(boxes[:, :2], other_boxes[:, :2]))
        .clip(0)
        .prod(axis=1)
    )
    area_sums = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (other_boxes[:, 2:] - other_boxes[:, :2]).prod(axis=1)
    return intersections / np.maximum(area_sums - intersections, 1e-9)
