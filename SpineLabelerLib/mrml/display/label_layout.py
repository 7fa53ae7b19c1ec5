"""Position labels in a slice view in which the vertebrae are closer together than one line of text."""

from collections.abc import Sequence

import numpy as np
import slicer

from SpineLabelerLib.geometry.arrays import as_point, transform_points
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.control_points import ControlPoint

FONT_PIXELS_PER_TEXT_SCALE = 5.0
LINE_HEIGHT_EM, CHARACTER_WIDTH_EM = 0.9, 0.65
"""The space that a label needs, as fractions of the font size. Levels have no descenders."""
GAP_PIXELS = 8.0
"""Between a point and its label."""
TEXT_OFFSET_PIXELS = (1.0, 9.0)
"""From a markups point to the middle of the left edge of the label that Slicer draws for it."""


def stagger_labels(points: Sequence[ControlPoint], view: Node, text_scale: float) -> list[ControlPoint]:
    """Return world positions at which the labels of `points` are level with their points and do not overlap in `view`.

    A label is on the right of its point if there is space, and otherwise on the left. Without space, it is omitted.
    """
    xy_to_ras = slicer.util.arrayFromVTKMatrix(view.GetXYToRAS())
    pixels = transform_points(np.linalg.inv(xy_to_ras), [point.position for point in points])[:, :2]
    font_pixels = FONT_PIXELS_PER_TEXT_SCALE * text_scale
    occupied_rows: dict[bool, list[float]] = {True: [], False: []}  # By whether the side is the right one
    labels = []
    for point, (x, y) in zip(points, pixels, strict=True):
        for is_right, rows in occupied_rows.items():
            if all(abs(y - row) >= LINE_HEIGHT_EM * font_pixels for row in rows):
                rows.append(y)
                width = CHARACTER_WIDTH_EM * font_pixels * len(point.label)
                left_edge = x + GAP_PIXELS if is_right else x - GAP_PIXELS - width
                anchor = np.subtract((left_edge, y), TEXT_OFFSET_PIXELS)
                labels.append(ControlPoint(point.label, as_point(transform_points(xy_to_ras, [*anchor, 0]))))
                break
    return labels
