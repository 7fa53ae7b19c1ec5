"""A synthetic CT from T11 to the sacrum, constructed from the measurements that it should reproduce.

As in `phantom.py`, each tissue is painted from a signed distance in mm that is positive inside. The literals in the
painting methods are lengths in mm, chosen for a realistic appearance; they are not part of the ground truth.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, Point, as_point, sigmoid
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.phantom import compute_intersection


class LevelGeometry(NamedTuple):
    """A body and the disc inferior to it. Lengths are in mm, angles in degrees and attenuation in HU."""

    anterior_height: float
    posterior_height: float
    depth: float
    attenuation: float
    disc_height: float
    disc_angle: float
    slip: float
    coronal_angle: float
    """The tilt of the body's superior direction toward the patient's right."""

    @property
    def mean_height(self) -> float:
        return (self.anterior_height + self.posterior_height) / 2

    @property
    def endplate_rise(self) -> float:
        """How much higher the posterior corner of the superior endplate is than its anterior corner."""
        return (self.posterior_height - self.anterior_height) / 2

    @property
    def half_wedge_angle(self) -> float:
        """The anterior downward slope of the superior endplate, relative to the body's axes."""
        return float(np.degrees(np.arctan(self.endplate_rise / self.depth)))


LEVEL_GEOMETRIES = {
    "S1": LevelGeometry(30, 27, 33, 190, 1.5, 0, 0, 0),
    "L5": LevelGeometry(28, 24, 35, 150, 11, 13, 0, -4),
    "L4": LevelGeometry(27, 27, 35, 80, 11, 11, 6, -10),
    "L3": LevelGeometry(28, 28, 35, 110, 12, 9, 0, -7),
    "L2": LevelGeometry(27, 28, 34, 135, 11, 8, 0, 0),
    "L1": LevelGeometry(18, 27, 33, 170, 10, 8, 0, 7),
    "T12": LevelGeometry(24, 26, 31, 210, 9, 5, 0, 10),
    "T11": LevelGeometry(23, 25, 30, 160, 8, 2, 0, 6),
}
"""From inferior to superior. L4 has an anterolisthesis, L1 is wedged, and the spine curves left from T12 to L4."""
SACRAL_SLOPE_DEGREES = 38.0
ENDPLATE_CONCAVITY_MM = 1.0
"""The depth of an endplate's center below the line between its corners."""
HALF_WIDTH_TO_DEPTH_RATIO = 0.66
AIR_HU, FAT_HU, MUSCLE_HU, DISC_HU, FLUID_HU, ARCH_HU, CORTEX_HU = -1000, -100, 50, 85, 15, 330, 620
NOISE_STD_HU = 15
VOXEL_SIZE_MM = 1.25
MIN_RAS_MM, MAX_RAS_MM = np.array([-75, -115, -85]), np.array([75, 75, 240])
"""The bounds of the scan. The origin is the center of the superior endplate of S1."""
VERTEBRA_HALF_EXTENT_MM = np.array([50, 80, 60])
"""Along R, A and S. No part of a vertebra is farther from its body's center."""


@dataclass(frozen=True)
class MeasurementPhantom:
    """The synthetic CT and its ground truth."""

    volume: Volume
    centres: dict[str, Point]
    """The RAS center of each body, as in `Phantom`."""
    ground_truth: dict[tuple[str, str | None], float]
    """The expected value of `Spine.measure` for each measurement name and level."""


class _BodyFrame(NamedTuple):
    center: Array
    axes: Array
    """(3, 3): the rows are the right, anterior and superior directions."""


def make_measurement_phantom() -> MeasurementPhantom:
    """Generate the CT described by `LEVEL_GEOMETRIES`."""
    frames, endplate_slopes = _stack_bodies()
    painter = _CtPhantomPainter()
    for level, frame in frames.items():
        painter.paint_canal_and_disc(frame, level)
    for level, frame in frames.items():
        painter.paint_vertebra(frame, level)
    painter.paint_lower_sacrum(frames["S1"])
    centers = {level: as_point(frame.center) for level, frame in frames.items()}
    return MeasurementPhantom(painter.to_volume(), centers, _compute_ground_truth(endplate_slopes))


def _compute_ground_truth(endplate_slopes: dict[str, float]) -> dict[tuple[str, str | None], float]:
    coronal_angles = [geometry.coronal_angle for geometry in LEVEL_GEOMETRIES.values()]
    values: dict[tuple[str, str | None], float] = {
        ("sacral_slope", None): SACRAL_SLOPE_DEGREES,
        ("lumbar_lordosis", None): SACRAL_SLOPE_DEGREES - endplate_slopes["L1"],
        ("cobb_angle", None): max(coronal_angles) - min(coronal_angles),
    }
    for lower_level, level in pairwise(LEVEL_GEOMETRIES):
        geometry, disc_level = LEVEL_GEOMETRIES[level], f"{level}-{lower_level}"
        values |= {
            ("middle_height", level): geometry.mean_height - 2 * ENDPLATE_CONCAVITY_MM,
            ("anterior_height", level): geometry.anterior_height,
            ("posterior_height", level): geometry.posterior_height,
            ("attenuation", level): geometry.attenuation,
            ("disc_height", disc_level): geometry.disc_height,
            ("disc_angle", disc_level): geometry.disc_angle,
            ("slip", disc_level): geometry.slip,
        }
    return values


def _compute_axes(slope_degrees: float, coronal_degrees: float = 0) -> Array:
    """Return the (3, 3) right, anterior and superior axes, sloped down anteriorly and then tilted to the right."""
    angles = np.radians([slope_degrees, coronal_degrees])
    (cos, cos_coronal), (sin, sin_coronal) = np.cos(angles), np.sin(angles)
    sagittal_rotation = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return sagittal_rotation @ np.array([[cos_coronal, 0, -sin_coronal], [0, 1, 0], [sin_coronal, 0, cos_coronal]])


def _stack_bodies() -> tuple[dict[str, _BodyFrame], dict[str, float]]:
    """Return each body's frame and the slope of its superior endplate in degrees.

    The bodies are stacked in the sagittal plane, and the stack is then curved in the coronal plane.
    """
    superior_endplate, endplate_slopes, frames = np.zeros(3), {"S1": SACRAL_SLOPE_DEGREES}, {}
    sacrum = LEVEL_GEOMETRIES["S1"]
    slope = SACRAL_SLOPE_DEGREES - sacrum.half_wedge_angle
    lower_planar_center = superior_endplate - _compute_axes(slope)[2] * sacrum.mean_height / 2
    frames["S1"] = _BodyFrame(lower_planar_center, _compute_axes(slope))
    for lower_level, level in pairwise(LEVEL_GEOMETRIES):
        geometry, lower = LEVEL_GEOMETRIES[level], LEVEL_GEOMETRIES[lower_level]
        _, anterior, superior = _compute_axes(slope)
        posterior_corner = superior_endplate - (anterior * lower.depth - superior * lower.endplate_rise) / 2
        disc_normal = _compute_axes(endplate_slopes[lower_level] - geometry.disc_angle / 2)[2]
        slope = endplate_slopes[lower_level] - geometry.disc_angle + geometry.half_wedge_angle
        _, anterior, superior = _compute_axes(slope)
        # The inferior endplate's center is one disc height above the endplate below, and the posterior wall is
        # anterior to that endplate's posterior corner by the slip.
        target_projections = [
            superior_endplate @ disc_normal + geometry.disc_height - 2 * ENDPLATE_CONCAVITY_MM,
            posterior_corner @ anterior + geometry.slip + geometry.depth / 2,
        ]
        inferior_endplate = np.linalg.solve([[1, 0, 0], disc_normal, anterior], [0, *target_projections])
        planar_center = inferior_endplate + superior * geometry.mean_height / 2
        superior_endplate = inferior_endplate + superior * geometry.mean_height
        coronal_rotation = _compute_axes(0, (geometry.coronal_angle + lower.coronal_angle) / 2)
        center = frames[lower_level].center + (planar_center - lower_planar_center) @ coronal_rotation
        frames[level] = _BodyFrame(center, _compute_axes(slope, geometry.coronal_angle))
        endplate_slopes[level] = slope + geometry.half_wedge_angle
        lower_planar_center = planar_center
    return frames, endplate_slopes


def _make_ellipse(*axes: tuple[Array, Array | float]) -> Array:
    """Return an ellipsoid's signed distance from each axis's offset and radius. It is exact along the first axis."""
    return (1 - np.sqrt(sum((offset / radius) ** 2 for offset, radius in axes))) * axes[0][1]


def _make_body_section(geometry: LevelGeometry, anterior: Array, lateral: Array) -> Array:
    return _make_ellipse((anterior, geometry.depth / 2), (lateral, HALF_WIDTH_TO_DEPTH_RATIO * geometry.depth))


def _make_arch(lateral: Array, posterior: Array, superior: Array) -> Array:
    """Return the signed distance of a vertebral arch. `posterior` is measured from the body's posterior wall."""
    ring = 3 - np.abs(np.hypot(posterior - 8, lateral * 0.85) - 12)
    pedicles_and_laminae = compute_intersection(ring, posterior + 3, 8 - np.abs(superior - 6 + 0.5 * posterior))
    spinous_process = _make_ellipse((lateral, 4), (posterior - 35, 17), (superior + 11, 9))
    transverse_processes = compute_intersection(
        _make_ellipse((posterior - 9, 3), (lateral, 42), (superior - 3, 6)), np.abs(lateral) - 13
    )
    return reduce(np.maximum, [pedicles_and_laminae, spinous_process, transverse_processes])


def _make_sacral_alae_and_crest(lateral: Array, anterior: Array, superior: Array) -> Array:
    crest = _make_ellipse((anterior + 36, 4), (lateral, 25), (superior + 15, 25))
    alae = _make_ellipse((anterior + 3, 14), (lateral, 60), (superior + 5, 16))
    return np.maximum(compute_intersection(alae, np.abs(lateral) - 14), crest)


class _CtPhantomPainter:
    """Paints tissues into an image that is indexed [right, anterior, superior]."""

    def __init__(self) -> None:
        self.axis_coordinates = [
            np.arange(*bounds, VOXEL_SIZE_MM, dtype=np.float32) for bounds in zip(MIN_RAS_MM, MAX_RAS_MM, strict=True)
        ]
        anterior = self.axis_coordinates[1][None, :, None]
        trunk = np.select([anterior < -105, anterior < -88, anterior < 25], [AIR_HU, FAT_HU, MUSCLE_HU], FAT_HU)
        shape = [len(coordinates) for coordinates in self.axis_coordinates]
        self.image = np.broadcast_to(trunk.astype(np.float32), shape).copy()
        self.region = self.image

    def paint_canal_and_disc(self, frame: _BodyFrame, level: str) -> None:
        """Paint the canal posterior to a body and the disc inferior to it."""
        geometry = LEVEL_GEOMETRIES[level]
        lateral, anterior, superior = self._select_region(frame)
        posterior, half_extent = -anterior - geometry.depth / 2, geometry.posterior_height / 2 + geometry.disc_height
        canal_section = _make_ellipse((posterior - 9, 9), (lateral, 11))
        self._paint(compute_intersection(canal_section, half_extent - np.abs(superior)), FLUID_HU)
        if level != "S1":
            section = _make_body_section(geometry, anterior, lateral)
            self._paint(compute_intersection(section, -superior, superior + half_extent + 3), DISC_HU)

    def paint_vertebra(self, frame: _BodyFrame, level: str) -> None:
        geometry = LEVEL_GEOMETRIES[level]
        lateral, anterior, superior = self._select_region(frame)
        if level == "S1":
            self._paint(_make_sacral_alae_and_crest(lateral, anterior, superior), ARCH_HU)
        else:
            self._paint(_make_arch(lateral, -anterior - geometry.depth / 2, superior), ARCH_HU)
        half_height = geometry.mean_height / 2 - geometry.endplate_rise * anterior / geometry.depth
        wall_concavity = 1.5 * np.cos(np.clip(superior / half_height, -1, 1) * np.pi / 2)
        taper = np.clip(half_height - superior, 0, 40) / 6 if level == "S1" else 0
        section = _make_body_section(geometry, anterior, lateral) - wall_concavity - taper
        endplate_concavity = ENDPLATE_CONCAVITY_MM * np.clip(section / 9, 0, 1)
        body = compute_intersection(section, half_height - endplate_concavity - np.abs(superior))
        self._paint(body, CORTEX_HU)
        self._paint(body - 1.2, geometry.attenuation)

    def paint_lower_sacrum(self, s1_frame: _BodyFrame) -> None:
        """Paint S2 and S3."""
        for index in (1, 2):
            center = s1_frame.center - 27 * index * s1_frame.axes[2] - 3 * index * s1_frame.axes[1]
            lateral, anterior, superior = self._select_region(_BodyFrame(center, s1_frame.axes))
            section = _make_ellipse((anterior, 12 - 2.5 * index), (lateral, 45))
            body = compute_intersection(section, 12.5 - np.abs(superior))
            self._paint(body, CORTEX_HU)
            self._paint(body - 1.2, LEVEL_GEOMETRIES["S1"].attenuation)

    def to_volume(self) -> Volume:
        """Return the image with noise, rounded to integer HU."""
        noise = NOISE_STD_HU * np.random.default_rng(0).standard_normal(self.image.shape, np.float32)
        ijk_to_ras = np.diag([VOXEL_SIZE_MM, VOXEL_SIZE_MM, VOXEL_SIZE_MM, 1])
        ijk_to_ras[:3, 3] = MIN_RAS_MM
        return Volume(np.rint(self.image + noise).astype(np.int16).T, ijk_to_ras)

    def _select_region(self, frame: _BodyFrame) -> tuple[Array, ...]:
        """Restrict painting to the voxels near a body, and return their right, anterior and superior offsets in mm."""
        box, offsets = [], []
        for coordinates, center, extent in zip(
            self.axis_coordinates, frame.center, VERTEBRA_HALF_EXTENT_MM, strict=True
        ):
            box.append(slice(*np.searchsorted(coordinates, [center - extent, center + extent])))
            offsets.append(coordinates[box[-1]] - np.float32(center))
        self.region = self.image[tuple(box)]
        x, y, z = np.ix_(*offsets)
        return tuple(x * axis[0] + y * axis[1] + z * axis[2] for axis in frame.axes.astype(np.float32))

    def _paint(self, signed_distance: Array, attenuation_hu: float) -> None:
        self.region += sigmoid(3 * signed_distance.astype(np.float32)) * (attenuation_hu - self.region)
