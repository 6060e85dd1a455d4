"""Backbone networks, which give feature maps at strides 4, 8, 16 and 32."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pigbridge.vision.hub import fetch_timm_weights

BACKBONES = {
    "mobilenet": "mobilenetv3_large_100.ra_in1k",
    "resnet50": "resnet50.a1_in1k",
    "resnet101": "resnet101.a1h_in1k",
    "resnet101-dcn": "resnet101.a1h_in1k",
}


def build_backbone(name: str, *, imagenet: bool) -> tuple[nn.Module, list[int]]:
    """Build a backbone that takes BGR input.

    Args:
        name: A key of `BACKBONES`.
        imagenet: Load ImageNet weights instead of initialising randomly.

    Returns:
        The network, and the channel count of each of its four outputs.
    """
    weight_options = fetch_timm_weights(BACKBONES[name]) if imagenet else {}
    backbone = timm.create_model(BACKBONES[name], features_only=True, out_indices=(1, 2, 3, 4), **weight_options)
    channel_counts = list(backbone.feature_info.channels())
    if name == "mobilenet":
        backbone.blocks[-1], channel_counts[-1] = nn.Identity(), 160
    if name.endswith("-dcn"):
        for stage in ("layer2", "layer3", "layer4"):
            for block in getattr(backbone, stage):
                block.conv2 = DeformableConv2d(block.conv2)
    stem = next(module for module in backbone.modules() if isinstance(module, nn.Conv2d))
    stem.weight.data = stem.weight.data.flip(1)
    return backbone, channel_counts


class DeformableConv2d(nn.Module):
    """A 3x3 convolution with learned sampling offsets. It uses `grid_sample`, which exports to ONNX."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.stride = convolution.weight, convolution.stride[0]
        self.offsets = nn.Conv2d(convolution.in_channels, 18, 3, self.stride, 1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        """Convolve a batch of shape (B, C, H, W)."""
        offsets = self.offsets(x).float()
        rows, columns = (torch.arange(length, device=x.device) * self.stride + 0.5 for length in offsets.shape[2:])
        taps = []
        for tap in range(9):
            grid_x = (columns + tap % 3 - 1 + offsets[:, 2 * tap]) / x.shape[3]
            grid_y = (rows[:, None] + tap // 3 - 1 + offsets[:, 2 * tap + 1]) / x.shape[2]
            taps.append(F.grid_sample(x.float(), torch.stack([grid_x, grid_y], dim=-1) * 2 - 1, align_corners=False))
        return F.conv2d(torch.cat(taps, dim=1), self.weight.permute(0, 2, 3, 1).flatten(1)[..., None, None])
