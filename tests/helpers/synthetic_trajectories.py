"""Trajectories of synthetic pigs, which can be evaluated at any time without simulating the time before it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array, Points
from pigbridge.video.frame import Size

PathFunction = Callable[[Array], Points]
"""Maps N Unix timestamps to pixel positions of shape (N, 2)."""

_PLAN_DURATION_S = 3600
"""Waypoints are generated for intervals of this length, each from its own seed."""
_EDGE_MARGIN_PX = 70
"""The minimum distance from a waypoint to the edge of the image."""
_TURN_DURATION_S = 1.5
_FINITE_DIFFERENCE_S = 0.05


class TrajectorySamples(NamedTuple):
    """A pig's state, with one row per requested timestamp."""

    positions_px: Points
    headings: Array
    is_walking: Array


def sample_path(path: PathFunction, times_s: Array) -> TrajectorySamples:
    """Evaluate a scripted path. The heading is the direction of motion, or 0 (right) while the pig is stationary."""
    positions_px = np.asarray(path(times_s), float)
    steps_px = path(times_s + _FINITE_DIFFERENCE_S) - positions_px
    return TrajectorySamples(positions_px, np.arctan2(steps_px[:, 1], steps_px[:, 0]), steps_px.any(axis=1))


@dataclass(frozen=True)
class RandomWaypointModel:
    """Straight walks between uniformly random waypoints, with a rest before each and no collision avoidance."""

    seed: tuple[int, int]
    floor_px: Size
    speed_px_s: float
    resting_fraction: float | tuple[float, ...]
    """One fraction, or one below 1 for each hour of the day in UTC."""

    def sample_trajectory(self, times_s: Array) -> TrajectorySamples:
        """Evaluate the trajectory at these Unix timestamps."""
        samples = TrajectorySamples(np.empty((len(times_s), 2)), np.zeros(len(times_s)), np.zeros(len(times_s), bool))
        if self.speed_px_s == 0 or self.resting_fraction == 1:
            samples.positions_px[:], samples.headings[:], _ = self.sample_plan_start(0)
            return samples
        plan_indexes, offsets_s = np.divmod(times_s, _PLAN_DURATION_S)
        for plan_index in np.unique(plan_indexes):
            rows, plan = plan_indexes == plan_index, _generate_plan(self, int(plan_index))
            for axis in (0, 1):
                samples.positions_px[rows, axis] = np.interp(offsets_s[rows], plan.times_s, plan.positions_px[:, axis])
            samples.headings[rows] = np.interp(offsets_s[rows], plan.turn_times_s, plan.headings)
            samples.is_walking[rows] = np.searchsorted(plan.times_s, offsets_s[rows], "right") % 2 == 0
        return samples

    def sample_plan_start(self, plan_index: int) -> tuple[Array, float, np.random.Generator]:
        """Return the position and heading at which a plan starts and the previous one ends, and its generator."""
        rng = np.random.default_rng([*self.seed, plan_index])
        return self.sample_waypoint(rng), rng.uniform(-np.pi, np.pi), rng

    def sample_waypoint(self, rng: np.random.Generator) -> Array:
        """Draw a uniformly random position on the floor, in pixels."""
        return _EDGE_MARGIN_PX + rng.random(2) * np.subtract(self.floor_px, 2 * _EDGE_MARGIN_PX)


class _Plan(NamedTuple):
    """Knots for the linear interpolation of position and heading, timed from the start of the plan."""

    times_s: Array
    """The start, followed by each departure and arrival."""
    positions_px: Points
    turn_times_s: Array
    headings: Array


@functools.lru_cache(maxsize=512)
def _generate_plan(model: RandomWaypointModel, plan_index: int) -> _Plan:
    """Add waypoints until the path is long enough for the model's speed, which it may exceed by one walk's length."""
    start_px, start_heading, rng = model.sample_plan_start(plan_index)
    end_px, end_heading, _ = model.sample_plan_start(plan_index + 1)
    walking_s = (1 - np.resize(model.resting_fraction, 24)[plan_index % 24]) * _PLAN_DURATION_S
    waypoints_px, walked_px = [start_px], 0.0
    while walked_px + np.hypot(*(end_px - waypoints_px[-1])) < model.speed_px_s * walking_s:
        waypoints_px.append(model.sample_waypoint(rng))
        walked_px += np.hypot(*(waypoints_px[-1] - waypoints_px[-2]))
    positions_px = np.array([*waypoints_px, end_px])

    walks_px = np.diff(positions_px, axis=0)
    lengths_px = np.hypot(*walks_px.T)
    walks_s = walking_s * lengths_px / lengths_px.sum()
    rests_s = (_PLAN_DURATION_S - walking_s) * rng.dirichlet(np.ones(len(walks_s)))
    times_s = np.concatenate([[0], np.column_stack([rests_s, walks_s]).cumsum()])

    # The pig turns at each departure, and at the end of the last walk to match the next plan's initial heading.
    turns_s = np.minimum(_TURN_DURATION_S, walks_s / 3)
    departures_s = times_s[1::2]
    turn_times_s = np.append(
        np.column_stack([departures_s, departures_s + turns_s]), [_PLAN_DURATION_S - turns_s[-1], _PLAN_DURATION_S]
    )
    headings = np.unwrap([start_heading, *np.arctan2(walks_px[:, 1], walks_px[:, 0]), end_heading])
    return _Plan(times_s, positions_px.repeat(2, axis=0)[:-1], turn_times_s, headings.repeat(2)[1:-1])
