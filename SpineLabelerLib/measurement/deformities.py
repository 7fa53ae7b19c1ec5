"""Classify the deformity of each vertebral body, by Genant's thresholds and the significance of its height loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from math import dist

import numpy as np

from SpineLabelerLib.geometry.arrays import EPSILON, Array
from SpineLabelerLib.measurement.bodies import MeasurableBody
from SpineLabelerLib.measurement.expected_heights import (
    ANTERIOR,
    MIDDLE,
    POSTERIOR,
    HeightEstimate,
    compute_depth_scales,
    estimate_intact_heights,
)
from SpineLabelerLib.measurement.reference_values import BODY_HEIGHTS_MM

GENANT_THRESHOLDS_PERCENT = (20, 25, 40)
"""The minimum height loss of grades 1, 2 and 3."""
ENDPLATE_NAMES = ("superior", "inferior")


@dataclass(frozen=True)
class DeformityParameters:
    """Chosen on the training scans. A z-score is that of `HeightEstimate`. Percentages are of the expected height."""

    min_reported_z_score: float = 4.0
    min_graded_z_score: float = 4.5
    min_middle_z_score: float = 2.5
    """A fracture also lowers the middle height. A low wall alone is usually a misplaced or eroded corner, unless
    the user has placed the points."""
    min_crush_anterior_fraction: float = 0.5
    """A posterior loss is a crush fracture only if the anterior loss is at least this fraction of it."""
    min_posterior_wedge_fraction: float = 0.8
    """Otherwise, a posterior loss of this fraction of the greatest loss is a posterior wedge, as in spondylolysis."""
    min_borderline_loss_percent: int = 17
    min_cervical_middle_loss_percent: int = 30
    """No radiologist's grades of cervical bodies were available, so only an unmistakable loss is graded."""
    min_depression_percent: float = 13.0
    """The depth of a depressed endplate's middle below its corners. The 99th percentile of lumbar endplates is 11."""
    min_excess_depression_percent: float = 8.0
    """It must also exceed the median of the spine's other endplates by this much, since concavity can be a trait."""
    min_relative_depth: float = 0.85
    """Relative to the spine's other bodies. A fracture keeps a body's depth, but a section near its side does not."""
    min_ovoid_ratio: float = 1.1
    """The middle height of an ovoid body over its higher wall. In adults the 99.9th percentile is 1.07."""
    min_child_ovoid_fraction: float = 0.3
    max_child_depth_scale: float = 0.85
    max_child_height_scale: float = 0.72
    """A child's bodies are smaller than these fractions of the typical ones. Fractured ones are low, but not small."""
    min_child_disc_ratio: float = 0.55
    """Without a pixel size, a child is recognized by discs of this height relative to the bodies."""


DEFORMITY = DeformityParameters()


class DeformityType(Enum):
    NONE = auto()
    GRADED = auto()
    """A height loss of Genant grade 1 to 3."""
    DEPRESSED_ENDPLATE = auto()
    """A depressed endplate without enough height loss for a grade."""
    BORDERLINE = auto()
    INDETERMINATE = auto()
    """The loss reaches grade 1, but is within the measurement error or rests on one corner."""
    POSTERIOR_WEDGE = auto()
    PARTIAL_SECTION = auto()
    """The outline is too shallow to be the whole midsagittal section of the body."""
    MILD_CERVICAL = auto()
    IMMATURE = auto()


REPORTED_TYPES = (DeformityType.GRADED, DeformityType.DEPRESSED_ENDPLATE, DeformityType.BORDERLINE)


@dataclass(frozen=True, eq=False)
class Deformity:
    type: DeformityType
    expected_heights: Array
    """(3,) in mm, in the order of `HEIGHT_SITES`."""
    site_index: int
    """The index of the most reduced height."""
    loss_percent: float
    depressed_endplates: tuple[str, ...]
    """A subset of `ENDPLATE_NAMES`."""

    @property
    def grade(self) -> int:
        """The Genant grade of `loss_percent`, which is rounded so that the grade agrees with the displayed value."""
        return sum(round(self.loss_percent) >= threshold for threshold in GENANT_THRESHOLDS_PERCENT)


def assess_deformities(bodies: Sequence[MeasurableBody], spacing_known: bool) -> dict[str, Deformity]:
    """Return the deformity of each of `bodies` that has two endplates, by level."""
    bodies = [body for body in bodies if body.has_both_endplates]
    if not bodies:
        return {}
    estimates, is_child = estimate_intact_heights(bodies), _is_child(bodies, spacing_known)
    depressions_percent = np.array(
        [100 * _measure_depressions(body) / estimates[body.level].heights[MIDDLE] for body in bodies]
    )
    depressions_percent[[body.reference_level == "L5" for body in bodies], 1] = 0  # This endplate is often arched.
    depth_scales, deformities = compute_depth_scales(bodies), {}
    for index, body in enumerate(bodies):
        estimate = estimates[body.level]
        losses_percent = 100 * (1 - body.shape.heights / estimate.heights)
        endplates = _find_depressed_endplates(depressions_percent, index, estimate)
        deformity_type = DeformityType.IMMATURE if is_child else _classify(body, losses_percent, estimate, endplates)
        if deformity_type in REPORTED_TYPES and depth_scales[index] < DEFORMITY.min_relative_depth * np.median(
            depth_scales
        ):
            deformity_type = DeformityType.PARTIAL_SECTION
        site_index, loss_percent = int(losses_percent.argmax()), max(0.0, float(losses_percent.max()))
        deformities[body.level] = Deformity(deformity_type, estimate.heights, site_index, loss_percent, endplates)
    return deformities


def _classify(
    body: MeasurableBody, losses_percent: Array, estimate: HeightEstimate, depressed_endplates: Sequence[str]
) -> DeformityType:
    """Return the type of deformity of an adult's `body`, given its (3,) `losses_percent`."""
    loss_percent, z_score = round(losses_percent.max()), estimate.z_scores.max()
    reaches_grade = loss_percent >= GENANT_THRESHOLDS_PERCENT[0]
    is_confirmed = body.shape.is_edited or estimate.z_scores[MIDDLE] >= DEFORMITY.min_middle_z_score
    if (
        losses_percent[POSTERIOR] >= DEFORMITY.min_posterior_wedge_fraction * losses_percent.max()
        and losses_percent[ANTERIOR] < DEFORMITY.min_crush_anterior_fraction * losses_percent[POSTERIOR]
    ):
        return DeformityType.POSTERIOR_WEDGE if reaches_grade else DeformityType.NONE
    if body.level.startswith("C") and losses_percent[MIDDLE] < DEFORMITY.min_cervical_middle_loss_percent:
        return DeformityType.MILD_CERVICAL if reaches_grade else DeformityType.NONE
    if reaches_grade and is_confirmed and z_score >= DEFORMITY.min_graded_z_score:
        return DeformityType.GRADED
    is_significant = z_score >= DEFORMITY.min_reported_z_score
    if depressed_endplates and is_significant:
        return DeformityType.DEPRESSED_ENDPLATE
    if loss_percent >= DEFORMITY.min_borderline_loss_percent and is_confirmed and is_significant:
        return DeformityType.BORDERLINE
    return DeformityType.INDETERMINATE if reaches_grade else DeformityType.NONE


def _measure_depressions(body: MeasurableBody) -> Array:
    """Return the (2,) depths in mm of the superior and the inferior endplate's middle below the line of its corners."""
    points = np.array([body.shape.superior_points, body.shape.inferior_points])
    return (points[:, [ANTERIOR, POSTERIOR]].mean(1) - points[:, MIDDLE]) @ body.superior_axis * [1, -1]


def _find_depressed_endplates(depressions_percent: Array, index: int, estimate: HeightEstimate) -> tuple[str, ...]:
    """Return the depressed endplates of the body at `index` of the (bodies, 2) `depressions_percent`."""
    if len(depressions_percent) == 1 or estimate.z_scores[MIDDLE] < DEFORMITY.min_middle_z_score:
        return ()
    typical_percent = np.median(np.delete(depressions_percent, index, 0), 0)
    thresholds = np.maximum(DEFORMITY.min_depression_percent, typical_percent + DEFORMITY.min_excess_depression_percent)
    return tuple(ENDPLATE_NAMES[side] for side in np.flatnonzero(depressions_percent[index] >= thresholds))


def _is_ovoid(body: MeasurableBody) -> bool:
    heights = body.shape.heights
    return bool(heights[MIDDLE] >= DEFORMITY.min_ovoid_ratio * heights[[ANTERIOR, POSTERIOR]].max())


def _is_child(bodies: Sequence[MeasurableBody], spacing_known: bool) -> bool:
    """Return whether `bodies` are incompletely ossified: ovoid, small, or separated by tall cartilage."""
    if np.mean([_is_ovoid(body) for body in bodies]) >= DEFORMITY.min_child_ovoid_fraction:
        return True
    if spacing_known:
        height_scales = [body.shape.heights[MIDDLE] / BODY_HEIGHTS_MM[body.reference_level][MIDDLE] for body in bodies]
        return bool(
            np.median(compute_depth_scales(bodies)) <= DEFORMITY.max_child_depth_scale
            and np.quantile(height_scales, 0.75) <= DEFORMITY.max_child_height_scale
        )
    disc_ratios = [
        dist(upper.shape.middles[1], lower.shape.middles[0]) / max(*upper.shape.heights, *lower.shape.heights, EPSILON)
        for upper, lower in pairwise(bodies)
        if lower.vertebra_index == upper.vertebra_index + 1
    ]
    return bool(disc_ratios and np.median(disc_ratios) >= DEFORMITY.min_child_disc_ratio)
