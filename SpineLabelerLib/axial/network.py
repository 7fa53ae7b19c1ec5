"""The default axial method: a small network finds the body at any rotation, then in an upright and a mirrored crop.

The output is a grid of *cells*, each `OUTPUT_STRIDE` pixels wide. A *prediction* has one value per output channel.
Positions and directions are (row, column).
"""

import numpy as np

from SpineLabelerLib.axial.finding import AxialFinding
from SpineLabelerLib.axial.slices import AxialSlice
from SpineLabelerLib.geometry.arrays import Array, build_neighborhood_offsets, normalize_vectors, sigmoid, softmax
from SpineLabelerLib.geometry.resampling import interpolate_bilinear
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.models.onnx_model import OnnxModel
from SpineLabelerLib.spine.anatomy import REGIONS

# The network's input and output. Training shares these, so a change requires new weights.
AXIAL_PIXEL_MM = 1.6
CROP_SIDE_PIXELS = 112
"""18 cm, which contains a vertebra and the proximal part of its ribs."""
OUTPUT_STRIDE, INPUT_SIZE_MULTIPLE = 4, 16
INTENSITY_KNOTS_HU, INTENSITY_KNOT_VALUES = (-1000, -200, 400, 1300), (0, 0.15, 0.75, 1)
"""A piecewise linear window. Most of its range covers fat to trabecular bone, and the rest lung and compact bone."""
REGION_NAMES = tuple(REGIONS.values())
HEATMAP_CHANNEL, REGION_CHANNELS, OFFSET_CHANNELS, LOG_SIZE_CHANNELS, DIRECTION_CHANNELS = (
    0,
    slice(1, 5),
    slice(5, 7),
    slice(7, 9),
    slice(9, 11),
)
"""The heatmap and regions are logits. The offset to the center is in cells. The size is the log of (width, depth)
over `REFERENCE_SIZE_PIXELS`. The direction points from the body to its arch."""
REFERENCE_SIZE_PIXELS = 20.0

MIN_DETECTION_SCORE = 0.6
"""About midway between the highest training score without a vertebra and the lowest with one."""
MIN_INITIAL_SCORE = MIN_DETECTION_SCORE / 2
"""Lower, because the patient can have any rotation in the first pass."""
MIN_REGION_PROBABILITY = 0.6
"""A higher threshold gives fewer wrong regions, and more results without a region."""
CROP_POSTERIOR_OFFSET_PIXELS = 8
"""From the body's center to the crop's, which brings the arch closer to the middle of the crop."""
PEAK_INVERSE_TEMPERATURE = 2
"""Multiplies the heatmap logits when the cells around a peak are averaged, so that the highest dominate."""
BOX_CORNERS = ((-0.5, -0.5), (-0.5, 0.5), (1.5, 0.5), (1.5, -0.5))
"""Posterior offsets in body depths and lateral offsets in body widths: the body's box, doubled posteriorly as in the
evaluation of Graf et al."""


def normalize_axial_intensities(values_hu: Array) -> Array:
    """Map `values_hu` to the network's input range, [0, 1]."""
    return np.interp(values_hu, INTENSITY_KNOTS_HU, INTENSITY_KNOT_VALUES).astype(np.float32)


def extract_rotated_crop(intensities: Array, center: Array, axes: Array) -> Array:
    """Return a square of `CROP_SIDE_PIXELS` around (2,) `center`, with zeros outside the slice.

    The columns of the 2 x 2 matrix `axes` are the displacements in the slice per row and per column of the crop.
    """
    steps = np.arange(CROP_SIDE_PIXELS) - (CROP_SIDE_PIXELS - 1) / 2
    padded, center = np.pad(intensities, 1), center + 1
    rows = center[0] + axes[0, 0] * steps[:, None] + axes[0, 1] * steps
    columns = center[1] + axes[1, 0] * steps[:, None] + axes[1, 1] * steps
    return interpolate_bilinear(padded[..., None], rows, columns)[..., 0]


class AxialNetwork:
    def __init__(self, model_directory: ModelDirectory) -> None:
        model_directory.read_method_settings("axial-network")  # raises a specific error if the method is absent
        self._network = OnnxModel(model_directory.require_file("axial.onnx"), INPUT_SIZE_MULTIPLE)

    def detect(self, axial_slice: AxialSlice) -> AxialFinding | None:
        """Return the vertebra in `axial_slice`, or None if there is none."""
        axial_slice = axial_slice.resample(AXIAL_PIXEL_MM)
        intensities = normalize_axial_intensities(axial_slice.pixels)
        ((initial_center, initial_prediction),) = self._predict(intensities[None])
        if sigmoid(initial_prediction[HEATMAP_CHANNEL]) < MIN_INITIAL_SCORE:
            return None

        posterior = normalize_vectors(initial_prediction[DIRECTION_CHANNELS])
        crop_center = initial_center + CROP_POSTERIOR_OFFSET_PIXELS * posterior
        crop_axes = [
            np.column_stack([posterior, lateral])
            for lateral in (_rotate_90_degrees(posterior), -_rotate_90_degrees(posterior))
        ]
        crops = np.array([extract_rotated_crop(intensities, crop_center, axes) for axes in crop_axes])
        centers, predictions, posterior_directions = [initial_center], [initial_prediction], []
        for axes, (center_in_crop, crop_prediction) in zip(crop_axes, self._predict(crops), strict=True):
            centers.append(crop_center + axes @ (center_in_crop - (CROP_SIDE_PIXELS - 1) / 2))
            predictions.append(crop_prediction)
            posterior_directions.append(axes @ crop_prediction[DIRECTION_CHANNELS])

        prediction = np.mean(predictions, 0)
        if sigmoid(prediction[HEATMAP_CHANNEL]) < MIN_DETECTION_SCORE:
            return None
        return _build_finding(
            axial_slice, np.median(centers, 0), normalize_vectors(np.sum(posterior_directions, 0)), prediction
        )

    def _predict(self, images: Array) -> list[tuple[Array, Array]]:
        """Return the best center and its prediction for each of the (images, rows, columns) normalized `images`."""
        return [_decode_peak(output) for output in self._network(images[:, None])[0]]


def _decode_peak(output: Array) -> tuple[Array, Array]:
    """Return the center in pixels, and the mean prediction, around the peak of (channels, rows, columns) `output`."""
    heatmap = output[HEATMAP_CHANNEL]
    peak = np.array(np.unravel_index(heatmap.argmax(), heatmap.shape))
    cells = (peak + build_neighborhood_offsets(1)).clip(0, np.array(heatmap.shape) - 1)
    predictions = output[:, cells[:, 0], cells[:, 1]].T  # (9, channels)
    weights = softmax(PEAK_INVERSE_TEMPERATURE * predictions[:, HEATMAP_CHANNEL])
    prediction = weights @ predictions
    prediction[HEATMAP_CHANNEL] = predictions[:, HEATMAP_CHANNEL].max()
    center_cell = weights @ cells + prediction[OFFSET_CHANNELS]
    return OUTPUT_STRIDE * center_cell + (OUTPUT_STRIDE - 1) / 2, prediction


def _build_finding(axial_slice: AxialSlice, center: Array, posterior: Array, prediction: Array) -> AxialFinding:
    width, depth = REFERENCE_SIZE_PIXELS * np.exp(prediction[LOG_SIZE_CHANNELS])
    corners = [
        center + depth_offset * depth * posterior + width_offset * width * _rotate_90_degrees(posterior)
        for depth_offset, width_offset in BOX_CORNERS
    ]
    probabilities = softmax(prediction[REGION_CHANNELS])
    region = REGION_NAMES[int(probabilities.argmax())] if probabilities.max() >= MIN_REGION_PROBABILITY else None
    return AxialFinding(axial_slice.to_ras(center), tuple(map(axial_slice.to_ras, corners)), region)


def _rotate_90_degrees(direction: Array) -> Array:
    """Return the (2,) `direction` rotated by 90 degrees."""
    return np.array([-direction[1], direction[0]])
