"""Loss functions shared by the sagittal and axial networks."""

from torch import Tensor
from torch.nn import functional

MIN_FOCAL_WEIGHT = 0.03
"""The weight of a cell that is already predicted exactly."""
HEATMAP_PSEUDO_COUNT = 4
"""Added to the target mass of each example, so that the loss of a batch without peaks is finite."""
SMOOTH_L1_BETA = 0.1
"""Larger errors count linearly, so that one wrong label does not dominate a batch."""
REGRESSION_PSEUDO_COUNT = 10
"""Added to the cell count, which reduces the loss of a batch with very few labeled cells."""


def compute_heatmap_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return the focal cross-entropy against a soft heatmap. All arguments have the same shape."""
    focal_weight = (logits.sigmoid() - target).abs().detach() + MIN_FOCAL_WEIGHT
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    target_mass = (target * weight).sum() + HEATMAP_PSEUDO_COUNT * len(target)
    return (cross_entropy * focal_weight * weight).sum() / target_mass


def compute_regression_loss(prediction: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return the sum of each channel's weighted mean error. All arguments are (batch, channels, rows, columns)."""
    error = functional.smooth_l1_loss(prediction, target, reduction="none", beta=SMOOTH_L1_BETA)
    reduced_axes = (0, 2, 3)
    return ((error * weight).sum(reduced_axes) / (weight.sum(reduced_axes) + REGRESSION_PSEUDO_COUNT)).sum()
