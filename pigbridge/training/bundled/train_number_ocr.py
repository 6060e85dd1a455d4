"""Train the OCR network for painted numbers.

    python -m pigbridge.training.bundled.train_number_ocr DATA WORK

No real numbers are used, only synthetic strokes on rendered backs and on real backs with their paint removed. The
command resumes from its checkpoint in WORK, and writes reader.onnx there.
"""

import logging
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pigbridge.array_utils import Array
from pigbridge.file_io import open_atomic
from pigbridge.training.bundled.synthetic_digits import (
    generate_number_strokes,
    generate_scribble_strokes,
    render_strokes,
    sample_noise,
)
from pigbridge.training.scenes import cutouts
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video
from pigbridge.vision import onnx_io
from pigbridge.vision.devices import create_autocast, resolve_torch_device
from pigbridge.vision.model import Model
from pigbridge.vision.network import build_conv_block
from pigbridge.vision.number_ocr import (
    BACK_CROP_SIZE,
    NUMBER_CLASS_COUNT,
    ROTATION_COUNT,
    compute_paint_contrast,
    extract_back_crop,
)

logger = logging.getLogger(__name__)

_DEFAULT_STEPS = 14_000
_BATCH_SIZE = 96
_CHECKPOINT_INTERVAL_STEPS = 500
_FRAME_INTERVAL_S = 1.5
_RENDERED_CUTOUT_COUNT = 700
_KIND_PROBABILITIES = {"number": 0.74, "rotated": 0.11, "mirrored": 0.05, "scribble": 0.05, "unpainted": 0.05}
"""The kinds of training sample. All except "number" are negatives, with class 0."""
_NUMBER_PROBABILITIES = np.array([0, *[0.4 / 9] * 9, *[0.35 / 21] * 21, *[0.25 / 69] * 69])
"""The sampling probability of each number. Low numbers are the most common on farms."""
_MIN_VISIBLE_FRACTION = 0.6


class NumberOcrNetwork(nn.Module):
    """A classifier of the number from 1 to 99 in a back crop's paint contrast map. Class 0 is "no upright number".

    The attribute names are parameter names in checkpoints and in the ONNX file.

    Attributes:
        layers: The convolutional trunk.
        digits: A hidden layer, then 21 logits: ten for the tens digit, ten for the units digit, and one for class 0.
        wholes: One logit for each complete number. Without it, 4 is confused with 44.
        spelling: The constant matrix that sums digit logits into number logits.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            build_conv_block(1, 16, 5, 2),
            build_conv_block(16, 32, 3, 2),
            build_conv_block(32, 48),
            build_conv_block(48, 64, 3, 2),
            build_conv_block(64, 96),
            build_conv_block(96, 128, 3, 2),
            build_conv_block(128, 256, 1),
        )
        self.digits = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 21))
        self.wholes = nn.Linear(256, NUMBER_CLASS_COUNT)
        nn.init.zeros_(self.wholes.weight)
        numbers = torch.arange(NUMBER_CLASS_COUNT)
        digit_encoding = torch.cat(
            [F.one_hot(numbers // 10), F.one_hot(numbers % 10), torch.zeros(NUMBER_CLASS_COUNT, 1)], dim=1
        )
        digit_encoding[0] = F.one_hot(torch.tensor(20))
        self.spelling: Tensor
        self.register_buffer("spelling", digit_encoding.T.contiguous())

    def classify_upright(self, contrast_maps: Tensor) -> Tensor:
        """Return logits, shape (N, 100), for the upright number in each map of shape (N, H, W)."""
        hidden = self.digits[:2](self.layers(contrast_maps[:, None]).amax(dim=(2, 3)))
        return self.digits[2](hidden).float() @ self.spelling + self.wholes(hidden).float()

    def forward(self, contrast_map: Tensor) -> Tensor:
        """Score one back in four rotations, and in the mirror image of each.

        Args:
            contrast_map: The paint contrast of one back crop, shape (1, H, W).

        Returns:
            The log odds of each number against there being none, shape (1, 8, 100). The prior log odds of a one-digit
            number are subtracted, so higher numbers keep the penalty of their lower prior.
        """
        horizontal = torch.cat([contrast_map, contrast_map.flip(1, 2)])
        vertical = horizontal.transpose(1, 2).flip(1)
        horizontal_logits, vertical_logits = (
            self.classify_upright(torch.cat([views, views.flip(2)])) for views in (horizontal, vertical)
        )
        logits = torch.stack([horizontal_logits, vertical_logits], dim=1).flatten(0, 1)
        positive_probability = _KIND_PROBABILITIES["number"]
        prior_log_odds = float(np.log(_NUMBER_PROBABILITIES[1] * positive_probability / (1 - positive_probability)))
        return (logits - logits[:, :1] - prior_log_odds * (torch.arange(NUMBER_CLASS_COUNT) > 0))[None]


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.argument("work_directory", metavar="WORK", type=click.Path(path_type=Path))
@click.option("--steps", default=_DEFAULT_STEPS)
def main(data_directory: Path, work_directory: Path, steps: int) -> None:
    """Collect back crops unless they are cached, then train and export the network."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if not (work_directory / "backs.npy").exists():
        with open_atomic(work_directory / "backs.npy") as temporary_path, temporary_path.open("wb") as file:
            np.save(file, np.stack(_extract_real_backs(data_directory) + _render_backs()))
    network = train_ocr_network(np.load(work_directory / "backs.npy"), steps, work_directory / "reader.checkpoint")
    export_ocr_network(network, work_directory / "reader.onnx")


def train_ocr_network(backs: Array, steps: int, checkpoint: Path) -> NumberOcrNetwork:
    """Train on unpainted grey-and-alpha back crops, shape (N, H, W, 2), resuming from `checkpoint` if it exists."""
    torch.manual_seed(0)
    device = resolve_torch_device("auto")
    network = NumberOcrNetwork().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.03, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps, pct_start=0.08)
    components: list[Any] = [network, optimizer, scheduler]
    losses = []
    if checkpoint.exists():
        for component, state in zip(components, torch.load(checkpoint), strict=True):
            component.load_state_dict(state)
    for step in range(scheduler.last_epoch, steps):
        rng = np.random.default_rng(step)
        contrast_maps, labels = zip(
            *(generate_sample(rng, backs, vertical=step % 3 > 0) for _ in range(_BATCH_SIZE)), strict=True
        )
        with create_autocast(device):
            logits = network.classify_upright(torch.tensor(np.stack(contrast_maps), device=device))
        loss = F.cross_entropy(logits.float(), torch.tensor(labels, device=device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
        if (step + 1) % _CHECKPOINT_INTERVAL_STEPS == 0:
            logger.info("Step %d: OCR loss %.3f", step + 1, np.mean(losses[-_CHECKPOINT_INTERVAL_STEPS:]))
            with open_atomic(checkpoint) as temporary_path:
                torch.save([component.state_dict() for component in components], temporary_path)
    return network


def export_ocr_network(network: NumberOcrNetwork, output_path: Path) -> None:
    """Export the network to ONNX, with a fixed batch size of one."""
    onnx_io.export_onnx(
        network.cpu(), (torch.zeros(1, *BACK_CROP_SIZE[::-1]),), {"inks": []}, ["odds"], {}, output_path
    )


def generate_sample(rng: np.random.Generator, backs: Array, *, vertical: bool) -> tuple[Array, int]:
    """Generate one training sample.

    Args:
        rng: The source of all random draws.
        backs: Unpainted grey-and-alpha back crops, shape (N, H, W, 2).
        vertical: Whether to rotate the crop so that the body axis is vertical.

    Returns:
        The paint contrast map, and the number that is upright in it, or 0 if there is none.
    """
    back = backs[rng.integers(len(backs))][:: rng.choice([-1, 1]), :: rng.choice([-1, 1])]
    gray, alpha = back[..., 0].astype(np.float32), np.ascontiguousarray(back[..., 1])
    kind = rng.choice(list(_KIND_PROBABILITIES), p=list(_KIND_PROBABILITIES.values()))
    number = int(rng.choice(NUMBER_CLASS_COUNT, p=_NUMBER_PROBABILITIES))
    strokes = generate_scribble_strokes(rng) if kind == "scribble" else generate_number_strokes(rng, number)
    if kind == "mirrored":
        strokes = [stroke * (-1, 1) for stroke in strokes]
    rotation = vertical + (int(rng.integers(1, ROTATION_COUNT)) if kind == "rotated" else 0)
    paint, visible_fraction = render_strokes(rng, strokes, rotation, alpha)
    contrast_map = compute_paint_contrast(_simulate_capture(rng, gray, paint * (kind != "unpainted")), alpha)
    label = number * (kind == "number" and visible_fraction >= _MIN_VISIBLE_FRACTION)
    return np.rot90(contrast_map) if vertical else contrast_map, label


def _simulate_capture(rng: np.random.Generator, gray: Array, paint: Array) -> Array:
    """Apply paint to a back, with wear, traces of older paint, dirt, uneven lighting, low resolution and noise."""
    if rng.random() < 0.2:
        paint = np.maximum(paint, np.roll(paint, rng.integers(-3, 4, 2), (0, 1)) * rng.uniform(0.15, 0.5))
    paint = cv2.GaussianBlur(paint, (0, 0), rng.uniform(0.3, 1.1)) * np.exp(rng.uniform(0, 0.4) * sample_noise(rng, 12))
    strength = np.exp(rng.uniform(np.log(0.1), np.log(1.1))) * (-1 if rng.random() < 0.05 else 1)
    absorbance = (
        strength * paint + rng.uniform(0, 0.06) * sample_noise(rng, 30) + rng.uniform(0, 0.012) * sample_noise(rng, 4)
    )
    if rng.random() < 0.3:
        dirt = np.maximum(sample_noise(rng, int(rng.choice([4, 12]))) - rng.uniform(1, 2.2), 0)
        absorbance += dirt * rng.uniform(0, 0.4)
    intensity = (gray / (gray.mean() + 1)) ** rng.uniform(0.5, 1.3) * np.exp(-absorbance) * rng.uniform(50, 220)
    resampled = cv2.resize(intensity.astype(np.float32), None, fx=(scale := rng.uniform(0.55, 1.2)), fy=scale)
    resampled += rng.standard_normal(resampled.shape, np.float32) * rng.uniform(0, 2)
    return cv2.resize(resampled, BACK_CROP_SIZE).clip(0, 255)


def _extract_real_backs(data_directory: Path) -> list[Array]:
    model, backs = Model(), []
    for video_path in sorted((data_directory / "marked-pigs" / "train").glob("*.mp4")):
        with open_video(video_path) as container:
            next_time_s, scale = 0.0, None
            for frame in Decoder(container).iter_frames():
                if frame.time_s >= next_time_s and (scale := scale or model.estimate_working_scale(frame)):
                    next_time_s, encoded = frame.time_s + _FRAME_INTERVAL_S, model.encode_frame(frame, scale)
                    masks = encoded.predict_masks(encoded.detect_pigs(0.6).xyxy)
                    pairs = zip(masks.compute_soft_masks(), masks.regions, strict=True)
                    backs += [_remove_paint(extract_back_crop(frame.get_image(), *pair)[0]) for pair in pairs]
    return backs


def _render_backs() -> list[Array]:
    backs = []
    for cutout in map(cutouts.render_cutout, range(_RENDERED_CUTOUT_COUNT)):
        if not cutout.on_side:
            color, alpha = cutout.bgra[..., :3], cutout.bgra[..., 3].astype(np.float32) / 255
            region = np.array([0.0, 0, *cutout.bgra.shape[1::-1]])
            backs.append(_remove_paint(extract_back_crop(color, alpha, region)[0]))
    return backs


def _remove_paint(back: Array) -> Array:
    """Convert a BGRA crop to grey and alpha, using for each pixel the channel that real paint absorbs least."""
    color, alpha = back[..., :3].astype(np.float32), back[..., 3]
    shading = (color / (color[alpha > 127].mean(axis=0) + 1)).max(axis=2)
    return np.dstack([(shading * 128).clip(0, 255).astype(np.uint8), alpha])


if __name__ == "__main__":
    main()
