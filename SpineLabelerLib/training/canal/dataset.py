"""Sample augmented disc crops, including simulated stenoses and fat-suppressed images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.geometry.arrays import EPSILON, Array
from SpineLabelerLib.geometry.resampling import interpolate_bilinear
from SpineLabelerLib.training.augmentation.base import Compose, ImageSample, OneOf, RandomTransform, blend
from SpineLabelerLib.training.augmentation.distributions import (
    Exponential,
    Normal,
    Range,
    sample_bernoulli,
    sample_factor,
)
from SpineLabelerLib.training.augmentation.intensity import (
    RandomBiasField,
    RandomBlur,
    RandomGamma,
    RandomNoise,
    RandomSharpen,
)
from SpineLabelerLib.training.augmentation.spatial import RandomAspectRatio, RandomRotation
from SpineLabelerLib.training.canal.patches import CROP_OFFSETS, DISC, IN_SCAN, INTENSITY, IS_LABELED, SAC, DiscPatch

MASK_COUNT, PRIMARY_GRADE_COUNT, OTHER_T2_COUNT, OTHER_SEQUENCE_COUNT = 11, 10, 9, 2
"""The patches of each kind in a batch."""
SCALE_LOG_STD, SHIFT_STD = 0.06, 0.06
"""The error of a pose. The shift is in level heights."""
VERTICAL_FLIP_PROBABILITY = 0.25
PSEUDO_LABEL_WEIGHT = 0.5
DISC_MAP_WEIGHT = 0.3
GRADE_SCORES = slice(io.PFIRRMANN, None)
PFIRRMANN_SCORES = [io.PFIRRMANN, io.AUXILIARY_PFIRRMANN]


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscSample(ImageSample):
    planes: Array
    """(rows, columns, `PLANE_COUNT`). `image` supersedes the intensity plane."""
    scores: Array

    @property
    def has_masks(self) -> bool:
        return bool(self.planes[..., IS_LABELED].any())

    def remove_targets(self, score_indices: slice | list[int]) -> "DiscSample":
        """Return a copy in which the scores at `score_indices` are unlabeled."""
        scores = self.scores.copy()
        scores[score_indices] = np.nan
        return replace(self, scores=scores)


@dataclass(frozen=True, kw_only=True)
class RandomStenosis(RandomTransform[DiscSample]):
    """Compresses the sac at the disc from both sides, and darkens it as crowded nerve roots do."""

    remaining_fraction: Range = (0.1, 0.75)
    half_length: Range = (0.1, 0.25)
    """The standard deviation of the compression along the sac, in level heights."""
    row_offset_std: float = 0.06
    falloff_pixels: float = 14.0
    """The distance from the sac over which the surrounding tissue follows it."""
    root_intensity: Range = (0.15, 0.45)
    ligament_depth_pixels: Range = (2.0, 7.0)
    """The standard deviation of the dark, thickened ligamentum flavum behind the sac."""
    max_opacity_gain: float = 1.6
    anterior_fraction: Range = (0.1, 0.8)
    """The part of the compression that comes from the disc."""
    min_width_pixels: float = 6.0

    def is_applicable(self, sample: DiscSample) -> bool:
        return (
            sample.scores[io.MIDLINE] > 0.5 and sample.planes[io.ROW_COUNT // 2, :, SAC].sum() > self.min_width_pixels
        )

    def apply(self, sample: DiscSample, rng: np.random.Generator) -> DiscSample:
        sac, columns = sample.planes[..., SAC], np.arange(io.COLUMN_COUNT)
        widths = np.maximum(sac.sum(1), 1)
        anterior_edges = ndimage.gaussian_filter1d(sac @ columns / widths - widths / 2, 1)
        distances = (io.ROW_OFFSETS - rng.normal(0, self.row_offset_std)) / rng.uniform(*self.half_length)
        compression = (1 - rng.uniform(*self.remaining_fraction)) * np.exp(-0.5 * distances**2)
        anterior_fraction = rng.uniform(*self.anterior_fraction)
        source_columns = np.empty(sac.shape)
        for row, (edge, width, loss) in enumerate(zip(anterior_edges, widths, compression * widths, strict=True)):
            knots = edge + np.array([-self.falloff_pixels, 0, width, width + self.falloff_pixels])
            shifts = loss * np.array([0, anterior_fraction, anterior_fraction - 1, 0])
            source_columns[row] = columns - np.interp(columns, knots + shifts, shifts)
        planes = sample.planes.copy()
        planes[..., INTENSITY] = sample.image
        planes = interpolate_bilinear(planes, np.indices(sac.shape)[0], source_columns)
        root_opacity, ligament_opacity = np.minimum(1, rng.uniform(0, self.max_opacity_gain, (2, 1)) * compression)
        depths = (source_columns - (anterior_edges + widths)[:, None]) / rng.uniform(*self.ligament_depth_pixels)
        is_ligament = (depths > 0) * np.exp(-0.5 * depths**2) * (1 - planes[..., SAC])
        image = planes[..., INTENSITY] * (1 - is_ligament * ligament_opacity[:, None])
        root_intensities = np.minimum(image, rng.uniform(*self.root_intensity))
        image = blend(image, planes[..., SAC] * root_opacity[:, None], root_intensities)
        return replace(sample, planes=planes).replace_image(image).remove_targets(GRADE_SCORES)


@dataclass(frozen=True, kw_only=True)
class RandomFatContrast(RandomTransform[DiscSample]):
    """Brightens fat and marrow relative to the sac, as in a turbo spin echo image with a shorter echo time."""

    fat_intensity: Range = (0.8, 1.3)
    """Relative to the brightest fluid."""
    gamma: Range = (0.55, 1.1)
    bright_percentile: float = 98
    min_sac_pixel_count: int = 100

    def is_applicable(self, sample: DiscSample) -> bool:
        return sample.planes[..., SAC].sum() > self.min_sac_pixel_count

    def apply(self, sample: DiscSample, rng: np.random.Generator) -> DiscSample:
        is_fluid = ndimage.gaussian_filter(sample.planes[..., SAC], 1)
        fluid, fat = (np.percentile(sample.image * mask, self.bright_percentile) for mask in (is_fluid, 1 - is_fluid))
        tissue = (
            (sample.image / max(fat, EPSILON)) ** rng.uniform(*self.gamma) * fluid * rng.uniform(*self.fat_intensity)
        )
        return sample.replace_image(blend(tissue, is_fluid, sample.image)).remove_targets(PFIRRMANN_SCORES)


@dataclass(frozen=True, kw_only=True)
class RandomFatSuppression(RandomTransform[DiscSample]):
    """Darkens fat and marrow to the intensity of muscle or less, as STIR does. The result is labeled as not T2."""

    muscle_percentile: Range = (15, 35)
    fat_slope: Range = (-0.3, 0.03)
    """The change of the output for each unit of intensity above muscle."""
    min_fat_fraction: float = 0.4
    """Of the intensity of muscle."""

    def is_applicable(self, sample: DiscSample) -> bool:
        return sample.has_masks

    def apply(self, sample: DiscSample, rng: np.random.Generator) -> DiscSample:
        image = sample.image
        muscle = np.percentile(image, rng.uniform(*self.muscle_percentile))
        fat = np.maximum(muscle + rng.uniform(*self.fat_slope) * (image - muscle), self.min_fat_fraction * muscle)
        is_fluid = ndimage.gaussian_filter(sample.planes[..., SAC] + sample.planes[..., DISC], 0.7).clip(0, 1)
        scores = np.full_like(sample.scores, np.nan)
        scores[io.T2] = 0
        return replace(sample, scores=scores).replace_image(blend(np.minimum(image, fat), is_fluid, image))


SPATIAL_TRANSFORM = Compose([RandomRotation(degrees=Normal(0, 6)), RandomAspectRatio(log_std=0.05)])
SCANNER_TRANSFORM: Compose[DiscSample] = Compose(
    [
        RandomGamma(log_std=0.15, probability=0.7),
        RandomBiasField(row_std=0.1, column_std=0.2, probability=0.6),
        OneOf([RandomBlur(sigma_ranges=((0.3, 0.9),), probability=0.2), RandomSharpen(probability=0.35)]),
        RandomNoise(std=Exponential(0.015), is_magnitude=True, probability=0.5),
    ]
)
MASK_TRANSFORM: Compose[DiscSample] = Compose([RandomStenosis(probability=0.2), RandomFatContrast(probability=0.5)])
OTHER_T2_TRANSFORM: OneOf[DiscSample] = OneOf([RandomStenosis(probability=0.15), RandomFatSuppression(probability=0.1)])


class CanalDataset:
    """Draws a fixed number of patches of each kind for a batch, because masks and grades are scarce."""

    def __init__(self, patches: Sequence[DiscPatch]) -> None:
        t2_patches = [patch for patch in patches if patch.scores[io.T2]]
        graded_patches = [
            patch for patch in t2_patches if np.isfinite(patch.scores[[io.PFIRRMANN, io.HERNIATION]]).any()
        ]
        groups: list[tuple[list[DiscPatch], int, RandomTransform[DiscSample]]] = [
            ([patch for patch in patches if patch.has_ground_truth_masks], MASK_COUNT, MASK_TRANSFORM),
            (graded_patches, PRIMARY_GRADE_COUNT, Compose([])),
            ([patch for patch in t2_patches if not patch.has_ground_truth_masks], OTHER_T2_COUNT, OTHER_T2_TRANSFORM),
            ([patch for patch in patches if not patch.scores[io.T2]], OTHER_SEQUENCE_COUNT, Compose([])),
        ]
        self._groups = [group for group in groups if group[0]]

    def sample_batch(self, rng: np.random.Generator) -> list[dict[str, Array]]:
        return [
            _sample_example(patches[index], transform, rng)
            for patches, count, transform in self._groups
            for index in rng.integers(len(patches), size=count)
        ]


def _sample_example(
    patch: DiscPatch, transform: RandomTransform[DiscSample], rng: np.random.Generator
) -> dict[str, Array]:
    matrix = SPATIAL_TRANSFORM(np.eye(2) * sample_factor(SCALE_LOG_STD, rng), rng)
    if sample_bernoulli(VERTICAL_FLIP_PROBABILITY, rng):
        matrix = matrix * [-1, 1]
    planes = patch.sample_planes(CROP_OFFSETS @ matrix.T + rng.normal(0, SHIFT_STD, 2))
    sample = DiscSample(image=planes[..., INTENSITY], hounsfield=False, planes=planes, scores=patch.scores)
    sample = SCANNER_TRANSFORM(transform(sample, rng), rng)
    label_weight = sample.planes[..., IS_LABELED] * (1 if patch.has_ground_truth_masks else PSEUDO_LABEL_WEIGHT)
    return {
        "image": io.build_input_channels(sample.image, sample.planes[..., IN_SCAN] > 0.5),
        "maps": np.stack([sample.planes[..., SAC], sample.planes[..., DISC]]),
        "map_weights": np.stack([label_weight, DISC_MAP_WEIGHT * label_weight]),
        "scores": sample.scores,
    }
