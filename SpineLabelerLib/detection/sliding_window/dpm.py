"""A deformable part model (thesis 2.5.3, 3.4.4): three components, each a root and parts at twice its resolution.

For speed, one rigid filter scans the pyramid, and the components rescore only its best windows.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from SpineLabelerLib.detection.sliding_window.pyramid import (
    VERTEBRA_WINDOW,
    DetectionWindow,
    FeatureGrid,
    FeaturePyramid,
)
from SpineLabelerLib.geometry.arrays import Array, build_neighborhood_offsets

MAX_PART_DISPLACEMENT_CELLS = 2
"""In fine cells: one fifth of a level height."""
PART_DISPLACEMENTS = build_neighborhood_offsets(MAX_PART_DISPLACEMENT_CELLS)
DEFORMATION_FEATURES = np.hstack([PART_DISPLACEMENTS, PART_DISPLACEMENTS**2]).astype(np.float32)
"""(displacements, 4) terms that a part's `deformation_costs` multiply."""
MIN_RIGID_SCORE = -1.0
"""The margin of the support vector machine, which was trained to score negatives below this."""
MAX_VERTEBRA_WINDOWS, MAX_LANDMARK_WINDOWS = 130, 24
"""Windows per slice that the full model scores. More take longer; fewer would miss low-contrast bodies."""
MAX_WINDOWS_PER_CLUSTER, CLUSTER_RADIUS_LEVELS = 4, 0.35
"""These limits keep a few high-scoring bodies from using up all the windows."""
PRESELECTION_FACTOR = 12
"""Only this multiple of the requested window count is compared pairwise, which limits memory."""


@dataclass(frozen=True, eq=False)
class PartModel:
    """A deformable part model for one window."""

    rigid_filter: Array
    """(channels, rows, columns)."""
    rigid_bias: Array
    root_filters: Array
    """(components, channels, rows, columns)."""
    part_filters: Array
    """(components, parts, channels, side, side)."""
    part_positions: Array
    """(components, parts, 2) undeformed row and column of each part, in fine cells."""
    deformation_costs: Array
    """(components, parts, 4) cost coefficients of the row and column displacements and of their squares."""
    biases: Array
    """(components,)."""

    def to_arrays(self) -> dict[str, Array]:
        """Return the model's arrays under their stored keys."""
        return {
            "rigid": self.rigid_filter,
            "rigid_bias": self.rigid_bias,
            "roots": self.root_filters,
            "parts": self.part_filters,
            "places": self.part_positions,
            "costs": self.deformation_costs,
            "biases": self.biases,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "PartModel":
        """Build a model from the keys that `to_arrays` writes."""
        return cls(
            rigid_filter=arrays["rigid"],
            rigid_bias=arrays["rigid_bias"],
            root_filters=arrays["roots"],
            part_filters=arrays["parts"],
            part_positions=arrays["places"],
            deformation_costs=arrays["costs"],
            biases=arrays["biases"],
        )

    def scan_grid(self, grid: FeatureGrid, window: DetectionWindow) -> tuple[Array, Array, Array]:
        """Return the (n,) rows, columns and rigid scores of the windows of `grid` above `MIN_RIGID_SCORE`.

        The correlation is one matrix product of all filter cells with all grid cells, followed by a sum of shifted
        rows. For 70 x 60 cells it takes 0.2 ms, against 1.5 ms with `scipy.signal.correlate`.
        """
        channels, height, width = grid.cells.shape
        rows, columns = height - window.shape[0] + 1, width - window.shape[1] + 1
        products = self.rigid_filter.reshape(channels, -1).T @ grid.cells.reshape(
            channels, -1
        )  # (filter cells, grid cells)
        shifts = [row * width + column for row in range(window.shape[0]) for column in range(window.shape[1])]
        flat_scores = np.full(rows * width, self.rigid_bias, np.float32)
        length = (rows - 1) * width + columns
        valid_scores = flat_scores[:length]
        for product, shift in zip(products, shifts, strict=True):
            valid_scores += product[shift : shift + length]
        # Further windows would wrap around the edge.
        scores = flat_scores.reshape(rows, width)[:, :columns]
        window_rows, window_columns = np.nonzero(scores > MIN_RIGID_SCORE)
        return window_rows, window_columns, scores[window_rows, window_columns]

    def refine(
        self, pyramid: FeaturePyramid, window: DetectionWindow, poses: Array, scores: Array
    ) -> tuple[Array, Array]:
        """Return the best few of the (n, 4) `poses` in each cluster, with the full model's scores."""
        selected = _select_diverse_windows(
            poses, scores, MAX_VERTEBRA_WINDOWS if window is VERTEBRA_WINDOW else MAX_LANDMARK_WINDOWS
        )
        if selected.size == 0 or self.part_filters.size == 0:  # the first training round has no parts
            return poses[selected], scores[selected]
        root_cells, part_cells = (pyramid.extract_patches(window, poses[selected], "hog", zoom) for zoom in (1, 2))
        component_scores, _ = self.score_windows(root_cells, part_cells)
        return poses[selected], component_scores.max(1)

    def score_windows(self, root_cells: Array, part_cells: Array) -> tuple[Array, Array]:
        """Score windows, given as (windows, channels, rows, columns) cells at the root and part resolutions.

        Returns:
            (windows, components) scores, and (windows, components, parts) best indices into `PART_DISPLACEMENTS`.
        """
        scores = np.tensordot(root_cells, self.root_filters, ([1, 2, 3], [1, 2, 3])) + self.biases
        displacement_indices = np.zeros((len(root_cells), *self.part_filters.shape[:2]), int)
        for component, part in np.ndindex(*self.part_filters.shape[:2]):
            views = self.get_part_views(part_cells, component, part)
            responses = np.tensordot(views, self.part_filters[component, part], ([1, 4, 5], [0, 1, 2]))
            responses = responses.reshape(len(part_cells), len(PART_DISPLACEMENTS))
            responses -= DEFORMATION_FEATURES @ self.deformation_costs[component, part]
            displacement_indices[:, component, part] = responses.argmax(1)
            scores[:, component] += responses.max(1)
        return scores, displacement_indices

    def get_part_views(self, part_cells: Array, component: int, part: int) -> Array:
        """Return a part's cells at each displacement: (windows, channels, row shifts, column shifts, side, side)."""
        top, left = self.part_positions[component, part] - MAX_PART_DISPLACEMENT_CELLS
        side = self.part_filters.shape[-1]
        search_region = part_cells[
            ...,
            top : top + side + 2 * MAX_PART_DISPLACEMENT_CELLS,
            left : left + side + 2 * MAX_PART_DISPLACEMENT_CELLS,
        ]
        return sliding_window_view(search_region, (side, side), (2, 3))


def _select_diverse_windows(poses: Array, scores: Array, max_count: int) -> Array:
    """Return the indices of the best `max_count` windows, omitting those with too many better windows nearby."""
    order = np.argsort(-scores, kind="stable")[: PRESELECTION_FACTOR * max_count]
    rows, columns = poses[order, :2].astype(np.float32).T
    is_near = np.hypot(rows[:, None] - rows, columns[:, None] - columns) < CLUSTER_RADIUS_LEVELS * poses[order, 2]
    better_neighbor_counts = np.triu(is_near, 1).sum(0)
    return order[better_neighbor_counts < MAX_WINDOWS_PER_CLUSTER][:max_count]
