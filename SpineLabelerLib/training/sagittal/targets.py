"""The training targets of a sagittal crop. Regions that may hold unlabeled bodies are excluded from the loss.

Each target has a weight of the same shape, which is zero where the labels do not determine it. Points are (inferior,
posterior, right) in the crop's pixels, and constants are in level heights unless their names give another unit.
"""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.detection.network.network_io import HEATMAP_STRIDE, REFERENCE_LEVEL_HEIGHT_PIXELS, STRIDE
from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.spine.anatomy import C1, LANDMARK_LEVELS, LEVEL_INDEX, S1, S2
from SpineLabelerLib.training.ground_truth import UNKNOWN_LEVEL
from SpineLabelerLib.training.sagittal.crops import SagittalCrop


@dataclass(frozen=True)
class ScaledRadius:
    """A radius that is proportional to the level height, with a minimum so that it always covers some cells."""

    factor: float
    min_pixels: float = 0.0

    def to_pixels(self, level_height: Array | float) -> Array:
        return np.maximum(self.factor * level_height, self.min_pixels)


MAX_POSITIVE_OFFSET, MIN_NEGATIVE_OFFSET = 0.38, 0.72
"""The lateral offset from the section up to which a body is a positive, and from which it is background."""
MAX_ATTRIBUTE_OFFSET = 0.55
"""Up to this lateral offset the section intersects the body, so its level and geometry are targets."""
MIN_EDGE_MARGIN = 0.2
"""A body is a positive only if the scan extends this far above and below its center."""
PEAK_SIGMA = ScaledRadius(0.14, min_pixels=1.8)
"""Of the peak of a body or disc, which is negligible at the next one."""
LANDMARK_SIGMA = ScaledRadius(0.3, min_pixels=3.5)
"""The landmark peak is wide and flat-topped, because it is read at the predicted body center."""
ATTRIBUTE_RADIUS = ScaledRadius(0.33, min_pixels=0.8 * STRIDE)
"""Of the cells that have a body's level and geometry as targets."""
IGNORED_PEAK_RADIUS, IGNORED_LANDMARK_RADIUS = ScaledRadius(0.45), ScaledRadius(0.6)
"""Of the cells that are excluded from the loss around a partly visible body."""
RIDGE_SIGMA = ScaledRadius(0.35, min_pixels=0.8 * STRIDE)
RIDGE_LATERAL_SIGMA = 0.3
"""The centerline target is a Gaussian ridge with these in-plane and out-of-plane widths."""
RIDGE_POINTS_PER_LEVEL = 4
"""The points are closer together than the ridge is wide, so it is smooth."""
CONE_START, CONE_HALF_WIDTH, CONE_SLOPE = 0.35, 0.9, 0.55
"""The region where the spine may continue unlabeled: from the last endplate, widening by about 30 degrees a side."""
MAX_CONE_OFFSET = 2.5
"""A section with a larger lateral offset from the last body cannot intersect the next ones."""
BODY_CHANNEL, DISC_CHANNEL = 0, 1
"""Of the `heatmap` target."""
LOG_HEIGHT_CHANNEL, ANGLE_CHANNEL, OFFSET_CHANNELS = 0, 1, slice(2, 4)
"""Of the `geometry` target."""


def build_vertebra_targets(crop: SagittalCrop) -> dict[str, Array]:
    """Return the vertebra network's targets and their weights.

    `heatmap` is (2, rows, columns) on the fine output grid. On the coarse grid, `landmarks` is (3, rows, columns),
    `geometry` is (4, rows, columns) and `level` is (rows, columns).
    """
    return _build_heatmap_targets(crop) | _build_landmark_targets(crop) | _build_attribute_targets(crop)


def _build_heatmap_targets(crop: SagittalCrop) -> dict[str, Array]:
    bodies, discs, cells = (
        crop.ground_truth.bodies,
        crop.ground_truth.discs,
        _compute_cell_centers(crop, HEATMAP_STRIDE),
    )
    weight = np.stack([_compute_label_coverage(crop, cells)] * 2)
    heatmap = np.zeros_like(weight)
    body_heights = crop.ground_truth.level_heights
    disc_heights = np.interp(discs[:, 0], bodies[:, 0], body_heights) if len(discs) else np.zeros(0)
    for channel, points, heights in ((BODY_CHANNEL, bodies, body_heights), (DISC_CHANNEL, discs, disc_heights)):
        for point, height in zip(points, heights, strict=True):
            if not _is_partly_visible(crop, point, height):
                continue
            squared_distances = _compute_squared_distances(cells, point)
            if _is_fully_visible(crop, point, height):
                peak = np.exp(-squared_distances / (2 * PEAK_SIGMA.to_pixels(height) ** 2))
                heatmap[channel] = np.maximum(heatmap[channel], peak)
            else:
                weight[channel][squared_distances < IGNORED_PEAK_RADIUS.to_pixels(height) ** 2] = 0
    return {"heatmap": heatmap, "heatmap_weight": weight}


def _build_landmark_targets(crop: SagittalCrop) -> dict[str, Array]:
    ground_truth, cells = crop.ground_truth, _compute_cell_centers(crop, STRIDE)
    weight = np.stack([_compute_label_coverage(crop, cells)] * len(LANDMARK_LEVELS))
    if not crop.ribs.any():  # T1 can be identified only by its rib.
        weight[LANDMARK_LEVELS.index("T1")] = 0
    landmarks = np.zeros_like(weight)
    channel_by_level = {LEVEL_INDEX[name]: channel for channel, name in enumerate(LANDMARK_LEVELS)}
    for point, height, level in zip(ground_truth.bodies, ground_truth.level_heights, ground_truth.levels, strict=True):
        if not _is_partly_visible(crop, point, height):
            continue
        squared_distances = _compute_squared_distances(cells, point)
        if level == UNKNOWN_LEVEL or not _is_fully_visible(crop, point, height):
            weight[:, squared_distances < IGNORED_LANDMARK_RADIUS.to_pixels(height) ** 2] = 0
        if level in channel_by_level:
            exponent = squared_distances / (2 * LANDMARK_SIGMA.to_pixels(height) ** 2)
            landmarks[channel_by_level[level]] = np.exp(-(exponent**2))
    return {"landmarks": landmarks, "landmark_weight": weight}


def _build_attribute_targets(crop: SagittalCrop) -> dict[str, Array]:
    ground_truth, cells = crop.ground_truth, _compute_cell_centers(crop, STRIDE)
    level = np.full(cells.shape[:2], UNKNOWN_LEVEL, np.int64)
    geometry = np.zeros((OFFSET_CHANNELS.stop, *level.shape), np.float32)
    weight = np.zeros_like(geometry)
    has_neighbors = len(ground_truth.bodies) > 1  # The height and the angle are derived from them.
    bodies = zip(ground_truth.bodies, ground_truth.level_heights, ground_truth.sagittal_angles, strict=True)
    for index, (point, height, angle) in enumerate(bodies):
        if abs(point[2]) >= MAX_ATTRIBUTE_OFFSET * height or not _is_in_field_of_view(crop, point, 0):
            continue
        body_mask = _compute_squared_distances(cells, point) < ATTRIBUTE_RADIUS.to_pixels(height) ** 2
        level[body_mask] = ground_truth.levels[index]
        geometry[LOG_HEIGHT_CHANNEL, body_mask] = np.log(height / REFERENCE_LEVEL_HEIGHT_PIXELS)
        geometry[ANGLE_CHANNEL, body_mask] = angle
        geometry[OFFSET_CHANNELS, body_mask] = (point[:2] - cells[body_mask]).T / STRIDE
        weight[LOG_HEIGHT_CHANNEL, body_mask] = weight[ANGLE_CHANNEL, body_mask] = has_neighbors
        weight[OFFSET_CHANNELS, body_mask] = ground_truth.label_weights[index] * _is_fully_visible(crop, point, height)
    return {"level": level, "geometry": geometry, "geometry_weight": weight}


def build_centerline_targets(crop: SagittalCrop) -> dict[str, Array]:
    """Return a (1, rows, columns) ridge along the centerline, which decays with the lateral offset, and its weight."""
    cells, bodies = _compute_cell_centers(crop, STRIDE), crop.ground_truth.bodies
    heatmap = np.zeros(cells.shape[:2], np.float32)
    if len(bodies):
        fractional_indices = np.linspace(0, len(bodies) - 1, RIDGE_POINTS_PER_LEVEL * (len(bodies) - 1) + 1)
        inferior, posterior, right, heights = (
            np.interp(fractional_indices, np.arange(len(bodies)), values)
            for values in (*bodies.T, crop.ground_truth.level_heights)
        )
        # Squared distances from each cell to each centerline point, in units of sigma: (rows, columns, points).
        squared_distances = (cells[..., :1] - inferior) ** 2 + (cells[..., 1:] - posterior) ** 2
        in_plane = squared_distances / RIDGE_SIGMA.to_pixels(heights) ** 2
        out_of_plane = (right / (RIDGE_LATERAL_SIGMA * heights)) ** 2
        is_valid = crop.valid_mask[1::STRIDE, 1::STRIDE]
        heatmap = np.exp(-0.5 * (in_plane + out_of_plane).min(axis=-1)).astype(np.float32) * is_valid
    return {"heatmap": heatmap[None], "heatmap_weight": _compute_label_coverage(crop, cells)[None]}


def _compute_cell_centers(crop: SagittalCrop, stride: int) -> Array:
    """Return the (rows, columns, 2) pixel coordinates of the centers of an output grid's cells."""
    axes = (np.arange(0, size, stride, dtype=np.float32) + (stride - 1) / 2 for size in crop.image.shape)
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def _compute_squared_distances(cells: Array, point: Array) -> Array:
    """Return the (rows, columns) squared in-plane distances from `cells` to `point`."""
    inferior, posterior = cells[:, :1, 0] - float(point[0]), cells[:1, :, 1] - float(point[1])
    return inferior**2 + posterior**2


def _is_partly_visible(crop: SagittalCrop, point: Array, level_height: float) -> bool:
    row, _, right = point
    return bool(
        abs(right) <= MIN_NEGATIVE_OFFSET * level_height and -level_height < row < len(crop.image) + level_height
    )


def _is_fully_visible(crop: SagittalCrop, point: Array, level_height: float) -> bool:
    is_in_plane = bool(abs(point[2]) < MAX_POSITIVE_OFFSET * level_height)
    return is_in_plane and _is_in_field_of_view(crop, point, MIN_EDGE_MARGIN * level_height)


def _is_in_field_of_view(crop: SagittalCrop, point: Array, margin_pixels: float) -> bool:
    height, width = crop.valid_mask.shape
    column = round(point[1])
    rows = (round(point[0] - margin_pixels), round(point[0] + margin_pixels))
    return 0 <= column < width and all(0 <= row < height and crop.valid_mask[row, column] for row in rows)


def _compute_label_coverage(crop: SagittalCrop, cells: Array) -> Array:
    """Return (rows, columns) weights: 0 in a cone past each end where the spine may continue, and 1 elsewhere."""
    bodies, levels = crop.ground_truth.bodies, crop.ground_truth.levels
    weight = np.ones(cells.shape[:2], np.float32)
    if len(bodies) == 0:
        return weight
    for end_index, neighbor_index, vertical in ((0, 1, (-1.0, 0.0)), (-1, -2, (1.0, 0.0))):
        point, height = bodies[end_index], crop.ground_truth.level_heights[end_index]
        if levels[end_index] == C1 or abs(point[2]) > MAX_CONE_OFFSET * height:
            continue
        direction = normalize_vectors((point - bodies[neighbor_index])[:2] if len(bodies) > 1 else vertical)
        if levels[end_index] not in (S1, S2):  # Except at the sacrum, the spine curves back toward the vertical.
            direction = normalize_vectors(direction + vertical)
        offsets = cells - point[:2]
        axial, transverse = offsets @ direction, np.abs(offsets @ [-direction[1], direction[0]])
        weight[(axial > CONE_START * height) & (transverse < CONE_HALF_WIDTH * height + CONE_SLOPE * axial)] = 0
    return weight
