"""Inputs and outputs of the canal network, which processes one slice of one disc. Training and inference share them.

A *disc crop* is upright, and spans the disc, three quarters of both bodies, the canal and the posterior elements. Its
unit of length is the level height, so it does not depend on the patient's size or on the pixel spacing.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.crops import BodyCrop, CropGrid, CropPose, estimate_crop_poses, extract_crop

CANAL_METHOD, CANAL_MODEL_FILE_NAME = "canal", "canal.onnx"
ROW_COUNT, COLUMN_COUNT = 48, 72
PIXEL_SIZE = 1 / 32
"""In level heights: about 1.1 mm."""
SLICE_STEP = 1 / 9
"""In level heights. Thinner slices are averaged to about 4 mm, the thickness of the training scans."""
POSTERIOR_SHIFT = 0.4
"""From the midpoint of the two bodies to the crop's center, in level heights."""
ROW_OFFSETS = (np.arange(ROW_COUNT) - (ROW_COUNT - 1) / 2) * PIXEL_SIZE
COLUMN_OFFSETS = (np.arange(COLUMN_COUNT) - (COLUMN_COUNT - 1) / 2) * PIXEL_SIZE

INPUT_CHANNEL_COUNT = 3
"""The intensity, and the pixel's inferior and posterior offset."""
SAC_MAP, DISC_MAP = range(2)
MAP_COUNT = 2
"""Logits for each pixel. The disc map is only an auxiliary training target."""
T2, MIDLINE, PFIRRMANN, HERNIATION, BULGE, NARROWING, AUXILIARY_PFIRRMANN, AUXILIARY_BULGE, STENOSIS = range(9)
SCORE_COUNT = 9
"""Scores for the whole crop: logits, except that a Pfirrmann score is the grade minus `MIDDLE_PFIRRMANN_GRADE`."""
MIDDLE_PFIRRMANN_GRADE = 3

INTENSITY_PERCENTILES = (1, 99)
"""The crop's intensities that are mapped to 0 and 1: cortical bone, and cerebrospinal fluid or fat."""
MAX_INTENSITY = 1.25


def estimate_disc_poses(centers: Array) -> list[CropPose]:
    """Return a pose for each pair of adjacent (bodies, 3) frame points `centers`, from superior to inferior."""
    poses = []
    for upper, lower in pairwise(estimate_crop_poses(centers)):
        inferior, posterior, _ = lower.center - upper.center
        angle, level_height = float(np.arctan2(posterior, inferior)), (upper.level_height + lower.level_height) / 2
        shift = POSTERIOR_SHIFT * level_height * np.array([-np.sin(angle), np.cos(angle), 0])
        poses.append(CropPose((upper.center + lower.center) / 2 + shift, level_height, angle))
    return poses


def extract_disc_crop(frame: SagittalFrame, pose: CropPose, half_width: float) -> BodyCrop:
    """Return the disc crop at `pose`, with the slices that cover `half_width` level heights on each side."""
    square = extract_crop(frame, pose, CropGrid(COLUMN_COUNT, PIXEL_SIZE, SLICE_STEP, half_width))
    first_row = (COLUMN_COUNT - ROW_COUNT) // 2
    rows = slice(first_row, first_row + ROW_COUNT)
    index_to_ras = square.index_to_ras.copy()
    index_to_ras[:, 3] += first_row * index_to_ras[:, 1]
    return replace(square, pixels=square.pixels[:, rows], in_scan=square.in_scan[rows], index_to_ras=index_to_ras)


def normalize_intensities(pixels: Array, in_scan: Array) -> Array:
    """Scale one slice's (rows, columns) `pixels` by their percentiles. Pixels outside `in_scan` become 0."""
    values = np.sort(pixels[in_scan])
    if not values.size:
        return np.zeros_like(pixels)
    low, high = (values[(len(values) - 1) * percentile // 100] for percentile in INTENSITY_PERCENTILES)
    return np.clip((pixels - low) / ((high - low) or 1), 0, MAX_INTENSITY) * in_scan


def build_input_channels(pixels: Array, in_scan: Array) -> Array:
    """Return the network's (channels, rows, columns) input for one slice of a disc crop."""
    channels = np.empty((INPUT_CHANNEL_COUNT, ROW_COUNT, COLUMN_COUNT), np.float32)
    channels[0] = 4 * np.sqrt(normalize_intensities(pixels, in_scan)) - 2  # The root expands the discs' dark range.
    channels[1] = 2 * np.abs(ROW_OFFSETS[:, None]) - 1
    channels[2] = COLUMN_OFFSETS
    return channels
