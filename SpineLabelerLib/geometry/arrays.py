"""The library's array type, and small vector functions.

SciPy also has `sigmoid` and `softmax`, but importing `scipy.special` costs 0.1 s of CPU time, which is more than
labeling an MR stack takes. The default detector therefore never imports SciPy.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Point = tuple[float, float, float]

EPSILON = 1e-12
"""Replaces a length or weight of zero in a denominator."""
LUMBAR_LEVEL_HEIGHT_MM = 30.0
"""Approximate level height of an adult's lumbar spine; the default for a body without neighbors."""
SLOPE_DAMPING = 0.02
"""Added to the variance of the positions in a local fit, in squared bandwidths, so that an isolated point has a
slope of zero. With evenly spaced neighbors, slopes are underestimated by about 2%."""
MIN_SELF_WEIGHT = 1e-30
"""Minimum weight of a point in its own fit, so that it keeps its value when all other weights are zero."""


def normalize_vectors(vectors: ArrayLike) -> Array:
    """Return (..., n) `vectors` scaled to unit length. Zero vectors stay zero.

    >>> normalize_vectors([[3, 4], [0, 0]]).tolist()
    [[0.6, 0.8], [0.0, 0.0]]
    """
    values = np.asarray(vectors, float)
    return values / np.maximum(np.sqrt((values * values).sum(-1, keepdims=True)), EPSILON)


def compute_cross_product(first: ArrayLike, second: ArrayLike) -> Array:
    """Return the cross product of two (3,) vectors, ten times faster than `np.cross`. A result needs hundreds.

    >>> compute_cross_product([1, 0, 0], [0, 2, 0]).tolist()
    [0.0, 0.0, 2.0]
    """
    (a, b, c), (x, y, z) = np.asarray(first, float).tolist(), np.asarray(second, float).tolist()
    return np.array([b * z - c * y, c * x - a * z, a * y - b * x])


def transform_points(matrix: Array, points: ArrayLike) -> Array:
    """Apply a 4 x 4 affine `matrix` to (..., 3) `points`."""
    return np.asarray(points, float) @ matrix[:3, :3].T + matrix[:3, 3]


def as_point(values: ArrayLike) -> Point:
    """Convert three `values` to a tuple of floats. Raise ValueError if one is not finite."""
    x, y, z = np.asarray(values, float).tolist()
    if not math.isfinite(x + y + z):
        raise ValueError(f"{x, y, z} is not a finite point")
    return x, y, z


def compute_segment_lengths(points: Array) -> Array:
    """Return the (n - 1,) distances between consecutive (n, d) `points`."""
    return np.linalg.norm(np.diff(points, axis=0), axis=1)


def compute_level_heights(points: Array, default_height: float = LUMBAR_LEVEL_HEIGHT_MM) -> Array:
    """Return each body's mean distance to its neighbors, given the (n, d) ordered body centers.

    This *level height* spans one body and one disc. Most distances in the library use it as their unit, which makes
    them independent of the spinal region, the patient's size and the pixel size. A single body gets
    `default_height`.

    >>> compute_level_heights(np.array([[0, 0], [20, 0], [50, 0]])).tolist()
    [20.0, 25.0, 30.0]
    """
    if len(points) < 2:
        return np.full(len(points), default_height)
    distances = np.pad(compute_segment_lengths(points), 1, mode="edge")
    return (distances[:-1] + distances[1:]) / 2


def sigmoid(logits: ArrayLike) -> Array:
    """Return the logistic function of `logits`, without overflow.

    >>> sigmoid([-1000, 0, 1000]).tolist()
    [0.0, 0.5, 1.0]
    """
    return 0.5 + 0.5 * np.tanh(0.5 * np.asarray(logits))


def softmax(logits: Array, axis: int = -1) -> Array:
    """Convert `logits` to probabilities along `axis`.

    >>> softmax(np.log([1, 3])).round(2).tolist()
    [0.25, 0.75]
    """
    weights = np.exp(logits - logits.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def project_onto_polyline(polyline: Array, point: Array) -> tuple[float, float]:
    """Project a (d,) `point` onto an (n, d) `polyline`. Return the fractional vertex index and the distance.

    Beyond either end the index is extrapolated, and the distance is measured to the end vertex.

    >>> polyline = np.array([[0, 0], [10, 0], [20, 0]])
    >>> project_onto_polyline(polyline, np.array([15, 3])), project_onto_polyline(polyline, np.array([-5, 0]))
    ((1.5, 3.0), (-0.5, 5.0))
    """
    starts, segments = polyline[:-1], np.diff(polyline, axis=0)
    fractions = ((point - starts) * segments).sum(1) / np.maximum((segments * segments).sum(1), EPSILON)
    projections = starts + np.clip(fractions, 0, 1)[:, None] * segments
    distances = np.linalg.norm(projections - point, axis=1)
    segment_index = int(distances.argmin())
    min_fraction = -np.inf if segment_index == 0 else 0
    max_fraction = np.inf if segment_index == len(segments) - 1 else 1
    return segment_index + float(np.clip(fractions[segment_index], min_fraction, max_fraction)), float(
        distances[segment_index]
    )


def fit_local_linear(positions: Array, values: Array, weights: Array, bandwidth: Array | float) -> tuple[Array, Array]:
    """Smooth by local linear regression, which unlike a moving average does not bias the ends of a slope.

    Args:
        positions: (n,) sample positions.
        values: (n,) sample values.
        weights: (n,) sample weights, or (n, n) with one row for each fit.
        bandwidth: Standard deviation of the Gaussian kernel, in the units of `positions`: a scalar or (n,).

    Returns:
        The (n,) fitted values and their (n,) slopes.

    >>> fitted, _ = fit_local_linear(np.arange(5.0), np.array([0, 2, 99, 6, 8]), np.array([1, 1, 0, 1, 1]), 1.0)
    >>> round(float(fitted[2]), 6)
    4.0
    """
    bandwidths = np.reshape(bandwidth, (-1, 1))
    offsets = (positions - positions[:, None]) / bandwidths  # (fits, points)
    kernel = weights * np.exp(-0.5 * offsets**2) + MIN_SELF_WEIGHT * np.eye(len(positions))
    kernel /= kernel.sum(1, keepdims=True)
    mean_offsets = (kernel * offsets).sum(1)
    offsets -= mean_offsets[:, None]
    covariances = (kernel * offsets) @ values
    variances = (kernel * offsets**2).sum(1)
    slopes = covariances / (variances + SLOPE_DAMPING)
    return kernel @ values - mean_offsets * slopes, slopes / bandwidths[:, 0]


def find_interior_pixels(mask: Array) -> Array:
    """Return which pixels have all four neighbors in the 2-D `mask`. Border pixels are False.

    >>> find_interior_pixels(np.ones((3, 3), bool)).sum().item()
    1
    """
    interior = np.zeros_like(mask)
    interior[1:-1, 1:-1] = mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
    return interior


def build_neighborhood_offsets(radius: int) -> Array:
    """Return the ((2 * radius + 1) ** 2, 2) row and column offsets of a square neighborhood, in row-major order.

    >>> build_neighborhood_offsets(1)[[0, 1, 4, 8]].tolist()
    [[-1, -1], [-1, 0], [0, 0], [1, 1]]
    """
    side = 2 * radius + 1
    return np.argwhere(np.ones((side, side))) - radius


def compute_bounding_box(points: Array, margin: Array | float) -> Array:
    """Return the (2, 3) minimum and maximum corners of (n, 3) `points`, extended by `margin`."""
    return np.array([points.min(0) - margin, points.max(0) + margin])
