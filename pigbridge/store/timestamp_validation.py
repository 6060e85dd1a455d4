"""Detection of video with an implausible date."""

import time
from collections.abc import Collection
from datetime import date
from zoneinfo import ZoneInfo

from pigbridge.store.span import Span
from pigbridge.video.start_time import to_local_date

_DAY_S = 86400.0
_MAX_CLUSTER_GAP_S = 180 * _DAY_S
"""Video this far from all other video is suspect. Lowering it would suspect a camera that was off between batches."""
_MAX_PAST_GAP_S = 365 * _DAY_S
_MAX_CLOCK_GLITCH_DAYS = 2


def find_implausibly_dated_spans(spans: list[Span], timezone: ZoneInfo, committed_days: Collection[date]) -> list[Span]:
    """Find spans that are isolated in time, and whose date is probably a clock error.

    Spans are clustered by time. A cluster is implausible if it lies far in the future, if it is short and the clock
    later returned to the previous cluster, or if it lies over a year before a last cluster with at least as many days.
    A file's start given with `--start` is always accepted, and so is a cluster that is the only one.

    Args:
        spans: The dated spans, in any order.
        timezone: The pen's time zone, which defines its days.
        committed_days: Days that have been reported. A cluster with one of these is never rejected as too old.

    Returns:
        The implausible spans, as the same objects as in `spans`.
    """
    clusters: list[list[Span]] = []
    for span in sorted(spans, key=lambda span: span.from_s):
        if not clusters or span.from_s - clusters[-1][-1].to_s > _MAX_CLUSTER_GAP_S:
            clusters.append([])
        clusters[-1].append(span)

    def collect_days(cluster: list[Span]) -> set[date]:
        return {to_local_date(span.from_s, timezone) for span in cluster}

    implausible, accepted = [], clusters[:1]
    for cluster in clusters[1:]:
        arrivals_ns = [span.source.created_ns for span in accepted[-1]]
        has_clock_returned = (
            min(arrivals_ns) < cluster[0].source.created_ns <= cluster[-1].source.created_ns < max(arrivals_ns)
        )
        if cluster[0].from_s > time.time() + _MAX_CLUSTER_GAP_S or (
            has_clock_returned and len(collect_days(cluster)) <= _MAX_CLOCK_GLITCH_DAYS
        ):
            implausible += cluster
        else:
            accepted.append(cluster)
    for cluster in accepted[:-1]:
        is_too_old = accepted[-1][0].from_s - cluster[-1].to_s > _MAX_PAST_GAP_S
        if (
            is_too_old
            and len(collect_days(cluster)) <= len(collect_days(accepted[-1]))
            and collect_days(cluster).isdisjoint(committed_days)
        ):
            implausible += cluster
    return [span for span in implausible if span.source.is_live or not span.clip.explicit_start]
