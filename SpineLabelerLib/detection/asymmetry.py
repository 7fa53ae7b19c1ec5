"""Measure the mirror asymmetry of a vertebral body about a plane.

A plane has three parameters, relative to the body:

- *offset*: its distance to the right of the body's center, in level heights;
- *rotation* about the body's axis: its displacement to the right per unit of posterior distance;
- *roll*, in the coronal plane: its displacement to the right per unit of inferior distance.

Rotation and roll are slopes, and are small enough to approximate radians.
"""

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.geometry.sagittal import SagittalStack
from SpineLabelerLib.spine.candidates import Candidates

MIRRORED_REGION = np.array([[-0.45, -0.65, 0.08], [0.45, 1.15, 0.85]])
"""Minimum and maximum corners of the region that is compared with its mirror image, in level heights along the
inferior, posterior and lateral axes. It contains the spinal canal, which reveals the rotation, and excludes the
plane itself, where any image is symmetric."""
PAIR_COUNT = 260
"""Number of points that are compared with their mirror images. More reduce the variance, at proportional cost."""
MIN_VISIBLE_PAIR_FRACTION = 0.2
"""With fewer pairs inside the scan, a plane is scored as asymmetric, because a few pairs could match by chance."""
VARIANCE_EPSILON = 1e-6
"""Prevents division by zero in a region of constant intensity."""


def _generate_quasirandom_points(count: int) -> Array:
    """Return (count, 3) points in the unit cube, of which every prefix is also evenly distributed.

    They are multiples of the inverse powers of the root of x^4 = x + 1, the 3-D analog of the golden ratio.
    """
    step = 1.2207440846 ** -np.arange(1.0, 4)
    return np.arange(1, count + 1)[:, None] * step % 1


SAMPLE_POINTS = MIRRORED_REGION[0] + _generate_quasirandom_points(PAIR_COUNT) * (
    MIRRORED_REGION[1] - MIRRORED_REGION[0]
)


def compute_asymmetry(
    planar_stack: SagittalStack, bodies: Candidates, planes: Array, pair_count: int = PAIR_COUNT
) -> Array:
    """Return one minus the correlation between the two sides of each plane: 0 if mirrored, and 1 if uncorrelated.

    Args:
        planar_stack: At least two slices, windowed to [0, 1].
        bodies: The bodies that the planes are relative to.
        planes: (bodies, trials, 3) offset, rotation and roll.
        pair_count: Number of `SAMPLE_POINTS` to use.

    Returns:
        An array of shape (bodies, trials).
    """
    origins, axes = _transform_planes_to_stack(planar_stack, bodies, planes)

    def sample_side(sign: int) -> tuple[Array, Array]:
        points = (SAMPLE_POINTS[:pair_count] * [1, 1, sign]).T.astype(np.float32)  # (3, pairs)
        return _sample_stack(planar_stack, origins[..., None] + axes.swapaxes(-1, -2) @ points)

    right, right_in_scan = sample_side(1)  # each (bodies, trials, pairs)
    left, left_in_scan = sample_side(-1)
    in_scan = (right_in_scan & left_in_scan).astype(np.float32)
    visible_pair_counts = in_scan.sum(-1)
    mean = (((right + left) * in_scan).sum(-1) / np.maximum(2 * visible_pair_counts, 1))[..., None]
    squared_deviation = (((right - mean) ** 2 + (left - mean) ** 2) * in_scan).sum(-1)
    squared_difference = ((right - left) ** 2 * in_scan).sum(-1)
    return np.where(
        visible_pair_counts > MIN_VISIBLE_PAIR_FRACTION * pair_count,
        squared_difference / (squared_deviation + VARIANCE_EPSILON),
        1,
    )


def _transform_planes_to_stack(planar_stack: SagittalStack, bodies: Candidates, planes: Array) -> tuple[Array, Array]:
    """Convert each plane to (row, column, slice) indices of the stack.

    Returns:
        (bodies, trials, 3) origins and (bodies, trials, 3, 3) axes. The rows of the axes point in the body's
        inferior, posterior and right directions, and are one level height long.
    """
    offset, rotation, roll = np.moveaxis(planes, -1, 0)
    cosines = np.broadcast_to(np.cos(bodies.sagittal_angles)[:, None], offset.shape)
    sines = np.broadcast_to(np.sin(bodies.sagittal_angles)[:, None], offset.shape)
    inferior = normalize_vectors(np.stack([cosines, sines, roll], -1))
    posterior = normalize_vectors(np.stack([-sines, cosines, rotation], -1))
    lateral = normalize_vectors(np.cross(inferior, posterior))
    axes_mm = np.stack([inferior, posterior, lateral], -2) * bodies.level_heights[:, None, None, None]
    offset_mm = offset * bodies.level_heights[:, None]
    origins_mm = bodies.centers[:, None] + offset_mm[..., None] * [0, 0, 1]

    right_mm = planar_stack.right_mm[0]
    stack_origin_mm = [*planar_stack.origin_mm, right_mm[0]]
    spacing_mm = np.array([planar_stack.pixel_mm, planar_stack.pixel_mm, right_mm[1] - right_mm[0]])
    return ((origins_mm - stack_origin_mm) / spacing_mm).astype(np.float32), (axes_mm / spacing_mm).astype(np.float32)


def _sample_stack(planar_stack: SagittalStack, indices: Array) -> tuple[Array, Array]:
    """Return the (..., points) values at (..., 3, points) `indices`, and a mask of those inside the scan.

    Sampling is nearest-neighbor within a slice, and linear only across slices, which is the measured direction. The
    grid search for eight bodies takes 0.3 ms per side, against 1.9 ms with `scipy.ndimage.map_coordinates`.
    """
    height, width, depth = planar_stack.pixels.shape
    rows, columns, slices = np.moveaxis(indices, -2, 0)
    in_scan = (rows >= 0) & (rows <= height - 1)
    in_scan &= (columns >= 0) & (columns <= width - 1)
    in_scan &= (slices >= 0) & (slices < depth - 1)

    row, column = (rows + 0.5).astype(np.int32), (columns + 0.5).astype(np.int32)
    left_slice = slices.astype(np.int32)
    flat_indices = (row * width + column) * depth + left_slice
    flat_indices *= in_scan  # points outside the scan read the first pixel, and are ignored
    left, right = planar_stack.pixels.take(flat_indices), planar_stack.pixels.take(flat_indices + 1)
    if not planar_stack.is_hounsfield:
        in_scan &= np.minimum(left, right) != 0  # zero is padding on MR, but lung on CT
    return left + (right - left) * (slices - left_slice).astype(np.float32), in_scan
