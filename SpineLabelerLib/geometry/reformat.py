"""Curved planar reformats, which follow the spine and show every vertebra in one image.

`centers` are always the (n, 3) frame coordinates of the vertebral bodies, in any order.
"""

from dataclasses import replace

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_bounding_box
from SpineLabelerLib.geometry.sagittal import END_TOLERANCE_MM, SagittalFrame, SagittalStack
from SpineLabelerLib.geometry.volume import Volume

REFORMAT_SLICE_MM = 1.5
"""Thinner slices are averaged to this thickness, because they would only add noise."""
SMOOTHING_SHIFTS_MM = range(-8, 9, 2)
"""The centerline is averaged over these vertical shifts, so that its vertices cause no seams in the image."""
STRAIGHTENED_MARGIN_MM = np.array([80, 110, 5])
"""Inferior, posterior and right margins, which include two more levels, the spinous processes and the skin."""
MIN_STRAIGHTENED_PIXEL_MM = 0.5
"""Limits the size of a straightened slice."""
NOMINAL_THICKNESS_MM = 2.0
"""Thickness given to a straightened slice. A `Volume` requires one, although a curved surface has none."""


def resample_around_centers(frame: SagittalFrame, centers: Array, pixel_mm: float, margin_mm: Array) -> SagittalStack:
    """Return the planar slices within `margin_mm` (inferior, posterior, right) of `centers`."""
    return frame.resample_stack(pixel_mm, REFORMAT_SLICE_MM, compute_bounding_box(centers, margin_mm))


def reformat_curved_sagittal(planar_stack: SagittalStack, centers: Array) -> Array:
    """Return the (rows, columns) sagittal image through `centers`, with anterior on the left."""
    right_mm = _interpolate_centerline(planar_stack, centers, axis=2)
    return planar_stack.reformat_curved(right_mm[:, None]).pixels[:, :, 0]


def reformat_curved_coronal(planar_stack: SagittalStack, centers: Array) -> Array:
    """Return the coronal image through `centers` in radiological convention: the patient's right is on the left.

    The image has the stack's rows and square pixels. Its first column lies in the stack's last slice.
    """
    row_count, column_count, _ = planar_stack.pixels.shape
    posterior_mm = _interpolate_centerline(planar_stack, centers, axis=1)
    columns = (
        np.rint((posterior_mm - planar_stack.origin_mm[1]) / planar_stack.pixel_mm)
        .astype(int)
        .clip(0, column_count - 1)
    )
    column_stack = replace(
        planar_stack, pixels=planar_stack.pixels[np.arange(row_count), columns, None]
    )  # (rows, 1, slices)
    leftmost, rightmost = planar_stack.right_mm[0, [0, -1]]
    right_to_left = np.arange(rightmost, leftmost - END_TOLERANCE_MM, -planar_stack.pixel_mm)
    return column_stack.reformat_curved(right_to_left[None]).pixels[:, 0]


def straighten_volume(volume: Volume, centers_ras: Array) -> Volume:
    """Return one sagittal slice through (n, 3) `centers_ras`.

    Only the lateral position changes, so labels that are projected onto the slice still match it.
    """
    frame = SagittalFrame.from_volume(volume)
    centers = frame.from_ras(centers_ras)
    planar_stack = resample_around_centers(
        frame, centers, max(MIN_STRAIGHTENED_PIXEL_MM, frame.native_pixel_mm), STRAIGHTENED_MARGIN_MM
    )
    corner_inferior, corner_posterior = planar_stack.origin_mm
    ijk_to_frame = np.array(
        [
            [0, planar_stack.pixel_mm, 0, corner_inferior],
            [planar_stack.pixel_mm, 0, 0, corner_posterior],
            [0, 0, NOMINAL_THICKNESS_MM, centers[:, 2].mean()],
            [0, 0, 0, 1],
        ]
    )
    return Volume(reformat_curved_sagittal(planar_stack, centers)[None], frame.frame_to_ras @ ijk_to_frame)


def _interpolate_centerline(planar_stack: SagittalStack, centers: Array, axis: int) -> Array:
    """Return frame coordinate `axis` of the smoothed centerline in each row. It is constant beyond the end centers."""
    ordered = centers[np.argsort(centers[:, 0])]
    shifted = [
        np.interp(planar_stack.inferior_mm + shift, ordered[:, 0], ordered[:, axis]) for shift in SMOOTHING_SHIFTS_MM
    ]
    return np.mean(shifted, 0)
