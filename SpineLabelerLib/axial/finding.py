"""The detection result for one axial slice."""

from dataclasses import dataclass

from SpineLabelerLib.geometry.arrays import Point

NO_LEVEL_MESSAGE = (
    "A level cannot be told from one axial slice: neighbouring vertebrae look alike. "
    "Label a volume or a sagittal scan for that."
)


@dataclass(frozen=True)
class AxialFinding:
    body_ras: Point
    """The center of the vertebral body."""
    box_ras: tuple[Point, ...]
    """The four corners, in order, of the box around the body and its arch."""
    region: str | None = None
    """"cervical", "thoracic", "lumbar" or "sacral", or None if uncertain. It is never a level."""
