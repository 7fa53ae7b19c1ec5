"""The intensity augmentation of sagittal crops. After the first transform, intensities run from 0 to about 1."""

from dataclasses import dataclass, replace

import numpy as np

from SpineLabelerLib.detection.network.network_io import CT_WINDOW_HU, apply_window, compute_intensity_window
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.training.augmentation.annotation import RandomAnnotation
from SpineLabelerLib.training.augmentation.base import ByModality, Compose, OneOf, RandomTransform
from SpineLabelerLib.training.augmentation.distributions import (
    Mixture,
    Range,
    Uniform,
    sample_bernoulli,
    sample_factor,
)
from SpineLabelerLib.training.augmentation.intensity import (
    RandomBiasField,
    RandomBlur,
    RandomGamma,
    RandomIntensityRemap,
    RandomNoise,
    RandomSharpen,
)
from SpineLabelerLib.training.sagittal.crops import SagittalCrop
from SpineLabelerLib.training.sagittal.pathology import (
    RandomBonyBridge,
    RandomCorpectomy,
    RandomDiscIntensity,
    RandomInstrumentation,
    RandomLesion,
)

BLUR_SIGMA_RANGES_MM = ((0, 2.5), (0, 2.2))
"""Along the inferior and posterior axes. The maximum resembles 8 mm axial slices."""
SHARPEN_FRACTION = 0.25
"""Of the crops that are not blurred."""
RIB_GAIN = (0.85, 1.15)
"""Simulates denser and thinner ribs."""


@dataclass(frozen=True, kw_only=True)
class RandomWindow(RandomTransform[SagittalCrop]):
    """Maps raw values to 0 to 1. A CT's window is near that of inference, or arbitrary as in a published figure."""

    standard_probability: float = 0.6
    lower_std_hu: float = 25
    upper_log_std: float = 0.22
    arbitrary_lower_log_hu: Range = (4.5, 6.9)
    """The logarithm of the negated lower limit: -90 to -1000 HU, from a soft-tissue window to one that shows air."""
    arbitrary_upper_hu: Range = (300, 1600)
    min_standard_lower_hu: float = -330
    """With a lower limit below this, the crop is treated as a figure without Hounsfield units."""

    def apply(self, crop: SagittalCrop, rng: np.random.Generator) -> SagittalCrop:
        if not crop.hounsfield:
            return crop.replace_image(
                apply_window(crop.image, compute_intensity_window(crop.image[crop.valid_mask], is_hounsfield=False))
            )
        lower, upper = self._sample_ct_window(rng)
        crop = replace(crop, has_standard_ct_window=lower > self.min_standard_lower_hu)
        return crop.replace_image(apply_window(crop.image, (lower, upper)))

    def _sample_ct_window(self, rng: np.random.Generator) -> Range:
        if sample_bernoulli(self.standard_probability, rng):
            lower, upper = CT_WINDOW_HU
            return lower + rng.normal(0, self.lower_std_hu), upper * sample_factor(self.upper_log_std, rng)
        return -np.exp(rng.uniform(*self.arbitrary_lower_log_hu)), rng.uniform(*self.arbitrary_upper_hu)


@dataclass(frozen=True, kw_only=True)
class RandomPercentileWindow(RandomTransform[SagittalCrop]):
    """Applies the window that inference gives a scan without Hounsfield units."""

    width_log_std: float = 0.15
    """Inference takes the percentiles of the entire scan, which differ from a crop's."""

    def is_applicable(self, crop: SagittalCrop) -> bool:
        return not crop.has_standard_ct_window

    def apply(self, crop: SagittalCrop, rng: np.random.Generator) -> SagittalCrop:
        lower, upper = compute_intensity_window(crop.image[crop.valid_mask], is_hounsfield=False)
        width = (upper - lower) * sample_factor(self.width_log_std, rng)
        return crop.replace_image(apply_window(crop.image, (lower, lower + width)))


@dataclass(frozen=True, kw_only=True)
class RandomContrastPreservingRemap(RandomIntensityRemap[SagittalCrop]):
    """Discards a curve that makes the discs indistinguishable from the bodies, since the labels would be noise."""

    arbitrary_probability: float = 0.5
    min_contrast_fraction: float = 0.45

    def apply(self, crop: SagittalCrop, rng: np.random.Generator) -> SagittalCrop:
        remapped = super().apply(crop, rng)
        has_contrast = _measure_spine_contrast(remapped) >= self.min_contrast_fraction * _measure_spine_contrast(crop)
        return remapped if has_contrast else crop


def _measure_spine_contrast(crop: SagittalCrop) -> float:
    """Return the standard deviation of the intensities along the centerline, or 1 if it lies outside the crop."""
    bodies = crop.ground_truth.bodies
    if len(bodies) == 0:
        return 1.0
    rows = np.arange(len(crop.image))
    columns = np.interp(rows, bodies[:, 0], bodies[:, 1], left=-1, right=-1).astype(int)
    is_visible = (columns >= 0) & (columns < crop.image.shape[1])
    return float(crop.image[rows[is_visible], columns[is_visible]].std()) if is_visible.any() else 1.0


def _build_blur_or_sharpen(blur_probability: float) -> OneOf[SagittalCrop]:
    return OneOf(
        [
            RandomBlur(probability=blur_probability, sigma_ranges=BLUR_SIGMA_RANGES_MM, sigma_factor=(0.4, 1)),
            RandomSharpen(probability=SHARPEN_FRACTION * (1 - blur_probability)),
        ]
    )


SAGITTAL_AUGMENTATION: Compose[SagittalCrop] = Compose(
    [
        RandomWindow(),
        # CT intensities are calibrated, so they vary less.
        ByModality(
            ct=[RandomContrastPreservingRemap(probability=0.16), RandomGamma(log_std=0.1)],
            mr=[RandomContrastPreservingRemap(probability=0.33), RandomGamma(log_std=0.28)],
        ),
        RandomBonyBridge(),
        RandomDiscIntensity(),
        RandomLesion(),
        RandomCorpectomy(),
        RandomInstrumentation(),
        # The coil lies under the back, so the gradient across the columns is the steeper one.
        ByModality(
            mr=[
                RandomBiasField(
                    row_std=0.22, column_std=0.33, diagonal_std=0.22, falloff_std=0.44, seam_probability=0.1
                )
            ]
        ),
        RandomAnnotation(probability=0.22, level_count=(1, 8)),
        # Sagittal CT is usually reformatted from axial slices, so it is blurred more often.
        ByModality(ct=[_build_blur_or_sharpen(0.55)], mr=[_build_blur_or_sharpen(0.35)]),
        # The training scans were downsampled, so they have too little noise.
        RandomNoise(
            probability=0.6,
            std=Mixture(0.75, Uniform(0, 0.04), Uniform(0.04, 0.13)),
            reference_image_std=0.25,
            is_magnitude=True,
        ),
        RandomPercentileWindow(),
    ]
)


def build_network_input(crop: SagittalCrop, rng: np.random.Generator) -> Array:
    """Augment `crop`, and return the (2, rows, columns) input channels: the image from 0 to 1, and the ribs."""
    crop = SAGITTAL_AUGMENTATION(crop, rng)
    channels = np.stack([np.clip(crop.image, 0, 1), crop.ribs * rng.uniform(*RIB_GAIN)])
    return channels.astype(np.float32) * crop.valid_mask
