"""The `Measurement` type and the definition of every measurement."""

from dataclasses import dataclass
from typing import NamedTuple

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.spine.shape import EllipsoidRoi

LineSegment = tuple[Point, Point]
"""The start and end point in RAS."""


class MeasurementDefinition(NamedTuple):
    scope: str
    """One of "vertebra", "disc" and "spine"."""
    unit: str
    title: str
    """The display name."""
    decimals: int
    """The number of decimal places to display."""


MEASUREMENT_DEFINITIONS = {
    "anterior_height": MeasurementDefinition("vertebra", "mm", "Anterior height", 1),
    "middle_height": MeasurementDefinition("vertebra", "mm", "Middle height", 1),
    "posterior_height": MeasurementDefinition("vertebra", "mm", "Posterior height", 1),
    "height_loss": MeasurementDefinition("vertebra", "%", "Height loss", 0),
    "genant_grade": MeasurementDefinition("vertebra", "grade", "Genant grade", 0),
    "attenuation": MeasurementDefinition("vertebra", "HU", "Attenuation", 0),
    "disc_height": MeasurementDefinition("disc", "mm", "Disc height", 1),
    "disc_angle": MeasurementDefinition("disc", "degrees", "Disc angle", 0),
    "slip": MeasurementDefinition("disc", "mm", "Slip", 1),
    "canal_diameter": MeasurementDefinition("disc", "mm", "Canal diameter", 1),
    "canal_ratio": MeasurementDefinition("disc", "ratio", "Canal ratio", 2),
    "pfirrmann_grade": MeasurementDefinition("disc", "grade", "Pfirrmann grade", 0),
    "herniation_probability": MeasurementDefinition("disc", "probability", "Herniation probability", 2),
    "cervical_lordosis": MeasurementDefinition("spine", "degrees", "Cervical lordosis", 0),
    "thoracic_kyphosis": MeasurementDefinition("spine", "degrees", "Thoracic kyphosis", 0),
    "lumbar_lordosis": MeasurementDefinition("spine", "degrees", "Lumbar lordosis", 0),
    "sacral_slope": MeasurementDefinition("spine", "degrees", "Sacral slope", 0),
    "cobb_angle": MeasurementDefinition("spine", "degrees", "Cobb angle", 0),
}
UNIT_SUFFIXES = {"degrees": "°", "%": "%", "grade": "", "ratio": "", "probability": ""}
"""The text that follows a value. Any other unit follows it after a space."""


@dataclass(frozen=True)
class Measurement:
    name: str
    """A key of `MEASUREMENT_DEFINITIONS`."""
    level: str | None
    """The vertebra or disc, without an uncertainty marker, or None for a curve."""
    value: float
    label: str
    """The location for display: "L4?", "L4-L5", or the end vertebrae of a curve, as in "L1 to S1"."""
    vertebrae: tuple[str, ...]
    """The levels of the measured vertebrae from superior to inferior, without uncertainty markers."""
    lines: tuple[LineSegment, ...] = ()
    """One line for a length, and two for an angle. For a height loss, the line of the most reduced height."""
    region: EllipsoidRoi | None = None
    """For an attenuation, the region of interest that was averaged."""
    note: str = ""
    """A qualifier, such as "with contrast" or "convex to the left"."""
    expected: float | None = None
    """For the height of a body or lumbar disc, its expected normal value in this spine."""

    @property
    def unit(self) -> str:
        return MEASUREMENT_DEFINITIONS[self.name].unit

    @property
    def title(self) -> str:
        return MEASUREMENT_DEFINITIONS[self.name].title

    @property
    def certain(self) -> bool:
        """False if any of the measured levels is uncertain."""
        return "?" not in self.label

    @property
    def text(self) -> str:
        """The value and unit, formatted for display.

        >>> Measurement("slip", "L4-L5", -0.04, "L4-L5", ("L4", "L5")).text
        '0.0 mm'
        """
        number = f"{self.value:z.{MEASUREMENT_DEFINITIONS[self.name].decimals}f}"
        return number + UNIT_SUFFIXES.get(self.unit, f" {self.unit}")


@dataclass(frozen=True)
class Unmeasured:
    """A measurement that applies to the vertebrae in view, but that the scan does not support."""

    name: str
    """A key of `MEASUREMENT_DEFINITIONS`."""
    level: str | None
    """The vertebra or disc, without an uncertainty marker, or None for a curve."""
    reason: str
    """A clause without a final period, such as "the slices are too thick"."""
    vertebrae: tuple[str, ...] = ()
    """The levels of the vertebrae that the measurement needs."""
