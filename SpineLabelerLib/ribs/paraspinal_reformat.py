"""Resample both paraspinal regions along the vertebrae's own axes, which straightens a curved or rotated spine.

Lengths are *adult-equivalent millimeters*: scan millimeters divided by the patient's scale, so that a child's ribs
measure the same as an adult's.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from SpineLabelerLib.geometry.arrays import (
    EPSILON,
    Array,
    compute_level_heights,
    compute_segment_lengths,
    fit_local_linear,
    normalize_vectors,
)
from SpineLabelerLib.geometry.orientations import RIGHT
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.system.threads import apply_in_chunks

PARASPINAL_PIXEL_MM = 2.5
"""In the inferior and posterior directions. The thinnest twelfth rib is two pixels wide."""
LATERAL_STEP_MM = 3.0
LATERAL_OFFSETS_MM = np.arange(27, 67, LATERAL_STEP_MM)
"""Distances from the midline: from beside the pedicle to well beyond the longest transverse process."""
POSTERIOR_OFFSETS_MM = np.arange(-15, 76, PARASPINAL_PIXEL_MM)
"""Relative to the body centers. The first rib curves anteriorly, and the lower ribs extend far posteriorly."""
SUPERIOR_MARGIN_MM, INFERIOR_MARGIN_MM = 25, 45
"""Beyond the first and last bodies. Ribs slope inferiorly."""
LEVEL_HEIGHT_KNOTS_MM = {"C3": 17, "T1": 19, "T6": 24, "T12": 30, "L3": 35}
PATIENT_SCALE_RANGE = (0.35, 1.15)
"""From an infant to a tall adult."""
AXES_SMOOTHING_MM = 45
"""Bandwidth for smoothing the axes, because an abrupt change would make the ribs discontinuous further laterally."""
CORONAL_SLOPE_FRACTIONS, MIN_CORONAL_SINE = np.array([1, 0.5, 0]), 0.15
"""If the sine of the spine's coronal angle exceeds the minimum, the bodies may be tilted with it or translated
laterally, so these fractions of the tilt are compared."""
ARCH_INFERIOR_OFFSETS_MM, ARCH_RADII_MM = np.arange(-12, 13, 6), np.arange(18, 50, 4)
ARCH_ANGLES = np.radians(np.arange(-100, 101, 4))
"""The vertebral arch is sampled in cylindrical coordinates around the body's center, to estimate the axial rotation.
Angles are measured from the posterior direction."""
MIRRORED_ANGLE_COUNT = 15
"""Angles compared on each side: 60 degrees. This leaves 40 degrees for rotation by scoliosis or patient positioning."""
ARCH_WINDOW_HU = (100, 400)
"""Excludes soft tissue, and gives dense bone or metal no more weight than other bone."""
AVERAGING_WIDTH_MM = 1.7
"""Voxels within this distance of each other are averaged to reduce noise."""
AVERAGING_TAPS = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
"""Four corners that span a cube. Using all eight would take twice as long."""
SAMPLING_MEMORY_FACTOR = 6
"""Approximate number of temporary values per output value."""
PADDING_HU = -1000
"""Lower than any tissue: the air around the patient, or the padding around the field of view."""


@dataclass(frozen=True, eq=False)
class ParaspinalReformat:
    """The straightened regions on both sides of the spine."""

    values_hu: Array
    """(lateral steps, sides, rows, posterior steps). The right side is first, and rows increase inferiorly."""
    in_scan: Array
    """Same shape as `values_hu`. False outside the scan."""
    body_rows: Array
    """(bodies,) row of each body's center."""


def reformat_paraspinal_region(vertebral_column: Column, volume: Volume) -> ParaspinalReformat:
    """Resample `volume` beside `vertebral_column`, which must have at least two bodies."""
    scale = estimate_patient_scale(vertebral_column)
    arc_lengths = np.append(0, compute_segment_lengths(vertebral_column.ras).cumsum()) / scale
    rows = np.arange(-SUPERIOR_MARGIN_MM, arc_lengths[-1] + INFERIOR_MARGIN_MM, PARASPINAL_PIXEL_MM)
    inferior, posterior, right = _estimate_vertebral_axes(vertebral_column, arc_lengths, volume, scale)

    def interpolate_at_rows(vectors: Array) -> Array:
        return np.column_stack([np.interp(rows, arc_lengths, component) for component in vectors.T])

    distance_beyond_ends = rows - rows.clip(0, arc_lengths[-1])
    extrapolation = scale * distance_beyond_ends[:, None] * interpolate_at_rows(inferior)
    centerline = interpolate_at_rows(vertebral_column.ras) + extrapolation
    lateral_offsets = LATERAL_OFFSETS_MM[:, None] * [1, -1]
    to_index = np.linalg.inv(volume.ijk_to_ras[:3, :3]).T * scale
    # (rows, posterior steps, 3).
    midline_ijk = (
        volume.to_ijk(centerline)[:, None]
        + (interpolate_at_rows(posterior) @ to_index)[:, None] * POSTERIOR_OFFSETS_MM[:, None]
    )
    # (lateral steps, sides, rows, 3).
    lateral_ijk = (interpolate_at_rows(right) @ to_index) * lateral_offsets[..., None, None]
    midline_ijk, lateral_ijk = midline_ijk.astype(np.float32), lateral_ijk.astype(np.float32)
    values_hu = np.empty((*lateral_offsets.shape, len(rows), len(POSTERIOR_OFFSETS_MM)), np.float32)
    in_scan = np.empty(values_hu.shape, bool)

    def process_chunk(chunk: slice) -> None:
        kji = [midline_ijk[chunk, :, axis] + lateral_ijk[:, :, chunk, axis, None] for axis in (2, 1, 0)]
        values_hu[:, :, chunk], in_scan[:, :, chunk] = _sample_averaged(volume, kji, AVERAGING_WIDTH_MM * scale)

    apply_in_chunks(process_chunk, len(rows), SAMPLING_MEMORY_FACTOR * values_hu[:, :, 0].size)
    return ParaspinalReformat(
        values_hu, in_scan, np.rint((arc_lengths + SUPERIOR_MARGIN_MM) / PARASPINAL_PIXEL_MM).astype(int)
    )


def estimate_patient_scale(vertebral_column: Column) -> float:
    """Return the median ratio of the level heights to an average adult's, using each body's predicted level."""
    levels = [LEVEL_INDEX[name] for name in LEVEL_HEIGHT_KNOTS_MM]
    adult_heights = np.interp(vertebral_column.evidence.argmax(1), levels, list(LEVEL_HEIGHT_KNOTS_MM.values()))
    return float(np.clip(np.median(compute_level_heights(vertebral_column.ras) / adult_heights), *PATIENT_SCALE_RANGE))


def _estimate_vertebral_axes(
    vertebral_column: Column, arc_lengths: Array, volume: Volume, scale: float
) -> tuple[Array, Array, Array]:
    """Return the (bodies, 3) inferior, posterior and right unit vectors that maximize the symmetry of the arches."""
    uniform_weights, right = np.ones(len(vertebral_column)), vertebral_column.axes[RIGHT]
    tangents = normalize_vectors(
        np.column_stack(
            [
                fit_local_linear(arc_lengths, axis, uniform_weights, AXES_SMOOTHING_MM)[1]
                for axis in vertebral_column.ras.T
            ]
        )
    )
    coronal_sines = tangents @ right
    fractions = (
        CORONAL_SLOPE_FRACTIONS if np.abs(coronal_sines).max() > MIN_CORONAL_SINE else CORONAL_SLOPE_FRACTIONS[:1]
    )
    # (fractions, bodies, 3).
    inferior_axes = normalize_vectors(tangents - np.multiply.outer(np.outer(1 - fractions, coronal_sines), right))
    posterior_axes = normalize_vectors(np.cross(inferior_axes, right))[..., None, :]
    right_axes = np.cross(posterior_axes, inferior_axes[..., None, :])
    radial_axes = posterior_axes * np.cos(ARCH_ANGLES)[:, None] + right_axes * np.sin(ARCH_ANGLES)[:, None]

    kernel = np.exp(-0.5 * ((arc_lengths - arc_lengths[:, None]) / AXES_SMOOTHING_MM) ** 2)
    arches = [
        _sample_arches(vertebral_column.ras, scale * tangents, scale * directions, volume) for directions in radial_axes
    ]
    # (fractions, bodies, rotations).
    scores = kernel @ np.array([_compute_arch_symmetries(fraction_arches) for fraction_arches in arches])
    best_fraction = scores.max(2).sum(1).argmax()
    posterior = radial_axes[
        best_fraction, range(len(vertebral_column)), scores[best_fraction].argmax(1) + MIRRORED_ANGLE_COUNT
    ]
    return inferior_axes[best_fraction], posterior, np.cross(posterior, inferior_axes[best_fraction])


def _sample_arches(centers: Array, inferior_axes: Array, radial_axes: Array, volume: Volume) -> Array:
    """Return each arch in cylindrical coordinates, with shape (bodies, heights, radii, angles).

    `inferior_axes` is (bodies, 3) and `radial_axes` is (bodies, angles, 3). Each vector is one adult-equivalent
    millimeter long.
    """
    axis_points = centers[:, None] + ARCH_INFERIOR_OFFSETS_MM[:, None] * inferior_axes[:, None]  # (bodies, heights, 3)
    ijk = volume.to_ijk(axis_points[:, :, None, None] + ARCH_RADII_MM[:, None, None] * radial_axes[:, None, None])
    values_hu, _ = _sample_averaged(volume, [ijk[..., axis] for axis in (2, 1, 0)], AVERAGING_WIDTH_MM)
    return values_hu.clip(*ARCH_WINDOW_HU)


def _compute_arch_symmetries(arches: Array) -> Array:
    """Return the (bodies, rotations) correlation of each arch with its mirror image about each admissible angle."""
    # (bodies, heights, radii, rotations, angles).
    sectors = sliding_window_view(arches, 2 * MIRRORED_ANGLE_COUNT + 1, axis=-1)
    sectors = sectors - sectors.mean(-1, keepdims=True)
    return (sectors * sectors[..., ::-1]).sum((1, 2, 4)) / np.maximum((sectors * sectors).sum((1, 2, 4)), EPSILON)


def _sample_averaged(volume: Volume, kji: list[Array], averaging_width_mm: float) -> tuple[Array, Array]:
    """Return the mean of a few voxels around each fractional index in `kji`, and a mask of those inside the scan."""
    shape = np.array(volume.voxels.shape)
    spans = np.minimum((averaging_width_mm / volume.spacing[::-1]).astype(int), shape - 1)
    in_scan = np.ones(kji[0].shape, bool)
    start_indices = []
    for index, span, length in zip(kji, spans.tolist(), shape.tolist(), strict=True):
        in_scan &= (index >= -0.5) & (index <= length - 0.5)
        start_indices.append((index + (1 - span) / 2).clip(0, length - 1 - span).astype(np.intp))
    taps = {tuple(tap) for tap in (AVERAGING_TAPS * spans).tolist()}
    total = np.zeros(in_scan.shape, np.float32)
    for k, j, i in taps:
        total += volume.voxels[k:, j:, i:][tuple(start_indices)]
    total /= len(taps)
    in_scan &= total > PADDING_HU
    return np.where(in_scan, total, np.float32(PADDING_HU)), in_scan
