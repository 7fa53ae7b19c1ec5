"""Synthesize a CT, or an MR of random contrast, around real bone shapes, for the masks that have no scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.arrays import Array, sigmoid
from SpineLabelerLib.shapes.crops import BodyCrop
from SpineLabelerLib.training.augmentation.base import blend
from SpineLabelerLib.training.augmentation.distributions import Range, sample_smooth_noise


@dataclass(frozen=True)
class TissueIntensities:
    """The range of each tissue's intensity. Each image samples one value from it."""

    muscle: Range
    fat: Range
    organ: Range
    """Of the structures anterior to the spine: lung, bowel and vessels."""
    fluid: Range
    annulus: Range
    nucleus: Range
    marrow: Range
    cortex: Range
    marrow_texture_std: Range


CT_TISSUES = TissueIntensities(
    muscle=(30, 70), fat=(-120, -60), organ=(-900, 300), fluid=(10, 40), annulus=(70, 120), nucleus=(50, 100),
    marrow=(60, 380), cortex=(300, 900), marrow_texture_std=(15, 70),
)  # fmt: skip
MR_TISSUES = TissueIntensities(
    muscle=(0.08, 0.35), fat=(0.3, 1.0), organ=(0.0, 0.7), fluid=(0.1, 1.0), annulus=(0.05, 0.3), nucleus=(0.1, 0.8),
    marrow=(0.15, 0.7), cortex=(0.0, 0.15), marrow_texture_std=(0.01, 0.06),
)  # fmt: skip
CORTEX_THICKNESS_MM = (0.6, 1.5)
"""The apparent thickness, including a scan's blur."""
ARCH_EXTRA_CORTEX_MM = 0.9
CANAL_RADIUS_MM = (6.0, 8.5)
TISSUE_SCALE_MM, ORGAN_SCALE_MM, TRABECULAR_SCALE_MM = (6.0, 22.0), (15, 40), (2, 4)
BLUR_SIGMA_MM = 0.5
MR_SLICE_SIGMA_MM = (0.8, 1.8)
"""Across slices that are 3 to 6 mm thick, which nearly removes the dark line of a lateral wall."""


def synthesize_images(
    crop: BodyCrop,
    bone: Array,
    anterior_column: Array,
    discs: Array,
    ct_flags: Sequence[bool],
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Yield a CT for each true value in `ct_flags`, and an MR for each false one.

    Args:
        crop: Defines the grid. The images and the three masks are (slices, rows, columns) on it.
        bone: The mask of all bone.
        anterior_column: The mask of the bodies and discs together.
        discs: The mask of the discs.
    """
    spacing_mm = np.linalg.norm(crop.index_to_ras[:3, :3], axis=0)
    bone_depth_mm = ndimage.distance_transform_edt(bone > 0.5, spacing_mm) - spacing_mm[1] / 2
    smooth_column = ndimage.gaussian_filter(anterior_column.clip(0, 1), 2 / spacing_mm)
    nucleus = discs * sigmoid(14 * (ndimage.gaussian_filter(anterior_column, 5 / spacing_mm) - 0.8))
    posterior_mm, lateral_mm = _compute_posterior_wall_offsets(anterior_column, spacing_mm)
    remoteness = 1 - 4 * ndimage.gaussian_filter(bone + discs, 3 / spacing_mm)  # 1 far from the spine

    def sample_texture(scale_mm: Range = TISSUE_SCALE_MM) -> Array:
        return sample_smooth_noise(bone.shape, np.maximum(rng.uniform(*scale_mm, 3) / spacing_mm, 1), rng)

    for is_ct in ct_flags:
        tissues = CT_TISSUES if is_ct else MR_TISSUES
        image = np.full(bone.shape, rng.uniform(*tissues.muscle), np.float32)
        canal_radius_mm = rng.uniform(*CANAL_RADIUS_MM)
        canal_depth_mm = canal_radius_mm - np.hypot(posterior_mm - canal_radius_mm - 1, lateral_mm / 1.25)
        layers = [
            (sigmoid(6 * sample_texture() + rng.normal(0, 1.5)), tissues.fat),
            (sigmoid(10 * (sample_texture(ORGAN_SCALE_MM) + remoteness - 1)) * (posterior_mm < 0), tissues.organ),
            (sigmoid(5 * (0.6 * sample_texture() + 1.5 - 2.5 * remoteness)), tissues.fat),  # paravertebral fat
            (sigmoid(2 * canal_depth_mm), tissues.fluid),
            (sigmoid(2 * (canal_depth_mm - 3.5)) * rng.random(), tissues.muscle),  # the spinal cord
            (np.maximum(discs, sigmoid(20 * (smooth_column - 0.4))), tissues.annulus),
            (nucleus, tissues.nucleus),
            (bone, tissues.cortex),
        ]
        for opacity, intensity_range in layers:
            image[:] = blend(image, opacity, rng.uniform(*intensity_range))
        cortex_mm = rng.uniform(*CORTEX_THICKNESS_MM) * (1 + 0.4 * sample_texture())
        cortex_mm = cortex_mm + ARCH_EXTRA_CORTEX_MM * (smooth_column < 0.2)
        texture_std = rng.uniform(*tissues.marrow_texture_std)
        texture = texture_std * (sample_texture(TRABECULAR_SCALE_MM) + 0.7 * sample_texture())
        image[:] = blend(image, sigmoid(4 * (bone_depth_mm - cortex_mm)) * bone, rng.uniform(*tissues.marrow) + texture)
        slice_sigma_mm = BLUR_SIGMA_MM if is_ct else rng.uniform(*MR_SLICE_SIGMA_MM)
        yield ndimage.gaussian_filter(
            image + 0.4 * texture, [slice_sigma_mm, BLUR_SIGMA_MM, BLUR_SIGMA_MM] / spacing_mm
        )


def _compute_posterior_wall_offsets(anterior_column: Array, spacing_mm: Array) -> tuple[Array, Array]:
    """Return millimeters behind the posterior wall, (1, rows, columns), and from the middle slice, (slices, 1, 1)."""
    middle_index = round(ndimage.center_of_mass(anterior_column)[0])
    middle_mask = anterior_column[middle_index] > 0.5
    rows = np.flatnonzero(middle_mask.any(1))
    wall_columns = middle_mask.shape[1] - middle_mask[rows, ::-1].argmax(1)
    smooth_wall_columns = ndimage.gaussian_filter1d(np.interp(range(len(middle_mask)), rows, wall_columns), 6)
    posterior_mm = (np.arange(middle_mask.shape[1]) - smooth_wall_columns[:, None]) * spacing_mm[2]
    return posterior_mm[None], (np.arange(len(anterior_column)) - middle_index)[:, None, None] * spacing_mm[0]
