"""Recognize voxels that were not acquired: padding, borders, interpolated slices, seams and intensity projections.

The voxels alone decide, so that a converted file is treated like the DICOM series that it came from.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from SpineLabelerLib.geometry.arrays import EPSILON, Array


class SeamLimits(NamedTuple):
    """A ratio compares the change between two planes with the largest other one nearby."""

    faint_ratio: float
    """A flat endplate can also exceed this."""
    clear_ratio: float
    min_line_fraction: float
    """At a seam, at least this fraction of the lines of voxels jumps."""


@dataclass(frozen=True)
class CoverageParameters:
    points_per_plane: int = 300
    max_plane_count: int = 500
    """Of more planes, every second or third is examined."""
    max_blank_contrast: float = 0.08
    """A plane is blank if its contrast is below this fraction of the typical one, which allows for JPEG artifacts."""
    max_interpolated_curvature: float = 0.3
    """A plane is interpolated if its relative second difference is below this fraction of that of acquired planes."""
    reference_percentile: float = 90
    """Planes at this percentile were acquired, even in a scan that was upsampled several times."""
    seam_radius: int = 5
    min_wide_side: int = 8
    """In a region with fewer voxels along one side, an endplate fills more of a plane."""
    line_radius: int = 3
    min_line_ratio: float = 2
    """A line of voxels jumps where it changes by this multiple of its mean change within `line_radius` planes."""
    corner_size: int = 3
    """A corner of the array is padding if this many voxels along each axis are equal."""
    projection_line_count: int = 14
    """The lines along one axis that are examined for an intensity projection form a square with this side."""
    min_extremum_count: int = 50
    max_extremum_ratio: float = 0.1
    """Noise makes strict maxima and minima about equally frequent."""


COVERAGE = CoverageParameters()
WIDE_SEAM_LIMITS = SeamLimits(faint_ratio=1.25, clear_ratio=1.5, min_line_fraction=0.3)
NARROW_SEAM_LIMITS = SeamLimits(faint_ratio=1.5, clear_ratio=1.85, min_line_fraction=0.45)


@dataclass(frozen=True, eq=False)
class PlaneCoverage:
    """Which planes along one array axis were acquired, within one region."""

    indices: Array
    """(planes,) evenly spaced array indices of the examined planes."""
    is_missing: Array
    """(planes,) whether the plane is blank or borders on a seam."""
    is_faint_seam: Array
    """(planes,) whether the plane borders on a discontinuity that could also be an endplate."""
    acquired_spacings: Array
    """(planes,) the distance in voxels between the acquired planes around an interpolated plane; otherwise 1."""

    @classmethod
    def from_region(cls, voxels: Array, region: tuple[slice, ...], axis: int) -> PlaneCoverage:
        """Examine the planes of `voxels[region]` that are normal to `axis`."""
        planes = np.moveaxis(voxels[region], axis, 0)
        step = -(-len(planes) // COVERAGE.max_plane_count)
        sample = _sample_lines(planes[::step], COVERAGE.points_per_plane)
        indices = region[axis].start + step * np.arange(len(sample))
        if len(sample) <= 2 * COVERAGE.seam_radius:
            return cls(indices, np.zeros(len(sample), bool), np.zeros(len(sample), bool), np.ones(len(sample)))
        differences = np.diff(sample, axis=0)
        distances = np.abs(differences)
        gap_lengths = _compute_run_lengths(_find_interpolated_planes(differences, distances.mean(1)))
        spacings = np.where(gap_lengths, step * (gap_lengths + 1), 1)
        is_wide = min(planes.shape[1:]) >= COVERAGE.min_wide_side
        limits = WIDE_SEAM_LIMITS if is_wide else NARROW_SEAM_LIMITS
        is_faint_seam, is_clear_seam = _find_seams(distances, limits)
        return cls(indices, _find_blank_planes(sample) | is_clear_seam, is_faint_seam, spacings)

    def has_missing_plane(self, start: float, stop: float) -> bool:
        """Return whether a plane between the fractional array indices `start` and `stop` is missing."""
        return bool(self.is_missing[self._select_planes(start, stop)].any())

    def has_faint_seam(self, start: float, stop: float) -> bool:
        """Return whether there is a discontinuity between `start` and `stop`, where the anatomy has none."""
        return bool(self.is_faint_seam[self._select_planes(start, stop)].any())

    def get_max_spacing(self, start: float, stop: float) -> float:
        """Return the largest distance in voxels between acquired planes, between the indices `start` and `stop`."""
        return float(self.acquired_spacings[self._select_planes(start, stop)].max(initial=1))

    def _select_planes(self, start: float, stop: float) -> slice:
        return slice(*np.searchsorted(self.indices, [start - 0.5, stop + 0.5]))


def _sample_lines(planes: Array, line_count: int) -> Array:
    """Return (planes, about `line_count`) finite values on a regular lattice within each of `planes`."""
    short_side, long_side = sorted(planes.shape[1:])
    points_per_side = max(int(line_count**0.5), line_count // short_side)
    row_step, column_step = (-(-side // min(points_per_side, long_side)) for side in planes.shape[1:])
    sample = planes[:, row_step // 2 :: row_step, column_step // 2 :: column_step].astype(np.float32)
    return (np.nan_to_num(sample, posinf=0, neginf=0) if planes.dtype.kind == "f" else sample).reshape(len(planes), -1)


def _find_blank_planes(sample: Array) -> Array:
    contrasts = np.abs(sample - sample.mean(1, keepdims=True)).mean(1)
    return contrasts <= COVERAGE.max_blank_contrast * np.percentile(contrasts, COVERAGE.reference_percentile)


def _find_interpolated_planes(differences: Array, changes: Array) -> Array:
    """Return which planes continue their neighbors linearly, as interpolated and repeated planes do."""
    total_changes = changes[:-1] + changes[1:]
    curvatures = np.abs(np.diff(differences, axis=0)).mean(1) / np.where(total_changes > 0, total_changes, 1)
    limit = COVERAGE.max_interpolated_curvature * np.percentile(curvatures, COVERAGE.reference_percentile)
    return np.pad(curvatures <= limit, 1)


def _find_seams(distances: Array, limits: SeamLimits) -> tuple[Array, Array]:
    """Return which planes border on a faint seam and on a clear one.

    Args:
        distances: (planes - 1, lines) absolute differences between adjacent planes.
    """
    radius = COVERAGE.seam_radius
    changes = np.sqrt(distances).mean(1) ** 2  # a change in every line outweighs a strong edge in a few
    windows = sliding_window_view(np.pad(changes, radius), 2 * radius + 1)
    ratios = changes.astype(float) / (np.maximum(windows[:, :radius], windows[:, -radius:]).max(1) + EPSILON)
    for index in np.flatnonzero(ratios > limits.faint_ratio).tolist():
        start = max(0, index - COVERAGE.line_radius)
        typical = np.delete(distances[start : index + COVERAGE.line_radius + 1], index - start, 0).mean(0)
        jump_count = np.count_nonzero(distances[index] > COVERAGE.min_line_ratio * typical)
        if jump_count < limits.min_line_fraction * np.count_nonzero(distances[index] + typical):
            # A strong change in few lines is still a faint seam, which counts only inside a body.
            ratios[index] = limits.clear_ratio if ratios[index] > limits.clear_ratio else 0
    plane_ratios = np.maximum(np.append(ratios, 0), np.append(0, ratios))
    return plane_ratios > limits.faint_ratio, plane_ratios > limits.clear_ratio


def _compute_run_lengths(mask: Array) -> Array:
    """Return the length of the run of true values that contains each element of `mask`, and 0 for a false one.

    >>> _compute_run_lengths(np.array([True, False, True, True])).tolist()
    [1, 0, 2, 2]
    """
    run_indices = np.cumsum(~mask)
    return np.bincount(run_indices, mask)[run_indices].astype(int) * mask


def find_padding_values(voxels: Array) -> Array:
    """Return the values that fill a corner of `voxels`, as do a border and the outside of a reconstruction circle."""
    ends = slice(COVERAGE.corner_size), slice(-COVERAGE.corner_size, None)
    corners = np.array([voxels[k, j, i].ravel() for k in ends for j in ends for i in ends])
    return corners[(corners == corners[:, :1]).all(1), 0]


def is_intensity_projection(voxels: Array) -> bool:
    """Return whether `voxels` are a sliding maximum or minimum along an axis, which leaves one kind of extremum."""
    center = voxels[tuple(slice(length // 4, length - length // 4) for length in voxels.shape)]
    for axis in range(3):
        lines = _sample_lines(np.moveaxis(center, axis, 0), COVERAGE.projection_line_count**2)
        turns = np.diff(np.sign(np.diff(lines, axis=0)), axis=0)
        fewer, more = sorted([np.count_nonzero(turns == -2), np.count_nonzero(turns == 2)])
        if more >= COVERAGE.min_extremum_count and fewer < COVERAGE.max_extremum_ratio * more:
            return True
    return False
