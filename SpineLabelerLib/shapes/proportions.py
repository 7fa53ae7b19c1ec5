"""Compare each body height, disc height and spacing with those of the neighboring levels.

A body's *spacing* is the distance from its center to that of the body above it.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from SpineLabelerLib.geometry.arrays import EPSILON, compute_segment_lengths, normalize_vectors
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.shape import Shape


@dataclass(frozen=True)
class ProportionParameters:
    """The model of how sizes vary between neighboring levels."""

    neighbor_count: int = 3
    """A value is compared with the median over this many levels on each side."""
    growth_ratio: float = 1.04
    """Typical height of a level relative to the level above it."""
    cervical_growth_ratio: float = 0.97
    """The same ratio from C2 to C6."""
    cervical_level_count: int = 4
    """Number of levels below C2 to which `cervical_growth_ratio` applies."""
    end_disc_allowance: float = 0.07
    """The C2-C3 and L5-S1 discs are wedged, and often this many level heights taller than the others."""


PROPORTIONS = ProportionParameters()

ValuesByIndex = dict[int, float]


class ColumnProportions:
    """The proportions from C2 to S1. Those two bodies have no typical height, so only their discs are compared."""

    def __init__(self, vertebral_column: Column) -> None:
        self.vertebral_column, self.landmarks = vertebral_column, vertebral_column.find_visible_landmarks()
        first, last = self.landmarks.get("C2", 0), self.landmarks.get("S1", len(vertebral_column) - 1)
        self._indices = [
            body_index for body_index in range(first, last + 1) if vertebral_column.is_complete[body_index]
        ]
        self._landmark_indices = {self.landmarks.get("C2"), self.landmarks.get("S1")}
        self.spacings = dict(
            zip(self._indices[1:], compute_segment_lengths(vertebral_column.ras[self._indices]).tolist(), strict=True)
        )
        is_cervical = (
            np.arange(len(vertebral_column)) <= self.landmarks.get("C2", -np.inf) + PROPORTIONS.cervical_level_count
        )
        self._relative_sizes = np.cumprod(
            np.where(is_cervical, PROPORTIONS.cervical_growth_ratio, PROPORTIONS.growth_ratio)
        ).tolist()

    @cached_property
    def unsegmented_indices(self) -> list[int]:
        """The indices of the bodies without a shape, excluding the first and last."""
        return [body_index for body_index in self._indices[1:-1] if self.vertebral_column.shapes[body_index] is None]

    @cached_property
    def spacing_ratios(self) -> ValuesByIndex:
        """Each spacing divided by its expected value."""
        return self._compute_ratios(self.spacings)

    def get_adjacent_spacing_ratios(self, body_index: int) -> tuple[float, float]:
        """Return the spacing ratios above and below a body. A ratio that is unavailable is 1."""
        return self.spacing_ratios.get(body_index, 1.0), self.spacing_ratios.get(body_index + 1, 1.0)

    @cached_property
    def height_ratios(self) -> ValuesByIndex:
        """Each body's height divided by its expected value."""
        shapes = {
            body_index: self.vertebral_column.shapes[body_index]
            for body_index in self._indices
            if body_index not in self._landmark_indices
        }
        return self._compute_ratios({body_index: shape.heights.mean() for body_index, shape in shapes.items() if shape})

    def compute_aspect_ratio(self, body_index: int) -> float:
        """Return a body's height divided by its depth."""
        shape = self.vertebral_column.shapes[body_index]
        assert shape
        anterior, _, posterior = (shape.superior_points + shape.inferior_points) / 2
        return float(shape.heights.mean() / (np.linalg.norm(anterior - posterior) + EPSILON))

    @cached_property
    def disc_heights(self) -> ValuesByIndex:
        """The height in millimeters of the disc above each body."""
        shapes = self.vertebral_column.shapes
        pairs = {body_index: (shapes[body_index - 1], shapes[body_index]) for body_index in self.spacings}
        return {
            body_index: _measure_disc_height(upper, lower)
            for body_index, (upper, lower) in pairs.items()
            if upper and lower
        }

    @cached_property
    def disc_excesses(self) -> ValuesByIndex:
        """The difference between each disc's height and its expected value, in level heights."""
        excesses = {}
        for body_index, disc_height in self.disc_heights.items():
            expected, level_height = (
                self._predict_from_neighbors(self.disc_heights, body_index),
                self._predict_from_neighbors(self.spacings, body_index),
            )
            if expected is not None and level_height:
                allowance = (
                    PROPORTIONS.end_disc_allowance if self._landmark_indices & {body_index - 1, body_index} else 0
                )
                excesses[body_index] = (disc_height - expected) / level_height - allowance
        return excesses

    def _compute_ratios(self, values: ValuesByIndex) -> ValuesByIndex:
        return {
            body_index: value / expected
            for body_index, value in values.items()
            if (expected := self._predict_from_neighbors(values, body_index))
        }

    def _predict_from_neighbors(self, values: ValuesByIndex, body_index: int) -> float | None:
        """Return the value that the neighbors of `body_index` predict, or None with fewer than two neighbors."""
        neighbor_values = [
            value / self._relative_sizes[other_index]
            for other_index, value in values.items()
            if 0 < abs(other_index - body_index) <= PROPORTIONS.neighbor_count
        ]
        return float(median(neighbor_values) * self._relative_sizes[body_index]) if len(neighbor_values) > 1 else None


def _measure_disc_height(upper: Shape, lower: Shape) -> float:
    """Return the distance between the endplates along their mean normal, so that a listhesis does not add height."""
    superior = normalize_vectors(np.add(upper.endplates[1].normal, lower.endplates[0].normal))
    return float((upper.inferior_points - lower.superior_points).mean(0) @ superior)
