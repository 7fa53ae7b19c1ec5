"""Estimate each body's lateral position from its plane of mirror symmetry, which scoliosis rolls and rotates.

`asymmetry.py` defines a plane's offset, rotation and roll. The best plane is found by a grid search, a local
descent, and a second descent from the position that the neighbors predict. A *cost* is the asymmetry plus penalties.
"""

import numpy as np

from SpineLabelerLib.detection.asymmetry import PAIR_COUNT, compute_asymmetry
from SpineLabelerLib.detection.centerline import Centerline
from SpineLabelerLib.geometry.arrays import Array, fit_local_linear
from SpineLabelerLib.geometry.sagittal import SagittalStack
from SpineLabelerLib.spine.candidates import Candidates

MIN_SYMMETRY_SLICES = 7
"""A central slice and three on each side. With fewer, the bodies keep their positions."""

GRID_OFFSETS, GRID_ROTATIONS = np.linspace(-0.4, 0.4, 11), np.linspace(-0.3, 0.3, 5)
"""The grid search covers 14 mm on each side of a lumbar body, and 17 degrees."""
GRID_PAIR_COUNT = PAIR_COUNT // 2
"""The grid search only has to find the basin of the minimum, so it compares fewer points."""
ROTATION_POOLING_SIGMA_BODIES = 1.5
"""Standard deviation of the Gaussian that pools the rotation costs of neighboring bodies."""

DESCENT_STEPS = np.array([0.05, 0.09, 0.09])
"""Step sizes for offset, rotation and roll: slightly more than half the grid spacing."""
DESCENT_SCALES = (1.0, 1.0, 0.6)
"""Multiplies the step sizes in each iteration."""
MIN_CURVATURE = 1e-4
"""At lower or negative curvature the fitted parabola has no useful minimum, so the step follows the gradient."""

OFFSET_PENALTY, ROTATION_PENALTY = 0.5, 0.25
"""Weights of the squared offset and rotation. Higher values favor the initial estimate over the image, in which a
paraspinal muscle or vessel can also be symmetric."""
MISALIGNMENT_PENALTY = 1.5
"""Weight of the squared distance, in level heights, from the position that the neighbors predict."""
ALIGNMENT_TOLERANCE_LEVELS = 0.1
"""If every body is this close to its predicted position, a second descent would reproduce the first."""
MIN_BODIES_FOR_PREDICTION = 3
"""A linear prediction requires two other bodies."""

PREDICTION_BANDWIDTH_LEVELS, PREDICTION_COST_SCALE = 1.2, 0.12
"""The kernel of the neighbors' prediction. Each neighbor is also weighted by exp(-cost / scale)."""
SMOOTHING_BANDWIDTH_LEVELS, SMOOTHING_COST_SCALE = 0.55, 0.24
"""The same parameters for the final smoothing, which is weaker in order to preserve a real curve."""
NO_POINTS = np.zeros((0, 3))
STEEP_CORONAL_SLOPE = 0.25
"""14 degrees, which only a scoliosis or an oblique scan reaches."""
EXTRAPOLATION_LEVELS = 1.5
"""How far a steep slope is extrapolated. A scoliotic curve reverses within a few levels."""


def fit_symmetry_centerline(planar_stack: SagittalStack, bodies: Candidates, initial_line: Centerline) -> Centerline:
    """Return the line through the bodies' planes of symmetry.

    Args:
        planar_stack: Slices windowed to [0, 1].
        bodies: One confident detection per body, from superior to inferior.
        initial_line: Provides each body's initial roll, and the course of the line beyond the end bodies.
    """
    inferior_mm, heights = bodies.centers[:, 0], bodies.level_heights
    rolls = (
        initial_line.interpolate_right(inferior_mm + heights) - initial_line.interpolate_right(inferior_mm - heights)
    ) / (2 * heights)
    right_mm = find_symmetry_positions(planar_stack, bodies, rolls)

    line_inferior_mm = initial_line.points[:, 0]
    shifts = right_mm - initial_line.interpolate_right(inferior_mm)
    above = initial_line.points[line_inferior_mm < inferior_mm[0] - heights[0] / 2] + [0, 0, shifts[0]]
    below = initial_line.points[line_inferior_mm > inferior_mm[-1] + heights[-1] / 2] + [0, 0, shifts[-1]]
    return build_centerline(bodies.replace_lateral_positions(right_mm).centers, above, below)


def build_centerline(centers: Array, above: Array = NO_POINTS, below: Array = NO_POINTS) -> Centerline:
    """Return the line through the (n, 3) ordered frame points `centers`, extended by the points `above` and `below`."""
    return Centerline(np.vstack([_extend_line(centers[::-1], above), centers, _extend_line(centers, below)]))


def _extend_line(centers: Array, default_points: Array) -> Array:
    """Return the points beyond the last of (n, 3) `centers`: `default_points`, unless the coronal slope is steep.

    At the end of a steeply inclined spine the predicted centerline loses confidence and continues vertically, so the
    slope is extrapolated instead.
    """
    if len(centers) < MIN_BODIES_FOR_PREDICTION:
        return default_points
    # The end body can underestimate the slope.
    displacement = max(np.diff(centers[-3:], axis=0), key=lambda segment: abs(segment[2]))
    if abs(displacement[2]) < STEEP_CORONAL_SLOPE * np.linalg.norm(displacement[:2]):
        return default_points
    return (centers[-1] + EXTRAPOLATION_LEVELS * displacement)[None]


def find_symmetry_positions(planar_stack: SagittalStack, bodies: Candidates, rolls: Array) -> Array:
    """Return the (n,) right frame coordinates of the bodies' symmetry planes, given (n,) initial `rolls`."""
    if len(planar_stack) < MIN_SYMMETRY_SLICES:
        return bodies.centers[:, 2]
    planes = _search_grid(planar_stack, bodies, rolls)
    right_mm, costs = _refine_planes(planar_stack, bodies, planes)
    right_mm, costs = _retry_from_neighbors(planar_stack, bodies, planes[:, 1], right_mm, costs)
    weights = np.exp(-costs / SMOOTHING_COST_SCALE)
    smoothed, _ = fit_local_linear(
        bodies.centers[:, 0], right_mm, weights, SMOOTHING_BANDWIDTH_LEVELS * bodies.level_heights
    )
    return smoothed


def _search_grid(planar_stack: SagittalStack, bodies: Candidates, rolls: Array) -> Array:
    """Return (n, 3) planes with the grid's best offset and rotation, and the given `rolls`."""
    body_indices = np.arange(len(bodies))
    grid = np.array([(offset, rotation, 0) for offset in GRID_OFFSETS for rotation in GRID_ROTATIONS])
    trials = grid + rolls[:, None, None] * [0, 0, 1]
    costs = _compute_costs(planar_stack, bodies, trials, GRID_PAIR_COUNT).reshape(
        len(bodies), len(GRID_OFFSETS), len(GRID_ROTATIONS)
    )

    # Neighbors have similar rotations, so pooling their costs stabilizes a low-contrast body.
    kernel = np.exp(-0.5 * (body_indices - body_indices[:, None]) ** 2 / ROTATION_POOLING_SIGMA_BODIES**2)
    rotation_costs = costs.min(1)
    best_rotations = (kernel @ rotation_costs).argmin(1)
    best_offsets = costs[body_indices, :, best_rotations].argmin(1)
    return np.column_stack([GRID_OFFSETS[best_offsets], GRID_ROTATIONS[best_rotations], rolls])


def _refine_planes(planar_stack: SagittalStack, bodies: Candidates, planes: Array) -> tuple[Array, Array]:
    """Refine (n, 3) `planes`. Return the (n,) right frame coordinates, and the (n,) costs before the last step.

    Each iteration evaluates one step in both directions for offset, rotation and roll. Each parameter then moves to
    the minimum of the parabola through those costs, by at most one step.
    """
    for scale in DESCENT_SCALES:
        steps = scale * DESCENT_STEPS
        trials = planes[:, None] + np.vstack([np.zeros(3), -np.diag(steps), np.diag(steps)])
        costs = _compute_costs(planar_stack, bodies, trials, PAIR_COUNT)
        current, before, after = costs[:, :1], costs[:, 1:4], costs[:, 4:]
        curvature = np.maximum(before + after - 2 * current, MIN_CURVATURE)
        planes = planes + steps * np.clip(0.5 * (before - after) / curvature, -1, 1)
    return bodies.centers[:, 2] + planes[:, 0] * bodies.level_heights, current[:, 0]


def _retry_from_neighbors(
    planar_stack: SagittalStack, bodies: Candidates, rotations: Array, right_mm: Array, costs: Array
) -> tuple[Array, Array]:
    """Repeat the descent from the positions that the neighbors predict. Return the better (n,) positions and costs.

    This corrects a body whose initial position was too far off, or that is truncated by the scan's edge.
    """
    heights = bodies.level_heights
    neighbor_weights = np.exp(-costs / PREDICTION_COST_SCALE) * (1 - np.eye(len(bodies)))
    predicted_mm, rolls = fit_local_linear(
        bodies.centers[:, 0], right_mm, neighbor_weights, PREDICTION_BANDWIDTH_LEVELS * heights
    )
    if np.abs((right_mm - predicted_mm) / heights).max() < ALIGNMENT_TOLERANCE_LEVELS:
        return right_mm, costs
    planes = np.column_stack([np.zeros(len(bodies)), rotations, rolls])
    new_right_mm, new_costs = _refine_planes(planar_stack, bodies.replace_lateral_positions(predicted_mm), planes)
    if len(bodies) >= MIN_BODIES_FOR_PREDICTION:
        costs = costs + MISALIGNMENT_PENALTY * ((right_mm - predicted_mm) / heights) ** 2
        new_costs = new_costs + MISALIGNMENT_PENALTY * ((new_right_mm - predicted_mm) / heights) ** 2
        right_mm = np.where(new_costs < costs, new_right_mm, right_mm)
    return right_mm, np.minimum(costs, new_costs)


def _compute_costs(planar_stack: SagittalStack, bodies: Candidates, planes: Array, pair_count: int) -> Array:
    """Return the (bodies, trials) costs of (bodies, trials, 3) `planes`."""
    offset, rotation = planes[..., 0], planes[..., 1]
    return (
        compute_asymmetry(planar_stack, bodies, planes, pair_count)
        + OFFSET_PENALTY * offset**2
        + ROTATION_PENALTY * rotation**2
    )
