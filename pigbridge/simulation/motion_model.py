"""The motion of simulated pigs: walking, turning, standing and lying down, with collision avoidance."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator

from pigbridge.array_utils import Array, Points
from pigbridge.simulation.body import Pose, Posture

STEP_S = 0.04
POSTURES: tuple[Posture, ...] = ("standing", "belly", "side")
_MAX_TURN_RATE_RAD_S = 2.2


@dataclass(frozen=True)
class Trajectories:
    """The states of all pigs every `STEP_S` seconds, as arrays with leading shape (steps, pigs)."""

    positions_m: Array
    """Floor coordinates, shape (steps, pigs, 2)."""
    headings: Array
    """In radians."""
    postures: Array
    """Indexes into `POSTURES`."""

    def __post_init__(self) -> None:
        steps_m = np.linalg.norm(np.diff(self.positions_m, axis=0, prepend=self.positions_m[:1]), axis=2)
        object.__setattr__(self, "_cumulative_distances_m", steps_m.cumsum(axis=0))

    def get_distance_walked_m(self, time_s: float) -> Array:
        """Look up how far each pig has walked.

        Args:
            time_s: Seconds since the simulation's start.

        Returns:
            Each pig's true path length up to `time_s`.
        """
        return self._cumulative_distances_m[self._get_step_index(time_s)]  # type: ignore[attr-defined]

    def get_pose(self, time_s: float, pig_index: int) -> Pose:
        """Return one pig's pose. A standing pig bends into its turns, moves its head, and strides as it advances."""
        step = self._get_step_index(time_s)
        (x, y), heading, posture = (
            self.positions_m[step, pig_index],
            self.headings[step, pig_index],
            POSTURES[self.postures[step, pig_index]],
        )
        if posture != "standing":
            return Pose(x, y, heading, posture, 0.3 * np.sin(5 * heading), 0, 0.1, 2.4 * pig_index)
        recent_turn = np.angle(np.exp(1j * (heading - self.headings[max(step - 8, 0), pig_index])))
        head_yaw, head_pitch = np.sin(time_s * 0.9 + 2 * pig_index), np.sin(time_s * 0.37 + pig_index)
        return Pose(
            x,
            y,
            heading,
            posture,
            0.7 * recent_turn,
            0.25 * head_yaw,
            0.35 + 0.25 * head_pitch,
            11 * self.get_distance_walked_m(time_s)[pig_index],
        )

    def _get_step_index(self, time_s: float) -> int:
        return min(round(time_s / STEP_S), len(self.positions_m) - 1)


def simulate_random_walks(
    rng: np.random.Generator,
    pig_count: int,
    duration_s: float,
    floor_m: tuple[float, float],
    resting_probability: float = 0.25,
) -> Trajectories:
    """Simulate pigs that steer towards random goals, and away from each other and from the walls.

    Args:
        rng: The source of randomness.
        pig_count: The number of pigs.
        duration_s: The time to simulate.
        floor_m: The size of the floor along x and y. Its centre is the origin.
        resting_probability: The probability that a pig lies down after a walk. At 1, all pigs lie throughout.

    Returns:
        The trajectories, from time 0.
    """
    half_extent_m = np.divide(floor_m, 2) - 0.7
    positions_m = _sample_spread_positions(rng, pig_count, half_extent_m)
    headings = rng.uniform(-np.pi, np.pi, pig_count)
    goals_m, target_speeds, speeds = positions_m.copy(), np.zeros(pig_count), np.zeros(pig_count)
    postures, action_ends_s = np.zeros(pig_count, int), np.zeros(pig_count)
    states = []
    for step in range(int(duration_s / STEP_S) + 1):
        now_s, to_goal_m = step * STEP_S, goals_m - positions_m
        has_arrived = (target_speeds > 0) & (np.linalg.norm(to_goal_m, axis=1) < 0.2)
        for pig in np.flatnonzero((action_ends_s <= now_s) | has_arrived):
            was_walking, target_speeds[pig], postures[pig] = target_speeds[pig] > 0, 0, 0
            if (was_walking or resting_probability == 1) and rng.random() < resting_probability:
                postures[pig], action_ends_s[pig] = (
                    rng.choice([1, 2]),
                    now_s + rng.uniform(8, 25) / max(1 - resting_probability, 1e-6),
                )
            elif was_walking and rng.random() < 0.5:
                action_ends_s[pig] = now_s + rng.uniform(0.5, 4)
            else:
                goals_m[pig], target_speeds[pig] = (
                    rng.uniform(-half_extent_m, half_extent_m),
                    rng.choice([0.12, 0.35, 0.6, 0.9], p=[0.2, 0.35, 0.3, 0.15]),
                )
                action_ends_s[pig] = now_s + rng.uniform(3, 9)
        forward = np.column_stack([np.cos(headings), np.sin(headings)])
        separations_m = positions_m[:, None] + 0.35 * forward[:, None] - positions_m
        distances_m = np.linalg.norm(separations_m, axis=2) + 99 * np.eye(pig_count)
        # The steering force is attraction to the goal, plus repulsion from other pigs and from the walls.
        steering = to_goal_m / (np.linalg.norm(to_goal_m, axis=1, keepdims=True) + 1e-9)
        steering += (separations_m / distances_m[..., None] * 4 * np.maximum(0.85 - distances_m, 0)[..., None]).sum(
            axis=1
        )
        steering -= 6 * np.sign(positions_m) * np.maximum(np.abs(positions_m) - half_extent_m, 0)
        heading_errors = np.angle(np.exp(1j * (np.arctan2(steering[:, 1], steering[:, 0]) - headings)))
        turn_rates = np.clip(3 * heading_errors, -_MAX_TURN_RATE_RAD_S, _MAX_TURN_RATE_RAD_S)
        headings = headings + turn_rates * STEP_S * np.minimum(target_speeds / 0.3, 1)
        speeds += (target_speeds * np.maximum(np.cos(heading_errors), 0.3) - speeds) * STEP_S / 0.25
        speeds[(postures > 0) | (speeds < 1e-4)] = 0
        positions_m = positions_m + forward * speeds[:, None] * STEP_S
        states.append((positions_m, headings, postures.copy()))
    return Trajectories(*map(np.array, zip(*states, strict=True)))


def replay_trajectories(times_s: Array, recorded_positions_m: Points, lie_after_s: float = 25.0) -> Trajectories:
    """Interpolate recorded positions, and infer headings and postures from the motion.

    Args:
        times_s: Ascending timestamps, shape (T,).
        recorded_positions_m: The pigs' centres on the floor, shape (T, pigs, 2).
        lie_after_s: The time for which a pig must be stationary before it lies down.

    Returns:
        Trajectories whose time 0 is the first timestamp.
    """
    positions_m = PchipInterpolator(times_s, recorded_positions_m)(np.arange(times_s[0], times_s[-1], STEP_S))
    velocities = np.gradient(positions_m, axis=0) / STEP_S
    heading, stationary_s = np.arange(positions_m.shape[1]) * 2.4, np.zeros(positions_m.shape[1])
    headings, postures = [], []
    for velocity_x, velocity_y in velocities.transpose(0, 2, 1):
        speed = np.hypot(velocity_x, velocity_y)
        heading_error = np.angle(np.exp(1j * (np.arctan2(velocity_y, velocity_x) - heading)))
        heading = heading + np.clip(heading_error, -1, 1) * STEP_S * _MAX_TURN_RATE_RAD_S * np.clip(
            speed / 0.25 - 0.15, 0, 1
        )
        stationary_s = np.where(speed < 0.06, stationary_s + STEP_S, 0)
        headings.append(heading)
        postures.append(np.where(stationary_s > lie_after_s, 1 + np.arange(len(heading)) % 2, 0))
    return Trajectories(positions_m, np.array(headings), np.array(postures))


def _sample_spread_positions(rng: np.random.Generator, pig_count: int, half_extent_m: Array) -> Points:
    """Draw well-separated positions by best-candidate sampling."""
    positions_m = rng.uniform(-half_extent_m, half_extent_m, (1, 2))
    for _ in range(pig_count - 1):
        candidates_m = rng.uniform(-half_extent_m, half_extent_m, (40, 2))
        clearances_m = np.linalg.norm(candidates_m[:, None] - positions_m, axis=2).min(axis=1)
        positions_m = np.vstack([positions_m, candidates_m[clearances_m.argmax()]])
    return positions_m
