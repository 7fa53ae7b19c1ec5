"""The coronal maximum intensity projection of the region posterior to the vertebral bodies, for counting ribs."""

from dataclasses import replace

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_bounding_box
from SpineLabelerLib.geometry.orientations import HEADER_ORIENTATION
from SpineLabelerLib.geometry.reformat import REFORMAT_SLICE_MM, reformat_curved_coronal
from SpineLabelerLib.geometry.sagittal import AIR_HU, END_TOLERANCE_MM, SagittalFrame, SagittalStack
from SpineLabelerLib.geometry.volume import Volume

PROJECTION_PIXEL_MM = 1.5
SLAB_DEPTH_MM = 64
"""Posterior to the body centers. The slab contains the ribs and transverse processes, but not the aorta or bowel."""
PROJECTION_MARGIN_MM = np.array([60, SLAB_DEPTH_MM, 120])
"""Inferior, posterior and right margins. They include the slope of the last rib, and enough of each rib to
distinguish it from a transverse process."""
BONE_WINDOW_HU = (50, 900)
"""From muscle to cortical bone."""
PROJECTION_CHUNK_ROWS = 40
"""Rows that are projected together. The whole trunk in one chunk would take more memory than the scan."""


def project_ribs(volume: Volume, centers_ras: Array, orientation: Array = HEADER_ORIENTATION) -> Volume:
    """Return the maximum intensity projection of a slab that follows (n, 3) `centers_ras`, as one coronal slice.

    Superior is at the top and the patient's right is on the left. Only the anteroposterior position changes, so the
    slice's `to_ijk` gives the column and row of any RAS point.
    """
    frame = SagittalFrame.from_volume(volume, orientation)
    centers = frame.from_ras(centers_ras)
    low, high = np.clip(compute_bounding_box(centers, PROJECTION_MARGIN_MM), *frame.bounds)
    inferior_mm = np.arange(low[0], high[0] + END_TOLERANCE_MM, PROJECTION_PIXEL_MM)
    sorted_centers = centers[np.argsort(centers[:, 0])]
    slab_starts_mm = np.interp(inferior_mm, sorted_centers[:, 0], sorted_centers[:, 1])
    chunks = []
    for start in range(0, len(inferior_mm), PROJECTION_CHUNK_ROWS):
        chunk_inferior_mm, chunk_starts_mm = (
            inferior_mm[start : start + PROJECTION_CHUNK_ROWS],
            slab_starts_mm[start : start + PROJECTION_CHUNK_ROWS],
        )
        box = np.array(
            [
                [chunk_inferior_mm[0], chunk_starts_mm.min(), low[2]],
                [chunk_inferior_mm[-1], chunk_starts_mm.max() + SLAB_DEPTH_MM, high[2]],
            ]
        )
        chunks.append(
            _project_slab(frame.resample_stack(PROJECTION_PIXEL_MM, REFORMAT_SLICE_MM, box), chunk_starts_mm, centers)
        )

    pixels, rightmost = zip(*chunks, strict=True)
    ijk_to_frame = np.array(
        [
            [0, PROJECTION_PIXEL_MM, 0, low[0]],
            [0, 0, PROJECTION_PIXEL_MM, centers[:, 1].mean()],
            [-PROJECTION_PIXEL_MM, 0, 0, rightmost[0]],
            [0, 0, 0, 1],
        ]
    )
    return Volume(np.vstack(pixels)[None], frame.frame_to_ras @ ijk_to_frame)


def _project_slab(planar_stack: SagittalStack, slab_starts_mm: Array, centers: Array) -> tuple[Array, float]:
    """Return the (rows, columns) projection of a stack, and the right coordinate of its first column in millimeters."""
    first_columns = np.rint((slab_starts_mm - planar_stack.origin_mm[1]) / PROJECTION_PIXEL_MM).astype(int).clip(0)
    depth = round(SLAB_DEPTH_MM / PROJECTION_PIXEL_MM)
    slabs = (row[start : start + depth] for row, start in zip(planar_stack.pixels, first_columns, strict=True))
    maxima = np.array([slab.max(0, keepdims=True, initial=AIR_HU) for slab in slabs])  # (rows, 1, slices)
    return reformat_curved_coronal(replace(planar_stack, pixels=maxima), centers), float(planar_stack.right_mm[0, -1])
