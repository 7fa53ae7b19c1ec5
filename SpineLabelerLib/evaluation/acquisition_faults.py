"""Perturbations that damage a scan without changing its anatomy. Any finding that they add is false."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.perturbations import Perturbation, PerturbedCase, average_slices
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights, transform_points
from SpineLabelerLib.geometry.volume import Volume

MAX_CUT_OFFSET = 0.3
"""A fault lies up to this many level heights superior to the center of a body."""
CIRCLE_RADIUS_MM = 120.0
CT_PADDING_VALUES = (-3024, -1024, 0)


def _choose_position(case: Case) -> tuple[Array, float, np.random.Generator]:
    """Return a RAS point in one of the superior bodies, its level height, and the generator that chose it."""
    rng = np.random.default_rng(case.short_seed)
    index = rng.integers(len(case.ras) // 2 + 1)
    level_height = float(compute_level_heights(case.ras)[index])
    return case.ras[index] + [0, 0, rng.uniform(0, MAX_CUT_OFFSET) * level_height], level_height, rng


def _choose_slices(volume: Volume, case: Case, length_levels: float) -> slice:
    """Return a range of axial slices of the standardized `volume` that has an acquired slice on each side."""
    point, level_height, _ = _choose_position(case)
    count = max(1, round(length_levels * level_height / volume.spacing[2]))
    start = int(np.clip(round(volume.to_ijk(point)[2] - count / 2), 1, len(volume.voxels) - count - 1))
    return slice(start, start + count)


def _fill_with_padding(volume: Volume, case: Case, is_padding: Array, rng: np.random.Generator) -> PerturbedCase:
    """Set the voxels of the mask `is_padding` to a constant, and drop the labels that it covers."""
    is_padding = np.broadcast_to(is_padding, volume.voxels.shape)
    value = rng.choice(CT_PADDING_VALUES if volume.is_hounsfield else (0, volume.voxels.max()))
    indices = np.rint(volume.to_ijk(case.ras)[:, ::-1]).astype(int).clip(0, np.array(is_padding.shape) - 1)
    kept_indices = np.flatnonzero(~is_padding[tuple(indices.T)])
    kept_case = replace(case, names=tuple(case.names[index] for index in kept_indices), ras=case.ras[kept_indices])
    return replace(volume, voxels=np.where(is_padding, np.float32(value), volume.voxels)), kept_case


def pad_superior_slices(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Replace the slices superior to a point inside a body by a constant."""
    volume, (point, _, rng) = volume.standardize_axes(), _choose_position(case)
    is_padding = np.arange(len(volume.voxels)) < volume.to_ijk(point)[2]
    return _fill_with_padding(volume, case, is_padding[:, None, None], rng)


def pad_outside_circle(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Replace everything outside a sagittal circle, whose edge crosses a body obliquely, by a constant."""
    volume, (point, _, rng) = volume.standardize_axes(), _choose_position(case)
    angle = rng.uniform(-np.pi / 4, np.pi / 4)
    _, center_j, center_k = volume.to_ijk(point - CIRCLE_RADIUS_MM * np.array([0, np.sin(angle), np.cos(angle)]))
    k, j, _ = np.ogrid[tuple(map(slice, volume.voxels.shape))]
    distances_mm = np.hypot((k - center_k) * volume.spacing[2], (j - center_j) * volume.spacing[1])
    return _fill_with_padding(volume, case, distances_mm > CIRCLE_RADIUS_MM, rng)


def interpolate_gap(volume: Volume, case: Case, length_levels: float) -> PerturbedCase:
    """Replace axial slices by a linear interpolation between their neighbors, as a converter fills a gap."""
    volume = volume.standardize_axes()
    gap, voxels = _choose_slices(volume, case, length_levels), volume.voxels.astype(np.float32)
    voxels[gap] = np.linspace(voxels[gap.start - 1], voxels[gap.stop], gap.stop - gap.start + 2)[1:-1].round()
    return replace(volume, voxels=voxels), case


def drop_slices(volume: Volume, case: Case, length_levels: float) -> PerturbedCase:
    """Remove axial slices and close the gap, as a converter does that assumes an even spacing."""
    volume = volume.standardize_axes()
    gap, ijk = _choose_slices(volume, case, length_levels), volume.to_ijk(case.ras)
    ijk[:, 2] -= np.clip(ijk[:, 2] - gap.start, 0, gap.stop - gap.start)
    return replace(volume, voxels=np.delete(volume.voxels, gap, 0)), replace(case, ras=volume.to_ras(ijk))


def extract_parasagittal_slice(volume: Volume, case: Case, offset_levels: float) -> PerturbedCase:
    """Keep one sagittal slice, `offset_levels` level heights beside the spine's median position."""
    volume = volume.standardize_axes()
    offset_mm = offset_levels * np.median(compute_level_heights(case.ras)) * (1 if case.get_fold_index(2) else -1)
    index = round(np.median(volume.to_ijk(case.ras)[:, 0]) + offset_mm / volume.spacing[0])
    if not 0 <= index < volume.voxels.shape[2]:
        return None
    matrix = volume.ijk_to_ras.copy()
    matrix[:3, 3] = volume.to_ras([index, 0, 0])
    return replace(volume, voxels=volume.voxels[..., index : index + 1], ijk_to_ras=matrix), case


def simulate_thick_coronal_slices(volume: Volume, case: Case, thickness_mm: float) -> PerturbedCase:
    return average_slices(volume.standardize_axes(), 1, thickness_mm), case


def apply_sliding_maximum(volume: Volume, case: Case, thickness_mm: float) -> PerturbedCase:
    """Replace each axial slice of a CT by the maximum intensity projection of the slab around it."""
    volume = volume.standardize_axes()
    slice_count = max(2, round(thickness_mm / volume.spacing[2]))
    voxels = ndimage.maximum_filter1d(volume.voxels, slice_count, axis=0)
    return (replace(volume, voxels=voxels), case) if volume.is_hounsfield else None


def miscalibrate(volume: Volume, case: Case, water_hu: float) -> PerturbedCase:
    """Rescale a CT so that air keeps its value and water has the value `water_hu`."""
    voxels = (volume.voxels + np.float32(1000)) * np.float32(1 + water_hu / 1000) - 1000
    return (replace(volume, voxels=voxels), case) if volume.is_hounsfield else None


def scale_slice_spacing(volume: Volume, case: Case, factor: float) -> PerturbedCase:
    """Multiply the superior coordinate by `factor`, as when overlapping slices are stacked by their thickness."""
    matrix = np.diag([1, 1, factor, 1])
    return replace(volume, ijk_to_ras=matrix @ volume.ijk_to_ras), replace(case, ras=transform_points(matrix, case.ras))


def add_motion_ghost(volume: Volume, case: Case, shift_mm: float) -> PerturbedCase:
    """Blend the scan with a copy that is displaced superiorly and anteriorly, as if the patient had moved."""
    volume = volume.standardize_axes()
    shifts = np.ceil(shift_mm / np.sqrt(2) / volume.spacing[:0:-1]).astype(int)
    ghost = np.roll(volume.voxels, -shifts, (0, 1))
    return replace(volume, voxels=np.float32(0.6) * volume.voxels + np.float32(0.4) * ghost), case


ACQUISITION_FAULTS: dict[str, tuple[Perturbation, float]] = {
    "padding": (pad_superior_slices, 0),
    "circular field of view": (pad_outside_circle, 0),
    "interpolated gap": (interpolate_gap, 0.4),
    "dropped slices": (drop_slices, 0.25),
    "parasagittal slice": (extract_parasagittal_slice, 0.4),
    "thick coronal slices": (simulate_thick_coronal_slices, 8),
    "maximum intensity projection": (apply_sliding_maximum, 8),
    "miscalibration": (miscalibrate, -100),
    "wrong slice spacing": (scale_slice_spacing, 0.5),
    "motion (held out)": (add_motion_ghost, 4),
}
"""Each fault and its magnitude, by the name of the report's row. No rule or threshold was chosen with the last."""
