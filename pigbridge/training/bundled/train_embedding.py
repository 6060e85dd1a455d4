"""Training of the network that predicts a re-ID embedding and pose attributes from a pig's aligned crop.

No real identity labels are used. Two different bodies, with their paint removed and the same synthetic mark applied,
form a positive pair for a contrastive loss. The embedding therefore ignores body shape, posture and lighting, and
encodes paint and spots of any kind. Pose attributes are learnt mostly from rendered pigs, and from the silhouette
alone, in which rendered pigs differ least from real ones.
"""

import logging
import string
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pigbridge.array_utils import Array
from pigbridge.simulation.textures import generate_noise
from pigbridge.training.scenes.composer import SceneAssets
from pigbridge.training.scenes.cutouts import Cutout
from pigbridge.vision import onnx_io
from pigbridge.vision.devices import create_autocast, resolve_torch_device
from pigbridge.vision.embedding import ALIGNED_CROP_SIZE, EMBEDDING_SIZE, extract_aligned_crop
from pigbridge.vision.network import build_conv_block
from pigbridge.vision.tensor_layout import PoseAttribute

logger = logging.getLogger(__name__)

_MAX_MARK_PATTERNS = 40_000
_BATCH_SIZE = 512
"""Positive pairs, and silhouettes, in each step."""
_TEMPERATURE = 0.1
_PAINT_ABSORPTIONS = [(0.5, 0.6, 0.05)] * 4 + [(0.05, 0.4, 0.65), (0.45, 0.1, 0.6), (0.1, 0.6, 0.25), (0.7, 0.7, 0.7)]
"""The fractions of blue, green and red light that are absorbed by red, blue, green, purple and black paint."""


class EmbeddingNetwork(nn.Module):
    """A network that maps BGRA aligned crops, shape (N, 48, 96, 4), to embeddings and pose probabilities.

    The attribute names are parameter names in the ONNX file.

    Attributes:
        layers: The convolutional trunk of the embedding branch.
        code: The embedding head.
        stance: The pose branch, whose input is the silhouette alone.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            build_conv_block(4, 16, 5, 2),
            build_conv_block(16, 32, 3, 2),
            build_conv_block(32, 32),
            build_conv_block(32, 64, 3, 2),
            build_conv_block(64, 64),
            build_conv_block(64, 96, 3, 2),
            build_conv_block(96, 192, 1),
        )
        self.code = nn.Sequential(nn.Linear(192 * 3, 256), nn.ReLU(), nn.Linear(256, EMBEDDING_SIZE))
        self.stance = nn.Sequential(
            build_conv_block(1, 16, 5, 2),
            build_conv_block(16, 24, 3, 2),
            build_conv_block(24, 32, 3, 2),
            build_conv_block(32, 48, 3, 2),
            nn.Flatten(),
            nn.Linear(48 * 18, 64),
            nn.ReLU(),
            nn.Linear(64, len(PoseAttribute)),
        )

    def embed_crops(self, crops: Tensor) -> Tensor:
        """Return unit-length embeddings of the crops in their given orientation."""
        x = crops.permute(0, 3, 1, 2).float()
        color, alpha = x[:, :3], x[:, 3:] / 255
        mean_color = (color * alpha).mean(dim=(2, 3), keepdim=True) / (alpha.mean(dim=(2, 3), keepdim=True) + 1e-4)
        x = torch.cat([((color + 4) / (mean_color + 4)).log() * alpha * 5, alpha], dim=1)
        return F.normalize(self.code(F.avg_pool2d(self.layers(x), (3, 2)).flatten(1)).float())

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return embeddings averaged over each crop and its 180-degree rotation, and `PoseAttribute` probabilities."""
        embeddings = F.normalize(self.embed_crops(crops) + self.embed_crops(crops.flip(1, 2)))
        return embeddings, self.stance(crops[:, None, :, :, 3].float() / 255).sigmoid()


def train_embedding_network(assets: SceneAssets, steps: int, output_path: Path) -> None:
    """Train an `EmbeddingNetwork` on the real and rendered cut-outs of `assets`, and export it to ONNX."""
    device, rng = resolve_torch_device("auto"), np.random.default_rng(0)
    torch.manual_seed(0)
    top_down_cutouts = [
        cutout for cutout in assets.rendered_cutouts if not cutout.on_side and cutout.view_tilt_sine < 0.5
    ]
    real_cutouts = [cutout for source in assets.real_cutouts for cutout in source]
    body_cutouts = top_down_cutouts[: len(real_cutouts) // 2] + real_cutouts
    bodies = torch.tensor(np.stack([_extract_unpainted_crop(cutout) for cutout in body_cutouts]), device=device)
    patterns = torch.tensor(
        np.stack([_generate_mark_pattern(rng) for _ in range(min(_MAX_MARK_PATTERNS, 50 * steps))]), device=device
    )
    silhouettes, pose_labels = _build_pose_dataset(assets, device)
    network = EmbeddingNetwork().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), 3e-3, weight_decay=0.03, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps, pct_start=0.1)
    paints = torch.tensor(_PAINT_ABSORPTIONS, device=device)
    for step in range(steps):
        marks = patterns[torch.randint(len(patterns), (_BATCH_SIZE,), device=device)][:, None] / 255
        absorption = paints[torch.randint(len(paints), (_BATCH_SIZE,), device=device)][..., None, None]
        crops = _apply_marks(bodies, marks.repeat(2, 1, 1, 1), absorption.repeat(2, 1, 1, 1))
        pose_loss = _compute_pose_loss(network, silhouettes, pose_labels)
        with create_autocast(device):
            queries, keys = network.embed_crops(crops).chunk(2)
        logits, labels = queries @ keys.T / _TEMPERATURE, torch.arange(_BATCH_SIZE, device=device)
        embedding_loss = F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)
        optimizer.zero_grad()
        (embedding_loss + 3 * pose_loss).backward()
        optimizer.step()
        scheduler.step()
        if step % 1000 == 0:
            logger.info("Step %d: embedding loss %.3f, pose loss %.3f", step, embedding_loss.item(), pose_loss.item())
    example = torch.zeros(2, *ALIGNED_CROP_SIZE[::-1], 4, dtype=torch.uint8)
    onnx_io.export_onnx(network.cpu(), (example,), {"portraits": [0]}, ["codes", "stances"], {}, output_path)


def _build_pose_dataset(assets: SceneAssets, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return silhouettes and their `PoseAttribute` labels, which are NaN where unknown."""
    # The real images are top-down, so a slim real cut-out is a back view.
    slim = [cutout for source in assets.real_cutouts for cutout in source if cutout.width_px < 0.33 * cutout.length_px]
    slim *= max(len(assets.rendered_cutouts) // (4 * len(slim) + 1), 1)
    rendered_labels = [
        [not cutout.on_side and cutout.view_tilt_sine < 0.6, cutout.standing, cutout.facing > 0]
        for cutout in assets.rendered_cutouts
    ]
    silhouettes = np.stack(
        [_extract_unpainted_crop(cutout)[None, ..., 3] for cutout in (*assets.rendered_cutouts, *slim)]
    )
    labels = np.array(rendered_labels + [[1, np.nan, np.nan]] * len(slim), np.float32)
    return torch.tensor(silhouettes, device=device), torch.tensor(labels, device=device)


def _compute_pose_loss(network: EmbeddingNetwork, silhouettes: Tensor, labels: Tensor) -> Tensor:
    batch, batch_labels = _sample_pose_batch(silhouettes, labels)
    with create_autocast(silhouettes.device):
        logits = network.stance(batch).float()
    return F.binary_cross_entropy_with_logits(logits, batch_labels.nan_to_num(), batch_labels.isfinite().float())


def _sample_pose_batch(silhouettes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Sample silhouettes and labels, with a segmenter's typical errors: uneven edges and missing thin parts."""
    device = silhouettes.device
    indices = torch.randint(len(silhouettes), (_BATCH_SIZE,), device=device)
    flip_signs = torch.randint(2, (_BATCH_SIZE, 2), device=device) * 2 - 1
    affine_jitter = torch.randn(_BATCH_SIZE, 2, 3, device=device) * torch.tensor(
        [[0.03, 0.01, 0.02], [0.04, 0.11, 0.03]], device=device
    )
    matrices = (torch.eye(2, 3, device=device) + affine_jitter) * flip_signs[..., None]
    grid = F.affine_grid(matrices, [_BATCH_SIZE, *silhouettes.shape[1:]], False)
    displacement = F.interpolate(
        torch.randn(_BATCH_SIZE, 2, 4, 8, device=device), silhouettes.shape[2:], mode="bicubic"
    )
    warped = F.grid_sample(
        silhouettes[indices] / 255,
        grid + displacement.permute(0, 2, 3, 1) * displacement.new_tensor([0.03, 0.05]),
        align_corners=False,
    )
    blurred = torch.lerp(
        F.avg_pool2d(warped, 3, 1, 1), F.avg_pool2d(warped, 9, 1, 4), torch.rand(_BATCH_SIZE, 1, 1, 1, device=device)
    )
    contrast = 2 + 6 * torch.rand(_BATCH_SIZE, 1, 1, 1, device=device)
    batch_labels = labels[indices]
    is_mirrored = (flip_signs[:, 0] < 0).float()
    batch_labels[:, PoseAttribute.HEAD_RIGHT] = (batch_labels[:, PoseAttribute.HEAD_RIGHT] - is_mirrored).abs()
    return ((blurred - 0.5) * contrast + 0.5).clamp(0, 1), batch_labels


def _extract_unpainted_crop(cutout: Cutout) -> Array:
    """Return the aligned crop with real paint removed, using the channel that the paint absorbs least."""
    color, alpha = cutout.bgra[..., :3], cutout.bgra[..., 3].astype(np.float32) / 255
    normalized = color / cutout.mean_color
    shading = normalized.max(axis=2, keepdims=True)
    unpainted = (np.maximum(normalized, 0.95 * shading) * cutout.mean_color).clip(0, 255).astype(np.uint8)
    region = np.array([0.0, 0, *alpha.shape[::-1]])
    return extract_aligned_crop(cv2.GaussianBlur(unpainted, (0, 0), 0.6), alpha, region)[0]


def _generate_mark_pattern(rng: np.random.Generator) -> Array:
    """Return the coverage, from 0 to 255, of random strokes, characters, blobs or a spotted coat."""
    width, height = ALIGNED_CROP_SIZE
    if rng.random() < 0.12:
        spots = generate_noise(rng, (height, width), rng.uniform(5, 25)) - rng.uniform(0.4, 1.3)
        return (np.clip(spots * 4, 0, 1) * 255).astype(np.uint8)
    canvas = np.zeros((2 * height, 2 * width), np.uint8)  # supersampled by 2
    for _ in range(rng.choice([1, 2, 3], p=[0.45, 0.35, 0.2])):
        center = rng.normal((width * 0.95, height), (22, 5))
        thickness = int(rng.integers(3, 10))
        selector = rng.random()
        if selector < 0.35:
            glyph = np.zeros((64, 64), np.uint8)
            cv2.putText(glyph, rng.choice(list(string.digits * 2 + string.ascii_uppercase)), (16, 48), 0, 1.5, 255, 2)
            matrix = cv2.getRotationMatrix2D((32, 32), 90 * rng.integers(4) + rng.normal(0, 12), 1)
            matrix *= rng.uniform((0.8, 0.5), (2, 1.1))[:, None]
            matrix[:, 2] += center - matrix @ (32, 32, 1)
            canvas = np.maximum(canvas, cv2.warpAffine(glyph, matrix, canvas.shape[::-1]))
        elif selector < 0.88:
            stroke = np.cumsum(rng.normal(0, (17, 9), (rng.integers(2, 6), 2)), axis=0)
            cv2.polylines(canvas, [(center + stroke - stroke.mean(axis=0)).astype(np.int32)], False, 255, thickness)
        else:
            cv2.ellipse(canvas, (center, rng.uniform(8, (40, 26)), rng.normal(0, 30)), 255, -1)
    return cv2.pyrDown(canvas)


def _apply_marks(bodies: Tensor, marks: Tensor, absorption: Tensor) -> Tensor:
    """Paint each mark on a random body, with random warping, fading, lighting, greyscale and 180-degree rotation."""
    count, device = len(marks), marks.device

    def sample_normal(std: float, *shape: int) -> Tensor:
        return torch.randn(count, *(shape or (1, 1, 1)), device=device) * std

    def sample_bernoulli(probability: float) -> Tensor:
        return torch.rand(count, 1, 1, 1, device=device) < probability

    def sample_field(std: float, channels: int, grid_rows: int) -> Tensor:
        return F.interpolate(sample_normal(std, channels, grid_rows, 2 * grid_rows), marks.shape[2:], mode="bilinear")

    body = bodies[torch.randint(len(bodies), (count,), device=device)].permute(0, 3, 1, 2).float()
    body = torch.where(sample_bernoulli(0.5), body.flip(2), body)
    body = torch.where(sample_bernoulli(0.5), body.flip(3), body)
    affine_std = marks.new_tensor([[0.11, 0.06, 0.1], [0.14, 0.12, 0.13]])
    grid = F.affine_grid(torch.eye(2, 3, device=device) + sample_normal(1, 2, 3) * affine_std, list(marks.shape), False)
    marks = F.grid_sample(marks, grid + sample_field(0.035, 2, 2).permute(0, 2, 3, 1), align_corners=False)
    strength = (sample_normal(0.45) - 0.55 + sample_field(0.3, 1, 4)).exp().clamp(max=1.2)
    color = body[:, :3] * (1 - marks * strength * (absorption + sample_normal(0.05, 3, 1, 1)).clamp(0, 0.8))
    log_gain = sample_normal(0.25) + sample_field(0.08, 1, 3) + sample_field(0.02, 3, 2) + sample_field(0.02, 1, 12)
    color = color * log_gain.exp()
    gray = color.mean(dim=1, keepdim=True)
    chroma = F.avg_pool2d(color - gray, 3, 1, 1)  # simulates the chroma subsampling of video
    color = gray + chroma * sample_normal(0.25).exp() * ~sample_bernoulli(0.15)
    color = torch.where(sample_bernoulli(0.4), F.avg_pool2d(color, 3, 1, 1), color)
    color = color + torch.randn_like(gray) * sample_normal(2)
    x = torch.linspace(-1, 1, marks.shape[3], device=device)
    is_visible = x < 1 - sample_normal(0.4).abs() * sample_bernoulli(0.2)
    crops = torch.cat([color.clamp(0, 255), body[:, 3:] * is_visible], dim=1)
    return torch.where(sample_bernoulli(0.5), crops.flip(2, 3), crops).permute(0, 2, 3, 1)
