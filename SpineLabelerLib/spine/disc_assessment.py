"""What the canal network measured at one disc. It needs the voxels, so it is computed during labeling and stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import dist

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, Point, as_point
from SpineLabelerLib.spine.limitations import Limitation

PFIRRMANN_GRADES = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class SacDiameter:
    """The thecal sac's least anteroposterior width near a disc."""

    line: tuple[Point, Point]
    """The anterior and the posterior end in RAS."""
    body_widths: tuple[float, float]
    """The sac's widths at the middle of the upper and of the lower body, in mm."""

    def __post_init__(self) -> None:
        if min(self.body_widths) < 0 or sum(self.body_widths) == 0:
            raise ValueError(f"body_widths is {self.body_widths}; expected non-negative widths with a positive sum")

    @property
    def length(self) -> float:
        return dist(*self.line)

    @property
    def ratio(self) -> float:
        """`length` divided by the mean of `body_widths`."""
        return 2 * self.length / sum(self.body_widths)


@dataclass(frozen=True)
class DiscAssessment:
    """The thecal sac's diameter and the grades of one disc. A value that the scan does not support is None."""

    center: Point
    """The RAS midpoint of the two bodies. It shows whether a correction has changed which disc lies between them."""
    limitation: Limitation | None = None
    """Why the values that are None were withheld."""
    sac: SacDiameter | None = None
    pfirrmann_grade: int | None = None
    herniation_probability: float | None = None

    def __post_init__(self) -> None:
        if self.pfirrmann_grade not in (None, *PFIRRMANN_GRADES):
            raise ValueError(f"pfirrmann_grade is {self.pfirrmann_grade!r}; expected one of {PFIRRMANN_GRADES}")
        if self.herniation_probability is not None and not 0 <= self.herniation_probability <= 1:
            raise ValueError(f"herniation_probability is {self.herniation_probability!r}; expected 0 to 1")

    def transform(self, map_points: Callable[[Array], Array]) -> DiscAssessment:
        """Return the assessment in other coordinates. `map_points` takes and returns (n, 3) points."""
        center = as_point(map_points(np.array([self.center]))[0])
        if self.sac is None:
            return replace(self, center=center)
        anterior, posterior = map(as_point, map_points(np.array(self.sac.line)))
        scale = dist(anterior, posterior) / self.sac.length if self.sac.length else 1.0
        upper_width, lower_width = (scale * width for width in self.sac.body_widths)
        return replace(self, center=center, sac=SacDiameter((anterior, posterior), (upper_width, lower_width)))
