"""The geometry of collapsed bodies and fused discs, both of which shorten the spine.

Points are (inferior, posterior, right) in a section's millimeters. Other lengths are in level heights.
"""

from dataclasses import dataclass, replace

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.spine.anatomy import C1, C2, S1, S2
from SpineLabelerLib.training.augmentation.base import Compose, RandomTransform
from SpineLabelerLib.training.augmentation.distributions import Range, sample_bernoulli
from SpineLabelerLib.training.ground_truth import GroundTruth

DISC_HEIGHT = 0.2
"""The adjacent discs expand into a wedge or a concavity, so that the neighboring bodies keep their shape."""
CONCAVITY_SIGMA = 0.25
"""A concavity is negligible at the body's walls."""
HORIZONTAL_PROBABILITY = 0.3
"""Of a compression whose slab is horizontal, regardless of the spine's angle."""
ANGLE_STD_RADIANS = 0.08
"""Of any other slab, around the spine's angle."""


@dataclass(frozen=True, eq=False)
class SlabCompression:
    """Compresses a slab across the spine to a fraction of its height, and shifts the rest to close the gap."""

    center: Array
    """(2,) inferior and posterior."""
    angle: float
    """Of the slab's normal, from the inferior axis toward posterior, in radians."""
    level_height_mm: float
    half_height: float
    height_fraction: float
    """The fraction of the slab's height that remains."""
    wedge: float = 0.0
    """The additional fraction of its height that the anterior wall loses."""
    concavity: float = 0.0
    """The additional fraction of its height that the middle loses."""

    @property
    def _level_displacement(self) -> Array:
        return self.level_height_mm * np.array([np.cos(self.angle), np.sin(self.angle)])

    def map_to_source(self, coordinates: Array) -> Array:
        """Map (2, rows, columns) `coordinates` to the uncompressed section."""
        inferior, posterior = (coordinates - self.center[:, None, None]) / self.level_height_mm
        axial = inferior * np.cos(self.angle) + posterior * np.sin(self.angle)
        transverse = posterior * np.cos(self.angle) - inferior * np.sin(self.angle)
        compressed_half_height = self.half_height * self.height_fraction
        local_half_height = compressed_half_height * (1 - self.wedge * np.clip(0.5 - transverse, 0, 1))
        local_half_height *= 1 - self.concavity * np.exp(-0.5 * (transverse / CONCAVITY_SIGMA) ** 2)
        distance = np.abs(axial)
        within_slab = self.half_height * np.minimum(distance / local_half_height, 1)
        local_disc_height = compressed_half_height + DISC_HEIGHT - local_half_height
        within_disc = DISC_HEIGHT * np.clip((distance - local_half_height) / local_disc_height, 0, 1)
        beyond_disc = np.maximum(distance - compressed_half_height - DISC_HEIGHT, 0)
        source_axial = np.sign(axial) * (within_slab + within_disc + beyond_disc)
        return coordinates + (source_axial - axial) * self._level_displacement[:, None, None]

    def transform_points(self, points: Array) -> Array:
        """Map (n, 3) `points` from the uncompressed section to the compressed one."""
        axial = (points[:, :2] - self.center) @ self._level_displacement / self.level_height_mm**2
        height_loss = self.half_height * (1 - self.height_fraction)
        shifts = np.interp(axial, [-self.half_height, self.half_height], [height_loss, -height_loss])
        return points + np.outer(shifts, [*self._level_displacement, 0])


@dataclass(frozen=True, eq=False)
class DeformedSpine:
    """A section's labels, with the compressions that have been applied to them."""

    ground_truth: GroundTruth
    """Its discs exclude `fused_discs`."""
    is_visible: Array
    """(bodies,): the bodies within the crop. Only these are deformed."""
    fused_discs: Array
    """(n, 3)."""
    compressions: tuple[SlabCompression, ...] = ()

    @classmethod
    def from_ground_truth(cls, ground_truth: GroundTruth, is_visible: Array) -> "DeformedSpine":
        return cls(ground_truth, is_visible, np.zeros((0, 3)))

    def add_compression(self, compression: SlabCompression) -> "DeformedSpine":
        points = (self.ground_truth.bodies, self.ground_truth.discs, self.fused_discs)
        bodies, discs, fused_discs = map(compression.transform_points, points)
        ground_truth = replace(self.ground_truth, bodies=bodies, discs=discs)
        return DeformedSpine(ground_truth, self.is_visible, fused_discs, (*self.compressions, compression))

    def map_to_source(self, coordinates: Array) -> Array:
        """Map (2, rows, columns) `coordinates` to the original section."""
        for compression in reversed(self.compressions):
            coordinates = compression.map_to_source(coordinates)
        return coordinates


def _sample_slab_angle(spine_angle: float, rng: np.random.Generator) -> float:
    return 0.0 if sample_bernoulli(HORIZONTAL_PROBABILITY, rng) else rng.normal(spine_angle, ANGLE_STD_RADIANS)


@dataclass(frozen=True, kw_only=True)
class RandomCollapse(RandomTransform[DeformedSpine]):
    """Gives one body a crush, wedge or biconcave fracture, up to a vertebra plana."""

    probability: float = 0.24
    half_height: Range = (0.33, 0.39)
    height_fraction: Range = (0.08, 0.75)
    severity_exponent: float = 1.4
    """Above 1, severe collapses, which the network tends to miss, are more frequent than mild ones."""
    deformity_probability: float = 0.4
    """Of a wedge and, independently, of a concavity."""
    wedge: Range = (0.1, 0.7)
    concavity: Range = (0.1, 0.7)

    def is_applicable(self, spine: DeformedSpine) -> bool:
        return bool(_find_collapsible_bodies(spine))

    def apply(self, spine: DeformedSpine, rng: np.random.Generator) -> DeformedSpine:
        ground_truth = spine.ground_truth
        index = rng.choice(_find_collapsible_bodies(spine))
        height_fraction = float(np.interp(rng.random() ** self.severity_exponent, [0, 1], self.height_fraction))
        wedge, concavity = (
            rng.uniform(*limits) * sample_bernoulli(self.deformity_probability, rng)
            for limits in (self.wedge, self.concavity)
        )
        compression = SlabCompression(
            center=ground_truth.bodies[index, :2],
            angle=_sample_slab_angle(ground_truth.sagittal_angles[index], rng),
            level_height_mm=ground_truth.level_heights[index],
            half_height=rng.uniform(*self.half_height),
            height_fraction=height_fraction,
            wedge=wedge,
            concavity=concavity,
        )
        return spine.add_compression(compression)


def _find_collapsible_bodies(spine: DeformedSpine) -> list[int]:
    levels = spine.ground_truth.levels
    return [index for index in range(1, len(levels) - 1) if spine.is_visible[index] and levels[index] not in (C2, S1)]


@dataclass(frozen=True, kw_only=True)
class RandomFusion(RandomTransform[DeformedSpine]):
    """Fuses a disc. A congenital block vertebra has almost no disc height, and a surgical fusion keeps most of it.

    The lumbosacral disc is never fused: without it, L5 cannot be distinguished from the top of the sacrum.
    """

    probability: float = 0.27
    second_disc_probability: float = 0.2
    """That the next inferior disc is fused too."""
    half_height: Range = (0.13, 0.17)
    block_probability: float = 0.55
    block_height_fraction: Range = (0.01, 0.3)
    surgical_height_fraction: Range = (0.3, 1.0)

    def is_applicable(self, spine: DeformedSpine) -> bool:
        return bool(_find_fusible_bodies(spine)) and len(spine.ground_truth.discs) >= 2

    def apply(self, spine: DeformedSpine, rng: np.random.Generator) -> DeformedSpine:
        fusible_indices = _find_fusible_bodies(spine)
        upper_index = rng.choice(fusible_indices)
        spine = self._fuse_disc(spine, upper_index, rng)
        if upper_index + 1 in fusible_indices and sample_bernoulli(self.second_disc_probability, rng):
            spine = self._fuse_disc(spine, upper_index + 1, rng)
        return spine

    def _fuse_disc(self, spine: DeformedSpine, upper_index: int, rng: np.random.Generator) -> DeformedSpine:
        ground_truth = spine.ground_truth
        upper_body, lower_body = ground_truth.bodies[upper_index : upper_index + 2]
        midpoint = (upper_body + lower_body) / 2
        inferior, posterior, _ = lower_body - upper_body
        disc_index = np.linalg.norm(ground_truth.discs - midpoint, axis=1).argmin()
        is_block = sample_bernoulli(self.block_probability, rng)
        height_fraction = rng.uniform(*(self.block_height_fraction if is_block else self.surgical_height_fraction))
        compression = SlabCompression(
            center=midpoint[:2],
            angle=_sample_slab_angle(np.arctan2(posterior, inferior), rng),
            level_height_mm=np.hypot(inferior, posterior),
            half_height=rng.uniform(*self.half_height),
            height_fraction=height_fraction,
        )
        ground_truth = replace(ground_truth, discs=np.delete(ground_truth.discs, disc_index, 0))
        fused_spine = replace(spine, ground_truth=ground_truth, fused_discs=np.vstack([spine.fused_discs, midpoint]))
        return fused_spine.add_compression(compression)


def _find_fusible_bodies(spine: DeformedSpine) -> list[int]:
    """Return the indices of the bodies whose inferior disc may be fused."""
    levels = spine.ground_truth.levels
    return [
        index
        for index in range(len(levels) - 1)
        if spine.is_visible[index] and levels[index] != C1 and levels[index + 1] not in (S1, S2)
    ]


DEFORMITY_AUGMENTATION: Compose[DeformedSpine] = Compose([RandomCollapse(), RandomFusion()])


def deform_spine(ground_truth: GroundTruth, center: Array, radius_mm: float, rng: np.random.Generator) -> DeformedSpine:
    """Apply a random collapse and a random fusion, each with its probability, within `radius_mm` of (2,) `center`."""
    is_visible = np.linalg.norm(ground_truth.bodies[:, :2] - center, axis=1) < radius_mm
    return DEFORMITY_AUGMENTATION(DeformedSpine.from_ground_truth(ground_truth, is_visible), rng)
