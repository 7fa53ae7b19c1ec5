"""Build a `Volume` from a stack of slices."""

from collections.abc import Sequence

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.pixels import iter_rescaled_planes
from SpineLabelerLib.readers.dicom.slice_stacks import SliceStack
from SpineLabelerLib.readers.limits import check_voxel_count

MAX_INTERPOLATED_GAP_MM = 16.0
"""Wider gaps between slices stay blank, because interpolation would invent anatomy."""
GAP_TOLERANCE = 0.1
"""Slices are evenly spaced if their gaps differ by less than this fraction, which allows for rounded positions."""
GRID_TOLERANCE = 0.05
"""A slice within this fraction of a step of a grid plane is copied to it without interpolation."""


def stack_slices(stack: SliceStack) -> Volume:
    """Return the volume with each slice at its header position. A tilted gantry gives a sheared matrix."""
    first, last = stack.frames[0], stack.frames[-1]
    grid_indices = _compute_grid_indices(stack.positions_mm)
    plane_count = int(grid_indices[-1]) + 1
    check_voxel_count([plane_count, *first.shape])
    matrix = first.pixel_to_ras.copy()
    if plane_count > 1:
        matrix[:3, 2] = (last.origin - first.origin) / (plane_count - 1)
    notes = []
    if plane_count != len(stack.frames):
        notes.append(
            f"Slices are missing or unevenly spaced: the widest gap is {np.diff(stack.positions_mm).max():.1f} mm."
        )
    return Volume(_fill_voxels(stack, grid_indices), matrix, first.spacing_known, tuple(notes), modality=first.modality)


def _compute_grid_indices(positions_mm: Array) -> Array:
    """Return the fractional index of each slice on a uniform grid from the first slice to the last.

    >>> _compute_grid_indices(np.array([10.0, 14, 18, 26])).tolist()
    [0.0, 1.0, 2.0, 4.0]
    """
    if len(positions_mm) == 1:
        return np.zeros(1)
    gaps, length = np.diff(positions_mm), np.ptp(positions_mm)
    if np.ptp(gaps) < GAP_TOLERANCE * gaps.mean():
        step_count = len(gaps)
    else:  # the lower quartile is the scanner's own step, even with many slices missing and a few crowded
        step_count = round(length / np.percentile(gaps, 25, method="lower"))
    grid_indices = (positions_mm - positions_mm[0]) / length * step_count
    return np.where(np.abs(grid_indices - np.rint(grid_indices)) < GRID_TOLERANCE, np.rint(grid_indices), grid_indices)


def _fill_voxels(stack: SliceStack, grid_indices: Array) -> Array:
    """Return the (planes, rows, columns) voxels. Only two more slices are held, since a CT can take gigabytes."""
    is_integer = _has_integer_hounsfield_units(stack.frames)
    voxels = np.empty((int(grid_indices[-1]) + 1, *stack.frames[0].shape), np.int16 if is_integer else np.float32)
    max_value = np.iinfo(np.int16).max if is_integer else np.inf
    slices = iter_rescaled_planes(stack.frames)
    voxels[0] = previous = next(slices)
    for index, current in enumerate(slices, 1):
        gap_mm = stack.positions_mm[index] - stack.positions_mm[index - 1]
        for k in range(int(grid_indices[index - 1]) + 1, int(grid_indices[index]) + 1):
            fraction = np.float32((k - grid_indices[index - 1]) / (grid_indices[index] - grid_indices[index - 1]))
            if fraction == 1:
                plane = current
            elif gap_mm <= MAX_INTERPOLATED_GAP_MM:
                plane = previous + fraction * (current - previous)
            else:
                plane = current.min()
            np.minimum(plane, max_value, out=voxels[k], casting="unsafe")
        previous = current
    return voxels


def _has_integer_hounsfield_units(frames: Sequence[DicomFrame]) -> bool:
    """Return whether the rescaled values fit in 16-bit integers, which halves the memory."""
    return frames[0].modality == "CT" and all(value.is_integer() for frame in frames for value in frame.rescale)
