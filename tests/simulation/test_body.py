"""The simulated pig's body model."""

from dataclasses import replace

import pytest

from pigbridge.simulation.body import BodyShape


def test_weight_is_proportional_to_volume():
    assert replace(BodyShape(), length_m=2.4).weight_kg == pytest.approx(8 * BodyShape().weight_kg)
    assert 1.0 < BodyShape().scale_to_weight(60).length_m < 1.25
