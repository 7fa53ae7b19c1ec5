"""On high-resolution CT, move a body's six points toward the outer cortex, which the scan locates better than a mask.

A *profile* is a short line of samples normal to the bone surface. Its *edge* is where the attenuation decreases most
steeply. The parameters were tuned against the masks of the training CT scans and their rotated copies.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.geometry.resampling import interpolate_trilinear
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.spine.shape import SAME_ENDPLATE_CORNERS, SAME_WALL_CORNERS, Shape

PROFILE_STEP_MM = 0.5
PROFILE_POSITIONS_MM = np.arange(-4, 4 + PROFILE_STEP_MM, PROFILE_STEP_MM)
PROFILE_LATERAL_OFFSETS_MM = np.array([-1.2, 0, 1.2])
"""Parallel profiles at these offsets are averaged to reduce noise."""


@dataclass(frozen=True)
class CortexParameters:
    """Parameters of the edge search along each profile."""

    window_hu: tuple[float, float] = (50, 1200)
    """From soft tissue to cortex, so that neither gas in a disc nor metal attracts the edge."""
    mask_error_mm: float = 1.5
    """Standard deviation of the prior around the mask's edge, and also the maximum displacement."""
    gradient_exponent: int = 4
    """With this exponent the steepest gradient dominates, but the estimate does not jump between samples."""
    min_gradient_hu_per_mm: float = 15
    """A profile with a much weaker gradient has no edge, and does not move its point."""
    corner_inset: float = 0.1
    """Corners are rounded, so a corner's two profiles are inset by this fraction of its endplate and its wall."""
    wall_inset_mm: float = 0.7
    """Typical distance of a mask's corner inside the wall. It is preserved, so that CT and MR give equal endplate
    lengths."""
    voxel_length_range_mm: tuple[float, float] = (1.5, 2.5)
    """Voxel lengths along a profile between which `displacement_gains` is interpolated."""
    displacement_gains: tuple[float, float] = (0.6, 0.0)
    """The fraction of the displacement that is applied. With coarse voxels the estimate was unstable."""


CORTEX = CortexParameters()
NEGATIVE_GRADIENT_KERNEL = np.array([1, 2, 0, -2, -1]) / (8 * PROFILE_STEP_MM)
"""Gives the smoothed decrease per millimeter at the center of five samples."""


def refine_shape_to_cortex(shape: Shape, volume: Volume) -> Shape:
    """Return `shape` with its points moved toward the cortex. `volume` must be in Hounsfield units."""
    corners, middles = np.array(shape.corners), np.array(shape.middles)
    # Each vector points toward its corner.
    endplates, walls = corners - corners[SAME_ENDPLATE_CORNERS], corners - corners[SAME_WALL_CORNERS]
    normals = np.array([endplate.normal for endplate in shape.endplates]) * [[1], [-1]]
    starts = np.vstack([corners - CORTEX.corner_inset * endplates, corners - CORTEX.corner_inset * walls, middles])
    directions = np.vstack([normals[[0, 0, 1, 1]], normalize_vectors(endplates), normals])
    gains = np.interp(volume.compute_voxel_lengths(directions), CORTEX.voxel_length_range_mm, CORTEX.displacement_gains)
    if not gains.any():
        return shape
    margins = np.repeat([0, CORTEX.wall_inset_mm, 0], [4, 4, 2])
    displacements = gains * _find_edge_offsets(
        volume, starts + margins[:, None] * directions, directions, np.array(shape.axes.right)
    )
    vertical_shifts, horizontal_shifts, middle_shifts = np.split(displacements[:, None], [4, 8])
    corners += vertical_shifts * normalize_vectors(walls) + horizontal_shifts * normalize_vectors(endplates)
    return replace(shape, corners=tuple(corners), middles=tuple(middles + middle_shifts * normals))


def _find_edge_offsets(volume: Volume, starts: Array, directions: Array, right_axis: Array) -> Array:
    """Return the (n,) millimeters from the (n, 3) RAS `starts` to the bone's edge, along the unit `directions`."""
    lines = starts[:, None] + PROFILE_POSITIONS_MM[:, None] * directions[:, None]  # (n, samples, 3)
    indices = volume.to_ijk(lines[:, :, None] + PROFILE_LATERAL_OFFSETS_MM[:, None] * right_axis)[..., ::-1]
    profiles = np.nan_to_num(interpolate_trilinear(volume.voxels, indices)).clip(*CORTEX.window_hu).mean(2)
    negative_gradients = (
        sliding_window_view(profiles, len(NEGATIVE_GRADIENT_KERNEL), axis=1) @ NEGATIVE_GRADIENT_KERNEL
    ).clip(0)
    positions = PROFILE_POSITIONS_MM[2:-2]  # the center of each kernel position
    weights = (negative_gradients * np.exp(-0.5 * (positions / CORTEX.mask_error_mm) ** 2)) ** CORTEX.gradient_exponent
    return (weights @ positions / (weights.sum(1) + CORTEX.min_gradient_hu_per_mm**CORTEX.gradient_exponent)).clip(
        -CORTEX.mask_error_mm, CORTEX.mask_error_mm
    )
