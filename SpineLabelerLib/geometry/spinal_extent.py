"""The extent of a scan along the spine, and whether another scan of the exam extends beyond it."""

from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.orientations import HEADER_ORIENTATION, SUPERIOR
from SpineLabelerLib.geometry.volume import Volume

MIN_EXTENSION_MM = 50.0
"""About two vertebrae. A series must cover this much more spine than another to add to it."""


def compute_coverage(volume: Volume, direction: Array = HEADER_ORIENTATION[SUPERIOR]) -> Array:
    """Return the (2,) minimum and maximum position of `volume` along the (3,) RAS unit vector `direction`, in mm."""
    corners = volume.to_ras(list(product(*((-0.5, size - 0.5) for size in volume.voxels.shape[::-1]))))
    positions_mm = corners @ direction
    return np.array([positions_mm.min(), positions_mm.max()])


def extends_beyond(coverage: Array, other: Array) -> bool:
    """Return whether the (2,) range `other` exceeds the range `coverage` by `MIN_EXTENSION_MM` at either end."""
    return bool(max(coverage[0] - other[0], other[1] - coverage[1]) > MIN_EXTENSION_MM)


def can_extend_count(volume: Volume, other: Volume) -> bool:
    """Return whether `other` may show vertebrae above or below those of `volume`. No voxel is read."""
    are_calibrated = volume.spacing_known and other.spacing_known
    return are_calibrated and extends_beyond(compute_coverage(volume), compute_coverage(other))
