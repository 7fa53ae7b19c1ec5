"""The morphology of the lumbosacral junction, measured from the body shapes.

Typically the disc above S1 is long, high and lordotic, and the disc below it is a short, flat remnant. Both discs of a
transitional vertebra are intermediate.
"""

from dataclasses import dataclass
from math import dist
from typing import NamedTuple

import numpy as np

from SpineLabelerLib.geometry.arrays import compute_cross_product
from SpineLabelerLib.spine.column import Column


class DiscMorphology(NamedTuple):
    """A disc's length and height relative to the length of the L4-L5 disc, and its lordotic angle."""

    length: float
    height: float
    angle_degrees: float


@dataclass(frozen=True)
class JunctionParameters:
    last_lumbar_disc: DiscMorphology = DiscMorphology(0.95, 0.36, 13.0)  # noqa: RUF009 (a named tuple is immutable)
    """The median L5-S1 disc of the training scans."""
    sacral_remnant: DiscMorphology = DiscMorphology(0.54, 0.15, 1.0)  # noqa: RUF009
    """The median S1-S2 disc of the training scans."""
    morphology_weights: tuple[float, float, float] = (0.5, 0.3, 0.2)
    """Length has the largest weight, since a degenerated disc loses height and angle but not length."""
    small_upper_disc_threshold: float = 0.75
    """The upper disc is reported as small below this score, which applies to 12% of the training scans."""
    formed_lower_disc_threshold: float = 0.35
    """The lower disc is reported as well formed from this score, which applies to 9% of the training scans."""
    min_squared_endplate_ratio: float = 0.73
    """A body is squared from this ratio of inferior to superior endplate length: the inverse of Nicholson's 1.37."""


PARAMETERS = JunctionParameters()


@dataclass(frozen=True)
class LumbosacralJunction:
    """The morphology of the presumed S1. A disc scores 1 as a typical L5-S1 disc, and 0 as a sacral remnant."""

    upper_disc_score: float
    lower_disc_score: float
    """Based only on the length of the inferior endplate, since the next segment's shape is unreliable."""
    is_squared: bool

    @property
    def disc_contrast(self) -> float:
        """About 1 at a typical junction, and 0 if both discs look the same."""
        return self.upper_disc_score - self.lower_disc_score

    @property
    def transitional_signs(self) -> list[str]:
        """The signs of a transitional vertebra that are present, as clauses that a radiologist can verify."""
        signs = {
            "it is squared": self.is_squared,
            "the disc below it is well formed": self.lower_disc_score >= PARAMETERS.formed_lower_disc_threshold,
            "the disc above it is small": self.upper_disc_score < PARAMETERS.small_upper_disc_threshold,
        }
        return [sign for sign, is_present in signs.items() if is_present]


def measure_junction(column: Column, s1_index: int) -> LumbosacralJunction | None:
    """Measure the junction at the body `s1_index`. Return None unless it and the two bodies above it have shapes."""
    if s1_index < 2:
        return None
    l4, l5, s1 = column.shapes[s1_index - 2 : s1_index + 1]
    if not (l4 and l5 and s1):
        return None
    (l5_superior_mm, l5_inferior_mm), (s1_superior_mm, s1_inferior_mm) = l5.endplate_lengths, s1.endplate_lengths
    reference_mm = (l4.endplate_lengths[1] + l5_superior_mm) / 2
    if reference_mm == 0:
        return None
    sine = compute_cross_product(s1.endplates[0].normal, l5.endplates[1].normal) @ l5.axes.right
    upper_disc = DiscMorphology(
        length=(l5_inferior_mm + s1_superior_mm) / 2 / reference_mm,
        height=dist(l5.middles[1], s1.middles[0]) / reference_mm,
        angle_degrees=float(np.degrees(np.arcsin(np.clip(sine, -1, 1)))),
    )
    lumbar, remnant = PARAMETERS.last_lumbar_disc, PARAMETERS.sacral_remnant
    feature_scores = np.subtract(upper_disc, remnant) / np.subtract(lumbar, remnant)
    return LumbosacralJunction(
        upper_disc_score=float(feature_scores @ np.array(PARAMETERS.morphology_weights)),
        lower_disc_score=(s1_inferior_mm / reference_mm - remnant.length) / (lumbar.length - remnant.length),
        is_squared=s1_inferior_mm >= PARAMETERS.min_squared_endplate_ratio * s1_superior_mm,
    )
