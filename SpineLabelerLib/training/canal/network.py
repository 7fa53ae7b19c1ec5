"""The canal network in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.training.networks import ExportableNetwork, ResidualBlock, build_conv_block, upsample_2x

SCORE_DROPOUT = 0.15


class CanalUNet(ExportableNetwork):
    """A U-Net for the masks. Its coarsest stage, pooled over the crop, also gives the scores."""

    output_names = ("maps", "scores")
    input_channel_count = io.INPUT_CHANNEL_COUNT

    def __init__(self) -> None:
        super().__init__()
        self.down1 = nn.Sequential(build_conv_block(self.input_channel_count, 16, 3, 2), build_conv_block(16, 16))
        self.down2 = nn.Sequential(build_conv_block(16, 32, 3, 2), build_conv_block(32, 32))
        self.down3 = nn.Sequential(build_conv_block(32, 64, 3, 2), ResidualBlock(64, 64))
        self.lift3, self.up2 = build_conv_block(64, 32, 1), build_conv_block(32, 32)
        self.lift2, self.up1 = build_conv_block(32, 16, 1), build_conv_block(16, 16)
        self.map_head = nn.Conv2d(16, 4 * io.MAP_COUNT, 1)
        self.down4 = nn.Sequential(build_conv_block(64, 96, 3, 2), build_conv_block(96, 96, 1))
        self.score_head = nn.Sequential(nn.Dropout(SCORE_DROPOUT), nn.Conv2d(96, io.SCORE_COUNT, 1))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        stage1 = self.down1(image)
        stage2 = self.down2(stage1)
        stage3 = self.down3(stage2)
        x = self.up2(stage2 + upsample_2x(self.lift3(stage3)))
        x = self.up1(stage1 + upsample_2x(self.lift2(x)))
        pooled = torch.mean(self.down4(stage3), (2, 3), keepdim=True)
        return functional.pixel_shuffle(self.map_head(x), 2), self.score_head(pooled)
