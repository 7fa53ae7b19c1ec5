"""The shape network in PyTorch. `shapes/network_io.py` explains how its 2-D convolutions mix adjacent slices."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from SpineLabelerLib.shapes.network_io import CROP_GRID, IN_SCAN_CHANNEL, INPUT_CHANNEL_COUNT, OUTPUT_CHANNEL_COUNT
from SpineLabelerLib.training.networks import ExportableNetwork, ResidualBlock, build_conv_block, upsample_2x


class CrossSliceBlock(nn.Module):
    """A residual convolution over the same pixel in the two adjacent slices of a strip."""

    def __init__(self, channel_count: int, stride: int) -> None:
        super().__init__()
        slice_rows = CROP_GRID.side_pixels // stride
        self.conv = nn.Conv2d(
            channel_count, channel_count, (3, 1), padding=(slice_rows, 0), dilation=(slice_rows, 1), bias=False
        )
        self.bn = nn.BatchNorm2d(channel_count)

    def forward(self, x: Tensor, valid_mask: Tensor) -> Tensor:
        """`valid_mask` is 0 on the separator between two crops, which keeps them independent."""
        return torch.relu_(x + self.bn(self.conv(x * valid_mask)))


class ShapeUNet(ExportableNetwork):
    """A U-Net on each slice, whose coarser stages also mix adjacent slices."""

    output_names = ("maps",)
    input_channel_count = INPUT_CHANNEL_COUNT

    def __init__(self) -> None:
        super().__init__()
        self.down1 = nn.Sequential(build_conv_block(self.input_channel_count, 16, 3, 2), build_conv_block(16, 16))
        self.down2 = nn.Sequential(build_conv_block(16, 32, 3, 2), build_conv_block(32, 32))
        self.down3 = build_conv_block(32, 64, 3, 2)
        self.deep = ResidualBlock(64, 64)
        self.across2, self.across_up = CrossSliceBlock(32, 4), CrossSliceBlock(32, 4)
        self.across3 = nn.ModuleList(CrossSliceBlock(64, 8) for _ in range(3))
        self.lift3, self.up2 = build_conv_block(64, 32, 1), build_conv_block(32, 32)
        self.lift2, self.up1 = build_conv_block(32, 16, 1), build_conv_block(16, 16)
        self.head = nn.Conv2d(16, 4 * OUTPUT_CHANNEL_COUNT, 3, padding=1)

    def forward(self, image: Tensor) -> tuple[Tensor]:
        valid_mask = image[:, IN_SCAN_CHANNEL : IN_SCAN_CHANNEL + 1]
        stage1 = self.down1(image)
        mask2, mask3 = (functional.max_pool2d(valid_mask, stride).to(stage1.dtype) for stride in (4, 8))
        stage2 = self.across2(self.down2(stage1), mask2)
        x = self.across3[0](self.down3(stage2), mask3)
        x = self.across3[2](self.across3[1](self.deep(x), mask3), mask3)
        x = self.across_up(self.up2(stage2 + upsample_2x(self.lift3(x))), mask2)
        x = self.up1(stage1 + upsample_2x(self.lift2(x)))
        return (functional.pixel_shuffle(self.head(x), 2),)
