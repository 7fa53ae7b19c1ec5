"""Perturb a labeled scan to test robustness: cropping, tilt, noise, thick slices, scale, scoliosis, a wrong header."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights, transform_points
from SpineLabelerLib.geometry.volume import Volume

PerturbedCase = tuple[Volume, Case] | None
"""The modified scan and its labels; None if the perturbation does not apply to the scan."""
Perturbation = Callable[[Volume, Case, float], PerturbedCase]
"""Takes a scan, its labels and a magnitude."""

LEVELS_NEAR_LANDMARK = {"C1", "C2", "C3", "C7", "T1", "T2", "L5", "L6", "S1"}
"""A field of view that includes one of these may also show a landmark."""
LEVELS_NEAR_FIRST_RIB = {"C7", "T1", "T2"}
MIN_CROPPED_BODY_COUNT = 3
POSTERIOR_WALL_OFFSET = 0.5
"""From a body's center, in level heights."""
REFERENCE_HU, REFERENCE_PERCENTILE = 1000, 99
"""The intensity that noise is relative to: cortical bone on CT, and otherwise this percentile of the scan."""
MIN_SCOLIOSIS_WIDTH_MM = 40
"""A narrower scan contains only the bodies, so there is no lateral anatomy to shift into view."""
SCOLIOSIS_WAVELENGTH_MM = 300.0
"""Both curves of an S-shaped scoliosis, of about five levels each."""


def crop_landmarks(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Crop to the longest sequence of labeled bodies that excludes C2, the sacrum and, on CT, the first rib."""
    excluded_levels = LEVELS_NEAR_LANDMARK if volume.is_hounsfield else LEVELS_NEAR_LANDMARK - LEVELS_NEAR_FIRST_RIB
    allowed_indices = [index for index, level in enumerate(case.names) if level and level not in excluded_levels]
    sequence_starts = np.flatnonzero(np.diff(allowed_indices) > 1) + 1
    indices = max(np.split(allowed_indices, sequence_starts), key=len)
    if len(indices) < MIN_CROPPED_BODY_COUNT:
        return None
    volume = volume.standardize_axes()
    end_indices = indices[[0, -1]]
    end_slices = volume.to_ijk(case.ras[end_indices])[:, 2]
    disc_offsets = compute_level_heights(case.ras)[end_indices] / 2 / volume.spacing[2] * [-1, 1]
    first_slice, last_slice = np.rint(end_slices + disc_offsets).astype(int).clip(0)
    cropped = replace(volume.extract_slice(first_slice), voxels=volume.voxels[first_slice : last_slice + 1])
    return cropped, replace(case, names=tuple(case.names[index] for index in indices), ras=case.ras[indices])


def crop_arches(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Crop a CT volume at the posterior wall of the most posterior body, as in a cardiac scan."""
    volume = volume.standardize_axes()
    if not volume.is_hounsfield or min(volume.voxels.shape) == 1:
        return None
    wall_rows = (
        volume.to_ijk(case.ras)[:, 1] + POSTERIOR_WALL_OFFSET * compute_level_heights(case.ras) / volume.spacing[1]
    )
    return replace(volume, voxels=volume.voxels[:, : round(wall_rows.max()) + 1]), case


def _apply_affine(volume: Volume, case: Case, matrix: Array) -> PerturbedCase:
    return replace(volume, ijk_to_ras=matrix @ volume.ijk_to_ras), replace(case, ras=transform_points(matrix, case.ras))


def apply_tilt(volume: Volume, case: Case, angle_degrees: float) -> PerturbedCase:
    """Rotate the scan in the sagittal plane: anteriorly for half of the subjects, and posteriorly for the others."""
    angle = np.radians(angle_degrees) * (1 if case.get_fold_index(2) else -1)
    matrix = np.eye(4)
    matrix[1:3, 1:3] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return _apply_affine(volume, case, matrix)


def rotate_header(volume: Volume, rotation: Array) -> Volume:
    """Return the same voxels with a header whose directions are wrong by the (3, 3) `rotation`."""
    return replace(volume, ijk_to_ras=np.vstack([rotation @ volume.ijk_to_ras[:3], [0, 0, 0, 1]]))


def apply_scale(volume: Volume, case: Case, factor: float) -> PerturbedCase:
    """Scale the scan, to simulate a child or a wrong pixel spacing. The scoring tolerances are scaled with it."""
    return _apply_affine(volume, replace(case, scale=factor), np.diag([factor, factor, factor, 1]))


def add_noise(volume: Volume, case: Case, relative_std: float) -> PerturbedCase:
    """Add Gaussian noise whose standard deviation is `relative_std` times the intensity of bright tissue."""
    reference = REFERENCE_HU if volume.is_hounsfield else np.percentile(volume.voxels, REFERENCE_PERCENTILE)
    noise = np.random.default_rng(case.short_seed).standard_normal(volume.voxels.shape, np.float32)
    voxels = volume.voxels + np.float32(relative_std * reference) * noise
    return replace(volume, voxels=voxels if volume.is_hounsfield else np.abs(voxels)), case


def simulate_thick_slices(volume: Volume, case: Case, thickness_mm: float) -> PerturbedCase:
    """Average adjacent axial slices to a thickness of about `thickness_mm`."""
    return average_slices(volume.standardize_axes(), 0, thickness_mm), case


def average_slices(volume: Volume, axis: int, thickness_mm: float) -> Volume:
    """Return `volume` with the planes along the array `axis` averaged to a thickness of about `thickness_mm`."""
    ijk_axis = 2 - axis
    factor = round(thickness_mm / volume.spacing[ijk_axis])
    if factor < 2:
        return volume
    planes = np.moveaxis(volume.voxels, axis, 0)
    slice_count = len(planes) // factor
    slabs = planes[: slice_count * factor].reshape(slice_count, factor, *planes.shape[1:])
    new_to_old_ijk = np.eye(4)
    new_to_old_ijk[ijk_axis, [ijk_axis, 3]] = factor, (factor - 1) / 2
    return Volume(np.moveaxis(slabs.mean(1, dtype=np.float32), 0, axis), volume.ijk_to_ras @ new_to_old_ijk)


def simulate_scoliosis(volume: Volume, case: Case, cobb_degrees: float) -> PerturbedCase:
    """Apply an S-shaped coronal curve with a Cobb angle of `cobb_degrees`. The spine may leave a narrow stack."""
    volume = volume.standardize_axes()
    if volume.extent[0] < MIN_SCOLIOSIS_WIDTH_MM:
        return None
    mm_per_radian = SCOLIOSIS_WAVELENGTH_MM / (2 * np.pi)
    amplitude_mm = np.tan(np.radians(cobb_degrees / 2)) * mm_per_radian  # The steepest slope is half the Cobb angle.
    ijk = volume.to_ijk(case.ras)

    def compute_column_shifts(slice_indices: Array) -> Array:
        inferior_offsets_mm = (slice_indices - ijk[:, 2].mean()) * volume.spacing[2]
        return amplitude_mm * np.sin(inferior_offsets_mm / mm_per_radian) / volume.spacing[0]

    plane_shifts = zip(volume.voxels, compute_column_shifts(np.arange(len(volume.voxels))), strict=True)
    voxels = np.array([ndimage.shift(plane, (0, shift), order=1, mode="nearest") for plane, shift in plane_shifts])
    ijk[:, 0] += compute_column_shifts(ijk[:, 2])
    return replace(volume, voxels=voxels), replace(case, ras=volume.to_ras(ijk))


PERTURBATIONS: dict[str, tuple[Perturbation, tuple[float, ...]]] = {
    "anchors hidden": (crop_landmarks, (1,)),
    "arches hidden": (crop_arches, (1,)),
    "tilt (degrees)": (apply_tilt, (15, 30, 45)),
    "noise (share of bright tissue)": (add_noise, (0.05, 0.1, 0.2)),
    "slice thickness (mm)": (simulate_thick_slices, (3, 5, 8)),
    "scale": (apply_scale, (0.35, 0.6, 1.5, 2.5)),
    "scoliosis (Cobb degrees)": (simulate_scoliosis, (20, 40, 60)),
}
"""Each perturbation and its magnitudes, keyed by the name of the report's row."""
