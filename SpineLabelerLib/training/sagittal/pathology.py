"""Simulate disease and surgery in a sagittal crop: degenerate and fused discs, lesions and implants.

Intensities run from 0 to 1. Lengths are in level heights. A half size is (along the spine, across it).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.geometry.arrays import EPSILON, Array
from SpineLabelerLib.spine.anatomy import C2, S1
from SpineLabelerLib.training.augmentation.base import RandomTransform, blend
from SpineLabelerLib.training.augmentation.distributions import Range, sample_bernoulli, sample_factor, sample_integer
from SpineLabelerLib.training.augmentation.metal import BLACK, WHITE, Implant, RandomMetal
from SpineLabelerLib.training.sagittal.crops import SagittalCrop

BRIGHT_METAL_ON_MR_PROBABILITY = 0.2
CAGE_HALF_HEIGHT, CAGE_HALF_DEPTH = (0.07, 0.2), (0.15, 0.4)
CAGE_EDGE_WIDTH = 0.06


def _compute_local_coordinates(crop: SagittalCrop, center: Array, radians: float = 0.0) -> tuple[Array, Array]:
    """Return each pixel's (rows, columns) offsets from `center` along and across the spine, rotated by `radians`."""
    ground_truth = crop.ground_truth
    body_index = int(np.abs(ground_truth.bodies[:, 0] - center[0]).argmin())
    angle, level_height = ground_truth.sagittal_angles[body_index] + radians, ground_truth.level_heights[body_index]
    inferior = ((np.arange(crop.image.shape[0])[:, None] - center[0]) / level_height).astype(np.float32)
    posterior = ((np.arange(crop.image.shape[1]) - center[1]) / level_height).astype(np.float32)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return inferior * cos + posterior * sin, posterior * cos - inferior * sin


def _build_ellipse(crop: SagittalCrop, center: Array, half_size: tuple[float, float], radians: float = 0.0) -> Array:
    """Return a soft (rows, columns) mask that is 1 at `center` and 0.5 on the boundary, at `radians` to the spine."""
    axial, transverse = _compute_local_coordinates(crop, center, radians)
    squared_radius = np.square(axial / half_size[0]) + np.square(transverse / half_size[1])
    return 1 / (1 + np.square(squared_radius) ** 2)


def _build_rectangle(crop: SagittalCrop, center: Array, half_size: tuple[float, float], edge_width: float) -> Array:
    """Return a (rows, columns) mask that is aligned with the spine, and falls from 1 to 0 over `edge_width`."""
    axial, transverse = _compute_local_coordinates(crop, center)
    signed_distance = np.minimum(half_size[0] - np.abs(axial), half_size[1] - np.abs(transverse))
    return np.clip(0.5 + signed_distance / edge_width, 0, 1)


def _sample_cage(crop: SagittalCrop, disc: Array, rng: np.random.Generator) -> Implant:
    half_size = rng.uniform(*CAGE_HALF_HEIGHT), rng.uniform(*CAGE_HALF_DEPTH)
    return Implant(_build_rectangle(crop, disc, half_size, CAGE_EDGE_WIDTH))


@dataclass(frozen=True, kw_only=True)
class _RandomFusionCage(RandomMetal[SagittalCrop]):
    """Inserts an interbody cage at the point `disc`."""

    disc: Array
    bright_on_mr_probability: float = BRIGHT_METAL_ON_MR_PROBABILITY

    def iter_implants(self, crop: SagittalCrop, rng: np.random.Generator) -> Iterator[Implant]:
        yield _sample_cage(crop, self.disc, rng)


@dataclass(frozen=True, kw_only=True)
class RandomBonyBridge(RandomTransform[SagittalCrop]):
    """Replaces each fused disc and its endplates with marrow, optionally with a disc remnant or a cage."""

    marrow_half_size: tuple[float, float] = (0.5, 0.28)
    """The marrow's intensity is the median over this ellipse, which lies mostly in the two bodies."""
    half_height: Range = (0.16, 0.36)
    half_depth: Range = (0.45, 0.7)
    edge_width: Range = (0.05, 0.3)
    ellipse_probability: float = 0.35
    """An ellipse leaves the disc's margins, like the waist of a block vertebra."""
    ellipse_height_factor: float = 1.2
    opacity: Range = (0.7, 1.5)
    """Clipped at 1, which hides the disc entirely."""
    intensity_log_std: float = 0.08
    texture_std: Range = (-0.02, 0.07)
    """As a fraction of the marrow's intensity. A negative value gives no texture."""
    remnant_probability: float = 0.2
    remnant_half_depth: Range = (0.1, 0.35)
    cage_probability: float = 0.25

    def apply(self, crop: SagittalCrop, rng: np.random.Generator) -> SagittalCrop:
        for disc in crop.fused_discs:
            is_marrow = _build_ellipse(crop, disc, self.marrow_half_size) > 0.5
            if not is_marrow.any():
                continue
            marrow_intensity = float(np.median(crop.image[is_marrow])) * sample_factor(self.intensity_log_std, rng)
            texture = max(0, rng.uniform(*self.texture_std)) * rng.standard_normal(crop.image.shape, np.float32)
            opacity = self._sample_bridge(crop, disc, rng)
            crop = crop.replace_image(blend(crop.image, opacity, marrow_intensity * (1 + texture)))
            crop = _RandomFusionCage(probability=self.cage_probability, disc=disc)(crop, rng)
        return crop

    def _sample_bridge(self, crop: SagittalCrop, disc: Array, rng: np.random.Generator) -> Array:
        """Return the (rows, columns) opacity of one bridge."""
        half_height, half_depth = rng.uniform(*self.half_height), rng.uniform(*self.half_depth)
        if sample_bernoulli(self.ellipse_probability, rng):
            mask = _build_ellipse(crop, disc, (self.ellipse_height_factor * half_height, half_depth))
        else:
            mask = _build_rectangle(crop, disc, (half_height, half_depth), rng.uniform(*self.edge_width))
        opacity = np.minimum(1, rng.uniform(*self.opacity) * mask)
        if sample_bernoulli(self.remnant_probability, rng):
            opacity *= 1 - _build_ellipse(crop, disc, (half_height, rng.uniform(*self.remnant_half_depth)))
        return opacity


@dataclass(frozen=True, kw_only=True)
class RandomDiscIntensity(RandomTransform[SagittalCrop]):
    """Makes discs much darker than the marrow, as with desiccation, or as bright, as with calcification."""

    probability: float = 0.12
    disc_count: tuple[int, int] = (1, 2)
    marrow_half_size: tuple[float, float] = (0.6, 0.4)
    """The marrow's intensity is the mean over this ellipse, which reaches the centers of both bodies."""
    disc_half_size: tuple[float, float] = (0.14, 0.5)
    disc_to_marrow_ratio: Range = (0.1, 1.1)
    opacity: Range = (0.4, 0.8)
    """Below 1, so that the disc remains visible."""

    def is_applicable(self, crop: SagittalCrop) -> bool:
        return len(crop.ground_truth.discs) > 0

    def apply(self, crop: SagittalCrop, rng: np.random.Generator) -> SagittalCrop:
        for disc in rng.permutation(crop.ground_truth.discs)[: sample_integer(self.disc_count, rng)]:
            marrow_mask = _build_ellipse(crop, disc, self.marrow_half_size)
            marrow_intensity = float((crop.image * marrow_mask).sum() / (marrow_mask.sum() + EPSILON))
            intensity = marrow_intensity * rng.uniform(*self.disc_to_marrow_ratio)
            opacity = rng.uniform(*self.opacity) * _build_ellipse(crop, disc, self.disc_half_size)
            crop = crop.replace_image(blend(crop.image, opacity, intensity))
        return crop


@dataclass(frozen=True, kw_only=True)
class RandomLesion(RandomTransform[SagittalCrop]):
    """Adds a metastasis, edema or cement of any intensity to one body, or a fracture cleft, which resembles a disc."""

    probability: float = 0.2
    cleft_probability: float = 0.25
    cleft_half_size: tuple[float, float] = (0.06, 0.5)
    position_std: float = 0.1
    half_size: Range = (0.15, 0.45)
    """From a focal lesion to the entire body."""
    opacity: Range = (0.4, 0.9)

    def is_applicable(self, crop: SagittalCrop) -> bool:
        return len(crop.ground_truth.bodies) > 0

    def apply(self, crop: SagittalCrop, rng: np.random.Generator) -> SagittalCrop:
        ground_truth = crop.ground_truth
        index = rng.integers(len(ground_truth.bodies))
        center = rng.normal(ground_truth.bodies[index], self.position_std * ground_truth.level_heights[index])
        opacity = rng.uniform(*self.opacity)
        half_size = (rng.uniform(*self.half_size), rng.uniform(*self.half_size))
        if sample_bernoulli(self.cleft_probability, rng):
            half_size = self.cleft_half_size
        mask = _build_ellipse(crop, center, half_size)
        return crop.replace_image(blend(crop.image, opacity * mask, rng.uniform(BLACK, WHITE)))


@dataclass(frozen=True, kw_only=True)
class RandomCorpectomy(RandomMetal[SagittalCrop]):
    """Replaces a body and both of its discs with a strut. The level keeps its label."""

    probability: float = 0.04
    bright_on_mr_probability: float = BRIGHT_METAL_ON_MR_PROBABILITY
    half_height: Range = (0.55, 0.72)
    half_depth: Range = (0.25, 0.55)
    edge_width: Range = (0.05, 0.3)

    def is_applicable(self, crop: SagittalCrop) -> bool:
        return len(_find_replaceable_bodies(crop)) > 0

    def iter_implants(self, crop: SagittalCrop, rng: np.random.Generator) -> Iterator[Implant]:
        half_size = (rng.uniform(*self.half_height), rng.uniform(*self.half_depth))
        center = rng.choice(_find_replaceable_bodies(crop))
        yield Implant(_build_rectangle(crop, center, half_size, rng.uniform(*self.edge_width)))


def _find_replaceable_bodies(crop: SagittalCrop) -> Array:
    """Return the (n, 3) centers of the bodies that have two neighbors, except C2 and S1."""
    return crop.ground_truth.bodies[1:-1][~np.isin(crop.ground_truth.levels[1:-1], (C2, S1))]


@dataclass(frozen=True, kw_only=True)
class RandomInstrumentation(RandomMetal[SagittalCrop]):
    """Inserts screws into consecutive bodies, connected by an anterior plate or a posterior rod."""

    bright_on_mr_probability: float = BRIGHT_METAL_ON_MR_PROBABILITY
    body_count: tuple[int, int] = (1, 4)
    plate_posterior_offset: float = -0.55
    """From the body's center to its anterior wall."""
    rod_posterior_offset: float = 1.3
    """From the body's center to behind the canal."""
    half_length: float = 0.6
    """Of a screw, and of each body's segment of the plate or rod, so that the segments overlap."""
    plate_half_thickness: Range = (0.07, 0.2)
    rod_half_thickness: Range = (0.07, 0.5)
    """Including its artifact."""
    screw_half_thickness: Range = (0.06, 0.16)
    screw_angle_std_radians: float = 0.15
    screw_probability: float = 0.7
    """That a screw lies within the slice."""
    cage_probability: float = 0.4
    """For each disc between the instrumented bodies."""

    def is_applicable(self, crop: SagittalCrop) -> bool:
        return len(crop.ground_truth.bodies) > 0

    def iter_implants(self, crop: SagittalCrop, rng: np.random.Generator) -> Iterator[Implant]:
        ground_truth = crop.ground_truth
        first_index = rng.integers(len(ground_truth.bodies))
        posterior_offset = rng.choice([self.plate_posterior_offset, self.rod_posterior_offset])
        half_thickness = self.plate_half_thickness if posterior_offset < 0 else self.rod_half_thickness
        indices = slice(first_index, first_index + sample_integer(self.body_count, rng))
        for body, level_height in zip(ground_truth.bodies[indices], ground_truth.level_heights[indices], strict=True):
            offset = np.array([0, posterior_offset * level_height, 0])
            screw_half_size = (rng.uniform(*self.screw_half_thickness), self.half_length)
            screw = _build_ellipse(
                crop, body + offset / 2, screw_half_size, rng.normal(0, self.screw_angle_std_radians)
            )
            connector = _build_ellipse(crop, body + offset, (self.half_length, rng.uniform(*half_thickness)))
            yield Implant(np.maximum(screw, connector) if sample_bernoulli(self.screw_probability, rng) else connector)
        first_row, last_row = ground_truth.bodies[indices][[0, -1], 0]
        for disc in ground_truth.discs:
            if first_row < disc[0] < last_row and sample_bernoulli(self.cage_probability, rng):
                yield _sample_cage(crop, disc, rng)
