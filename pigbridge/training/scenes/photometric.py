"""Photometric augmentation (lighting, colour, blur and noise), applied to batches on the training device."""

import torch
from torch import Tensor
from torch.nn import functional as F

# These probabilities are those of the paper cited in `fit.box_losses`.
JITTER_PROBABILITY = 0.8
GRAYSCALE_PROBABILITY = 0.2
BLUR_PROBABILITY = 0.5


def apply_photometric_augmentation(images: Tensor) -> Tensor:
    """Apply random colour jitter, greyscale, blur and noise to BGR images from 0 to 255, shape (B, 3, H, W)."""
    batch_size, _, height, width = images.shape

    def sample_normal(std: float, *shape: int) -> Tensor:
        return torch.randn(batch_size, *(shape or (1, 1, 1)), device=images.device) * std

    def sample_bernoulli(probability: float) -> Tensor:
        return (torch.rand(batch_size, 1, 1, 1, device=images.device) < probability).float()

    jitter = sample_bernoulli(JITTER_PROBABILITY)
    x = images / 255
    gray = (x * torch.softmax(sample_normal(0.5, 3, 1, 1), dim=1)).sum(dim=1, keepdim=True)
    saturated = gray + (x - gray) * sample_normal(0.4).mul(jitter).exp()
    tinted = saturated * sample_normal(0.08, 3, 1, 1).mul(jitter).exp()
    x = torch.lerp(tinted, gray, sample_bernoulli(GRAYSCALE_PROBABILITY))
    illumination = F.interpolate(sample_normal(0.35, 1, 4, 4) * sample_bernoulli(0.5), (height, width), mode="bicubic")
    x = (x * (jitter * (illumination + sample_normal(0.25) - 0.08)).exp()).clamp(min=1e-4)
    # Compress highlights and vary gamma, then reduce contrast.
    x = torch.where(x > 0.8, 0.8 + 0.2 * ((x - 0.8) / 0.3).tanh(), x) ** sample_normal(0.25).mul(jitter).exp()
    x = torch.lerp(
        x, x.mean(dim=(1, 2, 3), keepdim=True), sample_normal(0.25).abs().clamp(max=0.6) * sample_bernoulli(0.3)
    )
    x = _apply_gaussian_blur(x, (0.3 + sample_normal(0.65).abs()) * sample_bernoulli(BLUR_PROBABILITY) + 0.01)
    x = x + torch.randn_like(gray) * sample_normal(0.02).abs() * sample_bernoulli(0.5)
    return x.clamp(0, 1) * 255


def _apply_gaussian_blur(images: Tensor, sigma_px: Tensor) -> Tensor:
    """Blur each image with a separate sigma, by treating the batch dimension as convolution groups."""
    kernels = torch.exp(-0.5 * (torch.arange(-4, 5, device=images.device) / sigma_px) ** 2)
    kernels = kernels / kernels.sum(dim=-1, keepdim=True)
    planes = F.pad(images, (4, 4, 4, 4), mode="replicate").transpose(0, 1).contiguous()
    planes = F.conv2d(F.conv2d(planes, kernels, groups=len(images)), kernels.transpose(2, 3), groups=len(images))
    return planes.transpose(0, 1)
