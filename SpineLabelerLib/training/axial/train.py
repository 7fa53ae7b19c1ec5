"""Train the axial network, which is the default method for axial slices."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from SpineLabelerLib.axial.network import DIRECTION_CHANNELS, HEATMAP_CHANNEL, OFFSET_CHANNELS, REGION_CHANNELS
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.training.axial.crops import UNKNOWN_REGION
from SpineLabelerLib.training.axial.dataset import AxialDataset
from SpineLabelerLib.training.config import TrainingConfig
from SpineLabelerLib.training.export import export_onnx, load_onnx_weights
from SpineLabelerLib.training.losses import compute_heatmap_loss, compute_regression_loss
from SpineLabelerLib.training.networks import SmallUNet
from SpineLabelerLib.training.training_loop import Batch, train_network

STEP_COUNT, LEARNING_RATE = 9000, 3e-3
WIDTH_MULTIPLIER = 1.5
"""Relative to the centerline network, because this one also predicts the region, size and rotation."""
HEATMAP_WEIGHT = 3
"""The heatmap has the largest weight, because all other outputs are read at its peak."""
REGION_SMOOTHING = 0.05
"""A slice at the border between two regions could belong to either."""
NETWORK_FILE = "axial.onnx"


def build_axial_network() -> SmallUNet:
    return SmallUNet(DIRECTION_CHANNELS.stop, WIDTH_MULTIPLIER)


def train_axial_network(cases: Sequence[Case], output_directory: Path, config: TrainingConfig) -> None:
    dataset = AxialDataset(cases, config.seed)
    torch.manual_seed(config.seed)
    network = build_axial_network()
    if config.fine_tune:
        load_onnx_weights(network, config.base_model.require_file(NETWORK_FILE))
    schedule = config.build_schedule(STEP_COUNT, LEARNING_RATE)
    train_network(network, dataset.sample_batch, _compute_loss, schedule, output_directory / "checkpoints/axial.pt")
    export_onnx(network, output_directory / NETWORK_FILE)


def _compute_loss(outputs: list[Tensor], batch: Batch) -> Tensor:
    (output,), region = outputs, batch["region"]
    cross_entropy = functional.cross_entropy(
        output[:, REGION_CHANNELS],
        region,
        ignore_index=UNKNOWN_REGION,
        reduction="sum",
        label_smoothing=REGION_SMOOTHING,
    )
    return (
        HEATMAP_WEIGHT * compute_heatmap_loss(output[:, HEATMAP_CHANNEL], batch["heatmap"], batch["heatmap_weight"])
        + cross_entropy / ((region != UNKNOWN_REGION).sum() + 1)  # A batch may have no cell with a region.
        + compute_regression_loss(output[:, OFFSET_CHANNELS.start :], batch["geometry"], batch["geometry_weight"])
    )
