"""Sample a training crop from a section, with random scale, rotation, curvature, deformities and field of view."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.training.augmentation.annotation import SagittalSample
from SpineLabelerLib.training.augmentation.base import Compose, RandomTransform
from SpineLabelerLib.training.augmentation.distributions import (
    Mixture,
    Normal,
    Range,
    Uniform,
    sample_bernoulli,
    sample_sine,
)
from SpineLabelerLib.training.augmentation.spatial import RandomAspectRatio, RandomRotation
from SpineLabelerLib.training.ground_truth import GroundTruth
from SpineLabelerLib.training.sagittal.deformities import deform_spine
from SpineLabelerLib.training.sagittal.sections import SagittalSection

RIB_CHANNEL_PROBABILITY = 0.7
"""That a crop of a wide CT keeps its rib channel. Narrow scans have none, so the network must not depend on it."""

LOG_ZOOM = Mixture(0.75, Normal(0, 0.13), Uniform(-0.55, 0.5))
"""Simulates estimated pixel sizes and other patient sizes, from a child at 0.6 times an adult's size to 1.6 times."""
LEVEL_HEIGHT_LIMITS_MM, LEVEL_HEIGHT_PERCENTILES = (9.5, 52), (10, 90)
"""No zoom takes these percentiles of a section's level heights beyond the limits that occur at inference."""
AFFINE_AUGMENTATION: Compose[Array] = Compose(
    [
        # The wide component simulates a marked kyphosis or a flexed neck.
        RandomRotation(degrees=Mixture(0.75, Normal(0, 7), Uniform(-32, 32))),
        RandomAspectRatio(log_std=0.06),
    ]
)

UNIFORM_CENTER_PROBABILITY = 0.1
"""That a crop is centered anywhere in the section, so that the rest of the anatomy is learned as background."""
CENTER_POSTERIOR_OFFSET_MM = 12
"""From a body's center, to include the posterior elements."""
CENTER_STDS = (0.15, 0.12)
"""Along the rows and columns, as fractions of the crop's size."""
CENTER_MARGIN = (0.38, 0.5)
"""The minimum distance from the section's border, as a fraction of the crop's size. At 0.5, the crop lies within it."""

STRETCH_AMPLITUDE = (0, 0.09)
"""Rows are stretched sinusoidally, so that the network cannot rely on regular body spacing."""
STRETCH_MM_PER_RADIAN = (15, 60)
"""One period spans 3 to 12 lumbar levels."""
BEND_MAX_SLOPE = (0, 0.22)
"""Rows are shifted sinusoidally, which changes the lordosis and kyphosis by up to 12 degrees."""
BEND_MM_PER_RADIAN = (35, 110)
"""One period spans from the cervical spine to the entire spine."""
WARP_EXTENT = 3
"""In crop heights above and below the center, so that labels outside the crop are warped too."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SagittalCrop(SagittalSample):
    """A crop with its labels. All images are (rows, columns), and `pixel_size` is in the patient's millimeters."""

    ribs: Array
    """The maximum intensity projection beside the spine, or zeros if there is none."""
    valid_mask: Array
    """True within the scan's field of view."""
    fused_discs: Array
    """(n, 3): the discs to be replaced by bone. `ground_truth` excludes them."""
    has_standard_ct_window: bool = False
    """Whether `image` has been windowed as inference windows a scan in Hounsfield units."""

    def filter_channels(self, image_filter: Callable[[Array], Array]) -> Self:
        return replace(super().filter_channels(image_filter), ribs=image_filter(self.ribs))


@dataclass(frozen=True, kw_only=True)
class RandomEdgeTruncation(RandomTransform[SagittalCrop]):
    """Masks out one side of the crop, to simulate a small field of view."""

    axis: int
    from_end: bool
    """Whether to mask the last indices of `axis` rather than the first."""
    fraction: Range

    def apply(self, crop: SagittalCrop, rng: np.random.Generator) -> SagittalCrop:
        valid_mask = crop.valid_mask.copy()
        view = np.moveaxis(valid_mask, self.axis, 0)[:: -1 if self.from_end else 1]
        view[: int(rng.uniform(*self.fraction) * len(view))] = False
        return replace(crop, valid_mask=valid_mask)


@dataclass(frozen=True, kw_only=True)
class RandomPosteriorTruncation(RandomTransform[SagittalCrop]):
    """Ends the field of view within or just behind the bodies, as in a cardiac CT."""

    probability: float = 0.1
    posterior_offset: Range = (0.0, 1.0)
    """In level heights from the mean of the body centers."""

    def is_applicable(self, crop: SagittalCrop) -> bool:
        return bool(_compute_visibility(crop).any())

    def apply(self, crop: SagittalCrop, rng: np.random.Generator) -> SagittalCrop:
        ground_truth = crop.ground_truth
        edge_columns = ground_truth.bodies[:, 1] + rng.uniform(*self.posterior_offset) * ground_truth.level_heights
        valid_mask = crop.valid_mask.copy()
        valid_mask[:, max(0, round(edge_columns[_compute_visibility(crop)].mean())) :] = False
        return replace(crop, valid_mask=valid_mask)


def _compute_visibility(crop: SagittalCrop) -> Array:
    """Return a (bodies,) mask of the centers that lie within the crop's rows."""
    rows = crop.ground_truth.bodies[:, 0]
    return (rows > 0) & (rows < len(crop.image))


FIELD_OF_VIEW_AUGMENTATION: Compose[SagittalCrop] = Compose(
    [
        RandomEdgeTruncation(probability=0.15, axis=0, from_end=False, fraction=(0, 0.4)),
        # The inferior edge is truncated more often, because nearly every training scan includes the sacrum.
        RandomEdgeTruncation(probability=0.25, axis=0, from_end=True, fraction=(0, 0.4)),
        RandomEdgeTruncation(probability=0.1, axis=1, from_end=False, fraction=(0, 0.3)),
        RandomEdgeTruncation(probability=0.1, axis=1, from_end=True, fraction=(0, 0.3)),
        RandomPosteriorTruncation(),
    ]
)


@dataclass(frozen=True, eq=False)
class CropWarp:
    """A stretch and a shift of each row, which is easy to invert for points, followed by a linear transform.

    Positions are (inferior, posterior) from the crop's center.
    """

    rows: Array
    """(n,): the rows of the crop at which `unstretched_rows` and `column_shifts` are sampled."""
    unstretched_rows: Array
    column_shifts: Array
    crop_to_section: Array
    """(2, 2), from the crop's pixels to the section's millimeters."""
    center: Array
    """(2,) in the section."""

    def compute_source_coordinates(self, shape: tuple[int, int]) -> Array:
        """Return the (2, rows, columns) section coordinates of each pixel of a crop of `shape`."""
        rows, columns = (np.arange(size) - (size - 1) / 2 for size in shape)
        inferior = np.interp(rows, self.rows, self.unstretched_rows)[:, None]
        posterior = columns + np.interp(rows, self.rows, self.column_shifts)[:, None]
        unwarped = np.stack(np.broadcast_arrays(inferior, posterior))
        return self.center[:, None, None] + np.tensordot(self.crop_to_section, unwarped, 1)

    def transform_points(self, points: Array, shape: tuple[int, int], pixel_mm: float) -> Array:
        """Map (n, 3) `points` from the section to the pixels of a crop of `shape`."""
        inferior, posterior = np.linalg.solve(self.crop_to_section, (points[:, :2] - self.center).T)
        is_warped = (self.unstretched_rows[0] <= inferior) & (inferior <= self.unstretched_rows[-1])
        rows = np.where(is_warped, np.interp(inferior, self.unstretched_rows, self.rows), inferior)
        columns = posterior - np.interp(rows, self.rows, self.column_shifts)
        height, width = shape
        return np.column_stack([rows + (height - 1) / 2, columns + (width - 1) / 2, points[:, 2] / pixel_mm])


def sample_crop(
    section: SagittalSection, shape: tuple[int, int], nominal_pixel_mm: float, rng: np.random.Generator
) -> SagittalCrop:
    """Return a random crop with raw intensities. `nominal_pixel_mm` is the network's pixel size before zooming."""
    pixel_mm = nominal_pixel_mm / _sample_zoom(section.ground_truth, rng)
    warp = _sample_warp(section, shape, pixel_mm, rng)
    spine = deform_spine(section.ground_truth, warp.center, shape[0] * pixel_mm / 2, rng)
    coordinates = spine.map_to_source(warp.compute_source_coordinates(shape))
    bodies, discs, fused_discs = (
        warp.transform_points(points, shape, pixel_mm)
        for points in (spine.ground_truth.bodies, spine.ground_truth.discs, spine.fused_discs)
    )
    max_coordinates = np.subtract(section.image.shape, 1)[:, None, None]

    def resample_image(image: Array) -> Array:
        return ndimage.map_coordinates(image, coordinates, order=1, mode="nearest")

    crop = SagittalCrop(
        image=resample_image(section.image),
        hounsfield=section.hounsfield,
        pixel_size=pixel_mm,
        ground_truth=replace(spine.ground_truth, bodies=bodies, discs=discs),
        ribs=np.zeros(shape, np.float32),
        valid_mask=np.asarray(((coordinates >= 0) & (coordinates <= max_coordinates)).all(axis=0)),
        fused_discs=fused_discs,
    )
    crop = FIELD_OF_VIEW_AUGMENTATION(crop, rng)
    if section.ribs is not None and sample_bernoulli(RIB_CHANNEL_PROBABILITY, rng):
        return replace(crop, ribs=resample_image(section.ribs) * crop.valid_mask)
    return crop


def _sample_zoom(ground_truth: GroundTruth, rng: np.random.Generator) -> float:
    zoom = np.exp(LOG_ZOOM(rng))
    if len(ground_truth.bodies) == 0:
        return zoom
    min_zoom, max_zoom = LEVEL_HEIGHT_LIMITS_MM / np.percentile(ground_truth.level_heights, LEVEL_HEIGHT_PERCENTILES)
    return np.clip(zoom, min(1, min_zoom), max(1, max_zoom))


def _sample_center(section: SagittalSection, crop_size_mm: Array, rng: np.random.Generator) -> Array:
    """Return the crop's (inferior, posterior) center in the section, usually near a body."""
    bodies, section_size = section.ground_truth.bodies, np.array(section.image.shape)
    if len(bodies) == 0 or sample_bernoulli(UNIFORM_CENTER_PROBABILITY, rng):
        center = rng.uniform(0, section_size)
    else:
        body = bodies[rng.integers(len(bodies)), :2]
        center = body + [0, CENTER_POSTERIOR_OFFSET_MM] + rng.normal(0, CENTER_STDS) * crop_size_mm
    margin = np.minimum(crop_size_mm * rng.uniform(*CENTER_MARGIN), section_size / 2)
    return np.clip(center, margin, section_size - margin)


def _sample_warp(
    section: SagittalSection, shape: tuple[int, int], pixel_mm: float, rng: np.random.Generator
) -> CropWarp:
    crop_to_section = pixel_mm * AFFINE_AUGMENTATION(np.eye(2), rng)
    center = _sample_center(section, np.array(shape) * pixel_mm, rng)
    rows = np.arange(-WARP_EXTENT * shape[0], WARP_EXTENT * shape[0]) + 0.5
    rows_mm = rows * pixel_mm
    stretch = 1 + rng.uniform(*STRETCH_AMPLITUDE) * sample_sine(rows_mm / rng.uniform(*STRETCH_MM_PER_RADIAN), rng)
    mm_per_radian = rng.uniform(*BEND_MM_PER_RADIAN)
    column_shifts = rng.uniform(*BEND_MAX_SLOPE) * mm_per_radian * sample_sine(rows_mm / mm_per_radian, rng) / pixel_mm

    def subtract_center_value(values: Array) -> Array:
        return values - np.interp(0, rows, values)

    unstretched_rows = subtract_center_value(np.cumsum(stretch))
    return CropWarp(rows, unstretched_rows, subtract_center_value(column_shifts), crop_to_section, center)
