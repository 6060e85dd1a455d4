import numpy as np

from pigbridge.api.live.refresh_policy import RefreshPolicy


def test_metrics_refresh_every_1_to_15_seconds_and_unassigned_tracklet_refreshes_ids_sooner():
    policy, metrics_times_s, id_times_s = RefreshPolicy(), [], []
    policy.start_source(0)
    for now_s in (step / 5 for step in range(900)):
        if now_s % 60 == 0:
            policy.start_chunk(now_s)
        unassigned_ids = [1] * (100 <= now_s < 100.6) + [2] * (now_s >= 122)
        ids_due, metrics_due = policy.is_id_refresh_due(now_s, unassigned_ids), policy.is_metrics_refresh_due(now_s)
        if ids_due or metrics_due:
            (metrics_times_s if metrics_due else id_times_s).append(now_s)
            policy.record_refresh(now_s, includes_metrics=metrics_due)
    assert metrics_times_s[:3] == [0, 1, 2] and np.diff(metrics_times_s).max() < 15.5 and len(metrics_times_s) < 28
    assert id_times_s[0] == 123 and len(id_times_s) < 8


def test_frames_one_minute_apart_each_refresh_metrics():
    policy = RefreshPolicy()
    policy.start_source(0)
    for now_s in (0, 60, 120):
        policy.start_chunk(now_s)
        assert policy.is_metrics_refresh_due(now_s)
        policy.record_refresh(now_s, includes_metrics=True)
