"""Measure the thecal sac's anteroposterior widths in one slice of a disc crop, across the sac's own axis."""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.canal.network_io import COLUMN_COUNT, PIXEL_SIZE, ROW_COUNT, ROW_OFFSETS
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.resampling import interpolate_bilinear

MIN_MEAN_WIDTH = 0.08
"""In level heights, about 3 mm. A smaller section of the sac does not define an axis."""
MAX_AXIS_DISTANCE = 0.42
"""In level heights. Pixels farther from the axis are not part of the sac."""
AXIS_DEGREE, AXIS_RIDGE = 2, 0.02
"""The axis is a parabola. The ridge penalty keeps it straight where the sac covers few rows."""
DISC_HALF_LENGTH, BODY_OFFSET, BODY_HALF_LENGTH = 0.25, 0.5, 0.08
"""In level heights along the crop: the range that is near the disc, and the middle of each body."""
NORMAL_STEP_PIXELS = 0.5
SMOOTHING_KERNEL = (0.25, 0.5, 0.25)
"""Along the axis. Without smoothing, the least width would be the largest error."""
PROBABILITY_MARGIN = 0.15
"""Probabilities within this margin of 0 or 1 count as 0 or 1, so that they do not accumulate along a line."""


@dataclass(frozen=True, eq=False)
class SacWidths:
    """Lengths are in level heights."""

    diameter: float
    """The least width near the disc."""
    endpoints: Array
    """(2, 2) the (row, column) of that diameter's anterior and posterior end."""
    body_widths: tuple[float, float]
    """The widths at the middle of the upper and of the lower body."""
    boundary_uncertainty: float
    """The length along the diameter's line over which the mask is undecided."""


def compute_mean_width(sac: Array) -> float:
    """Return the area of the (rows, columns) mask `sac` for each row, in level heights."""
    return float(sac.sum()) / ROW_COUNT * PIXEL_SIZE


def estimate_diameter(probabilities: Array) -> float:
    """Return the sac's least width near the disc along the crop's rows. It ranks slices at a fraction of the cost."""
    return float(probabilities[np.abs(ROW_OFFSETS) <= DISC_HALF_LENGTH].sum(1).min()) * PIXEL_SIZE


def measure_sac_widths(probabilities: Array) -> SacWidths | None:
    """Measure the sac in (rows, columns) `probabilities`. Return None if the slice contains almost none of it."""
    sac = np.clip((probabilities - PROBABILITY_MARGIN) / (1 - 2 * PROBABILITY_MARGIN), 0, 1).astype(np.float32)
    if compute_mean_width(sac) < MIN_MEAN_WIDTH:
        return None
    axis_columns = _fit_axis(sac)
    slopes = np.gradient(axis_columns)
    normals = np.column_stack([-slopes, np.ones(ROW_COUNT)]) / np.hypot(slopes, 1)[:, None]
    axis_points = np.column_stack([np.arange(ROW_COUNT), axis_columns])
    step_count = int(MAX_AXIS_DISTANCE / PIXEL_SIZE / NORMAL_STEP_PIXELS)
    steps = np.arange(-step_count, step_count + 1) * NORMAL_STEP_PIXELS
    points = axis_points[:, None] + steps[:, None] * normals[:, None]
    profiles = interpolate_bilinear(sac[..., None], points[..., 0], points[..., 1])[..., 0]
    step_length = NORMAL_STEP_PIXELS * PIXEL_SIZE
    widths = np.convolve(profiles.sum(1) * step_length, SMOOTHING_KERNEL, "same")

    row = int(np.where(np.abs(ROW_OFFSETS) <= DISC_HALF_LENGTH, widths, np.inf).argmin())
    profile = profiles[row]
    center = profile @ steps / max(profile.sum(), 1)
    end_steps = center + np.array([-0.5, 0.5]) * widths[row] / PIXEL_SIZE
    upper_width, lower_width = (
        float(widths[np.abs(ROW_OFFSETS - offset) <= BODY_HALF_LENGTH].mean()) for offset in (-BODY_OFFSET, BODY_OFFSET)
    )
    return SacWidths(
        diameter=float(widths[row]),
        endpoints=axis_points[row] + end_steps[:, None] * normals[row],
        body_widths=(upper_width, lower_width),
        boundary_uncertainty=float(4 * profile @ (1 - profile)) * step_length,
    )


def _fit_axis(sac: Array) -> Array:
    """Return the (rows,) column of the sac's axis. It continues through the rows where the sac is closed."""
    columns = np.arange(COLUMN_COUNT)
    basis = np.vander(ROW_OFFSETS, AXIS_DEGREE + 1)
    ridge = AXIS_RIDGE * np.diag([1.0] * AXIS_DEGREE + [0.0])
    weights = sac
    for _ in range(2):  # The second fit excludes islands that are far from the first.
        normal_matrix = basis.T * weights.sum(1) @ basis + ridge
        axis_columns = basis @ np.linalg.lstsq(normal_matrix, basis.T @ (weights @ columns))[0]
        weights = sac * (np.abs(columns - axis_columns[:, None]) <= MAX_AXIS_DISTANCE / PIXEL_SIZE)
    return axis_columns
