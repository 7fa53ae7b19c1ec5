"""Test whether two scans show the same anatomy where their coordinates overlap.

Both are sampled on a few sagittal planes, band-pass filtered, and correlated at several shifts along the spine.
Vertebrae are periodic, so a scan that is one level off still correlates, but less than at the correct shift.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.volume import Volume

SAMPLE_SPACING_MM = 2.0
"""Within a plane. It resolves an endplate."""
PLANE_COUNT, MAX_SAMPLED_WIDTH_MM = 7, 60.0
"""The number of sagittal planes, and the maximum width around the midline that they span."""
FINE_SIGMA_MM, COARSE_SIGMA_MM = 1.5, 8.0
"""The band-pass filter. Finer structure is noise, and coarser structure is the bias field."""
BONE_HU = (100.0, 600.0)
"""CT is clipped to this range, so that breathing and bowel gas do not count."""
SHIFT_TOLERANCE_MM = 6.0
"""A shift, or distortion at a station's end, of up to this is under half of the smallest level height."""
MAX_SHIFT_MM = 60.0
"""The largest shift that is tested: two lumbar levels."""
MIN_OVERLAP_MM = 10.0
MIN_SAMPLE_COUNT = 200
"""A smaller overlap correlates by chance."""

# These correlations were chosen on training scans cut in two, each part with its own noise, bias field and distortion,
# and on pairs of real T1 and T2 scans.
MIN_SAME_CONTRAST_CORRELATION = 0.5
"""Aligned parts of equal contrast correlated by at least 0.6, and most misaligned ones by less than this."""
MIN_CROSS_CONTRAST_CORRELATION = 0.3
"""Aligned T1 and T2 scans correlated by at least 0.39."""
MIN_CORRELATION_GAIN = 0.08
"""The true shift raised the correlation by at least 0.09, and a false one by at most 0.06."""
DUPLICATE_CORRELATION = 0.7
"""Adjacent scans that exceed this at some shift may show one vertebra twice. Neighboring vertebrae can reach it too,
but protocols overlap their stations deliberately, so the threshold favors reporting uncertainty."""
CT_DUPLICATE_CORRELATION = 0.9
"""CT has no bias field or distortion, so equal anatomy correlated by at least 0.92. CT ranges often are adjacent."""


class Agreement(Enum):
    AGREE = auto()
    DISAGREE = auto()
    UNKNOWN = auto()
    """The overlap is too small to compare."""


def compare_overlap(
    first: Sequence[Volume], second: Sequence[Volume], min_correlation: float = MIN_SAME_CONTRAST_CORRELATION
) -> Agreement:
    """Compare two scans, each given as its slice stacks.

    They disagree if their correlation is below `min_correlation`, or clearly higher after a shift.
    """
    unshifted, shifted = compute_best_correlations(first, second)
    if np.isnan(unshifted):
        duplicate_threshold = CT_DUPLICATE_CORRELATION if first[0].is_hounsfield else DUPLICATE_CORRELATION
        return Agreement.DISAGREE if shifted > duplicate_threshold else Agreement.UNKNOWN
    if shifted > max(unshifted + MIN_CORRELATION_GAIN, MIN_CROSS_CONTRAST_CORRELATION):
        return Agreement.DISAGREE
    return Agreement.DISAGREE if unshifted < min_correlation else Agreement.AGREE


def compute_best_correlations(first: Sequence[Volume], second: Sequence[Volume]) -> tuple[float, float]:
    """Return the highest correlation within `SHIFT_TOLERANCE_MM` and beyond it. Either is NaN without overlap."""
    points = _compute_sample_points(_compute_ras_bounds(first), _compute_ras_bounds(second))
    if points is None:
        return np.nan, np.nan
    is_hounsfield = first[0].is_hounsfield and second[0].is_hounsfield
    fixed, moving = (_apply_band_pass(_sample_volumes(volumes, points, is_hounsfield)) for volumes in (first, second))
    tolerance_rows, max_shift_rows = (
        round(SHIFT_TOLERANCE_MM / SAMPLE_SPACING_MM),
        round(MAX_SHIFT_MM / SAMPLE_SPACING_MM),
    )
    shifts = np.arange(-max_shift_rows, max_shift_rows + 1)
    # The patient may also have moved anteriorly or posteriorly. The border columns are NaN, so rolling wraps no data.
    by_anterior_shift = [
        _compute_correlations(fixed, np.roll(moving, column_shift, axis=1), shifts)
        for column_shift in range(-tolerance_rows, tolerance_rows + 1)
    ]
    correlations = np.fmax.reduce(by_anterior_shift)
    is_within_tolerance = np.abs(shifts) <= tolerance_rows
    has_overlap = np.isfinite(correlations[shifts == 0]).all()
    unshifted = np.fmax.reduce(correlations[is_within_tolerance]) if has_overlap else np.nan
    return float(unshifted), float(np.fmax.reduce(correlations[~is_within_tolerance]))


def _compute_ras_bounds(volumes: Sequence[Volume]) -> Array:
    """Return the (2, 3) minimum and maximum RAS coordinates of the voxel corners."""
    corners = [
        volume.to_ras(list(product(*((-0.5, size - 0.5) for size in volume.voxels.shape[::-1])))) for volume in volumes
    ]
    return np.array([np.min(corners, (0, 1)), np.max(corners, (0, 1))])


def _compute_sample_points(first_bounds: Array, second_bounds: Array) -> Array | None:
    """Return (superior, anterior, planes, 3) RAS points, or None if the (2, 3) bounds overlap at no shift.

    The points cover the intersection of the bounds, extended by `MAX_SHIFT_MM` above and below.
    """
    low, high = np.maximum(first_bounds[0], second_bounds[0]), np.minimum(first_bounds[1], second_bounds[1])
    if (high[:2] <= low[:2]).any() or high[2] + MAX_SHIFT_MM <= low[2]:
        return None
    width = min(high[0] - low[0], MAX_SAMPLED_WIDTH_MM)
    right_coordinates = (low[0] + high[0]) / 2 + width * ((np.arange(PLANE_COUNT) + 0.5) / PLANE_COUNT - 0.5)
    anterior_coordinates = np.arange(low[1] - SHIFT_TOLERANCE_MM, high[1] + SHIFT_TOLERANCE_MM, SAMPLE_SPACING_MM)
    superior_coordinates = np.arange(low[2] - MAX_SHIFT_MM, high[2] + MAX_SHIFT_MM, SAMPLE_SPACING_MM)
    superior, anterior, right = np.meshgrid(
        superior_coordinates, anterior_coordinates, right_coordinates, indexing="ij"
    )
    return np.stack([right, anterior, superior], axis=-1)


def _sample_volumes(volumes: Sequence[Volume], points: Array, is_hounsfield: bool) -> Array:
    """Return the value at each of the (..., 3) RAS `points`, or NaN where no volume covers it."""
    from scipy import ndimage

    values = np.full(points.shape[:-1], np.nan, np.float32)
    for volume in volumes:
        indices = volume.to_ijk(points)[..., ::-1]
        is_inside = ((indices >= -0.5) & (indices <= np.array(volume.voxels.shape) - 0.5)).all(-1)
        values[is_inside] = ndimage.map_coordinates(
            volume.voxels, indices[is_inside].T, np.float32, order=1, mode="nearest"
        )
    if is_hounsfield:
        return np.clip(values, *BONE_HU)
    values[values == 0] = np.nan  # distortion correction and slice gaps are filled with zero
    return values


def _apply_band_pass(values: Array) -> Array:
    """Return the band-pass of `values`, locally normalized so that bright fat does not dominate the spine."""
    detail = _blur_ignoring_nan(values, FINE_SIGMA_MM) - _blur_ignoring_nan(values, COARSE_SIGMA_MM)
    if np.isnan(detail).all():
        return detail
    power = _blur_ignoring_nan(detail**2, COARSE_SIGMA_MM)
    # The mean power is added so that the noise of empty air is not raised to the strength of anatomy.
    return detail / np.sqrt(power + np.nanmean(power) + np.finfo(np.float32).eps)


def _blur_ignoring_nan(values: Array, sigma_mm: float) -> Array:
    """Apply a Gaussian within each plane. NaN values are excluded from the means and stay NaN."""
    from scipy import ndimage

    is_known = ~np.isnan(values)
    total, weight = (
        ndimage.gaussian_filter(image, sigma_mm / SAMPLE_SPACING_MM, mode="constant", axes=(0, 1))
        for image in (np.nan_to_num(values), is_known.astype(np.float32))
    )
    return np.divide(total, weight, out=np.full_like(values, np.nan), where=is_known)


def _compute_correlations(fixed: Array, moving: Array, shifts: Array) -> Array:
    """Return the correlation of two (rows, columns, planes) images at each row shift; NaN for a small overlap."""
    fixed, moving = fixed.reshape(len(fixed), -1), moving.reshape(len(moving), -1)
    fixed_mask, moving_mask = (np.isfinite(image).astype(np.float32) for image in (fixed, moving))
    fixed, moving = np.nan_to_num(fixed), np.nan_to_num(moving)

    def sum_products(left: Array, right: Array) -> Array:
        """Return, for each shift, the sum of the products of the aligned rows."""
        row_products = left @ right.T
        return np.array([row_products.trace(shift) for shift in shifts])

    overlap_counts = fixed_mask @ moving_mask.T
    row_counts = np.array([np.count_nonzero(overlap_counts.diagonal(shift)) for shift in shifts])
    sample_counts = np.array([overlap_counts.trace(shift) for shift in shifts])
    scale = np.sqrt(sum_products(fixed**2, moving_mask) * sum_products(fixed_mask, moving**2))
    is_valid = (row_counts * SAMPLE_SPACING_MM >= MIN_OVERLAP_MM) & (sample_counts >= MIN_SAMPLE_COUNT) & (scale > 0)
    return np.divide(sum_products(fixed, moving), scale, out=np.full(len(shifts), np.nan), where=is_valid)
