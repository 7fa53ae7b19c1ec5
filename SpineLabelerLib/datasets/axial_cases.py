"""Labeled axial CT slices: single slices with a bounding box, and slices extracted from CT volumes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.axial.slices import AxialSlice
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX, get_region

TYPICAL_BODY_SIZES_MM = {
    "C2": (20, 15),
    "C7": (26, 17),
    "T1": (29, 18),
    "T4": (28, 23),
    "T8": (31, 28),
    "T12": (39, 30),
    "L3": (44, 34),
    "L5": (49, 34),
    "S1": (48, 30),
    "S2": (38, 20),
}
"""Width and depth, for bodies that have a center but neither a box nor a mask."""
SIZE_SUBSTITUTE_LEVELS = {None: "T10", "T13": "T12", "L6": "L5"}
"""The level whose typical size is used for an unnamed or supernumerary vertebra."""
MIN_EMPTY_SLICE_DISTANCES_MM = {"C1": 25.0, "C2": 45.0, "S2": 110.0}
"""A slice farther than this beyond the end vertebra of the spine contains no vertebra."""
MAX_BODY_SLICE_OFFSET = 0.25
"""In level heights from a body's center. Slices within this offset cross the body without touching an endplate."""
MIN_VOLUME_WIDTH_MM = 60
"""A volume that is narrower from left to right is a sagittal slab, whose axial slices are only strips."""
EMPTY_SLICE_STRIDE = 2
"""Slices without a vertebra are numerous and similar, so they are subsampled."""
MIN_TISSUE_HU, MIN_TISSUE_FRACTION = -300, 0.01
"""A slice with a smaller fraction of tissue pixels lies outside the patient."""


@dataclass(frozen=True, eq=False)
class AxialCase:
    """One axial slice and the ground truth of its vertebral body."""

    case: Case
    scan: AxialSlice
    center: Array | None
    """(3,) RAS center of the body in mm; None on a slice without a vertebra."""
    size_mm: tuple[float, float] = (0, 0)
    """Width and depth of the body."""
    region: str | None = None
    from_volume: bool = True
    """False for a slice that was distributed as a single image."""


def is_ct(case: Case) -> bool:
    """Return whether the metadata of `case` allows its scan to be a CT in Hounsfield units."""
    return case.scan is not None and case.modality in (None, "CT") and case.hounsfield is not False


def iter_axial_cases(cases: Sequence[Case], max_offset: float = MAX_BODY_SLICE_OFFSET) -> Iterator[AxialCase]:
    """Yield the labeled axial slices of every CT in `cases`.

    A volume yields the slices within `max_offset` level heights of a body's center, and some without a vertebra.
    """
    for case in filter(is_ct, cases):
        assert case.scan
        volume = read_scan(case.scan).standardize_axes()
        if box := case.body_box:
            yield AxialCase(
                case,
                AxialSlice.from_volume_slice(volume, 0),
                box.center_ras,
                box.size_mm,
                box.region,
                from_volume=False,
            )
        elif volume.is_hounsfield and volume.extent[0] > MIN_VOLUME_WIDTH_MM:
            yield from iter_volume_slices(case, volume, max_offset)


def iter_volume_slices(case: Case, volume: Volume, max_offset: float) -> Iterator[AxialCase]:
    """Yield the slices of `volume` that cross a labeled body, and a subsample of those without a vertebra.

    Args:
        case: The labels of `volume`.
        volume: A standardized volume, whose slices run from superior to inferior.
        max_offset: Maximum distance from a slice to a body's center, in level heights.
    """
    if case.has_no_spine:
        for k in range(0, len(volume.voxels), EMPTY_SLICE_STRIDE):
            yield AxialCase(case, AxialSlice.from_volume_slice(volume, k), None)
    if not case.names:
        return
    body_i, body_j, body_k = volume.to_ijk(case.ras).T
    thickness_mm = volume.spacing[2]
    max_offsets_mm = np.maximum(max_offset * compute_level_heights(case.ras), thickness_mm / 2)
    mask = read_scan(case.mask).standardize_axes() if case.mask else None
    sizes_mm = [_estimate_body_size(level, ras, mask) for level, ras in zip(case.names, case.ras, strict=True)]
    for k, pixels in enumerate(volume.voxels):
        body_index = int(np.abs(k - body_k).argmin())
        level, inferior_offset_mm = case.names[body_index], (k - body_k[body_index]) * thickness_mm
        if abs(inferior_offset_mm) <= max_offsets_mm[body_index]:
            center = volume.to_ras([np.interp(k, body_k, body_i), np.interp(k, body_k, body_j), k])
            yield AxialCase(
                case, AxialSlice.from_volume_slice(volume, k), center, sizes_mm[body_index], level and get_region(level)
            )
        elif k % EMPTY_SLICE_STRIDE == 0 and _is_beyond_spine(level, inferior_offset_mm) and _has_tissue(pixels):
            yield AxialCase(case, AxialSlice.from_volume_slice(volume, k), None)


def _is_beyond_spine(nearest_level: str | None, inferior_offset_mm: float) -> bool:
    outward_mm = inferior_offset_mm if nearest_level == "S2" else -inferior_offset_mm
    return nearest_level in MIN_EMPTY_SLICE_DISTANCES_MM and outward_mm > MIN_EMPTY_SLICE_DISTANCES_MM[nearest_level]


def _has_tissue(pixels: Array) -> bool:
    return bool(np.mean(pixels > MIN_TISSUE_HU) > MIN_TISSUE_FRACTION)


def _estimate_body_size(level: str | None, center_ras: Array, mask: Volume | None) -> tuple[float, float]:
    """Return the width and depth of a body in mm, from `mask` if possible and otherwise typical for `level`.

    The width is that of the mask through the center; the depth is twice the distance to its anterior surface.
    Cervical and sacral masks are not used, because there the line through the center crosses other parts of the bone.
    """
    if mask is not None and level and get_region(level) in ("thoracic", "lumbar"):
        i, j, k = np.rint(mask.to_ijk(center_ras)).astype(int).clip(0, np.array(mask.voxels.shape[::-1]) - 1)
        if label_value := mask.voxels[k, j, i]:
            section = mask.voxels[k] == label_value
            return section[j].sum() * mask.spacing[0], (2 * section[:j, i].sum() + 1) * mask.spacing[1]
    level_index = LEVEL_INDEX[SIZE_SUBSTITUTE_LEVELS.get(level) or str(level)]
    table_indices = [LEVEL_INDEX[table_level] for table_level in TYPICAL_BODY_SIZES_MM]
    widths, depths = np.transpose(list(TYPICAL_BODY_SIZES_MM.values()))
    return float(np.interp(level_index, table_indices, widths)), float(np.interp(level_index, table_indices, depths))
