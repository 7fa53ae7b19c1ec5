"""Transforms that simulate other scanners, sequences and reconstruction settings, on 2-D or 3-D images."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from SpineLabelerLib.training.augmentation.base import ImageSampleT, RandomTransform
from SpineLabelerLib.training.augmentation.distributions import (
    Distribution,
    Range,
    sample_bernoulli,
    sample_factor,
    sample_integer,
)

MIN_ROW_WEIGHT = 1e-9
"""Prevents a division by zero for a thick slice that lies outside the image."""


@dataclass(frozen=True, kw_only=True)
class RandomGamma(RandomTransform[ImageSampleT]):
    """Raises non-negative intensities to a random power."""

    log_std: float

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        return sample.replace_image(sample.image ** np.float32(sample_factor(self.log_std, rng)))


@dataclass(frozen=True, kw_only=True)
class RandomIntensityShift(RandomTransform[ImageSampleT]):
    """Adds a constant, to simulate a calibration error."""

    std: float

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        return sample.replace_image(sample.image + rng.normal(0, self.std))


@dataclass(frozen=True, kw_only=True)
class RandomBoneDensity(RandomTransform[ImageSampleT]):
    """Scales the CT intensities above soft tissue, to simulate osteoporosis, sclerosis or another tube voltage."""

    soft_tissue_intensity: float
    """Intensities up to this value are unchanged."""
    log_std: float = 0.3

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        gain = sample_factor(self.log_std, rng) - 1
        return sample.replace_image(sample.image + gain * np.maximum(sample.image - self.soft_tissue_intensity, 0))


@dataclass(frozen=True, kw_only=True)
class RandomIntensityRemap(RandomTransform[ImageSampleT]):
    """Maps intensities from 0 to 1 through a random piecewise linear curve, to simulate other MR sequences."""

    knot_count: tuple[int, int] = (4, 7)
    arbitrary_probability: float = 0.0
    """Of uniformly distributed knot values. Otherwise each knot deviates from the identity by `knot_std`."""
    knot_std: float = 0.25
    black_factor: float = 0.3
    """Scales the first knot, because air and cortical bone give no signal in any sequence."""

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        knots = np.linspace(0, 1, sample_integer(self.knot_count, rng))
        is_arbitrary = sample_bernoulli(self.arbitrary_probability, rng)
        knot_values = rng.random(len(knots)) if is_arbitrary else np.abs(rng.normal(knots, self.knot_std))
        knot_values[0] *= self.black_factor
        return sample.replace_image(np.interp(sample.image, knots, knot_values))


@dataclass(frozen=True, kw_only=True)
class RandomBiasField(RandomTransform[ImageSampleT]):
    """Multiplies every slice by an MR coil's bias field, optionally with a seam between two stations.

    Each `std` is that of the logarithm of the gain at the image's edge, relative to its center.
    """

    row_std: float
    """Of the gradient from the first row to the last."""
    column_std: float
    diagonal_std: float = 0.0
    falloff_std: float = 0.0
    """Of the signal loss toward the first and last rows, at the ends of the coil."""
    seam_probability: float = 0.0
    seam_std: float = 0.35
    seam_position: Range = (-0.7, 0.7)
    """-1 is the first row and 1 the last."""

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        rows, columns = (np.linspace(-1, 1, size, dtype=np.float32) for size in sample.image.shape[-2:])
        stds = (self.row_std, self.falloff_std, self.column_std, self.diagonal_std)
        row_slope, falloff, column_slope, diagonal_slope = rng.normal(0, stds).tolist()
        row_log_gain = row_slope * rows - abs(falloff) * rows**4
        if sample_bernoulli(self.seam_probability, rng):
            row_log_gain += rng.normal(0, self.seam_std) * (rows > rng.uniform(*self.seam_position))
        log_gain = row_log_gain[:, None] + column_slope * columns + diagonal_slope * rows[:, None] * columns
        return sample.replace_image(sample.image * np.exp(log_gain))


@dataclass(frozen=True, kw_only=True)
class RandomBlur(RandomTransform[ImageSampleT]):
    """Applies a Gaussian filter, to simulate thick slices, coarse pixels or a soft reconstruction kernel."""

    sigma_ranges: tuple[Range, ...]
    """One range for each axis, or a single range for an isotropic filter. See `ImageSample.pixel_size` for the unit."""
    sigma_factor: Range | None = None
    """Multiplies all sigmas, which makes slight blur more frequent than strong blur."""

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        sigmas = np.array([rng.uniform(*limits) for limits in self.sigma_ranges])
        if self.sigma_factor:
            sigmas *= rng.uniform(*self.sigma_factor)
        sigmas_pixels = np.broadcast_to(sigmas / sample.pixel_size, sample.image.ndim)
        return sample.filter_channels(lambda channel: ndimage.gaussian_filter(channel, sigmas_pixels))


@dataclass(frozen=True, kw_only=True)
class RandomSharpen(RandomTransform[ImageSampleT]):
    """Applies an unsharp mask, to simulate a bone kernel."""

    amount: Range = (0.3, 1.2)
    sigma_pixels: float = 1.0

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        detail = sample.image - ndimage.gaussian_filter(sample.image, self.sigma_pixels)
        return sample.replace_image(sample.image + rng.uniform(*self.amount) * detail)


@dataclass(frozen=True, kw_only=True)
class RandomThickSlices(RandomTransform[ImageSampleT]):
    """Averages groups of rows and interpolates between them, to simulate a reformat of thick axial slices."""

    thickness_rows: Range

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        thickness = rng.uniform(*self.thickness_rows)
        rows = np.arange(sample.image.shape[-2])
        slice_centers = np.arange(-rng.uniform(0, thickness), len(rows) + thickness, thickness)
        overlaps = np.clip(thickness / 2 + 0.5 - np.abs(slice_centers[:, None] - rows), MIN_ROW_WEIGHT, 1)
        downsampling = overlaps / overlaps.sum(1, keepdims=True)
        upsampling = np.maximum(1 - np.abs(rows[:, None] - slice_centers) / thickness, 0)
        return sample.replace_image((upsampling @ downsampling).astype(np.float32) @ sample.image)


@dataclass(frozen=True, kw_only=True)
class RandomNoise(RandomTransform[ImageSampleT]):
    """Adds Gaussian noise."""

    std: Distribution
    reference_image_std: float | None = None
    """If set, `std` holds for an image with this standard deviation, and scales with the image's own."""
    is_magnitude: bool = False
    """Whether to take the absolute value, as in an MR magnitude image."""

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        std = self.std(rng)
        if self.reference_image_std:
            std *= float(sample.image.std()) / self.reference_image_std
        noisy = sample.image + std * rng.standard_normal(sample.image.shape, np.float32)
        return sample.replace_image(np.abs(noisy) if self.is_magnitude else noisy)
