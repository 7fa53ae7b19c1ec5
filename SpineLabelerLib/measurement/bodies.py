"""A labeled vertebral body with a shape, which is the input of all measurements, and angles between endplates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import dist

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, as_point, normalize_vectors
from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, LineSegment
from SpineLabelerLib.measurement.reference_values import BODY_HEIGHTS_MM, get_reference_level
from SpineLabelerLib.spine.anatomy import LEVELS, Variant
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.shape import (
    INFERIOR_ANTERIOR,
    INFERIOR_POSTERIOR,
    SUPERIOR_ANTERIOR,
    SUPERIOR_POSTERIOR,
    Shape,
)
from SpineLabelerLib.spine.vertebra import Vertebra, format_label

MAX_VOXEL_HEIGHT_TO_DEPTH_RATIO = 0.2
"""A body is not measured if the voxel height exceeds this fraction of its depth: 7 mm lumbar, 3 mm cervical. Training
CTs that were averaged to thicker slices had height errors above 1 mm."""
MAX_VOXEL_DEPTH_TO_DEPTH_RATIO = 0.18
"""The same limit for the voxel depth: 6 mm lumbar. Slips and angles depend on where the walls are."""
MAX_UPPER_VOXEL_DEPTH_TO_DEPTH_RATIO = 0.4
"""A looser limit for the heights and attenuation of `UPPER_LEVELS`. Up to it, averaging the training scans to thicker
coronal slices changed their heights by a median of 0.8 mm."""
UPPER_LEVELS = LEVELS[: LEVELS.index("T4")]
UNAFFECTED_UNITS = {Limitation.IMPLAUSIBLE_SCALE: ("degrees", "HU"), Limitation.UNCERTAIN_POINTS: ("HU",)}
"""The units of the measurements that stay valid under a limitation. Any other limitation affects all of them."""


@dataclass(frozen=True, eq=False)
class MeasurableBody:
    level: str
    is_certain: bool
    reference_level: str
    """The level with the same morphology in a typical spine."""
    vertebra_index: int
    """The index among all vertebrae of the result, including those without a shape."""
    shape: Shape

    @property
    def label(self) -> str:
        return format_label(self.level, self.is_certain)

    @cached_property
    def axes(self) -> Array:
        """(3, 3) rows: the right, anterior and superior unit vectors."""
        return np.array(self.shape.axes)

    @property
    def right_axis(self) -> Array:
        return self.axes[0]

    @property
    def anterior_axis(self) -> Array:
        return self.axes[1]

    @property
    def superior_axis(self) -> Array:
        return self.axes[2]

    @property
    def superior_endplate(self) -> LineSegment:
        """From the posterior to the anterior corner."""
        return self.shape.corners[SUPERIOR_POSTERIOR], self.shape.corners[SUPERIOR_ANTERIOR]

    @property
    def inferior_endplate(self) -> LineSegment:
        """From the posterior to the anterior corner."""
        return self.shape.corners[INFERIOR_POSTERIOR], self.shape.corners[INFERIOR_ANTERIOR]

    @property
    def height_lines(self) -> tuple[LineSegment, LineSegment, LineSegment]:
        """The lines of the anterior, middle and posterior height, each from superior to inferior."""
        superior, inferior, middles = self.superior_endplate, self.inferior_endplate, self.shape.middles
        return (superior[1], inferior[1]), (middles[0], middles[1]), (superior[0], inferior[0])

    @property
    def has_both_endplates(self) -> bool:
        """False for C2, which continues into the dens, and for S1, which is fused to S2."""
        return self.reference_level in BODY_HEIGHTS_MM


def list_measurable_bodies(vertebrae: Sequence[Vertebra], variant: Variant) -> list[MeasurableBody]:
    """Return the `vertebrae` that have a shape, in the same order."""
    return [
        MeasurableBody(
            vertebra.name, vertebra.certain, get_reference_level(vertebra.name, variant), index, vertebra.shape
        )
        for index, vertebra in enumerate(vertebrae)
        if vertebra.shape
    ]


def find_limitation(name: str, *bodies: MeasurableBody) -> Limitation | None:
    """Return why the measurement `name`, which uses `bodies`, must be withheld, or None if the scan supports it.

    An attenuation that is absent with no limitation does not apply to the scan, as on MR.
    """
    for body in bodies:
        if name == "attenuation" and body.shape.attenuation is None:
            limitation = body.shape.attenuation_limitation
        else:
            limitation = _find_point_limitation(name, body)
        if limitation:
            return limitation
    return None


def _find_point_limitation(name: str, body: MeasurableBody) -> Limitation | None:
    shape, depth_mm, definition = body.shape, dist(*body.superior_endplate), MEASUREMENT_DEFINITIONS[name]
    for limitation in shape.limitations:
        if definition.unit not in UNAFFECTED_UNITS.get(limitation, ()):
            return limitation
    is_upper_body = body.level in UPPER_LEVELS and definition.scope == "vertebra"
    max_depth_ratio = MAX_UPPER_VOXEL_DEPTH_TO_DEPTH_RATIO if is_upper_body else MAX_VOXEL_DEPTH_TO_DEPTH_RATIO
    is_undersampled = (
        shape.voxel_height > MAX_VOXEL_HEIGHT_TO_DEPTH_RATIO * depth_mm
        or shape.voxel_depth > max_depth_ratio * depth_mm
    )
    return Limitation.LOW_RESOLUTION if is_undersampled else None


def compute_direction(line: LineSegment) -> Array:
    """Return the unit vector from the start of `line` to its end."""
    return normalize_vectors(np.subtract(line[1], line[0]))


def build_line(start: Array, displacement: Array) -> LineSegment:
    return as_point(start), as_point(start + displacement)


def compute_signed_angle(axis: Array, start: Array, end: Array) -> float:
    """Return the right-handed rotation in degrees about the unit vector `axis` from `start` to `end`.

    >>> compute_signed_angle(np.array([1, 0, 0]), np.array([0, 1, 0]), np.array([5, 1, 1]))
    45.0
    """
    in_plane_dot_product = start @ end - (start @ axis) * (end @ axis)
    return float(np.degrees(np.arctan2(np.linalg.det([axis, start, end]), in_plane_dot_product)))


def compute_lordotic_angle(upper_endplate: LineSegment, lower_endplate: LineSegment, right_axis: Array) -> float:
    """Return the angle in degrees between two endplates about `right_axis`; positive if they diverge anteriorly."""
    return compute_signed_angle(right_axis, compute_direction(lower_endplate), compute_direction(upper_endplate))
