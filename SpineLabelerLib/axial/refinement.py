"""Shrink a box to the bone that it contains (Graf et al., 3.5), with the parameters of their table 1.

A box is [[top, left], [bottom, right]], in the pixels of a 512 x 512 slice.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from SpineLabelerLib.geometry.arrays import Array


@dataclass(frozen=True)
class RefinementThresholds:
    """A border stops at the first `run_length` consecutive lines that each contain enough bone."""

    run_length: int
    row_bone_pixels: int
    """A row must contain more bone pixels than this."""
    column_bone_pixels: int
    bone_hu: int
    """Pixels above this value are bone."""


INITIAL_THRESHOLDS = RefinementThresholds(run_length=8, row_bone_pixels=8, column_bone_pixels=17, bone_hu=250)
RELAXED_THRESHOLDS = RefinementThresholds(run_length=6, row_bone_pixels=5, column_bone_pixels=14, bone_hu=200)
STRICT_THRESHOLDS = RefinementThresholds(run_length=10, row_bone_pixels=11, column_bone_pixels=20, bone_hu=350)
MIN_AREA_REDUCTION = 0.04
"""A pass that removes a smaller fraction of the area has failed."""
MIN_BOX_SIDE_PIXELS = 60
"""A smaller refined box is enlarged to this size."""
MIN_BOX_DEPTH_PIXELS = 48
"""Not in the paper: a shallower box contains only the arch, so its pass has failed."""


def refine_box(pixels: Array, box: Array) -> Array:
    """Return `box` shrunk to the bone in (rows, columns) `pixels` in HU. If both passes fail, return it unchanged."""
    shrunk = _shrink_box(pixels, box, INITIAL_THRESHOLDS)
    if shrunk is None:
        shrunk = _shrink_box(pixels, box, RELAXED_THRESHOLDS)
    elif _is_barely_smaller(shrunk, box):
        shrunk = _shrink_box(pixels, box, STRICT_THRESHOLDS)
    if shrunk is None or _is_barely_smaller(shrunk, box):
        return box
    half_size = np.maximum(shrunk[1] - shrunk[0], MIN_BOX_SIDE_PIXELS) / 2
    return shrunk.mean(0) + np.array([-half_size, half_size])


def _is_barely_smaller(inner: Array, outer: Array) -> bool:
    return bool(np.prod(inner[1] - inner[0]) > (1 - MIN_AREA_REDUCTION) * np.prod(outer[1] - outer[0]))


def _shrink_box(pixels: Array, box: Array, thresholds: RefinementThresholds) -> Array | None:
    """Move each border inward until it meets bone. Return None if the box becomes too small."""
    (top, left), (bottom, right) = np.rint(box).astype(int).clip(0, pixels.shape)
    is_bone = pixels[top:bottom, left:right] > thresholds.bone_hu
    rows = _find_span_of_runs(is_bone.sum(1) > thresholds.row_bone_pixels, thresholds.run_length)
    columns = _find_span_of_runs(is_bone.sum(0) > thresholds.column_bone_pixels, thresholds.run_length)
    if rows is None or columns is None or rows[1] - rows[0] < MIN_BOX_DEPTH_PIXELS:
        return None
    return np.column_stack([rows, columns]) + [top, left]


def _find_span_of_runs(mask: Array, run_length: int) -> tuple[int, int] | None:
    """Return the range from the start of the first run of `run_length` true values to the end of the last, or None.

    >>> _find_span_of_runs(np.array([1, 0, 1, 1, 0, 1, 1, 0, 1], bool), 2)
    (2, 7)
    """
    if len(mask) < run_length:
        return None
    starts = np.flatnonzero(sliding_window_view(mask, run_length).all(1))
    return (int(starts[0]), int(starts[-1]) + run_length) if starts.size else None
