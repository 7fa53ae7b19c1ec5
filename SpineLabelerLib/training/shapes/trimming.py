"""Narrow manual masks that are too wide on sagittal MR.

A body's lateral walls are parallel to the slices and hard to see, so raters tend to segment past them. In the public
training data a lumbar body has a waist on CT, but its MR mask is barrel-shaped and 1.75 times as wide as it is deep.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.shapes.crops import compute_slice_weights
from SpineLabelerLib.training.shapes.patches import MASK_CHANNELS, PATCH_GRID, BodyPatch, PatchChannel, PatchOrigin

WAIST_DISTANCES, CT_WIDTH_TO_DEPTH_RATIOS = (0, 0.2, 0.4), (1.29, 1.35, 1.45)
"""The median ratios on CT, at these fractions of a body's height from its waist."""
MAX_TRIM = 0.27
"""In level heights on each side, which is about two slices."""
TRIM_RAMP_OFFSETS = (0.1, 0.4)
"""The lateral offsets, in level heights, between which the mask's medial shift grows from zero to its maximum."""
DEPTH_BAND_HALF_HEIGHT = 0.15
"""A body's depth is measured within this many level heights of its center."""
SMOOTHING_SIGMA_PIXELS = 2.5
"""Removes the steps that thick slices cause in a mask's width."""


def trim_lateral_walls(patch: BodyPatch) -> BodyPatch:
    """Return `patch` with its masks narrowed to CT proportions, if it has a manual MR mask that spans the body."""
    if patch.origin != PatchOrigin.MANUAL_MR or patch.midline is None:
        return patch
    body, offsets = patch.channels[PatchChannel.BODY] / 255, patch.lateral_offsets
    centered_offsets = offsets - np.average(offsets, weights=body.sum((1, 2)))
    widths = body.sum(0) * (offsets[1] - offsets[0])
    excess_widths = _compute_excess_widths(widths, body[np.abs(centered_offsets).argmin()])

    shift_factors = np.sign(centered_offsets) * np.interp(np.abs(centered_offsets), TRIM_RAMP_OFFSETS, [0, 1])
    source_offsets = offsets + np.outer(excess_widths, shift_factors)  # (rows, slices)
    interpolation = compute_slice_weights(np.interp(source_offsets, offsets, range(len(offsets))), len(offsets))
    channels = patch.channels.copy()
    for channel in MASK_CHANNELS:
        narrowed = channels[channel].transpose(1, 2, 0) @ interpolation
        channels[channel] = np.minimum(channels[channel], np.rint(narrowed.transpose(2, 0, 1)))
    return replace(patch, channels=channels)


def _compute_excess_widths(widths: Array, middle_slice: Array) -> Array:
    """Return the (rows,) level heights to remove from each side. Both arguments are (rows, columns)."""
    row_depths = middle_slice.sum(1) * PATCH_GRID.pixel_size
    row_distances = np.abs(PATCH_GRID.offsets - np.average(PATCH_GRID.offsets, weights=row_depths))
    depth = row_depths[row_distances < DEPTH_BAND_HALF_HEIGHT].mean()
    height = row_depths.sum() * PATCH_GRID.pixel_size / depth
    expected_widths = depth * np.interp(row_distances / height, WAIST_DISTANCES, CT_WIDTH_TO_DEPTH_RATIOS)
    row_widths = ndimage.gaussian_filter1d(widths, SMOOTHING_SIGMA_PIXELS, axis=1).max(1)
    return ndimage.gaussian_filter1d(np.clip((row_widths - expected_widths) / 2, 0, MAX_TRIM), SMOOTHING_SIGMA_PIXELS)
