"""Inputs and outputs of the two networks. Training and detection share them, so a change requires new weights.

The *centerline network* processes every slice at low resolution and marks the spine's centerline. The *vertebra
network* processes a few slices along that line, and detects and classifies the bodies. The outputs of both are grids
of *cells*, each several pixels wide.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import AIR_HU, SagittalStack
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS, LEVELS
from SpineLabelerLib.system.threads import apply_in_chunks, map_in_threads

CENTERLINE_PIXEL_MM = 2.5
VERTEBRA_PIXEL_MM = 1.25
"""At adult size. A cervical level is then 14 pixels high, and a lumbar level 28."""
SIZE_MULTIPLE = 32
"""The vertebra network's input is padded to a multiple of this, and the centerline network's to half of it."""
HEATMAP_STRIDE = 2
"""Pixels per cell of the vertebra network's `heat` output, whose two channels are bodies and discs."""
STRIDE = 4
"""Pixels per cell of the vertebra network's `traits` output and of the centerline network's output."""

LEVEL_CHANNELS = slice(0, len(LEVELS))
LANDMARK_CHANNELS = slice(LEVEL_CHANNELS.stop, LEVEL_CHANNELS.stop + len(LANDMARK_LEVELS))
POSE_CHANNELS = slice(LANDMARK_CHANNELS.stop, LANDMARK_CHANNELS.stop + 4)
"""The log of the level height over `REFERENCE_LEVEL_HEIGHT_PIXELS`, the sagittal angle in radians, and the inferior
and posterior offsets to the body's center in cells."""
REFERENCE_LEVEL_HEIGHT_PIXELS = 20.0
"""The level height for which the network outputs zero."""

CT_WINDOW_HU = (-250.0, 850.0)
"""From below fat to dense bone."""
MR_PERCENTILES = (0.5, 99.5)
"""MR has no fixed scale. These percentiles exclude the brightest pixels, such as fat near the coil."""
INTENSITY_SAMPLE_COUNT = 20_000
"""Pixels sampled to estimate the percentiles, which leaves about 100 beyond each."""

RIB_SLAB_MM = (28.0, 58.0)
"""Lateral distances at which ribs are sampled: beyond most transverse processes, and medial to the scapulae."""
RIB_WINDOW_HU = (60.0, 700.0)
"""Starts slightly above muscle."""
RIB_SIDE_BASELINE, RIB_SIDE_GAIN = 0.1, 0.4
"""Each side adds the baseline if it is in the scan, and up to the gain for bone. An absent rib therefore differs
from a side that is outside the field of view."""


def count_cells(pixel_shape: tuple[int, ...], stride: int) -> tuple[int, int]:
    """Return the number of cell rows and columns that cover an image. Any further output cells cover only padding.

    >>> count_cells((8, 9), 4)
    (2, 3)
    """
    return math.ceil(pixel_shape[0] / stride), math.ceil(pixel_shape[1] / stride)


def convert_cells_to_pixels(cells: Array, stride: int) -> Array:
    """Convert fractional cell indices to fractional pixel indices.

    >>> convert_cells_to_pixels(np.array([0, 1]), 4).tolist()
    [1.5, 5.5]
    """
    return stride * cells + (stride - 1) / 2


def convert_pixels_to_cells(pixels: Array, stride: int) -> Array:
    """Convert fractional pixel indices to fractional cell indices."""
    return (pixels - (stride - 1) / 2) / stride


def compute_intensity_window(pixels: Array, is_hounsfield: bool) -> tuple[float, float]:
    """Return the intensities that map to 0 and 1. They are never equal."""
    if is_hounsfield:
        return CT_WINDOW_HU
    if pixels.size == 0:
        return 0.0, 1.0
    step = max(1, pixels.size // INTENSITY_SAMPLE_COUNT)
    if step % 2 == 0:  # with an even number of slices, an even step would miss half of them
        step += 1
    low, high = np.percentile(pixels.ravel()[::step], MR_PERCENTILES).tolist()
    if high > low:
        return low, high
    # A constant image; adding 1 to a large float32 would have no effect.
    return low, low + max(1.0, abs(low))


def apply_window(pixels: Array, window: tuple[float, float]) -> Array:
    """Map `pixels` linearly from the (low, high) `window` to [0, 1], with clipping.

    >>> apply_window(np.array([-50.0, 150, 900]), (100, 300)).tolist()
    [0.0, 0.25, 1.0]
    """
    low, high = window
    intensities = np.empty(pixels.shape, np.result_type(pixels, np.float32))

    def process_chunk(chunk: slice) -> None:
        chunk_values = intensities[chunk]
        chunk_values[:] = pixels[chunk]  # copying first is faster than arithmetic on a strided view
        chunk_values -= np.float32(low)
        chunk_values /= np.float32(high - low)
        chunk_values.clip(0, 1, out=chunk_values)

    apply_in_chunks(process_chunk, len(intensities), intensities[:1].size)
    return intensities


def compute_rib_channel(planar_stack: SagittalStack, midline_mm: Array) -> Array:
    """Return the maximum intensity projection beside the spine, which shows the ribs. Zero for MR or a narrow CT.

    Args:
        planar_stack: Slices that are not windowed.
        midline_mm: (rows,) right frame coordinate of the spine.

    Returns:
        (rows, columns) values in [0, 1].
    """
    channel = np.zeros(planar_stack.in_scan.shape, np.float32)
    if not planar_stack.is_hounsfield:
        return channel
    right_offsets_mm = planar_stack.right_mm - midline_mm[:, None]  # (rows, slices)
    min_offset_mm, max_offset_mm = RIB_SLAB_MM
    half_width_mm = min(-np.median(right_offsets_mm[:, 0]), np.median(right_offsets_mm[:, -1]))
    if half_width_mm < (min_offset_mm + max_offset_mm) / 2:
        return channel
    slabs = [
        slab
        for offsets_mm in (right_offsets_mm, -right_offsets_mm)
        if (slab := (offsets_mm >= min_offset_mm) & (offsets_mm <= max_offset_mm)).any()
    ]
    for maxima in map_in_threads(partial(_project_maximum, planar_stack.pixels), slabs):
        channel += RIB_SIDE_BASELINE + RIB_SIDE_GAIN * apply_window(maxima, RIB_WINDOW_HU)
    return channel * planar_stack.in_scan


def _project_maximum(pixels: Array, slab: Array) -> Array:
    """Return the (rows, columns) maximum of `pixels` over the slices that the (rows, slices) mask `slab` selects."""
    maxima = np.full(pixels.shape[:2], AIR_HU, np.float32)
    changes = np.flatnonzero((slab[1:] != slab[:-1]).any(1)) + 1
    # Adjacent rows usually select the same slices.
    for start, stop in pairwise([0, *changes, len(slab)]):
        np.moveaxis(pixels[start:stop], 2, 0)[slab[start]].max(0, out=maxima[start:stop], initial=AIR_HU)
    return maxima
