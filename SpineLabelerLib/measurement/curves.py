"""Measurements of the spinal curves, as angles between two endplates."""

from collections.abc import Sequence
from math import dist

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_cross_product, normalize_vectors
from SpineLabelerLib.measurement.bodies import MeasurableBody, build_line, compute_lordotic_angle, compute_signed_angle
from SpineLabelerLib.measurement.definitions import LineSegment, Measurement
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.spine.shape import HALF_WIDTH_TO_DEPTH_RATIO

MIN_COBB_BODY_COUNT = 4
"""Fewer bodies do not define a curve."""
MAX_CERVICAL_VOXEL_HEIGHT_MM = 2.2
"""With taller voxels, the mean coronal tilt error in rotated training scans was 3.5 degrees for cervical bodies, and 1
to 2 degrees for the others."""


def list_sagittal_curves(variant: Variant) -> dict[str, tuple[str, str]]:
    """Return the upper and lower end vertebra of each sagittal curve, by measurement name."""
    return {
        "cervical_lordosis": ("C2", "C7"),
        "thoracic_kyphosis": ("T4", f"T{min(variant.thoracic, 12)}"),
        "lumbar_lordosis": ("L1", "S1"),
    }


def measure_sagittal_curve(name: str, upper: MeasurableBody, lower: MeasurableBody) -> Measurement:
    """Measure the curve `name` between the outer endplates of its end vertebrae, or the only one of C2 and S1."""
    lines = (
        upper.superior_endplate if upper.has_both_endplates else upper.inferior_endplate,
        lower.inferior_endplate if lower.has_both_endplates else lower.superior_endplate,
    )
    angle = compute_lordotic_angle(*lines, normalize_vectors(upper.right_axis + lower.right_axis))
    return _build_curve_measurement(name, upper, lower, -angle if name == "thoracic_kyphosis" else angle, lines)


def measure_sacral_slope(sacrum: MeasurableBody, superior_axis: Array) -> Measurement:
    """Measure the superior endplate of `sacrum` against the scanner's axial plane, whose normal is `superior_axis`."""
    endplate = sacrum.superior_endplate
    posterior_corner, anterior_corner = np.array(endplate)
    anterior_axis = normalize_vectors(compute_cross_product(superior_axis, sacrum.right_axis))
    horizontal = build_line(posterior_corner, anterior_axis * dist(posterior_corner, anterior_corner))
    slope = compute_lordotic_angle(horizontal, endplate, sacrum.right_axis)
    return Measurement("sacral_slope", None, slope, sacrum.label, (sacrum.level,), (endplate, horizontal))


def measure_cobb_angle(bodies: Sequence[MeasurableBody]) -> Measurement | None:
    """Measure the angle between the bodies with the most opposite coronal tilts. Return None if too few have a tilt.

    The scan must cover the whole width of `bodies`. The angle is measured in the spine's own coronal plane, so
    that axial rotation of the patient does not project the lordosis into it.
    """
    bodies = [body for body in bodies if _has_reliable_coronal_tilt(body)]
    if len(bodies) < MIN_COBB_BODY_COUNT:
        return None
    right_axis = normalize_vectors(sum(body.right_axis for body in bodies))
    spine_vector = np.subtract(bodies[0].superior_endplate[0], bodies[-1].inferior_endplate[0])
    anterior_axis = normalize_vectors(compute_cross_product(spine_vector, right_axis))
    superior_axis = compute_cross_product(right_axis, anterior_axis)
    tilts = [compute_signed_angle(anterior_axis, superior_axis, body.superior_axis) for body in bodies]  # to the right
    upper_index, lower_index = sorted([int(np.argmin(tilts)), int(np.argmax(tilts))])
    if upper_index == lower_index:  # all tilts are equal
        upper_index, lower_index = 0, len(bodies) - 1
    upper, lower, angle = bodies[upper_index], bodies[lower_index], tilts[upper_index] - tilts[lower_index]
    lines = (
        _build_coronal_line(upper.superior_endplate, upper, anterior_axis),
        _build_coronal_line(lower.inferior_endplate, lower, anterior_axis),
    )
    convexity = f"convex to the {'left' if angle > 0 else 'right'}" if round(angle) else ""  # none if displayed as 0°
    return _build_curve_measurement("cobb_angle", upper, lower, abs(angle), lines, convexity)


def _has_reliable_coronal_tilt(body: MeasurableBody) -> bool:
    is_undersampled = body.reference_level.startswith("C") and body.shape.voxel_height > MAX_CERVICAL_VOXEL_HEIGHT_MM
    return body.has_both_endplates and not is_undersampled


def _build_coronal_line(endplate: LineSegment, body: MeasurableBody, anterior_axis: Array) -> LineSegment:
    """Return the left-to-right line through the midpoint of `endplate`, perpendicular to `anterior_axis`."""
    half_width = (
        normalize_vectors(compute_cross_product(anterior_axis, body.superior_axis))
        * HALF_WIDTH_TO_DEPTH_RATIO
        * dist(*endplate)
    )
    return build_line(np.mean(endplate, 0) - half_width, 2 * half_width)


def _build_curve_measurement(
    name: str,
    upper: MeasurableBody,
    lower: MeasurableBody,
    angle_degrees: float,
    lines: tuple[LineSegment, LineSegment],
    note: str = "",
) -> Measurement:
    label = f"{upper.label} to {lower.label}"
    return Measurement(name, None, angle_degrees, label, (upper.level, lower.level), lines, note=note)
