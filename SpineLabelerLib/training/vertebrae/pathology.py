"""Random disease and surgical hardware for a `VertebraSample`. Lengths are in crop voxels."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.training.augmentation.base import RandomTransform
from SpineLabelerLib.training.augmentation.distributions import Range, sample_bernoulli
from SpineLabelerLib.training.vertebrae.painting import DEPTH_SIGMA
from SpineLabelerLib.training.vertebrae.sample import VertebraSample, blur_volume, threshold_softly

Box = tuple[tuple[float, float, float], tuple[float, float, float]]
"""The minimum and maximum of a point's inferior, posterior and lateral offset from the body's center."""


@dataclass(frozen=True, kw_only=True)
class RandomBoneGain(RandomTransform[VertebraSample]):
    """Scales everything denser than soft tissue, as osteoporosis and the tube voltage do."""

    log_std: float = 0.3
    local_log_std: float = 0.12
    max_soft_tissue_hu: float = 80.0

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        gain = torch.exp(
            rng.normal(0, self.log_std) + self.local_log_std * sample.generate_noise(wavelength=25, rng=rng)
        )
        return sample.replace_image(sample.image + (gain - 1) * (sample.image - self.max_soft_tissue_hu).clamp(min=0))


@dataclass(frozen=True, kw_only=True)
class RandomMarrowDisease(RandomTransform[VertebraSample]):
    """Shifts the marrow's attenuation, and adds patches of lytic lesion, blastic lesion or cement."""

    max_shift_hu: float = 130.0
    lesion_hu: tuple[float, ...] = (40, 500, 900, 1800)
    lesion_wavelength: Range = (6, 18)
    lesion_threshold: Range = (0.7, 2.2)
    """In standard deviations: lesions cover between a quarter and a hundredth of the marrow."""

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        marrow = threshold_softly(
            blur_volume(sample.alternate_vertebrae, DEPTH_SIGMA).amax(0), threshold=0.8, edge_width=0.05
        )
        sample = sample.replace_image(sample.image + marrow * self.max_shift_hu * rng.uniform(-1, 1))
        field = sample.generate_noise(rng.uniform(*self.lesion_wavelength), rng)
        lesions = threshold_softly(field, rng.uniform(*self.lesion_threshold), edge_width=0.12)
        return sample.paint(marrow * lesions, float(rng.choice(self.lesion_hu)) * rng.uniform(0.7, 1.3))


@dataclass(frozen=True, kw_only=True)
class RandomAnkylosis(RandomTransform[VertebraSample]):
    """Bridges the discs and facet joints with bone, which belongs to neither vertebra."""

    bridge_hu: Range = (150, 600)
    texture_hu: float = 80.0

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        proximity_to_both = blur_volume(sample.alternate_vertebrae, sigma=3.0).amin(0)
        threshold = 0.12 + 0.05 * sample.generate_noise(wavelength=20, rng=rng)
        bridge = threshold_softly(proximity_to_both, threshold.clamp(min=0.08), edge_width=0.012) * (1 - sample.bone)
        return sample.paint(
            bridge, rng.uniform(*self.bridge_hu) + self.texture_hu * sample.generate_noise(wavelength=3, rng=rng)
        )


@dataclass(frozen=True, kw_only=True)
class RandomAorta(RandomTransform[VertebraSample]):
    """Adds a vessel that touches the bodies, with any enhancement and with calcified plaques."""

    max_angle_radians: float = 1.4
    """From the anterior direction."""
    radius: Range = (3, 12)
    body_radius: Range = (10, 15)
    lumen_hu: Range = (40, 480)
    plaque_hu: Range = (400, 1100)

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        angle, radius = self.max_angle_radians * rng.uniform(-1, 1), rng.uniform(*self.radius)
        center = (rng.uniform(*self.body_radius) + radius) * np.array([-np.cos(angle), np.sin(angle)])
        distance = torch.hypot(sample.position[1] - center[0], sample.position[2] - center[1])
        depth = radius - distance + sample.generate_noise(wavelength=30, rng=rng)
        is_outside_bone = 1 - threshold_softly(blur_volume(sample.bone, DEPTH_SIGMA), threshold=0.2, edge_width=0.03)
        sample = sample.paint(threshold_softly(depth, 0, edge_width=0.5) * is_outside_bone, rng.uniform(*self.lumen_hu))
        is_calcified = threshold_softly(
            sample.generate_noise(wavelength=6, rng=rng), rng.uniform(0, 3), edge_width=0.17
        )
        return sample.paint(torch.exp(-(depth**2)) * is_calcified * is_outside_bone, rng.uniform(*self.plaque_hu))


@dataclass(frozen=True, kw_only=True)
class RandomPedicleScrews(RandomTransform[VertebraSample]):
    """Adds pedicle screws, rods and cages over three or five levels, with streaks. The target excludes the metal."""

    screw_head: Box = ((-5, 30, 12), (0, 42, 20))
    screw_tip: Box = ((-3, -9, 3), (3, 2, 8))
    screw_radius: Range = (1.4, 2.6)
    rod_radius: Range = (2.0, 3.5)
    cage_probability: float = 0.4
    cage_half_width: Range = (1, 8)
    cage_radius: Range = (2, 4)
    metal_hu: Range = (2200, 3500)
    max_streak_hu: float = 2500.0
    streak_count: Range = (6, 20)

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        inferior, posterior, right = sample.position
        levels, lateral = inferior / sample.level_height, right.abs()
        level_offset = (levels - levels.round()) * sample.level_height
        periodic = torch.stack([level_offset, posterior, lateral])  # The same coordinates on each level and side.
        head, along_spine = rng.uniform(*self.screw_head), np.array([sample.level_height, 0, 0])
        parts = [
            _compute_tube(periodic, head, rng.uniform(*self.screw_tip), rng.uniform(*self.screw_radius)),
            _compute_tube(periodic, head - along_spine, head + along_spine, rng.uniform(*self.rod_radius)),
        ]
        if sample_bernoulli(self.cage_probability, rng):
            cage_end = along_spine / 2 + [0, 0, rng.uniform(*self.cage_half_width)]
            parts.append(_compute_tube(periodic.abs(), along_spine / 2, cage_end, rng.uniform(*self.cage_radius)))
        metal = torch.stack(parts).amax(0) * ((levels - int(rng.integers(-2, 3))).abs() < rng.choice([1.5, 2.5]))

        phase = rng.uniform(*self.streak_count) * torch.atan2(posterior - head[1], lateral - head[2])
        streaks = torch.sin(phase + 2 * sample.generate_noise(wavelength=8, rng=rng))
        halo = blur_volume(metal, sigma=6.0)
        amplitude = rng.uniform(0, self.max_streak_hu) * (halo + halo.mean((1, 2), keepdim=True) / 2)
        sample = replace(sample, image=sample.image + amplitude * streaks, target=sample.target * (1 - metal))
        return sample.paint(blur_volume(metal, sigma=0.7), rng.uniform(*self.metal_hu))


def _compute_tube(position: Tensor, start: Array, stop: Array, radius: float) -> Tensor:
    """Return the mask of the points of (3, ...) `position` within `radius` of the segment between two (3,) points."""
    offsets = position - position.new_tensor(start).reshape(3, 1, 1, 1)
    direction = position.new_tensor(stop - start).reshape(3, 1, 1, 1)
    fraction = ((offsets * direction).sum(0) / direction.square().sum()).clamp(0, 1)
    distance = (offsets - fraction * direction).square().sum(0).sqrt()
    return threshold_softly(-distance, -radius, edge_width=0.3)
