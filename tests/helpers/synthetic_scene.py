"""Synthetic replacements for the network's outputs on one frame of a `SyntheticPen`."""

import functools
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import supervision as sv
from scipy.spatial.distance import cdist

from pigbridge.array_utils import Array, Boxes, Image, Points
from pigbridge.observe.sampler import AppearanceBatch
from pigbridge.simulation import textures
from pigbridge.video.frame import Frame, Size, resize_image
from pigbridge.vision.embedding import ALIGNED_CROP_SIZE, EMBEDDING_SIZE
from pigbridge.vision.engines import CpuAllocation
from pigbridge.vision.masks import CONTOUR_POINT_COUNT, Masks, compute_mask_regions, resample_contour
from pigbridge.vision.number_ocr import BACK_CROP_BODY_LENGTH_PX, BACK_CROP_SIZE, read_painted_numbers
from pigbridge.vision.tensor_layout import EDGE_CELLS, PoseAttribute

_HALF_CONTOUR = np.array([(-50, 0), (-46, 11), (-36, 14), (20, 14), (34, 9), (50, 3)], float)
BODY_CONTOUR = resample_contour(np.vstack([_HALF_CONTOUR, _HALF_CONTOUR[::-1] * (1, -1)]), CONTOUR_POINT_COUNT)
"""The contour in pixels of a pig of size 1 that faces right."""
BODY_AREA_PX = 2400.0
UNMARKED = -1

POSE_DTYPE = np.dtype(
    [
        ("mark", "i8"),
        ("centre", "f8", 2),
        ("heading", "f8"),
        ("scale", "f8"),
        ("walking", "?"),
        ("attributes", "f4", 2),
        ("seed", "u8"),
        ("painted_number", "i8"),
        ("paint_opacity", "f8"),
    ]
)
"""One pig in one frame. `scale` multiplies `BODY_CONTOUR`, and `seed` selects its contour and embedding noise."""

_HIGH_PROBABILITY = 0.96
_LOW_PROBABILITY = 0.04
_EMBEDDING_NOISE_STD = 0.05
_CONTOUR_NOISE_PX = 0.25
_NOISE_ROW_COUNT = 4096
_TILE_PX = 40
_FLOOR_GREY_RANGE = (60, 170)
_FLOOR_TINT_BGR = np.array([0, 5, 15], np.uint8)
_SKIN_BGR = (170, 180, 225)
_FOREGROUND_LOGIT = 8.0
_NUMBER_HEIGHT_PX = 20


@dataclass(frozen=True)
class SyntheticMasks(Masks):
    """Masks computed from poses, so `logits` is empty. They are amodal: each covers the body even where occluded."""

    poses: Array

    @classmethod
    def concatenate(cls, parts: list[Self]) -> "SyntheticMasks":  # type: ignore[override]
        masks = Masks.concatenate([*parts])
        poses = np.frombuffer(b"".join(part.poses.tobytes() for part in parts), POSE_DTYPE)
        return cls(masks.frame_size, masks.regions, masks.logits, masks.attributes, poses)

    def __getitem__(self, rows: Array | slice) -> "SyntheticMasks":
        return SyntheticMasks(
            self.frame_size, self.regions[rows], self.logits[rows], self.attributes[rows], self.poses[rows]
        )

    def compute_areas_and_centers(self) -> tuple[Array, Points]:
        return BODY_AREA_PX * self.poses["scale"] ** 2, self.poses["centre"]

    def extract_contour(self, row: int) -> Points:
        pose = self.poses[row]
        cos, sin = pose["scale"] * np.cos(pose["heading"]), pose["scale"] * np.sin(pose["heading"])
        noise_px = _CONTOUR_NOISE_PX * _get_noise_table()[pose["seed"] % _NOISE_ROW_COUNT].reshape(BODY_CONTOUR.shape)
        return BODY_CONTOUR @ np.array([[cos, sin], [-sin, cos]]) + pose["centre"] + noise_px

    def extract_polygons(self, row: int) -> list[Points]:
        return [self.extract_contour(row)]

    def compute_containment(self, inner: int, outer: int) -> float:
        """Return 0, because synthetic detections have no duplicates."""
        return 0.0

    def to_compact_mask(self) -> sv.CompactMask:
        logits = np.full((len(self), EDGE_CELLS, EDGE_CELLS), -_FOREGROUND_LOGIT, np.float32)
        for row, region in enumerate(self.regions):
            contour_cells = (self.extract_contour(row) - region[:2]) / (region[2:] - region[:2]) * EDGE_CELLS
            cv2.fillPoly(logits[row], [contour_cells.astype(np.int32)], _FOREGROUND_LOGIT)
        return Masks(self.frame_size, self.regions, logits, self.attributes).to_compact_mask()


@dataclass(frozen=True)
class SyntheticPredictor:
    """An implementation of `sampler.FramePredictor`. Row `i` of `poses` is the pig in box `i`."""

    frame: Frame
    boxes: Boxes
    poses: Array

    def predict_masks(self, boxes: Boxes) -> SyntheticMasks:
        """Return, for each box, the mask of the pig whose detection is nearest to it."""
        poses = self.poses.take(cdist(boxes, self.boxes).argmin(axis=1)) if len(boxes) else self.poses[:0]
        empty_logits = np.empty((len(boxes), 0, 0), np.float32)
        return SyntheticMasks(self.frame.size, compute_mask_regions(boxes), empty_logits, poses["attributes"], poses)

    def refine_masks(self, masks: Masks) -> Masks:
        return masks

    def read_numbers(self, masks: Masks) -> Array:
        """Run the real OCR model on rendered crops."""
        assert isinstance(masks, SyntheticMasks)
        return read_painted_numbers(np.stack([_render_back_crop(pose) for pose in masks.poses]), CpuAllocation(1))

    def compute_appearance(self, masks: Masks) -> AppearanceBatch:
        """Return a noisy embedding of each pig's mark. A pig that is not walking lies on its belly."""
        assert isinstance(masks, SyntheticMasks)
        poses = masks.poses
        embeddings = np.array([_get_mark_embedding(mark) for mark in poses["mark"].tolist()])
        embeddings += _EMBEDDING_NOISE_STD * _get_noise_table()[poses["seed"] % _NOISE_ROW_COUNT, :EMBEDDING_SIZE]
        embeddings /= np.sqrt((embeddings**2).sum(axis=1, keepdims=True))
        pose_probabilities = np.full((len(poses), len(PoseAttribute)), _HIGH_PROBABILITY)
        pose_probabilities[~poses["walking"], PoseAttribute.STANDING] = _LOW_PROBABILITY
        return AppearanceBatch(embeddings, pose_probabilities, poses["heading"], _render_aligned_crops(len(poses)))

    def extract_high_res_crops(self, masks: Masks) -> Array:
        return _render_aligned_crops(len(masks))


@functools.lru_cache(maxsize=8)
def render_floor_image(frame_size: Size, shift_px: tuple[float, float], output_size: Size) -> Image:
    """Render an empty floor of randomly shaded tiles, which is the same in every pen."""
    width, height = frame_size
    tiles = np.random.default_rng(0).integers(*_FLOOR_GREY_RANGE, (height // _TILE_PX, width // _TILE_PX), np.uint8)
    grey = cv2.resize(tiles, frame_size, interpolation=cv2.INTER_NEAREST)
    grey = np.roll(grey, (round(shift_px[0]), round(shift_px[1])), axis=(1, 0))
    return resize_image(grey, output_size)[..., None] + _FLOOR_TINT_BGR


def _render_back_crop(pose: np.void) -> Array:
    """Render a BGRA crop of a pig's back, with its number slightly off centre, and with dirt and noise."""
    rng, (width, height) = np.random.default_rng(pose["seed"]), BACK_CROP_SIZE
    alpha = np.zeros((height, width), np.uint8)
    contour = BODY_CONTOUR * BACK_CROP_BODY_LENGTH_PX / np.ptp(BODY_CONTOUR[:, 0]) + (width / 2, height / 2)
    cv2.fillPoly(alpha, [contour.astype(np.int32)], 255)
    paint_mask = np.zeros(alpha.shape, np.float32)
    if pose["painted_number"]:
        centre_px = rng.normal((width / 2, height / 2), (4, 3))
        paint_mask = textures.render_number(
            int(pose["painted_number"]), BACK_CROP_SIZE, centre_px, _NUMBER_HEIGHT_PX, rng.normal(-90, 8)
        )
    brightness = (
        1
        - pose["paint_opacity"] * paint_mask
        + 0.03 * textures.generate_noise(rng, alpha.shape, 10)
        + rng.normal(0, 0.01, alpha.shape)
    )
    return np.dstack([(brightness[..., None] * _SKIN_BGR).clip(0, 255).astype(np.uint8), alpha])


@functools.cache
def _get_mark_embedding(mark: int) -> Array:
    embedding = np.random.default_rng(mark - UNMARKED).normal(size=EMBEDDING_SIZE)
    return embedding / np.linalg.norm(embedding)


@functools.cache
def _get_noise_table() -> Array:
    """Return rows of Gaussian noise. A look-up is faster than seeding a generator for each pig in each frame."""
    return np.random.default_rng(0).normal(size=(_NOISE_ROW_COUNT, BODY_CONTOUR.size))


@functools.cache
def _render_aligned_crops(count: int) -> Array:
    crop = np.zeros((*ALIGNED_CROP_SIZE[::-1], 3), np.uint8)
    contour = BODY_CONTOUR * ALIGNED_CROP_SIZE[0] / np.ptp(BODY_CONTOUR[:, 0]) + np.divide(ALIGNED_CROP_SIZE, 2)
    cv2.fillPoly(crop, [contour.astype(np.int32)], _SKIN_BGR)
    return np.broadcast_to(crop, (count, *crop.shape))
