"""The 3-D U-Net that segments one whole vertebra, built from 2-D convolutions.

onnxruntime runs 2-D convolutions several times faster than 3-D ones. A feature map of shape (planes, rows, columns) is
therefore stored as one (planes * rows, columns) image: a 3 x 3 kernel works within a plane, and a kernel dilated by
`rows` works across planes.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from SpineLabelerLib.training.networks import ExportableNetwork, upsample_2x
from SpineLabelerLib.vertebrae.crop import CROP_SHAPE

CHANNEL_COUNTS = (16, 32, 64, 96)
"""Of the four stages, at 1/2 to 1/16 of the crop's resolution."""
ENCODER_BLOCK_COUNTS, DECODER_BLOCK_COUNTS = (1, 2, 2, 3), (1, 2, 2)
SOFT_TISSUE_SCALE_HU, BONE_SCALE_HU = 300.0, 600.0
BONE_RANGE = (-0.5, 4.0)
"""In units of `BONE_SCALE_HU`: from below fat to metal."""
INITIAL_LOGIT = -3.0


def _fold_planes(features: Tensor, row_count: int) -> Tensor:
    """Halve the number of planes by moving every second one into the channels."""
    _, channel_count, height, width = features.shape
    pairs = features.reshape(-1, channel_count, height // row_count // 2, 2, row_count, width)
    return pairs.permute(0, 3, 1, 2, 4, 5).reshape(-1, 2 * channel_count, height // 2, width)


def _unfold_planes(features: Tensor, row_count: int) -> Tensor:
    """Invert `_fold_planes`."""
    _, channel_count, height, width = features.shape
    pairs = features.reshape(-1, 2, channel_count // 2, height // row_count, row_count, width)
    return pairs.permute(0, 2, 3, 1, 4, 5).reshape(-1, channel_count // 2, 2 * height, width)


def _build_convolution(
    input_count: int, output_count: int, kernel_size: int | tuple[int, int], **options: Any
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(input_count, output_count, kernel_size, bias=False, **options), nn.BatchNorm2d(output_count)
    )


class FactorizedBlock(nn.Module):
    """A residual 3 x 3 x 3 convolution, as one within the planes and one across them."""

    def __init__(self, channel_count: int, row_count: int) -> None:
        super().__init__()
        self.within = _build_convolution(channel_count, channel_count, 3, padding=1)
        self.across = _build_convolution(
            channel_count, channel_count, (3, 1), padding=(row_count, 0), dilation=(row_count, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu_(features + self.across(torch.relu_(self.within(features))))


class PositionEmbedding(nn.Module):
    """Adds a learned bias for each plane, row and column, which tells the central vertebra from its neighbors."""

    def __init__(self, channel_count: int, stride: int) -> None:
        super().__init__()
        self.biases = nn.ParameterList()
        for axis, size in enumerate(CROP_SHAPE):
            phases = torch.linspace(0, torch.pi, size // stride) * 3 * torch.rand(channel_count, 1)
            waves = 0.5 * torch.cos(phases + 2 * torch.pi * torch.rand(channel_count, 1))
            self.biases.append(waves.reshape(channel_count, *(-1 if other == axis else 1 for other in range(3))))

    def forward(self, features: Tensor) -> Tensor:
        return features + (self.biases[0] + self.biases[1] + self.biases[2]).flatten(1, 2).to(features.dtype)


class WholeVertebraUNet(ExportableNetwork):
    """Maps (batch, 1, planes * rows, columns) Hounsfield units to logits of the same shape."""

    input_channel_count = 1
    output_names = ("logits",)
    example_image_shape = (CROP_SHAPE[0] * CROP_SHAPE[1], CROP_SHAPE[2])

    def __init__(self) -> None:
        super().__init__()
        self.row_counts = [CROP_SHAPE[1] >> stage for stage in range(len(CHANNEL_COUNTS) + 1)]
        self.downsample = nn.ModuleList([_build_convolution(4, CHANNEL_COUNTS[0], 4, stride=2, padding=1)])
        self.upsample = nn.ModuleList()
        for fine_count, coarse_count in pairwise(CHANNEL_COUNTS):
            self.downsample.append(_build_convolution(2 * fine_count, coarse_count, 2, stride=2))
            self.upsample.append(_build_convolution(coarse_count, 2 * fine_count, 1))
        self.positions = nn.ModuleList(
            PositionEmbedding(count, 2 << stage) if stage else nn.Identity()
            for stage, count in enumerate(CHANNEL_COUNTS)
        )
        self.encoder, self.decoder = (
            nn.ModuleList(
                nn.Sequential(
                    *(FactorizedBlock(CHANNEL_COUNTS[stage], self.row_counts[stage + 1]) for _ in range(count))
                )
                for stage, count in enumerate(block_counts)
            )
            for block_counts in (ENCODER_BLOCK_COUNTS, DECODER_BLOCK_COUNTS)
        )
        self.head = nn.Conv2d(CHANNEL_COUNTS[0], 8, 3, padding=1)
        assert self.head.bias is not None
        self.head.bias.data[:] = INITIAL_LOGIT

    def forward(self, image: Tensor) -> tuple[Tensor]:
        image = _fold_planes(image, self.row_counts[0])
        features = torch.cat(
            [2 * functional.softsign(image / SOFT_TISSUE_SCALE_HU), (image / BONE_SCALE_HU).clamp(*BONE_RANGE)], 1
        )
        skips = []
        for stage, blocks in enumerate(self.encoder):
            if stage:
                skips.append(features)
                features = _fold_planes(features, self.row_counts[stage])
            features = blocks(torch.relu_(self.positions[stage](self.downsample[stage](features))))
        for stage in reversed(range(len(skips))):
            features = _unfold_planes(torch.relu_(self.upsample[stage](features)), self.row_counts[stage + 2])
            features = self.decoder[stage](skips[stage] + upsample_2x(features))
        return (_unfold_planes(functional.pixel_shuffle(self.head(features), 2), self.row_counts[0]),)
