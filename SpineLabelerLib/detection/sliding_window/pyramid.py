"""The feature pyramid over scales and rotations, and the detection windows that scan it (thesis 2.3, 3.4).

A *pose* is (row, column, level height, rotation): a body's center and its distance to the next body in slice pixels,
and the window's sagittal angle in radians. A window has a fixed size in cells, so the slice is scaled and rotated
instead, giving one *grid* of cells for each level height and rotation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from SpineLabelerLib.detection.network.network_io import apply_window, compute_intensity_window
from SpineLabelerLib.detection.sliding_window.features import CELL_PIXELS, FEATURE_EXTRACTORS, compute_integral_image
from SpineLabelerLib.geometry.arrays import Array

SEARCH_PIXEL_MM = 1.0
"""Pixel size of a searched slice, chosen so that level heights in pixels equal millimeters."""
GRID_LEVEL_HEIGHT_PIXELS = 20
"""Each grid is scaled so that its target bodies are this far apart: five cells."""
SEARCHED_LEVEL_HEIGHTS = 43.0 * 2 ** (-np.arange(8) / 4)
"""In pixels, four per octave: from a tall adult's lumbar spine to a small cervical spine's 13 pixels."""
SEARCHED_ROTATIONS = np.radians([-21, -7, 7, 21, 35])
"""Mostly positive (the inferior direction points posteriorly), as at L5 and in the upper thoracic spine."""
PATCH_BORDER_CELLS = 2
"""Context around a patch that its features require."""
LEADING_MARGIN_CELLS, TRAILING_MARGIN_CELLS = np.array([6, 4]), np.array([5, 6])
"""Rows and columns by which a grid extends beyond the search box, so that a vertebra window fits at its edge."""

BIAS_FIELD_FILTER_PIXELS = 45
"""The bias field is estimated by applying a box filter twice. Its width exceeds a level height, to preserve bodies."""
BIAS_FIELD_FLOOR = 0.15
"""Added to the bias field before division. Higher values amplify less noise in air, and correct less."""
SHARP_SIGMA_PIXELS, SMOOTH_SIGMA_PIXELS, MAX_SHARP_STEP_PIXELS = 0.4, 0.8, 1.3
"""A grid with a larger sampling step reads the smoother copy of the slice, to prevent aliasing."""

MAX_APPROXIMATION_RATIO = 1.5
"""Channel features are computed for one level height, and resized for level heights up to this multiple of it."""
APPROXIMATION_MARGIN_FACTOR = 1.35
"""Enlarges the margins of channel feature grids, because resizing also shrinks the margins."""
GRADIENT_SCALE_EXPONENT = 0.1
"""Gradient channels grow with this power of the scale factor, so one grid can approximate adjacent scales."""

MAX_WINDOWS_PER_PEAK = 60
"""Limits the input of non-maximum suppression, and thus its run time."""
AVERAGING_RADIUS_LEVELS = 0.3
"""Windows within this many level heights of a peak are averaged into its pose."""
MIN_TEMPERATURE = 1e-9
"""Replaces a temperature of zero, and gives all the weight to the best window."""


@dataclass(frozen=True)
class DetectionWindow:
    """The geometry of one of the three structures for which each detector has a model."""

    name: str
    shape: tuple[int, int]
    """Number of cell rows and columns."""
    body_center: tuple[float, float]
    """Position of the body's center in the window, in cells. It maps a landmark's window to its anatomical point."""
    level_height_range: tuple[float, float]
    """Minimum and maximum level height at which the window is searched, in pixels."""
    sagittal_angle: float = 0.0
    """The body's sagittal angle in an unrotated window, in radians."""


VERTEBRA_WINDOW = DetectionWindow("vertebra", shape=(9, 10), body_center=(4.5, 4.0), level_height_range=(12, 44))
"""A body with both adjacent discs and the spinal canal."""
SACRUM_WINDOW = DetectionWindow(
    "sacrum", shape=(15, 14), body_center=(8.5, 5.0), level_height_range=(20, 38), sagittal_angle=float(np.radians(36))
)
"""S1, with L5 superior and S2 posteroinferior to it."""
ATLANTOAXIAL_WINDOW = DetectionWindow("spike", shape=(14, 12), body_center=(8.0, 4.0), level_height_range=(12, 26))
"""C1 and C2 with the dens, centered on C2. The thesis and the model files call it "spike"."""
WINDOWS = (VERTEBRA_WINDOW, SACRUM_WINDOW, ATLANTOAXIAL_WINDOW)


@dataclass(frozen=True, eq=False)
class FeatureGrid:
    """The features of a slice that is scaled and rotated for one level height and rotation."""

    cells: Array
    """(channels, rows, columns)."""
    level_height: float
    rotation: float
    origin: Array
    """(2,) row and column in the slice of the grid's top left corner."""

    @cached_property
    def integral_image(self) -> Array:
        """The (channels, rows + 1, columns + 1) integral image."""
        return compute_integral_image(self.cells)

    def is_searchable(self, window: DetectionWindow) -> bool:
        """Return whether `window` is searched at this level height, and fits in the grid."""
        min_height, max_height = window.level_height_range
        _, rows, columns = self.cells.shape
        return min_height <= self.level_height <= max_height and rows >= window.shape[0] and columns >= window.shape[1]

    def compute_poses(self, window: DetectionWindow, rows: Array, columns: Array) -> Array:
        """Return the (n, 4) poses of the windows whose first cells are at (n,) `rows` and `columns`."""
        in_grid = CELL_PIXELS * (np.column_stack([rows, columns]) + window.body_center)
        in_slice = self.origin + in_grid @ _build_grid_axes(self.level_height, self.rotation).T
        return np.column_stack([in_slice, np.tile([self.level_height, self.rotation], (len(in_slice), 1))])


def _build_grid_axes(level_height: float, rotation: float) -> Array:
    """Return the 2 x 2 matrix that maps a (row, column) displacement from grid pixels to slice pixels."""
    cos, sin = np.cos(rotation), np.sin(rotation)
    return level_height / GRID_LEVEL_HEIGHT_PIXELS * np.array([[cos, -sin], [sin, cos]])


class FeaturePyramid:
    """One bias-corrected slice of (rows, columns) pixels, from which features are computed on demand."""

    def __init__(self, pixels: Array, is_hounsfield: bool) -> None:
        # The root enhances dark marrow.
        intensities = np.sqrt(apply_window(pixels, compute_intensity_window(pixels, is_hounsfield)))
        bias_field = ndimage.uniform_filter(
            ndimage.uniform_filter(intensities, BIAS_FIELD_FILTER_PIXELS), BIAS_FIELD_FILTER_PIXELS
        )
        intensities /= bias_field + BIAS_FIELD_FLOOR
        self.shape = intensities.shape
        self._sharp = Image.fromarray(ndimage.gaussian_filter(intensities, SHARP_SIGMA_PIXELS))
        self._smooth = Image.fromarray(ndimage.gaussian_filter(intensities, SMOOTH_SIGMA_PIXELS))

    def extract_patches(self, window: DetectionWindow, poses: Array, features: str, zoom: int = 1) -> Array:
        """Return the (poses, channels, rows, columns) cells of `window` at each pose, magnified by `zoom`."""
        shape = CELL_PIXELS * (zoom * np.array(window.shape) + 2 * PATCH_BORDER_CELLS)
        origin_to_center = CELL_PIXELS * (zoom * np.array(window.body_center) + PATCH_BORDER_CELLS)
        pixels = np.empty((len(poses), *shape), np.float32)
        for index, pose in enumerate(poses):
            axes = _build_grid_axes(level_height=pose[2], rotation=pose[3]) / zoom
            pixels[index] = self._resample(pose[:2] - axes @ origin_to_center, axes, shape)
        return FEATURE_EXTRACTORS[features](pixels)[
            ..., PATCH_BORDER_CELLS:-PATCH_BORDER_CELLS, PATCH_BORDER_CELLS:-PATCH_BORDER_CELLS
        ]

    def iter_grids(
        self,
        features: str,
        level_heights: Array = SEARCHED_LEVEL_HEIGHTS,
        rotations: Array = SEARCHED_ROTATIONS,
        box: Array | None = None,
    ) -> Iterator[FeatureGrid]:
        """Yield a grid for each rotation and level height.

        The grids cover `box`, the (2, 2) minimum and maximum row and column, by default the whole slice. Channel
        features are computed about once per octave, and approximated in between (2.5.2).
        """
        (top, left), (bottom, right) = np.array([[0, 0], self.shape]) if box is None else box
        corners = np.array([[top, left], [top, right], [bottom, left], [bottom, right]], float)
        for rotation in rotations:
            computed = None
            for level_height in np.sort(level_heights):
                if (
                    features == "channels"
                    and computed
                    and level_height < MAX_APPROXIMATION_RATIO * computed.level_height
                ):
                    yield _approximate_grid(computed, level_height)
                else:
                    computed = self._compute_grid(features, level_height, rotation, corners)
                    yield computed

    def _compute_grid(self, features: str, level_height: float, rotation: float, corners: Array) -> FeatureGrid:
        """Return the grid that covers the (4, 2) slice positions `corners`."""
        axes = _build_grid_axes(level_height, rotation)
        corner_cells = corners @ np.linalg.inv(axes).T / CELL_PIXELS
        margin_factor = APPROXIMATION_MARGIN_FACTOR if features == "channels" else 1.0
        first_cell = np.floor(corner_cells.min(0) - margin_factor * LEADING_MARGIN_CELLS)
        last_cell = np.ceil(corner_cells.max(0) + margin_factor * TRAILING_MARGIN_CELLS)
        origin = axes @ (CELL_PIXELS * first_cell)
        pixels = self._resample(origin, axes, CELL_PIXELS * (last_cell - first_cell))
        return FeatureGrid(FEATURE_EXTRACTORS[features](pixels), level_height, rotation, origin)

    def _resample(self, origin: Array, axes: Array, shape: Sequence[int]) -> Array:
        """Return `shape` pixels, starting at slice position `origin` and stepping by the columns of `axes`.

        For 280 x 240 pixels, Pillow takes 0.4 ms and `scipy.ndimage.affine_transform` 1.1 ms.
        """
        (y_by_row, y_by_column), (x_by_row, x_by_column) = axes
        y, x = origin + 0.5  # Pillow orders x first, and measures from a pixel's edge
        affine = (x_by_column, x_by_row, x, y_by_column, y_by_row, y)
        image = self._smooth if np.hypot(y_by_row, y_by_column) > MAX_SHARP_STEP_PIXELS else self._sharp
        size = (int(shape[1]), int(shape[0]))
        return np.asarray(image.transform(size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR))


def _approximate_grid(computed: FeatureGrid, level_height: float) -> FeatureGrid:
    """Return the channel features for a greater `level_height`, by averaging the cells of `computed`."""
    factor = level_height / computed.level_height

    def compute_overlaps(cell_count: int) -> Array:
        """Return the (new cells, old cells) fraction of each new cell that each old cell covers, along one axis."""
        new_edges = factor * np.arange(int(cell_count / factor) + 1)[:, None]
        cumulative_overlaps = np.clip(new_edges - np.arange(cell_count), 0, 1)
        return (np.diff(cumulative_overlaps, axis=0) / factor).astype(np.float32)

    _, rows, columns = computed.cells.shape
    cells = compute_overlaps(rows) @ computed.cells @ compute_overlaps(columns).T
    cells[1:] *= np.float32(factor**GRADIENT_SCALE_EXPONENT)  # every channel except intensity
    return FeatureGrid(cells, level_height, computed.rotation, computed.origin)


def suppress_non_maxima(
    poses: Array, scores: Array, radius: float, max_count: int, temperature: float = 0.0
) -> tuple[Array, Array]:
    """Return the poses and scores of the locally best windows, in descending order of score.

    Args:
        poses: (n, 4) window poses.
        scores: (n,) window scores.
        radius: A window within this many level heights of a better one is dropped.
        max_count: Maximum number of windows to return.
        temperature: Each pose is averaged with those it suppresses, weighted by exp(score difference / temperature).
    """
    order = np.argsort(-scores, kind="stable")[: MAX_WINDOWS_PER_PEAK * max_count]
    poses, scores = poses[order], scores[order]
    kept_poses, kept_scores = [], list[float]()
    while len(scores) and len(kept_scores) < max_count:
        best_center, best_level_height = poses[0, :2], poses[0, 2]
        distances = np.hypot(*(poses[:, :2] - best_center).T) / best_level_height
        weights = np.exp((scores - scores[0]) / max(temperature, MIN_TEMPERATURE)) * (
            distances < AVERAGING_RADIUS_LEVELS
        )
        kept_poses.append(weights @ poses / weights.sum())
        kept_scores.append(scores[0])
        poses, scores = poses[distances >= radius], scores[distances >= radius]
    return np.reshape(kept_poses, (-1, 4)), np.array(kept_scores)
