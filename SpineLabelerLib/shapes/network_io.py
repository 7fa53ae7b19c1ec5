"""Inputs and outputs of the shape network. Training and inference share them.

The network is 2-D, because onnxruntime runs 2-D convolutions several times faster than 3-D ones. It still has 3-D
context: a crop's slices are concatenated vertically into a *strip*, so a convolution that is dilated by the crop's
height mixes adjacent slices. A strip contains any number of slices and, in training, several crops.
"""

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.shapes.crops import CropGrid

SHAPE_METHOD, SHAPE_MODEL_FILE_NAME = "shapes", "shapes.onnx"
CROP_GRID = CropGrid(side_pixels=48, pixel_size=1 / 26, slice_step=1 / 7, half_width=1.05)
"""A lumbar crop is 65 mm square with 1.35 mm pixels, and contains the body, both discs and the canal. It is wide
enough to contain the widest body when the point is a third of a level height off the midline."""

INTENSITY_CHANNEL, IN_SCAN_CHANNEL, INFERIOR_CHANNEL, POSTERIOR_CHANNEL, RIGHT_CHANNEL = range(5)
INPUT_CHANNEL_COUNT = 5
"""Normalized intensity; 1 where the scan covers the pixel; and the pixel's offset from the pose in level heights."""
BODY_CHANNEL, SUPERIOR_DISC_CHANNEL, INFERIOR_DISC_CHANNEL, MIDLINE_CHANNEL = range(4)
OUTPUT_CHANNEL_COUNT = 4
"""Three logits; and the offset of the body's symmetry plane to the right of the pose, in level heights."""

CT_MEAN_HU, CT_STD_HU = 150.0, 200.0
"""Normalization maps trabecular bone to about 0, fat to -1.2 and cortex to 2."""
MAX_ABS_INTENSITY = 3.0
"""In standard deviations. It clips metal, air and bright fluid."""
CENTRAL_PIXELS = slice(8, 40)
"""The rows and columns of the body and its discs, from which an MR crop's intensity statistics are computed."""

CENTRAL_HALF_WIDTH_LEVELS = 0.3
"""The slices for those statistics lie within this distance of the most central one."""


def normalize_intensities(pixels: Array, in_scan: Array, lateral_offsets: Array, is_hounsfield: bool) -> Array:
    """Standardize (slices, rows, columns) `pixels`: with fixed values for CT, and by the body's statistics for MR."""
    if is_hounsfield:
        mean, std = CT_MEAN_HU, CT_STD_HU
    else:
        is_central = np.abs(lateral_offsets) <= np.abs(lateral_offsets).min() + CENTRAL_HALF_WIDTH_LEVELS
        sample = pixels[is_central, CENTRAL_PIXELS, CENTRAL_PIXELS][:, in_scan[CENTRAL_PIXELS, CENTRAL_PIXELS]]
        mean, std = (float(sample.mean()), float(sample.std())) if sample.size else (0.0, 1.0)
    return np.clip((pixels - mean) / (std or 1.0), -MAX_ABS_INTENSITY, MAX_ABS_INTENSITY)


def build_input_channels(intensities: Array, in_scan: Array, lateral_offsets: Array) -> Array:
    """Return the (channels, slices, rows, columns) input for one crop. `in_scan` must broadcast to `intensities`."""
    channel_stack = np.empty((INPUT_CHANNEL_COUNT, *intensities.shape), np.float32)
    channel_stack[INTENSITY_CHANNEL] = intensities * in_scan
    channel_stack[IN_SCAN_CHANNEL] = in_scan
    channel_stack[INFERIOR_CHANNEL] = CROP_GRID.offsets[:, None]
    channel_stack[POSTERIOR_CHANNEL] = CROP_GRID.offsets
    channel_stack[RIGHT_CHANNEL] = lateral_offsets[:, None, None]
    return channel_stack


def as_strip(channel_stack: Array) -> Array:
    """Reshape (channels, slices, rows, columns) to (channels, slices * rows, columns)."""
    return channel_stack.reshape(len(channel_stack), -1, CROP_GRID.side_pixels)
