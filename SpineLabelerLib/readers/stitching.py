"""Stitch volumes that share a coordinate system: whole-spine stations, or axial stacks at different angles."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.sagittal import AIR_HU
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.limits import check_voxel_count

MIN_SPACING_MM = 0.8
"""The detector uses no finer resolution, and a whole spine in finer voxels would take gigabytes."""
SPACING_TOLERANCE = 0.2
"""Voxels that are finer than `MIN_SPACING_MM` by at most this fraction are not downsampled."""
BLEND_LENGTH_MM = 20.0
"""A station's weight rises over this length, which hides the seam and the distortion at its ends."""


def stitch_volumes(volumes: Sequence[Volume]) -> Volume:
    """Return one volume on the axes of the first. Overlaps are blended, and MR intensities are equalized."""
    first = volumes[0]
    if len(volumes) == 1:
        return first
    strides = np.ceil(MIN_SPACING_MM / first.spacing - SPACING_TOLERANCE).clip(1)
    grid_to_ras = first.ijk_to_ras @ np.diag([*strides, 1])
    boxes = np.array([_compute_index_bounds(volume, grid_to_ras) for volume in volumes])
    lowest, highest = boxes[:, 0].min(0), boxes[:, 1].max(0)
    shape = (highest - lowest + 1)[::-1]
    check_voxel_count(shape)
    total, weights = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for volume, (start, end) in zip(volumes, boxes, strict=True):
        box = tuple(slice(low, high + 1) for low, high in zip(start - lowest, end - lowest, strict=True))[::-1]
        grid = Volume(np.zeros(total[box].shape, np.uint8), _move_origin(grid_to_ras, start))
        values, weight = _resample_to_grid(volume, grid), _resample_to_grid(_compute_blend_weights(volume), grid)
        if not first.is_hounsfield:
            values *= _compute_gain(values, weight, total[box], weights[box])
        total[box] += weight * values
        weights[box] += weight
    np.divide(total, weights, out=total, where=weights > 0)
    total[weights == 0] = AIR_HU if first.is_hounsfield else 0
    notes = tuple(dict.fromkeys(note for volume in volumes for note in volume.notes))
    return replace(first, voxels=total, ijk_to_ras=_move_origin(grid_to_ras, lowest), notes=notes, buffer_owner=None)


def _compute_index_bounds(volume: Volume, ijk_to_ras: Array) -> Array:
    """Return the (2, 3) minimum and maximum (i, j, k) of `volume` on the grid `ijk_to_ras`."""
    corner_indices = list(product(*((0, size - 1) for size in volume.voxels.shape[::-1])))
    corners = transform_points(np.linalg.inv(ijk_to_ras), volume.to_ras(corner_indices))
    return np.rint([corners.min(0), corners.max(0)]).astype(int)


def _move_origin(ijk_to_ras: Array, ijk: Array) -> Array:
    """Return `ijk_to_ras` with its origin moved to the index `ijk`."""
    matrix = ijk_to_ras.copy()
    matrix[:3, 3] = transform_points(ijk_to_ras, ijk)
    return matrix


def _resample_to_grid(volume: Volume, grid: Volume) -> Array:
    """Return the voxels of `volume` on `grid`, with zero outside the volume."""
    import SimpleITK as sitk

    return sitk.GetArrayFromImage(sitk.Resample(volume.to_sitk(), grid.to_sitk(), outputPixelType=sitk.sitkFloat32))


def _compute_gain(values: Array, weight: Array, total: Array, weights: Array) -> float:
    """Return the factor that matches `values` to the current blend, `total / weights`, where they overlap."""
    overlap_weights = np.minimum(weight, weights)
    blend = np.divide(total, weights, out=np.zeros_like(total), where=weights > 0)
    station_sum = (values * overlap_weights).sum()
    return float((blend * overlap_weights).sum() / station_sum) if station_sum > 0 else 1.0


def _compute_blend_weights(volume: Volume) -> Volume:
    """Return weights that fall to zero at the superior and inferior ends of `volume`."""
    standardized = volume.standardize_axes()
    rows = np.arange(len(standardized.voxels), dtype=np.float32)
    edge_distances_mm = (np.minimum(rows, rows[::-1]) + 0.5) * np.float32(standardized.spacing[2])
    ramp = np.minimum(edge_distances_mm / BLEND_LENGTH_MM, 1)
    return replace(standardized, voxels=np.broadcast_to(ramp[:, None, None], standardized.voxels.shape))
