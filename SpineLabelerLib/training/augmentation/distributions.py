"""Probability distributions and random fields for the augmentations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.arrays import Array

Range = tuple[float, float]
Distribution = Callable[[np.random.Generator], float]
"""A function that samples one value."""
PHASE_RANGE_RADIANS = (0.0, 7.0)
"""One period, rounded up."""


def sample_bernoulli(probability: float, rng: np.random.Generator) -> bool:
    """Return True with `probability`. A probability of 0 or 1 consumes no random number."""
    return probability >= 1 or (probability > 0 and rng.random() < probability)


def sample_factor(log_std: float, rng: np.random.Generator) -> float:
    """Return a log-normal factor with a median of 1."""
    return rng.lognormal(0, log_std)


def sample_integer(limits: tuple[int, int], rng: np.random.Generator) -> int:
    """Return a uniformly distributed integer within `limits`, both inclusive."""
    return int(rng.integers(*limits, endpoint=True))


def sample_sine(radians: Array, rng: np.random.Generator) -> Array:
    """Return the sine of `radians` with a random phase."""
    return np.sin(radians + rng.uniform(*PHASE_RANGE_RADIANS))


def sample_smooth_noise(shape: tuple[int, ...], scale_voxels: Array | float, rng: np.random.Generator) -> Array:
    """Return noise with a standard deviation near 1, interpolated from a grid with a spacing of `scale_voxels`."""
    coarse = rng.standard_normal(np.ceil(np.array(shape) / scale_voxels).astype(int) + 1).astype(np.float32)
    return ndimage.zoom(coarse, np.array(shape) / coarse.shape, order=1)


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def __call__(self, rng: np.random.Generator) -> float:
        return rng.uniform(self.low, self.high)


@dataclass(frozen=True)
class Normal:
    mean: float
    std: float

    def __call__(self, rng: np.random.Generator) -> float:
        return rng.normal(self.mean, self.std)


@dataclass(frozen=True)
class Exponential:
    mean: float

    def __call__(self, rng: np.random.Generator) -> float:
        return rng.exponential(self.mean)


@dataclass(frozen=True)
class Mixture:
    """Samples `first` with `first_probability`, and `second` otherwise."""

    first_probability: float
    first: Distribution
    second: Distribution

    def __call__(self, rng: np.random.Generator) -> float:
        return (self.first if sample_bernoulli(self.first_probability, rng) else self.second)(rng)
