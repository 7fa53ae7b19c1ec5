"""The appearance of metal implants. Each dataset subclasses `RandomMetal` with the implants' geometry in its plane."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.training.augmentation.base import ImageSampleT, RandomTransform, blend
from SpineLabelerLib.training.augmentation.distributions import sample_bernoulli

BLACK, WHITE = 0.0, 1.0


class Implant(NamedTuple):
    opacity: Array
    """From 0 to 1. It broadcasts to the image."""
    artifact: Array | float = 0.0
    """Added to the image around the implant."""


@dataclass(frozen=True, kw_only=True)
class RandomMetal(RandomTransform[ImageSampleT]):
    """Inserts implants, which are bright on CT and usually a signal void on MR."""

    probability: float = 0.12
    bright_intensity: float = WHITE
    bright_on_mr_probability: float = 0.0
    """Of a signal pile-up in place of the void."""

    def apply(self, sample: ImageSampleT, rng: np.random.Generator) -> ImageSampleT:
        is_bright = sample.hounsfield or sample_bernoulli(self.bright_on_mr_probability, rng)
        image = sample.image
        for implant in self.iter_implants(sample, rng):
            image = blend(image + implant.artifact, implant.opacity, self.bright_intensity if is_bright else BLACK)
        return sample.replace_image(image)

    @abstractmethod
    def iter_implants(self, sample: ImageSampleT, rng: np.random.Generator, /) -> Iterator[Implant]:
        """Yield the implants to insert into `sample`."""
