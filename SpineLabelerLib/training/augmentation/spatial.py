"""Transforms of the (2, 2) matrix that maps a crop's axes to the source image's, so that a crop is resampled once."""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.training.augmentation.base import RandomTransform
from SpineLabelerLib.training.augmentation.distributions import Distribution


def build_rotation_matrix(radians: float) -> Array:
    """Return the (2, 2) matrix that rotates the first axis toward the second."""
    cos, sin = np.cos(radians), np.sin(radians)
    return np.array([[cos, -sin], [sin, cos]])


@dataclass(frozen=True, kw_only=True)
class RandomRotation(RandomTransform[Array]):
    degrees: Distribution

    def apply(self, matrix: Array, rng: np.random.Generator) -> Array:
        return matrix @ build_rotation_matrix(np.radians(self.degrees(rng)))


@dataclass(frozen=True, kw_only=True)
class RandomAspectRatio(RandomTransform[Array]):
    """Scales each axis of the crop by an independent factor."""

    log_std: float

    def apply(self, matrix: Array, rng: np.random.Generator) -> Array:
        return matrix * rng.lognormal(0, self.log_std, 2)


@dataclass(frozen=True, kw_only=True)
class RandomFlip(RandomTransform[Array]):
    """Reverses the order of the crop's columns."""

    probability: float = 0.5

    def apply(self, matrix: Array, rng: np.random.Generator) -> Array:
        return matrix * [1, -1]
