"""Synthesize a CT around true vertebra masks. Lengths are in crop voxels.

The synthetic scans teach the shapes of vertebrae that the corpus has only as masks, the cervical ones above all.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from SpineLabelerLib.training.augmentation.base import RandomTransform
from SpineLabelerLib.training.augmentation.distributions import Range
from SpineLabelerLib.training.vertebrae.sample import VertebraSample, blur_volume, threshold_softly

ARCH_START = 12.0
"""The posterior offset from the body's center at which the vertebral arch begins."""
DEPTH_SIGMA = 1.1
"""A mask blurred by this measures depth: 0.5 at the surface, and near 1 in the marrow. Thin parts never reach 1."""
PELVIC_LEVELS, SKULL_BASE_LEVELS, TRANSITIONAL_RIB_LEVELS = ("L4", "L5", "L6"), ("C1", "C2", "C3"), ("C7", "L1")


@dataclass(frozen=True, kw_only=True)
class PaintedTransform(RandomTransform[VertebraSample]):
    """A step of the synthesis, which does not apply to real scans."""

    def is_applicable(self, sample: VertebraSample) -> bool:
        return sample.is_painted


@dataclass(frozen=True, kw_only=True)
class SmoothMasks(PaintedTransform):
    """Removes the steps that a mask's slices leave on its surface."""

    sigma_range: Range = (0.6, 0.9)
    threshold: float = 0.48
    """Just under a half, because blurring shrinks convex shapes."""

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        masks = torch.cat([sample.target[None], sample.alternate_vertebrae])
        masks = threshold_softly(blur_volume(masks, rng.uniform(*self.sigma_range)), self.threshold, edge_width=0.07)
        return replace(sample, target=masks[0], alternate_vertebrae=masks[1:])


@dataclass(frozen=True, kw_only=True)
class PaintSoftTissue(PaintedTransform):
    """Replaces the image by muscle, patches of fat, two organs away from the spine, and the discs."""

    muscle_hu: Range = (25, 75)
    muscle_texture_hu: float = 12.0
    fat_hu: Range = (-125, -50)
    fat_wavelength: Range = (5, 16)
    organ_hu: Range = (-950, 250)
    """From lung and bowel gas to enhanced viscera."""
    organ_wavelength: Range = (15, 45)
    disc_hu: Range = (55, 125)

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        bone_proximity, posterior = blur_volume(sample.bone, sigma=4.0), sample.position[1]
        texture = self.muscle_texture_hu * sample.generate_noise(wavelength=8, rng=rng)
        sample = sample.replace_image(rng.uniform(*self.muscle_hu) + texture)
        fat_field = sample.generate_noise(rng.uniform(*self.fat_wavelength), rng)
        sample = sample.paint(
            threshold_softly(fat_field, rng.normal(0.2, 0.4), edge_width=0.2), rng.uniform(*self.fat_hu)
        )
        organ_threshold = 14 * bone_proximity + (posterior / 25).clamp(min=0)  # Organs lie anteriorly, off the bone.
        for _ in range(2):
            organ_field = sample.generate_noise(rng.uniform(*self.organ_wavelength), rng) + rng.normal(0.3, 0.6)
            sample = sample.paint(
                threshold_softly(organ_field, organ_threshold, edge_width=0.1), rng.uniform(*self.organ_hu)
            )
        discs = threshold_softly(bone_proximity, threshold=0.4, edge_width=0.05) * (posterior < ARCH_START)
        return sample.paint(discs, rng.uniform(*self.disc_hu))


@dataclass(frozen=True, kw_only=True)
class PaintBones(PaintedTransform):
    """Paints cortex and marrow into the vertebrae, and into ribs and other bones that the network must exclude."""

    marrow_hu: Range = (0, 360)
    marrow_texture_hu: Range = (10, 70)
    cortex_excess_hu: Range = (250, 1200)
    """Above the marrow, in the arch."""
    body_cortex_factor: float = 0.6
    marrow_depth: Range = (0.66, 0.88)
    arch_extra_depth: float = 0.09
    joint_depth: Range = (0.04, 0.35)
    """Other bones end at this depth of the vertebrae, which leaves a joint space of up to 2 mm."""
    point_spread_sigma: Range = (0.3, 0.7)

    def apply(self, sample: VertebraSample, rng: np.random.Generator) -> VertebraSample:
        is_near_vertebra = threshold_softly(
            blur_volume(sample.bone, DEPTH_SIGMA), rng.uniform(*self.joint_depth), edge_width=0.025
        )
        other_bones = torch.maximum(_generate_flat_bones(sample, rng), _generate_ribs(sample, rng)) * (
            1 - is_near_vertebra
        )
        bones = torch.cat([sample.alternate_vertebrae, other_bones[None]])
        is_arch = threshold_softly(sample.position[1], ARCH_START, edge_width=3)
        variation = sample.generate_noise(wavelength=11, rng=rng)
        marrow_depth = rng.uniform(*self.marrow_depth) + self.arch_extra_depth * is_arch + 0.05 * variation
        is_marrow = threshold_softly(blur_volume(bones, DEPTH_SIGMA).amax(0), marrow_depth, edge_width=0.04)

        marrow_hu = rng.uniform(*self.marrow_hu)
        texture = sample.generate_noise(wavelength=2, rng=rng) + 0.7 * sample.generate_noise(wavelength=9, rng=rng)
        cortex_factor = (self.body_cortex_factor + (1 - self.body_cortex_factor) * is_arch) * torch.exp(
            0.3 * variation.flip(0)
        )
        excess_hu = torch.lerp(
            rng.uniform(*self.cortex_excess_hu) * cortex_factor,
            rng.uniform(*self.marrow_texture_hu) * texture,
            is_marrow,
        )
        sample = sample.paint(bones.sum(0).clamp(max=1), marrow_hu + excess_hu)
        return sample.replace_image(blur_volume(sample.image, rng.uniform(*self.point_spread_sigma)))


def _generate_flat_bones(sample: VertebraSample, rng: np.random.Generator) -> Tensor:
    """Return a mask of random shapes beside the spine, dense where the pelvis or the skull base would be."""
    inferior, lateral = sample.position[0], sample.position[2].abs()
    threshold = 4.9 - 3 * threshold_softly(lateral, threshold=21, edge_width=1)  # In standard deviations of the noise.
    if sample.level in PELVIC_LEVELS:
        threshold -= 2.2 * threshold_softly(inferior + lateral, rng.uniform(40, 56), edge_width=5)
    elif sample.level in SKULL_BASE_LEVELS:
        skull_distance = sample.level_height * (int(sample.level[1]) - 0.5)
        threshold -= 4 * threshold_softly(-inferior, skull_distance, edge_width=2)
    return threshold_softly(sample.generate_noise(rng.uniform(10, 25), rng), threshold, edge_width=0.08)


def _generate_ribs(sample: VertebraSample, rng: np.random.Generator) -> Tensor:
    """Return a mask of one pair of ribs per level, which curve posteriorly and inferiorly from the bodies."""
    inferior, posterior, right = sample.position
    if not (sample.level.startswith("T") or (sample.level in TRANSITIONAL_RIB_LEVELS and rng.integers(2))):
        return torch.zeros_like(right)
    head_lateral, head_posterior, head_superior_levels = (
        rng.uniform(11, 15),
        rng.uniform(5, 10),
        rng.uniform(0.15, 0.45),
    )
    posterior_excursion, slope, radius = rng.uniform(7, 24), rng.uniform(0, 0.4), rng.uniform(3, 5.2)
    length = (right.abs() - head_lateral).clamp(min=0)
    levels = (inferior - slope * length) / sample.level_height + head_superior_levels
    axis_posterior = head_posterior + posterior_excursion * torch.tanh(length / 20)
    distance = 0.85 * torch.hypot((levels - levels.round()) * sample.level_height, posterior - axis_posterior)
    return threshold_softly(-distance, -radius, edge_width=0.3) * (length > 0)
