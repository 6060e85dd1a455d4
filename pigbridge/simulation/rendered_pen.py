"""A pen of pigs with known weights and trajectories, rendered through a camera with tilt and lens distortion."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import supervision as sv

from pigbridge.array_utils import Array, Image, Points
from pigbridge.simulation import textures
from pigbridge.simulation.body import BodyShape, Pose, build_body_surface
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.compositor import Canvas, Shadow, Sprite
from pigbridge.simulation.motion_model import Trajectories, simulate_random_walks
from pigbridge.simulation.raster import Light, render_sprite
from pigbridge.video.writer import write_video

_SHADOW = Shadow(0.5, 4.0, (2, 3))


@dataclass
class SimulatedPen:
    """A deterministic simulation of one pen. Pig IDs start at 1."""

    pig_count: int = 8
    duration_s: float = 20.0
    mean_weight_kg: float = 60.0
    """The mean on day 0."""
    camera: Camera = field(default_factory=Camera)
    floor_m: tuple[float, float] = (5.0, 3.0)
    """The size of the floor along x and y. Its centre is the origin."""
    resting_probability: float = 0.25
    marked: bool = False
    """Whether each pig has its own spray marks."""
    numbered: bool = False
    """Whether each pig has its ID painted on its back. This overrides `marked`."""
    noise_std: float = 2.0
    """The standard deviation of the sensor noise, in grey levels."""
    seed: int = 0
    """Determines the pigs and the floor."""
    day: int = 0
    """Each day, the same pigs are 1.5% heavier and have new trajectories."""
    scripted_trajectories: Trajectories | None = None
    """Trajectories to use instead of random walks."""
    occluder_m: tuple[float, float, float, float] | None = None
    """The left, top, right and bottom of a horizontal board at a height of 1 m, which hides the pigs under it."""

    @cached_property
    def trajectories(self) -> Trajectories:
        """The ground-truth motion of all pigs."""
        return self.scripted_trajectories or simulate_random_walks(
            np.random.default_rng([self.seed, self.day]),
            self.pig_count,
            self.duration_s,
            self.floor_m,
            self.resting_probability,
        )

    @cached_property
    def body_shapes(self) -> list[BodyShape]:
        """Each pig's body, in order of ID."""
        rng = np.random.default_rng(self.seed)
        relative_weights = np.exp(np.clip(rng.normal(0, 0.11, self.pig_count), -0.22, 0.22))
        weights_kg = relative_weights / relative_weights.mean() * self.mean_weight_kg * 1.015**self.day
        return [BodyShape.sample_random(rng).scale_to_weight(weight_kg) for weight_kg in weights_kg]

    @property
    def weights_kg(self) -> Array:
        """Each pig's ground-truth weight, in order of ID."""
        return np.array([shape.weight_kg for shape in self.body_shapes])

    def project_floor_points(self, points_m: Points, height_m: float = 0.0) -> Points:
        """Return the pixel coordinates of floor points of shape (N, 2), raised by `height_m`."""
        return self.camera.project_points(np.column_stack([points_m, np.full(len(points_m), height_m)]))[:, :2]

    def render_frame(self, time_s: float) -> tuple[Image, sv.Detections]:
        """Render one frame.

        Args:
            time_s: The time from the start of the simulation.

        Returns:
            The BGR image, and the ground-truth boxes and masks of the pigs that are more than a quarter visible, with
            their pig IDs as `tracker_id`.
        """
        canvas = Canvas(self.background_image)
        poses = [self.trajectories.get_pose(time_s, pig_index) for pig_index in range(self.pig_count)]
        far_to_near = np.argsort(
            [
                -self.camera.project_points(np.array([pose.x_m, pose.y_m, 0.4 * (pose.posture == "standing")]))[2]
                for pose in poses
            ]
        )
        for pig_index in far_to_near.tolist():
            if self._sprite_cache.get(pig_index, (None,))[0] != poses[pig_index]:
                surface = build_body_surface(self.body_shapes[pig_index], poses[pig_index])
                sprite = render_sprite(surface, self._skin_textures[pig_index], self.camera, Light())
                self._sprite_cache[pig_index] = poses[pig_index], sprite
            canvas.paste_sprite(self._sprite_cache[pig_index][1], pig_index + 1, _SHADOW)
        if self._occluder_sprite:
            canvas.paste_sprite(self._occluder_sprite, 0, _SHADOW)
        noise_offset = np.random.default_rng(round(time_s * 1000)).integers(64, size=2)
        height, width = canvas.instance_map.shape
        image = cv2.add(
            canvas.colour,
            self._sensor_noise[noise_offset[0] : noise_offset[0] + height, noise_offset[1] : noise_offset[1] + width],
            dtype=cv2.CV_8U,
        )
        sprites = {pig_index + 1: sprite for pig_index, (_, sprite) in self._sprite_cache.items()}
        return image, _build_ground_truth(canvas.instance_map, sprites)

    def render_depth_m(self, time_s: float) -> Array:
        """Return the ground-truth distance from the camera to each pig pixel at `time_s`, and NaN elsewhere."""
        image, truth = self.render_frame(time_s)
        depth_m = np.full(image.shape[:2], np.nan, np.float32)
        for mask, pig_id in zip(np.asarray(truth.mask), np.asarray(truth.tracker_id), strict=True):
            sprite, (y, x) = self._sprite_cache[pig_id - 1][1], np.nonzero(mask)
            depth_m[y, x] = np.asarray(sprite.distance_m)[y - sprite.top, x - sprite.left]
        return depth_m

    def iter_frames(self, rate_hz: float) -> Iterator[tuple[float, Image, sv.Detections]]:
        """Render the whole simulation.

        Args:
            rate_hz: The frame rate.

        Yields:
            Each frame's time in seconds, followed by its image and ground truth as in `render_frame`.
        """
        for index in range(round(self.duration_s * rate_hz)):
            yield index / rate_hz, *self.render_frame(index / rate_hz)

    def write_video(self, path: Path, rate_hz: float = 10.0) -> Path:
        """Render the whole simulation to a video file at `rate_hz` frames a second, and return `path`."""
        write_video(path, ((time_s, image) for time_s, image, _ in self.iter_frames(rate_hz)), rate_hz, crf=20)
        return path

    @cached_property
    def _sprite_cache(self) -> dict[int, tuple[Pose, Sprite]]:
        """The last rendered pose and sprite, by pig index."""
        return {}

    @cached_property
    def _skin_textures(self) -> list[Array]:
        rng = np.random.default_rng([self.seed, 1])
        skins = [
            textures.generate_plain_skin(rng, textures.PINK * np.float32(rng.uniform(0.95, 1.03)))
            for _ in range(self.pig_count)
        ]
        if self.numbered:
            return [textures.add_painted_number(rng, skin, number) for number, skin in enumerate(skins, 1)]
        return [textures.add_spray_marks(rng, skin) for skin in skins] if self.marked else skins

    @cached_property
    def _sensor_noise(self) -> Array:
        """A noise image larger than the frame, from which each frame takes a random crop."""
        width, height = self.camera.size_px
        grey = np.random.default_rng(0).normal(0, self.noise_std, (height + 64, width + 64)).astype(np.float32)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)

    @cached_property
    def background_image(self) -> Array:
        """The float32 background: stained concrete slats within plain walls."""
        rng, (width, height) = np.random.default_rng([self.seed, 2]), self.camera.size_px
        x_m, y_m = np.moveaxis(
            self.camera.unproject_to_floor(np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5), 2, 0
        )
        texture_maps = [np.asarray(axis_m * 80 + 512, np.float32) for axis_m in (x_m, y_m)]
        stains = cv2.remap(
            textures.generate_noise(rng, (1024, 1024), 70, 6),
            *texture_maps,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REFLECT,
        )
        slots = np.clip((0.1 - np.abs(y_m / 0.11 % 1 - 0.5)) * 10 + 0.5, 0, 1) * (np.abs(x_m % 1 - 0.5) < 0.44)
        outside_m = np.maximum(np.abs(x_m) - self.floor_m[0] / 2, np.abs(y_m) - self.floor_m[1] / 2)
        floor = ((1 + 0.1 * stains) * (1 - 0.7 * slots))[..., None] * np.array([92, 98, 102])
        wall_brightness = (0.65 + 0.35 * np.minimum(outside_m * 3, 1)) * (1 + 0.04 * stains)
        wall = wall_brightness[..., None] * np.array([150, 132, 110])
        background = textures.blend_colour(floor, wall, np.clip(outside_m * 150, 0, 1))
        return cv2.GaussianBlur(background, (0, 0), 0.6).astype(np.float32)

    @cached_property
    def _occluder_sprite(self) -> Sprite | None:
        if self.occluder_m is None:
            return None
        left, top, right, bottom = self.occluder_m
        corners_px = self.project_floor_points(
            np.array([(left, top), (right, top), (right, bottom), (left, bottom)]), 1.0
        ).astype(np.int32)
        x, y, width, height = cv2.boundingRect(corners_px)
        alpha = cv2.fillPoly(np.zeros((height, width), np.float32), [corners_px - (x, y)], 1.0)
        return Sprite(np.full((height, width, 3), (70, 95, 60), np.float32), alpha, x, y)


def _build_ground_truth(instance_map: Array, sprites: dict[int, Sprite]) -> sv.Detections:
    """Return the box and visible mask of each pig that is more than a quarter visible."""
    mask_crops, boxes, pig_ids = [], [], []
    for pig_id, sprite in sorted(sprites.items()):
        left, top = max(sprite.left, 0), max(sprite.top, 0)
        mask = (
            instance_map[
                top : max(sprite.top + len(sprite.alpha), 0),
                left : max(sprite.left + sprite.alpha.shape[1], 0),
            ]
            == pig_id
        )
        if np.count_nonzero(mask) > 0.25 * sprite.alpha.sum():
            x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
            mask_crops.append(mask[y : y + height, x : x + width])
            boxes.append((left + x, top + y, left + x + width, top + y + height))
            pig_ids.append(pig_id)
    xyxy = np.array(boxes, np.float32).reshape(-1, 4)
    masks = sv.CompactMask.from_crops(
        mask_crops, xyxy[:, :2].astype(np.int32), (instance_map.shape[0], instance_map.shape[1])
    )
    return sv.Detections(xyxy, mask=masks, tracker_id=np.array(pig_ids, int))
