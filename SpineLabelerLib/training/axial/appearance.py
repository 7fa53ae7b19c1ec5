"""The intensity augmentation of axial crops.

Images are square and in Hounsfield units. Lengths are in the crop's pixels, which are about 1.6 mm.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import AIR_HU
from SpineLabelerLib.training.augmentation.base import Compose, ImageSample, RandomTransform
from SpineLabelerLib.training.augmentation.distributions import Exponential, Range, sample_integer, sample_smooth_noise
from SpineLabelerLib.training.augmentation.intensity import (
    RandomBlur,
    RandomBoneDensity,
    RandomIntensityShift,
    RandomNoise,
)
from SpineLabelerLib.training.augmentation.metal import Implant, RandomMetal

BODY_CENTER_LIMITS = (-50, 160)
"""A distant or absent body is clipped to just outside the crop, so that a screw or field of view there affects it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AxialCrop(ImageSample):
    hounsfield: bool = True
    body_center: Array
    """(row, column), which may lie outside the crop."""

    def sample_offsets(
        self, posterior_offset: float, stds: tuple[float, float], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return each pixel's (rows, 1) and (columns,) offsets from a random point near the body."""
        row, column = rng.normal(self.body_center.clip(*BODY_CENTER_LIMITS) + [posterior_offset, 0], stds)
        height, width = self.image.shape
        return np.arange(height)[:, None] - row, np.arange(width) - column


@dataclass(frozen=True, kw_only=True)
class RandomSoftTissueRemoval(RandomTransform[AxialCrop]):
    """Replaces everything but bone with air, as in some published data sets."""

    probability: float = 0.07
    bone_threshold_hu: Range = (110, 170)
    closing_iterations: int = 2
    """Closes the gaps in a thin cortex, so that the marrow is kept."""
    margin: tuple[int, int] = (1, 3)

    def apply(self, crop: AxialCrop, rng: np.random.Generator) -> AxialCrop:
        is_dense = crop.image > rng.uniform(*self.bone_threshold_hu)
        is_bone = ndimage.binary_fill_holes(ndimage.binary_closing(is_dense, iterations=self.closing_iterations))
        is_kept = ndimage.binary_dilation(is_bone, iterations=sample_integer(self.margin, rng))
        return crop.replace_image(np.where(is_kept, crop.image, AIR_HU))


@dataclass(frozen=True, kw_only=True)
class RandomContrastAgent(RandomTransform[AxialCrop]):
    """Makes patches of soft tissue as dense as marrow or cortex, like an enhanced aorta or bowel."""

    probability: float = 0.25
    enhancement_hu: Range = (80, 450)
    patch_size: Range = (5, 14)
    noise_threshold: float = 1.1
    """Tissue is enhanced where standardized noise exceeds this, which is a small part of the image."""
    soft_tissue_hu: Range = (0, 90)

    def apply(self, crop: AxialCrop, rng: np.random.Generator) -> AxialCrop:
        image = crop.image
        enhancement_hu = rng.uniform(*self.enhancement_hu)
        is_patch = sample_smooth_noise(image.shape, rng.uniform(*self.patch_size), rng) > self.noise_threshold
        is_soft_tissue = (self.soft_tissue_hu[0] < image) & (image < self.soft_tissue_hu[1])
        return crop.replace_image(np.where(is_patch & is_soft_tissue, image + enhancement_hu, image))


@dataclass(frozen=True, kw_only=True)
class RandomPedicleScrew(RandomMetal[AxialCrop]):
    """Inserts a screw near the pedicles, with radial streak artifacts."""

    bright_intensity: float = 3000
    posterior_offset: float = 8
    position_stds: tuple[float, float] = (10, 9)
    """Along the rows and the columns."""
    slope_std: float = 0.5
    streak_count: int = 40
    """In 180 degrees. Each streak continues on the opposite side."""
    streak_hu: Range = (50, 500)
    streak_half_amplitude_distance: float = 12
    half_length: Range = (2, 14)
    half_width: Range = (1, 3)

    def iter_implants(self, crop: AxialCrop, rng: np.random.Generator) -> Iterator[Implant]:
        row_offsets, column_offsets = crop.sample_offsets(self.posterior_offset, self.position_stds, rng)
        slope = rng.normal(0, self.slope_std)
        axial, transverse = row_offsets + slope * column_offsets, column_offsets - slope * row_offsets
        angles = np.arctan2(axial, transverse) % np.pi
        streaks = np.interp(angles, np.linspace(0, np.pi, self.streak_count), rng.standard_normal(self.streak_count))
        attenuation = 1 + np.hypot(axial, transverse) / self.streak_half_amplitude_distance
        artifact = rng.uniform(*self.streak_hu) * streaks / attenuation
        half_length, half_width = rng.uniform(*self.half_length), rng.uniform(*self.half_width)
        yield Implant((np.abs(axial) < half_length) & (np.abs(transverse) < half_width), artifact)


@dataclass(frozen=True, kw_only=True)
class RandomCircularFieldOfView(RandomTransform[AxialCrop]):
    """Keeps only a circle around the vertebra, as in a targeted reconstruction of the spine."""

    probability: float = 0.15
    posterior_offset: float = 6
    position_stds: tuple[float, float] = (8, 8)
    radius: Range = (32, 70)
    """A field of view of 100 to 220 mm."""

    def apply(self, crop: AxialCrop, rng: np.random.Generator) -> AxialCrop:
        distances = np.hypot(*crop.sample_offsets(self.posterior_offset, self.position_stds, rng))
        return crop.replace_image(np.where(distances > rng.uniform(*self.radius), AIR_HU, crop.image))


AXIAL_AUGMENTATION: Compose[AxialCrop] = Compose(
    [
        RandomBoneDensity(soft_tissue_intensity=60),
        RandomSoftTissueRemoval(),
        RandomContrastAgent(),
        RandomPedicleScrew(),
        RandomCircularFieldOfView(),
        RandomBlur(probability=0.4, sigma_ranges=((0.3, 1.5),)),
        RandomIntensityShift(std=12),
        RandomNoise(std=Exponential(mean=10)),  # Usually slight, and occasionally that of a low-dose scan.
    ]
)
