import json

import numpy as np
import pandas as pd
import pytest

import pigbridge
from tests.helpers.format_archives import extract_archive

TRUE_WEIGHTS_KG = np.array([51.7, 60.9, 61.6, 65.8])
"""The weights of the simulated pigs in every batch of the archives."""


@pytest.mark.parametrize("name", ["1", "1-days"])
def test_store_opens_with_its_results_and_curve(tmp_path, name):
    expected = pd.read_csv(extract_archive(name, tmp_path) / "pigs.csv")
    old_curve_path = (tmp_path / "curve.json").rename(tmp_path / "old-curve.json")
    actual = pigbridge.report(tmp_path).pigs
    assert actual["pig_id"].tolist() == expected["pig_id"].tolist()
    assert actual["name"].fillna("").tolist() == expected["name"].astype("str").fillna("").tolist()
    for column in ("observed_s", "distance_m"):
        assert actual[column].to_numpy() == pytest.approx(expected[column].to_numpy(), rel=0.03)
    for batch_weights_kg in np.sort(actual["weight_kg"].to_numpy().reshape(-1, len(TRUE_WEIGHTS_KG))):
        assert np.abs(batch_weights_kg / TRUE_WEIGHTS_KG - 1).mean() < 0.03
    has_weight_changed = (actual["weight_kg"] / expected["weight_kg"] - 1).abs() > 0.08
    # In the archive with two batches, release 0.1.0 underestimated one of the eight pigs by 20%.
    assert has_weight_changed.sum() <= (len(actual) > len(TRUE_WEIGHTS_KG))
    pen_with_curve = pigbridge.Pen.load(tmp_path / "pen.toml").model_copy(update={"curve": old_curve_path})
    assert pigbridge.report(tmp_path, pen=pen_with_curve).pigs["weight_kg"].notna().all()


def test_migration_preserves_committed_ids_that_solver_would_not_assign(tmp_path):
    extract_archive("1-days", tmp_path)
    swapped_ids = {5: 6, 6: 5}
    for path in tmp_path.glob("store/days/2027-01-*.json"):
        day = json.loads(path.read_text())
        day["track_pigs"] = [swapped_ids.get(pig_id, pig_id) for pig_id in day["track_pigs"]]
        path.write_text(json.dumps(day))
    delivered_days = []
    with pigbridge.Bridge(tmp_path / "pen.toml", tmp_path, on_day=delivered_days.append) as bridge:
        pass
    pigbridge.export(tmp_path, "mot", tmp_path / "migrated.txt")
    expected, actual = (
        np.loadtxt(tmp_path / name, delimiter=",", usecols=range(7)) for name in ("mot.txt", "migrated.txt")
    )
    expected[:, 1] = [swapped_ids.get(pig_id, pig_id) for pig_id in expected[:, 1]]
    assert sorted(actual.tolist()) == sorted(expected.tolist())
    assert (bridge.results.pen["batch"].tolist(), delivered_days) == ([1, 1, 2, 2], [])
