"""Synthesize a CT from a vertebra mask: real bone shapes in simulated soft tissue."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.training.augmentation.distributions import Range, sample_smooth_noise


@dataclass(frozen=True)
class CtRenderer:
    """Renders a whole-vertebra mask as a CT with cortical bone, marrow, muscle and fat."""

    cortex_hu: Range = (330, 750)
    """Of a vertebra's surface voxels, which in a coarse scan are only partly cortical bone."""
    marrow_hu: Range = (110, 330)
    """From osteoporotic to young bone."""
    fat_hu: float = -100
    muscle_hu: float = 45
    ligament_hu: float = 60
    """Added to muscle in proportion to the local bone fraction, which simulates discs and ligaments."""
    bone_fraction_sigma_mm: float = 5
    fat_patch_mm: Range = (10, 25)
    fat_threshold: float = 0.1
    """Tissue is fat where standardized noise exceeds this, which is slightly less than half of it."""
    fat_suppression: float = 8
    """Subtracted from that noise in proportion to the local bone fraction, so that no disc is fat."""
    tissue_texture_hu: float = 15
    bone_texture_hu: float = 70
    """In addition to `tissue_texture_hu`."""
    texture_scale_mm: float = 5
    blur_sigma_mm: float = 0.6
    """The scanner's point spread function."""

    def __call__(self, mask: Volume, rng: np.random.Generator) -> Volume:
        labels, voxel_mm = mask.voxels, mask.spacing[::-1]
        is_bone = labels > 0
        is_marrow = is_bone & (ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3))
        bone_fraction = ndimage.gaussian_filter(is_bone.astype(np.float32), self.bone_fraction_sigma_mm / voxel_mm)
        fat_noise = sample_smooth_noise(labels.shape, rng.uniform(*self.fat_patch_mm) / voxel_mm, rng)
        is_fat = fat_noise - self.fat_suppression * bone_fraction > self.fat_threshold
        image = np.where(is_fat, self.fat_hu, self.muscle_hu + self.ligament_hu * bone_fraction).astype(np.float32)
        image[is_bone] = rng.uniform(*self.cortex_hu)
        image[is_marrow] = rng.uniform(*self.marrow_hu)
        texture = sample_smooth_noise(labels.shape, self.texture_scale_mm / voxel_mm, rng)
        image += (self.tissue_texture_hu + self.bone_texture_hu * is_bone) * texture
        return Volume(ndimage.gaussian_filter(image, self.blur_sigma_mm / voxel_mm), mask.ijk_to_ras)


render_ct = CtRenderer()
