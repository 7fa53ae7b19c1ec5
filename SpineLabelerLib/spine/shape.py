"""The shape of one vertebral body, represented by the six points of vertebral morphometry."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import dist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Array, Point, as_point, compute_cross_product, normalize_vectors
from SpineLabelerLib.spine.disc_assessment import DiscAssessment
from SpineLabelerLib.spine.limitations import Limitation

SUPERIOR_ANTERIOR, SUPERIOR_POSTERIOR, INFERIOR_POSTERIOR, INFERIOR_ANTERIOR = range(4)
"""Indices into `Shape.corners`."""
SAME_ENDPLATE_CORNERS = [SUPERIOR_POSTERIOR, SUPERIOR_ANTERIOR, INFERIOR_ANTERIOR, INFERIOR_POSTERIOR]
"""For each corner, the index of the other corner of its endplate."""
SAME_WALL_CORNERS = [INFERIOR_ANTERIOR, INFERIOR_POSTERIOR, SUPERIOR_POSTERIOR, SUPERIOR_ANTERIOR]
"""For each corner, the index of the other corner of its anterior or posterior wall."""
HALF_WIDTH_TO_DEPTH_RATIO = 0.6
"""The assumed half width of a body relative to its anteroposterior depth, since the six points give no width."""


class Axes(NamedTuple):
    """A body's orthonormal axes in RAS: right, anterior and superior."""

    right: Point
    front: Point
    up: Point


class Endplate(NamedTuple):
    centre: Point
    """The midpoint of the anterior and posterior corners."""
    normal: Point
    """The unit normal, pointing toward the head."""


@dataclass(frozen=True)
class EllipsoidRoi:
    """An ellipsoidal region of interest in RAS."""

    centre: Point
    semi_axis_endpoints: tuple[Point, ...]
    """The endpoints of the right, anterior and superior semi-axes."""

    def __post_init__(self) -> None:
        values = as_point(self.centre), _as_points(self.semi_axis_endpoints, 3)
        for attribute, value in zip(fields(self), values, strict=True):
            object.__setattr__(self, attribute.name, value)

    def sample_contour(self, point_count: int = 32) -> Array:
        """Return (point_count, 3) points on the ellipsoid's contour in the body's midsagittal plane."""
        angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
        _, anterior, superior = np.subtract(self.semi_axis_endpoints, self.centre)
        return self.centre + np.outer(np.cos(angles), anterior) + np.outer(np.sin(angles), superior)

    def transform(self, map_points: Callable[[Array], Array]) -> EllipsoidRoi:
        """Return the ellipsoid in other coordinates. `map_points` takes and returns (n, 3) points."""
        center, *endpoints = map_points(np.array([self.centre, *self.semi_axis_endpoints]))
        return EllipsoidRoi(center, tuple(endpoints))


@dataclass(frozen=True)
class Attenuation:
    """Trabecular bone attenuation. It needs the voxels, so it is measured during labeling and no edit changes it."""

    mean: float
    """The mean over `region` in Hounsfield units."""
    region: EllipsoidRoi


@dataclass(frozen=True)
class Shape:
    """Six RAS points in the body's midsagittal plane, which follows the body's tilt and rotation."""

    corners: tuple[Point, ...]
    """Superior-anterior, superior-posterior, inferior-posterior and inferior-anterior."""
    middles: tuple[Point, ...]
    """The middle points of the superior and the inferior endplate, which may be concave."""
    in_3d: bool
    """False if the scan covers too little of the body's width to estimate its plane. The slice plane is used then."""
    attenuation: Attenuation | None = None
    voxel_height: float = 0.0
    """The extent of one voxel along the body's superior axis in mm. It limits the precision of the endplates."""
    voxel_depth: float = 0.0
    """The same along the anterior axis. It limits the precision of the walls."""
    mask_uncertainty: float = 0.0
    """The fraction of the body's mask that the shape network expects to be wrong."""
    limitations: tuple[Limitation, ...] = ()
    """Why the points cannot be measured. They still locate the body."""
    attenuation_limitation: Limitation | None = None
    """Why `attenuation` is None in a scan that may be CT."""
    is_edited: bool = False
    """Whether the user has moved any of the points."""
    inferior_disc: DiscAssessment | None = None
    """The canal and the grades at the disc below the body. Only the lumbar bodies of an MR have it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "corners", _as_points(self.corners, 4))
        object.__setattr__(self, "middles", _as_points(self.middles, 2))

    @property
    def points(self) -> tuple[Point, ...]:
        """The four corners, followed by the two middle points."""
        return (*self.corners, *self.middles)

    @property
    def superior_points(self) -> Array:
        """(3, 3) the anterior, middle and posterior point of the superior endplate."""
        return np.array([self.corners[SUPERIOR_ANTERIOR], self.middles[0], self.corners[SUPERIOR_POSTERIOR]])

    @property
    def inferior_points(self) -> Array:
        """(3, 3) the anterior, middle and posterior point of the inferior endplate."""
        return np.array([self.corners[INFERIOR_ANTERIOR], self.middles[1], self.corners[INFERIOR_POSTERIOR]])

    @cached_property
    def heights(self) -> Array:
        """(3,) the anterior, middle and posterior height in mm."""
        return np.linalg.norm(self.superior_points - self.inferior_points, axis=1)

    @property
    def endplate_lengths(self) -> tuple[float, float]:
        """The anteroposterior lengths of the superior and the inferior endplate in mm."""
        superior_anterior, superior_posterior, inferior_posterior, inferior_anterior = self.corners
        return dist(superior_anterior, superior_posterior), dist(inferior_anterior, inferior_posterior)

    @cached_property
    def axes(self) -> Axes:
        """The body's axes. The anterior axis is the mean direction of the two endplates.

        >>> box = Shape([(0, 15, 10), (0, -15, 10), (0, -15, -10), (0, 15, -10)], [(0, 0, 9), (0, 0, -9)], True)
        >>> np.allclose(box.axes, np.eye(3))
        True
        """
        depth_vector, height_vector = self._compute_mean_edges()
        right, anterior = (
            normalize_vectors(compute_cross_product(depth_vector, height_vector)),
            normalize_vectors(depth_vector),
        )
        return Axes(as_point(right), as_point(anterior), as_point(compute_cross_product(right, anterior)))

    @cached_property
    def endplates(self) -> tuple[Endplate, Endplate]:
        """The superior and the inferior endplate."""
        corners, right = np.array(self.corners), self.axes.right
        corner_pairs = (
            corners[[SUPERIOR_ANTERIOR, SUPERIOR_POSTERIOR]],
            corners[[INFERIOR_ANTERIOR, INFERIOR_POSTERIOR]],
        )
        superior, inferior = (
            Endplate(
                as_point((anterior + posterior) / 2),
                as_point(normalize_vectors(compute_cross_product(right, anterior - posterior))),
            )
            for anterior, posterior in corner_pairs
        )
        return superior, inferior

    def contains_point(self, ras: ArrayLike) -> bool:
        """Return whether the point `ras` lies in the box that the corners and the assumed width span."""
        depth_vector, height_vector = self._compute_mean_edges()
        width_vector = np.multiply(self.axes.right, 2 * HALF_WIDTH_TO_DEPTH_RATIO * np.linalg.norm(depth_vector))
        basis = np.transpose([depth_vector, height_vector, width_vector])
        box_coordinates = np.linalg.lstsq(basis, ras - np.mean(self.corners, 0))[0]
        return bool(np.abs(box_coordinates).max() <= 0.5)

    def transform(self, map_points: Callable[[Array], Array]) -> Shape:
        """Return the shape in other coordinates. `map_points` takes and returns (n, 3) points."""
        points = [as_point(point) for point in map_points(np.array(self.points))]
        attenuation = self.attenuation
        if attenuation:
            attenuation = replace(attenuation, region=attenuation.region.transform(map_points))
        return replace(
            self,
            corners=tuple(points[:4]),
            middles=tuple(points[4:]),
            attenuation=attenuation,
            inferior_disc=self.inferior_disc and self.inferior_disc.transform(map_points),
        )

    def move_point(self, point_index: int, ras: ArrayLike) -> Shape:
        """Return a copy with `points[point_index]` moved to the projection of `ras` onto the body's plane."""
        points, right = list(self.points), np.array(self.axes.right)
        points[point_index] = as_point(ras - (np.subtract(ras, points[point_index]) @ right) * right)
        return replace(self, corners=tuple(points[:4]), middles=tuple(points[4:]), is_edited=True)

    def _compute_mean_edges(self) -> tuple[Array, Array]:
        """Return the mean endplate vector (toward anterior) and the mean wall vector (toward superior)."""
        superior_anterior, superior_posterior, inferior_posterior, inferior_anterior = np.array(self.corners)
        depth_vector = (superior_anterior + inferior_anterior - superior_posterior - inferior_posterior) / 2
        height_vector = (superior_anterior + superior_posterior - inferior_anterior - inferior_posterior) / 2
        return depth_vector, height_vector


def _as_points(values: ArrayLike, point_count: int) -> tuple[Point, ...]:
    return tuple(map(as_point, np.reshape(values, (point_count, 3))))
