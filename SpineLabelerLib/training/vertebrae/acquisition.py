"""Random noise, resolution and field of view for a `VertebraSample`."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from SpineLabelerLib.training.augmentation.base import RandomTransform
from SpineLabelerLib.training.augmentation.distributions import Range, sample_bernoulli
from SpineLabelerLib.training.vertebrae.sample import (
    VertebraSample,
    blur_volume,
    compute_grid,
    get_centered_indices,
    sample_volume,
)
from SpineLabelerLib.vertebrae.crop import BODY_CENTER_INDEX, CROP_SHAPE


@dataclass(frozen=True, kw_only=True)
class RandomQuantumNoise(RandomTransform[VertebraSample]):
    mean_std_hu: float = 22.0
    wavelength_voxels: Range = (1, 2.5)

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        noise = sample.generate_noise(rng.uniform(*self.wavelength_voxels), rng)
        return sample.replace_image(sample.image + rng.exponential(self.mean_std_hu) * noise)


@dataclass(frozen=True, kw_only=True)
class RandomSharpKernel(RandomTransform[VertebraSample]):
    """Enhances edges, as a bone reconstruction kernel does."""

    gain: Range = (0.3, 1.5)
    sigma_voxels: float = 0.9

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        edges = sample.image - blur_volume(sample.image, self.sigma_voxels)
        return sample.replace_image(sample.image + rng.uniform(*self.gain) * edges)


@dataclass(frozen=True, kw_only=True)
class RandomCoarsePixels(RandomTransform[VertebraSample]):
    pixel_mm: Range = (1.3, 4.3)
    """Sampled uniformly in its logarithm."""
    sigma_pixels: float = 0.3

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        factor = max(1.0, float(np.exp(rng.uniform(*np.log(self.pixel_mm)))) / sample.voxel_mm)
        blurred = blur_volume(sample.image, self.sigma_pixels * factor)[None, None]
        coarse = functional.interpolate(blurred, [round(size / factor) for size in CROP_SHAPE], mode="trilinear")
        return sample.replace_image(functional.interpolate(coarse, CROP_SHAPE, mode="trilinear")[0, 0])


@dataclass(frozen=True, kw_only=True)
class RandomObliqueSlabs(RandomTransform[VertebraSample]):
    """Averages axial or sagittal slabs, and interpolates between them as inference does."""

    thickness_mm: Range = (1.5, 5.5)
    axial_probability: float = 0.8
    tilt_std_radians: float = 0.15

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        thickness = rng.uniform(*self.thickness_mm) / sample.voxel_mm
        tilt = rng.normal(sample.tilt, self.tilt_std_radians)
        is_axial = sample_bernoulli(self.axial_probability, rng)
        indices = get_centered_indices(sample.image.device)
        normal = indices.new_tensor([np.cos(tilt), -np.sin(tilt), 0] if is_axial else [0, 0, 1]).reshape(3, 1, 1, 1)
        to_index = np.eye(4)
        to_index[:3, 3] = BODY_CENTER_INDEX

        def shift_image(image: Tensor, distance: Tensor | float) -> Tensor:
            return sample_volume(image[None], compute_grid(to_index, indices + distance * normal, CROP_SHAPE))[0]

        slab = (sample.image + shift_image(sample.image, thickness / 3) + shift_image(sample.image, -thickness / 3)) / 3
        phase = ((indices * normal).sum(0) / thickness + rng.random()) % 1
        previous, following = shift_image(slab, -phase * thickness), shift_image(slab, (1 - phase) * thickness)
        return sample.replace_image(torch.lerp(previous, following, phase))


@dataclass(frozen=True, kw_only=True)
class RandomTruncation(RandomTransform[VertebraSample]):
    """Ends the field of view superiorly, inferiorly, posteriorly or at both sides."""

    extent_voxels: Range = (4, 30)
    min_posterior_voxels: float = 26.0
    min_lateral_voxels: float = 8.0

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        inferior, posterior, right = get_centered_indices(sample.image.device)
        axial = np.cos(sample.tilt) * inferior - np.sin(sample.tilt) * posterior
        distances = (axial, -axial, posterior - self.min_posterior_voxels, right.abs() - self.min_lateral_voxels)
        is_inside = distances[rng.integers(len(distances))] < rng.uniform(*self.extent_voxels)
        return replace(sample, is_covered=sample.is_covered & is_inside)
