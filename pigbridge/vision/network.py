"""A box-prompted CondInst: an FCOS-style detector, and a mask head whose filters are generated for each prompt.

The modules' attribute names are the weight names in model files, so renaming one breaks existing models. Among them,
`side*` are lateral convolutions, `back*` reduce channels on the top-down path, `code` pools a crop to one vector,
`traits` predicts the logits of `MaskAttribute`, `change` predicts a residual, and `cells` is the detection output.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pigbridge.vision.backbones import build_backbone
from pigbridge.vision.tensor_layout import (
    CROP_CELLS,
    CROP_MARGIN,
    FEATURE_STRIDE_PX,
    PIXEL_MEAN,
    PIXEL_STD,
    STRIDE_PX,
    MaskAttribute,
)

MASK_CHANNELS = 24
_DYNAMIC_LAYERS = [(18, 16), (16, 16), (16, 1)]


def build_conv_block(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Build a padded convolution with batch normalisation and ReLU.

    Args:
        in_channels: Input channel count.
        out_channels: Output channel count.
        kernel: Odd kernel size.
        stride: Convolution stride.

    Returns:
        The three layers.
    """
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _upsample_2x(x: Tensor, mode: str = "nearest") -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode=mode)


def build_crop_grid(boxes: Tensor, cell_count: int, margin: float = CROP_MARGIN) -> Tensor:
    """Build a sampling grid over each box.

    Args:
        boxes: Shape (..., 4).
        cell_count: Cells on each side of the grid.
        margin: Factor by which each box is enlarged about its centre.

    Returns:
        The x and y of each cell's centre in the units of `boxes`, shape (..., cell_count, cell_count, 2).
    """
    steps = (torch.arange(cell_count, device=boxes.device) + 0.5) / cell_count - 0.5
    offsets = torch.stack([steps[None].expand(cell_count, -1), steps[:, None].expand(-1, cell_count)], dim=-1)
    centers, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return centers[..., None, None, :] + sizes[..., None, None, :] * offsets * margin


def sample_grid(feature_maps: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample N crops from each feature map.

    Args:
        feature_maps: Shape (B, C, H, W).
        grid: Coordinates from -1 to 1, shape (B, N, S, S, 2).
        mode: Interpolation mode of `grid_sample`.

    Returns:
        Shape (B * N, C, S, S).
    """
    batch_size, channels, side = feature_maps.shape[0], feature_maps.shape[1], grid.shape[2]
    crops = F.grid_sample(feature_maps, grid.reshape(batch_size, -1, side, 2), mode, align_corners=False)
    return crops.reshape(batch_size, channels, -1, side, side).transpose(1, 2).reshape(-1, channels, side, side)


class MaskHead(nn.Module):
    """A small U-Net over each prompt's crop, ending in three 1x1 layers generated from the pooled crop."""

    coordinates: Tensor

    def __init__(self) -> None:
        super().__init__()
        unit_grid = build_crop_grid(torch.tensor([-1.0, -1, 1, 1]), CROP_CELLS).permute(2, 0, 1)[None]
        self.register_buffer("coordinates", unit_grid.contiguous())
        self.down1, self.down2 = build_conv_block(MASK_CHANNELS + 2, 16), build_conv_block(16, 32, stride=2)
        self.down3 = nn.Sequential(build_conv_block(32, 48, stride=2), build_conv_block(48, 48))
        self.down4 = build_conv_block(48, 64, stride=2)
        self.pool = build_conv_block(64, 128, kernel=1)
        self.code = nn.Sequential(nn.Conv2d(64, 128, CROP_CELLS // 8), nn.ReLU())
        self.back4, self.up3 = build_conv_block(128, 48, 1), build_conv_block(48, 48)
        self.back3, self.up2 = build_conv_block(48, 32, 1), build_conv_block(32, 32)
        self.back2 = build_conv_block(32, 16, 1)
        self.controller = nn.Conv2d(128, sum((n_in + 1) * n_out for n_in, n_out in _DYNAMIC_LAYERS), 1)
        self.traits = nn.Conv2d(128, len(MaskAttribute), 1)
        nn.init.normal_(self.controller.weight, std=0.005)
        assert self.controller.bias is not None and self.traits.bias is not None
        nn.init.constant_(self.traits.bias, 2.5)
        nn.init.normal_(self.controller.bias, std=0.2)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return mask logits (N, S, S) and attribute logits (N, 2) for feature crops of shape (N, C, S, S)."""
        # Channels are concatenated and mixed in channels-last layout, which saves OpenVINO two transposes.
        coordinates = self.coordinates.permute(0, 2, 3, 1).expand(crops.shape[0], -1, -1, -1)
        x1 = self.down1(torch.cat([crops.permute(0, 2, 3, 1), coordinates], dim=3).permute(0, 3, 1, 2))
        x2 = self.down2(x1)
        x3 = self.down3(x2)
        x4 = self.down4(x3)
        pooled = self.code(x4)
        x3 = self.up3(x3 + _upsample_2x(self.back4(self.pool(x4) + pooled)))
        x2 = self.up2(x2 + _upsample_2x(self.back3(x3)))
        x1 = x1 + _upsample_2x(self.back2(x2), "bilinear")
        x = torch.cat([x1.permute(0, 2, 3, 1), coordinates], dim=3).flatten(1, 2)
        filters = (
            self.controller(pooled).flatten(1).split([(n_in + 1) * n_out for n_in, n_out in _DYNAMIC_LAYERS], dim=1)
        )
        for (in_channels, out_channels), parameters in zip(_DYNAMIC_LAYERS, filters, strict=True):
            layer = parameters.reshape(-1, out_channels, in_channels + 1).transpose(1, 2)
            x = x @ layer[:, :-1] + layer[:, -1:]
            x = x.relu() if out_channels > 1 else x
        return x.reshape(-1, CROP_CELLS, CROP_CELLS), self.traits(pooled).flatten(1)


class EdgeHead(nn.Module):
    """Refines a mask on a finer grid from the image pixels, to recover ears, legs and the boundary between two pigs."""

    def __init__(self) -> None:
        super().__init__()
        self.down1 = build_conv_block(4, 16)
        self.down2 = nn.Sequential(build_conv_block(16, 24, stride=2), build_conv_block(24, 24))
        self.down3 = nn.Sequential(build_conv_block(24, 48, stride=2), build_conv_block(48, 48))
        self.down4 = nn.Sequential(
            build_conv_block(48, 64, stride=2), build_conv_block(64, 64), build_conv_block(64, 48)
        )
        self.up3 = nn.Sequential(build_conv_block(48, 48), build_conv_block(48, 24, 1))
        self.up2 = nn.Sequential(build_conv_block(24, 24), build_conv_block(24, 16, 1))
        self.up1, self.change = build_conv_block(16, 16), nn.Conv2d(16, 1, 1, bias=False)
        nn.init.zeros_(self.change.weight)

    def forward(self, patches: Tensor) -> Tensor:
        """Return logits (N, S, S) for patches of shape (N, 4, S, S): BGR from 0 to 255, and the mask head's logits."""
        color, logits = patches[:, :3], patches[:, 3:].clamp(-6, 6)
        color = color / (color.mean(dim=(1, 2, 3), keepdim=True) + 8) - 1
        x1 = self.down1(torch.cat([2 * color, logits / 4], dim=1))
        x2 = self.down2(x1)
        x3 = self.down3(x2)
        x2 = x2 + _upsample_2x(self.up3(x3 + _upsample_2x(self.down4(x3))))
        return (logits + 4 * self.change(self.up1(x1 + _upsample_2x(self.up2(x2)))))[:, 0]


class Network(nn.Module):
    """Backbone, feature pyramid, detection head, mask head and edge head."""

    def __init__(self, backbone: str = "mobilenet", *, imagenet: bool = False) -> None:
        """Build the network.

        Args:
            backbone: A key of `backbones.BACKBONES`.
            imagenet: Start the backbone from ImageNet weights. The other layers are always untrained.
        """
        super().__init__()
        self.backbone_name = backbone
        self.backbone, channel_counts = build_backbone(backbone, imagenet=imagenet)
        self.top = nn.Sequential(build_conv_block(channel_counts[3], 96, 1), build_conv_block(96, 96))
        self.side16, self.merge16 = build_conv_block(channel_counts[2], 96, 1), build_conv_block(96, 96)
        self.side8, self.back16, self.merge8 = (
            build_conv_block(channel_counts[1], 64, 1),
            build_conv_block(96, 64, 1),
            build_conv_block(64, 64),
        )
        self.side4, self.back8 = (
            build_conv_block(channel_counts[0], MASK_CHANNELS, 1),
            build_conv_block(64, MASK_CHANNELS, 1),
        )
        self.tower, self.cells = build_conv_block(64, 48), nn.Conv2d(48, 6, 1)
        self.mask_head, self.edge_head = MaskHead(), EdgeHead()
        nn.init.zeros_(self.cells.weight)
        assert self.cells.bias is not None
        self.cells.bias.data = torch.tensor([-4.0, 0, 0, 0, 0, 0])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run the backbone and the detection head.

        Args:
            images: BGR from 0 to 255, shape (B, 3, H, W). H and W must be multiples of 32.

        Returns:
            The cells, shape (B, 6, H / 8, W / 8): score logit; distances in pixels to the box's left, top, right and
            bottom; and xy correlation. Then the mask features, shape (B, MASK_CHANNELS, H / 4, W / 4).
        """
        c4, c8, c16, c32 = self.backbone((images - PIXEL_MEAN) / PIXEL_STD)
        p16 = self.merge16(self.side16(c16) + _upsample_2x(self.top(c32)))
        p8 = self.merge8(self.side8(c8) + _upsample_2x(self.back16(p16)))
        score, distances, xy_correlation = self.cells(self.tower(p8)).float().split([1, 4, 1], dim=1)
        cells = torch.cat([score, distances.exp() * (4 * STRIDE_PX), xy_correlation.tanh()], dim=1)
        return cells, self.side4(c4) + _upsample_2x(self.back8(p8))

    def get_early_layers(self) -> list[nn.Module]:
        """Return the layers whose features (edges and textures) differ little between farms.

        Returns:
            The backbone's modules up to stride 8.
        """
        names = ["conv1", "bn1", "layer1", "layer2"]
        if self.backbone_name == "mobilenet":
            names = ["conv_stem", "bn1", "blocks.0", "blocks.1", "blocks.2"]
        return [self.backbone.get_submodule(name) for name in names]

    def predict_masks(self, features: Tensor, boxes: Tensor, margin: float = CROP_MARGIN) -> tuple[Tensor, Tensor]:
        """Run the mask head.

        Args:
            features: The mask features from `forward`.
            boxes: Prompts in the image's pixels, shape (B, N, 4).
            margin: Factor by which each box is enlarged. Use 1 for boxes that are already mask regions.

        Returns:
            Mask logits, shape (B * N, CROP_CELLS, CROP_CELLS), and attribute logits, shape (B * N, 2).
        """
        size = torch.tensor(features.shape[:1:-1], device=features.device) * FEATURE_STRIDE_PX
        return self.mask_head(sample_grid(features, build_crop_grid(boxes, CROP_CELLS, margin) / size * 2 - 1))
