"""Selection of the tracklet associations that benefit most from manual review."""

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.assignment import MIN_LONG_TRACKLET_S
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.tracklets import FIRST
from pigbridge.measure.day_metrics import TimedPosition, UncertainAssociation
from pigbridge.store.observations import Observations

MAX_UNCERTAIN_ASSOCIATIONS = 8
_MAX_PROBABILITY = 0.8
"""An association with a lower probability than this is uncertain."""


def find_uncertain_associations(
    observations: Observations, tracklets: Array, assignment: Array, thumbnails: dict[int, bytes]
) -> list[UncertainAssociation]:
    """Find uncertain associations between consecutive long tracklets of one pig.

    Args:
        observations: The observations of one segment.
        tracklets: Their tracklet table.
        assignment: The identity assignment of each tracklet.
        thumbnails: JPEG crops by tracklet ID. A pair is skipped unless both tracklets have one to display.

    Returns:
        Up to `MAX_UNCERTAIN_ASSOCIATIONS`, in descending order of expected misassigned duration.
    """
    indices = np.flatnonzero(
        (tracklets["visible_duration_s"] >= MIN_LONG_TRACKLET_S) & (assignment["pig_id"] != CLUTTER_ID)
    )
    indices = indices[np.lexsort((tracklets["time_s"][indices, FIRST], assignment["pig_id"][indices]))]
    is_uncertain = (np.diff(assignment["pig_id"][indices]) == 0) & (
        assignment["association_confidence"][indices[1:]] < _MAX_PROBABILITY
    )
    has_thumbnail = np.isin(tracklets["tracklet_id"][indices], list(thumbnails))
    is_uncertain &= has_thumbnail[:-1] & has_thumbnail[1:]
    earlier_indices = indices[:-1][is_uncertain]
    later_indices = indices[1:][is_uncertain]
    expected_error_s = (1 - assignment["association_confidence"][later_indices]) * np.minimum(
        tracklets["visible_duration_s"][earlier_indices], tracklets["visible_duration_s"][later_indices]
    )
    associations = []
    for pair_index in np.argsort(-expected_error_s, kind="stable")[:MAX_UNCERTAIN_ASSOCIATIONS]:
        earlier_tracklet = tracklets[earlier_indices[pair_index]]
        later_tracklet = tracklets[later_indices[pair_index]]
        associations.append(
            UncertainAssociation(
                pig_id=int(assignment["pig_id"][later_indices[pair_index]]),
                probability=assignment["association_confidence"][later_indices[pair_index]],
                expected_error_s=expected_error_s[pair_index],
                earlier_position=_locate_midpoint(observations, earlier_tracklet),
                later_position=_locate_midpoint(observations, later_tracklet),
                thumbnails=(
                    thumbnails[int(earlier_tracklet["tracklet_id"])],
                    thumbnails[int(later_tracklet["tracklet_id"])],
                ),
            )
        )
    return associations


def _locate_midpoint(observations: Observations, tracklet: np.void) -> TimedPosition:
    """Locate the middle of a tracklet, away from the ambiguous overlaps at its ends.

    Returns:
        The time and position by which an identity correction refers to the tracklet. The time is a whole second if
        the tracklet contains one, because spreadsheets drop fractions of a second.
    """
    first_frame, last_frame = np.searchsorted(observations.times_s, tracklet["time_s"])
    midpoint_s = observations.wall_times_s[(first_frame + last_frame) // 2]
    candidate_times_s = np.array([np.rint(midpoint_s), round(midpoint_s, 3)])
    candidate_frames = observations.find_nearest_frames(candidate_times_s)
    choice = 0 if first_frame <= candidate_frames[0] <= last_frame else 1
    detection_index = observations.find_last_detections(
        np.array([tracklet["tracklet_id"]]), candidate_frames[[choice]]
    )[0]
    return TimedPosition(
        time_s=candidate_times_s[choice], position_px=observations.detections["centre"][detection_index].tolist()
    )
