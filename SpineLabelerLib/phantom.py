"""A synthetic T2-weighted lumbar scan for the demo and the self-test. It tests function, not accuracy.

Pixels are 1 mm wide. Tissues are painted over each other, each from a *signed distance*: an array of how many mm each
voxel lies inside the tissue, negative outside. The minimum of two signed distances is their intersection, and adding
a constant dilates one. The literals in the painting methods are lengths in mm and intensities. They were chosen for a
realistic appearance and are not anatomical measurements.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, Point, as_point, sigmoid, transform_points
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS

LEVEL_DIMENSIONS = {
    # Body height, height of the disc below, half depth and half width in mm; sagittal angle in degrees.
    "T10": (21, 6, 14.5, 17, -7),
    "T11": (23, 7, 15, 18, -10),
    "T12": (25, 8, 15.5, 19.5, -12),
    "L1": (26, 9, 16, 20, -13),
    "L2": (27, 10, 16.5, 21, -12),
    "L3": (27.5, 11, 17, 22, -7),
    "L4": (27, 11.5, 17, 23, 2),
    "L5": (25.5, 10.5, 17.5, 24, 17),
    "S1": (28, 0.8, 12.5, 25, 52),
    "S2": (25, 0.4, 8, 17, 58),
    "S3": (22, 0.4, 6.5, 14, 48),
    "S4": (19, 0.4, 5.5, 12, 32),
    "S5": (18, 2, 4.5, 10, 8),
}
BODY_HEIGHTS_MM, DISC_HEIGHTS_MM, HALF_DEPTHS_MM, HALF_WIDTHS_MM, SAGITTAL_ANGLES_DEGREES = np.array(
    list(LEVEL_DIMENSIONS.values()), np.float32
).T
BODY_ARCS_MM = np.cumsum(BODY_HEIGHTS_MM + DISC_HEIGHTS_MM) - DISC_HEIGHTS_MM - BODY_HEIGHTS_MM / 2
"""The arc length of each body's center along the spine, from the superior endplate of T10."""
T12_ARC_MM, L2_ARC_MM, S1_ARC_MM, S5_ARC_MM = (
    BODY_ARCS_MM[list(LEVEL_DIMENSIONS).index(level)] for level in ("T12", "L2", "S1", "S5")
)
FAT, MUSCLE, MARROW, CORTEX, ANNULUS, NUCLEUS, FLUID, NERVE = 640, 130, 330, 40, 75, 520, 900, 270
"""Tissue intensities."""

VOLUME_SHAPE, SLICE_SPACING_MM = (13, 300, 260), 4.0
SLICE_COUNT, ROW_COUNT, COLUMN_COUNT = VOLUME_SHAPE
MIDDLE_SLICE_INDEX = SLICE_COUNT // 2
IJK_TO_RAS = np.array(
    [[0, 0, SLICE_SPACING_MM, -SLICE_SPACING_MM * MIDDLE_SLICE_INDEX], [-1, 0, 0, 120], [0, -1, 0, 150], [0, 0, 0, 1]]
)
CENTERLINE_STEP_MM = 2
CENTERLINE_ARCS_MM = np.arange(-30, S5_ARC_MM + 60, CENTERLINE_STEP_MM, dtype=np.float32)
"""The centerline's sample positions. It extends beyond both ends of the spine, so that every pixel projects onto it."""
CENTERLINE_START = (-60.0, 140.0)
"""Row and column. T10 lies superior to the field of view."""
ANGLE_SMOOTHING_OFFSETS_MM = range(-10, 11, 5)
LATERAL_AMPLITUDE_MM, LATERAL_MM_PER_RADIAN = 3, 60
"""The sinusoidal coronal curve. Its amplitude is under one slice, so only sub-slice localization recovers it."""
MIN_COMPLETE_BODY_ROW = 8
"""A body whose center is superior to this row is truncated by the edge of the scan."""
EDGE_SHARPNESS_PER_MM = 2.5
"""An edge fades over about two pixels."""
COIL_GAINS = (0.7, 1.15)
"""At the anterior edge, and at the posterior edge, where the coil is."""
NOISE_STD = 14
"""Also the noise floor of the magnitude image in air."""


@dataclass(frozen=True)
class Phantom:
    """A synthetic scan and its ground truth."""

    volume: Volume
    centres: dict[str, Point]
    """The RAS center in mm of each complete body in view, down to S1."""


def make_phantom(seed: int = 0) -> Phantom:
    """Generate 13 sagittal slices from T11 to the sacrum, with a slight coronal curve.

    Args:
        seed: Seeds the tissue texture and the noise. The anatomy does not depend on it.
    """
    rng = np.random.default_rng(seed)
    shifted_angles = [
        np.interp(CENTERLINE_ARCS_MM + offset, BODY_ARCS_MM, SAGITTAL_ANGLES_DEGREES)
        for offset in ANGLE_SMOOTHING_OFFSETS_MM
    ]
    angles = np.radians(np.mean(shifted_angles, 0))
    centerline_rows = np.cumsum(CENTERLINE_STEP_MM * np.cos(angles)) + CENTERLINE_START[0]
    centerline_columns = np.cumsum(CENTERLINE_STEP_MM * np.sin(angles)) + CENTERLINE_START[1]
    centerline_lateral_mm = LATERAL_AMPLITUDE_MM * np.sin(CENTERLINE_ARCS_MM / LATERAL_MM_PER_RADIAN)

    arc, posterior = _compute_curvilinear_coordinates(centerline_rows, centerline_columns, angles)
    slice_lateral_mm = (np.arange(SLICE_COUNT)[:, None, None] - MIDDLE_SLICE_INDEX) * SLICE_SPACING_MM
    lateral = (slice_lateral_mm - np.interp(arc, CENTERLINE_ARCS_MM, centerline_lateral_mm)).astype(np.float32)
    image = _MrPhantomPainter(arc, posterior, lateral, rng).render()
    image *= np.linspace(*COIL_GAINS, COLUMN_COUNT, dtype=np.float32)
    image = np.hypot(image + NOISE_STD * rng.standard_normal(VOLUME_SHAPE, np.float32), NOISE_STD)

    rows, columns, lateral_mm = (
        np.interp(BODY_ARCS_MM, CENTERLINE_ARCS_MM, coordinate)
        for coordinate in (centerline_rows, centerline_columns, centerline_lateral_mm)
    )
    ras = transform_points(
        IJK_TO_RAS, np.column_stack([columns, rows, lateral_mm / SLICE_SPACING_MM + MIDDLE_SLICE_INDEX])
    )
    centers = {
        level: as_point(ras[index])
        for index, level in enumerate(LEVEL_DIMENSIONS)
        if rows[index] > MIN_COMPLETE_BODY_ROW and level in REPORTABLE_LEVELS
    }
    return Phantom(Volume(image.astype(np.int16), IJK_TO_RAS), centers)


def _compute_curvilinear_coordinates(
    centerline_rows: Array, centerline_columns: Array, angles: Array
) -> tuple[Array, Array]:
    """Return each pixel's (rows, columns) arc length and posterior offset in mm, from the nearest centerline sample."""
    rows, columns = (axis.astype(np.float32) for axis in np.ogrid[:ROW_COUNT, :COLUMN_COUNT])
    squared_row_distances = (rows[..., None] - centerline_rows.astype(np.float32)) ** 2
    squared_column_distances = (columns[..., None] - centerline_columns.astype(np.float32)) ** 2
    nearest = (squared_row_distances + squared_column_distances).argmin(-1)
    row_offsets, column_offsets = rows - centerline_rows[nearest], columns - centerline_columns[nearest]
    cos, sin = np.cos(angles[nearest]), np.sin(angles[nearest])
    arc = CENTERLINE_ARCS_MM[nearest] + row_offsets * cos + column_offsets * sin
    posterior = column_offsets * cos - row_offsets * sin
    return arc.astype(np.float32), posterior.astype(np.float32)


def compute_intersection(*signed_distances: Array) -> Array:
    """Return the signed distance of the intersection of regions, positive inside."""
    return reduce(np.minimum, signed_distances)


def _make_ellipse(*axes: tuple[Array, Array | float]) -> Array:
    """Return the approximate signed distance of an ellipse or ellipsoid, from each axis's offset and radius in mm."""
    normalized_radius = np.sqrt(sum((offset / radius) ** 2 for offset, radius in axes))
    return (1 - normalized_radius) * min(np.mean(radius) for _, radius in axes)


class _MrPhantomPainter:
    """Paints the tissues from each voxel's arc length, posterior offset and lateral offset (right positive) in mm."""

    def __init__(self, arc: Array, posterior: Array, lateral: Array, rng: np.random.Generator) -> None:
        self.arc, self.posterior, self.lateral, self.rng = arc, posterior, lateral, rng
        self.image = np.zeros(VOLUME_SHAPE, np.float32)
        self.fine_texture = self._generate_texture(3, 3)
        # The dimensions of the spine at each pixel's arc length.
        self.half_depth = np.interp(arc, BODY_ARCS_MM, HALF_DEPTHS_MM)
        self.half_width = np.interp(arc, BODY_ARCS_MM, HALF_WIDTHS_MM)
        disc_arcs = BODY_ARCS_MM + BODY_HEIGHTS_MM / 2 + DISC_HEIGHTS_MM / 2
        body_index = np.searchsorted(disc_arcs[:-1], arc)
        self.arc_from_body, self.half_height = arc - BODY_ARCS_MM[body_index], BODY_HEIGHTS_MM[body_index] / 2
        self.canal_radius = np.interp(arc, S1_ARC_MM + np.array([-30, 10, 32, 90], np.float32), [8.5, 6.5, 4, 2])
        self.posterior_from_canal = posterior - self.half_depth - self.canal_radius - 1

    def render(self) -> Array:
        """Return the (slices, rows, columns) intensities, without noise."""
        self._paint_soft_tissue()
        self._paint_spinous_processes()
        self._paint_canal()
        self._paint_bodies_and_discs()
        return self.image

    def _paint_soft_tissue(self) -> None:
        arc, posterior, lateral = self.arc, self.posterior, self.lateral
        rows, columns = np.ogrid[:ROW_COUNT, :COLUMN_COUNT]
        lumbar_concavity = 14 * np.sin(np.clip(rows / 250, 0, 1) * np.pi)
        buttocks = 34 * np.clip(rows / 150 - 1, 0, 1) ** 1.5
        patient = 212 - lumbar_concavity + buttocks - columns
        bowel = compute_intersection(4 * self._generate_texture(19, 19), -posterior - self.half_depth - 16)
        aorta_section = _make_ellipse((posterior + self.half_depth + 12, 8), (lateral + 8, 10))
        aorta = compute_intersection(aorta_section, S1_ARC_MM - 60 - arc)
        paraspinal_muscles = compute_intersection(patient - 20, posterior, S1_ARC_MM + 35 - arc)
        psoas = compute_intersection(
            np.abs(lateral) - self.half_width - 1, self.half_depth - np.abs(posterior), S1_ARC_MM - 25 - arc
        )
        self._paint(patient, FAT * (0.8 + 0.07 * self._generate_texture(6, 4)))
        self._paint(bowel, 170 + 60 * self._generate_texture(10, 10))
        self._paint(aorta, 60)
        self._paint(paraspinal_muscles, MUSCLE + 110 * np.maximum(self._generate_texture(22, 3), -0.3))
        self._paint(psoas, MUSCLE)

    def _paint_spinous_processes(self) -> None:
        arc, lateral = self.arc, self.lateral
        posterior_from_lamina = self.posterior_from_canal - self.canal_radius
        posterior_from_process = posterior_from_lamina - 18
        # The processes slope inferiorly.
        arc_from_process = self.arc_from_body - 0.35 * self.half_height - 0.12 * posterior_from_process
        processes = compute_intersection(
            _make_ellipse((posterior_from_process, 18), (arc_from_process, 0.75 * self.half_height), (lateral, 7)),
            S1_ARC_MM - 15 - arc,
        )
        sacral_crest = compute_intersection(
            _make_ellipse((posterior_from_lamina - 5, 5), (lateral, 22)), arc - S1_ARC_MM + 8, S1_ARC_MM + 75 - arc
        )
        for bone in (processes, sacral_crest):
            self._paint(bone + 1, CORTEX + 30)
            self._paint(bone - 0.6, MARROW + 20 * self.fine_texture)

    def _paint_canal(self) -> None:
        arc, posterior, lateral, radius = self.arc, self.posterior_from_canal, self.lateral, self.canal_radius
        epidural_fat = _make_ellipse((posterior, radius + 2), (lateral, radius + 5))
        sac = compute_intersection(_make_ellipse((posterior, radius), (lateral, radius + 2)), S1_ARC_MM + 30 - arc)
        # The cord tapers into the cauda equina, which lies more posteriorly.
        cord_radius = np.interp(arc, [T12_ARC_MM, L2_ARC_MM, S1_ARC_MM], [3.8, 1.8, 0.6])
        posterior_from_cord = posterior - np.interp(arc, [T12_ARC_MM, L2_ARC_MM], [0, 3.5])
        cord = compute_intersection(_make_ellipse((posterior_from_cord, cord_radius), (lateral, cord_radius + 2)), sac)
        self._paint(epidural_fat, 0.8 * FAT)
        self._paint(sac + 0.7, CORTEX + 100)  # The dura.
        self._paint(sac, FLUID)
        self._paint(cord, NERVE + 60 * (4 - cord_radius))

    def _paint_bodies_and_discs(self) -> None:
        arc = self.arc
        wall_concavity = 2.2 * np.cos(np.clip(self.arc_from_body / self.half_height, -1, 1) * np.pi / 2)
        wall_concavity = np.where(arc < S1_ARC_MM + 20, wall_concavity, 0)
        section = _make_ellipse(
            (self.posterior, self.half_depth + 1 - 0.7 * wall_concavity),
            (self.lateral, self.half_width + 1 - wall_concavity),
        )
        vertebral_column = compute_intersection(section, S5_ARC_MM + 10 - arc)
        endplate_concavity = np.where(arc < S1_ARC_MM + 5, np.clip(section / 9, 0, 1), 0)
        disc_space = np.abs(self.arc_from_body) - self.half_height + endplate_concavity
        self._paint(vertebral_column + 1.3, CORTEX)
        self._paint(compute_intersection(vertebral_column, disc_space), ANNULUS)
        self._paint(compute_intersection(vertebral_column - 4.5, disc_space - 1.6), NUCLEUS + 35 * self.fine_texture)
        self._paint(compute_intersection(vertebral_column, -disc_space - 0.4), MARROW + 16 * self.fine_texture)

    def _paint(self, signed_distance: Array, intensity: Array | float) -> None:
        opacity = sigmoid(EDGE_SHARPNESS_PER_MM * signed_distance.astype(np.float32))
        self.image += opacity * (intensity - self.image)

    def _generate_texture(self, blob_height: float, blob_width: float) -> Array:
        """Return (rows, columns) low-pass noise with unit standard deviation. Blob sizes are in pixels."""
        frequencies = np.hypot(
            np.fft.fftfreq(ROW_COUNT)[:, None] * blob_height, np.fft.rfftfreq(COLUMN_COUNT) * blob_width
        )
        spectrum = np.fft.rfft2(self.rng.standard_normal((ROW_COUNT, COLUMN_COUNT))) * np.exp(-8 * frequencies**2)
        texture = np.fft.irfft2(spectrum, (ROW_COUNT, COLUMN_COUNT))
        return (texture / texture.std()).astype(np.float32)
