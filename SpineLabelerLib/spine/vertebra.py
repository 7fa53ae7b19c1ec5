"""The value types of a result: its status, and its labeled vertebrae and discs."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.spine.shape import Axes, Endplate, Shape

Pins = Mapping[str, ArrayLike]
"""Levels that the user knows, each with a RAS point in that vertebra."""


class Status(StrEnum):
    CONFIDENT = "confident"
    UNCERTAIN = "uncertain"
    NO_SPINE = "no-spine"


@dataclass(frozen=True)
class Vertebra:
    name: str
    """The level, such as "L4", without an uncertainty marker."""
    ras: Point
    """The center of the vertebral body. It is the centroid if the body has a shape."""
    confidence: float
    """The probability that `name` is correct, under the assumption that `Spine.counting` states."""
    inferred: bool = False
    """True if the body was not detected, but inferred from the spacing of its neighbors."""
    note: str = ""
    """The user's note. It stays with the body when the levels change."""
    certain: bool = True
    """False if the level is uncertain. It is then displayed with "?"."""
    shape: Shape | None = None
    """None for C1, and for a body that is truncated or whose segmentation failed validation."""

    @property
    def corners(self) -> tuple[Point, ...] | None:
        """`Shape.corners`, or None without a shape."""
        return self.shape.corners if self.shape else None

    @property
    def endplates(self) -> tuple[Endplate, Endplate] | None:
        """`Shape.endplates`, or None without a shape."""
        return self.shape.endplates if self.shape else None

    @property
    def axes(self) -> Axes | None:
        """`Shape.axes`, or None without a shape."""
        return self.shape.axes if self.shape else None


@dataclass(frozen=True)
class Disc:
    name: str
    """The levels of the adjacent vertebrae, such as "L4-L5"."""
    ras: Point
    normal: Point
    """The unit normal of the disc plane, pointing toward the head."""


def format_label(level: str, is_certain: bool) -> str:
    """Return `level` as it is displayed to users.

    >>> format_label("L4", is_certain=False)
    'L4?'
    """
    return level if is_certain else f"{level}?"
