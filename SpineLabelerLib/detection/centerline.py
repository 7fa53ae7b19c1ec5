"""The spine's centerline, and its extraction from the centerline network's heatmap."""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.detection.network.network_io import STRIDE, convert_cells_to_pixels
from SpineLabelerLib.geometry.arrays import EPSILON, Array, fit_local_linear
from SpineLabelerLib.geometry.sagittal import SagittalStack

COLUMN_STEPS, SLICE_STEPS = np.arange(-2, 3), np.arange(-1, 2)
"""Allowed steps of the path between consecutive rows of cells. Two columns allow a sacral slope of up to 63 degrees."""
COLUMN_STEP_COST, SLICE_STEP_COST = 0.02, 0.04
"""Relative to a heatmap value of up to 1 per row. Higher costs straighten curves; lower costs follow noise."""
MIN_CENTERLINE_SCORE = 0.12
"""Rows with a lower heatmap value are dropped. A lower threshold keeps more of a low-contrast spine, and more false
positives beyond it."""
PROFILE_RADIUS_MM = 15.3
"""Slices within this distance of the path determine its subslice position: about half a body's width. The value is
not round, so that it is not an exact multiple of a common slice spacing."""
LATERAL_QUANTUM_MM = 0.25
"""Much smaller than a slice. With this quantization, copies of a scan that differ by rounding errors usually give
the vertebra networks identical slices. Slightly different slices would change all of the networks' 8-bit rounding."""
SMOOTHING_ROWS = 1.5
"""Bandwidth for smoothing the lateral positions: 15 mm in an adult."""


@dataclass(frozen=True, eq=False)
class Centerline:
    """A polyline along the spine, which is extrapolated vertically beyond its ends."""

    points: Array
    """(n, 3) frame coordinates, from superior to inferior."""

    def interpolate_posterior(self, inferior_mm: Array) -> Array:
        """Return the line's posterior frame coordinate at each of `inferior_mm`."""
        return np.interp(inferior_mm, self.points[:, 0], self.points[:, 1])

    def interpolate_right(self, inferior_mm: Array) -> Array:
        """Return the line's right frame coordinate at each of `inferior_mm`, rounded to `LATERAL_QUANTUM_MM`."""
        return LATERAL_QUANTUM_MM * np.rint(
            np.interp(inferior_mm, self.points[:, 0], self.points[:, 2]) / LATERAL_QUANTUM_MM
        )


@dataclass(frozen=True, eq=False)
class PredictedCenterline(Centerline):
    """The centerline that the centerline network predicted. It has at least one point."""

    point_scores: Array
    """(n,) heatmap value at each point, in [0, 1]."""

    @property
    def confident_length_cm(self) -> float:
        """Approximate length of confidently detected spine. Squaring keeps many low scores from accumulating."""
        return float(np.sum(self.point_scores**2))


def extract_centerline(heatmap: Array, planar_stack: SagittalStack) -> PredictedCenterline:
    """Return the line through the (rows, columns, slices) `heatmap` of `planar_stack`, without low-scoring rows."""
    columns, slices = find_best_path(heatmap).T
    rows = np.arange(len(heatmap))
    scores = heatmap[rows, columns, slices]
    points = planar_stack.to_frame(
        convert_cells_to_pixels(rows, STRIDE), convert_cells_to_pixels(columns, STRIDE), slices
    )
    right_mm = _estimate_subslice_positions(heatmap, columns, slices, planar_stack.right_mm[0])
    points[:, 2], _ = fit_local_linear(rows, right_mm, scores**2, SMOOTHING_ROWS)
    is_on_spine = scores >= min(MIN_CENTERLINE_SCORE, scores.max())
    return PredictedCenterline(points[is_on_spine], scores[is_on_spine])


def find_best_path(heatmap: Array) -> Array:
    """Find the top-to-bottom path that maximizes the sum of `heatmap` minus the step costs, by the Viterbi algorithm.

    Args:
        heatmap: (rows, columns, slices) scores.

    Returns:
        (rows, 2) column and slice index of the path in each row.
    """
    row_count, column_count, slice_count = heatmap.shape
    column_costs, slice_costs = COLUMN_STEP_COST * np.abs(COLUMN_STEPS), SLICE_STEP_COST * np.abs(SLICE_STEPS)
    max_column_step, max_slice_step = COLUMN_STEPS[-1], SLICE_STEPS[-1]

    # The score of the best path to each cell. A border of minus infinity keeps paths inside the array.
    padded_totals = np.full(
        (row_count, column_count + 2 * max_column_step, slice_count + 2 * max_slice_step), -np.inf, np.float32
    )
    totals = padded_totals[:, max_column_step:-max_column_step, max_slice_step:-max_slice_step]
    totals[0] = heatmap[0]
    for row in range(1, row_count):
        # The two costs are additive, so the maximization is separable.
        best = np.max([padded_totals[row - 1, n : n + column_count] - cost for n, cost in enumerate(column_costs)], 0)
        best = np.max([best[:, n : n + slice_count] - cost for n, cost in enumerate(slice_costs)], 0)
        totals[row] = heatmap[row] + best

    step_costs = column_costs[:, None] + slice_costs
    path = np.empty((row_count, 2), int)
    path[-1] = np.unravel_index(totals[-1].argmax(), (column_count, slice_count))
    for row in reversed(range(row_count - 1)):
        column, slice_index = path[row + 1]
        predecessors = padded_totals[
            row, column : column + len(COLUMN_STEPS), slice_index : slice_index + len(SLICE_STEPS)
        ]
        column_step, slice_step = divmod((predecessors - step_costs).argmax(), len(SLICE_STEPS))
        path[row] = column + COLUMN_STEPS[column_step], slice_index + SLICE_STEPS[slice_step]
    return path


def _estimate_subslice_positions(heatmap: Array, columns: Array, slices: Array, slice_right_mm: Array) -> Array:
    """Return (rows,) right frame coordinates: the lateral centroid of the squared heatmap near the path."""
    rows = np.arange(len(heatmap))[:, None]
    adjacent_columns = np.clip(columns[:, None] + [-1, 0, 1], 0, heatmap.shape[1] - 1)
    profiles = heatmap[rows, adjacent_columns].sum(1)  # (rows, slices)
    is_near = np.abs(slice_right_mm - slice_right_mm[slices, None]) < PROFILE_RADIUS_MM
    weights = profiles**2 * is_near + EPSILON
    return weights @ slice_right_mm / weights.sum(1)
