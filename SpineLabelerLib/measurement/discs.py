"""Measurements between two adjacent bodies: disc height, disc angle and slip (listhesis)."""

from collections.abc import Iterator
from math import dist

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_cross_product, normalize_vectors
from SpineLabelerLib.measurement.bodies import MeasurableBody, build_line, compute_direction, compute_lordotic_angle
from SpineLabelerLib.measurement.definitions import LineSegment, Measurement, Unmeasured
from SpineLabelerLib.measurement.reference_values import DISC_HEIGHT_RATIOS
from SpineLabelerLib.spine.vertebra import format_label

SLIP_CORNER_WEIGHTS = np.array([0.75, 0.25])
"""The weights of the posterior and the anterior corner offset. Osteophytes displace the anterior corners, but a small
weight on them reduces the variance."""
DISC_MEASUREMENTS = ("disc_height", "disc_angle", "slip")
MAX_DISC_HEIGHT_TO_DEPTH_RATIO = 0.9
"""A wider gap between two bodies contains a vertebra. A normal lumbar disc has a ratio of 0.4."""
WIDE_GAP_REASON = "the gap between the bodies is too wide for one disc"


def measure_disc(upper: MeasurableBody, lower: MeasurableBody) -> Iterator[Measurement | Unmeasured]:
    """Yield the height, angle and slip of the disc between `upper` and `lower`."""
    level = f"{upper.level}-{lower.level}"
    label = format_label(level, upper.is_certain and lower.is_certain)

    def build_measurement(name: str, value: float, *lines: LineSegment, expected: float | None = None) -> Measurement:
        return Measurement(name, level, value, label, (upper.level, lower.level), lines, expected=expected)

    endplates = upper.inferior_endplate, lower.superior_endplate
    right_axis = normalize_vectors(upper.right_axis + lower.right_axis)
    normal = normalize_vectors(
        compute_cross_product(right_axis, compute_direction(endplates[0]) + compute_direction(endplates[1]))
    )
    lower_middle = np.array(lower.shape.middles[0])
    height = max(float((upper.shape.middles[1] - lower_middle) @ normal), 0.0)
    if height > MAX_DISC_HEIGHT_TO_DEPTH_RATIO * max(dist(*endplate) for endplate in endplates):
        yield from (Unmeasured(name, level, WIDE_GAP_REASON, (upper.level, lower.level)) for name in DISC_MEASUREMENTS)
        return
    height_line = build_line(lower_middle, height * normal)
    yield build_measurement("disc_height", height, height_line, expected=_compute_expected_height(upper, lower))
    yield build_measurement("disc_angle", compute_lordotic_angle(*endplates, right_axis), *endplates)

    slip = float(compute_corner_offsets(upper, lower) @ SLIP_CORNER_WEIGHTS)
    yield build_measurement("slip", slip, build_line(np.array(lower.superior_endplate[0]), slip * upper.anterior_axis))


def compute_corner_offsets(upper: MeasurableBody, lower: MeasurableBody) -> Array:
    """Return the (2,) offsets in mm of the posterior and anterior corner of `upper` from those of `lower`.

    They are measured along the anterior axis of `upper`.
    """
    return np.subtract(upper.inferior_endplate, lower.superior_endplate) @ upper.anterior_axis


def _compute_expected_height(upper: MeasurableBody, lower: MeasurableBody) -> float | None:
    """Return the height of a normal disc in mm, or None above T12-L1, where there is no reference value."""
    if upper.reference_level not in DISC_HEIGHT_RATIOS:
        return None
    ratio = DISC_HEIGHT_RATIOS[upper.reference_level]
    return ratio * (dist(*upper.inferior_endplate) + dist(*lower.superior_endplate)) / 2
