"""Recognize CT by its voxel values, because most files do not state their modality."""

import numpy as np

from SpineLabelerLib.geometry.arrays import Array

FAT_OR_AIR_RANGE_HU = (-np.inf, -60)
BELOW_WATER_RANGE_HU = (-40, -5)
"""Contains little tissue in CT, but contains the noise around zero of a filtered or resampled MR image."""
ORGAN_RANGE_HU = (10, 250)
"""Muscle, organs with or without contrast agent, and trabecular bone."""
MIN_VOXEL_FRACTION = 0.005
"""A smaller fraction of the voxels is treated as outliers."""
MIN_ORGAN_FRACTION = 0.3
"""In CT, at least this fraction of the voxels denser than water is in the organ range. Most MR values are far
higher."""

KNOWN_OFFSETS = (1024, 32768)
"""What scanners add to avoid negative values, and what converters add to store signed values as unsigned."""
MIN_VALID_HU = -1024
"""Lower values are padding outside the reconstruction circle."""
SOFT_TISSUE_RANGE_HU = (-200, 200)
AIR_TO_FAT_RANGE_HU = (-600, -200)
BONE_RANGE_HU = (200, np.inf)
# MR has an arbitrary scale, so its fat or muscle can lie near 1024. These thresholds, chosen on the training scans,
# exclude it: relative to its soft tissue, CT has almost no voxels between air and fat, and some bone.
MIN_SOFT_TISSUE_FRACTION = 0.05
MAX_AIR_TO_FAT_RATIO = 0.3
BONE_RATIO_RANGE = (0.01, 0.4)


def is_hounsfield_sample(sample: Array) -> bool:
    """Return whether the voxel `sample` has air or fat below zero, and soft tissue slightly above zero."""
    has_fat_or_air = (
        _compute_fraction_in_range(sample, FAT_OR_AIR_RANGE_HU)
        > _compute_fraction_in_range(sample, BELOW_WATER_RANGE_HU) + MIN_VOXEL_FRACTION
    )
    dense_fraction = float(np.mean(sample > ORGAN_RANGE_HU[0]))
    return (
        has_fat_or_air
        and _compute_fraction_in_range(sample, ORGAN_RANGE_HU)
        > MIN_ORGAN_FRACTION * dense_fraction + MIN_VOXEL_FRACTION
    )


def detect_ct_offset(sample: Array) -> int:
    """Return the known offset whose subtraction turns the voxel `sample` into Hounsfield units, or 0 if none does."""
    for offset in KNOWN_OFFSETS:
        soft_tissue_fraction = _compute_fraction_in_range(sample, SOFT_TISSUE_RANGE_HU, offset)
        if (
            soft_tissue_fraction > MIN_SOFT_TISSUE_FRACTION
            and _compute_fraction_in_range(sample, AIR_TO_FAT_RANGE_HU, offset) / soft_tissue_fraction
            < MAX_AIR_TO_FAT_RATIO
            and BONE_RATIO_RANGE[0]
            < _compute_fraction_in_range(sample, BONE_RANGE_HU, offset) / soft_tissue_fraction
            < BONE_RATIO_RANGE[1]
            and is_hounsfield_sample(subtract_ct_offset(sample, offset))
        ):
            return offset
    return 0


def subtract_ct_offset(voxels: Array, offset: int) -> Array:
    """Return a copy of `voxels` minus `offset`, with padding set to air.

    Integer input gives int16, and other input float32.
    """
    is_integer = voxels.dtype.kind in "iu"
    result = np.empty(voxels.shape, np.int16 if is_integer else np.float32)
    for k, plane in enumerate(voxels):  # slice by slice, to avoid a temporary volume
        result[k] = np.clip(plane.astype(np.float32) - offset, MIN_VALID_HU, np.iinfo(np.int16).max)
    return result


def _compute_fraction_in_range(sample: Array, value_range: tuple[float, float], offset: int = 0) -> float:
    low, high = value_range
    return float(np.mean((sample > low + offset) & (sample < high + offset)))
