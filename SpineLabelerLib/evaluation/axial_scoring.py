"""Score axial detections by the body's center, and by the paper's box distance and overlap (equations 12 to 14)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.axial.finding import AxialFinding
from SpineLabelerLib.datasets.axial_cases import AxialCase
from SpineLabelerLib.evaluation.scoring import Proportion, compute_proportion
from SpineLabelerLib.geometry.arrays import Array

CENTER_ERROR_THRESHOLDS_MM = (4, 10, 17)
MAX_BOX_ERROR_MM, MIN_OVERLAP = 17, 0.72
"""The thresholds at which the paper reports its results."""


@dataclass(frozen=True, eq=False)
class AxialScore:
    """The comparison of a detection with the ground truth. The defaults apply if either is missing."""

    case: AxialCase
    finding: AxialFinding | None
    center_error_mm: float = np.inf
    """The distance between the centers of the bodies."""
    box_error_mm: float = np.inf
    """The distance between the centers of the vertebra boxes."""
    overlap: float = 0.0
    """The area of the boxes' intersection divided by the area of the smaller box."""


def compute_vertebra_box(case: AxialCase, center_ras: Array) -> Array:
    """Return the body's box extended posteriorly to twice its depth, as (2, 2) corners in mm on the slice.

    The first corner is the top left one, and the second the bottom right one.
    """
    width, depth = case.size_mm
    return case.scan.to_pixel(center_ras) * case.scan.spacing + [[-depth / 2, -width / 2], [1.5 * depth, width / 2]]


def score_axial(case: AxialCase, finding: AxialFinding | None) -> AxialScore:
    """Compare `finding` with the ground truth of `case`."""
    if finding is None or case.center is None:
        return AxialScore(case, finding)
    corners = np.array([case.scan.to_pixel(corner) for corner in finding.box_ras]) * case.scan.spacing
    detected, expected = np.array([corners.min(0), corners.max(0)]), compute_vertebra_box(case, case.center)
    intersection = np.prod((np.minimum(detected[1], expected[1]) - np.maximum(detected[0], expected[0])).clip(0))
    return AxialScore(
        case,
        finding,
        float(np.linalg.norm(finding.body_ras - case.center)),
        float(np.linalg.norm(detected.mean(0) - expected.mean(0))),
        float(intersection / min(np.prod(box[1] - box[0]) for box in (detected, expected))),
    )


def compute_axial_metrics(scores: Sequence[AxialScore]) -> dict[str, Proportion]:
    """Return the detection metrics of `scores` by their keys in the report."""
    positives = [score for score in scores if score.case.center is not None]
    negatives = [score for score in scores if score.case.center is None]
    return {
        **{
            f"body {threshold_mm} mm": compute_proportion(score.center_error_mm <= threshold_mm for score in positives)
            for threshold_mm in CENTER_ERROR_THRESHOLDS_MM
        },
        f"box {MAX_BOX_ERROR_MM} mm": compute_proportion(score.box_error_mm <= MAX_BOX_ERROR_MM for score in positives),
        f"overlap {MIN_OVERLAP:.0%}": compute_proportion(score.overlap >= MIN_OVERLAP for score in positives),
        "none when empty": compute_proportion(score.finding is None for score in negatives),
    }


def compute_region_metrics(scores: Sequence[AxialScore]) -> dict[str, Proportion]:
    """Return the classification accuracy for each region. An undetermined region counts as an error."""
    regions = dict.fromkeys(score.case.region for score in scores if score.case.region)
    return {
        region: compute_proportion(
            score.finding is not None and score.finding.region == region
            for score in scores
            if score.case.region == region
        )
        for region in regions
    }
