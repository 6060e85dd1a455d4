"""Cut-outs for copy-paste augmentation: extraction from labelled images, synthetic rendering, and warping."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.ndimage import find_objects

from pigbridge.array_utils import Array
from pigbridge.simulation import textures
from pigbridge.simulation.body import BodyShape, Pose, Posture, build_body_surface
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.compositor import Sprite
from pigbridge.simulation.raster import Light, render_sprite
from pigbridge.training.labels.labeled_image import LabeledImage

RENDERED_LENGTH_PX = 176
_POSTURE_PROBABILITIES: dict[Posture, float] = {"standing": 0.42, "belly": 0.22, "side": 0.31, "sitting": 0.05}


@dataclass(frozen=True)
class Cutout:
    """An object with an alpha channel, rotated so that its major axis lies along x.

    The pose attributes are known only for rendered pigs, and are NaN otherwise.

    Attributes:
        bgra: The pixels, shape (H, W, 4).
        length_px: The extent along the major axis.
        width_px: The width, estimated from the area and the length.
        mean_color: The mean BGR colour inside the mask.
        standing: 1 if the pig is standing, otherwise 0.
        on_side: 1 if the pig lies on its side, otherwise 0.
        view_tilt_sine: The sine of the angle between the line of sight and the vertical.
        facing: +1 if the head points to +x, -1 if to -x.
        heading: The direction of the body on the floor, in radians.
        angle: The rotation, in radians, that restores the orientation in the camera image.
        class_id: The object's class.
    """

    bgra: Array
    length_px: float
    width_px: float
    mean_color: Array
    standing: float = np.nan
    on_side: float = np.nan
    view_tilt_sine: float = np.nan
    facing: float = np.nan
    heading: float = np.nan
    angle: float = np.nan
    class_id: int = 0


def extract_cutouts(labeled_image: LabeledImage, *, any_shape: bool = False) -> list[Cutout]:
    """Cut out the masked objects that do not touch the image border.

    Args:
        labeled_image: The source image.
        any_shape: If False, keep only large, connected and nearly convex masks, which indicate unoccluded pigs.

    Returns:
        The cut-outs, in instance order.
    """
    cutouts = []
    instance_map, instance_count = labeled_image.instance_map, len(labeled_image.boxes)
    for index, region in enumerate(find_objects(instance_map, max_label=instance_count) if instance_count else []):
        if region is None or any(
            span.start < 3 or span.stop > size - 3 for span, size in zip(region, instance_map.shape, strict=True)
        ):
            continue
        region = tuple(slice(span.start - 3, span.stop + 3) for span in region)
        mask = (instance_map[region] == index + 1).astype(np.uint8)
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        is_complete = len(contours) == 1 and mask.sum() >= max(0.66 * cv2.contourArea(cv2.convexHull(contours[0])), 400)
        if is_complete or (any_shape and cv2.erode(mask, None).sum() > 20):
            aligned = _align_to_x_axis(labeled_image.image[region], mask.astype(np.float32))
            cutouts.append(Cutout(*aligned[:4], class_id=labeled_image.get_class_id(index)))
    return cutouts


def render_cutout(seed: int) -> Cutout:
    """Render a random pig in a random posture, from a viewpoint between top-down and side-on."""
    rng = np.random.default_rng(seed)
    posture_index = rng.choice(len(_POSTURE_PROBABILITIES), p=list(_POSTURE_PROBABILITIES.values()))
    posture = list(_POSTURE_PROBABILITIES)[posture_index]
    bend, head_yaw = rng.normal(0, (0.45, 0.35))
    heading, gait_phase = rng.uniform(0, 2 * np.pi, 2)
    head_pitch = rng.uniform(0, 0.9 if posture == "standing" else 0.35)
    pose = Pose(0, 0, heading, posture, bend, head_yaw, head_pitch, gait_phase)
    tilt_deg = rng.uniform(28, 78) if rng.random() < 0.5 else min(abs(rng.normal(0, 22)), 60)
    distance_m = rng.uniform(1.5, 4.5)
    sin, cos = np.sin(np.radians(tilt_deg)), np.cos(np.radians(tilt_deg))
    body = BodyShape.sample_random(rng, spread=3.5)
    body = replace(body, ear=body.ear * rng.uniform(0.85, 1.45), leg=body.leg * rng.uniform(0.85, 1.3))
    width_scale = rng.uniform(0.95, 1.22)
    body = replace(body, half_width=body.half_width * width_scale, half_depth=body.half_depth * width_scale**0.7)
    focal_px = RENDERED_LENGTH_PX * distance_m / body.length_m
    camera = Camera((0, 0), (0, distance_m * sin, 0.3 + distance_m * cos), focal_px, tilt_deg)
    coat = _add_skin_details(rng, textures.generate_plain_skin(rng, textures.PINK))
    if rng.random() < 0.2:
        coat = textures.add_spray_marks(rng, coat)
    light_std = rng.choice([0.35, 0.8], p=[0.7, 0.3])
    light_direction = (rng.normal(0, light_std), rng.normal(-1.3 * sin * rng.random(), light_std), 1.0)
    light = Light(light_direction, rng.uniform(0.12, 0.75), rng.random() * 0.12)
    sprite = render_sprite(build_body_surface(body, pose), coat, camera, light)
    shading = 1 + rng.uniform(0, 0.035) * textures.generate_noise(rng, sprite.alpha.shape, rng.uniform(3, 12))  # hair
    muscle_relief = cv2.GaussianBlur(textures.generate_noise(rng, shading.shape, 28, 2), (0, 0), 4)
    shading += rng.uniform(0, 0.9) * np.gradient(muscle_relief, axis=rng.integers(2))
    trunk = cv2.morphologyEx(sprite.alpha, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (21, 21)))
    limbs = cv2.GaussianBlur(sprite.alpha - trunk, (0, 0), 2.5)[..., None]
    dirt = limbs * rng.uniform(0, 0.6) * (1, rng.uniform(0.85, 1.1), rng.uniform(0.4, 1))
    bgra, length_px, width_px, mean_color, axis = _align_to_x_axis(
        sprite.colour * shading[..., None] * (1 - dirt), sprite.alpha
    )
    facing = np.sign(axis @ (np.cos(heading), np.sin(heading) * cos))
    attributes = posture == "standing", posture == "side", sin, facing, heading, np.arctan2(axis[1], axis[0])
    return Cutout(bgra, length_px, width_px, mean_color, *attributes)


def _add_skin_details(rng: np.random.Generator, coat: Array) -> Array:
    """Add eyes, a line along the spine, folds at the neck and flanks, and a shaded or dirty underside."""
    # Texture coordinates: u runs from rump (0) to snout (1), and v around the body, with the spine at 0.
    u, v = np.meshgrid(np.linspace(0, 1, coat.shape[0]), np.linspace(-1, 1, coat.shape[1]), indexing="ij")
    noise = textures.generate_noise(rng, coat.shape, rng.uniform(8, 30), 4)
    darkening = rng.uniform(0.3, 0.8) * np.exp(-(((u - 0.905) / 0.009) ** 2) - ((np.abs(v) - 0.27) / 0.05) ** 2)
    darkening += rng.normal(0.03, 0.06) * np.exp(-((v / rng.uniform(0.02, 0.08)) ** 2)) * (u < 0.8)
    for fold_u in (*rng.uniform(0.72, 0.85, 3), rng.normal(0.26, 0.02), rng.normal(0.58, 0.02)):
        fold = np.exp(-(((u - fold_u + 0.008 * noise) / rng.uniform(0.005, 0.02)) ** 2))
        darkening += rng.uniform(0, 0.25) * fold * np.minimum(np.abs(v) * 2 + (fold_u > 0.7), 1)
    underside = np.clip((np.abs(v) - rng.uniform(0.25, 0.7) + rng.uniform(0, 0.2) * noise) * 2.5, 0, 1)
    darkening += rng.uniform(0, 0.8) ** 2 * underside
    return (coat * (1 - darkening.clip(max=0.85))[..., None]).astype(np.float32)


def warp_cutout(
    cutout: Cutout, center_px: Array, angle: float, scale: float, width_scale: float, bend: float
) -> Sprite:
    """Rotate, scale and bend a cut-out, and position it in a scene.

    Args:
        cutout: The object.
        center_px: The position of its centre in the scene.
        angle: The direction of its major axis, in radians.
        scale: The uniform scale factor.
        width_scale: A further factor across the major axis. A negative value mirrors the object about that axis.
        bend: The coefficient of a parabolic bend of the major axis. 0 is straight.

    Returns:
        A sprite cropped to its non-transparent pixels.
    """
    source = cutout.bgra
    if scale < 0.6:
        source, scale = cv2.pyrDown(source), scale * 2
    height, width = source.shape[:2]
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    half_length_px = width * scale / 2
    half_width_px = height * scale * abs(width_scale) / 2 + abs(bend) * width * scale / 3
    half_extent = np.array(
        [abs(cos) * half_length_px + abs(sin) * half_width_px, abs(sin) * half_length_px + abs(cos) * half_width_px]
    )
    left, top = np.floor(center_px - half_extent).astype(int)
    right, bottom = np.ceil(center_px + half_extent).astype(int)
    x = (np.arange(left, right, dtype=np.float32) - float(center_px[0]))[None] / float(scale)
    y = (np.arange(top, bottom, dtype=np.float32) - float(center_px[1]))[:, None] / float(scale)
    source_x = x * cos + y * sin
    source_y = (y * cos - x * sin - float(bend) * (source_x**2 / width - width / 12)) / float(width_scale)
    warped = cv2.remap(source, source_x + width / 2, source_y + height / 2, cv2.INTER_LINEAR)
    x0, y0, w, h = cv2.boundingRect(np.ascontiguousarray(warped[..., 3]))
    warped = warped[y0 : y0 + max(h, 1), x0 : x0 + max(w, 1)]
    alpha = warped[..., 3].astype(np.float32) / 255
    return Sprite(cv2.cvtColor(warped, cv2.COLOR_BGRA2BGR).astype(np.float32), alpha, left + x0, top + y0)


def _align_to_x_axis(color: Array, alpha: Array) -> tuple[Array, float, float, Array, Array]:
    """Return the rotated BGRA crop, its length, width and mean colour, and the original direction of its major axis."""
    moments = cv2.moments(alpha)
    angle = 0.5 * np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = np.argwhere(alpha > 0.5)[:, ::-1] @ rotation.T
    min_xy, max_xy = points.min(axis=0) - 4, points.max(axis=0) + 4
    matrix, size = np.column_stack([rotation, -min_xy]), np.ceil(max_xy - min_xy).astype(int)
    color = cv2.warpAffine(color.astype(np.float32), matrix, size)
    alpha = cv2.GaussianBlur(cv2.warpAffine(alpha, matrix, size), (0, 0), 0.7)
    # Extrapolate the interior colours outwards, so that no fringe of the original background is pasted.
    interior = cv2.erode((alpha > 0.5).astype(np.float32), np.ones((3, 3), np.uint8))
    weight = cv2.GaussianBlur(interior, (0, 0), 1.5)[..., None]
    extrapolated = (cv2.GaussianBlur(color * interior[..., None], (0, 0), 1.5) + 1e-3 * color) / (weight + 1e-3)
    bgr = np.where(interior[..., None] > 0, color, extrapolated)
    bgra = np.dstack([bgr, alpha * 255]).clip(0, 255).astype(np.uint8)
    length_px = float(size[0] - 8)
    return bgra, length_px, 1.2 * float(alpha.sum()) / length_px, color[alpha > 0.5].mean(axis=0), rotation[0]
