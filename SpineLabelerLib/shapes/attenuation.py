"""Measure the mean attenuation of a vertebral body's trabecular bone, in Hounsfield units."""

from dataclasses import dataclass
from math import dist

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.shapes.crops import BodyCrop
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.shape import Attenuation, EllipsoidRoi, Shape


@dataclass(frozen=True)
class AttenuationParameters:
    """The size of the ellipsoidal region of interest (ROI), and the criteria for rejecting a measurement."""

    anterior_shift: float = 0.06
    """The ROI's center is this fraction of the body's depth anterior to the middle, away from the basivertebral
    vein."""
    half_width: float = 0.28
    """The lateral semi-axis, as a fraction of the body's depth."""
    half_depth: float = 0.25
    """The anteroposterior semi-axis, as a fraction of the body's depth."""
    half_height: float = 0.28
    """The vertical semi-axis, as a fraction of the body's middle height."""
    endplate_margin_mm: float = 2.0
    """Minimum distance between any sampled voxel and the outer surface of an endplate."""
    cement_search_scale: float = 1.45
    """The ROI is enlarged by this factor to search for cement, which stops just inside the cortex."""
    min_cement_hu: float = 1000
    """Denser than any trabecular bone."""
    max_cement_fraction: float = 0.02
    """A larger fraction of such voxels indicates cement, metal or a bone island."""
    min_metal_hu: float = 2500
    """Denser than any bone. Metal anywhere in the body's crop causes streak artifacts across the body."""
    max_saturated_fraction: float = 0.05
    """If more of the ROI equals the crop's maximum, the scan was clipped to a display window."""
    lesion_block_mm: float = 3.0
    min_lesion_contrast_hu: float = 100
    """A block is part of a lesion, or gas, if it differs this much from the median of the enlarged ROI."""
    min_relative_lesion_contrast: float = 0.55
    """It must also differ by this fraction of that median, because dense bone is more heterogeneous."""
    min_lesion_to_noise_ratio: float = 3
    """It must also differ by this multiple of the median difference between adjacent blocks, which measures noise."""
    min_trabecular_fraction: float = 0.7
    """If less of the ROI remains, the rest does not represent the body."""
    max_roi_contrast_hu: float = 60
    max_relative_roi_contrast: float = 0.35
    """If the mean differs from the bone around the ROI by both, a faint lesion fills the ROI."""
    max_samples_per_axis: int = 40
    """Finer scans are sampled at every second or third voxel."""


ATTENUATION = AttenuationParameters()


def measure_attenuation(shape: Shape, crop: BodyCrop, volume: Volume) -> Attenuation | Limitation:
    """Return the mean attenuation of the ROI without focal lesions and gas, or the reason why there is none."""
    roi, max_hu = build_roi(shape), crop.pixels.max()
    if not volume.is_calibrated:
        return Limitation.UNCALIBRATED
    if max_hu >= ATTENUATION.min_metal_hu:
        return Limitation.METAL
    if roi is None:
        return Limitation.LOW_RESOLUTION
    values, radii, sample_spacings_mm = _sample_around_roi(roi, volume)
    roi_values, search_values = values[radii <= 1], values[radii <= ATTENUATION.cement_search_scale]
    if roi_values.size == 0 or not np.isfinite(search_values).all():
        return Limitation.MISSING_VOXELS
    if np.mean(search_values >= ATTENUATION.min_cement_hu) > ATTENUATION.max_cement_fraction:
        return Limitation.METAL
    if np.mean(roi_values >= max_hu - 1) > ATTENUATION.max_saturated_fraction:
        return Limitation.UNCALIBRATED
    trabecular_values = roi_values[~_find_lesions(values, radii, sample_spacings_mm)[radii <= 1]]
    if trabecular_values.size < ATTENUATION.min_trabecular_fraction * roi_values.size:
        return Limitation.FOCAL_LESION
    mean_hu = float(trabecular_values.mean(dtype=float))
    surrounding_values = values[(radii > 1) & (radii <= ATTENUATION.cement_search_scale)]
    surrounding_hu = np.median(surrounding_values) if surrounding_values.size else mean_hu
    limit_hu = max(ATTENUATION.max_roi_contrast_hu, ATTENUATION.max_relative_roi_contrast * surrounding_hu)
    return Limitation.FOCAL_LESION if abs(mean_hu - surrounding_hu) > limit_hu else Attenuation(mean_hu, roi)


def _find_lesions(values: Array, radii: Array, sample_spacings_mm: Array) -> Array:
    """Return a mask of the 3-D `values` that are in or next to a region that differs from the rest of the body.

    The values are averaged in blocks first, so that noise and single trabeculae are not excluded.
    """
    block_sizes = np.rint(ATTENUATION.lesion_block_mm / sample_spacings_mm).astype(int).clip(1)
    is_inside = radii <= ATTENUATION.cement_search_scale
    totals = np.array([np.where(is_inside, values, 0), is_inside, radii <= 1], np.float32)
    for axis, size in enumerate(block_sizes):
        totals = np.add.reduceat(totals, np.arange(0, values.shape[axis], size), axis + 1)
    sums, counts, roi_counts = totals
    means, is_filled = sums / counts.clip(1), 2 * counts >= counts.max()
    median = np.median(means[is_filled])
    deviations = np.abs(means - median)
    steps = np.abs(np.diff(means, axis=1))[is_filled[:, 1:] & is_filled[:, :-1]]
    limit = max(
        ATTENUATION.min_lesion_contrast_hu,
        ATTENUATION.min_relative_lesion_contrast * median,
        ATTENUATION.min_lesion_to_noise_ratio * (np.median(steps) if steps.size else 0),
    )
    is_lesion = is_filled & (roi_counts > 0) & (deviations > limit)
    if not is_lesion.any():
        return np.zeros(values.shape, bool)
    is_excluded = is_lesion.copy()
    for axis in range(3):  # adjacent blocks contain the lesion's margin
        source, target = np.moveaxis(is_lesion, axis, 0), np.moveaxis(is_excluded, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    is_excluded &= deviations > limit / 2
    return is_excluded[
        np.ix_(*(np.arange(length) // size for length, size in zip(values.shape, block_sizes, strict=True)))
    ]


def build_roi(shape: Shape) -> EllipsoidRoi | None:
    """Return the ROI inside `shape`, or None if it would be less than one voxel high."""
    depth, height = min(shape.endplate_lengths), dist(*shape.middles)
    half_height = min(
        ATTENUATION.half_height * height, (height - shape.voxel_height) / 2 - ATTENUATION.endplate_margin_mm
    )
    if half_height < shape.voxel_height / 2:
        return None
    axes = np.array(shape.axes)
    center = np.mean(shape.middles, 0) + ATTENUATION.anterior_shift * depth * axes[1]
    return EllipsoidRoi(
        center, center + axes * [[ATTENUATION.half_width * depth], [ATTENUATION.half_depth * depth], [half_height]]
    )


def _sample_around_roi(roi: EllipsoidRoi, volume: Volume) -> tuple[Array, Array, Array]:
    """Return the voxels in a box around `roi`, their distances from its center, and their (3,) spacing in mm.

    The distances are normalized to 1 on the surface of `roi`.
    """
    ras_to_index = np.linalg.inv(volume.ijk_to_ras)[[2, 1, 0, 3]]
    center = transform_points(ras_to_index, roi.centre)
    half_axes = transform_points(ras_to_index, roi.semi_axis_endpoints) - center  # (3, 3), one per row
    half_extent = ATTENUATION.cement_search_scale * np.linalg.norm(half_axes, axis=0)
    starts = np.ceil(center - half_extent).clip(0, volume.voxels.shape).astype(int)
    stops = (np.floor(center + half_extent) + 1).clip(0, volume.voxels.shape).astype(int)
    steps = (stops - starts) // ATTENUATION.max_samples_per_axis + 1
    box = tuple(map(slice, starts, stops, steps))
    k, j, i = (
        (indices - center_index).astype(np.float32) for indices, center_index in zip(np.ogrid[box], center, strict=True)
    )
    squares = sum((a * k + b * j + c * i) ** 2 for a, b, c in np.linalg.inv(half_axes).T.astype(np.float32))
    return volume.voxels[box], np.sqrt(squares), steps * volume.spacing[::-1]
