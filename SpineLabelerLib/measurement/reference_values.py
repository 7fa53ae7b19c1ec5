"""Typical proportions of the spine: medians of the training scans by these measurements, smoothed across levels.

Only ratios of these values are used, so they also apply to children and to images without a pixel size.
"""

from SpineLabelerLib.spine.anatomy import TYPICAL_VARIANT, Variant

BODY_HEIGHTS_MM = {
    # anterior, middle, posterior
    "C3": (12.8, 12.8, 13.6),
    "C4": (12.6, 12.2, 13.1),
    "C5": (12.3, 11.9, 12.8),
    "C6": (12.2, 11.8, 12.6),
    "C7": (13.8, 13.2, 13.8),
    "T1": (15.4, 15.6, 16.4),
    "T2": (16.7, 16.6, 17.8),
    "T3": (16.8, 17.0, 18.3),
    "T4": (17.5, 17.3, 19.0),
    "T5": (17.8, 17.8, 19.6),
    "T6": (18.2, 18.2, 20.2),
    "T7": (18.6, 18.6, 20.7),
    "T8": (18.7, 18.7, 20.8),
    "T9": (19.6, 19.2, 20.9),
    "T10": (20.5, 19.8, 21.8),
    "T11": (21.6, 21.4, 23.5),
    "T12": (22.9, 23.2, 24.9),
    "L1": (24.5, 24.5, 26.1),
    "L2": (26.2, 25.4, 26.7),
    "L3": (27.2, 25.3, 26.4),
    "L4": (27.4, 24.9, 25.4),
    "L5": (28.8, 24.8, 23.0),
}
BODY_DEPTHS_MM = {
    "C3": 15.3, "C4": 15.5, "C5": 15.7, "C6": 16.0, "C7": 16.4,
    "T1": 16.7, "T2": 17.9, "T3": 19.5, "T4": 21.2, "T5": 22.9, "T6": 24.4,
    "T7": 25.9, "T8": 26.9, "T9": 27.8, "T10": 28.2, "T11": 28.4, "T12": 28.4,
    "L1": 28.9, "L2": 30.7, "L3": 31.9, "L4": 32.2, "L5": 32.1,
}  # fmt: skip
"""The mean length of the two endplates of a body with `BODY_HEIGHTS_MM`."""
DISC_HEIGHT_RATIOS = {"T12": 0.31, "L1": 0.33, "L2": 0.365, "L3": 0.38, "L4": 0.395, "L5": 0.385}
"""The height of the disc below each level over its endplate length, on MR that a radiologist rated as not narrowed."""


def get_reference_level(level: str, variant: Variant) -> str:
    """Return the level of a typical spine with the morphology of `level`. Lumbar levels are matched from the sacrum.

    >>> [get_reference_level(level, Variant(13, 6)) for level in ("T13", "L1", "L2", "L6")]
    ['T12', 'L1', 'L1', 'L5']
    """
    if level.startswith("L"):
        return f"L{max(1, int(level[1:]) + TYPICAL_VARIANT.lumbar - variant.lumbar)}"
    return "T12" if level == "T13" else level
