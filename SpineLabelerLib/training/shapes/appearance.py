"""The intensity augmentation of the shape network's crops.

Until the normalization, intensities run from 0 to 1 for both CT and MR. Lengths are in level heights.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.arrays import Array, sigmoid
from SpineLabelerLib.shapes.network_io import CROP_GRID, normalize_intensities
from SpineLabelerLib.training.augmentation.annotation import RandomAnnotation
from SpineLabelerLib.training.augmentation.base import ByModality, Compose, OneOf, RandomTransform, blend
from SpineLabelerLib.training.augmentation.distributions import Exponential, Range, sample_bernoulli
from SpineLabelerLib.training.augmentation.intensity import (
    RandomBiasField,
    RandomBlur,
    RandomBoneDensity,
    RandomGamma,
    RandomIntensityRemap,
    RandomIntensityShift,
    RandomNoise,
    RandomThickSlices,
)
from SpineLabelerLib.training.augmentation.metal import Implant, RandomMetal
from SpineLabelerLib.training.shapes.deformation import BodyTrainingCrop
from SpineLabelerLib.training.shapes.patches import HOUNSFIELD_RANGE, PatchChannel
from SpineLabelerLib.training.shapes.synthesis import MR_TISSUES

INFERIOR_OFFSETS, POSTERIOR_OFFSETS = (
    CROP_GRID.offsets[:, None].astype(np.float32),
    CROP_GRID.offsets.astype(np.float32),
)
SOFT_TISSUE_INTENSITY = float(np.interp(60, HOUNSFIELD_RANGE, [0, 1]))
BIAS_LOG_STD = 0.22 * CROP_GRID.offsets[-1]
"""0.22 for each level height, at the crop's edge."""
THICK_SLICE_ROWS = (1.5, 5.5)
"""Slices of 2 to 7 mm in the lumbar spine, and up to 3.5 mm in the cervical spine."""
MIN_BODY_VOLUME = 1e-6
"""In voxels. It prevents a division by zero when the crop misses the body."""


def _convert_to_hounsfield(image: Array) -> Array:
    return HOUNSFIELD_RANGE[0] + image * (HOUNSFIELD_RANGE[1] - HOUNSFIELD_RANGE[0])


def _compute_boundary(mask: Array) -> Array:
    """Return 1 where a soft `mask` is 0.5, falling to 0 where it is 0 or 1."""
    return 4 * mask * (1 - mask)


def _build_ellipsoid(crop: BodyTrainingCrop, center: Array, radii: Array, slope: float = 0.0) -> Array:
    """Return a soft (slices, rows, columns) mask. `center` and `radii` are (inferior, posterior, right)."""
    right = crop.lateral_offsets[:, None, None].astype(np.float32)
    offsets = (
        INFERIOR_OFFSETS - slope * POSTERIOR_OFFSETS - center[0],
        POSTERIOR_OFFSETS - center[1],
        right - center[2],
    )
    return sigmoid(6 * (1 - sum((offset / radius) ** 2 for offset, radius in zip(offsets, radii, strict=True))))


def _measure_marrow_intensity(crop: BodyTrainingCrop) -> float:
    body = crop.channels[PatchChannel.BODY]
    return float((crop.image * body).sum() / (body.sum() + MIN_BODY_VOLUME))


@dataclass(frozen=True, kw_only=True)
class RandomCtToMr(RandomTransform[BodyTrainingCrop]):
    """Converts a CT to a T1 or T2 contrast. Only CT shows the lateral walls exactly, surrounded by real soft tissue.

    Air and cortical bone become dark and fat bright. The body and the discs receive random intensities.
    """

    probability: float = 0.25
    cortex_opacity: Range = (0.2, 0.8)

    def is_applicable(self, crop: BodyTrainingCrop) -> bool:
        return crop.hounsfield

    def apply(self, crop: BodyTrainingCrop, rng: np.random.Generator) -> BodyTrainingCrop:
        fat, muscle, marrow, cortex, nucleus = (
            rng.uniform(*limits)
            for limits in (MR_TISSUES.fat, MR_TISSUES.muscle, MR_TISSUES.marrow, MR_TISSUES.cortex, MR_TISSUES.nucleus)
        )
        intensity_by_hu = {-500: 0, -110: fat, -60: fat, 30: muscle, 90: muscle, 170: marrow, 260: marrow, 450: cortex}
        image = np.interp(_convert_to_hounsfield(crop.image), list(intensity_by_hu), list(intensity_by_hu.values()))
        body = crop.channels[PatchChannel.BODY]
        discs = crop.channels[PatchChannel.SUPERIOR_DISC] + crop.channels[PatchChannel.INFERIOR_DISC]
        annulus_mask = np.minimum(1, 2 * ndimage.gaussian_filter(discs, (0, 0.6, 0.6))) * (1 - body)
        nucleus_mask = discs * sigmoid(8 * (ndimage.gaussian_filter(discs, (1, 1, 4)) - 0.55))
        image = blend(image, 0.75 * body, marrow)
        image = blend(image, annulus_mask, cortex + 0.05)
        image = blend(image, nucleus_mask, nucleus)
        image = blend(image, rng.uniform(*self.cortex_opacity) * _compute_boundary(body), cortex)
        return replace(crop, hounsfield=False).replace_image(image)


@dataclass(frozen=True, kw_only=True)
class RandomInversion(RandomTransform[BodyTrainingCrop]):
    """Inverts a Dixon water image to resemble a T1 or T2, with bright fat and dark discs. The cortex stays dark."""

    cortex_opacity: Range = (0.3, 0.9)

    def apply(self, crop: BodyTrainingCrop, rng: np.random.Generator) -> BodyTrainingCrop:
        cortex = ndimage.gaussian_filter(_compute_boundary(crop.channels[PatchChannel.BODY]), (0, 0.5, 0.5))
        return crop.replace_image((1 - crop.image) ** 2 * (1 - rng.uniform(*self.cortex_opacity) * cortex))


@dataclass(frozen=True, kw_only=True)
class RandomDiscOssification(RandomTransform[BodyTrainingCrop]):
    """Fills one disc with marrow, as after a fusion."""

    probability: float = 0.1
    disc_channel: PatchChannel
    opacity: Range = (0.6, 1)

    def apply(self, crop: BodyTrainingCrop, rng: np.random.Generator) -> BodyTrainingCrop:
        mask = np.minimum(2 * ndimage.gaussian_filter(crop.channels[self.disc_channel], (0, 1.2, 0.5)), 1)
        return crop.replace_image(blend(crop.image, rng.uniform(*self.opacity) * mask, _measure_marrow_intensity(crop)))


@dataclass(frozen=True, kw_only=True)
class RandomBodyLesion(RandomTransform[BodyTrainingCrop]):
    """Adds a tumor, cement or endplate edema within the body."""

    probability: float = 0.2
    position_std: float = 0.22
    radius: Range = (0.1, 0.5)
    mr_lesion_to_marrow_ratio: Range = (0.3, 2)

    def apply(self, crop: BodyTrainingCrop, rng: np.random.Generator) -> BodyTrainingCrop:
        mask = _build_ellipsoid(crop, rng.normal(0, self.position_std, 3), rng.uniform(*self.radius, 3))
        if crop.hounsfield:
            intensity = rng.uniform(SOFT_TISSUE_INTENSITY, 1)
        else:
            intensity = _measure_marrow_intensity(crop) * rng.uniform(*self.mr_lesion_to_marrow_ratio)
        return crop.replace_image(blend(crop.image, mask * crop.channels[PatchChannel.BODY] ** 2, intensity))


@dataclass(frozen=True, kw_only=True)
class RandomBodyImplants(RandomMetal[BodyTrainingCrop]):
    """Inserts a pair of pedicle screws, an interbody cage and an anterior plate."""

    implant_probability: float = 0.55
    """For each of the three."""
    screw_inferior_offset: float = -0.08
    screw_inferior_std: float = 0.08
    screw_slope_std: float = 0.15
    ct_screw_radius: Range = (0.07, 0.12)
    mr_screw_radius: Range = (0.07, 0.2)
    """Including the susceptibility artifact."""

    def iter_implants(self, crop: BodyTrainingCrop, rng: np.random.Generator) -> Iterator[Implant]:
        inferior = rng.normal(self.screw_inferior_offset, self.screw_inferior_std)
        slope = rng.normal(0, self.screw_slope_std)
        radius = rng.uniform(*(self.ct_screw_radius if crop.hounsfield else self.mr_screw_radius))
        left_screw, right_screw = (
            _build_ellipsoid(crop, np.array([inferior, 0.5, right]), np.array([radius, 0.8, radius]), slope)
            for right in (-0.35, 0.35)
        )
        cage = _build_ellipsoid(crop, np.array([rng.choice([-0.5, 0.5]), 0, 0]), np.array([0.15, 0.3, 0.4]))
        plate = _build_ellipsoid(crop, np.array([0, -0.58, 0]), np.array([1.0, 0.08, 0.45]))
        for mask in (left_screw + right_screw, cage, plate):
            if sample_bernoulli(self.implant_probability, rng):
                yield Implant(mask)


@dataclass(frozen=True, kw_only=True)
class RandomObliqueTruncation(RandomTransform[BodyTrainingCrop]):
    """Ends the field of view above or below the body's center, at a slight angle."""

    probability: float = 0.12
    angle_std_radians: float = 0.35
    distance: Range = (0.2, 0.9)

    def apply(self, crop: BodyTrainingCrop, rng: np.random.Generator) -> BodyTrainingCrop:
        angle = rng.choice([0, np.pi]) + rng.normal(0, self.angle_std_radians)
        distances = np.cos(angle) * INFERIOR_OFFSETS + np.sin(angle) * POSTERIOR_OFFSETS
        return replace(crop, valid_mask=crop.valid_mask & (distances < rng.uniform(*self.distance)))


@dataclass(frozen=True, kw_only=True)
class RandomNormalization(RandomTransform[BodyTrainingCrop]):
    """Normalizes the intensities as inference does. Some CTs are first windowed, like a published figure."""

    figure_probability: float = 0.15
    figure_lower_hu: Range = (-600, -100)
    figure_upper_hu: Range = (400, 1400)

    def apply(self, crop: BodyTrainingCrop, rng: np.random.Generator) -> BodyTrainingCrop:
        image, hounsfield = _convert_to_hounsfield(crop.image) if crop.hounsfield else crop.image, crop.hounsfield
        if hounsfield and sample_bernoulli(self.figure_probability, rng):
            image, hounsfield = (
                image.clip(rng.uniform(*self.figure_lower_hu), rng.uniform(*self.figure_upper_hu)),
                False,
            )
        middle_valid_mask = crop.valid_mask[np.abs(crop.lateral_offsets).argmin()]
        return crop.replace_image(normalize_intensities(image, middle_valid_mask, crop.lateral_offsets, hounsfield))


SHAPE_AUGMENTATION: Compose[BodyTrainingCrop] = Compose(
    [
        RandomCtToMr(),
        ByModality(
            ct=[
                RandomBoneDensity(soft_tissue_intensity=SOFT_TISSUE_INTENSITY),
                RandomIntensityShift(std=0.012),  # About 25 HU.
            ],
            mr=[
                OneOf([RandomInversion(probability=0.15), RandomIntensityRemap(probability=0.25)]),
                RandomGamma(log_std=0.3),
                RandomBiasField(row_std=BIAS_LOG_STD / 2, column_std=BIAS_LOG_STD),
            ],
        ),
        RandomDiscOssification(disc_channel=PatchChannel.SUPERIOR_DISC),
        RandomDiscOssification(disc_channel=PatchChannel.INFERIOR_DISC),
        RandomBodyLesion(),
        RandomBodyImplants(),
        RandomAnnotation(probability=0.12, level_count=(2, 3)),
        ByModality(
            ct=[RandomThickSlices(probability=0.3, thickness_rows=THICK_SLICE_ROWS)],
            mr=[RandomThickSlices(probability=0.06, thickness_rows=THICK_SLICE_ROWS)],
        ),
        RandomBlur(probability=0.45, sigma_ranges=((0, 0.5), (0, 0.9), (0, 0.9))),
        RandomObliqueTruncation(),
        RandomNormalization(),
        RandomNoise(probability=0.6, std=Exponential(mean=0.12)),
    ]
)
