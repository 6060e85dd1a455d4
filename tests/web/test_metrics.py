"""The Prometheus endpoint."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pigbridge.health.episodes import OK
from pigbridge.reports.pen_summary import PenSummary
from pigbridge.store.repository import Store
from tests.helpers.synthetic_store import to_unix_s
from tests.helpers.web_server import WebClient


def scrape_metrics(client):
    """Return each sample's value, by metric name and `status` label."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (sample.name, sample.labels.get("status")): sample.value for family in families for sample in family.samples
    }


def test_metrics_report_pen_values_and_stale_video_is_not_ok(reported_pen, monkeypatch):
    client, store = WebClient(reported_pen.output_directory).client, Store(reported_pen.output_directory)
    PenSummary.load(store).model_copy(update={"status": OK}).save(store)
    monkeypatch.setattr("pigbridge.reports.status._STALE_AFTER_S", 1e12)
    metrics = scrape_metrics(client)
    assert metrics["pigbridge_pen_status", "ok"] == 1
    assert metrics["pigbridge_mean_weight_kilograms", None] == pytest.approx(60, abs=0.2)
    assert metrics["pigbridge_last_video_timestamp_seconds", None] == to_unix_s() + 40
    assert ("pigbridge_pigs_expected", None) not in metrics

    monkeypatch.setattr("pigbridge.reports.status._STALE_AFTER_S", -1e12)
    assert scrape_metrics(client)["pigbridge_pen_status", "ok"] == 0
    assert "No video since 08:00" in client.get("/").text
