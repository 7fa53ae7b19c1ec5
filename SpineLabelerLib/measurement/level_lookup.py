"""The centerline of the labeled vertebrae, and the level at a point or plane."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Array, Point, as_point, normalize_vectors, project_onto_polyline
from SpineLabelerLib.spine.vertebra import Disc, Vertebra

DISC_HALF_HEIGHT_FRACTION = 0.13
"""Half the height of a disc, as a fraction of the distance between the adjacent body centers."""
END_BODY_EXTENT_FRACTION = 0.45
"""The distance from the first or last center to its outer endplate, as a fraction of the distance to its neighbor."""
DEFAULT_LEVEL_HEIGHT_MM = 28.0
"""Used if there is only one vertebra."""
MAX_CENTERLINE_DISTANCE_MM = 250.0
"""A point farther from the centerline is outside the patient, and has no level."""
MIN_PLANE_COSINE = 0.35
"""A plane is parallel to the spine if the cosine between its normal and the centerline is lower (about 70 degrees)."""


def build_centerline(vertebrae: Sequence[Vertebra], superior_axis: Array) -> Array:
    """Return the (vertebrae + 2, 3) body centers, extended to the outer endplates of the first and last body.

    The (3,) unit vector `superior_axis` gives the direction if there is only one vertebra.
    """
    centers = np.array([vertebra.ras for vertebra in vertebrae])
    if len(centers) > 1:
        superior, inferior = centers[0] - centers[1], centers[-1] - centers[-2]
    else:
        superior, inferior = np.outer([DEFAULT_LEVEL_HEIGHT_MM, -DEFAULT_LEVEL_HEIGHT_MM], superior_axis)
    first_point = centers[0] + END_BODY_EXTENT_FRACTION * superior
    last_point = centers[-1] + END_BODY_EXTENT_FRACTION * inferior
    return np.vstack([first_point, centers, last_point])


def find_level(
    vertebrae: Sequence[Vertebra], discs: Sequence[Disc], centerline: Array, ras: ArrayLike
) -> Vertebra | Disc | None:
    """Return the vertebra or disc at the projection of `ras` onto `centerline`, or None beyond its ends."""
    centerline_position, distance_mm = project_onto_polyline(centerline, np.asarray(ras, float))
    position = centerline_position - 1  # a fractional vertebra index, since the centerline has one extra first point
    last_index = len(vertebrae) - 1
    if distance_mm > MAX_CENTERLINE_DISTANCE_MM or not -1 <= position <= last_index + 1:
        return None
    if position < 0:
        return vertebrae[0]
    if position >= last_index:
        return vertebrae[last_index]
    upper_index = int(position)
    return _select_level_between(vertebrae[upper_index], vertebrae[upper_index + 1], discs, position - upper_index)


def intersect_centerline(centerline: Array, origin: ArrayLike, normal: ArrayLike) -> Point | None:
    """Return the intersection of a plane with the (n, 3) `centerline`, or None if it misses or is nearly parallel.

    Of several intersections, the one at which the plane is most perpendicular to the centerline is returned.
    """
    signed_distances = (centerline - np.asarray(origin)) @ normalize_vectors(normal)
    cosines = np.abs(normalize_vectors(np.diff(centerline, axis=0)) @ normalize_vectors(normal))
    segments = np.flatnonzero((signed_distances[:-1] * signed_distances[1:] <= 0) & (cosines > MIN_PLANE_COSINE))
    if segments.size == 0:
        return None
    index = segments[cosines[segments].argmax()]
    fraction = signed_distances[index] / (signed_distances[index] - signed_distances[index + 1])
    return as_point(centerline[index] + fraction * (centerline[index + 1] - centerline[index]))


def _select_level_between(upper: Vertebra, lower: Vertebra, discs: Sequence[Disc], fraction: float) -> Vertebra | Disc:
    """Return the level at `fraction` of the distance from the center of `upper` to that of `lower`."""
    disc = next((disc for disc in discs if disc.name == f"{upper.name}-{lower.name}"), None)
    if disc is None:  # between C1 and C2
        return upper if fraction < 0.5 else lower
    disc_fraction, _ = project_onto_polyline(np.array([upper.ras, lower.ras]), np.array(disc.ras))
    if abs(fraction - disc_fraction) <= DISC_HALF_HEIGHT_FRACTION:
        return disc
    return upper if fraction < disc_fraction else lower
