"""Copy-paste augmentation: groups of cut-outs pasted onto backgrounds or into labelled images.

A scene's labels are an instance map and a target table. Row `i` of the table describes instance ID `i + 1`, in the
columns named below. Unused rows are zero, and unknown values are NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy.ndimage import find_objects

from pigbridge.array_utils import Array, Image
from pigbridge.simulation.compositor import Canvas, Shadow, Sprite
from pigbridge.training.labels.labeled_image import IGNORE_ID, LabeledImage
from pigbridge.training.scenes import backgrounds, camera_effects
from pigbridge.training.scenes.coat_augmentation import CoatStyle
from pigbridge.training.scenes.cutouts import RENDERED_LENGTH_PX, Cutout, warp_cutout
from pigbridge.training.scenes.oblique_layout import ObliqueLayout, ViewpointIndex

MAX_PIGS = 48
BOX = slice(0, 4)
"""Target columns of the xyxy box, in pixels."""
CENTER = slice(4, 6)
"""Target columns of the mask's centroid, or of the box's centre for a box-only label."""
COVARIANCE = slice(6, 9)
"""Target columns of the mask's second central moments xx, xy and yy. NaN for a box-only label."""
VISIBLE_FRACTION = 9
"""Target column of the fraction of the body that is not occluded."""
_MIN_VISIBLE_FRACTION = 0.2
_OBLIQUE_PROBABILITY = 0.38
_LONG_SHADOW_PROBABILITY = 0.5
"""In oblique scenes. Such shadows fall well away from the pigs, and resemble dark pigs."""

Rng = np.random.Generator


@dataclass
class SceneAssets:
    """The source data and distribution of composed scenes.

    Attributes:
        labeled_images: Real images from which scenes are cropped.
        real_cutouts: One list for each data source. A source's probability is proportional to the square root of its
            length.
        rendered_cutouts: Cut-outs of synthetic pigs.
        textures: If given, backgrounds and distractors are generated and coats are augmented, so that the scenes
            generalise to any farm.
        backgrounds: Images without objects, used if there are no textures.
        real_image_probability: The probability that a scene starts from a labelled image, not from a background.
        length_px: The median object length in scenes.
        log_length_std: The standard deviation of the logarithm of that length between scenes.
        source_length_px: The typical object length in the source images. If given, cut-outs and backgrounds keep
            their sizes relative to it.
    """

    labeled_images: Sequence[LabeledImage]
    real_cutouts: Sequence[Sequence[Cutout]] = ()
    rendered_cutouts: Sequence[Cutout] = ()
    textures: Sequence[Image] = ()
    backgrounds: Sequence[LabeledImage] = ()
    real_image_probability: float = 0.15
    length_px: float = 108
    log_length_std: float = 0.42
    source_length_px: float | None = None


@dataclass
class _Scene:
    canvas: Canvas
    length_px: float
    full_areas_px: list[float] = field(default_factory=list)
    """Each instance's area before cropping and occlusion in this scene."""
    source_instance_count: int = 0
    """The number of leading instances that came with the source image, in which their occlusion is unknown."""
    box_only_labels: dict[int, Array] = field(default_factory=dict)
    """The boxes of the instances that have no mask, by row."""

    def add_instance(self, sprite: Sprite, shadow: Shadow) -> None:
        self.full_areas_px.append(float(sprite.alpha.sum()))
        self.canvas.paste_sprite(sprite, len(self.full_areas_px), shadow)


class SceneComposer:
    """A generator of random square training scenes.

    Args:
        assets: What the scenes are composed from.
        size_px: The side of each scene.
        seed: The random seed, which determines the sequence of scenes.
    """

    def __init__(self, assets: SceneAssets, size_px: int, seed: int) -> None:
        self._assets, self._size_px, self._rng = assets, size_px, np.random.default_rng(seed)
        self._background_cache: list[Array] = []
        self._viewpoints = ViewpointIndex(assets.rendered_cutouts)
        weights = np.sqrt([len(source) for source in assets.real_cutouts])
        self._source_probabilities = weights / weights.sum()

    def compose_scene(self) -> tuple[Image, Array, Array]:
        """Compose the next scene.

        Returns:
            The BGR image, shape (S, S, 3); its instance map, shape (S, S); and its target table, shape (MAX_PIGS, 10).
        """
        rng, assets = self._rng, self._assets
        log_scale = rng.normal(0, assets.log_length_std)
        length_px = float(np.clip(assets.length_px * np.exp(log_scale), 0.32 * assets.length_px, 1.1 * self._size_px))
        is_oblique = False
        if rng.random() < assets.real_image_probability:
            scene = self._crop_random_image(assets.labeled_images, length_px)
            pig_count = rng.integers(1, 7) if rng.random() < 0.45 and not scene.box_only_labels else 0
        else:
            if assets.textures:
                scene = _Scene(Canvas(self._sample_background()), length_px)
            else:
                scene = self._crop_random_image(assets.backgrounds, length_px)
            is_oblique = bool(assets.rendered_cutouts) and rng.random() < _OBLIQUE_PROBABILITY
            capacity = (5.0 if is_oblique else 3.2) * (self._size_px / length_px) ** 2
            pig_count = 0 if rng.random() < 0.06 else int(np.clip(capacity * rng.uniform(0.1, 0.9), 2, 30))
        if is_oblique:
            self._add_oblique_pigs(scene, int(pig_count))
        elif assets.rendered_cutouts or assets.real_cutouts:
            self._add_top_down_pigs(scene, min(int(pig_count), MAX_PIGS - len(scene.full_areas_px)))
        if scene.box_only_labels or not assets.textures:
            return scene.canvas.to_image(), scene.canvas.instance_map, _compute_targets(scene)
        if rng.random() < 0.2:
            distractor = backgrounds.generate_distractor(rng, self._size_px, assets.textures)
            scene.canvas.paste_sprite(distractor, 0, Shadow(rng.uniform(0, 0.5)))
        if rng.random() < 0.07:
            scene.canvas.paste_sprite(
                backgrounds.generate_panel(rng, self._size_px, max_width_fraction=0.06), 0, Shadow(rng.uniform(0, 0.5))
            )
        if rng.random() < 0.25:
            scene.canvas.paste_sprite(
                backgrounds.generate_bars(rng, self._size_px, max_count=int(rng.choice([5, 5, 14]))), None
            )
        if rng.random() < 0.2:
            scene.canvas.colour *= camera_effects.generate_shadow_map(rng, self._size_px)[..., None]
        if rng.random() < 0.1:
            _draw_padding(rng, scene.canvas)
        return (
            camera_effects.apply_camera_effects(rng, scene.canvas.to_image()),
            scene.canvas.instance_map,
            _compute_targets(scene),
        )

    def _sample_background(self) -> Array:
        # A background costs more to generate than the pigs on it, so each is reused for a few scenes, rotated.
        if not self._background_cache or self._rng.random() < 0.3:
            self._background_cache = [
                *self._background_cache[-63:],
                backgrounds.generate_background(self._rng, self._size_px, self._assets.textures),
            ]
        background = self._background_cache[int(self._rng.integers(len(self._background_cache)))]
        return np.ascontiguousarray(np.rot90(background, int(self._rng.integers(4))))

    def _crop_random_image(self, labeled_images: Sequence[LabeledImage], length_px: float) -> _Scene:
        """Start a scene from a random affine crop of one image, scaled so that its objects are about `length_px`."""
        rng, size = self._rng, (self._size_px, self._size_px)
        source = labeled_images[int(rng.integers(len(labeled_images)))]
        boxes = source.boxes
        areas_px = np.bincount(source.instance_map.ravel(), minlength=256)[1 : len(boxes) + 1]
        height, width = source.instance_map.shape
        center, scale = rng.uniform(0.1, 0.9, 2) * (width, height), self._size_px / min(height, width)
        if len(boxes) or self._assets.source_length_px:
            scale = max(length_px / (self._assets.source_length_px or compute_median_diagonal_px(boxes)), 0.2 * scale)
        if len(boxes) and rng.random() < 0.5:
            center = (center + boxes[int(rng.integers(len(boxes)))].reshape(2, 2).sum(axis=0)) / 3
        # A box without a mask stays tight only under rotations by multiples of 90 degrees.
        use_any_angle = areas_px.all() and self._assets.real_cutouts and rng.random() < 0.5
        angle_deg = rng.uniform(0, 360) if use_any_angle else 90 * rng.integers(4)
        linear = cv2.getRotationMatrix2D((0, 0), float(angle_deg), scale)[:, :2]
        linear *= (rng.choice([-1, 1]), np.exp(rng.normal(0, 0.12)))
        translation = self._size_px / 2 - linear @ center
        matrix = np.column_stack([linear, translation + linear.sum(axis=1) / 2 - 0.5])
        image = cv2.blur(source.image, (3, 3)) if scale < 0.45 else source.image
        border = cv2.BORDER_CONSTANT if len(boxes) or source.instance_map.any() else cv2.BORDER_REFLECT
        image = cv2.warpAffine(image, matrix, size, borderMode=border, borderValue=[float(rng.choice([0, 114]))] * 3)
        instance_map = cv2.warpAffine(source.instance_map, matrix, size, flags=cv2.INTER_NEAREST)

        warped_boxes = np.sort(boxes.reshape(-1, 2, 2) @ linear.T + translation, axis=1)
        clipped_boxes = warped_boxes.clip(0, self._size_px)
        visibility = np.ptp(clipped_boxes, axis=1).prod(axis=1) / (np.ptp(warped_boxes, axis=1).prod(axis=1) + 1e-6)
        kept_indices = np.flatnonzero(visibility > np.where(areas_px, 0, 0.3))[:MAX_PIGS]
        id_lookup = np.full(256, IGNORE_ID, np.uint8)
        id_lookup[0], id_lookup[kept_indices + 1] = 0, np.arange(1, len(kept_indices) + 1)
        instance_map = id_lookup[instance_map]
        for left, top, right, bottom in np.delete(clipped_boxes, kept_indices, axis=0).reshape(-1, 4).astype(int):
            region = instance_map[top:bottom, left:right]
            region[region == 0] = IGNORE_ID
        box_only_labels = {
            row: clipped_boxes[index].ravel() for row, index in enumerate(kept_indices) if not areas_px[index]
        }
        return _Scene(
            Canvas(image, instance_map),
            length_px,
            list(areas_px[kept_indices] * scale**2),
            len(kept_indices),
            box_only_labels,
        )

    def _add_top_down_pigs(self, scene: _Scene, count: int) -> None:
        """Paste similar-looking pigs side by side or piled up, which are the hard cases for instance segmentation."""
        rng, assets = self._rng, self._assets
        coat_style = CoatStyle.sample_random(rng, assets.textures) if assets.textures else None
        rendered_probability, crowding = rng.choice([0, 0.4, 1], p=[0.28, 0.4, 0.32]), rng.uniform(0.3, 1)
        slim_widening, scale_gradient = rng.uniform(0.95, 1.45) if coat_style else 1, rng.normal(0, 0.25, 2)
        shadow = _sample_shadow(rng, scene.length_px)
        placements: list[tuple[Array, float, float]] = []
        for _ in range(count):
            is_rendered = bool(assets.rendered_cutouts) and (
                rng.random() < rendered_probability or not assets.real_cutouts
            )
            cutout = self._sample_cutout(is_rendered)
            center, angle = self._sample_pose(placements, crowding, scene.length_px)
            length_px = scene.length_px * math.exp(rng.normal(0, 0.1) + scale_gradient @ (center / self._size_px - 0.5))
            is_slim = cutout.width_px < 0.33 * cutout.length_px and not is_rendered
            width_scale = (slim_widening if is_slim else 1) * np.exp(rng.normal(0, 0.06))
            scale = length_px / (assets.source_length_px or max(cutout.length_px, 2 * cutout.width_px))
            bend = rng.normal(0, 0.04 if is_rendered else 0.15)
            sprite = warp_cutout(cutout, center, angle, scale, width_scale * rng.choice([-1, 1]), bend)
            if not _is_valid_placement(scene, sprite, max_occlusion=0.4):
                continue
            if coat_style:
                coat_style.apply_to_sprite(rng, sprite, cutout.mean_color, length_px, is_rendered=is_rendered)
            scene.add_instance(sprite, shadow)
            placements.append((center, angle, cutout.width_px * scale * width_scale))

    def _add_oblique_pigs(self, scene: _Scene, count: int) -> None:
        """Paste pigs as a tilted camera sees them. Real cut-outs are top-down views, so they are only foreshortened."""
        rng, assets = self._rng, self._assets
        layout = ObliqueLayout(rng, self._size_px, scene.length_px)
        coat_style = CoatStyle.sample_random(rng, assets.textures)
        rendered_probability = rng.choice([0.2, 0.6, 1], p=[0.2, 0.35, 0.45]) if assets.real_cutouts else 1
        shadow = _sample_shadow(rng, scene.length_px, mean_y_offset=0.06)
        for center, length_px, heading in layout.sample_placements(count):
            if is_rendered := bool(rng.random() < rendered_probability):
                cutout = self._viewpoints.find_nearest(
                    layout.tilt, heading, standing=rng.random() < layout.standing_probability
                )
                sprite = warp_cutout(
                    cutout, center, cutout.angle, length_px / RENDERED_LENGTH_PX, rng.normal(1, 0.05), 0
                )
            else:
                cutout, (x, y) = self._sample_cutout(is_rendered), layout.project_heading(heading)
                foreshortening = max(math.hypot(x, y), 0.55)
                scale = length_px * foreshortening / max(cutout.length_px, 2 * cutout.width_px)
                width_scale = rng.uniform(0.95, 1.3) / foreshortening * rng.choice([-1, 1])
                sprite = warp_cutout(cutout, center, math.atan2(y, x), scale, width_scale, rng.normal(0, 0.12))
            if _is_valid_placement(scene, sprite, max_occlusion=0.62):
                coat_style.apply_to_sprite(rng, sprite, cutout.mean_color, length_px, is_rendered=is_rendered)
                scene.add_instance(sprite, shadow)

    def _sample_cutout(self, is_rendered: bool) -> Cutout:
        source = self._assets.rendered_cutouts
        if not is_rendered:
            source_index = self._rng.choice(len(self._source_probabilities), p=self._source_probabilities)
            source = self._assets.real_cutouts[source_index]
        return source[int(self._rng.integers(len(source)))]

    def _sample_pose(
        self, placements: list[tuple[Array, float, float]], crowding: float, length_px: float
    ) -> tuple[Array, float]:
        """Return a centre and an angle. With probability `crowding`, they are next to a pig that is already placed."""
        rng = self._rng
        if not placements or rng.random() > crowding:
            return rng.uniform(0.02, 0.98, 2) * self._size_px, rng.uniform(0, 2 * np.pi)
        center, angle, width_px = placements[-1 if rng.random() < 0.6 else rng.integers(len(placements))]
        axis = np.array([np.cos(angle), np.sin(angle)])
        if rng.random() < 0.7:
            lateral_offset = np.array([-axis[1], axis[0]]) * width_px * rng.uniform(0.6, 1.1) * rng.choice([-1, 1])
            angle_offset = rng.normal(0, 0.2) + np.pi * (rng.random() < 0.35)
            return center + lateral_offset + axis * length_px * rng.normal(0, 0.17), angle + angle_offset
        bearing, angle = rng.uniform(0, 2 * np.pi, 2)
        return center + np.array([np.cos(bearing), np.sin(bearing)]) * length_px * rng.uniform(0.35, 0.85), angle


def compute_median_diagonal_px(boxes: Array) -> float:
    """Return the median diagonal of xyxy boxes, as an estimate of object length."""
    return float(np.median(np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T)))


def _draw_padding(rng: Rng, canvas: Canvas) -> None:
    """Draw the grey strip that pads a frame to the network's input size at inference."""
    strip = (slice(-int(rng.integers(2, 32)), None), slice(None))[:: rng.choice([-1, 1])]
    canvas.colour[strip], canvas.instance_map[strip] = 114, 0


def _sample_shadow(rng: Rng, length_px: float, mean_y_offset: float = 0.0) -> Shadow:
    """Sample a shadow that falls `mean_y_offset` body lengths down the image on average."""
    offset_std = 0.12 if mean_y_offset and rng.random() < _LONG_SHADOW_PROBABILITY else 0.03
    x, y = (rng.normal((0, mean_y_offset), offset_std) * length_px).astype(int).tolist()
    return Shadow(rng.uniform(0, 0.85), length_px * rng.uniform(0.015, 0.08), (x, y))


def _is_valid_placement(scene: _Scene, sprite: Sprite, max_occlusion: float) -> bool:
    """Return whether enough of the sprite is in the image, and it covers under `max_occlusion` of any instance."""
    covered_px = scene.canvas.count_occluded_pixels(sprite)
    occlusions = covered_px[1 : len(scene.full_areas_px) + 1] / (np.array(scene.full_areas_px) + 1)
    is_visible = covered_px.sum() > _MIN_VISIBLE_FRACTION * sprite.alpha.sum()
    return bool(is_visible and occlusions.max(initial=0) < max_occlusion and occlusions.sum() < 1.6 * max_occlusion)


def _compute_targets(scene: _Scene) -> Array:
    """Measure the visible part of each instance. Barely visible ones become ignore regions in the instance map."""
    instance_map = scene.canvas.instance_map
    targets = np.zeros((MAX_PIGS, VISIBLE_FRACTION + 1), np.float32)
    regions = find_objects(instance_map, max_label=len(scene.full_areas_px)) if scene.full_areas_px else []
    for index, region in enumerate(regions):
        if region is None:
            continue
        mask = instance_map[region] == index + 1
        moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
        area = moments["m00"]
        if area < max(_MIN_VISIBLE_FRACTION * scene.full_areas_px[index], 30):
            instance_map[region][mask] = IGNORE_ID
            continue
        rows, columns = region
        targets[index, BOX] = columns.start, rows.start, columns.stop, rows.stop
        targets[index, CENTER] = columns.start + moments["m10"] / area + 0.5, rows.start + moments["m01"] / area + 0.5
        targets[index, COVARIANCE] = moments["mu20"] / area, moments["mu11"] / area, moments["mu02"] / area
        targets[index, VISIBLE_FRACTION] = (
            min(area / scene.full_areas_px[index], 1) if index >= scene.source_instance_count else np.nan
        )
    for index, box in scene.box_only_labels.items():
        targets[index] = np.nan
        targets[index, BOX], targets[index, CENTER] = box, (box[:2] + box[2:]) / 2
    return targets
