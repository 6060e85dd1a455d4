"""The pig model. It encodes a frame once, then detects pigs in it and segments any prompt box."""

import copy
import functools
import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import supervision as sv
from scipy.special import expit, logit

from pigbridge.array_utils import Array, Boxes, Image
from pigbridge.errors import InputError
from pigbridge.video.frame import Frame
from pigbridge.vision import ellipses
from pigbridge.vision.engine_factory import create_engine
from pigbridge.vision.engines import DEFAULT_CPU_ALLOCATION, CpuAllocation, Engine
from pigbridge.vision.masks import Masks, compute_mask_regions, sample_crops
from pigbridge.vision.tensor_layout import EDGE_CELLS, MAX_PIGS, PIXEL_MEAN, SIZE_MULTIPLE_PX, STRIDE_PX

BUNDLED_MODEL_PATH = Path(__file__).with_name("pig.onnx")
WORKING_LENGTH_PX = 84.0
"""The working scale of a frame is the one at which the median pig is about this long."""
_INPUT_WIDTHS_PX = np.array([192, 256, 320, 384, 448, 512, 576, 640, 768, 896, 1024, 1280, 1536])
_PROBE_WIDTHS_PX = (640, 320, 1280)
_NMS_SIMILARITY = 0.85
_MIN_PROBE_CONFIDENCE = 0.45
_BORDER_MARGIN_FRACTION = 0.03
"""A box that is within this fraction of a body length of the frame's border may be truncated."""
_EDGE_LOGIT_BIAS = 0.4
"""On a new farm, the edge head is uncertain about shaded body edges, and would exclude them."""
_NEIGHBORHOOD_OFFSETS = np.array([(row, column) for row in (0, 1, 2) for column in (0, 1, 2)])


class Model:
    """A loaded detection and segmentation model. It has no per-video state, so threads and Bridges can share one."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        device: str = "auto",
        threads: int | None = None,
        parallel: int = 1,
    ) -> None:
        """Load a model file.

        Args:
            path: A pigbridge ONNX file, or None for the bundled model.
            device: "cpu", "cuda", "cuda:N", "mps", or "auto" for CUDA where it is available.
            threads: On a CPU, the cores for each frame. By default, all the cores are divided among the frames.
            parallel: On a CPU, the number of frames that are analysed at once.

        Raises:
            InputError: If the file is missing or not a pigbridge model, the device is unavailable, or `threads` or
                `parallel` is not a positive integer.
            MissingExtraError: If the device needs torch, and that is not installed.
        """
        if not all(isinstance(count, int) and count > 0 for count in (1 if threads is None else threads, parallel)):
            raise InputError(f"threads and parallel must be positive integers, not {threads!r} and {parallel!r}.")
        self.path = Path(path or BUNDLED_MODEL_PATH)
        if not self.path.is_file():
            raise InputError(f"The model {self.path} does not exist.")
        self.fingerprint = compute_file_fingerprint(self.path)
        self.engine: Engine = create_engine(self.path, device, CpuAllocation(threads, parallel))

    def with_video_engine(self) -> "Model":
        """Select the engine for video.

        Returns:
            A shallow copy that runs in INT8, if the file and the CPU support that.
        """
        video_model = copy.copy(self)
        video_model.engine = self.engine.video_engine
        return video_model

    def encode_frame(self, frame: Frame, scale: float) -> "EncodedFrame":
        """Run the backbone and the detection head.

        Args:
            frame: The input.
            scale: Factor by which the frame is resized first; see `select_working_scale`.

        Returns:
            The network's outputs, from which detections and masks are computed.
        """
        image = frame.get_scaled_image(scale)
        return EncodedFrame(self.engine, frame, image, *self.engine.encode_image(pad_image(image)))

    def estimate_working_scale(self, frame: Frame, magnification: float = 1.0) -> float | None:
        """Estimate the working scale by detecting pigs at up to three input sizes.

        Args:
            frame: The input.
            magnification: Aim for pigs of this many times `WORKING_LENGTH_PX`.

        Returns:
            The scale, or None if no pig is detected at any size.
        """
        best: tuple[float, float] | None = None  # mean confidence and body length
        for width_px in _PROBE_WIDTHS_PX:
            scale = width_px / max(frame.size)
            detections = self.encode_frame(frame, scale).detect_pigs(_MIN_PROBE_CONFIDENCE)
            if len(detections):
                length_px = estimate_body_length_px(frame, detections)
                best = max(best or (0, 0), (float(np.asarray(detections.confidence).mean()), length_px))
                if 0.5 < length_px * scale / WORKING_LENGTH_PX < 1.7:
                    break
            if best and width_px == _PROBE_WIDTHS_PX[1]:
                break
        return select_working_scale(frame, best[1] / magnification) if best else None


@dataclass(frozen=True)
class EncodedFrame:
    """The network's outputs for one frame. Its methods take and return coordinates in the frame's pixels.

    Attributes:
        engine: The engine that computed them.
        frame: The input.
        image: The frame at the working scale, without padding.
        cells: The detection head's output, shape (6, rows, columns); see `Network.forward`.
        features: The mask head's input, in the engine's format.
    """

    engine: Engine
    frame: Frame
    image: Image
    cells: Array
    features: Any

    @property
    def scale_xy(self) -> Array:
        """Horizontal and vertical factors from the frame's pixels to those of `image`."""
        return np.divide(self.image.shape[1::-1], self.frame.size)

    def detect_pigs(self, min_confidence: float) -> sv.Detections:
        """Decode the peaks of the score map, with box voting over 3x3 cells and non-maximum suppression.

        Args:
            min_confidence: Minimum score, from 0 to 1.

        Returns:
            Boxes, confidences and xy correlations, the most confident first.
        """
        score_map = self.cells[0]
        rows, columns = np.nonzero((score_map >= logit(min_confidence)) & (score_map == cv2.dilate(score_map, None)))
        order = np.argsort(-score_map[rows, columns], kind="stable")[:MAX_PIGS]
        rows, columns = rows[order], columns[order]
        neighbor_rows = np.clip(rows[:, None] + _NEIGHBORHOOD_OFFSETS[:, 0] - 1, 0, score_map.shape[0] - 1)
        neighbor_columns = np.clip(columns[:, None] + _NEIGHBORHOOD_OFFSETS[:, 1] - 1, 0, score_map.shape[1] - 1)
        scores, left, top, right, bottom, correlations = self.cells[:, neighbor_rows, neighbor_columns]
        x, y = (neighbor_columns + 0.5) * STRIDE_PX, (neighbor_rows + 0.5) * STRIDE_PX
        votes = np.stack([x - left, y - top, x + right, y + bottom, correlations], axis=-1)
        # Index 4 of the 3x3 neighbourhood is the peak itself.
        agreement = ellipses.compute_similarity(votes[..., :4], correlations, votes[:, 4:5, :4], correlations[:, 4:5])
        weights = (expit(scores) ** 2 * (agreement > 0.9))[..., None]
        merged = (votes * weights).sum(axis=1) / weights.sum(axis=1)
        boxes = np.clip(merged[:, :4] / np.tile(self.scale_xy, 2), 0, self.frame.size * 2)
        correlations = merged[:, 4]

        suppressed = np.triu(
            ellipses.compute_similarity(boxes[:, None], correlations[:, None], boxes, correlations) > _NMS_SIMILARITY,
            k=1,
        )
        keep = ~suppressed.any(axis=0) & ((boxes[:, 2:] - boxes[:, :2]) * self.scale_xy > 3).all(axis=1)
        return sv.Detections(
            xyxy=boxes[keep].astype(np.float32),
            confidence=expit(scores[keep, 4]),
            class_id=np.zeros(keep.sum(), int),
            data={ellipses.XY_CORRELATION_KEY: correlations[keep]},
        )

    def predict_masks(self, boxes: Boxes) -> Masks:
        """Run the mask head.

        Args:
            boxes: Prompts, shape (N, 4).

        Returns:
            One mask for each box, in the same order.
        """
        regions = compute_mask_regions(np.asarray(boxes, np.float32))
        if not len(regions):
            return Masks.create_empty(self.frame.size)
        logits, attribute_logits = self.engine.predict_masks(self.features, regions * np.tile(self.scale_xy, 2))
        return Masks(self.frame.size, regions, logits, expit(attribute_logits))

    def get_high_res_image(self, magnification: float) -> Image:
        """Return the frame at a higher resolution than `image`.

        Args:
            magnification: Multiple of the working scale.

        Returns:
            The BGR image, no larger than the frame itself.
        """
        return self.frame.get_scaled_image(min(magnification * self.scale_xy.max(), 1))

    def refine_masks(self, masks: Masks, magnification: float = 1.0) -> Masks:
        """Run the edge head, which costs several times as much as the mask head.

        Args:
            masks: From `predict_masks`.
            magnification: Sample the image at this multiple of the working scale.

        Returns:
            The same masks on a grid of `EDGE_CELLS`.
        """
        if not len(masks):
            return masks
        return replace(
            masks, logits=self.engine.refine_masks(self.build_edge_patches(masks, magnification)) + _EDGE_LOGIT_BIAS
        )

    def build_edge_patches(self, masks: Masks, magnification: float = 1.0) -> Array:
        """Build the edge head's input.

        Args:
            masks: At least one coarse mask.
            magnification: Sample the image at this multiple of the working scale.

        Returns:
            Shape (N, EDGE_CELLS, EDGE_CELLS, 4): BGR from 0 to 255, and the upsampled logits.
        """
        image = self.image if magnification == 1 else self.get_high_res_image(magnification)
        color_crops = sample_crops(
            image, masks.regions * np.tile(np.divide(image.shape[1::-1], self.frame.size), 2), EDGE_CELLS
        )
        coarse_logits = np.stack([cv2.resize(logits.clip(-8, 8), (EDGE_CELLS, EDGE_CELLS)) for logits in masks.logits])
        return np.concatenate([color_crops, coarse_logits[..., None]], axis=3)


def pad_image(image: Image) -> Image:
    """Pad the bottom and right with `PIXEL_MEAN`, to a multiple of `SIZE_MULTIPLE_PX`."""
    bottom, right = (-side % SIZE_MULTIPLE_PX for side in image.shape[:2])
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(PIXEL_MEAN,) * 3)


def compute_file_fingerprint(path: Path) -> str:
    """Compute the ID under which the store records a model.

    Args:
        path: The model file.

    Returns:
        The first 12 hexadecimal digits of its SHA-256.
    """
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def compute_median_length_px(boxes: Boxes, xy_correlations: Array) -> float:
    """Return the median body length.

    Args:
        boxes: Shape (N, 4), with N at least 1.
        xy_correlations: Shape (N,).

    Returns:
        The median major axis of the body ellipses, in the pixels of `boxes`.
    """
    return float(np.median(ellipses.compute_major_axes(boxes, xy_correlations)))


def estimate_body_length_px(frame: Frame, detections: sv.Detections) -> float:
    """Estimate the body length from which to select the working scale.

    If at least half the boxes touch the frame's border, the pigs may be much longer than they appear, and a large
    scale would waste time. The estimate is then no less than the length that selects the probe scale.

    Args:
        frame: The frame that the detections belong to.
        detections: At least one.

    Returns:
        The length in the frame's pixels.
    """
    length_px = compute_median_length_px(detections.xyxy, ellipses.get_xy_correlations(detections))
    is_truncated = (
        np.minimum(detections.xyxy[:, :2], frame.size - detections.xyxy[:, 2:]).min(axis=1)
        < _BORDER_MARGIN_FRACTION * length_px
    )
    return max(length_px, WORKING_LENGTH_PX / compute_probe_scale(frame)) if is_truncated.mean() >= 0.5 else length_px


def select_working_scale(frame: Frame, length_px: float) -> float:
    """Select the scale that brings a pig closest to `WORKING_LENGTH_PX`.

    Only a few input widths are used, because each new input size costs OpenVINO time and memory.

    Args:
        frame: Only its size is used.
        length_px: Body length in the frame's pixels.

    Returns:
        The factor by which to resize the frame.
    """
    ideal_width_px = max(frame.size) * WORKING_LENGTH_PX / max(length_px, 1)
    return float(_INPUT_WIDTHS_PX[np.abs(np.log(_INPUT_WIDTHS_PX / ideal_width_px)).argmin()] / max(frame.size))


def compute_probe_scale(frame: Frame) -> float:
    """Return the scale to use until a pig has been detected.

    Args:
        frame: Only its size is used.

    Returns:
        The factor that makes the longer side 640 pixels.
    """
    return _PROBE_WIDTHS_PX[0] / max(frame.size)


def resolve_model(
    model: "Model | str | os.PathLike[str] | None",
    device: str = "auto",
    cpu_allocation: CpuAllocation = DEFAULT_CPU_ALLOCATION,
) -> Model:
    """Convert a `model` argument to a `Model`.

    Args:
        model: An instance, which is returned as it is; a path; or None for the bundled model.
        device: As for `Model`.
        cpu_allocation: `threads` and `parallel`, as for `Model`.

    Returns:
        A cached instance. A file is loaded again only if it has been modified.

    Raises:
        InputError: As for `Model`.
    """
    if isinstance(model, Model):
        return model
    path = Path(model or BUNDLED_MODEL_PATH)
    return _load_cached_model(path.absolute(), path.stat().st_mtime_ns if path.exists() else 0, device, cpu_allocation)


@functools.lru_cache(maxsize=4)
def _load_cached_model(path: Path, modified_ns: int, device: str, cpu_allocation: CpuAllocation) -> Model:
    return Model(path, device, *cpu_allocation)
