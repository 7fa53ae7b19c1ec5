"""Simulate vertebral fractures of a known height loss on a scan, at the bodies that its result outlines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.geometry.resampling import interpolate_bilinear
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.shape import Shape


class FractureType(StrEnum):
    WEDGE = "wedge"
    BICONCAVE = "biconcave"
    CRUSH = "crush"
    PLANA = "plana"


LOSS_FRACTION_RANGE = (0.25, 0.6)
PLANA_LOSS_FRACTION_RANGE = (0.6, 0.85)
MAX_INTACT_LOSS_PERCENT = 15
"""A body that has already lost more height is not selected, because its total loss would be unknown."""
DISC_EXPANSION_HALF_HEIGHTS = 1.5
"""A biconcave fracture stretches the discs up to this distance from the body's center, in half heights of the body."""


@dataclass(frozen=True, eq=False)
class FracturedScan:
    volume: Volume
    centers_ras: Array
    """(bodies, 3) the centers of the fractured bodies."""
    loss_fractions: Array
    """(bodies,) the fraction that each has lost of its most reduced height."""


@dataclass(frozen=True, eq=False)
class _Compression:
    """The deformation of a sagittal plane by one fracture. Points are (..., 2) in mm along its rows and columns."""

    corners: Array
    """(4, 2) in the order of `Shape.corners`."""
    fracture_type: FractureType
    loss_fraction: float

    def map_points(self, points: Array, inverse: bool = False) -> Array:
        """Return the positions of `points` after the fracture, or before it if `inverse`."""
        superior_anterior, superior_posterior, inferior_posterior, inferior_anterior = self.corners
        depth_vector = (superior_anterior + inferior_anterior - superior_posterior - inferior_posterior) / 2
        superior = normalize_vectors([-depth_vector[1], depth_vector[0]])
        superior *= np.sign(superior @ (superior_anterior - inferior_anterior))
        offsets = points - self.corners.mean(0)
        depth_fraction = offsets @ depth_vector / (depth_vector @ depth_vector) + 0.5  # 0 at the posterior wall
        wall_heights = np.array([superior_posterior - inferior_posterior, superior_anterior - inferior_anterior])
        half_height = np.interp(depth_fraction, [0, 1], wall_heights @ superior / 2)
        shift = half_height * self.loss_fraction * self._compute_loss_profile(depth_fraction)
        height = offsets @ superior
        endplate = half_height - shift if inverse else half_height
        weight = np.minimum(np.abs(height) / endplate, 1)
        if self.fracture_type == FractureType.BICONCAVE:
            limit = DISC_EXPANSION_HALF_HEIGHTS * half_height
            weight = np.minimum(weight, np.maximum((limit - np.abs(height)) / (limit - endplate), 0))
        return points + (np.sign(height) * weight * (shift if inverse else -shift))[..., None] * superior

    def _compute_loss_profile(self, depth_fraction: Array) -> Array:
        """Return the relative loss, from 0 to 1, between the posterior (0) and the anterior (1) wall."""
        if self.fracture_type == FractureType.WEDGE:
            return depth_fraction.clip(0, 1)
        if self.fracture_type == FractureType.BICONCAVE:
            return np.maximum(4 * depth_fraction * (1 - depth_fraction), 0)
        return np.ones_like(depth_fraction)


def simulate_fractures(
    volume: Volume, spine: Spine, fracture_type: FractureType, body_count: int, rng: np.random.Generator
) -> FracturedScan | None:
    """Fracture `body_count` adjacent, intact, thoracic or lumbar bodies of `spine`, which is the result for `volume`.

    Returns None if there are no such bodies with a vertebra above and below them.
    """
    shapes = _select_shapes(spine, body_count, rng)
    if not shapes:
        return None
    volume = volume.standardize_axes()
    spacing_mm = volume.spacing[::-1]
    corners = np.array([volume.to_ijk(shape.corners)[:, ::-1] for shape in shapes]) * spacing_mm  # (bodies, 4, 3)
    loss_range = PLANA_LOSS_FRACTION_RANGE if fracture_type == FractureType.PLANA else LOSS_FRACTION_RANGE
    loss_fractions, compressions = rng.uniform(*loss_range, body_count), []
    for index, loss_fraction in enumerate(loss_fractions):
        compressions.append(_Compression(corners[index, :, :2].copy(), fracture_type, loss_fraction))
        corners[..., :2] = compressions[-1].map_points(corners[..., :2])
    points = np.moveaxis(np.indices(volume.voxels.shape[:2]), 0, -1) * spacing_mm[:2]
    for compression in reversed(compressions):
        points = compression.map_points(points, inverse=True)
    rows, columns = np.moveaxis(points / spacing_mm[:2], -1, 0)
    voxels = interpolate_bilinear(np.ascontiguousarray(volume.voxels, np.float32), rows, columns)
    centers_ras = volume.to_ras((corners.mean(1) / spacing_mm)[:, ::-1])
    # The spine is shorter now. Rows that have no source are cropped, since padding would truncate a body.
    kept_rows = np.flatnonzero(((rows >= 0) & (rows <= len(rows) - 1)).all(1))
    ijk_to_ras = volume.ijk_to_ras.copy()
    ijk_to_ras[:3, 3] = volume.to_ras([0, 0, kept_rows[0]])
    return FracturedScan(replace(volume, voxels=voxels[kept_rows], ijk_to_ras=ijk_to_ras), centers_ras, loss_fractions)


def _select_shapes(spine: Spine, body_count: int, rng: np.random.Generator) -> Sequence[Shape]:
    intact_levels = {
        loss.level for loss in spine.get_measurements("height_loss") if loss.value < MAX_INTACT_LOSS_PERCENT
    }
    shapes = [
        vertebra.shape if vertebra.name in intact_levels and not vertebra.name.startswith("C") else None
        for vertebra in spine.vertebrae[1:-1]
    ]
    runs = [list(filter(None, shapes[start : start + body_count])) for start in range(len(shapes))]
    runs = [run for run in runs if len(run) == body_count]
    return runs[rng.integers(len(runs))] if runs else []
