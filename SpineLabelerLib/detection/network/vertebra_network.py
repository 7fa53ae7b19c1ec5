"""One inference pass: the bodies and discs that a vertebra network detects on one curved slice."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.detection.network import network_io as io
from SpineLabelerLib.geometry.arrays import Array, build_neighborhood_offsets, sigmoid, softmax
from SpineLabelerLib.geometry.resampling import interpolate_bilinear, interpolate_linear
from SpineLabelerLib.geometry.sagittal import SagittalStack
from SpineLabelerLib.models.onnx_model import OnnxModel
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS
from SpineLabelerLib.spine.candidates import MAX_DUPLICATE_DISTANCE_LEVELS, Candidates, Detections
from SpineLabelerLib.system.threads import map_in_threads

MIN_PEAK_SCORE = 0.06
"""Low, because a weak detection between two confident ones is useful, and the graph search rejects the others."""
MIN_DISC_SCORE = 0.35
"""Higher, because no later stage validates the discs."""
MAX_PEAK_COUNT = 60
"""More than twice the bodies of a whole spine. The cost of the graph search is quadratic in this number."""
MIN_CELL_WEIGHT = 1e-9
"""Makes the centroid of a plateau well defined."""
LAST_PIXEL_TOLERANCE = 0.99
"""Slightly below 1, so that a range that stops at `length - tolerance` can include the last pixel, but none beyond."""


@dataclass(frozen=True, eq=False)
class InferencePass:
    """A vertebra network and its input for one curved slice."""

    network: OnnxModel
    curved_stack: SagittalStack
    image: Array
    """(2, rows, columns) zoomed intensity and rib channels."""
    zoom: float

    @classmethod
    def from_centerline(
        cls, network: OnnxModel, planar_stack: SagittalStack, rib_channel: Array, right_mm: Array, zoom: float = 1.0
    ) -> "InferencePass":
        """Reformat the curved slice for one pass.

        Args:
            network: The vertebra network.
            planar_stack: Slices windowed to [0, 1].
            rib_channel: (rows, columns) result of `compute_rib_channel`.
            right_mm: (rows,) right frame coordinates that the curved slice follows.
            zoom: Ratio of the network's pixel size to the stack's.
        """
        curved_stack = planar_stack.reformat_curved(right_mm[:, None])
        return cls(network, curved_stack, _zoom_image(np.stack([curved_stack.pixels[..., 0], rib_channel]), zoom), zoom)


def run_inference_passes(passes: Iterable[InferencePass]) -> Iterator[Detections]:
    """Yield the detections of each pass: its bodies in descending order of score, and its discs."""
    for inference_pass, (heatmaps, attributes) in map_in_threads(
        lambda item: (item, item.network(item.image[None])), passes
    ):
        yield _decode_outputs(inference_pass, heatmaps[0], attributes[0])


def _decode_outputs(inference_pass: InferencePass, heatmaps: Array, attributes: Array) -> Detections:
    curved_stack, zoom, (intensities, rib_channel) = (
        inference_pass.curved_stack,
        inference_pass.zoom,
        inference_pass.image,
    )
    body_pixels, scores = find_heatmap_peaks(heatmaps[0], intensities.shape)
    disc_pixels, disc_scores = find_heatmap_peaks(heatmaps[1], intensities.shape)

    cell_rows, cell_columns = io.convert_pixels_to_cells(body_pixels, io.STRIDE).T
    predictions = interpolate_bilinear(
        np.ascontiguousarray(attributes.transpose(1, 2, 0)), cell_rows, cell_columns
    )  # (n, channels)
    poses = predictions[:, io.POSE_CHANNELS]
    log_heights, sagittal_angles, center_offsets = poses[:, 0], poses[:, 1], poses[:, 2:]
    body_pixels += io.STRIDE * center_offsets
    landmark_probabilities = sigmoid(predictions[:, io.LANDMARK_CHANNELS])
    if not rib_channel.any():
        # T1 is identified by the first rib, and was trained only with visible ribs.
        landmark_probabilities[:, LANDMARK_LEVELS.index("T1")] = 0

    def to_frame(pixels: Array) -> Array:
        return curved_stack.to_frame(pixels[:, 0] * zoom, pixels[:, 1] * zoom, np.zeros(len(pixels), int))

    bodies = Candidates(
        centers=to_frame(body_pixels),
        level_heights=np.exp(log_heights) * io.REFERENCE_LEVEL_HEIGHT_PIXELS * curved_stack.pixel_mm * zoom,
        sagittal_angles=sagittal_angles,
        scores=scores,
        level_probabilities=softmax(predictions[:, io.LEVEL_CHANNELS]),
        landmark_probabilities=landmark_probabilities,
        slice_indices=np.zeros(len(scores), int),
    )
    return Detections(
        bodies.remove_duplicates(MAX_DUPLICATE_DISTANCE_LEVELS), to_frame(disc_pixels[disc_scores > MIN_DISC_SCORE])
    )


def _zoom_image(image: Array, zoom: float) -> Array:
    """Resample (channels, rows, columns) `image` at `zoom` times the spacing, keeping the first pixel fixed."""
    for axis in (1, 2):
        image = interpolate_linear(image, np.arange(0, image.shape[axis] - LAST_PIXEL_TOLERANCE, zoom), axis)
    return image


def find_heatmap_peaks(logits: Array, image_shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Find the local maxima of one heatmap channel, in descending order of score.

    Each position is the centroid of the 3 x 3 cells around the maximum, after subtracting their minimum.

    Returns:
        (n, 2) fractional rows and columns in image pixels, and (n,) scores in [0, 1].
    """
    row_count, column_count = io.count_cells(image_shape, io.HEATMAP_STRIDE)
    padded_scores = np.zeros((row_count + 2, column_count + 2), np.float32)
    padded_scores[1:-1, 1:-1] = sigmoid(logits[:row_count, :column_count])
    cells = np.argwhere(padded_scores > MIN_PEAK_SCORE)
    offsets = build_neighborhood_offsets(1)
    scores = padded_scores[cells[:, 0], cells[:, 1]]
    neighborhoods = padded_scores[cells[:, :1] + offsets[:, 0], cells[:, 1:] + offsets[:, 1]]  # (cells, 9)

    peaks = np.flatnonzero(scores >= neighborhoods.max(1))
    peaks = peaks[np.argsort(-scores[peaks], kind="stable")[:MAX_PEAK_COUNT]]
    weights = neighborhoods[peaks] - neighborhoods[peaks].min(1, keepdims=True) + MIN_CELL_WEIGHT
    # Minus the border.
    centroids = cells[peaks] - 1 + weights @ offsets / weights.sum(1, keepdims=True)
    return io.convert_cells_to_pixels(centroids, io.HEATMAP_STRIDE), scores[peaks].astype(float)
