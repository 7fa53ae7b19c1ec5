"""The drawing surface of the PNG outputs, and the layout functions that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.writers.reformats import IntensityRange, Reformat

PADDING_PIXELS = 8
TEXT_STROKE_PIXELS = 2
TEXT_COLOR = (255, 255, 255)
MUTED_COLOR = (170, 177, 188)
"""For table headers and limits."""
FINDING_COLOR = (255, 80, 80)
"""For the lines and the text of a finding. Its lines are also thicker, so that it does not depend on color vision."""


@dataclass(frozen=True, eq=False)
class Projection:
    """The geometry of a reformat."""

    title: str
    ras_to_pixel: Array
    """See `Reformat.ras_to_pixel`."""

    def project_points(self, points_ras: ArrayLike) -> Array:
        """Return the (n, 2) x and y of (n, 3) points, from the center of the first pixel as Pillow expects."""
        return np.reshape(points_ras, (-1, 3)) @ self.ras_to_pixel[:, :3].T + self.ras_to_pixel[:, 3] - 0.5

    @property
    def pixel_size_mm(self) -> float:
        return 1 / float(np.linalg.norm(self.ras_to_pixel[1, :3]))


@dataclass(frozen=True, eq=False)
class Canvas(Projection):
    """An RGB image of a reformat, to draw on."""

    image: Image.Image

    @classmethod
    def from_reformat(cls, reformat: Reformat, window: IntensityRange) -> "Canvas":
        return cls(reformat.title, reformat.ras_to_pixel, reformat.to_grayscale(window).convert("RGB"))


def concatenate_images(images: Sequence[Image.Image]) -> Image.Image:
    """Return `images` from left to right, aligned at the top and separated by padding."""
    width = sum(image.width + PADDING_PIXELS for image in images) - PADDING_PIXELS
    montage = Image.new("RGB", (width, max(image.height for image in images)))
    left = 0
    for image in images:
        montage.paste(image, (left, 0))
        left += image.width + PADDING_PIXELS
    return montage


def spread_rows(positions: ArrayLike, row_height: float, min_position: float) -> Array:
    """Return the (n,) ascending `positions`, moved as little as possible to be `row_height` apart.

    >>> spread_rows([0, 50, 52, 90], 10, 5).tolist()
    [5.0, 46.0, 56.0, 90.0]
    """
    from scipy.optimize import isotonic_regression

    offsets = row_height * np.arange(np.size(positions))
    return np.maximum(isotonic_regression(np.subtract(positions, offsets)).x, min_position) + offsets
