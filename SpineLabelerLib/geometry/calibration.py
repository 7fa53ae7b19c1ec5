"""Verify that voxel values are Hounsfield units, from the histogram peaks of air, fat and soft tissue."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array


@dataclass(frozen=True)
class CalibrationParameters:
    """Ranges are in HU. The peak ranges cover 70 to 140 kVp, and enhanced organs."""

    points_per_axis: int = 22
    min_point_count: int = 8000
    """A single slice is sampled more densely, to reach this count."""
    tap_distance_mm: float = 1.5
    """Each sample is the mean of a cube's corners with this edge, so that noise does not merge the peaks."""
    max_averaged_spacing_mm: float = 3.0
    """Larger voxels have little noise, and averaging them would mix fat with muscle."""
    air_search_range: tuple[float, float] = (-1100, -900)
    air_range: tuple[float, float] = (-1030, -975)
    air_half_width: float = 12
    min_air_peak_fraction: float = 0.5
    """Air is present if this fraction of its search range is within `air_half_width` of the median. Lung is broader."""
    min_air_fraction: float = 0.02
    tissue_range: tuple[int, int] = (-400, 250)
    bin_width: int = 5
    smoothing_std: float = 12
    min_relative_peak_height: float = 0.15
    fat_range: tuple[float, float] = (-140, -60)
    soft_tissue_range: tuple[float, float] = (5, 140)
    floor_width: float = 25
    max_floor_fraction: float = 0.02
    """More of the sample within `floor_width` of its minimum is the background of a standardized MR, not fat."""


CALIBRATION = CalibrationParameters()


def is_calibrated(voxels: Array, spacing_mm: Array, is_known_ct: bool) -> bool:
    """Return whether no reference material in `voxels` has a wrong value, and soft tissue is present.

    Args:
        spacing_mm: (3,) voxel size along the axes of `voxels`.
        is_known_ct: Whether the header states CT, so that the values cannot be standardized MR.
    """
    values, is_uniform = _sample_local_means(voxels, spacing_mm)
    air_hu = _find_air_peak(values)
    if air_hu is not None and not _is_in_range(air_hu, CALIBRATION.air_range):
        return False
    tissue = values[~is_uniform & _is_in_range(values, CALIBRATION.tissue_range)]  # padding is uniform
    peaks = _find_peaks(tissue)
    is_fat, is_soft = _is_in_range(peaks, CALIBRATION.fat_range), _is_in_range(peaks, CALIBRATION.soft_tissue_range)
    # Partial volume can make a minor peak between fat and soft tissue.
    if not (is_soft.any() and (is_fat[0] or is_soft[0]) and peaks.min() >= CALIBRATION.fat_range[0]):
        return False
    if is_known_ct or air_hu is not None:
        return True
    minimum = np.nanmin(values)
    has_lung = minimum < CALIBRATION.air_search_range[1]
    return bool(has_lung or np.mean(values < minimum + CALIBRATION.floor_width) < CALIBRATION.max_floor_fraction)


def _is_in_range(values: Array | float, value_range: tuple[float, float]) -> Array:
    return np.logical_and(values >= value_range[0], values <= value_range[1])


def _sample_local_means(voxels: Array, spacing_mm: Array) -> tuple[Array, Array]:
    """Return the (n,) local means on a regular lattice, and whether each was taken over equal voxels."""
    shape = np.array(voxels.shape)
    points_per_axis = max(CALIBRATION.points_per_axis, int((CALIBRATION.min_point_count / shape.min()) ** 0.5))
    steps = np.maximum(1, shape // points_per_axis)
    distances = np.ceil(CALIBRATION.tap_distance_mm / spacing_mm).astype(int).clip(max=shape - 1)
    all_offsets = np.array(list(product(*(sorted({0, distance}) for distance in distances))))
    taps = np.array(
        [voxels[tuple(map(slice, offsets, shape - distances + offsets, steps))] for offsets in all_offsets], np.float32
    )
    is_averaged = ~all_offsets[:, spacing_mm > CALIBRATION.max_averaged_spacing_mm].any(1)
    return taps[is_averaged].mean(0).ravel(), (taps == taps[0]).all(0).ravel()


def _find_air_peak(values: Array) -> float | None:
    air = values[_is_in_range(values, CALIBRATION.air_search_range)]
    if len(air) <= CALIBRATION.min_air_fraction * len(values):
        return None
    median = float(np.median(air))
    is_narrow = np.mean(np.abs(air - median) <= CALIBRATION.air_half_width) >= CALIBRATION.min_air_peak_fraction
    return median if is_narrow else None


def _find_peaks(tissue: Array) -> Array:
    """Return the values of the prominent maxima in the smoothed histogram of `tissue`, from the highest."""
    low, high = CALIBRATION.tissue_range
    counts, edges = np.histogram(tissue, (high - low) // CALIBRATION.bin_width, (low, high))
    centers = (edges[:-1] + edges[1:]) / 2
    offsets = np.arange(-3 * CALIBRATION.smoothing_std, 3 * CALIBRATION.smoothing_std, CALIBRATION.bin_width)
    density = np.convolve(counts, np.exp(-0.5 * ((offsets - offsets.mean()) / CALIBRATION.smoothing_std) ** 2), "same")
    is_peak = (density[1:-1] > density[:-2]) & (density[1:-1] >= density[2:])
    is_peak &= density[1:-1] >= CALIBRATION.min_relative_peak_height * density.max()
    return centers[1:-1][is_peak][np.argsort(-density[1:-1][is_peak])]
