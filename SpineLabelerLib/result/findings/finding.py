"""The `Finding` type and its codes."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from SpineLabelerLib.measurement.definitions import LineSegment, Measurement


class FindingCode(StrEnum):
    """The types of finding, in the order of the report."""

    HEIGHT_LOSS = "height_loss"
    ANTEROLISTHESIS = "anterolisthesis"
    CANAL_NARROWING = "canal_narrowing"
    DISC_HEIGHT_LOSS = "disc_height_loss"
    DISC_DEGENERATION = "disc_degeneration"
    DISC_HERNIATION = "disc_herniation"
    CORONAL_CURVE = "coronal_curve"
    ATTENUATION = "attenuation"


@dataclass(frozen=True)
class Finding:
    """One statement of the report, with the measurements that support it."""

    code: FindingCode
    level: str | None
    """The vertebra or disc, without an uncertainty marker, or None for the whole spine."""
    text: str
    """The sentence of the report."""
    summary: str
    """A short phrase without the level, for an image or a table cell, such as "32% anterior height loss"."""
    label: str
    """The location for display: "L4?", "L4-L5", or the end vertebrae of a curve, as in "T12 to L4"."""
    vertebrae: tuple[str, ...]
    """The levels of the vertebrae concerned from superior to inferior, without uncertainty markers."""
    measurements: tuple[Measurement, ...] = field(default=(), repr=False)
    """The supporting items of `Spine.measurements`, the main one first. Empty for a body too collapsed to measure."""
    borderline: bool = False
    """True if the measurement error could explain the finding."""

    @classmethod
    def from_measurements(
        cls, code: FindingCode, text: str, summary: str, *measurements: Measurement, borderline: bool = False
    ) -> Finding:
        """Return a finding at the location of the first of `measurements`."""
        main = measurements[0]
        return cls(code, main.level, text, summary, main.label, main.vertebrae, measurements, borderline)

    @property
    def certain(self) -> bool:
        """False if any of the levels concerned is uncertain."""
        return "?" not in self.label

    @property
    def lines(self) -> tuple[LineSegment, ...]:
        """The distinct lines of `measurements`."""
        return tuple(dict.fromkeys(line for measurement in self.measurements for line in measurement.lines))
