"""Offline copy-paste augmentation: real images in which each object is replaced by another object's cut-out.

The output is meant for trainers that do not support ignore regions, so every pasted object gets a label.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import supervision as sv
from scipy.special import softmax

from pigbridge.array_utils import Array, Image
from pigbridge.errors import InputError
from pigbridge.simulation.compositor import Canvas, Shadow, Sprite
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.labeled_image import LabeledImage
from pigbridge.training.scenes.augment import NO_CUTOUTS_MESSAGE, select_cutout_sources
from pigbridge.training.scenes.cutouts import Cutout, extract_cutouts, warp_cutout

_BACKGROUND_PROBABILITY = 0.5
_SCENE_LOG_SCALE_STD = 0.15
_OBJECT_LOG_SCALE_STD = 0.12
_OBJECT_LOG_WIDTH_STD = 0.1
_SCENE_SHIFT_STD = 0.05
"""As a fraction of the scene's size."""
_OBJECT_SHIFT_STD = 0.08
"""As a fraction of the object's size."""
_OBJECT_ROTATION_STD_RAD = 0.25
_OBJECT_BEND_STD = 0.12
_SIZE_MATCH_STD = 0.3
"""An object is replaced by cut-outs whose size differs from its size by about this fraction."""
_MAX_SHADOW_STRENGTH = 0.4
_SHADOW_BLUR_FRACTION = 0.015
_MAX_PLACEMENT_ATTEMPTS = 4
_MIN_VISIBLE_FRACTION = 0.6
_MIN_VISIBLE_AREA_PX = 12
_INPAINT_SIZE_PX = 128
_INPAINT_MARGIN_PX = 3

Rng = np.random.Generator


class _Pose(NamedTuple):
    center_px: Array
    angle_rad: float
    """Direction of the major axis, towards the thinner end, such as a snout or a stalk."""
    size_px: float
    """Square root of the area."""


_CutoutsByClass = dict[int, list[tuple[Cutout, _Pose]]]


def generate_augmented_dataset(
    dataset: Dataset,
    backgrounds: Sequence[LabeledImage],
    count: int,
    size_px: int,
    seed: int = 0,
    on_progress: Callable[[int], object] = lambda _: None,
) -> Dataset:
    """Generate images that each have the number, sizes and arrangement of the objects in one real image.

    Args:
        dataset: Real images in which every object has a mask.
        backgrounds: Images without objects. If any are given, half of the new images use one. The others use the real
            image with its objects inpainted.
        count: The number of images to generate.
        size_px: The longer side of each image.
        seed: The random seed, which is also part of the image names.
        on_progress: Called after each image with the number generated.

    Returns:
        The new images, held in memory as JPEG, with their masks.

    Raises:
        InputError: If an object has no mask, or no mask yields a usable cut-out.
    """
    dataset.require_masks()
    cutouts_by_class: _CutoutsByClass = {}
    for labeled_image in select_cutout_sources(dataset):
        for cutout in extract_cutouts(labeled_image, any_shape=True):
            cutouts_by_class.setdefault(cutout.class_id, []).append((cutout, _compute_pose(cutout.bgra[..., 3] > 127)))
    if not cutouts_by_class:
        raise InputError(NO_CUTOUTS_MESSAGE)
    rng, items = np.random.default_rng(seed), []
    for image_id in range(1, count + 1):
        source = dataset[int(rng.integers(len(dataset)))]
        use_background = len(backgrounds) and rng.random() < _BACKGROUND_PROBABILITY
        background = (
            backgrounds[int(rng.integers(len(backgrounds)))].image if use_background else _inpaint_objects(source)
        )
        scene = _replace_objects(rng, source, background, cutouts_by_class, size_px)
        items.append(DatasetItem.from_labeled_image(scene, f"pasted_{seed}_{image_id:06}.jpg", dataset.categories))
        on_progress(image_id)
    return Dataset(items)


def _replace_objects(
    rng: Rng, source: LabeledImage, background: Image, cutouts_by_class: _CutoutsByClass, size_px: int
) -> LabeledImage:
    scale = size_px / max(source.instance_map.shape)
    size = (np.array(source.instance_map.shape[::-1]) * scale).round().clip(1).astype(int)
    angle_deg, log_scale = rng.uniform(0, 360), rng.normal(0, _SCENE_LOG_SCALE_STD)
    linear = cv2.getRotationMatrix2D((0, 0), angle_deg, scale * np.exp(log_scale))[:, :2]
    linear *= (rng.choice([-1, 1]), 1)
    center = size * rng.normal(0.5, _SCENE_SHIFT_STD, 2)
    background = cv2.blur(background, (max(round(1 / scale), 1),) * 2)  # prevents moiré on slats when downscaling
    canvas = Canvas(
        cv2.warpAffine(background, _build_affine(background, linear, center), size, borderMode=cv2.BORDER_REFLECT)
    )
    layout = cv2.warpAffine(
        source.instance_map, _build_affine(source.instance_map, linear, center), size, flags=cv2.INTER_NEAREST
    )
    indices = [
        index
        for index in range(len(source.boxes))
        if source.get_class_id(index) in cutouts_by_class and (layout == index + 1).any()
    ]
    targets = [(_compute_pose(layout == index + 1), source.get_class_id(index)) for index in indices]
    shadow = Shadow(rng.uniform(0, _MAX_SHADOW_STRENGTH), _SHADOW_BLUR_FRACTION * size_px)
    full_areas_px: list[float] = []
    class_ids = []
    # Large objects are pasted first, so that they do not occlude small ones.
    for pose, class_id in sorted(targets, key=lambda target: -target[0].size_px):
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            sprite = _sample_replacement(rng, pose, cutouts_by_class[class_id], scale)
            if _is_valid_placement(canvas, full_areas_px, sprite):
                full_areas_px.append(float(sprite.alpha.sum()))
                class_ids.append(class_id)
                canvas.paste_sprite(sprite, len(full_areas_px), shadow)
                break
    boxes = np.array(
        [cv2.boundingRect((canvas.instance_map == index + 1).view(np.uint8)) for index in range(len(full_areas_px))]
    )
    return LabeledImage(canvas.to_image(), sv.xywh_to_xyxy(boxes.reshape(-1, 4)), canvas.instance_map, class_ids)


def _build_affine(image: Array, linear: Array, center_px: Array) -> Array:
    """Return the affine matrix that applies `linear` about the image centre, and maps that centre to `center_px`."""
    return np.column_stack([linear, center_px - linear @ image.shape[1::-1] / 2])


def _sample_replacement(rng: Rng, target: _Pose, cutouts: list[tuple[Cutout, _Pose]], scale: float) -> Sprite:
    """Choose a cut-out whose size, multiplied by `scale`, is near the target's, and warp it to about that pose."""
    size_errors = np.log([scale * pose.size_px / target.size_px for _, pose in cutouts]) / _SIZE_MATCH_STD
    cutout, pose = cutouts[rng.choice(len(cutouts), p=softmax(-(size_errors**2) / 2))]
    mirror_sign = rng.choice([-1, 1])
    return warp_cutout(
        cutout,
        target.center_px + rng.normal(0, _OBJECT_SHIFT_STD * target.size_px, 2),
        target.angle_rad - mirror_sign * pose.angle_rad + rng.normal(0, _OBJECT_ROTATION_STD_RAD),
        target.size_px / pose.size_px * np.exp(rng.normal(0, _OBJECT_LOG_SCALE_STD)),
        mirror_sign * np.exp(rng.normal(0, _OBJECT_LOG_WIDTH_STD)),
        rng.normal(0, _OBJECT_BEND_STD),
    )


def _is_valid_placement(canvas: Canvas, full_areas_px: list[float], sprite: Sprite) -> bool:
    """Return whether the sprite and every object already pasted would remain visible enough to label."""
    covered_px = canvas.count_occluded_pixels(sprite)
    remaining_px = np.bincount(canvas.instance_map.ravel(), minlength=len(covered_px)) - covered_px
    visible_px = np.append(remaining_px[1 : len(full_areas_px) + 1], covered_px.sum())
    required_px = np.maximum(_MIN_VISIBLE_FRACTION * np.append(full_areas_px, sprite.alpha.sum()), _MIN_VISIBLE_AREA_PX)
    return bool((visible_px >= required_px).all())


def _compute_pose(mask: Array) -> _Pose:
    points = cv2.findNonZero(mask.view(np.uint8)).reshape(-1, 2)
    offsets = points - points.mean(axis=0)
    axis = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
    x, y = axis if ((offsets @ axis) ** 3).sum() > 0 else -axis  # positive skewness points to the thinner end
    return _Pose(np.array(cv2.minAreaRect(points)[0]), float(np.arctan2(y, x)), len(points) ** 0.5)


def _inpaint_objects(source: LabeledImage) -> Image:
    """Return the image with its objects and ignore regions inpainted, at low resolution for speed."""
    height, width = source.instance_map.shape
    small_size = np.ceil(np.array([width, height]) * _INPAINT_SIZE_PX / max(height, width)).astype(int)
    mask = cv2.dilate((source.instance_map > 0).view(np.uint8) * np.uint8(255), None, iterations=_INPAINT_MARGIN_PX)
    small_image, small_mask = (cv2.resize(x, small_size, interpolation=cv2.INTER_AREA) for x in (source.image, mask))
    inpainted = cv2.resize(cv2.inpaint(small_image, small_mask, _INPAINT_MARGIN_PX, cv2.INPAINT_NS), (width, height))
    return np.where(mask[..., None] > 0, inpainted, source.image)
