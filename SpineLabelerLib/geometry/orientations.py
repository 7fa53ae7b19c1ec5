"""The 24 axis-aligned orientations of a patient in a scan's coordinate system.

An *orientation* is a (3, 3) array whose rows are the patient's right, anterior and superior directions, as unit
vectors in the RAS system of the scan's header. It is the identity if the header is correct.
"""

from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array

RIGHT, ANTERIOR, SUPERIOR = range(3)
HEADER_ORIENTATION = np.eye(3)


def _build_orientations() -> Array:
    superior_axes = np.array([[0, 0, 1], [0, 0, -1], [0, 1, 0], [0, -1, 0], [1, 0, 0], [-1, 0, 0]])
    anterior_axes = superior_axes[[2, 3, 4, 5, 0, 1]]
    pairs = np.array(
        [
            (anterior, superior)
            for superior, anterior in product(superior_axes, anterior_axes)
            if anterior @ superior == 0
        ]
    )  # (24, 2, 3)
    right_axes = np.cross(pairs[:, 0], pairs[:, 1])
    return np.concatenate([right_axes[:, None], pairs], axis=1).astype(float)


ORIENTATIONS = _build_orientations()
"""(24, 3, 3), starting with the header's. Reflections are excluded, because a spine does not show which side is
left."""


def find_nearest_orientation(axes: Array) -> Array:
    """Return the item of `ORIENTATIONS` whose anterior and superior directions best match the (3, 3) oblique `axes`.

    >>> tilted_axes = np.array([[1, 0, 0], [0, 0.8, -0.6], [0, 0.6, 0.8]])
    >>> np.array_equal(find_nearest_orientation(tilted_axes), HEADER_ORIENTATION)
    True
    """
    similarities = (ORIENTATIONS * axes)[:, [ANTERIOR, SUPERIOR]].sum((1, 2))
    return np.array(ORIENTATIONS[similarities.argmax()])
