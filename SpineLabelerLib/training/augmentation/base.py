"""The transform base class, the classes that combine transforms, and the image sample that most of them take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.training.augmentation.distributions import sample_bernoulli


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageSample:
    """An image during augmentation. Each dataset's subclass adds its labels."""

    image: Array
    """(rows, columns) or (slices, rows, columns)."""
    hounsfield: bool
    """Whether the image comes from a CT in Hounsfield units, even if it has been rescaled since."""
    pixel_size: float = 1.0
    """In the unit of `RandomBlur.sigma_ranges`. With the default, that unit is the pixel."""

    def replace_image(self, image: Array) -> Self:
        """Return a copy that holds `image`, as float32."""
        return replace(self, image=image.astype(np.float32, copy=False))

    def filter_channels(self, image_filter: Callable[[Array], Array]) -> Self:
        """Return a copy with `image_filter` applied to every input channel of the network."""
        return self.replace_image(image_filter(self.image))


SampleT = TypeVar("SampleT")
ImageSampleT = TypeVar("ImageSampleT", bound=ImageSample)


@dataclass(frozen=True, kw_only=True)
class RandomTransform(ABC, Generic[SampleT]):
    """A transform that is applied to an applicable sample with `probability`. It never modifies its input."""

    probability: float = 1.0

    def __call__(self, sample: SampleT, rng: np.random.Generator) -> SampleT:
        if self.is_applicable(sample) and sample_bernoulli(self.probability, rng):
            return self.apply(sample, rng)
        return sample

    def is_applicable(self, sample: SampleT, /) -> bool:
        """Return whether `sample` contains what the transform requires."""
        return True

    @abstractmethod
    def apply(self, sample: SampleT, rng: np.random.Generator, /) -> SampleT:
        """Return the transformed `sample`, regardless of `probability`."""


@dataclass(frozen=True)
class Compose(RandomTransform[SampleT]):
    """Applies `transforms` in order, each with its own probability."""

    transforms: Sequence[RandomTransform[SampleT]]

    def apply(self, sample: SampleT, rng: np.random.Generator) -> SampleT:
        for transform in self.transforms:
            sample = transform(sample, rng)
        return sample


@dataclass(frozen=True)
class OneOf(RandomTransform[SampleT]):
    """Applies at most one of `transforms`, each with its own probability."""

    transforms: Sequence[RandomTransform[SampleT]]

    def __post_init__(self) -> None:
        probabilities = [transform.probability for transform in self.transforms]
        if sum(probabilities) > 1:
            raise ValueError(f"The probabilities of transforms must sum to at most 1, but are {probabilities}.")

    def apply(self, sample: SampleT, rng: np.random.Generator) -> SampleT:
        remainder = rng.random()
        for transform in self.transforms:
            remainder -= transform.probability
            if remainder < 0:
                return transform.apply(sample, rng) if transform.is_applicable(sample) else sample
        return sample


@dataclass(frozen=True, kw_only=True)
class ByModality(RandomTransform[ImageSampleT]):
    """Applies the `ct` transforms to a sample from a scan in Hounsfield units, and the `mr` transforms to any other."""

    ct: Sequence[RandomTransform[ImageSampleT]] = ()
    mr: Sequence[RandomTransform[ImageSampleT]] = ()

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        return Compose(self.ct if sample.hounsfield else self.mr)(sample, rng)


def blend(image: Array, opacity: Array, intensity: float | Array) -> Array:
    """Return `image` with `intensity` composited over it. `opacity` runs from 0 to 1 and broadcasts to `image`."""
    return image + opacity * (intensity - image)
