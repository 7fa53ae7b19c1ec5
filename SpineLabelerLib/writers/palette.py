"""The colors of the spinal regions and of uncertain levels. They remain distinct with color vision deficiency."""

from SpineLabelerLib.spine.anatomy import get_region

Color = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""
REGION_COLORS = {
    "cervical": (110, 200, 255),
    "thoracic": (70, 230, 170),
    "lumbar": (255, 240, 90),
    "sacral": (240, 160, 230),
}
UNCERTAIN_COLOR = (255, 140, 50)
DISC_COLOR = (225, 225, 225)
UNNAMED_COLOR = (150, 150, 150)
"""For a label of another tool's mask that has no level."""
CANAL_COLOR = (80, 130, 255)
LENGTH_COLOR = (0, 255, 255)
"""For the measurement lines of a vertebra or disc."""
CURVE_COLOR = (255, 80, 160)
"""For the endplates that bound a curve."""
ROI_COLOR = (120, 255, 80)
"""For the ROI of an attenuation measurement."""


def get_label_color(label: str) -> Color:
    """Return the color of a display label such as "L4", "L4?" or "L4-L5"."""
    if label.endswith("?"):
        return UNCERTAIN_COLOR
    return DISC_COLOR if "-" in label else REGION_COLORS[get_region(label)]
