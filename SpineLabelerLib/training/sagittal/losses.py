"""The losses of the centerline network and the vertebra network."""

import torch
from torch import Tensor

from SpineLabelerLib.detection.network.network_io import LANDMARK_CHANNELS, LEVEL_CHANNELS, POSE_CHANNELS
from SpineLabelerLib.training.ground_truth import UNKNOWN_LEVEL
from SpineLabelerLib.training.losses import compute_heatmap_loss, compute_regression_loss
from SpineLabelerLib.training.sagittal.targets import LOG_HEIGHT_CHANNEL
from SpineLabelerLib.training.training_loop import Batch

HEATMAP_WEIGHT, LANDMARK_WEIGHT, LEVEL_WEIGHT, GEOMETRY_WEIGHT = 3.0, 0.7, 0.6, 0.8
"""The heatmap has the largest weight, because all other outputs are read at its peaks."""
LEVEL_SMOOTHING = 0.03
"""The target probability of the two adjacent levels together. Raters differ by one level in a few percent of scans."""
MIN_LOG_HEIGHT = -0.6
"""Smaller bodies cover no fewer cells, so their weight does not increase further."""


def compute_centerline_loss(outputs: list[Tensor], batch: Batch) -> Tensor:
    return compute_heatmap_loss(outputs[0], batch["heatmap"], batch["heatmap_weight"])


def compute_vertebra_loss(outputs: list[Tensor], batch: Batch) -> Tensor:
    heatmap, attributes = outputs
    heatmap_loss = compute_heatmap_loss(heatmap, batch["heatmap"], batch["heatmap_weight"])
    landmark_loss = compute_heatmap_loss(attributes[:, LANDMARK_CHANNELS], batch["landmarks"], batch["landmark_weight"])
    level_loss = _compute_level_loss(attributes[:, LEVEL_CHANNELS], batch)
    geometry_loss = compute_regression_loss(attributes[:, POSE_CHANNELS], batch["geometry"], batch["geometry_weight"])
    return (
        HEATMAP_WEIGHT * heatmap_loss
        + LANDMARK_WEIGHT * landmark_loss
        + LEVEL_WEIGHT * level_loss
        + GEOMETRY_WEIGHT * geometry_loss
    )


def _compute_level_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return the cross-entropy over the cells with a known level. `logits` is (batch, levels, rows, columns)."""
    is_known = batch["level"] != UNKNOWN_LEVEL
    log_probabilities = logits.permute(0, 2, 3, 1)[is_known].log_softmax(dim=1)
    levels = batch["level"][is_known, None]
    adjacent_levels = torch.cat([levels - 1, levels + 1], dim=1).clamp(0, log_probabilities.shape[1] - 1)
    target_term = log_probabilities.gather(1, levels)[:, 0]
    adjacent_term = log_probabilities.gather(1, adjacent_levels).mean(dim=1)
    cross_entropy = -(1 - LEVEL_SMOOTHING) * target_term - LEVEL_SMOOTHING * adjacent_term
    # Divide by the body's area, so that small bodies, which cover few cells, count as much as large ones.
    area = torch.exp(2 * batch["geometry"][:, LOG_HEIGHT_CHANNEL][is_known].clamp(min=MIN_LOG_HEIGHT))
    return (cross_entropy / area).sum() / ((1 / area).sum() + 1)
