"""PyTorch networks and their building blocks. Submodule attribute names are the weight names in the ONNX files."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from SpineLabelerLib.detection.network.network_io import HEATMAP_STRIDE, LANDMARK_CHANNELS, POSE_CHANNELS, STRIDE

PRETRAINED_ENCODER = "timm/resnet18.a1_in1k"
INITIAL_HEATMAP_LOGIT = -4.0
"""Heatmaps are nearly all background."""


def build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a convolution followed by batch normalization and a ReLU."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def upsample_2x(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


def _center_intensities(image: Tensor) -> Tensor:
    """Map intensities from 0 to 1 to approximately zero mean and unit variance."""
    return 4 * image - 1.5


class ResidualBlock(nn.Module):
    """Two convolutions and a shortcut, with the attribute names of the pretrained ResNet."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, row_dilation: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, (row_dilation, 1), (row_dilation, 1), bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(out_channels), nn.BatchNorm2d(out_channels)
        self.downsample = build_conv_block(in_channels, out_channels, 1, stride)[:2] if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.bn2(self.conv2(torch.relu_(self.bn1(self.conv1(x))))) + self.downsample(x))


class ExportableNetwork(nn.Module):
    """A network with one input, `image`, and the attributes that the ONNX export requires."""

    input_channel_count: int
    output_names: tuple[str, ...]
    example_image_shape = (96, 64)
    """Rows and columns of the input that the export traces."""


class VertebraNet(ExportableNetwork):
    """The first three stages of ResNet-18, a stage with a long receptive field along the spine, and a small decoder."""

    output_names = ("heat", "traits")
    input_channel_count = 2

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(self.input_channel_count, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(ResidualBlock(64, 64), ResidualBlock(64, 64))
        self.layer2 = nn.Sequential(ResidualBlock(64, 128, 2), ResidualBlock(128, 128))
        self.layer3 = nn.Sequential(ResidualBlock(128, 256, 2), ResidualBlock(256, 256))
        self.context = nn.Sequential(
            build_conv_block(256, 128, 3, 2), ResidualBlock(128, 128, row_dilation=2), nn.Dropout2d(0.1)
        )
        self.skip3, self.up3 = build_conv_block(256, 128, 1), build_conv_block(128, 96)
        self.skip2, self.up2 = build_conv_block(128, 96, 1), build_conv_block(96, 64)
        self.skip1, self.up1 = build_conv_block(64, 64, 1), build_conv_block(64, 64)
        self.heat = nn.Conv2d(64, 2 * (STRIDE // HEATMAP_STRIDE) ** 2, 1)
        self.traits = nn.Conv2d(64, POSE_CHANNELS.stop, 1)
        assert self.heat.bias is not None and self.traits.bias is not None
        self.heat.bias.data[:] = self.traits.bias.data[LANDMARK_CHANNELS] = INITIAL_HEATMAP_LOGIT

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        stem = functional.max_pool2d(torch.relu_(self.bn1(self.conv1(_center_intensities(image)))), 3, 2, 1)
        stage1 = self.layer1(stem)
        stage2 = self.layer2(stage1)
        stage3 = self.layer3(stage2)
        x = self.up3(self.skip3(stage3) + upsample_2x(self.context(stage3)))
        x = self.up2(self.skip2(stage2) + upsample_2x(x))
        x = self.up1(self.skip1(stage1) + upsample_2x(x))
        return functional.pixel_shuffle(self.heat(x), STRIDE // HEATMAP_STRIDE), self.traits(x)

    def load_pretrained_encoder(self) -> None:
        """Initialize the encoder with ImageNet weights, which are downloaded once."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights: dict[str, Any] = load_file(hf_hub_download(PRETRAINED_ENCODER, "model.safetensors"))
        grayscale_kernel = weights["conv1.weight"].sum(1, keepdim=True)
        weights["conv1.weight"] = torch.cat([grayscale_kernel, 0.5 * grayscale_kernel.roll(1, 0)], 1)
        shared_weights = {name: value for name, value in weights.items() if name in self.state_dict()}
        self.load_state_dict(shared_weights, strict=False)


class SmallUNet(ExportableNetwork):
    """A U-Net that is fast enough to run on every slice. Its output has a quarter of the input's resolution."""

    output_names = ("heat",)
    input_channel_count = 1

    def __init__(self, out_channels: int = 1, width_multiplier: float = 1.0) -> None:
        super().__init__()
        fine, middle, coarse = (16 * round(width_multiplier * multiple) for multiple in (2, 3, 5))
        self.down1 = nn.Sequential(
            build_conv_block(self.input_channel_count, 16, 5, 2),
            build_conv_block(16, fine, 3, 2),
            build_conv_block(fine, fine),
        )
        self.down2 = nn.Sequential(build_conv_block(fine, middle, 3, 2), ResidualBlock(middle, middle))
        self.down3 = nn.Sequential(
            build_conv_block(middle, coarse, 3, 2), ResidualBlock(coarse, coarse), build_conv_block(coarse, middle, 1)
        )
        self.up2, self.up1 = build_conv_block(middle, fine), build_conv_block(fine, fine)
        self.head = nn.Conv2d(fine, out_channels, 1)
        assert self.head.bias is not None
        self.head.bias.data[0] = INITIAL_HEATMAP_LOGIT

    def forward(self, image: Tensor) -> tuple[Tensor]:
        stage1 = self.down1(_center_intensities(image))
        stage2 = self.down2(stage1)
        x = self.up2(stage2 + upsample_2x(self.down3(stage2)))
        return (self.head(self.up1(stage1 + upsample_2x(x))),)
