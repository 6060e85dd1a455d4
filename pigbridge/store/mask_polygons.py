"""Loading of complete mask polygons. Only exports need them, so `Observations` does not include them."""

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.store.chunk import POLYGON_DTYPE
from pigbridge.store.observations import Observations, to_tracklet_ids
from pigbridge.store.repository import Store


def load_mask_polygons(store: Store, observations: Observations) -> Array:
    """Load the polygon vertices that belong to some observations.

    Args:
        store: The store from which `observations` were loaded.
        observations: Observations of exactly one span, at its source's frame size.

    Returns:
        Rows of `POLYGON_DTYPE`, with the tracklet IDs and frame indexes of `observations`. In the first chunk, each
        tracklet's last mask from before the first frame is included, with frame index -1.
    """
    (span,), vertex_tables = observations.spans, [np.zeros(0, POLYGON_DTYPE)]
    for chunk in store.load_chunks(span.source, span.chunk_indexes, ["frames", "polygons"]):
        vertices = chunk.optional_tables.get("polygons", vertex_tables[0]).copy()
        times_s = chunk.frames["time_s"][vertices["frame"]] + span.zero_s + span.delay_s
        last_earlier_frames = np.zeros(len(vertices), int)
        is_earlier = times_s < observations.times_s[0] - 1e-4
        for track_id in np.unique(vertices["tracklet_id"][is_earlier]):
            track_rows = is_earlier & (vertices["tracklet_id"] == track_id)
            last_earlier_frames[track_rows] = vertices["frame"][track_rows].max()
        is_selected = (times_s <= observations.times_s[-1] + 1e-4) & (
            ~is_earlier | (vertices["frame"] == last_earlier_frames)
        )
        vertices["tracklet_id"] = to_tracklet_ids(span.source, vertices["tracklet_id"])
        vertices["frame"] = np.searchsorted(observations.times_s, times_s + 1e-4) - 1
        vertex_tables.append(vertices[is_selected])
    return np.concatenate(vertex_tables)
