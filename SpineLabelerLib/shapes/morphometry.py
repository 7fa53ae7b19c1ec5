"""Derive a body's centroid, midsagittal plane and six morphometry points from its mask."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from SpineLabelerLib.geometry.arrays import EPSILON, Array, normalize_vectors, softmax
from SpineLabelerLib.shapes.crops import BodyCrop
from SpineLabelerLib.spine.shape import SAME_ENDPLATE_CORNERS, SAME_WALL_CORNERS, Shape


@dataclass(frozen=True)
class MorphometryParameters:
    """Parameters for locating the six points. The *thickness* of a mask is its height along one column of pixels."""

    max_end_slice_area_fraction: float = 0.45
    """The body's full width is visible if its area in both end slices is at most this fraction of its largest area."""
    min_thickness_fraction: float = 0.3
    """Columns below this fraction of the maximum thickness are ignored as the mask's border."""
    endplate_thickness_range: tuple[float, float] = (0.55, 0.8)
    """Columns below the first fraction of the typical thickness are wall, and those above the second are endplate."""
    roll_thickness_range: tuple[float, float] = (0.85, 0.95)
    """A stricter range for the roll, because a rolled body's lateral walls slope opposite to its endplates. With the
    range above, a 10 degree roll of the training scans was underestimated by a tenth."""
    min_slope_denominator: float = 0.5
    """Lower bound when correcting a slope for the crop's coronal slope. Only an invalid mask reaches it."""
    corner_temperature: float = 0.012
    """A corner is the softmax-weighted mean of the extreme contour points, with this temperature as a fraction of
    the body's size. The single extreme point would jump along a rounded corner."""
    rim_corner_weight: float = 0.25
    """A rim is the contour's highest point, after adding this fraction of the distance toward the corner, so that
    the apex of a domed endplate is not selected."""
    rim_temperature: float = 0.02
    """Like `corner_temperature`, for a rim."""
    max_rim_shift: float = 0.035
    """As a fraction of the body's size: about 1 mm in the lumbar spine. A corner further below its rim is truly low."""
    wall_inset: float = 0.025
    """Typical distance of a corner inside its wall in the training scans, as a fraction of the body's size."""
    max_wall_shift: float = 0.1
    """Maximum correction toward the wall, as a fraction of the body's size."""
    middle_sigma: float = 0.08
    """An endplate's midpoint is averaged over about this fraction of its length, which smooths out the pixel grid."""


MORPHOMETRY = MorphometryParameters()
CORNER_DIRECTIONS = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])
"""The (inferior, posterior) direction of each corner, in the order of `Shape.corners`."""
PLANE_FIT_RIDGE = 1e-9
"""Added to the variance of each axis, as a fraction of the largest, so that a degenerate axis gets a slope of zero."""


@dataclass(frozen=True, eq=False)
class BodyMask:
    """The soft mask of one vertebral body on its crop."""

    crop: BodyCrop
    probabilities: Array
    """(slices, rows, columns) probability that each pixel belongs to the body."""

    @cached_property
    def areas(self) -> Array:
        """(slices,) area of the body in each slice, in pixels."""
        return self.probabilities.sum((1, 2))

    @cached_property
    def centroid(self) -> Array:
        """(3,) fractional slice, row and column."""
        section = self.probabilities.sum(0)
        profiles = (self.areas, section.sum(1), section.sum(0))
        return np.array([profile @ np.arange(len(profile)) / profile.sum() for profile in profiles])

    @cached_property
    def is_full_width_visible(self) -> bool:
        return bool(self.areas[[0, -1]].max() <= MORPHOMETRY.max_end_slice_area_fraction * self.areas.max())

    def fit_shape(self, middle_slice: float, rotation: float = 0.0) -> Shape | None:
        """Return the six points in the plane through `middle_slice` at the centroid. None if the plane misses the body.

        `rotation` is the plane's displacement to the right per unit of posterior distance.
        """
        slices = self._compute_midsagittal_plane(middle_slice, rotation)
        section = _interpolate_slices(self.probabilities, slices)
        contour = _extract_contour(section)
        if len(contour) < 2 * len(CORNER_DIRECTIONS):
            return None
        corners = _move_corners_to_rims(contour, _find_corners(contour, section))
        points = np.vstack([corners, _find_endplate_midpoints(contour, corners)])
        steps = np.array([slices[1, 0], slices[0, 1]]) - slices[0, 0]
        ras = self.crop.to_ras(np.column_stack([slices[0, 0] + points @ steps, points]))
        return Shape(tuple(ras[:4]), tuple(ras[4:]), self.is_full_width_visible)

    def _compute_midsagittal_plane(self, middle_slice: float, rotation: float) -> Array:
        """Return the (rows, columns) fractional slice at which the body's midsagittal plane crosses each pixel."""
        rows, columns = np.indices(self.probabilities.shape[1:]) - self.centroid[1:, None, None]
        if not self.is_full_width_visible:
            return np.full(rows.shape, middle_slice)
        slice_mm, _, pixel_mm = np.linalg.norm(self.crop.index_to_ras[:3, :3], axis=0)
        pixels_per_slice = slice_mm / pixel_mm
        rows_per_slice, rows_per_column = _fit_mid_surface_slopes(self.probabilities, MORPHOMETRY.roll_thickness_range)
        coronal_slope, slope = self.crop.pose.coronal_slope, rows_per_slice / pixels_per_slice
        # The plane contains the mid-surface's normal. The measured slope includes the crop's, which is subtracted.
        roll = (
            rotation * rows_per_column
            - slope / max(1 + coronal_slope * slope, MORPHOMETRY.min_slope_denominator)
            - coronal_slope
        )
        return middle_slice + (roll * rows + rotation * columns) / pixels_per_slice


def fit_plane_slopes(values: Array, weights: Array) -> Array:
    """Return the slope along each axis of the weighted least-squares plane through the array `values`."""
    used_indices = np.flatnonzero(weights > 0)
    positions, used_weights = (
        _get_index_grid(weights.shape).take(used_indices, 1),
        weights.take(used_indices).astype(float),
    )
    positions -= (positions @ used_weights / used_weights.sum())[:, None]
    weighted = positions * used_weights
    covariance = weighted @ positions.T
    covariance += (PLANE_FIT_RIDGE * covariance.max() + EPSILON) * np.eye(len(positions))
    return np.linalg.solve(covariance, weighted @ values.take(used_indices))


@lru_cache(maxsize=32)
def _get_index_grid(shape: tuple[int, ...]) -> Array:
    """Return the (axes, elements) indices of all elements of an array of `shape`."""
    return np.indices(shape, float).reshape(len(shape), -1)


def _fit_mid_surface_slopes(probabilities: Array, thickness_range: tuple[float, float]) -> Array:
    """Return the slopes of the surface midway between the endplates, in rows per slice and rows per column."""
    thickness = probabilities.sum(1)
    mid_rows = np.arange(probabilities.shape[1]) @ probabilities / np.maximum(thickness, 1e-6)
    sorted_thickness = np.sort(thickness[thickness > MORPHOMETRY.min_thickness_fraction * thickness.max()])
    typical = sorted_thickness[len(sorted_thickness) * 3 // 4]
    return fit_plane_slopes(mid_rows, np.interp(thickness / typical, thickness_range, [0, 1]))


def _interpolate_slices(probabilities: Array, slices: Array) -> Array:
    """Return (rows, columns) values, each interpolated at that pixel's fractional index in `slices`."""
    slices = slices.clip(0, len(probabilities) - 1)
    crossed_slices = np.arange(int(slices.min()), int(np.ceil(slices.max())) + 1)
    weights = np.maximum(0, 1 - np.abs(crossed_slices[:, None, None] - slices))
    return (probabilities[crossed_slices] * weights).sum(0)


def _extract_contour(section: Array) -> Array:
    """Return the (n, 2) unordered fractional (row, column) positions at which `section` crosses 0.5."""
    level_set = np.full(np.add(section.shape, 2), -0.5)  # with an empty border
    level_set[1:-1, 1:-1] += section
    crossings = []
    for before, after, step in ((level_set[:-1], level_set[1:], [1, 0]), (level_set[:, :-1], level_set[:, 1:], [0, 1])):
        crossed = (before > 0) != (after > 0)
        fraction = before[crossed] / (before[crossed] - after[crossed])
        crossings.append(np.argwhere(crossed) - 1 + fraction[:, None] * step)
    return np.vstack(crossings)


def _find_corners(contour: Array, section: Array) -> Array:
    """Return the (4, 2) extremes of `contour` along the diagonals of the parallelogram that they span, by iteration."""
    _, slope = _fit_mid_surface_slopes(section[None], MORPHOMETRY.endplate_thickness_range)
    posterior = normalize_vectors([slope, 1])
    axes = np.array([[posterior[1], -posterior[0]], posterior])
    edges = axes * np.ptp(contour @ axes.T, axis=0)[:, None]
    for _ in range(2):
        projections = contour @ _invert_2x2(edges) @ CORNER_DIRECTIONS.T
        corners = softmax(projections / MORPHOMETRY.corner_temperature, 0).T @ contour
        edges = CORNER_DIRECTIONS.T @ corners / 2
    return corners


def _move_corners_to_rims(contour: Array, corners: Array) -> Array:
    """Return the (4, 2) `corners`, moved to the height of their endplate's rim and to a fixed distance from their wall.

    A mask's corners are rounder than the bone's, so its diagonal extremes would shorten both walls by a millimeter.
    The rounding also varies between corners, which would be mistaken for a listhesis.
    """
    along_walls, along_endplates = (
        normalize_vectors(corners - corners[SAME_WALL_CORNERS]),
        normalize_vectors(corners - corners[SAME_ENDPLATE_CORNERS]),
    )
    to_corner_axes = _invert_2x2(np.stack([along_walls, along_endplates], 1))
    vertical_offsets, horizontal_offsets = np.moveaxis(
        (contour - corners[:, None]) @ to_corner_axes, -1, 0
    )  # (4, n) each
    size = np.ptp(corners, axis=0).mean() + EPSILON

    def compute_soft_extreme(offsets: Array, cross_offsets: Array) -> Array:
        weights = softmax(
            (offsets + MORPHOMETRY.rim_corner_weight * cross_offsets) / (MORPHOMETRY.rim_temperature * size), 1
        )
        return (weights * offsets).sum(1, keepdims=True)

    vertical_shifts = np.minimum(
        compute_soft_extreme(vertical_offsets, horizontal_offsets), MORPHOMETRY.max_rim_shift * size
    )
    horizontal_shifts = (
        np.clip(compute_soft_extreme(horizontal_offsets, vertical_offsets), 0, MORPHOMETRY.max_wall_shift * size)
        - MORPHOMETRY.wall_inset * size
    )
    return corners + vertical_shifts * along_walls + horizontal_shifts * along_endplates


def _invert_2x2(matrices: Array) -> Array:
    """Invert (..., 2, 2) `matrices`. A singular matrix gives large finite values, where `np.linalg.inv` would raise."""
    a, b, c, d = matrices[..., 0, 0], matrices[..., 0, 1], matrices[..., 1, 0], matrices[..., 1, 1]
    return np.stack([d, -b, -c, a], -1).reshape(matrices.shape) / (a * d - b * c + EPSILON)[..., None, None]


def _find_endplate_midpoints(contour: Array, corners: Array) -> Array:
    """Return the (2, 2) points where `contour` meets the line through the midpoints of the two endplate chords."""
    center, edges = corners.mean(0), CORNER_DIRECTIONS.T @ corners / 2
    inferior, posterior = ((contour - center) @ _invert_2x2(edges)).T
    weights = np.exp(-0.5 * (posterior / MORPHOMETRY.middle_sigma) ** 2) + 1e-12
    is_superior = inferior < weights @ inferior / weights.sum()
    endplate_weights = weights * [is_superior, ~is_superior]
    return center + np.outer(endplate_weights @ inferior / endplate_weights.sum(1), edges[0])
