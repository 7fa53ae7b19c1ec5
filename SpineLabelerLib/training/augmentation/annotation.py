"""Annotations burned into an image: boxes, ellipses, measurement lines, arrows and text.

Annotations that follow the discs or cross the bodies resemble endplates, so most are drawn there. Lengths are in level
heights, and drawing coordinates are (posterior, inferior) in pixels.
"""

import string
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image, ImageDraw

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.training.augmentation.base import ImageSample, RandomTransform, blend
from SpineLabelerLib.training.augmentation.distributions import (
    PHASE_RANGE_RADIANS,
    Range,
    sample_bernoulli,
    sample_integer,
)
from SpineLabelerLib.training.augmentation.spatial import build_rotation_matrix
from SpineLabelerLib.training.ground_truth import GroundTruth

SUPERSAMPLING = 2
"""Annotations are drawn at this multiple of the resolution and averaged down, as when a scan is resampled."""
SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
CIRCLE = np.array([build_rotation_matrix(angle)[:, 0] for angle in np.linspace(0, 2 * np.pi, 17)])
HORIZONTAL_LINE = np.array([[-1, 0], [1, 0]])
ARROW = np.array([[3, 0], [0.3, 0], [0.7, 0.25], [0.7, -0.25], [0.3, 0]])
CHARACTERS = list(string.ascii_letters + string.digits)


@dataclass(frozen=True, eq=False, kw_only=True)
class SagittalSample(ImageSample):
    """A sample whose rows run from superior to inferior, and whose columns run from anterior to posterior."""

    ground_truth: GroundTruth
    """In the image's pixels."""


SagittalSampleT = TypeVar("SagittalSampleT", bound=SagittalSample)


@dataclass(frozen=True, kw_only=True)
class RandomAnnotation(RandomTransform[SagittalSampleT]):
    """Draws one kind of annotation on consecutive levels. Only single slices are annotated, as in practice."""

    level_count: tuple[int, int]
    on_disc_probability: float = 0.5
    """Otherwise the annotations are centered on the bodies."""
    upright_probability: float = 0.6
    """Otherwise they are rotated by the spine's sagittal angle."""
    half_width: Range = (0.45, 0.9)
    half_height: Range = (0.18, 0.55)
    line_half_length: Range = (0.5, 3.0)
    position_std: float = 0.06
    line_width: tuple[int, int] = (1, 4)
    """In supersampled pixels."""
    text_height: Range = (0.3, 0.8)
    text_length: tuple[int, int] = (1, 6)
    white_probability: float = 0.8
    """Otherwise the intensity is uniform from 0 to 1."""
    white_intensity: Range = (1.0, 1.8)
    """Above the window, like the maximum value of a file."""

    def is_applicable(self, sample: SagittalSampleT) -> bool:
        is_single_slice = sample.image.ndim == 2 or len(sample.image) == 1
        return is_single_slice and len(_find_visible_bodies(sample)) > 0

    def apply(self, sample: SagittalSampleT, rng: np.random.Generator) -> SagittalSampleT:
        height, width = sample.image.shape[-2:]
        canvas = Image.new("L", (SUPERSAMPLING * width, SUPERSAMPLING * height))
        visible_indices = _find_visible_bodies(sample)
        level_count = min(sample_integer(self.level_count, rng), len(visible_indices))
        body_indices = visible_indices[rng.integers(len(visible_indices) - level_count + 1) :][:level_count]
        self._draw_annotations(ImageDraw.Draw(canvas), sample.ground_truth, body_indices, rng)
        is_white = sample_bernoulli(self.white_probability, rng)
        intensity = rng.uniform(*self.white_intensity) if is_white else rng.random()
        opacity = np.asarray(canvas.reduce(SUPERSAMPLING), np.float32) / 255
        return sample.replace_image(blend(sample.image, opacity, intensity))

    def _draw_annotations(
        self, draw: ImageDraw.ImageDraw, ground_truth: GroundTruth, body_indices: Array, rng: np.random.Generator
    ) -> None:
        half_size = np.array([rng.uniform(*self.half_width), rng.uniform(*self.half_height)])
        line = HORIZONTAL_LINE * rng.uniform(*self.line_half_length)
        arrow = ARROW @ build_rotation_matrix(rng.uniform(*PHASE_RANGE_RADIANS))
        polylines = (SQUARE * half_size, SQUARE * half_size, CIRCLE * half_size, line, arrow, None)  # None is text
        polyline = polylines[rng.integers(len(polylines))]
        fraction_to_next = 0.5 if sample_bernoulli(self.on_disc_probability, rng) else 0.0
        is_rotated = not sample_bernoulli(self.upright_probability, rng)
        line_width = sample_integer(self.line_width, rng)
        for index in body_indices:
            level_height = SUPERSAMPLING * ground_truth.level_heights[index]
            body, next_body = ground_truth.bodies[index : index + 2]
            inferior, posterior, _ = SUPERSAMPLING * (body + fraction_to_next * (next_body - body))
            center = rng.normal([posterior, inferior], self.position_std * level_height)
            if polyline is None:
                text = "".join(rng.choice(CHARACTERS, sample_integer(self.text_length, rng)))
                font_size = level_height * rng.uniform(*self.text_height)
                draw.text(tuple(center), text, 255, font_size=font_size, anchor="mm")
            else:
                rotation = build_rotation_matrix(ground_truth.sagittal_angles[index] * is_rotated)
                draw.line((center + level_height * polyline @ rotation).ravel().tolist(), 255, line_width)


def _find_visible_bodies(sample: SagittalSample) -> Array:
    """Return the indices of the bodies that lie within the image's rows and have an inferior neighbor."""
    rows = sample.ground_truth.bodies[:-1, 0]
    return np.flatnonzero((rows > 0) & (rows < sample.image.shape[-2]))
